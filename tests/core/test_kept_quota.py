"""Freed quota is kept for a gang or a large pod that starves within its queue."""

import pytest

from berth.engine.timing import Timing
from berth.framework.policy import Policy
from berth.model.lifetime import EXPECTED_RUNTIME
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

HOUR, NODE = 3600, o.node("n", "64")


def gang(name, size, leaf="a", **fields):
    return [o.pod_group(name, size), *q.pods(leaf, size, prefix=name, labels={o.GANG: name}, **fields)]


def running(count, leaf="a", **fields):
    return q.pods(leaf, count, prefix=f"old-{leaf}", nodeName="n", **fields)


def starved(*objects, backfill=False, tree=None):
    tree = tree or q.tree(q.queue("a", most=4), q.queue("b", most=4))
    core = Core(
        NODE, *objects, queues=tree, policy=Policy(backfill=backfill), timing=Timing(reserve_after=60)
    )
    core.wait(61)
    return core


def test_small_pods_leave_freed_quota_to_the_starving_gang_of_each_queue():
    waiting = *gang("g", 3), *gang("h", 3, "b"), *q.pods("a", 4), *q.pods("b", 4)
    core = starved(*running(4), *running(4, "b"), *waiting)
    for index in range(4):
        assert not core.bound("a")
        core.delete("Pod", f"old-a{index}")
        core.delete("Pod", f"old-b{index}")
        core.wait(10)
        if index == 0:
            assert "beside what is reserved for gang default/g" in core.messages["a3"]
    assert [len(core.bound(each)) for each in "ghab"] == [3, 3, 1, 1]


def test_a_higher_priority_and_a_guarantee_go_before_it():
    tree = q.tree(q.queue("p", q.queue("a"), q.queue("b", guaranteed=1), most=4))
    core = starved(*running(2, "p.a"), *gang("g", 4, "p.a"), tree=tree)
    core.add(q.pod("plain", "p.a"), *q.pods("p.b", 2, prefix="b"))
    core.settle()
    core.add(q.pod("urgent", "p.a", priority=1))
    core.settle()
    assert set(core.bound()) - set(core.bound("old")) == {"b0", "urgent"}


def test_none_is_kept_for_what_no_nodes_could_take():
    core = starved(*running(2), *gang("g", 3, nodeSelector={"no": "such"}))
    core.add(q.pod("small", "a"))
    assert core.bindings() == {"small": "n"}


def test_it_lapses_while_nothing_leaves_and_is_more_patient_the_next_time():
    core = starved(*running(2), *gang("g", 4))
    core.add(q.pod("first", "a"))
    assert (core.wait(58), core.bound("first")) == ([], {})
    assert (core.wait(2), core.bound("first")) == ([], {"first": "n"})
    core.wait(60)
    core.add(q.pod("second", "a"))
    assert (core.wait(110), core.bound("second")) == ([], {})
    assert (core.wait(20), core.bound("second")) == ([], {"second": "n"})


def test_it_stays_while_its_holder_waits_for_nodes():
    core = starved(*running(2), q.pod("other", "free", "62", nodeName="n"), *gang("g", 4))
    for index in range(2):
        core.delete("Pod", f"old-a{index}")
    core.add(o.node("one", "1"), q.pod("small", "a"))
    assert (core.wait(30), core.bound("small"), core.reasons["g0"]) == ([], {}, "Unschedulable")


def large():
    core = starved(*running(2, activeDeadlineSeconds=HOUR), q.pod("large", "a", "4"), backfill=True)
    assert "is expected to be enough by 1970-01-01T01:17:00Z" in core.messages["large"]
    return core


@pytest.mark.parametrize(("limit", "starts"), [(1800, True), (HOUR, False), (None, False)])
def test_only_work_that_ends_in_time_uses_what_is_kept_for_a_large_pod(limit, starts):
    core = large()
    core.add(q.pod("endless", "a"), q.pod("job", "a", activeDeadlineSeconds=limit))
    core.wait(1000)
    assert (bool(core.bound("job")), core.bound("endless")) == (starts, {})


def test_work_that_was_let_in_on_its_estimate_is_evicted_if_it_outlasts_that():
    core = large()
    core.add(q.pod("liar", "a", annotations={EXPECTED_RUNTIME: "10m"}))
    assert (core.wait(HOUR - 100), core.bound("liar")) == ([], {"liar": "n"})
    for index in range(2):
        core.delete("Pod", f"old-a{index}")
    assert (core.wait(20), core.bound()) == (["liar"], {"large": "n"})


def test_a_reservation_of_borrowed_room_does_not_keep_out_its_owner():
    tree = q.tree(q.queue("a"), q.queue("b", guaranteed=8))
    core = starved(
        q.pod("old", "a", "60", nodeName="n", activeDeadlineSeconds=HOUR),
        q.pod("large", "a", "64"),
        backfill=True,
        tree=tree,
    )
    core.add(q.pod("borrower", "a"), q.pod("owner", "b"))
    assert core.bindings() == {"owner": "n"}
