import pytest

from berth.engine.actions import Evict, Report
from tests.support import objects as o
from tests.support.core import Core

DAEMON = {
    "ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": True}]
}


def daemon(name, cpu, **spec):
    pod = o.pod(name, cpu, **spec)
    return {**pod, "metadata": pod["metadata"] | DAEMON}


def running(group, minimum, *places):
    pods = [o.member(group, f"{group}-{index}", nodeName=node) for index, node in enumerate(places)]
    return [o.pod_group(group, minimum), *pods]


def test_a_gang_evicts_only_if_all_of_it_then_fits_and_is_nominated_together():
    core = Core(o.node("a"), o.pod("low-a", "4", nodeName="a"), *o.gang("g", 2, "4", priority=1))
    assert core.evictions() == {}
    core.add(o.node("b"), o.pod("low-b", "4", nodeName="b"))
    actions = core.run()
    (eviction,) = [each for each in actions if isinstance(each, Evict)]
    assert sorted(each.name for each in eviction.victims) == ["low-a", "low-b"]
    assert sorted(each.nominated_node for each in actions if isinstance(each, Report)) == ["a", "b"]
    core.add(o.pod("rival", "1", priority=1))
    core.finish_eviction(eviction.preemptor.uid, "low-a")
    assert core.bindings() == {}
    core.delete("Pod", "low-b")
    assert set(core.bindings()) == {"g-0", "g-1"}


def test_a_restart_does_not_evict_again_for_a_nominated_gang():
    leaving = o.pod("leaving", "4", nodeName="a")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    leaving["status"] = {"conditions": [condition]}
    members = [each | {"status": {"nominatedNodeName": "a"}} for each in o.members("g", 2, "2", priority=5)]
    other = o.pod("other", "4", nodeName="b", priority=-1)
    core = Core(o.node("a"), o.node("b"), leaving, other, o.pod_group("g", 2), *members)
    assert core.evictions() == {}
    core.delete("Pod", "leaving")
    assert core.bindings() == {"g-0": "a", "g-1": "a"}


@pytest.mark.parametrize(("cpu", "victims"), [("1", 1), ("2", 4)])
def test_a_victim_gang_loses_its_surplus_or_else_everything(cpu, victims):
    core = Core(o.node("a", "2"), o.node("b", "2"), *running("v", 3, *"aabb"), o.pod("p", cpu, priority=1))
    assert len(core.settle()) == victims
    assert "p" in core.bound()


def test_a_lone_pod_is_evicted_sooner_than_a_whole_gang():
    lone = [o.node("c", "1"), o.pod("lone", nodeName="c", priority=1)]
    core = Core(o.node("a", "1"), o.node("b", "1"), *running("v", 2, "a", "b"), *lone, o.pod("p", priority=2))
    assert core.settle() == ["lone"]


def test_a_gang_with_a_member_that_outranks_the_preemptor_is_no_victim():
    head = o.member("v", "head", nodeName="b", priority=9)
    core = Core(o.node("a", "1"), o.node("b", "1"), *running("v", 2, "a"), head, o.pod("p", priority=2))
    assert core.settle() == []


def test_the_room_that_a_lost_gang_leaves_spares_other_victims():
    occupants = [*running("v", 2, "a", "b"), o.node("c", "1"), o.pod("lone", nodeName="c")]
    core = Core(o.node("a", "1"), o.node("b", "1"), *occupants, *o.gang("g", 2, priority=1))
    assert core.settle() == ["v-0", "v-1"]


def starving():
    small = [o.pod(f"small-{node}{index}", nodeName=node) for node in "ab" for index in range(2)]
    core = Core(o.node("a", "2"), o.node("b", "2"), *small, *o.gang("g", 2, "2"))
    core.wait(301)
    return core


def test_room_that_frees_up_is_kept_for_a_gang_that_has_starved():
    core = starving()
    for name in ("a0", "b0", "a1"):
        core.delete("Pod", f"small-{name}")
        core.add(o.pod(f"next-{name}"))
        core.wait(200)
    assert core.bound("next") == {}
    assert core.messages["next-a1"].endswith("Room that it would fit is reserved for gang default/g.")
    core.delete("Pod", "small-b1")
    assert set(core.bindings()) == {"g-0", "g-1"}


def test_a_pod_that_was_already_waiting_is_told_of_the_reservation():
    core = starving()
    core.add(o.pod("next"))
    core.run()
    core.delete("Pod", "small-a0")
    core.wait(1)
    assert "reserved for gang default/g" in core.messages["next"]


@pytest.mark.parametrize("pod", [o.pod("p", priority=1), daemon("p", "1", priority=-1)])
def test_a_reservation_does_not_stop_a_higher_priority_or_a_daemon(pod):
    core = starving()
    core.delete("Pod", "small-a0")
    core.add(pod)
    assert core.bindings() == {"p": "a"}


def test_a_reservation_that_gains_nothing_lapses_and_backs_off():
    core = starving()
    reserved = []
    for _ in range(8):
        reserved.append(bool(core.cluster.holds))
        core.wait(300)
    assert reserved == [True, False, True, False, False, True, False, False]


def test_nothing_is_reserved_for_a_gang_that_could_never_fit():
    daemons = [daemon("d", "1", nodeName="a"), o.pod("small", nodeName="b")]
    core = Core(o.node("a", "2"), o.node("b", "2"), *daemons, *o.gang("g", 2, "2"))
    core.wait(301)
    core.add(o.pod("next"))
    assert not core.cluster.holds
    assert len(core.bindings()) == 1
