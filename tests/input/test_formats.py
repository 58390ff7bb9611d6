"""Other formats in the commands that only look."""

import json

import pytest
import yaml

from berth.cli.main import main
from tests.support import formats as f
from tests.support import objects as o
from tests.support import operators as op
from tests.support.formats import gpus

INFER, VOLCANO = "--infer-gangs", ["--scheduler-name=volcano", "--queues-from=volcano"]
EXCLUSIVE = "exclusive-topology"
MPI_ROLES = op.roles(Launcher=1, Worker=2)
JOBS = {
    "JobSet": op.job_set("s", op.replicated("a"), op.replicated("b", 2)),
    "LeaderWorkerSet": op.leader_worker_set("l", 1, 3),
    "RayCluster": op.ray("RayCluster", "r", **op.ray_spec(replicas=2)),
    "PyTorchJob": op.kubeflow("PyTorchJob", "k", pytorchReplicaSpecs=op.roles(Master=1, Worker=2)),
    "MPIJob": op.kubeflow("MPIJob", "k", "v2beta1", mpiReplicaSpecs=MPI_ROLES),
    "MPIJob v1": op.kubeflow("MPIJob", "k", mpiReplicaSpecs=MPI_ROLES),
    "Job": f.job("j", 3, {"berth/gang": "true"}),
}
IN_STAGES = {
    "dependsOn": op.job_set("s", op.replicated("a", 2), op.replicated("b", after={"a": "Ready"})),
    "InOrder": op.job_set(
        "s", op.replicated("a"), op.replicated("b", 2), startupPolicy={"startupPolicyOrder": "InOrder"}
    ),
    "exclusive JobSet": op.job_set(
        "s", op.replicated("a", 3), annotations={f"alpha.{f.JOBSET}{EXCLUSIVE}": o.HOST}
    ),
    "LeaderReady": op.leader_worker_set("l", 1, 3, startupPolicy="LeaderReady"),
    "exclusive LeaderWorkerSet": op.leader_worker_set("l", 1, 3, annotations={f"{f.LWS}{EXCLUSIVE}": o.HOST}),
    "RayJob": op.ray("RayJob", "j", rayClusterSpec=op.ray_spec(replicas=1)),
    "WaitForWorkersReady": op.kubeflow(
        "MPIJob", "k", "v2beta1", mpiReplicaSpecs=MPI_ROLES, launcherCreationPolicy="WaitForWorkersReady"
    ),
}


@pytest.fixture
def command(tmp_path, capsys):
    def run(*argv, objects):
        (path := tmp_path / "in.yaml").write_text(yaml.safe_dump_all(objects))
        assert main([*argv, "-o", "json", "-f", str(path)]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def placed(result):
    return sum(map(bool, result.nodes.values()))


@pytest.mark.parametrize("name", JOBS)
def test_an_operators_job_is_split_only_without_the_flag(simulate, name):
    small, large = (o.node("n", cpu, extra={"ephemeral-storage": "99Gi"}) for cpu in "23")
    assert placed(simulate(small, JOBS[name], flags=[INFER])) == 0
    assert placed(simulate(large, JOBS[name], flags=[INFER])) == 3
    split = simulate(small, JOBS[name])
    assert (placed(split), INFER in split.err) == (2, True)


@pytest.mark.parametrize("name", IN_STAGES)
def test_no_start_order_deadlocks(simulate, name):
    result = simulate(o.node("n", "9"), IN_STAGES[name], flags=[INFER])
    assert (placed(result), result.err) == (3, "")


def test_over_time_a_jobs_last_wave_and_what_waits_for_its_end_both_run(simulate):
    first = op.replicated("a", 2)
    first["template"]["spec"]["completions"] = 5
    jobs = op.job_set(
        "s", first, op.replicated("b", 2, after={"a": "Complete"}), annotations={"berth/runs-for": "1h"}
    )
    waves = f.job("j", 2, {"berth/gang": "true", "berth/runs-for": "1h"}, completions=5)
    pods = simulate(o.node("n", "4"), jobs, waves, flags=[INFER]).pods
    assert [each["status"] for each in pods.values()] == ["finished"] * 12


def volcano_cluster():
    def job(name):
        return op.volcano_job(name, op.task("w", 2), queue="team")

    return [o.node("n", "8"), f.volcano_queue("team", capability={"cpu": "3"}), job("a"), job("b")]


def test_volcanos_queues_hold_its_jobs_or_are_said_to_have_no_effect(simulate):
    assert placed(simulate(*volcano_cluster(), flags=VOLCANO)) == 2
    loose = simulate(*volcano_cluster(), flags=VOLCANO[:1])
    assert placed(loose) == 4
    assert "no effect: Volcano's Queues, without --queues-from=volcano" in loose.err


def test_explain_names_volcanos_queue_and_tries_a_higher_limit(command):
    said = command("explain", "b-w-0", *VOLCANO, objects=volcano_cluster())
    assert (said["cause"], said["fixes"][0]["edits"][0]["queue"]) == ("Quota", "root.team")


def test_explain_names_an_inferred_gangs_missing_parent_and_its_sub_groups(command):
    said = command("explain", "w-0-0", INFER, objects=[o.node("n"), *f.job_set_pods("j", "w", 1, 1)])
    assert "there is no JobSet j in namespace default" in said["summary"]
    notes = {"berth/subgroup-size": "2", "berth/subgroup-topology-required": o.HOST}
    nodes = [o.node("n", "3"), o.node("m", "1")]
    said = command(
        "explain",
        "s-a-0-0",
        INFER,
        objects=[*nodes, op.job_set("s", op.replicated("a", 4), annotations=notes)],
    )
    assert f"with each sub-group in one {o.HOST}" in said["summary"]
    assert "Remove the annotations berth/subgroup" in json.dumps(said["fixes"])


def test_queues_come_from_one_source(simulate, tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(o.configuration(profiles=[f.ELASTIC_PROFILE])))
    result = simulate(o.node("n"), flags=[f"--config={config}", "--queues-from=volcano"])
    assert (result.status, "but not both" in result.err) == (2, True)
    objects = [*f.gpu_nodes(1), f.elastic_quota("default", {"cpu": "9"} | gpus(1))]
    objects += [o.pod(name, extra=gpus(1)) for name in "ab"]
    assert placed(simulate(*objects, flags=[f"--config={config}"])) == 1
    assert "CapacityScheduling" in simulate(*objects).err


def test_queues_shows_volcanos_tree(command):
    shown = command("queues", "--queues-from=volcano", objects=volcano_cluster())["queues"]
    assert "root.team" in json.dumps(shown)


def test_explain_says_that_a_running_pods_gang_is_broken(command):
    objects = [
        o.node("n", extra=gpus(8)),
        o.pod_group("g", 2),
        o.member("g", "left", nodeName="n", extra=gpus(4)),
    ]
    (warning,) = command("explain", "left", objects=objects)["warnings"]
    assert warning == "Its gang is broken: it needs 2 members and runs with 1; it holds 4 GPUs idle."
