"""Reservations with a start, the work that may use their room, and the order that limits give."""

import copy
from datetime import UTC, datetime

import pytest

from berth.engine.actions import Bind, Cause, Evict, Report
from berth.engine.timing import Timing
from berth.framework.policy import Policy
from berth.model.lifetime import BOUND_ESTIMATE, EXPECTED_RUNTIME
from tests.support import objects as o
from tests.support.core import Core

HOUR, DAY = 3600, 86400
UNKNOWN = "cannot be known"


def node(name):
    return o.node(name, "64", extra={o.GPU: "8"})


def fields(gpus, limit=None, estimate=None, **spec):
    notes = {EXPECTED_RUNTIME: estimate} if estimate else None
    timed = {"activeDeadlineSeconds": limit} if limit else {}
    return {
        "extra": {o.GPU: str(gpus)},
        "annotations": notes,
        "terminationGracePeriodSeconds": 30,
        **timed,
        **spec,
    }


def job(name, *args, **more):
    return o.pod(name, **fields(*args, **more))


def fleet(*objects, **policy):
    return Core(*objects, policy=Policy(backfill=True, **policy), timing=Timing(reserve_after=60))


def reserved(*others, limit=HOUR, **policy):
    """At 1,060 s, with `large` holding the node from 4,630 s on: an hour and a grace period after 1,000 s."""
    core = fleet(node("a"), job("running", 4, limit, nodeName="a"), job("large", 8, 600), *others, **policy)
    core.wait(60)
    assert core.cluster.holds["large"].host.name == "a"
    return core


def start(core):
    return core.cluster.timeline.reservation.start


@pytest.mark.parametrize(
    ("given", "passes"),
    [
        ({"limit": 3540}, True),
        ({"limit": 3541}, False),
        ({"limit": 3570, "terminationGracePeriodSeconds": 0}, True),
        ({"limit": 600, "terminationGracePeriodSeconds": HOUR}, False),
        ({"estimate": "59m"}, True),
        ({"estimate": "59m1s"}, False),
        ({"estimate": "5h", "limit": 600}, True),
        ({"estimate": "soon"}, False),
        ({}, False),
        ({"priority": 1}, True),
    ],
)
def test_only_work_that_ends_in_time_uses_reserved_room(given, passes):
    core = reserved()
    assert start(core) == 4630
    core.add(job("small", 2, **given))
    assert core.bindings() == ({"small": "a"} if passes else {})
    assert passes or "reserved for pod default/large." in core.messages["small"]
    assert core.view.counters.backfilled_pods == (passes and "priority" not in given)


def test_alike_pods_are_told_apart_by_their_limits():
    core = reserved()
    core.add(job("long", 2, DAY), job("short", 2, 600), job("longer", 2, 2 * DAY))
    core.settle()
    core.add(job("brief", 2, 60), job("next", 2, 60))
    core.settle()
    core.delete("Pod", "short")
    core.settle()
    assert core.bound().keys() == {"running", "brief", "next"}


def test_a_pod_that_lowers_its_limit_is_tried_again():
    core = reserved()
    core.add(job("small", 2, DAY))
    assert core.bindings() == {}
    core.edit("Pod", "small", spec={"activeDeadlineSeconds": 600})
    assert core.bindings() == {"small": "a"}


def test_without_backfill_a_lone_pod_reserves_nothing():
    core = Core(node("a"), job("running", 4, HOUR, nodeName="a"), job("large", 8, 600))
    core.wait(900)
    core.add(job("small", 2, DAY))
    assert core.bindings() == {"small": "a"}
    assert "start" not in core.messages["large"]


def test_a_reservation_outlasts_any_lull_before_its_start_and_its_holder_goes_first():
    core = reserved(limit=DAY)
    core.wait(DAY - 100)
    core.add(job("small", 8, 1))
    core.delete("Pod", "running")
    assert core.bindings() == {"large": "a"}
    assert core.view.counters.reservations == 1


