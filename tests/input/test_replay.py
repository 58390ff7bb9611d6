import json
import re

import pytest

from berth.cli.main import main
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q


def times(arrives=None, runs=None):
    given = {"berth/arrives-after": arrives, "berth/runs-for": runs}
    return {key: value for key, value in given.items() if value}


def timed(workload, **given):
    workload["metadata"]["annotations"] = times(**given)
    return workload


def summary(result):
    assert result.status == 0, result.err
    return json.loads(result.out)["summary"]


def test_waits_and_use_follow_from_arrivals_and_run_times(simulate):
    result = simulate(
        o.node("n"),
        o.pod("first", "4", annotations=times(runs="1m")),
        o.pod("second", "2", annotations=times("20s", "40s")),
        o.pod("never", "9", annotations=times("30s")),
    )
    assert [each["status"] for each in result.pods.values()] == ["finished", "finished", "waiting"]
    assert summary(result) == {
        "seconds": 100,
        "nodes": 1,
        "pods": {"finished": 2, "waiting": 1},
        "waits": {"count": 2, "median": 0, "p99": 40, "longest": 40},
        "evictions": 0,
        "use": {"cpu": {"capacity": 4, "mean": 0.8, "peak": 1}},
        "queues": {},
    }
    table = " ".join(simulate.command(simulate.path).out.split())
    assert "Mean wait ≥ 36.7s Median wait ≥ 40s p99 wait ≥ 1m 10s Longest wait ≥ 1m 10s" in table


def test_a_job_makes_further_pods_until_it_has_its_completions(simulate):
    job = timed(o.workload("Job", "job", parallelism=2, completions=5), arrives="1h", runs="10m")
    found = summary(simulate(o.node("n"), job))
    assert (found["pods"], found["seconds"]) == ({"finished": 5}, 5400)


def test_an_evicted_pod_comes_back_only_if_it_has_a_controller(simulate):
    result = simulate(
        o.node("n", "2"),
        timed(o.workload("Job", "job"), runs="100s"),
        o.pod("bare"),
        o.pod("urgent", "2", priority=9, annotations=times("30s", "10s")),
    )
    assert (result.pods["job-0"]["status"], result.pods["bare"]["status"]) == ("finished", "preempted")
    assert (summary(result)["seconds"], summary(result)["evictions"]) == (140, 2)


def test_the_newest_victim_goes_first(simulate):
    pods = [o.pod(name, annotations=times(after)) for name, after in (("b", "2s"), ("a", "1s"), ("c", "0s"))]
    result = simulate(o.node("n", "3"), *pods, o.pod("urgent", priority=9, annotations=times("3s")))
    assert [name for name, node in result.nodes.items() if node is None] == ["b"]


def test_room_is_reserved_for_a_gang_that_small_pods_would_starve(simulate):
    small = [o.pod(f"s{n}", "2", annotations=times(f"{100 * n}s", "150s")) for n in range(40)]
    gang = [o.pod_group("g", 2), *o.members("g", 2, "2", annotations=times("10s", "10s"))]
    assert summary(simulate(o.node("n"), *small, *gang))["waits"]["longest"] < 600


def test_a_replay_ends_although_gangs_wait_for_ever(simulate):
    gangs = [each for n in range(20) for each in o.gang(f"g{n}", 2, "2")]
    late = o.pod("late", annotations=times("100000h", "1s"))
    result = simulate(o.node("n"), o.pod("service", nodeName="n"), *gangs, late)
    assert summary(result)["pods"] == {"running": 1, "waiting": 40, "finished": 1}


def test_a_hard_task_group_times_out_and_fails_the_check(simulate):
    driver = q.driver(parameters="placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard")
    driver["metadata"]["annotations"] |= times("5s")
    assert simulate(o.node("n"), driver).pods["spark-driver"]["status"] == "failed"
    assert simulate.command(simulate.path, "--fail-on-pending").status == 1


def test_devices_are_freed_and_counted(simulate):
    pods = [o.pod(name, extra={o.GPU: "2"}, annotations=times(runs="10s")) for name in "ab"]
    found = summary(
        simulate(o.node("n"), c.resource_slice("n", 3), c.device_class(extendedResourceName=o.GPU), *pods)
    )
    assert (found["seconds"], found["use"]["devices"]["peak"]) == (20, pytest.approx(2 / 3))


def test_queues_get_their_shares_and_another_queue_file_is_compared(simulate, tmp_path):
    for name, most in (("tight", 1), ("loose", 2)):
        (tmp_path / name).write_text(json.dumps(q.tree(q.queue("a", most=most), q.queue("b"))))
    pods = [*q.pods("a", 2, annotations=times(runs="10s")), q.pod("b", "b", annotations=times(runs="10s"))]
    flags = ["--queues", tmp_path / "tight", "--compare", tmp_path / "loose"]
    found = json.loads(simulate(o.node("n"), *pods, flags=flags).out)
    shares = [
        {path: each["share"]["cpu"] for path, each in run["summary"]["queues"].items()}
        for run in (found, found["compared"])
    ]
    assert shares == [{"root.a": 0.25, "root.b": 0.125}, {"root.a": 0.5, "root.b": 0.25}]


