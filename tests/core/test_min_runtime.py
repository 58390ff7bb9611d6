"""A pod or a gang that has just started is nobody's victim."""

from datetime import UTC, datetime

import pytest

from berth.framework.policy import Policy
from berth.model.lifetime import BOUND_ESTIMATE
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core
from tests.support.moving import gpu_node, gpu_pod, movable, owned

MINUTE = Policy(min_runtime=60)
NOW = 1000


def started(pod, ago):
    return pod | {"status": {"startTime": datetime.fromtimestamp(NOW - ago, UTC).isoformat()}}


def victims_by_second(core, seconds):
    return {second: evicted for second in range(1, seconds + 1) if (evicted := core.wait(1))}


@pytest.mark.parametrize("asker", [[o.pod("high", "4", priority=1)], o.gang("g", 2, "2", priority=1)])
def test_a_pod_is_preempted_the_moment_that_it_is_old_enough(asker):
    core = Core(o.node("a"), started(o.pod("low", "4", nodeName="a"), 20), *asker, policy=MINUTE)
    assert victims_by_second(core, 45) == {40: ["low"]}


def test_a_pod_with_no_start_time_counts_from_its_binding():
    core = Core(o.node("a"), policy=MINUTE)
    core.wait(100)
    core.add(o.pod("low", "4"))
    core.wait(10)
    core.add(o.pod("high", "4", priority=1))
    assert victims_by_second(core, 55) == {50: ["low"]}


def test_an_old_pod_goes_in_place_of_a_young_one_of_a_lower_priority():
    young, old = o.pod("young", "2", nodeName="a"), o.pod("old", "2", nodeName="a", priority=1)
    core = Core(
        o.node("a"), started(young, 5), started(old, 61), o.pod("high", "2", priority=2), policy=MINUTE
    )
    assert core.settle() == ["old"]


@pytest.mark.parametrize(
    "asker",
    [owned(o.pod("p", "4", priority=1), kind="DaemonSet"), o.pod("p", "4", priority=2_000_000_000)],
    ids=["DaemonSet", "critical"],
)
def test_an_essential_pod_is_not_held_up(asker):
    core = Core(o.node("a"), o.pod("low", "4", nodeName="a"), o.pod("high", "4", priority=1), policy=MINUTE)
    assert core.settle() == []
    core.delete("Pod", "high")
    core.add(asker)
    assert core.settle() == ["low"]


def test_a_guarantee_is_taken_back_only_once_the_borrower_is_old_enough():
    tree = q.tree(q.queue("a", guaranteed=4, properties={"preemption.delay": "1s"}), q.queue("b"))
    pods = [q.pod("borrower", "b", "4", nodeName="n"), q.pod("owner", "a", "4")]
    ((second, evicted),) = victims_by_second(Core(o.node("n"), *pods, queues=tree, policy=MINUTE), 75).items()
    assert (60 <= second <= 70, evicted) == (True, ["borrower"])


def test_a_pod_is_moved_once_it_is_old_enough():
    pods = [started(movable("web", 1, "a"), 30), gpu_pod("fixed", 1, "b"), gpu_pod("large", 8)]
    core = Core(gpu_node("a"), gpu_node("b"), *pods, policy=Policy(moves=True, min_runtime=60))
    assert victims_by_second(core, 35) == {30: ["web"]}


def test_a_gangs_clock_starts_when_its_minimum_is_bound():
    members = [
        started(pod, ago) for pod, ago in zip(o.members("g", 3, nodeName="a"), (50, 20, 1), strict=True)
    ]
    core = Core(o.node("a"), o.pod_group("g", 2), *members, o.pod("high", "4", priority=1), policy=MINUTE)
    assert victims_by_second(core, 45) == {40: ["g-0", "g-1", "g-2"]}


def test_new_members_do_not_start_a_gangs_clock_again():
    core = Core(o.node("a"), *o.gang("g", 2), policy=MINUTE)
    for index in range(2):
        core.wait(20)
        core.delete("Pod", f"g-{index}")
        core.add(o.member("g", f"new-{index}"))
    core.settle()
    core.add(o.pod("high", "4", priority=1))
    assert victims_by_second(core, 25) == {20: ["new-0", "new-1"]}


def test_a_gang_that_starts_again_from_nothing_has_a_new_clock():
    core = Core(o.node("a"), *o.gang("g", 2), policy=MINUTE)
    core.wait(100)
    for index in range(2):
        core.delete("Pod", f"g-{index}")
        core.add(o.member("g", f"new-{index}"))
    core.settle()
    core.add(o.pod("high", "4", priority=1))
    assert victims_by_second(core, 61) == {60: ["new-0", "new-1"]}


@pytest.mark.parametrize(("backfilled", "second"), [("true", 10), ("false", 60)])
def test_a_pod_that_was_backfilled_on_an_estimate_loses_its_protection_when_it_overruns(backfilled, second):
    estimate = {BOUND_ESTIMATE: f'{{"version":1,"seconds":10,"backfilled":{backfilled}}}'}
    pods = [o.pod("low", "4", nodeName="a", annotations=estimate), o.pod("high", "4", priority=1)]
    core = Core(o.node("a"), *pods, policy=Policy(backfill=True, min_runtime=60))
    assert victims_by_second(core, 61) == {second: ["low"]}
