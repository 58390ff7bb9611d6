import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml

from berth.cli.main import main
from berth.config.settings import load_settings
from berth.explain import fixes
from berth.explain.explainer import Explainer
from berth.model.documents import parse
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup
from tests.support import objects as o
from tests.support import queues as q
from tests.support.generate import Generator
from tests.support.generate_claims import ClaimGenerator
from tests.support.stuck import STUCK


@pytest.fixture
def explain(tmp_path, capsys):
    def run(objects, *argv):
        files = {"input.yaml": [each for each in objects if each["kind"] != "ConfigMap"]}
        files["queues.yaml"] = [each for each in objects if each["kind"] == "ConfigMap"]
        for name, content in files.items():
            (tmp_path / name).write_text(yaml.safe_dump_all(json.loads(json.dumps(content))))
        queues = ["--queues", str(tmp_path / "queues.yaml")] * bool(files["queues.yaml"])
        status = main(["explain", *argv, "-f", str(tmp_path / "input.yaml"), *queues])
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "json" in argv else out

    return run


def explainer(objects, queues=None):
    manifests = Manifests(parse("input", json.dumps(objects)))
    return Explainer(manifests, Setup(load_settings(None), queues and q.parsed(queues)))


@pytest.mark.parametrize("name", STUCK)
def test_files_give_the_cause_and_fixes_that_a_cluster_does(explain, name):
    STUCK[name].check(explain(STUCK[name].objects, "p", "-o", "json"))


