import json

import pytest

from berth.cli.main import main
from tests.support import objects as o
from tests.support import queues as q
from tests.support.live import SCHEDULER_USER, address, collection, eventually, shipped

METRICS = "--authorization-always-allow-paths=/readyz,/metrics"


@pytest.fixture
def queued(api):
    api.refusal("POST", "/api/v1/namespaces", o.namespace("yunikorn"))
    api.delete(o.manifest("v1", "ConfigMap", "yunikorn-configs-history", "yunikorn"))
    api.create(*shipped("queue-rights.yaml"))
    return api


@pytest.fixture
def file(tmp_path):
    def write(tree):
        (tmp_path / "queues.yaml").write_text(json.dumps(tree))
        return f"--queues={tmp_path / 'queues.yaml'}"

    return write


def config_map(tree):
    return o.manifest(
        "v1", "ConfigMap", "yunikorn-configs", "yunikorn", data={"queues.yaml": json.dumps(tree)}
    )


def reasons(api):
    conditions = {name: pod["status"].get("conditions", [{}])[0] for name, pod in api.pods().items()}
    return {name: each["reason"] for name, each in conditions.items() if each.get("status") == "False"}


def pause_pods(api):
    return {pod["metadata"]["uid"]: pod for name, pod in api.pods().items() if name.startswith("berth-pause")}


def test_a_file_is_followed_and_a_bad_edit_leaves_the_last_good_tree(api, file):
    api.create(o.node("n", "1"), *q.pods("a", 4))
    berth = api.berth(file(q.tree(q.queue("a", most=2, properties={"colour": "red"}))), METRICS)
    eventually(
        lambda: reasons(api) == {"a1": "Unschedulable", "a2": "WaitingForQuota", "a3": "WaitingForQuota"}
    )
    assert "root.a is short of cpu (vcore) by 1" in eventually(lambda: api.events("a3"))[0]["note"]
    assert berth.logged("queue root.a: colour (no such property)")
    file(q.tree(q.queue("a", guaranteed=9, most=3)))
    eventually(lambda: berth.logged("queue root.a: its guarantee is 9 vcore, above its max of 3"))
    api.create(o.node("m"))
    eventually(lambda: len(api.bound()) == 2)
    assert {
        'berth_queue_usage{queue="root.a",resource="cpu"} 2.0',
        'berth_queue_max{queue="root.a",resource="cpu"} 2.0',
        'berth_queue_waiting_pods{queue="root"} 2.0',
        "berth_queue_configuration_refused 1.0",
    } <= set(berth.get("/metrics")[1].splitlines())
    file(q.tree(q.queue("a", most=3)))
    eventually(lambda: len(api.bound()) == 3)


def test_a_config_map_is_awaited_and_followed_and_shown_by_berth_queues(queued, capsys):
    api, tree = queued, q.tree(q.queue("a", most=1, submitacl="ann"))
    api.create(o.node("n"), *q.pods("a", 2), o.pod("dns", namespace="kube-system"))
    berth = api.berth("--queues-configmap=yunikorn/yunikorn-configs")
    eventually(lambda: "yunikorn-configs: it does not exist" in api.condition("a0").get("message", ""))
    eventually(lambda: api.bound() == {"dns": "n"})
    api.create(config_map(tree))
    eventually(lambda: len(api.bound()) == 2)
    assert main(["queues", f"--kubeconfig={api.plane.kubeconfig(SCHEDULER_USER)}", "-o", "json"]) == 0
    out, err = capsys.readouterr()
    leaf = json.loads(out)["queues"][1]
    assert (leaf["used"], leaf["max"], leaf["waitingPods"]) == ({"cpu": 1, "pods": 1}, {"cpu": 1}, 1)
    assert "2 pod(s) name no user" in err
    eventually(lambda: berth.logged("2 pod(s) name no user"))
    api.delete(config_map(tree))
    eventually(lambda: berth.logged("the last good one stays"))
    api.delete(o.pod("a0"))
    eventually(lambda: "a1" in api.bound())


def test_a_guarantee_is_taken_back_and_usage_survives_a_restart(api, file):
    share = {"guaranteed": 2, "most": 4, "properties": {"preemption.delay": "1s"}}
    flag = file(q.tree(q.queue("a", **share), q.queue("b", **share)))
    api.create(o.node("n"), *q.pods("b", 4, nodeName="n"), *q.pods("a", 5))
    berth = api.berth(flag)
    eventually(lambda: sorted(name[0] for name in api.bound()) == ["a", "a", "b", "b"])
    berth.kill()
    api.create(o.node("m", "9"))
    api.berth(flag)
    eventually(lambda: list(reasons(api).values()) == ["WaitingForQuota"] and len(api.bound()) == 6)


def test_pause_pods_show_every_missing_member_across_a_restart_and_then_go(queued, file):
    api, flag = queued, file(q.tree(q.queue("a")))
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.create(o.node("n"), o.priority_class("batch", 5))
    executor = q.group("executor", 3, "2", labels={"role": "x"}, nodeSelector={o.HOST: "m"})
    executor["minResource"][o.GPU] = 1
    api.create(
        q.task("driver", "spark", "driver", "1", [q.group("driver", 1), executor], priorityClassName="batch")
    )
    api.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": restricted}})
    try:
        berth = api.berth(flag)
        eventually(lambda: list(reasons(api).values()) == ["Unschedulable"] * 4)
        first = pause_pods(api)
        pause = next(iter(first.values()))
        assert pause["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2", o.GPU: "1"}
        assert (pause["spec"]["priority"], pause["spec"]["nodeSelector"]) == (5, {o.HOST: "m"})
        assert pause["metadata"]["ownerReferences"][0]["name"] == "driver"
        berth.kill()
        api.delete(o.pod(pause["metadata"]["name"]))
        api.berth(flag)
        eventually(lambda: list(reasons(api).values()) == ["Unschedulable"] * 4)
        assert len(pause_pods(api).keys() & first.keys()) == 2
    finally:
        api.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": dict.fromkeys(restricted)}})
    api.create(o.node("m", "6", extra={o.GPU: "3"}))
    eventually(lambda: list(api.pods()) == list(api.bound()) == ["driver"])


