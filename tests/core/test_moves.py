"""Movable pods make way for a unit that would fit if they were elsewhere."""

from itertools import combinations
from random import Random

import pytest

from berth.engine.actions import Cause, Evict, Prepare
from berth.engine.changes import EvictionEnded
from berth.engine.preemption import mover
from berth.engine.preemption.movable import MAX_PODS
from berth.engine.preemption.mover import AFTER_REFUSAL, SECONDS_A_POD
from berth.engine.preemption.replacements import PATIENCE
from berth.framework.policy import Policy
from berth.model.gangs import TOPOLOGY_REQUIRED
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core
from tests.support.moving import allocated, annotated, from_template, gpu_node, gpu_pod, movable, moves, owned

MOVES = Policy(moves=True)
WEB = {"app": "web"}
GONE = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def fragmented(*others, in_the_way=None, policy=MOVES, **options):
    """Fourteen GPUs are free, but not eight on one node."""
    in_the_way = in_the_way or movable("web-0", 1, "a", labels=WEB)
    pods = [in_the_way, gpu_pod("fixed", 1, "b"), gpu_pod("large", 8)]
    return Core(gpu_node("a"), gpu_node("b"), *pods, *others, policy=policy, **options)


def test_a_movable_pod_makes_way_and_its_replacement_gets_the_room_that_was_held():
    core = fragmented()
    (eviction,) = [each for each in core.run() if isinstance(each, Evict)]
    assert (eviction.cause, eviction.preemptor.name) == (Cause.MOVE, "large")
    assert eviction.destinations == {"web-0": "b"}
    core.finish_eviction("large", "web-0")
    core.add(gpu_pod("greedy", 7))
    assert core.bindings() == {"large": "a"}
    core.add(movable("web-1", 1))
    assert core.bindings() == {"web-1": "b"}
    assert not core.cluster.holds


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"policy": Policy()}, id="moves are off"),
        pytest.param({"in_the_way": owned(gpu_pod("p", 1, "a"))}, id="not annotated"),
        pytest.param({"in_the_way": annotated(gpu_pod("p", 1, "a"))}, id="no controller"),
        pytest.param({"in_the_way": movable("p", 1, "a", priority=1)}, id="a higher priority"),
        pytest.param({"in_the_way": movable("p", 1, "a", kind="DaemonSet")}, id="a DaemonSet's"),
        pytest.param({"in_the_way": movable("p", 1, "a", schedulerName="other")}, id="another scheduler's"),
        pytest.param({"in_the_way": movable("p", 1, "a", nodeSelector={o.HOST: "a"})}, id="pinned"),
        pytest.param({"policy": Policy(moves=True, min_runtime=60)}, id="too young"),
    ],
)
def test_a_pod_stays(options):
    assert moves(fragmented(**options)) == {}


def test_a_pod_stays_if_its_replacement_would_be_repelled():
    repelling = gpu_pod("fixed", 1, "b", affinity=o.apart(o.term(o.HOST, **WEB)))
    assert moves(fragmented(repelling)) == {}


def test_a_pod_that_never_preempts_moves_nobody():
    assert moves(fragmented(gpu_pod("large", 8, preemptionPolicy="Never"))) == {}


def test_a_profile_without_preemption_still_moves_pods():
    profiles = [{"plugins": {"postFilter": {"disabled": [{"name": "DefaultPreemption"}]}}}]
    assert moves(fragmented(profiles=profiles)) == {"web-0": "b"}


def test_a_move_is_preferred_to_preemption():
    assert moves(fragmented(gpu_pod("large", 8, priority=5))) == {"web-0": "b"}


@pytest.mark.parametrize(
    "budgets",
    [
        pytest.param([o.budget("none-left", 0, **WEB)], id="spent"),
        pytest.param([o.budget("whole-namespace", 0)], id="empty selector"),
        pytest.param([o.budget("x", 5, **WEB), o.budget("y", 5, **WEB)], id="two budgets"),
    ],
)
def test_a_budget_is_never_broken(budgets):
    assert moves(fragmented(*budgets)) == {}


