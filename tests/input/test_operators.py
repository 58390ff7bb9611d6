"""Operators' jobs become the pods that their controllers would make, in the order in which they would."""

import json
from collections import Counter

import pytest

from berth.config.settings import load_settings
from berth.dialects.coscheduling import PodGroup
from berth.dialects.formats import Formats
from berth.model.documents import parse
from berth.simulate.manifests import Manifests, Snapshot
from berth.simulate.replay import Replay
from berth.simulate.simulation import Setup
from berth.simulate.workloads.trainer import ClusterTrainingRuntime
from tests.support import objects as o
from tests.support import operators as op

BIG = o.node("big", "99", "999Gi", extra={o.GPU: "8", "ephemeral-storage": "99Gi"})
COSCHEDULING = "scheduler-plugins-scheduler"
SCHEDULERS = ["default-scheduler", "volcano", "yunikorn", "kube-scheduler", COSCHEDULING]
JOBSET, LWS, KUBEFLOW = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"


def run(*objects, formats=None):
    manifests = Manifests(parse("input", json.dumps(objects)))
    replay = Replay(manifests, Setup(load_settings(None, SCHEDULERS), formats=formats or Formats()))
    replay.run()
    assert not list(manifests.caveats)
    return replay.simulation


def pods_of(*objects):
    """On a node with room for all, where each must start."""
    outcomes = run(BIG, *objects).outcomes.values()
    assert [each.reason for each in outcomes if not each.node] == []
    return {each.pod.metadata.name: each.pod for each in outcomes}


def owner(pod):
    return pod.metadata.controller.kind, pod.metadata.controller.name


def requests(pod):
    return [each.resources.requests for each in pod.spec.containers]


def has(marks, wanted, prefix=""):
    return {key: marks.get(prefix + key) for key in wanted} == wanted


def statuses(result):
    return {name: pod["status"] for name, pod in result.pods.items()}


def test_a_job_set_makes_an_indexed_job_for_each_replica():
    pods = pods_of(op.job_set("s", op.replicated("head"), op.replicated("w", size=2, replicas=2)))
    assert list(pods) == ["s-head-0-0", "s-w-0-0", "s-w-0-1", "s-w-1-0", "s-w-1-1"]
    last = pods["s-w-1-1"]
    marks = {"jobset-name": "s", "replicatedjob-name": "w", "job-index": "1", "job-global-index": "2"}
    marks |= {"global-replicas": "3", "replicatedjob-replicas": "2", "restart-attempt": "0"}
    assert has(last.metadata.labels, marks, JOBSET)
    assert has(last.metadata.annotations, marks, JOBSET)
    assert has(
        last.metadata.labels, {"job-name": "s-w-1", "job-completion-index": "1"}, "batch.kubernetes.io/"
    )
    assert owner(last) == ("Job", "s-w-1")


def test_a_leader_worker_set_makes_its_groups_and_their_sub_groups():
    group = {"leaderTemplate": op.template("2"), "subGroupPolicy": {"subGroupSize": 2}}
    pods = pods_of(op.leader_worker_set("l", replicas=2, size=5, group=group))
    assert len(pods) == 10
    assert (owner(pods["l-1"]), owner(pods["l-1-4"])) == (("StatefulSet", "l"), ("StatefulSet", "l-1"))
    assert (requests(pods["l-1"]), requests(pods["l-1-4"])) == ([{"cpu": "2"}], [{"cpu": "1"}])
    assert has(pods["l-1-4"].metadata.labels, {"name": "l", "group-index": "1", "worker-index": "4"}, LWS)
    assert has(pods["l-1-4"].metadata.annotations, {"size": "5", "leader-name": "l-1"}, LWS)
    first = [pods[name].metadata.labels for name in ("l-0", "l-0-1", "l-0-2", "l-0-3", "l-0-4")]
    assert [each[f"{LWS}subgroup-index"] for each in first] == ["0", "0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("group", "workers"),
    [
        ({"replicas": 2, "numOfHosts": 3}, 6),
        ({"replicas": 9, "maxReplicas": 4}, 4),
        ({"minReplicas": 2}, 2),
        ({"replicas": 2, "suspend": True}, 0),
    ],
)
def test_a_ray_cluster_makes_a_head_and_its_workers(group, workers):
    pods = pods_of(op.ray("RayCluster", "r", **op.ray_spec(autoscales=True, **group)))
    kinds = Counter(pod.metadata.labels["ray.io/group"] for pod in pods.values())
    assert kinds == Counter(headgroup=1, gpu=workers)
    assert {(owner(pod), pod.metadata.labels["ray.io/cluster"]) for pod in pods.values()} == {
        (("RayCluster", "r"), "r")
    }
    assert requests(pods["r-head"]) == [{"cpu": "1"}, {"cpu": "500m", "memory": "512Mi"}]


