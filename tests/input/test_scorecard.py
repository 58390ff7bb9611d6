"""The figures by which runs are compared."""

import json
from random import Random

import numpy as np
import pytest

from berth.simulate.curves import Curve, steps
from berth.simulate.figures import span
from berth.simulate.samples import Durations, Ranking
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q


def times(arrives="0s", runs=None):
    return {"berth/arrives-after": arrives} | ({"berth/runs-for": runs} if runs else {})


def output(result):
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_a_pod_that_never_starts_counts_for_as_long_as_either_run_lasts(simulate, tmp_path):
    for name, most in (("tight", 1), ("loose", 4)):
        (tmp_path / name).write_text(json.dumps(q.tree(q.queue("a", most=most))))
    pods = (
        q.pod("small", "a", annotations=times(runs="1h")),
        q.pod("big", "a", "4", annotations=times(runs="624h")),
    )
    found = output(
        simulate(o.node("n"), *pods, flags=["--queues", tmp_path / "tight", "--compare", tmp_path / "loose"])
    )
    assert found["summary"]["waits"]["longest"] == 0
    tight, loose = found["scorecard"], found["compared"]["scorecard"]
    assert (tight["waits"]["longest"], tight["waits"]["neverStarted"]) == (625 * 3600, 1)
    assert (loose["waits"]["longest"], loose["waits"]["neverStarted"]) == (3600, 0)
    assert tight["waitedLongest"] == [
        {"job": "default/big", "pods": 1, "seconds": 625 * 3600, "started": False}
    ]


def test_a_preset_is_compared_with_the_default_either_way_round(simulate):
    nodes = [o.node(name, "64", extra={o.GPU: "2"}) for name in "mn"]
    pods = [o.pod(name, extra={o.GPU: gpus}) for name, gpus in (("a", "1"), ("b", "1"), ("whole", "2"))]
    found = output(simulate(*nodes, *pods, flags=["--compare", "gpu"]))
    assert [each["scorecard"]["resources"]["GPUs"]["used"] for each in (found, found["compared"])] == [2, 4]
    table = " ".join(simulate.command(simulate.path, "--preset=gpu", "--compare=default").out.split())
    assert "preset gpu default change GPUs used 4 2 -2 (-50%)" in table
    assert (
        "neither a file nor default or gpu; did you mean 'gpu'"
        in simulate.command(simulate.path, "--compare=gpus").err
    )


def test_gpus_count_once_however_they_are_offered_and_shared(simulate):
    shared = [c.device("whole"), c.device("shared", fields={"allowMultipleAllocations": True}, kind="shared")]
    quarter = c.wanting(f'has(device.attributes["{c.GPUS}"].kind)', capacity={"requests": {"memory": "20Gi"}})

    def user(name, claim, runs):
        return o.pod(
            name, resourceClaims=[{"name": "gpu", "resourceClaimName": claim}], annotations=times(runs=runs)
        )

    given = [
        o.node("counted", extra={o.GPU: "2", "rdma/hca": "100", "amd.com/gpu": "1"}),
        o.node("dra"),
        *(
            c.resource_slice("dra", shared),
            c.device_class(),
            c.device_claim("one"),
            c.device_claim("part", quarter),
        ),
        o.pod("plain", extra={o.GPU: "1", "rdma/hca": "1"}, annotations=times(runs="4h")),
        *(user("first", "one", "1h"), user("second", "one", "2h"), user("third", "part", "4h")),
    ]
    card = output(simulate(*given))["scorecard"]
    assert card["gpuHours"] == {"used": 4 + 2 + 1, "idle": 5 * 4 - 7, "lost": 0}
    assert list(card["resources"])[:5] == ["GPUs", "amd.com/gpu", o.GPU, f"{c.GPUS} (DRA)", "devices"]
    assert list(card["waitsBySize"]) == ["part of a GPU", "1 GPU"]


@pytest.mark.parametrize("seed", range(5))
def test_a_curve_of_bounded_size_agrees_with_its_every_step(seed):
    dice, curve = Random(seed), Curve()
    moments = sorted(dice.uniform(0, 10 ** (seed + 1)) for _ in range(300))
    changes = [dice.randint(0, 9) for _ in moments]
    for moment, change in zip(moments, changes, strict=True):
        curve.add(moment, change)
    horizon = moments[-1] * 1.3

    def area(until):
        return sum(change * max(until - moment, 0) for moment, change in zip(moments, changes, strict=True))

    assert curve.means(horizon) == pytest.approx([(area(b) - area(a)) / (b - a) for a, b in steps(horizon)])
    assert curve.peaks(horizon) == [sum(changes[: np.searchsorted(moments, b)]) for _, b in steps(horizon)]


def test_quantiles_are_exact_or_right_to_three_digits():
    dice, exact, rough = Random(1), Durations(), Durations(rough=True)
    waits = [round(dice.lognormvariate(6, 1), 3) for _ in range(20_000)]
    for each in waits:
        exact.add(each)
        rough.add(each)
    expected = np.quantile(waits, [0.5, 0.99, 1], method="inverted_cdf").tolist()
    assert list(map(exact.quantile, (0.5, 0.99, 1))) == expected
    assert list(map(rough.quantile, (0.5, 0.99, 1))) == pytest.approx(expected, rel=0.005)
    assert len(rough.counts) < 3000


def test_a_ranking_keeps_its_leaders_and_its_totals():
    ranking = Ranking(sums=True)
    for n in range(20_000):
        ranking.add(f"job-{n}", 1000 if n == 7 else 1)
    ranking.add("job-7", 1)
    assert (ranking.first(1)[0].amount, ranking.pods, ranking.total) == (1001, 20_001, 21_000)


def test_durations_keep_their_smaller_units():
    given = 0.004, 0.25, 59.96, 3599.6, 86400 + 50 * 60, 26 * 86400 + 7200
    assert list(map(span, given)) == ["0s", "0.25s", "1m", "1h", "1d 50m", "26d 2h"]
