"""The worked example in docs/queues.md, and what the commands show of such a fleet."""

import json
from collections import Counter
from pathlib import Path

import pytest
import yaml

from berth.cli.main import main
from tests.support import objects as o
from tests.support import queues as q

ROOT = Path(__file__).parents[2]
FLEET = [ROOT / "examples/fleet/cluster", "--queues", ROOT / "examples/fleet/queues.yaml", "--preset", "gpu"]
H100 = f"{o.GPU}@model=h100"


def test_the_example_goes_as_the_manual_says(simulate):
    runs = [
        (name.split("-")[0], run)
        for name, pod in simulate.command(*FLEET, "-o", "json").pods.items()
        for run in pod["runs"]
    ]

    def at(hours):
        running = (
            each for each in runs if each[1]["node"] and each[1]["started"] <= hours * 3600 < each[1]["ended"]
        )
        return Counter(f"{job} {run['node'][:4]}" for job, run in running)

    assert at(0.5) == {"sweep a100": 16, "sweep h100": 4}
    assert at(1.5) - at(0.5) == {"pretrain h100": 3}
    assert at(3.1) == {"sweep a100": 16, "pretrain h100": 3, "peak h100": 4}
    assert (at(4.1)["sweep a100"], at(4.1)["ablate a100"]) == (8, 8)
    assert [(job, run["ended"]) for job, run in runs if run["evicted"]] == [("sweep", 3 * 3600 + 30)] * 4
    table = (ROOT / "docs/queues.md").read_text().partition("```\nQUEUE")[2].partition("```")[0]
    assert " ".join(table.split()) in " ".join(simulate.command(*FLEET).out.split())


def files(folder, *objects, **trees):
    (folder / "cluster.yaml").write_text(yaml.safe_dump_all(objects))
    for name, tree in trees.items():
        (folder / name).write_text(json.dumps(tree))
    return ["-f", str(folder / "cluster.yaml"), "--queues", str(folder / "old")]


@pytest.mark.parametrize("wish", [{}, {"model": "h100"}])
def test_explain_names_the_models_limit_and_tries_raising_it(tmp_path, capsys, wish):
    nodes = [o.node(model, labels={"model": model}, extra={o.GPU: "1"}) for model in ("a100", "h100")]
    one = {"extra": {o.GPU: "1"}}
    pods = q.pod("old", "a", nodeName="a100", **one), q.pod("new", "a", nodeSelector=wish, **one)
    assert (
        main(
            [
                "explain",
                "new",
                *files(tmp_path, *nodes, *pods, old=q.tree(q.queue("a", most={H100: 0}))),
                "-o",
                "json",
            ]
        )
        == 0
    )
    assert f"Raise the max of queue root.a to 1 {H100}." in capsys.readouterr().out


def test_check_says_what_an_edit_would_change(tmp_path, capsys):
    pods = (
        *q.pods("a", 3, nodeName="n"),
        q.pod("runs", "b", nodeName="n"),
        q.pod("waits", "b", app="x"),
        q.pod("found", "c"),
    )
    old, new = q.tree(q.queue("a"), q.queue("b")), q.tree(q.queue("a", most=2), q.queue("c", most={H100: 1}))
    given = files(tmp_path, o.node("n"), *pods, old=old, new=new)
    assert main(["queues", "--check", str(tmp_path / "new"), *given]) == 0
    out, err = capsys.readouterr()
    assert [line.partition(":")[0] for line in out.splitlines()[1:]] == [
        "queue root.a would be over its max, with 3 cpu of 2",
        "1 pod (default/waits) would lose queue root.b",
        "1 pod (default/found) would move from no queue to root.c",
        "1 pod (default/runs) would run on in queue root.b, which is removed and would drain",
    ]
    assert f"{H100} matches no node" in err
