"""Limits and estimates in `simulate` and `explain`."""

import json

import pytest
import yaml

from berth.cli.main import main
from tests.support import objects as o

NODE = o.node("a", "64", extra={o.GPU: "8"})


def job(name, gpus, arrives=None, runs=None, limit=None, estimate=None, **spec):
    notes = {"berth/arrives-after": arrives, "berth/runs-for": runs, "berth/expected-runtime": estimate}
    timed = {"activeDeadlineSeconds": limit} if limit else {}
    notes = {key: value for key, value in notes.items() if value}
    return o.pod(name, extra={o.GPU: str(gpus)}, annotations=notes, **timed, **spec)


def starts(result):
    return {name: [run["started"] for run in pod["runs"]] for name, pod in result.pods.items()}


STREAM = [job("large", 8, "1m", "10m", 3600), *[job(f"s{n}", 4, f"{20 * n}m", "30m", 1900) for n in range(9)]]


def test_a_stream_of_small_pods_starves_a_large_one_only_without_backfill(simulate):
    assert starts(simulate(NODE, *STREAM))["large"] == [190 * 60]
    assert starts(simulate(NODE, *STREAM, flags=["--backfill", "--reserve-after=0"]))["large"] == [190 * 60]
    assert starts(simulate(NODE, *STREAM, flags=["--backfill"]))["large"] == [30 * 60]


def test_the_scheduler_does_not_see_run_times(simulate):
    pods = [job("running", 4, None, "1h", 3600), job("large", 8, "1m", "1m"), job("brief", 1, "10m", "1s")]
    assert starts(simulate(NODE, *pods, flags=["--backfill"]))["brief"] == [3660]


def test_each_life_of_a_pod_is_a_run(simulate):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    liar = job("liar", 4, "10m", None, estimate="5m")
    liar["metadata"]["ownerReferences"] = [owner]
    pods = [job("running", 4, None, "1h", 3600), job("large", 8, "1m", "10m"), liar, job("huge", 9)]
    runs = {name: pod["runs"] for name, pod in simulate(NODE, *pods, flags=["--backfill"]).pods.items()}
    ran = {"node": "a", "devices": [], "evicted": False}
    assert runs["liar"] == [
        ran | {"asked": 600, "started": 600, "ended": 3600, "evicted": True},
        ran | {"asked": 3600, "started": 4200, "ended": None},
    ]
    assert runs["huge"] == [ran | {"asked": 0, "started": None, "ended": None, "node": None}]


def test_a_replay_enforces_limits(simulate):
    result = simulate(
        NODE, job("p", 8, None, "2h", 600), job("next", 8, "1s", "1s"), flags=["--fail-on-pending"]
    )
    assert (result.pods["p"]["status"], starts(result)["next"]) == ("failed", [600])


@pytest.mark.parametrize("estimate", ["2 hours", "-1h", "0", "999999h"])
def test_a_bad_estimate_is_refused_with_its_place(simulate, estimate):
    result = simulate(NODE, job("p", 1, estimate=estimate))
    assert result.status == 2
    assert "input.yaml" in result.err
    assert "annotation berth/expected-runtime" in result.err


def test_explain_says_when_each_pod_will_start(tmp_path, capsys):
    pods = [
        job("running", 8, limit=3600, nodeName="a"),
        job("next", 8, limit=600),
        job("service", 8),
        job("last", 8),
    ]
    (path := tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all([NODE, *pods]))

    def explain(*argv):
        assert main(["explain", *argv, "-f", str(path)]) == 0
        return capsys.readouterr().out

    found = {
        n: json.loads(explain(n, "--backfill", "-ojson"))["expectedStart"]
        for n in ("next", "service", "last")
    }
    assert [(each["seconds"], each["reserved"]) for each in found.values()] == [
        (3600, True),
        (4200, False),
        (None, False),
    ]
    assert "expected to start in 1h10m" in explain("service", "--backfill")
    assert "Its start time cannot be known" in explain("last", "--backfill")
    assert json.loads(explain("next", "-ojson"))["expectedStart"] is None