@pytest.mark.parametrize(("allowed", "moved"), [(1, 0), (2, 2)])
def test_a_budget_counts_across_a_gangs_nodes(allowed, moved):
    pods = [movable(f"web-{node}", 1, node, labels=WEB) for node in "ab"]
    gang = o.gang("g", 2, extra={o.GPU: "8"})
    core = Core(*map(gpu_node, "abc"), *pods, gpu_pod("fixed", 1, "c"), *gang, policy=MOVES)
    core.add(o.budget("web", allowed, **WEB))
    assert len(moves(core)) == moved


@pytest.mark.parametrize(
    ("before", "change"),
    [
        pytest.param(owned(gpu_pod("web-0", 1, "a")), movable("web-0", 1, "a"), id="annotation"),
        pytest.param(o.budget("web", 0, **WEB), o.budget("web", 1, **WEB), id="budget"),
        pytest.param(gpu_pod("fixed", 8, "b"), gpu_pod("fixed", 7, "b"), id="room elsewhere"),
    ],
)
def test_a_waiting_pod_is_woken_when_a_move_becomes_possible(before, change):
    core = fragmented(before)
    assert core.wait(5) == []
    core.add(change)
    assert core.wait(2) == ["web-0"]


def test_the_node_that_needs_the_fewest_moves_is_chosen_among_many():
    nodes = [gpu_node(f"n{index}") for index in range(80)]
    pods = [movable(f"p{n}-{i}", 1, f"n{n}", priority=-1) for n in range(79) for i in range(2)]
    core = Core(*nodes, *pods, movable("alone", 2, "n79"), gpu_pod("large", 8), policy=MOVES)
    assert list(moves(core)) == ["alone"]


def test_one_large_pod_is_moved_rather_than_several_small_ones():
    pods = [movable("big", 3, "a"), *[movable(f"small{index}", 1, "a") for index in range(3)]]
    core = Core(gpu_node("a"), gpu_node("b", 4), *pods, gpu_pod("asker", 5), policy=MOVES)
    assert moves(core) == {"big": "b"}


def test_small_pods_are_moved_where_the_large_one_fits_nowhere():
    pods = [movable("big", 3, "a"), *[movable(f"small{index}", 1, "a") for index in range(3)]]
    core = Core(gpu_node("a"), gpu_node("b", 2), gpu_node("c", 1), *pods, gpu_pod("asker", 5), policy=MOVES)
    assert sorted(moves(core).values()) == ["b", "b", "c"]


def test_victims_that_each_fit_elsewhere_must_also_fit_together():
    pods = [movable(f"web-{index}", 2, "a") for index in range(2)]
    nodes = [gpu_node("a"), gpu_node("b", 3), gpu_node("c", 1)]
    assert moves(Core(*nodes, *pods, gpu_pod("large", 8), policy=MOVES)) == {}


def test_a_gang_gathers_the_pods_in_its_way_on_the_node_that_it_leaves():
    pods = [movable(f"web-{node}", 2, node) for node in "abcd"]
    core = Core(*map(gpu_node, "abcd"), *pods, *o.gang("g", 3, extra={o.GPU: "8"}), policy=MOVES)
    found = moves(core)
    (last,) = set(found.values())
    assert sorted(found) == [f"web-{node}" for node in "abcd" if node != last]


@pytest.mark.parametrize(
    ("minimum", "role", "moved"), [(1, "executor", {"m": "b"}), (2, "executor", {}), (1, "driver", {})]
)
def test_a_gang_gives_up_only_a_member_that_it_does_not_need(minimum, role, moved):
    member = movable("m", 1, "a", labels={o.GANG: "g", "spark-role": role})
    other = gpu_pod("fixed", 1, "b", labels={o.GANG: "g"})
    assert moves(fragmented(o.pod_group("g", minimum), other, in_the_way=member)) == moved