@pytest.mark.parametrize(
    ("mode", "pods", "containers"), [("K8sJobMode", 3, 1), ("SidecarMode", 2, 2), ("HTTPMode", 2, 1)]
)
def test_a_ray_job_submits_in_the_way_that_it_names(mode, pods, containers):
    made = list(
        pods_of(op.ray("RayJob", "j", rayClusterSpec=op.ray_spec(replicas=1), submissionMode=mode)).values()
    )
    assert (len(made), len(made[0].spec.containers)) == (pods, containers)


@pytest.mark.parametrize(
    ("job", "leader", "names"),
    [
        (op.kubeflow("PyTorchJob", "k", pytorchReplicaSpecs=op.roles(Master=1, Worker=2)), "k-master-0", 3),
        (op.kubeflow("PyTorchJob", "k", pytorchReplicaSpecs=op.roles(Worker=2)), "k-worker-0", 2),
        (op.kubeflow("TFJob", "k", tfReplicaSpecs=op.roles(PS=1, Chief=1, Worker=2)), "k-chief-0", 4),
        (op.kubeflow("XGBoostJob", "k", xgbReplicaSpecs=op.roles(Master=1, Worker=2)), "k-master-0", 3),
        (op.kubeflow("PaddleJob", "k", paddleReplicaSpecs=op.roles(Master=1, Worker=2)), "k-master-0", 3),
        (op.kubeflow("JAXJob", "k", jaxReplicaSpecs=op.roles(Worker=2)), "k-worker-0", 2),
        (op.kubeflow("MPIJob", "k", mpiReplicaSpecs=op.roles(Launcher=1, Worker=2)), "k-launcher", 3),
    ],
)
def test_a_kubeflow_job_makes_each_role_and_marks_its_master(job, leader, names):
    pods = pods_of(job)
    assert len(pods) == names
    assert [name for name, pod in pods.items() if f"{KUBEFLOW}job-role" in pod.metadata.labels] == [leader]
    marks = {"job-name": "k", "replica-type": "worker", "replica-index": "1"}
    assert has(pods["k-worker-1"].metadata.labels, marks, KUBEFLOW)
    assert owner(pods["k-worker-1"]) == (job["kind"], "k")


def test_the_mpi_operators_launcher_belongs_to_a_job():
    pods = pods_of(op.kubeflow("MPIJob", "m", "v2beta1", mpiReplicaSpecs=op.roles(Launcher=1, Worker=1)))
    assert {
        name: (*owner(pod), pod.metadata.labels[f"{KUBEFLOW}job-role"]) for name, pod in pods.items()
    } == {
        "m-launcher-0": ("Job", "m-launcher", "launcher"),
        "m-worker-0": ("MPIJob", "m", "worker"),
    }


ON_BIG, TARGET = {"nodeSelector": {o.HOST: "big"}}, {"targetJobs": [{"name": "node"}]}
PATCH = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": ON_BIG}}}}]}


@pytest.mark.parametrize(
    "override",
    [
        {"podSpecOverrides": [TARGET | ON_BIG]},
        {"podTemplateOverrides": [TARGET | {"spec": ON_BIG}]},
        {"runtimePatches": [{"manager": "m", "trainingRuntimeSpec": {"template": {"spec": PATCH}}}]},
    ],
)
def test_a_train_job_sizes_and_patches_its_runtime(override):
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {o.GPU: 2}}}
    runtime = op.runtime("torch", op.step(op.replicated("node"), "trainer"))
    pods = pods_of(op.train_job("t", "torch", trainer=trainer, **override), runtime)
    assert list(pods) == ["t-node-0-0", "t-node-0-1", "t-node-0-2"]
    assert requests(pods["t-node-0-2"]) == [{"cpu": "1", o.GPU: 2}]
    assert pods["t-node-0-2"].spec.node_selector == {o.HOST: "big"}
    assert pods["t-node-0-2"].metadata.labels[f"{JOBSET}jobset-name"] == "t"