def test_the_readme_shows_real_output(capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    command, *shown = Path("README.md").read_text().split("```console\n")[1].split("```")[0].splitlines()
    assert main(command.split()[2:]) == 0
    printed = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
    assert [line for line in shown if line not in printed] == ["  ..."]


def test_the_funnel_removes_each_node_once_and_the_nearest_miss_comes_first(explain):
    nodes = [
        o.node("small", "1", "1Gi"),
        o.node("near", "2800m"),
        o.node("thin", "4", "1Gi"),
        o.node("tainted", "1", taints=[o.taint("x")]),
    ]
    found = explain([*nodes, o.pod("p", "3", "2Gi")], "p", "-o", "json")
    assert [(each["reason"], each["removes"], each["left"]) for each in found["funnel"]] == [
        ("node(s) had untolerated taint(s)", 1, 3),
        ("Insufficient cpu", 2, 1),
        ("Insufficient memory", 1, 0),
    ]
    assert [each["node"] for each in found["nearest"]] == ["near", "thin", "small", "tainted"]
    # One node has the cpu, so not every node is too small in it.
    assert found["summary"].startswith("Every node that would otherwise take it is too small in cpu: ")
    assert found["nearest"][0]["reasons"] == ["lacks 200m cpu (it has 2800m cpu in all)"]


@pytest.mark.parametrize(
    ("fields", "others", "why"),
    [
        ({"preemptionPolicy": "Never", "priority": 9}, {}, "Its preemptionPolicy is Never."),
        ({}, {}, "No pod on the node where evictions could help has a priority below its own, 0."),
        ({"priority": 9}, {"priority": 9}, "below 9 would still not make room for it."),
        (
            {"priority": 9, "nodeSelector": {"a": "b"}},
            {},
            "No eviction would change why the nodes refuse it.",
        ),
    ],
)
def test_it_says_why_preemption_does_not_help(explain, fields, others, why):
    running = [o.pod("low", nodeName="n"), o.pod("other", "2", nodeName="n", **others)]
    assert why in explain([o.node("n"), *running, o.pod("p", "3", **fields)], "p", "-o", "json")["preemption"]


def test_room_that_a_task_group_keeps_for_missing_members_is_named(explain):
    found = explain([o.node("n", "7"), q.driver(), o.pod("p")], "p", "-o", "json")
    assert found["cause"] == "Reserved"
    assert "members of gang default/app:spark that do not exist yet" in found["summary"]


def test_a_driver_waits_for_members_that_do_not_exist_and_nodes_fix_it(explain):
    found = explain([o.node("n"), q.driver()], "spark-driver", "-o", "json")
    assert (found["cause"], found["fixes"][0]["text"]) == ("GangTooBig", "Add 1 node like n.")


@pytest.mark.parametrize(
    ("reason", "cause", "words"),
    [
        ("SchedulerError", "Error", "fails to bind it: it fits n, but so it said."),
        ("WaitingForQuota", "Quota", "give --queues or --queues-configmap"),
        ("Unschedulable", "Fits", "or has rules that were not given here"),
    ],
)
def test_a_pod_that_fits_is_explained_by_what_its_scheduler_said(explain, reason, cause, words):
    said = {"type": "PodScheduled", "status": "False", "reason": reason, "message": "so it said"}
    found = explain([o.node("n"), o.pod("p") | {"status": {"conditions": [said]}}], "p", "-o", "json")
    assert (found["cause"], found["schedulerMessage"], words in found["summary"]) == (
        cause,
        "so it said",
        True,
    )


def test_a_placed_pods_scores_add_up_and_leave_out_its_own_weight(explain):
    nodes = [o.node("a", "8"), o.node("b", "8"), o.node("c", "1")]
    found = explain([*nodes, o.pod("x", "4", nodeName="a"), o.pod("p", "2", nodeName="a")], "p", "-o", "json")
    assert (found["cause"], found["node"]) == ("Bound", "a")
    own, other = found["scores"]
    # A quarter and three quarters of the cpu would be left, and nearly all the memory.
    assert [each["plugins"]["NodeResourcesFit"] for each in (own, other)] == [(25 + 97) // 2, (75 + 98) // 2]
    assert (other["node"], other["total"]) == ("b", sum(other["plugins"].values()))


def test_with_no_pod_all_are_grouped_by_cause(explain):
    big = [o.pod(f"big-{n}", str(5 + n)) for n in range(3)]
    objects = [o.node("n"), *big, o.pod("picky", namespace="red", nodeSelector={"a": "b"}), o.pod("fine")]
    groups = explain(objects, "-o", "json")["groups"]
    assert [(each["cause"], len(each["pods"])) for each in groups] == [("Resources", 3), ("NodeSelector", 1)]
    assert [each["pods"] for each in explain(objects, "-n", "red", "-o", "json")["groups"]] == [["red/picky"]]
    assert re.search(r"3 +Every node is too small in cpu\.\s+default/big-\*", explain(objects))
    assert explain([o.node("n"), o.pod("fine")]) == "No pod is waiting, of 1.\n"
    assert "no namespace rde; did you mean 'red'" in explain(objects, "-n", "rde")


def test_a_pod_is_found_as_kubectl_names_it_or_its_likely_name_is_given(explain):
    objects = [o.node("n"), o.pod("p", namespace="red"), o.workload("Job", "train")]
    for argv in (["p", "-n", "red"], ["red/p"], ["pod/p", "-n", "red"]):
        assert explain(objects, *argv).startswith("red/p: It gets the node n.")
    assert "in namespace default; did you mean red/p?" in explain(objects, "p")
    assert "did you mean default/train-0?" in explain(objects, "train")


def test_the_pod_may_come_after_the_files(capsys):
    assert main(["explain", "-f", str(Path(__file__).parents[2] / "examples/cluster"), "shop/etl"]) == 0
    assert capsys.readouterr().out.startswith("shop/etl: ")


def test_a_daemon_on_a_full_node_is_offered_the_priority_that_daemons_have(explain):
    objects = [o.node("n"), o.pod("x", "4", nodeName="n"), o.workload("DaemonSet", "agent")]
    (fix,) = explain(objects, "agent-n", "-o", "json")["fixes"]
    assert (fix["text"], fix["evicts"]) == ("Give it the PriorityClass system-node-critical.", ["default/x"])


def test_names_cannot_drive_the_terminal(explain):
    objects = [o.node("n\x1b[2J", taints=[o.taint("[bold]x")]), o.pod("p")]
    for text in (explain(objects, "p"), explain(objects)):
        assert "\x1b" not in text
        assert "[bold]x:NoSchedule" in text


def test_a_search_that_runs_into_its_limit_says_so_and_offers_only_what_it_tried(monkeypatch):
    monkeypatch.setattr(fixes, "MAX_WORK", 200)
    found = explainer([o.node("n"), *[o.pod(f"p{n}", "4") for n in range(300)]]).explain("default/p299")
    assert found.cut_short
    assert all(each.edits[0]["count"] >= 299 for each in found.fixes)


def crowded(seed):
    dice = Generator(seed)
    pods = [dice.pod(f"p{n}", priority=dice.choice([0, 0, 5])) for n in range(40)]
    gangs = [each for n in range(3) for each in o.gang(f"g{n}", dice.randint(2, 6), dice.choice("123"))]
    classes = [o.priority_class(f"c{value}", value) for value in (3, 8)]
    nodes = [dice.node(f"n{n}") for n in range(4)]
    tree = q.tree(q.queue("default", most=dice.randint(6, 20))) if seed % 2 else None
    return [*dice.surroundings(), *classes, *nodes, *pods, *gangs, q.driver(leaf="default")], tree


def with_claims(seed):
    dice = ClaimGenerator(seed)
    return [*dice.cluster(), *[each for _ in range(25) for each in dice.pod()]], None


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make", [crowded, with_claims])
def test_every_waiting_pod_gets_a_definite_cause_and_trials_leave_no_trace(make, seed):
    asked = explainer(*make(seed))
    groups, simulation = asked.groups(), asked.simulation

    def state():
        pods = {key: (each.status, each.node, each.pod) for key, each in simulation.outcomes.items()}
        return pods, set(simulation.cluster.devices.taken), simulation.cluster.nodes.count

    before, fixed = state(), 0
    for group in groups:
        found = asked.explain(group.pods[-1])
        assert found.cause == group.cause != "Other", msgspec.json.encode(found)
        assert not found.funnel or found.funnel[-1].left == 0
        assert state() == before
        fixed += bool(found.fixes)
    assert fixed