@pytest.mark.parametrize(("rack", "moved"), [("r0", {"m": "c"}), ("r1", {})])
def test_a_member_stays_within_its_gangs_domain(rack, moved):
    nodes = [
        gpu_node(name, n, labels={"rack": r})
        for name, n, r in [("a", 8, "r0"), ("b", 1, "r0"), ("c", 2, rack)]
    ]
    member, other = movable("m", 1, "a", labels={o.GANG: "g"}), gpu_pod("fixed", 1, "b", labels={o.GANG: "g"})
    group = o.pod_group("g", 1, {TOPOLOGY_REQUIRED: "rack"})
    assert moves(fragmented(*nodes, group, other, in_the_way=member)) == moved


def test_moves_keep_to_their_rate():
    pods = [movable(f"web-{node}{index}", 1, node) for node in "ab" for index in range(2)]
    askers = [gpu_pod(f"large{index}", 8) for index in range(2)]
    core = Core(gpu_node("a"), gpu_node("b"), gpu_node("c", 4), *pods, *askers, policy=MOVES)
    assert len(core.wait(2 * SECONDS_A_POD - 1)) == 2
    assert len(core.wait(1)) == 2
    assert core.bound("large").keys() == {"large0", "large1"}


@pytest.mark.parametrize(("count", "moved"), [(MAX_PODS, MAX_PODS), (MAX_PODS + 1, 0)])
def test_one_move_is_of_no_more_than_so_many_pods(count, moved):
    pods = [movable(f"web-{index}", 1, "a") for index in range(count)]
    assert (
        len(moves(Core(gpu_node("a", 40), gpu_node("b", 39), *pods, gpu_pod("p", 40), policy=MOVES))) == moved
    )


def test_searches_that_find_nothing_put_off_a_move_but_do_not_lose_it(monkeypatch):
    monkeypatch.setattr(mover, "NODES_A_SECOND", 10)
    hopeless = [gpu_pod(f"huge{size}", size, priority=1) for size in range(9, 15)]
    core = fragmented(*hopeless)
    core.add(gpu_pod("huge", 9, priority=1, cpu="2"))
    assert core.settle() == []
    assert core.wait(60) == ["web-0"]


def test_a_refused_eviction_frees_the_held_room_and_is_not_soon_asked_for_again():
    core = fragmented()
    assert moves(core) == {"web-0": "b"}
    core.apply(EvictionEnded("large", ("web-0",), "the budget forbids it"))
    assert core.wait(AFTER_REFUSAL - 1) == []
    assert not core.cluster.holds
    assert core.wait(3) == ["web-0"]


def test_room_is_not_held_for_ever_for_a_replacement_that_does_not_come():
    core = fragmented()
    core.settle()
    core.add(gpu_pod("greedy", 7))
    core.wait(PATIENCE - 1)
    assert "greedy" not in core.bound()
    core.wait(2)
    assert core.bound("greedy") == {"greedy": "b"}


def test_a_replacement_that_comes_before_its_victim_has_left_goes_to_the_held_node():
    core = fragmented(gpu_node("c", 4))
    (held,) = moves(core).values()
    core.edit("Pod", "web-0", metadata=GONE)
    core.add(gpu_node("roomy", 7), movable("web-1", 1))
    assert core.bindings() == {"web-1": held}


def test_a_statefulsets_room_is_held_for_the_pod_of_the_same_name():
    core = fragmented(gpu_pod("fixed", 7, "b"), in_the_way=movable("db-0", 1, "a", kind="StatefulSet"))
    core.settle()
    core.add(movable("db-1", 1, kind="StatefulSet"))
    assert core.bindings() == {}
    core.add(movable("db-0", 1, kind="StatefulSet"))
    assert core.bindings() == {"db-0": "b"}


def test_a_replacement_takes_no_room_that_is_held_for_a_weaker_nominee():
    core = fragmented(gpu_pod("fixed", 1, "b", priority=-2), gpu_pod("large", 9))
    core.add(gpu_pod("weak", 8, priority=-1))
    assert moves(core) == {"fixed": None}
    core.add(gpu_pod("large", 8, nodeSelector={o.HOST: "a"}))
    assert moves(core) == {}


