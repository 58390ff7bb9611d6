"""Gangs with no PodGroup, and the marks that have no effect."""

import math

import pytest

from berth.dialects.inferred import parents
from berth.model.gangs import GANG, TOPOLOGY_REQUIRED
from berth.model.kinds import NO_RIGHTS
from tests.support import formats as f
from tests.support import objects as o
from tests.support import queues as q
from tests.support.formats import KUBEFLOW, KUEUE, LWS, FormatsCore, owned

EXCLUSIVE = {parents.EXCLUSIVE_TOPOLOGY: "rack"}


def inferring(cpus, *objects):
    return FormatsCore(o.node("n", str(cpus)), *objects, infer_gangs=True, is_watching=True)


def job_pods(job, count, first=0, **fields):
    return [owned(o.pod(f"p{index}", **fields), job) for index in range(first, first + count)]


def ray(workers, autoscaling=False, **group):
    groups = [
        {"groupName": "w", "replicas": 1, "numOfHosts": 2, **group},
        {"groupName": "off", "replicas": 5, "suspend": True},
    ]
    spec = {"workerGroupSpecs": groups, "enableInTreeAutoscaling": autoscaling}
    roles = [("head", "headgroup"), *[("worker", "w")] * workers]
    labels = [{"ray.io/cluster": "r", "ray.io/node-type": role, "ray.io/group": name} for role, name in roles]
    pods = [o.pod(f"r{index}", labels=each) for index, each in enumerate(labels)]
    return o.manifest("ray.io/v1", "RayCluster", "r", "default", spec=spec), pods


def training(kind, field, roles, annotations=None, **spec):
    spec[field] = {role: {"replicas": count, "template": f.template()} for role, count in roles.items()}
    parent = o.manifest("kubeflow.org/v1", kind, "t", "default", None, annotations, spec=spec)
    said = [
        {
            f"{KUBEFLOW}job-name": "t",
            f"{KUBEFLOW}replica-type": role.lower(),
            f"{KUBEFLOW}replica-index": str(i),
        }
        for role, count in roles.items()
        for i in range(count)
    ]
    return parent, [owned(o.pod(f"t{index}", labels=each), parent) for index, each in enumerate(said)]


def pytorch(workers=2, **spec):
    return training("PyTorchJob", "pytorchReplicaSpecs", {"Master": 1, "Worker": workers}, **spec)


def mpi(**spec):
    parent, _ = training("MPIJob", "mpiReplicaSpecs", {"Launcher": 1, "Worker": 2}, **spec)
    parent["apiVersion"] = "kubeflow.org/v2beta1"
    said = {f"{KUBEFLOW}job-name": "t", f"{KUBEFLOW}operator-name": "mpi-operator"}
    workers = [
        owned(o.pod(f"w{i}", labels=said | {f"{KUBEFLOW}job-role": "worker"}), parent) for i in range(2)
    ]
    launcher = o.pod("launcher", labels=said | {f"{KUBEFLOW}job-role": "launcher"})
    return parent, [*workers, owned(launcher, f.job("t-launcher", 1))]


def lws(annotations=None, **spec):
    parent = o.manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "l", "default", spec=spec)
    return parent, f.leader_and_workers("l", 3, annotations)


def job_set(annotations=None, after=None, **spec):
    later = f.replicated("b", 2, 1, dependsOn=[{"name": "a", "status": after}] if after else [])
    pods = [*f.job_set_pods("j", "a", 1, 1), *f.job_set_pods("j", "b", 2, 1)]
    return f.job_set("j", f.replicated("a", 1, 1), later, annotations=annotations, **spec), pods


def kueue_group(**notes):
    labels, notes = {f"{KUEUE}pod-group-name": "k"}, {f"{KUEUE}pod-group-total-count": "3", **notes}
    return o.namespace("other"), [o.pod(f"k{i}", labels=labels, annotations=notes) for i in range(3)]


ANNOTATED = f.job("job", 3, {GANG: "true"})
GANGS_OF_THREE = {
    "JobSet": job_set(),
    "LeaderWorkerSet": lws(),
    "RayCluster": ray(2),
    "autoscaling RayCluster": ray(2, autoscaling=True, replicas=9, minReplicas=1),
    "RayCluster above its maximum": ray(2, replicas=9, maxReplicas=1),
    "PyTorchJob": pytorch(),
    "TFJob": training("TFJob", "tfReplicaSpecs", {"PS": 1, "Worker": 2}),
    "MPIJob": mpi(),
    "Kueue's group": kueue_group(),
    "Job": (ANNOTATED, job_pods(ANNOTATED, 3)),
    "Job by its pods": (f.job("job", 3), job_pods(ANNOTATED, 3, annotations={GANG: "true"})),
}


