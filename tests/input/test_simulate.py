import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import objects as o
from tests.support.generate import Generator

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_shows_where_pods_went_and_why_some_wait(simulate):
    words = " ".join(simulate.command(EXAMPLES / "cluster").out.split())
    assert "shop/web-* 6 general-1" in words
    assert "shop/etl 1 0/6 nodes are available: 3 Insufficient cpu" in words
    assert "17 pods on 6 nodes: 16 scheduled, 1 waiting." in words


def test_workloads_become_their_pods(simulate):
    pods = simulate(
        o.node("n", "99"),
        o.workload("Deployment", "one"),
        o.workload("ReplicaSet", "set", replicas=2),
        o.workload("StatefulSet", "db", replicas=2, ordinals={"start": 5}),
        o.workload("Job", "job", parallelism=5, completions=3),
        o.workload("Job", "paused", suspend=True),
        o.workload("Job", "set"),
    ).pods
    assert Counter(name.split("-")[0] for name in pods) == {"one": 1, "set": 3, "db": 2, "job": 3}
    assert {"db-5", "db-6"} <= pods.keys()


def test_a_daemon_goes_first_to_every_node_that_it_tolerates(simulate):
    nodes = [
        o.node("a", "1"),
        o.node("cordoned", unschedulable=True),
        o.node("tainted", taints=[o.taint("t")]),
    ]
    result = simulate(*nodes, o.pod("p"), o.workload("DaemonSet", "agent"))
    assert result.nodes == {"agent-a": "a", "agent-cordoned": "cordoned", "p": None}


def test_a_workload_whose_pods_are_given_makes_no_more(simulate):
    pod = o.pod("web-abc-1", labels={"app": "web", "pod-template-hash": "abc"}, nodeName="n")
    pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "controller": True}
    ]
    pods = simulate(o.node("n"), o.workload("Deployment", "web", replicas=3), pod).pods
    assert {name: each["status"] for name, each in pods.items()} == {"web-abc-1": "running"}


def test_pods_that_are_never_tried_say_why(simulate):
    objects = [
        o.node("n"),
        o.pod("gated", schedulingGates=[{"name": "a"}]),
        o.pod("theirs", schedulerName="yunikorn"),
    ]
    pods = simulate(*objects).pods
    assert pods["gated"]["reason"] == "waiting for scheduling gates: [a]"
    assert "--scheduler-name yunikorn" in pods["theirs"]["reason"]
    assert simulate(*objects, flags=["--scheduler-name", "yunikorn"]).nodes["theirs"] == "n"


def test_a_budget_without_a_status_is_counted_from_its_pods(simulate):
    budget = o.manifest(
        "policy/v1",
        "PodDisruptionBudget",
        "b",
        spec={"minAvailable": "100%", "selector": {"matchLabels": {"a": "b"}}},
    )
    running = [o.pod("db", "2", labels={"a": "b"}, nodeName="n"), o.pod("web", "2", nodeName="n", priority=1)]
    pods = simulate(
        budget, o.node("n"), *running, o.priority_class("high", 9), o.pod("p", priorityClassName="high")
    ).pods
    assert {name: pod["status"] for name, pod in pods.items()} == {
        "db": "running",
        "web": "preempted",
        "p": "scheduled",
    }


def test_a_configuration_changes_the_result(simulate, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        json.dumps(
            o.configuration(
                profiles=[o.profile(NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}})]
            )
        )
    )
    objects = [o.node("a"), o.node("b"), o.pod("p", "1", "4Gi"), o.pod("q", "1", "4Gi")]
    assert len(set(simulate(*objects).nodes.values())) == 2
    assert len(set(simulate(*objects, flags=["--config", config]).nodes.values())) == 1


def test_the_result_depends_on_the_seed_and_on_nothing_else():
    dice = Generator(1)
    pods = [
        dice.pod(f"p{i}", priority=i % 3, **({"nodeName": f"n{i}"} if i < 20 else {})) for i in range(200)
    ]
    given = json.dumps([*dice.surroundings(), *(o.node(f"n{i}") for i in range(20)), *pods])

    def output(seed, hashing):
        argv = [sys.executable, "-m", "berth", "simulate", "-", "-o", "json", "--seed", seed]
        environment = os.environ | {"PYTHONHASHSEED": hashing}
        return subprocess.run(
            argv, input=given, text=True, env=environment, capture_output=True, check=True
        ).stdout

    assert output("1", "1") == output("1", "2") != output("2", "1")


def test_gangs_are_shown_whole(simulate):
    result = simulate(o.node("n"), *o.gang("small", 2), *o.gang("large", 3))
    assert result.nodes == {"small-0": "n", "small-1": "n", "large-0": None, "large-1": None, "large-2": None}
    assert result.pods["large-2"]["reason"].startswith("gang default/large: 2 of 3 members fit.")
    assert "gang default/large" in simulate.command(simulate.path).out


def test_a_drained_node_has_the_taint_of_a_cordon(simulate):
    rule = [o.spread(o.HOST, app="web")[0] | {"nodeTaintsPolicy": "Honor"}]
    pods = [
        o.pod(f"on-{node}", labels={"app": "web"}, nodeName=node, topologySpreadConstraints=rule)
        for node in "ab"
    ]
    assert simulate(o.node("a"), o.node("b"), *pods, flags=["--drain", "a"]).nodes["on-a"] == "b"


def test_a_report_never_overwrites_an_input(simulate, tmp_path):
    config = tmp_path / "config"
    config.write_text(json.dumps(o.configuration()))
    simulate(o.node("n"))
    (tmp_path / "link.html").symlink_to(simulate.path)
    before = simulate.path.read_text(), config.read_text()
    for argv in (
        [simulate.path, "--report", simulate.path],
        [simulate.path, "--report", tmp_path / "link.html"],
        [tmp_path, "--report", simulate.path],
        [simulate.path, "--config", config, "--report", config],
    ):
        result = simulate.command(*argv)
        assert (result.status, "is also an input" in result.err) == (2, True)
    assert (simulate.path.read_text(), config.read_text()) == before


@pytest.mark.parametrize("rule", [{"maxUnavailable": 1}, {"minAvailable": 1}])
def test_a_budget_follows_the_pods_that_start_in_a_replay(simulate, rule):
    def urgent(name, when):
        times = {"berth/arrives-after": when, "berth/runs-for": "1m"}
        return o.pod(name, "4", priorityClassName="high", annotations=times)

    budget = o.manifest(
        "policy/v1", "PodDisruptionBudget", "b", spec={"selector": {"matchLabels": {"app": "web"}}, **rule}
    )
    web = o.workload("ReplicaSet", "web", o.pod("", "4")["spec"], replicas=2)
    # Preemption takes this pod only if the budget spares the others, whose priority is lower.
    other = o.pod("other", "4", nodeName="c", priority=1)
    cluster = [o.priority_class("high", 9), *map(o.node, "abc"), budget, web, other]
    apart = simulate(*cluster, urgent("first", "1m"), urgent("second", "5m"))
    assert apart.pods["other"]["status"] == "running"
    together = simulate(*cluster, urgent("first", "60s"), urgent("second", "90s"))
    assert together.pods["other"]["status"] == "preempted"