def test_after_a_restart_a_nominee_waits_for_the_pod_that_was_moved():
    leaving = movable("web-0", 1, "a")
    leaving["metadata"] |= GONE
    nominee = gpu_pod("large", 8) | {"status": {"nominatedNodeName": "a"}}
    assert moves(fragmented(gpu_pod("fixed", 1, "b", priority=-1), nominee, in_the_way=leaving)) == {}


def test_the_quota_of_a_moved_pod_is_kept_for_its_replacement():
    tree = q.tree(q.queue("web", most=1), q.queue("batch"))
    web, large = {"labels": {"queue": "root.web"}}, gpu_pod("large", 8, labels={"queue": "root.batch"})
    core = fragmented(
        large, gpu_pod("other", 1, **web), in_the_way=movable("web-0", 1, "a", **web), queues=tree
    )
    assert core.settle() == ["web-0"]
    core.add(movable("web-1", 1, **web))
    assert core.bindings() == {"web-1": "b"}


def with_own_claim(name, count, node=None, pod=lambda each: annotated(owned(each))):
    claim = c.device_claim(name, c.wanting(count=count))
    if node is None:
        return from_template(pod(o.pod(name)), claim)
    return from_template(pod(o.pod(name, nodeName=node)), allocated(claim, name, node, *range(count)))


def test_devices_are_freed_for_the_asker_and_held_for_the_replacement():
    supply = [o.node("a"), o.node("b"), c.device_class(), c.resource_slice("a", 4), c.resource_slice("b", 1)]
    core = Core(
        *supply, *with_own_claim("web-0", 1, "a"), *with_own_claim("large", 4, pod=dict), policy=MOVES
    )
    assert moves(core) == {"web-0": "b"}
    core.add(*with_own_claim("greedy", 1, pod=dict))
    core.finish_eviction("large", "web-0")
    assert core.preparations() == {}
    core.delete("ResourceClaim", "web-0-gpu")
    core.add(*with_own_claim("web-1", 1))
    assert {each.pod.name for each in core.run() if isinstance(each, Prepare)} == {"large", "web-1"}


def fewest_moves(nodes, wanted):
    """By trying everything. Each node is a list of (size, whether it is movable), on 8 GPUs."""

    def pack(sizes, free):
        rooms = (i for i, room in enumerate(free) if room >= sizes[0])
        return not sizes or any(
            pack(sizes[1:], [*free[:i], free[i] - sizes[0], *free[i + 1 :]]) for i in rooms
        )

    free, counts = [8 - sum(size for size, _ in pods) for pods in nodes], []
    for index, pods in enumerate(nodes):
        sizes = [size for size, may_move in pods if may_move]
        for chosen in (each for count in range(len(sizes) + 1) for each in combinations(sizes, count)):
            left = free[index] + sum(chosen) - wanted
            if left >= 0 and pack(chosen, [*free[:index], left, *free[index + 1 :]]):
                counts.append(len(chosen))
    return min(counts, default=0)


def test_a_lone_pod_moves_as_few_pods_as_any_choice_would():
    dice, counts = Random(0), set()
    for _ in range(100):
        nodes, objects, wanted = [[] for _ in range(4)], [], dice.randint(5, 8)
        for index, pods in enumerate(nodes):
            objects.append(gpu_node(f"n{index}"))
            for size in dice.choices([1, 1, 2, 3, 4], k=dice.randint(2, 4)):
                if size + sum(each for each, _ in pods) <= 8:
                    pods.append((size, may_move := dice.random() < 0.8))
                    objects.append((movable if may_move else gpu_pod)(f"p{len(objects)}", size, f"n{index}"))
        moved = len(moves(Core(*objects, gpu_pod("asker", wanted), policy=MOVES)))
        assert moved == fewest_moves(nodes, wanted), (nodes, wanted)
        counts.add(moved)
    assert counts >= {0, 1, 2, 3}
