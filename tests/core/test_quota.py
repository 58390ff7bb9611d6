"""Limits, marks, placement rules and changes to the configuration."""

import pytest

from berth.engine.changes import QueuesUnavailable
from berth.engine.scheduler import Scheduler
from berth.engine.timing import Timing
from berth.quota import backlog
from berth.quota.ledger import Ledger
from berth.quota.limits import obstacles
from berth.quota.survey import survey, unsigned_warning
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

BIG = o.node("big", "100", "400Gi", extra={o.GPU: "8"})


def usage(core, resource="cpu"):
    return {each.path: each.used[resource] for each in survey(core.ledger) if each.used}


def leaf_of(core, name):
    return core.ledger.application_of[name].queue.path


def settled(*objects, **options):
    core = Core(*objects, **options)
    core.settle()
    return core


def test_a_resource_absent_from_max_is_unlimited_and_zero_forbids():
    tree = q.tree(q.queue("a", most=50), q.queue("b", most={o.GPU: 0}))
    gpu = {"memory": "100Gi", "extra": {o.GPU: "1"}}
    core = settled(BIG, q.pod("a", "a", **gpu), q.pod("b", "b", **gpu), q.pod("plain", "b"), queues=tree)
    assert core.bound().keys() == {"a", "plain"}
    assert core.reasons == {"b": "WaitingForQuota"}
    assert "can never fit queue root.b, which has a max of 0 example.com/gpu" in core.messages["b"]


def test_an_ancestors_max_holds_over_all_its_children():
    tree = q.tree(q.queue("p", q.queue("a"), q.queue("b", most=3), most=4))
    core = settled(BIG, *q.pods("p.a", 5), *q.pods("p.b", 5), queues=tree)
    assert usage(core)["root.p"] == 4000
    assert core.messages["p.a4"] == (
        "the pod is held by quota: queue root.p is short of cpu (vcore) by 1, with a max of 4."
    )


def test_running_pods_count_over_the_limit_and_only_what_a_pod_asks_for_is_checked():
    running = q.pods("a", 3, nodeName="big")
    waiting = q.pod("cpu", "a"), q.pod("memory", "a", None, memory="1Gi")
    core = settled(BIG, *running, *waiting, queues=q.tree(q.queue("a", most=1)))
    assert core.bound("memory")
    assert "by 3," in core.messages["cpu"]
    for each in ("a0", "a1"):
        core.delete("Pod", each)
    assert core.bindings() == {}
    core.delete("Pod", "a2")
    assert core.bindings() == {"cpu": "big"}


def test_arithmetic_is_exact_beyond_doubles():
    node, tree = o.node("n", memory="7Ei"), q.tree(q.queue("a", most={"memory": 2**60 + 1}))
    pods = [q.pod(name, "a", memory=str(size)) for name, size in (("x", 2**60), ("y", 2), ("z", 1))]
    assert settled(node, *pods, queues=tree).bound().keys() == {"x", "z"}


def test_marks_are_cumulative_and_follow_nodes_and_quota():
    core = settled(o.node("n", "1"), *q.pods("a", 6), queues=q.tree(q.queue("a", most=3)))
    assert core.marked() == {"a1", "a2"}
    assert "after the pods that ask for nodes, queue root.a is short" in core.messages["a3"]
    core.delete("Pod", "a1")
    core.settle()
    assert core.marked() == {"a2", "a3"}
    core.add(q.pod("intruder", "a", nodeName="elsewhere"))
    core.settle()
    assert core.marked() == {"a2"}
    core.configure(q.tree(q.queue("a", most=5)))
    core.settle()
    assert len(core.marked()) == 3
    core.add(BIG)
    core.settle()
    assert (len(core.bound()), core.marked()) == (5, set())


