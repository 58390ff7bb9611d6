"""Large and absurd units cost little, and say so where a search stops short."""

import pytest

from berth.engine.preemption import candidates, movable
from berth.engine.reasons import CutShort
from berth.framework.policy import Policy
from tests.support import claims as c
from tests.support import moving
from tests.support import objects as o
from tests.support.core import Core

SIZE = 80


def nodes(count=SIZE):
    return [o.node(f"n{index}") for index in range(count)]


def test_a_gang_with_a_reservation_is_not_tried_for_room_that_cannot_be_enough():
    core = Core(*nodes(), o.pod("long", "3", nodeName="n0"), *o.gang("g", SIZE, "3"))
    core.wait(301)
    assert core.cluster.reserved == SIZE
    before = core.attempts
    for index in range(10):
        core.add(o.pod(name := f"small{index}"))
        core.settle()
        core.delete("Pod", name)
        core.settle()
    assert core.attempts == before + 10
    core.delete("Pod", "long")
    assert len(core.bindings()) == SIZE


def test_members_that_keep_apart_do_not_look_again_at_each_others_nodes(monkeypatch):
    looked_at, dry_run = [], candidates.DryRun
    monkeypatch.setattr(candidates, "DryRun", lambda *a: looked_at.append(len(a[3])) or dry_run(*a))
    size, apart = 200, o.apart(o.term(o.HOST, **{o.GANG: "g"}))
    low = [o.pod(f"low{index}", "2", nodeName=f"n{index // 2}") for index in range(2 * size)]
    core = Core(*nodes(size), *low, *o.gang("g", size, "2", priority=9, affinity=apart))
    assert len(core.settle()) == len(set(core.bound("g-").values())) == size
    assert sum(looked_at) < 2 * candidates.SMALLEST_BATCH * size


def test_a_victim_that_makes_room_for_several_members_serves_them_all():
    low = [o.pod(f"low{index}", "4", nodeName=f"n{index}") for index in range(SIZE)]
    core = Core(*nodes(), *low, *o.gang("g", 4 * 20, priority=9))
    assert (len(core.settle()), len(core.bound("g-"))) == (20, 80)


@pytest.mark.parametrize(("size", "says_so"), [(2, False), (SIZE, True)])
def test_a_gang_says_when_the_search_for_its_layout_stopped_short(size, says_so):
    """Each kind fits by itself, but no node takes one of each."""
    kinds = [o.member("g", f"{cpu}-{index}", cpu) for cpu in "32" for index in range(size)]
    core = Core(*nodes(size), o.pod_group("g", 2 * size), *kinds)
    assert not core.bindings()
    assert (CutShort.LAYOUT.value in core.messages["3-0"]) == says_so


def test_a_gang_that_is_plainly_too_large_blames_no_search():
    core = Core(*nodes(), *o.gang("g", SIZE + 1, "3"))
    core.run()
    assert f"{SIZE} of {SIZE + 1} members fit" in core.messages["g-0"]
    assert CutShort.LAYOUT.value not in core.messages["g-0"]


@pytest.mark.parametrize(("limit", "says_so"), [(2, True), (32, False)])
def test_a_pod_says_when_the_search_for_moves_stopped_short(monkeypatch, limit, says_so):
    """Each pod in the way fits elsewhere by itself, but no two do."""
    monkeypatch.setattr(movable, "_MAX_VAIN_SETS", limit)
    fleet = [moving.gpu_node(name) for name in "abcdef"]
    in_the_way = [moving.movable(f"{name}{i}", 4, name) for name in "abc" for i in range(2)]
    fixed = [moving.gpu_pod(f"fixed-{name}", gpus, name) for name, gpus in zip("def", (4, 5, 5), strict=True)]
    core = Core(*fleet, *in_the_way, *fixed, moving.gpu_pod("large", 8), policy=Policy(moves=True))
    assert not core.settle()
    assert (CutShort.MOVES.value in core.messages["large"]) == says_so


ABSURD = {
    "minMember": ([o.pod_group("g", 2**31 - 1), o.member("g", "p")], "2147483647 of its pods"),
    "devices": (
        [c.device_class(), c.device_claim("c", c.wanting(count=2**62)), c.claiming("p", "c")],
        "exceeds the claim limit",
    ),
    "time limit": ([o.pod("p", "4", activeDeadlineSeconds=2**31 - 1)], "Insufficient cpu"),
    "estimate": ([o.pod("p", "4", annotations={"berth/expected-runtime": f"{10**30}h"})], "Insufficient cpu"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_value_parks_its_pod_and_no_other(name):
    objects, why = ABSURD[name]
    running = o.pod("running", nodeName="n0", activeDeadlineSeconds=2**31 - 1)
    core = Core(*nodes(1), running, *objects, o.pod("other"), policy=Policy(backfill=True))
    core.wait(2)
    assert core.bound("other")
    core.wait(600)
    assert why in core.messages["p"]
    assert core.attempts < 10
