"""Moves and minimum runtimes in `berth simulate` and `berth explain`."""

import json

import pytest

from berth.cli.main import main
from tests.support import objects as o
from tests.support.moving import gpu_node, gpu_pod, movable, owned
from tests.support.simulate import Simulator


@pytest.fixture
def simulate(tmp_path, capsys):
    return Simulator(tmp_path, capsys)


@pytest.fixture
def explain(tmp_path, capsys):
    def run(name, objects, *flags):
        (path := tmp_path / "input.json").write_text(json.dumps(objects))
        assert main(["explain", name, "-f", str(path), "-o", "json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def fragmented(in_the_way, **fields):
    return [gpu_node("a"), gpu_node("b"), in_the_way, gpu_pod("fixed", 1, "b"), gpu_pod("large", 8, **fields)]


def test_a_moved_pod_comes_back_on_its_new_node(simulate):
    pods = simulate(*fragmented(movable("web", 1, "a")), flags=["--preset=gpu"]).pods
    assert {name: pod["node"] for name, pod in pods.items()} == {"web": "b", "fixed": "b", "large": "a"}
    assert pods["web"]["reason"] == "moved from node a for default/large"
    assert [(run["node"], run["evicted"]) for run in pods["web"]["runs"]] == [("a", True), ("b", False)]


def test_a_replay_paces_its_moves_and_refills_the_budget(simulate):
    web, later = {"app": "web"}, {"berth/arrives-after": "1m"}
    pods = [movable(f"web-{node}", 1, node, labels=web) for node in "ab"]
    askers = [gpu_pod(f"large{index}", 8, annotations=later) for index in range(2)]
    nodes = [gpu_node("a"), gpu_node("b"), gpu_node("c", 2)]
    found = simulate(*nodes, o.budget("web", 1, **web), *pods, *askers, flags=["--moves"]).pods
    assert [found[f"large{index}"]["runs"][0]["started"] for index in range(2)] == [60, 66]
    assert {found[f"web-{node}"]["node"] for node in "ab"} == {"c"}


def test_a_replay_preempts_when_the_minimum_runtime_is_over(simulate):
    high = gpu_pod("high", 8, priority=1, annotations={"berth/arrives-after": "1m"})
    pods = simulate(gpu_node("a"), gpu_pod("low", 8), high, flags=["--min-runtime=1h"]).pods
    assert pods["high"]["runs"][0]["started"] == pods["low"]["runs"][0]["ended"] == 3600


def test_explain_says_which_pod_is_too_young_to_be_preempted(explain):
    objects = [gpu_node("a"), gpu_pod("low", 8, "a"), gpu_pod("high", 8, priority=1)]
    found = explain("high", objects, "--min-runtime=1m")
    assert found["preemption"] == "--min-runtime protects default/low for another 1m."


@pytest.mark.parametrize("node", ["a", None], ids=["running", "placed by the simulation"])
def test_explain_offers_the_move_of_a_pod_that_is_not_annotated(explain, node):
    prefers_a = {
        "nodeAffinity": {
            o.PREFERRED: [
                {"weight": 100, "preference": o.on_nodes((o.HOST, "In", "a"))["nodeSelectorTerms"][0]}
            ]
        }
    }
    found = explain("large", fragmented(owned(gpu_pod("web", 1, node, affinity=prefers_a))), "--moves")
    fix = next(each for each in found["fixes"] if "movable" in each["text"])
    assert fix["text"] == 'Annotate default/web berth/movable: "true", to have it moved to b.'
    assert (fix["node"], fix["evicts"]) == ("a", ["default/web"])
    assert [(edit["action"], edit["name"]) for edit in fix["edits"]] == [("patch", "web")]


@pytest.mark.parametrize(
    ("pod", "flags"), [(gpu_pod("web", 1, "a"), ["--moves"]), (owned(gpu_pod("web", 1, "a")), [])]
)
def test_explain_offers_no_move_that_the_annotation_would_not_bring_about(explain, pod, flags):
    fixes = explain("large", fragmented(pod), *flags)["fixes"]
    assert fixes
    assert not [each for each in fixes if "movable" in each["text"]]