@pytest.mark.parametrize("name", GANGS_OF_THREE)
@pytest.mark.parametrize("parent_first", [True, False])
def test_an_operators_pods_start_together(name, parent_first):
    parent, pods = GANGS_OF_THREE[name]
    core = inferring(2)
    for each in [parent, *pods] if parent_first else [*pods, parent]:
        core.add(each)
        assert core.bindings() == {}
    assert set(core.reasons.values()) == {"Unschedulable"}
    core.add(o.node("more", "1"))
    assert (len(core.bindings()), core.warnings()) == (3, {})


@pytest.mark.parametrize("name", [name for name in GANGS_OF_THREE if name != "Job"])
def test_without_the_flag_each_pod_goes_alone_and_is_told_of_it_once(name):
    parent, pods = GANGS_OF_THREE[name]
    core = FormatsCore(o.node("n", "2"), parent, *pods)
    assert len(core.bindings()) == 2
    assert ["--infer-gangs" in each for each in core.warnings().values()] == [True] * 3
    core.add(*pods)
    assert core.warnings() == {}


def exclusive_job_set():
    pods = sorted(f.job_set_pods("j", "a", 2, 2), key=lambda each: each["metadata"]["labels"][f.INDEX])
    return f.job_set("j", f.replicated("a", 2, 2), annotations=EXCLUSIVE), pods


@pytest.mark.parametrize(
    ("objects", "first"),
    [
        pytest.param(job_set(after="Ready"), 1, id="dependsOn"),
        pytest.param(job_set(startupPolicy={"startupPolicyOrder": "InOrder"}), 1, id="InOrder"),
        pytest.param(exclusive_job_set(), 2, id="exclusive JobSet"),
        pytest.param(lws(startupPolicy="LeaderReady"), 1, id="LeaderReady"),
        pytest.param(lws({f"{LWS}exclusive-topology": "rack"}), 1, id="exclusive LeaderWorkerSet"),
        pytest.param(mpi(launcherCreationPolicy="WaitForWorkersReady"), 2, id="WaitForWorkersReady"),
    ],
)
def test_pods_that_are_made_only_once_others_run_are_a_gang_of_their_own(objects, first):
    parent, pods = objects
    core = inferring(9, parent)
    for stage in (pods[:first], pods[first:]):
        core.add(*stage[:-1])
        assert core.bindings() == {}
        core.add(stage[-1])
        assert len(core.bindings()) == len(stage)


def test_a_stateful_sets_pods_in_a_kueue_group_and_a_ray_jobs_submitter_wait_for_nobody():
    _, pods = kueue_group(**{f"{KUEUE}pod-group-fast-admission": "true"})
    submitter = owned(o.pod("submitter", labels={"ray.io/originated-from-cr-name": "r"}), f.job("r", 1))
    assert len(inferring(9, pods[0], f.job("r", 1), submitter).bindings()) == 2