def test_a_mark_does_not_keep_quota_from_a_pod_that_has_a_node():
    picky = q.pod("picky", "a", nodeSelector={"no": "such"})
    core = settled(BIG, picky, queues=q.tree(q.queue("a", most=1)))
    assert core.marked() == {"picky"}
    core.add(q.pod("easy", "a"))
    core.settle()
    assert (core.bound(), core.marked()) == ({"easy": "big"}, set())


def test_the_size_of_the_cluster_is_not_quota():
    assert len(settled(o.node("n", "1"), *q.pods("a", 9, "64"), queues=q.tree(q.queue("a"))).marked()) == 9


def test_freed_quota_costs_a_few_attempts_however_many_wait():
    pods = [q.pod(f"p{index}", "a", app=f"job{index}") for index in range(300)]
    core = settled(BIG, *pods, queues=q.tree(q.queue("a", most=2)))
    before = core.attempts
    core.delete("Pod", "p0")
    assert core.bindings() == {"p2": "big"}
    assert core.attempts - before <= 2


def test_one_blocked_application_does_not_hold_up_the_rest():
    pods = q.pod("huge", "a", "9", app="first"), q.pod("small", "a", app="second")
    assert settled(BIG, *pods, queues=q.tree(q.queue("a", most=4))).bound() == {"small": "big"}


def test_maxapplications_admits_every_pod_of_a_running_application_and_marks_no_others():
    pods = [pod for app in "xyz" for pod in q.pods("a", 2, prefix=app, app=app)]
    core = settled(*pods, queues=q.tree(q.queue("a", maxapplications=1)))
    assert core.marked() == {"x0", "x1"}
    core.add(BIG)
    core.settle()
    assert (core.bound().keys(), core.marked()) == ({"x0", "x1"}, set())
    assert "root.a is at its limit of 1 running applications" in core.messages["y0"]
    core.delete("Pod", "x0")
    assert core.bindings() == {}
    core.delete("Pod", "x1")
    assert core.bindings().keys() == {"y0", "y1"}


def test_user_limits_are_each_users_own_and_group_limits_are_shared_over_the_subtree():
    limits = [
        {"users": ["ann"], "maxresources": {"vcore": 3}},
        {"groups": ["dev"], "maxresources": {"vcore": 1}},
        {"users": ["*"], "maxresources": {"vcore": 2}},
    ]
    users = {"ann": [], "bob": [], "cy": [], "dee": ["dev"], "eve": ["ops", "dev"]}
    pods = [
        pod
        for user, groups in users.items()
        for leaf in "ab"
        for pod in q.pods(f"p.{leaf}", 2, prefix=user + leaf, user=user, groups=groups)
    ]
    core = settled(BIG, *pods, queues=q.tree(q.queue("p", q.queue("a"), q.queue("b"), limits=limits)))
    counts = {user: len(core.bound(user)) for user in users}
    assert [counts["ann"], counts["bob"], counts["cy"], counts["dee"] + counts["eve"]] == [3, 2, 2, 1]
    assert "the limit of group dev in queue root.p" in core.messages["eveb1"]
    assert unsigned_warning(core.ledger) == ""
    core.add(q.pod("anonymous", "p.a"))
    assert "1 pod(s) name no user" in unsigned_warning(core.ledger)


def test_the_cluster_itself_needs_no_queue_and_is_not_counted():
    daemon = q.pod("daemon", "a")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "controller": True}]
    pods = daemon, o.pod("dns", namespace="kube-system"), q.pod("critical", "a", priority=2_000_000_000)
    core = settled(BIG, *pods, o.pod("stray"), queues=q.tree(q.queue("a", most=0)))
    assert (core.bound().keys(), usage(core)) == ({"daemon", "dns", "critical"}, {})
    assert core.reasons == {"stray": "NoQueue"}
    assert core.messages["stray"].endswith("gives the pod a queue: the pod's queue label is not set")