def test_an_mpi_launcher_that_is_a_node_counts_as_one():
    jobs = (
        op.step(op.replicated("node"), ""),
        op.step(op.replicated("launcher", after={"node": "Ready"}), "trainer"),
    )
    runtime = op.runtime("mpi", *jobs, mlPolicy={"mpi": {"runLauncherAsNode": True}})
    trainer = {"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": "5"}}}
    pods = pods_of(runtime, op.train_job("t", "mpi", trainer=trainer))
    assert list(pods) == ["t-node-0-0", "t-node-0-1", "t-launcher-0-0"]
    assert [requests(pod) for pod in pods.values()] == [[{"cpu": "5"}]] * 3


def test_a_volcano_job_gives_its_tasks_its_scheduler_class_and_queue():
    tasks = op.task("ps", 1), op.task("", 4, partitionPolicy={"partitionSize": 2, "totalPartitions": 2})
    pods = pods_of(o.priority_class("high", 7), op.volcano_job("v", *tasks, priorityClassName="high"))
    assert list(pods) == ["v-ps-0", *[f"v-default1-{index}" for index in range(4)]]
    last = pods["v-default1-3"]
    marks = {"job-name": "v", "task-spec": "default1", "task-index": "3", "queue-name": "default"}
    assert has(last.metadata.annotations, marks, "volcano.sh/")
    assert has(last.metadata.labels, marks | {"partition-id": "1"}, "volcano.sh/")
    assert (last.spec.scheduler_name, last.spec.priority, owner(last)) == ("volcano", 7, ("Job", "v"))
    assert len({pod.metadata.annotations["scheduling.k8s.io/group-name"] for pod in pods.values()}) == 1


@pytest.mark.parametrize(
    ("spec", "executors", "wanted"),
    [
        ({}, 1, {"cpu": 1, "memory": "1408Mi"}),
        ({"executor": {"instances": 2, "cores": 4, "memory": "10g"}}, 2, {"cpu": 4, "memory": "11264Mi"}),
        (
            {"type": "Python", "executor": {"memory": "10g", "coreRequest": "500m"}},
            1,
            {"cpu": "500m", "memory": "14336Mi"},
        ),
        (
            {"executor": {"memory": "512m", "memoryOverhead": "1g", "gpu": {"name": o.GPU, "quantity": 1}}},
            1,
            {"cpu": 1, "memory": "1536Mi", o.GPU: 1},
        ),
        (
            {
                "dynamicAllocation": {"enabled": True, "minExecutors": 3, "maxExecutors": 50},
                "sparkConf": {
                    "spark.executor.cores": "2",
                    "spark.memory.offHeap.enabled": "true",
                    "spark.memory.offHeap.size": "1g",
                },
            },
            3,
            {"cpu": 2, "memory": "2432Mi"},
        ),
    ],
)
def test_a_spark_application_asks_for_its_heap_and_overhead(spec, executors, wanted):
    driver, *others = pods_of(op.spark("s", **spec)).values()
    assert (driver.metadata.name, driver.metadata.labels["spark-role"]) == ("s-driver", "driver")
    assert [(requests(each), owner(each)) for each in others] == [([wanted], ("Pod", "s-driver"))] * executors


def test_a_cron_job_runs_once_and_a_replication_controller_keeps_its_replicas():
    spec = {"replicas": 3, "template": op.template(labels={"app": "old"})}
    pods = pods_of(op.cron_job("c"), o.manifest("v1", "ReplicationController", "old", spec=spec))
    assert Counter(owner(pod)[0] for pod in pods.values()) == {"Job": 2, "ReplicationController": 3}


#: Each has three pods of one core.
COSCHEDULED = {
    "PyTorchJob": [
        op.kubeflow(
            "PyTorchJob",
            "g",
            pytorchReplicaSpecs=op.roles(op.template(schedulerName=COSCHEDULING), Master=1, Worker=2),
        )
    ],
    "TrainJob": [
        op.runtime("r", op.step(op.replicated("node"), "trainer"), podGroupPolicy={"coscheduling": {}}),
        op.train_job("g", "r", trainer={"numNodes": 3}),
    ],
    "RayCluster": [
        op.ray(
            "RayCluster",
            "g",
            {"ray.io/scheduler-name": "scheduler-plugins", "ray.io/gang-scheduling-enabled": "true"},
            **op.ray_spec(replicas=2),
        )
    ],
}


@pytest.mark.parametrize("objects", COSCHEDULED.values(), ids=COSCHEDULED)
def test_a_job_under_coscheduling_gets_its_pod_group(objects):
    simulation = run(o.node("n", "2"), *objects)
    group = simulation.all(PodGroup)["default/g"]
    assert (group.spec.min_member, group.spec.min_resources) == (3, {"cpu": "3"})
    assert [each.status for each in simulation.outcomes.values()] == ["waiting"] * 3
    assert len(pods_of(*objects)) == 3