def test_two_configurations_stand_side_by_side(simulate, tmp_path):
    packing = tmp_path / "packing.yaml"
    profile = o.profile(NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}})
    packing.write_text(json.dumps(o.configuration(profiles=[profile])))
    pods = [o.pod("a", "1", "4Gi"), o.pod("b", "1", "4Gi"), o.pod("whole", "4")]
    simulate(o.node("m"), o.node("n"), *pods)
    result = simulate.command(simulate.path, "--compare", packing, "--fail-on-pending")
    assert re.search(r"Pods scheduled +2 +3 +\+1 \(\+50%\)\nPods waiting +1 +0 +-1 ", result.out)
    assert result.status == 1
    assert simulate.command(simulate.path, "--config", packing, "--fail-on-pending").status == 0


def test_added_nodes_have_their_own_names_devices_and_daemons(simulate):
    given = [
        o.node("n", unschedulable=True),
        c.resource_slice("n", 1),
        c.device_class(extendedResourceName=o.GPU),
        o.workload("DaemonSet", "agent"),
        *[
            o.pod(name, "2", extra={o.GPU: "1"}, labels={"a": "b"}, affinity=o.apart(o.term(o.HOST, a="b")))
            for name in "xy"
        ],
    ]
    nodes = simulate(*given, flags=["--add-nodes", "n=2"]).nodes
    assert {nodes["x"], nodes["y"]} == {"n-new-1", "n-new-2"}
    assert nodes["agent-n-new-2"] == "n-new-2"


def test_a_drain_moves_pods_and_warns_of_those_that_nothing_would_bring_back(simulate):
    result = simulate(o.node("a"), o.node("b"), o.pod("x", nodeName="a"), o.pod("y"), flags=["--drain", "a"])
    assert result.nodes == {"x": "b", "y": "b"}
    assert "would lose default/x" in result.err


def test_a_drain_that_costs_another_workload_its_place_fails_the_check(simulate):
    service = o.workload("Deployment", "service", o.pod("", "4", nodeName="b")["spec"])
    given = o.node("a"), o.node("b"), service, o.pod("x", nodeName="a", priority=5)
    assert simulate(*given, flags=["--drain", "a", "--fail-on-pending"]).status == 1


def test_a_drained_pod_leaves_its_ephemeral_volume_behind(simulate):
    volume, claim = c.bound("x-scratch", where=(o.HOST, "In", "a"))
    claim["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "x", "controller": True}]
    scratch = {"volumeClaimTemplate": {"spec": c.volume_claim("", "fast")["spec"]}}
    pod = o.pod("x", nodeName="a", volumes=[{"name": "scratch", "ephemeral": scratch}])
    given = o.node("a"), o.node("b"), c.storage_class("fast"), volume, claim, pod
    assert simulate(*given, flags=["--drain", "a"]).nodes == {"x": "b"}


def test_a_misspelt_annotation_is_reported(simulate):
    assert "did you mean 'berth/runs-for'" in simulate(o.pod("p", annotations={"berth/run-for": "1s"})).err


@pytest.mark.parametrize(
    ("given", "flags", "message"),
    [
        (
            o.pod("p", annotations=times("5")),
            [],
            "Pod default/p: annotation berth/arrives-after: '5' is not a",
        ),
        (o.pod("p", annotations=times(runs="-1s")), [], "annotation berth/runs-for: '-1s' is not between"),
        (o.pod("p", annotations=times("1000000h")), [], "the limit of 100000h"),
        (timed(o.workload("Job", "j", completions=10**9), runs="1s"), [], "past the limit of 1,000,000 pods"),
        (timed(o.workload("Job", "j", completions=99), runs="99999h"), [], "runs past the limit of 1000000h"),
        (o.pod("p"), ["--add-nodes", "node-2=1"], "--add-nodes: there is no node named 'node-2'; did you"),
        (o.pod("p"), ["--add-nodes", "node-1=999999"], "more than the limit of 100,000 nodes"),
        (o.pod("p"), ["--drain", "x"], "--drain: there is no node named 'x'"),
        (o.pod("p"), ["--report", "no/such/out.html"], "--report: there is no folder no/such"),
        (o.pod("p"), ["--queues-configmap", "a/b"], "--queues-configmap needs a live cluster"),
    ],
)
def test_bad_input_is_named(simulate, given, flags, message):
    result = simulate(o.node("node-1"), given, flags=flags)
    assert (result.status, message in result.err) == (2, True), result.err


def test_times_on_other_kinds_are_reported_as_having_no_effect(simulate):
    assert (
        "no effect: berth/arrives-after and berth/runs-for on a Node"
        in simulate(timed(o.node("n"), arrives="1s")).err
    )


@pytest.mark.parametrize("command", ["", "run", "explain", "simulate", "record", "queues", "ui", "sandbox"])
def test_every_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert re.search(rf"examples?:\n  berth {command}", capsys.readouterr().out)