def test_pods_wait_until_there_is_a_configuration_and_say_why():
    core = Core()
    core.use(Scheduler(core.view.profiles.values(), Timing(), 0, ledger=Ledger([])))
    core.add(BIG, q.pod("p", "a"), q.pod("old", "a", nodeName="big"))
    core.apply(QueuesUnavailable("no ConfigMap"))
    assert (core.bindings(), core.messages) == ({}, {"p": "no ConfigMap"})
    core.configure(q.tree(q.queue("a")))
    core.apply(QueuesUnavailable("deleted"))
    assert (core.bindings(), usage(core)["root.a"]) == ({"p": "big"}, 2000)


NAMESPACE = {"name": "tag", "value": "Namespace", "create": True}
BY_USER = {"name": "user", "create": True}


@pytest.mark.parametrize(
    ("rules", "pod", "expected"),
    [
        ([], {"labels": {"queue": "A"}}, "root.a"),
        ([], {"labels": {"queue": "b", f"{q.Y}queue": "root.a"}}, "root.a"),
        ([], {"labels": {"queue": "root.p"}}, "is not a leaf"),
        ([], {"labels": {"queue": "root.new"}}, "queue root.new does not exist"),
        ([{"name": "provided", "create": True}], {"labels": {"queue": "root.p.x.y"}}, "root.p.x.y"),
        ([{"name": "provided", "create": True}], {"labels": {"queue": "root.a.x"}}, "root.a is a leaf"),
        (
            [{"name": "provided", "create": True}],
            {"annotations": {f"{q.Y}queue": "a b"}},
            "not a queue's name",
        ),
        ([{"name": "provided"}, NAMESPACE], {"labels": {"queue": "root.new"}}, "root.default"),
        ([BY_USER], {"user": "Ann.Lee"}, "root.ann_dot_lee"),
        ([BY_USER], {}, "root.nobody"),
        ([{**BY_USER, "parent": {"name": "fixed", "value": "p"}}], {"user": "ann"}, "root.p.ann"),
        ([{**BY_USER, "parent": NAMESPACE}], {"user": "ann"}, "root.default.ann"),
        ([{**BY_USER, "filter": {"users": ["^a.*"]}}], {"user": "ann"}, "root.ann"),
        ([{**BY_USER, "filter": {"users": ["^a.*"]}}], {"user": "bob"}, "is not for user bob"),
        (
            [
                {**BY_USER, "filter": {"type": "deny", "groups": ["x", "y"]}},
                {"name": "fixed", "value": "root.a"},
            ],
            {"user": "ann", "groups": ["y"]},
            "root.a",
        ),
        (
            [],
            {"labels": {"queue": "a"}, "annotations": {f"{q.Y}user.info": "{"}},
            "user.info: Input data was",
        ),
    ],
)
def test_placement_rules(rules, pod, expected):
    tree = q.tree(q.queue("a"), q.queue("p", parent=True), placementrules=rules)
    core = settled(BIG, q.pod("x", None, **pod), queues=tree)
    assert leaf_of(core, "x") == expected if core.bound() else expected in core.messages["x"]
    assert bool(core.bound()) == (expected.startswith("root.") and " " not in expected)


def test_acls_are_granted_by_any_ancestor_and_root_default_takes_the_rest():
    team = q.queue("p", q.queue("a", submitacl="bob"), adminacl=" admins")
    tree = q.tree(team, q.queue("default", submitacl="eve"), root={"submitacl": ""})
    users = {"bob": [], "ann": ["admins"], "eve": [], "joe": ["bob"]}
    pods = [q.pod(user, "p.a", user=user, groups=groups) for user, groups in users.items()]
    core = settled(BIG, *pods, queues=tree)
    assert {name: leaf_of(core, name) for name in core.bound()} == {
        "bob": "root.p.a",
        "ann": "root.p.a",
        "eve": "root.default",
    }
    assert "user joe may not submit to queue root.p.a" in core.messages["joe"]


