"""Whatever in the input could make the result wrong is named, with its place."""

import json

import pytest

from tests.support import objects as o
from tests.support import operators as op


def with_container(**fields):
    return o.pod("p", containers=[o.container(**fields)])


def limit_range(**limit):
    return o.manifest("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", **limit}]})


def claim_template(**request):
    spec = {"spec": {"devices": {"requests": [{"name": "gpu", **request}]}}}
    return o.manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "t", spec=spec)


FIELDS = {
    "Pod default/p: unknown field spec.nodeSelecter; did you mean 'nodeSelector'?": o.pod(
        "p", nodeSelecter={}
    ),
    "spec.priorityClass; did you mean 'priorityClassName'?": o.pod("p", priorityClass="high"),
    "spec.NodeName; did you mean 'nodeName'?": o.pod("p", NodeName="n"),
    "spec.containers[0].resources.request; did you mean 'requests'?": with_container(
        resources={"request": {}}
    ),
    "spec.containers[0].limits; it belongs under resources": with_container(limits={}),
    "spec.containers[0].tolerations; it belongs one level up": with_container(tolerations=[]),
    "spec.nodeSelector; it belongs under template.spec": o.workload("Deployment", "d", nodeSelector={}),
    "spec.resourceClaims[0].source; what it holds belongs one level up": o.pod(
        "p", resourceClaims=[{"name": "gpu", "source": {"resourceClaimTemplateName": "t"}}]
    ),
    "requests[0].deviceClassName; it belongs under exactly": claim_template(deviceClassName="gpu"),
    "Node m: unknown field spec.taint; did you mean 'taints'?": o.node("m", taint=[]),
    "spec.teleport, which has no effect unless a newer release knows it": o.pod("p", teleport=True),
    "spec.minResource; did you mean 'minResources'?": o.pod_group("g", 1, minResource={}),
    "spec.tfReplicaSpecs.PS.template.spec.toleration; did you mean 'tolerations'?": op.kubeflow(
        "TFJob", "t", tfReplicaSpecs=op.roles(op.template(toleration=[]), PS=1)
    ),
}
REFUSED = {
    "spec.runtimeClassName: no RuntimeClass 'gvisor' is given": [o.pod("p", runtimeClassName="gvisor")],
    "spec.template.spec.runtimeClassName": [
        o.workload("Job", "j", o.pod("", runtimeClassName="kata")["spec"])
    ],
    "nodeSelector: os conflicts with RuntimeClass r": [
        o.manifest("node.k8s.io/v1", "RuntimeClass", "r", scheduling={"nodeSelector": {"os": "a"}}),
        o.pod("p", runtimeClassName="r", nodeSelector={"os": "b"}),
    ],
    "overhead: may only be": [o.pod("p", overhead={"cpu": 1})],
    "main: the request for cpu is above its limit": [limit_range(default={"cpu": "500m"}), o.pod("p", "1")],
    "needs a limit that equals its request": [with_container(resources={"requests": {o.GPU: 1}})],
    "must be a whole number": [with_container(resources={"limits": {o.GPU: 0.5}})],
    "the pod requests less cpu than its containers": [o.pod("p", "2", resources={"requests": {"cpu": 1}})],
    "below the min of 2": [limit_range(min={"cpu": 2}), o.pod("p", "1")],
    "not limited to the max of 1": [limit_range(type="Pod", max={"cpu": 1}), o.pod("p", "1")],
    "maxLimitRequestRatio of 2": [
        limit_range(default={"cpu": 3}, maxLimitRequestRatio={"cpu": 2}),
        o.pod("p"),
    ],
    "the name 'main' is used twice": [o.pod("p", initContainers=[o.container()])],
    "the host port 80/TCP is used twice": [with_container(ports=[{"containerPort": 1, "hostPort": 80}] * 2)],
    "gpu needs one of resourceClaimName and": [o.pod("p", resourceClaims=[{"name": "gpu"}])],
    "Exists does not take": [o.pod("p", tolerations=[{"key": "a", "operator": "Exists", "value": "b"}])],
    "gpu=Tesla T4 is not a valid label": [o.pod("p", nodeSelector={"gpu": "Tesla T4"})],
    "the label team has an invalid key or value": [o.pod("p", labels={"team": "a/b"})],
    "and namespace may have": [o.pod("p", namespace="Team A")],
    "metadata.name": [o.pod("My_Pod")],
    "nodeName: cannot be set": [o.pod("p", nodeName="n", schedulingGates=[{"name": "g"}])],
}
IDLE = {
    "Deployment default/w: makes no pods, since it asks for none": o.workload("Deployment", "w", replicas=0),
    "Job default/w: makes no pods, since it asks for none": o.workload("Job", "w", parallelism=0),
    "Job default/w: makes no pods, since it is suspended": o.workload("Job", "w", suspend=True),
    "CronJob default/w: makes no pods, since it is suspended": op.cron_job("w", suspend=True),
    "JobSet default/w: makes no pods, since it is finished": op.job_set("w", op.replicated("a"))
    | {"status": {"conditions": [{"type": "Completed", "status": "True"}]}},
    "DaemonSet default/w: makes no pods, since no node suits": o.workload(
        "DaemonSet", "w", o.pod("", nodeSelector={"gpu": "yes"})["spec"]
    ),
}
NOT_SIMULATED = {
    "Rollout default/w: not simulated": o.manifest(
        "example.com/v1", "Rollout", "w", spec={"template": op.template()}
    ),
    "which pods a CronJob of batch/v1beta1 makes": op.cron_job("w") | {"apiVersion": "batch/v1beta1"},
    "TrainJob default/w: not simulated: no ClusterTrainingRuntime 'torch' is given": op.train_job(
        "w", "torch"
    ),
}


