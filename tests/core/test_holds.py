"""A hold covers the volumes and devices that its plan used, and gangs choose their devices together."""

import pytest

from berth.engine.actions import Prepare
from berth.engine.changes import EvictionEnded
from berth.model.gangs import TOPOLOGY_REQUIRED
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core
from tests.support.history import PREEMPTED

MEMBER = {o.GANG: "g"}


def crowded(*others):
    """A node with two devices and no CPU to spare."""
    low = o.pod("low", "4", nodeName="a")
    return Core(o.node("a"), c.device_class(), c.resource_slice("a", 2), low, *others)


def wanting_devices(name, count, cpu, **fields):
    return [c.device_claim(name, c.wanting(count=count)), c.claiming(name, name, cpu=cpu, **fields)]


def devices_of(core):
    prepared = [each for each in core.run() if isinstance(each, Prepare)]
    return {
        each.pod.name: sorted(
            result.device for step in each.steps for result in step.allocation.devices.results
        )
        for each in prepared
    }


@pytest.mark.parametrize("labels", [None, MEMBER], ids=["lone", "gang"])
def test_a_nominees_device_is_held_against_a_weaker_pod(labels):
    core = crowded(o.pod_group("g", 1), *wanting_devices("high", 1, "1", priority=2, labels=labels))
    core.add(*wanting_devices("both", 2, None), *wanting_devices("one", 1, None))
    assert devices_of(core) == {"one": ["d1"]}
    core.finish_eviction("high", "low")
    assert devices_of(core) == {"high": ["d0"]}


def test_a_stronger_pod_may_take_a_held_device():
    core = crowded(*wanting_devices("nominee", 2, "1", priority=1))
    core.run()
    core.add(*wanting_devices("strong", 1, None, priority=2))
    assert list(devices_of(core)) == ["strong"]


def test_devices_are_offered_again_when_their_hold_ends():
    core = crowded(*wanting_devices("nominee", 2, "1", priority=1), *wanting_devices("weak", 1, None))
    assert devices_of(core) == {}
    core.delete("Pod", "nominee")
    assert list(devices_of(core)) == ["weak"]


def test_a_nominees_devices_are_held_again_after_a_restart():
    leaving = o.pod("low", "4", nodeName="a") | {"status": PREEMPTED}
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    claim, nominee = wanting_devices("nominee", 2, "1", priority=1)
    older = wanting_devices("equal", 1, None, priority=1)
    core = crowded(leaving, *older, claim, nominee | {"status": {"nominatedNodeName": "a"}})
    assert devices_of(core) == {}
    core.delete("Pod", "low")
    assert list(devices_of(core)) == ["nominee"]


def test_a_reservation_holds_devices():
    core = crowded(o.pod_group("g", 1), *wanting_devices("member", 2, "1", labels=MEMBER))
    core.wait(301)
    core.add(*wanting_devices("late", 1, None))
    assert devices_of(core) == {}


def test_a_nominees_volume_is_held_even_on_another_node():
    storage = [c.storage_class("s", c.STATIC), c.volume("only", "s"), *[c.volume_claim(n, "s") for n in "xy"]]
    pods = [c.mounting("high", "x", cpu="4", priority=2), c.mounting("weak", "y")]
    core = crowded(o.node("b", "1"), *storage, *pods)
    assert core.preparations() == {}
    core.finish_eviction("high", "low")
    assert list(core.preparations()) == ["high"]


def test_a_claim_for_one_pod_that_a_victim_gives_up_goes_to_the_nominee():
    users = [c.mounting("low", "x", cpu="2", nodeName="a"), c.mounting("high", "x", cpu="4", priority=2)]
    core = Core(o.node("a"), o.node("b", "1"), *c.bound("x", "ReadWriteOncePod"), *users)
    core.add(o.pod("slow", "2", nodeName="a"), c.mounting("weak", "x"))
    assert core.evictions() == {"high": ["low", "slow"]}
    core.finish_eviction("high", "low")
    assert core.bindings() == {}
    core.delete("Pod", "slow")
    assert core.bindings() == {"high": "a"}


def test_a_claim_that_a_nominee_shares_is_not_allocated_elsewhere():
    elsewhere = [o.node("b", "1"), c.resource_slice("b", 1), c.claiming("weak", "high")]
    core = crowded(*wanting_devices("high", 1, "4", priority=2), *elsewhere)
    assert devices_of(core) == {}
    assert core.reasons["weak"] == "WaitingForClaim"
    core.delete("Pod", "high")
    assert list(devices_of(core)) == ["weak"]


def test_a_placeholders_devices_go_to_its_member_and_are_free_once_the_gang_has_gone():
    groups = [q.group("w", 2, minResource={o.GPU: "1"})]
    first, second = [q.task(f"t{i}", "t", "w", None, groups, extra={o.GPU: "1"}) for i in range(2)]
    core = Core(o.node("a"), c.device_class(extendedResourceName=o.GPU), c.resource_slice("a", 2), first)
    core.add(*wanting_devices("rival", 1, None, priority=-1))
    assert list(devices_of(core)) == ["t0"]
    core.add(second)
    assert list(devices_of(core)) == ["t1"]
    assert sorted(core.cluster.devices.taken.values()) == [1, 1]


def any_of(*indexes):
    return c.wanting(f"{c.attribute('index')} in {list(indexes)}", count=len(indexes))