def test_created_queues_take_the_template_and_the_namespaces_annotations_and_then_go():
    template = {"childtemplate": {"resources": {"max": {"vcore": 1}}}}
    rule = {**NAMESPACE, "parent": {"name": "tag", "value": "namespace.parentqueue", "create": True}}
    core = Core(BIG, *q.pods("", 4, prefix="p"), queues=q.tree(root=template, placementrules=[rule]))

    def annotate(**notes):
        core.add(o.manifest("v1", "Namespace", "default", annotations={q.Y + k: v for k, v in notes.items()}))
        core.settle()

    annotate(parentqueue="teams")
    assert usage(core)["root.teams.default"] == 1000
    annotate(**{"parentqueue": "teams", "namespace.quota": '{"cpu": "3"}'})
    assert usage(core)["root.teams.default"] == 3000
    with pytest.raises(Exception, match=r"namespace\.quota"):
        annotate(**{"namespace.quota": "lots"})
    assert (core.bindings(), usage(core)["root.teams.default"]) == ({}, 3000)
    for index in range(4):
        core.delete("Pod", f"p{index}")
    assert list(core.ledger.tree.queues) == ["root"]


@pytest.mark.parametrize("order", [1, -1])
def test_an_application_goes_where_its_oldest_pod_says_in_whatever_order_they_are_listed(order):
    pods = [q.pod("driver", "a", app="x", nodeName="big"), q.pod("executor", None, app="x", nodeName="big")]
    for second, pod in enumerate(pods):
        pod["metadata"]["creationTimestamp"] = f"1970-01-01T00:00:0{second}Z"
    assert usage(settled(BIG, *pods[::order], queues=q.tree(q.queue("a")))) == {"root": 2000, "root.a": 2000}


def test_relabelling_moves_a_waiting_pod_but_not_a_running_one():
    core = settled(BIG, q.pod("typo", "aa"), q.pod("runs", "b"), queues=q.tree(q.queue("a"), q.queue("b")))
    for name in ("typo", "runs"):
        core.edit("Pod", name, metadata={"labels": {"queue": "root.a"}})
    core.settle()
    assert usage(core) == {"root": 2000, "root.a": 1000, "root.b": 1000}


def test_a_removed_queue_drains():
    pods = q.pod("named", "p.a", app="x"), q.pod("plain", "p.a")
    core = settled(BIG, *pods, queues=q.tree(q.queue("p", q.queue("a"), q.queue("b"))))
    core.configure(q.tree(q.queue("p", q.queue("b"), most=5)))
    core.add(q.pod("more", "p.a", app="x"), q.pod("new", "p.a", app="y"), q.pod("plain2", "p.a"))
    core.add(*q.pods("p.b", 3))
    core.settle()
    assert core.bound().keys() == {"named", "plain", "more", "p.b0", "p.b1"}
    assert core.reasons["new"] == core.reasons["plain2"] == "NoQueue"
    assert [each.path for each in survey(core.ledger) if each.draining] == ["root.p.a"]
    for name in ("named", "plain", "more"):
        core.delete("Pod", name)
    assert "root.p.a" not in core.ledger.tree.queues


def test_running_pods_that_no_rule_places_still_count():
    pods = q.pod("lost", "gone", nodeName="big"), q.pod("denied", "a", nodeName="big")
    core = settled(BIG, *pods, queues=q.tree(q.queue("a"), root={"submitacl": ""}))
    assert usage(core) == {"root": 2000, "root.@recovery@": 1000, "root.a": 1000}


@pytest.mark.parametrize(("policy", "nodes_used"), [({"type": "binpacking"}, 1), ({"type": "fair"}, 3)])
def test_the_node_sort_policy(policy, nodes_used):
    nodes = [o.node(f"n{index}", "96") for index in range(3)]
    core = settled(*nodes, *q.pods("a", 12, "500m"), queues=q.tree(q.queue("a"), nodesortpolicy=policy))
    assert len(set(core.bound().values())) == nodes_used