def test_a_reservation_with_no_start_lets_nobody_in_and_lapses():
    core = fleet(node("a"), *[job(f"service-{n}", 2, nodeName="a") for n in range(2)], job("large", 8))
    core.wait(60)
    core.add(job("small", 2, 1))
    assert core.bindings() == {}
    assert f"Room is reserved for it, but its start time {UNKNOWN}" in core.messages["large"]
    core.wait(60)
    assert core.bound("small") == {"small": "a"}
    assert "until room is reserved" in core.messages["large"]


def test_the_nodes_that_are_free_soonest_are_reserved_and_the_choice_follows_early_ends():
    running = [job(f"{n}-{i}", 4, limit, nodeName=n) for n, i, limit in [
        ("a", 0, DAY), ("a", 1, 60), ("b", 0, 3 * HOUR), ("b", 1, 2 * HOUR), ("c", 0, HOUR), ("c", 1, HOUR),
    ]]  # fmt: skip
    core = fleet(*map(node, "abc"), *running, *o.gang("g", 2, **fields(8, HOUR)))
    core.wait(60)
    assert ({room.host.name for room in core.cluster.holds.values()}, start(core)) == ({"b", "c"}, 11_830)
    core.delete("Pod", "a-0")
    core.wait(10)
    assert ({room.host.name for room in core.cluster.holds.values()}, start(core)) == ({"a", "c"}, 4630)


@pytest.mark.parametrize("mishap", ["taken", "gone"])
def test_a_reservation_whose_room_is_lost_moves(mishap):
    core = reserved(node("b"), job("other", 8, DAY, nodeName="b"))
    core.add(job("pinned", 1, nodeName="a")) if mishap == "taken" else core.delete("Node", "a")
    core.wait(10)
    assert (core.cluster.holds["large"].host.name, start(core)) == ("b", 1030 + DAY)
    assert "by 1970-01-02T00:18:00Z" in core.messages["large"]


def test_a_pod_that_outstays_its_limit_is_no_longer_believed():
    core = reserved()
    core.wait(HOUR + 900)
    core.add(job("small", 2, 1))
    core.wait(600)
    assert core.bound("small") == {"small": "a"}


def test_priority_takes_the_reservation_over():
    core = reserved(node("b"), job("other", 8, 30 * DAY, nodeName="b"))
    core.add(job("urgent", 8, 600, priority=5, preemptionPolicy="Never"))
    core.wait(60)
    assert core.cluster.holds.keys() == {"urgent"}
    assert "Room is reserved for it" not in core.messages["large"]


def test_a_pod_that_can_never_fit_takes_nobodys_turn():
    hopeless = [job("huge", 9, 1), job("elsewhere", 1, 1, nodeSelector={"no": "where"})]
    assert reserved(*hopeless).view.counters.reservations == 1


def test_the_start_is_told_without_a_stream_of_writes():
    many = [job(f"p{n}", 1, (40 + n) * HOUR, nodeName="a") for n in range(8)]
    core = fleet(node("a"), *many, job("large", 8, 600))
    core.wait(60)
    told = {core.messages["large"]}
    for n in range(7, 0, -1):
        core.delete("Pod", f"p{n}")
        core.wait(600)
        told.add(core.messages["large"])
    assert start(core) == 1030 + 40 * HOUR
    assert [each.rpartition(" by ")[2] for each in told] == ["1970-01-02T23:18:00Z."]


def test_a_bad_estimate_is_named():
    core = reserved()
    core.add(job("typo", 8, estimate="2 hours"))
    (report,) = [each for each in core.run() if isinstance(each, Report)]
    assert f"Ignored: annotation {EXPECTED_RUNTIME}: '2 hours' is not a duration" in report.message


def order_of(*arrivals):
    core, order = (
        Core(
            node("a"),
            job("first", 8, nodeName="a"),
            policy=Policy(backfill=True),
            timing=Timing(reserve_after=0),
        ),
        ["first"],
    )
    for after, pod in arrivals:
        core.now += after
        core.add(pod)
        core.settle()
    for _ in arrivals:
        core.delete("Pod", order[-1])
        core.settle()
        order += core.bound()
    return order[1:]


def test_a_limit_moves_a_job_up_and_an_estimate_does_not():
    arrivals = [job("none", 8), job("says", 8, estimate="1s"), job("day", 8, DAY), job("hour", 8, HOUR)]
    assert order_of(*[(1, each) for each in arrivals]) == ["hour", "day", "none", "says"]