@pytest.mark.parametrize(
    "policy",
    [{"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}, {"elasticPolicy": {"minReplicas": 2}}],
)
def test_an_elastic_job_starts_with_its_minimum_and_its_master(policy):
    parent, pods = pytorch(4, **policy)
    assert sorted(inferring(2, parent, *reversed(pods)).bindings())[0] == "t0"
    assert inferring(1, parent, *pods).bindings() == {}


def test_a_plain_job_is_no_gang_but_its_pods_wait_until_it_has_been_seen():
    job = f.job("job", 3)
    core = inferring(2, *job_pods(job, 3))
    core.wait(2)
    assert core.messages["p0"] == "gang default/job:job: waiting for its Job: it does not exist"
    core.add(job)
    assert len(core.bindings()) == 2


def test_an_explicit_group_wins_and_a_parent_may_opt_out():
    parent, pods = pytorch()
    for pod in pods:
        pod["metadata"]["labels"][o.GANG] = "g"
    assert len(inferring(2, parent, o.pod_group("g", 2), *pods).bindings()) == 2
    parent, pods = pytorch(annotations={GANG: "false"})
    assert len(inferring(1, parent, *pods).bindings()) == 1


@pytest.mark.parametrize("master", [f.template({GANG: "false"}), f.template(schedulerName="theirs")])
def test_a_role_that_opts_out_or_has_another_scheduler_is_not_waited_for(master):
    parent, pods = pytorch()
    parent["spec"]["pytorchReplicaSpecs"]["Master"]["template"] = master
    assert inferring(1, parent, *pods[1:]).bindings() == {}
    assert len(inferring(2, parent, *pods[1:]).bindings()) == 2


def test_a_jobs_last_pods_need_no_more_company_than_is_left():
    job = f.job("job", 3, {GANG: "true"}, completions=8)
    core = inferring(9, job, *map(f.finished, job_pods(job, 3)), *job_pods(job, 2, first=3))
    assert core.bindings() == {}
    core.edit("Job", "job", status={"succeeded": 4, "failedIndexes": "4-5"})
    assert len(core.bindings()) == 2


def test_only_the_present_parents_succeeded_pods_count():
    parent, pods = pytorch()
    earlier = f.finished(
        owned({**pods[0], "metadata": {**pods[0]["metadata"], "uid": "x"}}, parent, "earlier")
    )
    core = inferring(9, parent, earlier, *pods[1:])
    assert core.bindings() == {}
    core.add(f.finished(pods[0]))
    assert len(core.bindings()) == 2


def test_the_parents_topology_holds_for_its_gang():
    parent, pods = pytorch(annotations={TOPOLOGY_REQUIRED: o.HOST})
    assert inferring(2, o.node("m", "2"), parent, *pods).bindings() == {}


@pytest.mark.parametrize(("own", "limit"), [(None, 600), (60, 60), (9000, 600)])
def test_what_is_left_of_a_jobs_deadline_limits_its_pods(own, limit):
    job = f.job("job", 1, activeDeadlineSeconds=3600) | {"status": {"startTime": "1970-01-01T00:00:00Z"}}
    (pod,) = job_pods(job, 1, activeDeadlineSeconds=own)
    pod["metadata"]["creationTimestamp"] = "1970-01-01T00:50:00Z"
    core = inferring(0, job, pod)
    assert core.view.waiting("p0").pod.lifetime.limit == limit
    core.edit("Job", "job", spec={"activeDeadlineSeconds": None})
    assert core.view.waiting("p0").pod.lifetime.limit == (own or math.inf)


def test_a_pod_whose_parent_cannot_be_read_says_which_right_is_missing():
    core = inferring(9)
    core.warnings()
    for kind in (parents.Job, parents.JobSet, parents.LeaderWorkerSet):
        core.refuse(kind, f"{NO_RIGHTS} {kind.__name__.lower()}s")
    core.add(job_set()[1][0], lws()[1][0], *job_pods(ANNOTATED, 1))
    core.wait(2)
    assert core.messages["a-0-0"].endswith(f"waiting for its JobSet: {NO_RIGHTS} jobsets")
    assert core.messages["l-0"].endswith(f"must start first is not known, since {NO_RIGHTS} leaderworkersets")
    assert (list(core.bound()), f"{NO_RIGHTS} jobs" in core.warnings()["p0"]) == (["p0"], True)


def test_nothing_is_kept_of_pods_and_parents_that_have_gone():
    core = inferring(1)
    for parent, pods in GANGS_OF_THREE.values():
        core.add(parent, *pods[1:], f.finished(pods[0]))
        core.run()
        for kind, name in [each for each in core.objects if each[0] != "Node"]:
            core.delete(kind, name)
    core.run()
    translator = core.translator
    kept = [translator._gangs, *translator._pods.values(), translator._store._parts]
    assert not any([*kept, core.gangs.registry.gangs, core.cluster.gangs.specs])


@pytest.mark.parametrize(
    ("labels", "notes", "named"),
    [
        ({}, {"gpu-fraction": "0.5"}, "DRA"),
        ({}, {"pod-group-name": "g"}, "KAI's PodGroups"),
        ({"kai.scheduler/queue": "team"}, {}, "--convert"),
        ({"yunikorn.apache.org/queue": "root.a"}, {}, "--queues"),
        ({}, {"scheduling.volcano.sh/queue-name": "team"}, "--queues-from=volcano"),
        ({}, {f"{KUEUE}podset-required-topology": "rack"}, "outside a PodGroup or an inferred gang"),
    ],
)
def test_a_mark_that_has_no_effect_gets_a_warning_that_names_the_flag_or_the_limit(labels, notes, named):
    marked = {"labels": labels, "annotations": notes}
    core = FormatsCore(o.node("n"), o.pod("p", **marked), o.pod("theirs", schedulerName="x", **marked))
    assert list(core.bindings()) == ["p"]
    ((name, warning),) = core.warnings().items()
    assert (name, named in warning) == ("p", True)


def test_another_schedulers_queue_label_finds_the_leaf_of_that_name():
    queues = q.tree(q.queue("org", q.queue("team")))
    core = FormatsCore(o.node("n"), o.pod("p", labels={"kai.scheduler/queue": "team"}), queues=queues)
    assert (list(core.bindings()), core.warnings()) == (["p"], {})
    assert core.ledger.application_of["p"].queue.path == "root.org.team"