def test_node_sort_weights_decide_which_node_counts_as_fuller():
    nodes = o.node("x"), o.node("y"), o.pod("cpu", "2", nodeName="x"), o.pod("mem", None, "8Gi", nodeName="y")
    for resource, fuller in (("vcore", "x"), ("memory", "y")):
        policy = {"type": "binpacking", "resourceweights": {"vcore": 1, "memory": 1, resource: 3}}
        core = Core(*nodes, q.pod("p", "a"), queues=q.tree(q.queue("a"), nodesortpolicy=policy))
        assert core.bindings() == {"p": fuller}


def members(name, size, leaf="a", cpu="1", minimum=None):
    return [o.pod_group(name, minimum or size), *o.members(name, size, cpu, labels={"queue": leaf})]


def test_a_gang_is_admitted_to_quota_whole_and_its_surplus_one_by_one():
    core = settled(
        *members("g", 5, minimum=3), q.pod("p", "a", "2", nodeName="x"), queues=q.tree(q.queue("a", most=4))
    )
    assert core.marked() == set()
    assert (
        "gang default/g is held by quota: queue root.a is short of cpu (vcore) by 1" in core.messages["g-4"]
    )
    core.delete("Pod", "p")
    core.settle()
    assert len(core.marked()) == 4
    core.add(BIG)
    core.settle()
    assert (len(core.bound()), core.marked()) == (4, set())


def test_a_gang_that_can_never_fit_says_so_and_asks_for_no_nodes():
    core = settled(*members("g", 5), queues=q.tree(q.queue("a", most=4)))
    assert (core.marked(), set(core.reasons.values())) == (set(), {"WaitingForQuota"})
    assert (
        "can never fit queue root.a, which has a max of 4 cpu (vcore): it asks for 5" in core.messages["g-0"]
    )


def test_gangs_are_marked_whole_or_not_at_all():
    core = settled(*members("g", 3), *members("h", 3), queues=q.tree(q.queue("a", most=5)))
    assert core.marked() == {"g-0", "g-1", "g-2"}


def test_a_pod_of_the_same_second_does_not_move_a_running_application():
    core = Core(o.node("n"), q.pod("z", "a", app="x"), queues=q.tree(q.queue("a"), q.queue("b", most=0)))
    core.settle()
    core.add(q.pod("y", "b", app="x"))
    assert core.bindings() == {"y": "n"}


def test_freed_quota_is_checked_a_few_times_for_each_distinct_pod_that_waits(monkeypatch):
    pods = [q.pod(f"w{index}", "a", memory=f"{100 + index}Mi") for index in range(200)]
    core = Core(o.node("n", "99"), *pods, queues=q.tree(q.queue("a", most=1)))
    core.settle()
    checks = []
    monkeypatch.setattr(backlog, "obstacles", lambda *given: checks.append(given) or obstacles(*given))
    core.delete("Pod", "w0")
    assert core.bindings() == {"w1": "n"}
    assert len(checks) < 5 * len(pods)


def test_freed_quota_wakes_one_of_a_fair_queues_many_idle_applications():
    tree = q.tree(q.queue("a", most=1, properties={"application.sort.policy": "fair"}))
    core = Core(
        o.node("n"), *[q.pod(f"p{index}", "a", app=f"job{index}") for index in range(50)], queues=tree
    )
    core.settle()
    before = core.attempts
    core.delete("Pod", "p0")
    assert (core.bindings(), core.attempts - before) == ({"p1": "n"}, 1)


def test_a_pod_waits_for_the_quota_of_a_terminating_one_and_evicts_nobody():
    running = [q.pod(name, "a", nodeName="n") for name in ("leaving", "staying")]
    running[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    core = Core(o.node("n", "8"), *running, queues=q.tree(q.queue("a", most=2)))
    core.add(q.pod("urgent", "a", priority=9))
    [report] = core.run()
    assert (report.reason, report.nominated_node) == ("WaitingForQuota", "n")
    assert core.wait(600) == []
    core.delete("Pod", "leaving")
    assert core.bindings() == {"urgent": "n"}