@pytest.mark.parametrize(("limit", "patience"), [(HOUR, 2 * HOUR), (None, 14 * DAY)])
def test_age_wins_in_the_end(limit, patience):
    arrivals = [(0, job("old", 8, limit)), (patience - 3, job("early", 8, 1)), (2, job("late", 8, 1))]
    assert order_of(*arrivals) == ["early", "old", "late"]


def test_a_unit_that_many_have_overtaken_for_a_day_gets_the_next_reservation():
    core = fleet(node("a"), job("s0", 8, 600, nodeName="a"), job("old", 8), job("s1", 8, 600))
    for n in range(600):
        core.add(job(f"s{n + 2}", 8, 600))
        core.wait(100)
        core.now += 200
        core.delete("Pod", f"s{n}")
        core.settle()
        if core.bound("old"):
            break
    assert n == 501


def evictions_within(core, seconds):
    end, found = core.now + seconds, []
    while core.now < end and not found:
        core.now = min(end, max(core.scheduler.next_due(), core.now + 0.001))
        found = [each for each in core.run() if isinstance(each, Evict)]
    return [(victim.name, each.cause) for each in found for victim in each.victims]


def test_a_pod_that_overruns_the_estimate_that_let_it_in_is_evicted_once_the_holder_would_start():
    core = reserved(min_runtime=DAY)
    core.add(job("liar", 2, estimate="10m"))
    core.settle()
    core.edit("Pod", "liar", metadata={"annotations": {EXPECTED_RUNTIME: "10h"}})
    assert evictions_within(core, 1200) == []
    core.delete("Pod", "running")
    assert evictions_within(core, 10) == [("liar", Cause.OVERRUN)]
    core.finish_eviction("large", "liar")
    assert core.bindings() == {"large": "a"}


def test_a_pod_keeps_the_time_that_it_asked_for():
    core = reserved()
    core.add(job("small", 2, estimate="10m"))
    core.settle()
    core.delete("Pod", "running")
    assert (evictions_within(core, HOUR), core.now) == ([("small", Cause.OVERRUN)], 1060 + 630)


@pytest.mark.parametrize("given", [{"nodeName": "a"}, {"priority": 1}, {"limit": 3000}])
def test_a_wrong_estimate_that_let_nobody_in_costs_nothing(given):
    core = reserved()
    core.add(job("small", 2, estimate="1m", **given))
    core.settle()
    core.delete("Pod", "running")
    assert evictions_within(core, 2000) == []


def test_a_gangs_estimate_serves_its_members():
    core = reserved()
    core.add(o.pod_group("g", 2, {EXPECTED_RUNTIME: "10m"}), *o.members("g", 2, **fields(1)))
    assert core.bindings().keys() == {"g-0", "g-1"}


#: As the first release that wrote it did.
STORED = '{"version":1,"seconds":600.0,"backfilled":true}'


def test_the_estimate_is_written_with_the_binding():
    core = reserved()
    core.add(job("small", 2, estimate="10m"), job("sure", 2, 600))
    written = {each.pod.name: each.annotations for each in core.run() if isinstance(each, Bind)}
    assert written == {"small": {BOUND_ESTIMATE: STORED}, "sure": None}


@pytest.mark.parametrize(
    ("stored", "evicted"), [(STORED, True), (STORED.replace(":1,", ":2,"), False), ("{", False)]
)
def test_a_restart_forgets_neither_the_wait_nor_the_estimate(stored, evicted):
    long_ago = datetime.fromtimestamp(100, UTC).isoformat()
    liar, large = copy.deepcopy(job("liar", 2, estimate="10h", nodeName="a")), job("large", 8)
    liar["metadata"]["annotations"][BOUND_ESTIMATE] = stored
    liar["status"] = {
        "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": long_ago}]
    }
    large["metadata"]["creationTimestamp"] = long_ago
    core = fleet(node("a"), liar, large)
    assert core.settle() == ["liar"] * evicted
    assert evicted or start(core) == 100 + 10 * HOUR + 30