@pytest.mark.parametrize("scheduler", ["yunikorn", "kube-scheduler"])
def test_a_spark_driver_waits_for_its_executors_room_under_a_batch_scheduler(scheduler):
    app = op.spark("s", batchScheduler=scheduler, executor={"instances": 4})
    assert not any(each.node for each in run(o.node("n", "4"), app).outcomes.values())
    assert len(pods_of(app)) == 5


#: Each has four pods of one core that can exist together.
INFERRED = {
    "JobSet": [op.job_set("g", op.replicated("a"), op.replicated("b", size=3))],
    "LeaderWorkerSet": [op.leader_worker_set("g", 1, 4)],
    "RayCluster": [op.ray("RayCluster", "g", **op.ray_spec(replicas=3))],
    "RayJob": [op.ray("RayJob", "g", rayClusterSpec=op.ray_spec(replicas=3))],
    "TFJob": [op.kubeflow("TFJob", "g", tfReplicaSpecs=op.roles(PS=1, Worker=3))],
    "MPIJob": [op.kubeflow("MPIJob", "g", "v2beta1", mpiReplicaSpecs=op.roles(Launcher=1, Worker=3))],
    "MPIJob v1": [op.kubeflow("MPIJob", "g", mpiReplicaSpecs=op.roles(Launcher=1, Worker=3))],
    "TrainJob": [
        op.runtime("r", op.step(op.replicated("node"), "trainer")),
        op.train_job("g", "r", trainer={"numNodes": 4}),
    ],
    "Volcano": [op.volcano_job("g", op.task("a", 1), op.task("b", 3))],
}


@pytest.mark.parametrize("objects", INFERRED.values(), ids=INFERRED)
def test_a_job_that_is_a_gang_starts_whole_or_not_at_all(objects):
    def started(cpu):
        node = o.node("n", cpu, extra={"ephemeral-storage": "9Gi"})
        return {
            bool(e.node) for e in run(node, *objects, formats=Formats(infer_gangs=True)).outcomes.values()
        }

    assert (started("3"), started("5")) == ({False}, {True})


def test_a_volcano_job_starts_with_its_minimum():
    job = op.volcano_job("g", op.task("a", 1), op.task("b", 5, minAvailable=2))
    started = [sum(bool(e.node) for e in run(o.node("n", cpu), job).outcomes.values()) for cpu in "234"]
    assert started == [0, 3, 4]


#: The first pods of each do not fit on one core, and its last pod would.
ORDERED = {
    "dependsOn": op.job_set("j", op.replicated("a", cpu="2"), op.replicated("b", after={"a": "Ready"})),
    "InOrder": op.job_set(
        "j", op.replicated("a", cpu="2"), op.replicated("b"), startupPolicy={"startupPolicyOrder": "InOrder"}
    ),
    "LeaderReady": op.leader_worker_set(
        "j", 1, 2, group={"leaderTemplate": op.template("2")}, startupPolicy="LeaderReady"
    ),
    "WaitForWorkersReady": op.kubeflow(
        "MPIJob",
        "j",
        "v2beta1",
        mpiReplicaSpecs=op.roles(Launcher=1) | op.roles(op.template("2"), Worker=1),
        launcherCreationPolicy="WaitForWorkersReady",
    ),
    "a submitter": op.ray("RayJob", "j", rayClusterSpec={"headGroupSpec": {"template": op.template("2")}}),
    "a task": op.volcano_job(
        "j", op.task("a", 1, "2"), op.task("b", 1, dependsOn={"name": ["a"]}, minAvailable=0)
    ),
    "an executor": op.spark("j", driver={"cores": 2}),
}


@pytest.mark.parametrize("job", ORDERED.values(), ids=ORDERED)
def test_a_pod_is_not_made_until_those_before_it_run(job):
    outcomes = run(o.node("n", "1"), job).outcomes.values()
    assert sorted((each.status, each.is_made) for each in outcomes) == [("waiting", False), ("waiting", True)]
    assert len(pods_of(job)) == 2
    assert all(each.node for each in run(BIG, job, formats=Formats(infer_gangs=True)).outcomes.values())