@pytest.mark.parametrize(("message", "given"), FIELDS.items(), ids=FIELDS)
def test_an_unknown_field_is_named(simulate, message, given):
    result = simulate(o.node("n"), given)
    assert result.status == 0
    assert result.err.startswith(f"berth: {simulate.path}:")
    assert message in result.err


def test_fields_that_berth_does_not_read_and_those_of_newer_releases_draw_no_warning(simulate):
    container = o.container(env=[{"name": "A", "value": "b"}], livenessProbe={"tcpSocket": {"port": 1}})
    pod = o.pod("p", containers=[container], restartPolicy="Never", hostnameOverride="h", affinity=None)
    newer = [o.pod("q", schedulingGroup={"podGroupName": "g"}), o.pod("r", workloadRef={"name": "w"})]
    job = op.job_set("j", op.replicated("a"), failurePolicy={"maxRestarts": 1})
    node = o.node("n")
    node["status"]["declaredFeatures"] = ["Some"]
    assert "unknown field" not in simulate(node, pod, *newer, job).err
    assert simulate(node, pod).err == ""


def test_the_same_mistake_is_named_once_and_very_many_are_counted(simulate):
    alike = [o.pod(f"p{index}", "0", nodeSelecter={}) for index in range(30)]
    (line,) = simulate(o.node("n"), *alike).err.splitlines()
    assert line.endswith(
        "(likewise Pod default/p1, Pod default/p2, Pod default/p3, Pod default/p4 and 25 more)"
    )
    lines = simulate(o.node("n"), o.pod("p", **{f"field{index}": 1 for index in range(99)})).err.splitlines()
    assert (len(lines), lines[-1]) == (26, "berth: and 74 more warnings")


def test_an_error_names_the_unknown_field_that_may_have_caused_it(simulate):
    result = simulate(o.manifest("v1", "Pod", "p", spec={"container": [o.container()]}))
    assert result.status == 2
    assert "at least one is required (it has the unknown field spec.container; did you mean" in result.err