def test_pause_pods_of_a_gang_that_went_while_berth_was_down_are_deleted(queued):
    api = queued
    api.create(q.driver())
    berth = api.berth()
    eventually(lambda: len(pause_pods(api)) == 3)
    berth.kill()
    api.delete(q.driver())
    api.berth()
    eventually(lambda: not api.pods())


def test_a_hard_gang_fails_and_without_the_right_to_create_pods_berth_says_so(api):
    api.create(o.node("n"), q.driver(parameters="gangSchedulingStyle=Hard placeholderTimeoutInSeconds=3"))
    berth = api.berth()
    status = eventually(lambda: (s := api.get(q.driver())["status"])["phase"] == "Failed" and s)
    assert status["reason"] == "ResourceReservationTimeout"
    assert berth.logged("Cannot keep a pause pod")


def test_pods_as_the_spark_operator_and_kuberay_emit_them_run(queued, file):
    def spark(name, role, notes):
        labels = {"queue": "root.a", "spark-app-selector": "spark-4f1c", "spark-role": role}
        notes = {f"{q.Y}task-group-name": f"spark-{role}", **notes}
        return o.pod(name, "1", "896Mi", labels, annotations=notes, schedulerName="yunikorn")

    def ray(name, group):
        notes = {f"{q.Y}task-group-name": group, f"{q.Y}task-groups": json.dumps(ray_groups)}
        return o.pod(
            name,
            "1",
            "1G",
            {"applicationId": "r", "queue": "root.a"},
            annotations=notes,
            schedulerName="yunikorn",
        )

    spark_groups = [
        {"name": f"spark-{role}", "minMember": count, "minResource": {"cpu": "1", "memory": "896Mi"}}
        for role, count in (("driver", 1), ("executor", 2))
    ]
    ray_groups = [
        {"name": name, "minMember": count, "minResource": {"cpu": "1", "memory": "1G"}, "affinity": None}
        for name, count in (("headgroup", 1), ("workers", 2), ("spot", 0))
    ]
    api = queued
    api.create(o.node("n", "6"), spark("driver", "driver", {f"{q.Y}task-groups": json.dumps(spark_groups)}))
    api.create(ray("head", "headgroup"))
    api.berth(file(q.tree(q.queue("a", most=6))), "--scheduler-name=yunikorn")
    eventually(lambda: len(api.bound()) == 2)
    api.create(ray("extra", "spot"), *[ray(f"worker{index}", "workers") for index in range(2)])
    api.create(*[spark(f"exec{index}", "executor", {}) for index in range(2)])
    eventually(lambda: len(api.bound()) == 6 and reasons(api) == {"extra": "WaitingForQuota"})


def test_the_admission_policy_stops_forgery_of_the_user_annotation(own_api):
    api = own_api()
    rules = [{"apiGroups": ["", "apps", "batch"], "resources": ["*"], "verbs": ["*"]}]
    rbac, everyone = "rbac.authorization.k8s.io", [{"kind": "Group", "name": "system:authenticated"}]
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "work"}
    api.create(o.manifest(f"{rbac}/v1", "ClusterRole", "work", rules=rules))
    api.create(o.manifest(f"{rbac}/v1", "ClusterRoleBinding", "work", roleRef=role, subjects=everyone))
    api.create(*shipped("user-annotation-policy.yaml"))
    ann, key = {"Impersonate-User": "ann", "Impersonate-Group": "dev"}, f"{q.Y}user.info"

    def refusal(text, kind="Pod", who=ann):
        pod = o.pod(
            "p",
            annotations={key: text} if text else None,
            restartPolicy="Never" if "Job" in kind else "Always",
        )
        template = {"metadata": {**pod["metadata"], "labels": {"app": "p"}}, "spec": pod["spec"]}
        made = pod if kind == "Pod" else o.workload(kind, "p", template=template)
        if kind == "CronJob":
            spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
            made = o.manifest("batch/v1", kind, "p", spec=spec)
        return api.refusal("POST", f"{collection(made)}?dryRun=All", made, who)

    eventually(lambda: "may name only you" in refusal('{"user": "bob"}'))
    for kind in ("Pod", "Deployment", "StatefulSet", "Job", "CronJob"):
        assert refusal("", kind) == refusal('{"user":"ann","groups":["dev"]}', kind) == ""
        assert "may name only you" in refusal('{"user": "ann", "groups": ["dev", "admins"]}', kind)
    for text in ('{"user": "ann", "user": "bob"}', '{"user": "\\u0062ob"}', '{"groups": ["admins"]}'):
        assert "must have the form" in refusal(text)
    assert (
        refusal('{"user": "bob"}', who={"Impersonate-User": "system:serviceaccount:kube-system:jobs"}) == ""
    )
    bobs = q.pod("bobs", "a", user="bob")
    api.create(bobs)

    def patch_refusal(**metadata):
        return api.refusal("PATCH", address(bobs), {"metadata": metadata}, ann)

    assert patch_refusal(labels={"seen": "yes"}) == ""
    assert "may name only you" in patch_refusal(annotations={key: '{"user": "cy"}'})
    assert "cannot be removed" in patch_refusal(annotations={key: None})