@pytest.mark.parametrize("where", ["one node", "one node, after evictions", "a pool for all nodes"])
def test_members_take_their_second_choices_when_the_first_would_leave_one_with_none(where):
    claims = [
        c.device_claim("left", [any_of(0, 2), any_of(0)]),
        c.device_claim("right", [any_of(0, 1), any_of(2)]),
    ]
    members = [c.claiming(name, name, cpu="2", labels=MEMBER, priority=1) for name in ("left", "right")]
    cluster = [o.node("a"), c.resource_slice("a", 3)]
    if "pool" in where:
        cluster = [o.node("a", "2"), o.node("b", "2"), c.resource_slice("fabric", 3, allNodes=True)]
    core = Core(*cluster, c.device_class(), o.pod_group("g", 2), *claims, *members)
    if "evictions" in where:
        core.add(o.pod("low", "4", nodeName="a"))
        ((preemptor, victims),) = core.evictions().items()
        core.finish_eviction(preemptor, *victims)
    assert devices_of(core) == {"left": ["d0"], "right": ["d2"]}


def test_a_large_gang_takes_the_smaller_choice_throughout():
    names = [f"m{i}" for i in range(16)]
    claims = [c.device_claim(name, [c.wanting(count=2), c.wanting()]) for name in names]
    members = [c.claiming(name, name, labels=MEMBER) for name in names]
    core = Core(
        o.node("a"), c.resource_slice("a", 16), c.device_class(), o.pod_group("g", 16), *claims, *members
    )
    assert len({device for devices in devices_of(core).values() for device in devices}) == 16


FAULTY = c.device_claim("faulty", c.wanting(f"{c.attribute('absent')} == 1"))


def test_an_error_while_reserving_is_that_gangs_and_stops_nobody():
    core = crowded(FAULTY, o.pod_group("g", 1), c.claiming("member", "faulty", cpu="1", labels=MEMBER))
    core.wait(300.5)
    assert core.reasons["member"] == "SchedulerError"
    assert "absent" in core.messages["member"]
    core.add(o.pod("small", None))
    core.wait(2000)
    assert (set(core.bound()), core.cluster.holds) == ({"low", "small"}, {})


@pytest.mark.parametrize("labels", [None, MEMBER], ids=["lone", "gang"])
def test_nobody_is_evicted_from_a_node_where_a_selector_fails(labels):
    core = crowded(FAULTY, o.pod_group("g", 1), c.claiming("p", "faulty", cpu="1", labels=labels, priority=2))
    assert core.settle() == []
    assert core.reasons["p"] == "SchedulerError"
    sound = c.resource_slice("b", [c.device("d", absent=1)])
    core.add(o.node("b"), sound, o.pod("dearer", "4", nodeName="b", priority=1))
    assert core.wait(2) == ["dearer"]


def terminate(core, preemptor, *victims):
    core.apply(EvictionEnded(preemptor))
    for name in victims:
        core.edit("Pod", name, metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}, status=PREEMPTED)


def test_a_lone_nominee_leaves_a_weaker_gang_the_room_that_it_evicted_for():
    pods = [o.pod("x", "4", nodeName="a"), o.pod("y", "4", nodeName="b", priority=1)]
    core = Core(o.node("a"), o.node("b"), *pods, o.pod("strong", "4", priority=3))
    core.add(*o.gang("g", 2, "2", priority=2))
    assert core.evictions() == {"strong": ["x"], "g-0": ["y"]}
    terminate(core, "strong", "x")
    core.finish_eviction("g-0", "y")
    assert core.bindings() == {"g-0": "b", "g-1": "b"}


def test_a_gangs_minimum_does_not_start_in_a_domain_that_strands_its_other_nominees():
    nodes = [o.node("a", labels={"rack": "r0"}), o.node("b", "2", labels={"rack": "r1"})]
    pods = [o.pod("low", "4", nodeName="a"), o.pod("ending", "2", nodeName="b", priority=5)]
    group = o.pod_group("g", 1, {TOPOLOGY_REQUIRED: "rack"})
    core = Core(*nodes, *pods, group, *o.members("g", 2, "2", priority=1))
    assert list(core.evictions().values()) == [["low"]]
    terminate(core, "g-0", "low")
    core.delete("Pod", "ending")
    assert core.bindings() == {}
    assert "waits for the room that it evicted for" in core.messages["g-0"]
    core.delete("Pod", "low")
    assert core.bindings() == {"g-0": "a", "g-1": "a"}


def test_a_member_does_not_take_the_only_room_that_another_can_use():
    pods = [*[o.pod(name, "2", nodeName="a") for name in "xy"], o.pod("z", "2", nodeName="b", priority=-1)]
    roaming = o.member("g", "roaming", "2", priority=1)
    pinned = o.member("g", "pinned", "4", priority=1, nodeSelector={o.HOST: "a"})
    core = Core(o.node("a"), o.node("b", "2"), *pods, o.pod_group("g", 1), roaming, pinned)
    assert core.evictions() == {"roaming": ["x", "y", "z"]}
    for victim in "xyz":
        core.finish_eviction("roaming", victim)
        core.settle()
    assert core.bound() == {"pinned": "a", "roaming": "b"}


@pytest.mark.parametrize(("cpu", "is_full"), [("4", True), ("3", True), ("2", False)])
def test_a_probe_that_is_skipped_for_a_node_full_of_nominees_would_have_found_nothing(
    cpu, is_full, monkeypatch
):
    core = Core(o.node("a"), o.pod("low", "4", nodeName="a"), o.pod("nominee", cpu, priority=1))
    core.run()
    (alike,) = core.pending.unschedulable.classes.values()
    probes, rows = core.scheduler._wakeups.probes, {core.cluster.placed["low"].row}
    core.delete("Pod", "low")
    assert probes._stay_full(alike, rows, core.view.plan(alike.first.pod).takes) == is_full
    monkeypatch.setattr(probes, "_stay_full", lambda *_: False)
    assert (probes.of_class(alike, rows) is not None) == is_full