@pytest.mark.parametrize(("message", "objects"), REFUSED.items(), ids=REFUSED)
def test_a_pod_that_the_api_server_would_refuse_is_named(simulate, message, objects):
    result = simulate(o.node("n"), *objects)
    assert len(result.pods) == 1
    assert "the API server would refuse this" in result.err
    assert message in result.err


def test_a_pod_copied_from_a_cluster_needs_no_runtime_class(simulate):
    assert (
        simulate(o.node("n"), o.pod("p", runtimeClassName="kata", priority=0, overhead={"cpu": 1})).err == ""
    )


@pytest.mark.parametrize(("message", "workload"), IDLE.items(), ids=IDLE)
def test_a_workload_with_no_pods_says_why(simulate, message, workload):
    result = simulate(o.node("n"), workload, flags=["--fail-on-pending"])
    assert result.pods == {}
    assert message in result.err


@pytest.mark.parametrize(("message", "given"), NOT_SIMULATED.items(), ids=NOT_SIMULATED)
def test_pods_that_are_not_simulated_are_named_and_fail_the_check(simulate, message, given):
    result = simulate(o.node("n"), given)
    assert (result.status, message in result.err) == (0, True)
    assert simulate(o.node("n"), given, flags=["--fail-on-pending"]).status == 1


def test_a_job_whose_pods_are_given_is_neither_made_again_nor_missed(simulate):
    def owned(name, api_version, kind, owner):
        pod = o.pod(name, nodeName="n")
        pod["metadata"]["ownerReferences"] = [
            {"apiVersion": api_version, "kind": kind, "name": owner, "controller": True}
        ]
        return pod

    jobs = op.job_set("j", op.replicated("a", replicas=2)), NOT_SIMULATED["Rollout default/w: not simulated"]
    pods = owned("p", "batch/v1", "Job", "j-a-1"), owned("q", "example.com/v1", "Rollout", "w")
    result = simulate(o.node("n"), *jobs, *pods, flags=["--fail-on-pending"])
    assert result.pods.keys() == {"p", "q"}
    assert "JobSet default/j: makes no pods, since what it has made is there already" in result.err


def test_a_template_that_makes_no_pods_passes_the_check(simulate):
    given = o.manifest("v1", "PodTemplate", "t", template=op.template())
    assert simulate(given, flags=["--fail-on-pending"]).status == 0


def test_what_is_not_simulated_of_a_job_is_named(simulate):
    app = op.spark("s", sparkConf={"spark.kubernetes.driver.podTemplateFile": "/a.yaml"})
    assert "no effect: spec.sparkConf: spark.kubernetes.driver.podTemplateFile" in simulate(app).err


POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers: [{name: main}]\n"
ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: s}\n"
NODE = f"{json.dumps(o.node('n'))}\n"


def test_the_last_of_a_repeated_key_counts_and_is_named_where_it_matters(simulate):
    result = simulate.text(
        f"{POD}  nodeName: m\n  nodeName: n\n---\n{ACCOUNT}secrets: []\nsecrets: [{{}}]\n---\n{NODE}"
    )
    assert result.nodes == {"p": "n"}
    assert result.err.splitlines() == [
        "berth: ignored: 1 ServiceAccount",
        f"berth: {simulate.path}:7:3: 'nodeName' is given twice; the last one counts",
    ]
    assert simulate.text(f"{POD}  nodeName: n\n  nodeName: n\n").err == ""
    assert (
        "'name' is given twice" in simulate.text(NODE.replace('"name": "n"', '"name": "m", "name": "n"')).err
    )


def test_an_object_that_is_lost_to_a_missing_separator_is_noticed(simulate):
    assert ":7:1: 'kind' is given twice, as if a --- were missing" in simulate.text(POD + ACCOUNT).err


def test_a_configuration_may_not_repeat_a_key(simulate, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: A\nkind: KubeSchedulerConfiguration\n"
    )
    result = simulate(o.node("n"), flags=["--config", config])
    assert (result.status, "'kind' is given twice" in result.err) == (2, True)