def test_a_job_that_others_wait_for_finishes_at_once_unless_it_has_a_run_time(simulate):
    jobs = (
        op.replicated("fetch", cpu="4"),
        op.replicated("train", size=2, cpu="2", after={"fetch": "Complete"}),
    )
    jobs[0]["template"]["spec"]["completions"] = 2
    assert statuses(simulate(o.node("n"), op.job_set("j", *jobs))) == {
        "j-fetch-0-0": "finished",
        "j-fetch-0-1": "finished",
        "j-train-0-0": "scheduled",
        "j-train-0-1": "scheduled",
    }
    timed = op.job_set("j", *jobs, annotations={"berth/arrives-after": "5s", "berth/runs-for": "10s"})
    starts = {name: pod["runs"][0]["started"] for name, pod in simulate(o.node("n"), timed).pods.items()}
    assert starts == {"j-fetch-0-0": 5, "j-fetch-0-1": 15, "j-train-0-0": 25, "j-train-0-1": 25}


@pytest.mark.parametrize(
    "job",
    [
        op.job_set(
            "j",
            op.replicated("w", size=2, replicas=3),
            annotations={f"alpha.{JOBSET}exclusive-topology": "rack"},
        ),
        op.leader_worker_set("j", replicas=3, size=2, annotations={f"{LWS}exclusive-topology": "rack"}),
    ],
)
def test_an_exclusive_topology_gives_each_group_a_domain_of_its_own(job):
    def groups(racks, formats=None):
        nodes = [o.node(f"{rack}{index}", labels={"rack": rack}) for rack in racks for index in (0, 1)]
        found = [each.node and each.node[0] for each in run(*nodes, job, formats=formats).outcomes.values()]
        return {*zip(found[::2], found[1::2], strict=True)}

    assert groups("ab") == {("a", "a"), ("b", "b"), (None, None)}
    assert groups("abc", Formats(infer_gangs=True)) == {("a", "a"), ("b", "b"), ("c", "c")}


def test_a_train_job_finds_its_runtime_in_the_cluster():
    (given,) = parse("input", json.dumps(op.runtime("r", op.step(op.replicated("node"), "trainer"))))
    snapshot = Snapshot([given.decode(ClusterTrainingRuntime)])
    manifests = Manifests(parse("input", json.dumps(op.train_job("t", "r"))), snapshot)
    assert list(Replay(manifests, Setup(load_settings(None))).simulation.outcomes) == ["default/t-node-0-0"]


def test_pods_that_are_never_made_appear_in_the_table_and_the_report(simulate, tmp_path):
    simulate(o.node("n", "1"), ORDERED["an executor"])
    result = simulate.command(simulate.path, "--report", tmp_path / "report.html")
    assert "not made yet: its controller makes it once j-driver runs" in " ".join(result.out.split())
    assert "not made yet" in (tmp_path / "report.html").read_text()


def test_a_job_that_is_too_large_fails_the_check(simulate):
    result = simulate(
        o.node("n"), op.job_set("j", op.replicated("w", 3, "4", replicas=2)), flags=["--fail-on-pending"]
    )
    assert result.status == 1
    assert Counter(pod["status"] for pod in json.loads(result.out)["pods"]) == {"scheduled": 1, "waiting": 5}


BAD = {
    "JobSet default/j: spec.replicatedJobs[0].dependsOn: needs the name of an earlier job": op.job_set(
        "j", op.replicated("a", after={"b": "Ready"})
    ),
    "Jobs[0].template.spec.template.spec.containers[0].resources.requests.cpu: 'x'": op.job_set(
        "j", op.replicated("a", cpu="x")
    ),
    "minAvailable is more than the replicas": op.volcano_job("j", op.task("a", 1), minAvailable=2),
    "the name 'a' is used twice": op.volcano_job("j", op.task("a", 1), op.task("a", 1)),
    "spec.tasks[0].dependsOn: there is no task 'b'": op.volcano_job(
        "j", op.task("a", 1, dependsOn={"name": ["b"]})
    ),
    "more than the limit of 20,000 Jobs or groups": op.job_set(
        "j", op.replicated("a", replicas=2_000_000_000)
    ),
    "past the limit of 1,000,000 pods": op.leader_worker_set("j", 1000, 2000),
    "spec.tfReplicaSpecs.PS.replicas: must not be negative": op.kubeflow(
        "TFJob", "j", tfReplicaSpecs=op.roles(PS=-1)
    ),
    "spec.driver.memory: '4Gi' is not a size as Spark writes it": op.spark("j", driver={"memory": "4Gi"}),
    "did you mean 'pytorchReplicaSpecs'": op.kubeflow(
        "PyTorchJob", "j", pytorchReplicaSpec=op.roles(Worker=1)
    ),
}


@pytest.mark.parametrize(("message", "job"), BAD.items(), ids=BAD)
def test_is_refused_with(simulate, message, job):
    result = simulate(o.node("n"), job)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
