"""Reclaiming guarantees, and priority preemption among queues."""

import pytest

from berth.engine.changes import EvictionEnded
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

NODE = o.node("n", "8", "64Gi", extra={o.GPU: "8"})


def on(leaf, count, cpu="1", **fields):
    return q.pods(leaf, count, cpu, **{"nodeName": "n", **fields})


def pair(a=None, b=None, **partition):
    a, b = {"guaranteed": 3, **(a or {})}, {"guaranteed": 3, **(b or {})}
    return q.tree(q.queue("a", **a), q.queue("b", **b), **partition)


def test_a_guarantee_is_taken_back_after_the_delay_and_no_more():
    core = Core(NODE, *on("b", 8), *q.pods("a", 6), queues=pair())
    assert core.wait(29) == []
    assert "root.a is under its guarantee, and takes room back after 30s" in core.messages["a5"]
    assert len(core.wait(2)) == 3
    assert (len(core.bound("a")), core.wait(3000)) == (3, [])
    assert "guarantee" not in core.messages["a5"]


def test_no_queue_is_pushed_below_its_guarantee_and_the_asker_is_told():
    core = Core(NODE, *on("b", 2, "4"), q.pod("a", "a"), queues=pair(b={"guaranteed": 5}))
    assert core.wait(100) == []
    assert "root.a is under its guarantee, but cannot take room back" in core.messages["a"]
    core.add(o.node("m", "1"), q.pod("late", "b", nodeName="m"))
    assert (len(core.wait(15)), len(core.bound("a"))) == (1, 1)


def test_a_pod_that_would_pass_the_guarantee_takes_nothing():
    core = Core(NODE, *on("b", 8), q.pod("a", "a", "4"), queues=pair())
    assert core.wait(100) == []
    assert "would pass the queue's guarantee" in core.messages["a"]


def test_lawful_victims_are_found_when_the_obvious_ones_are_not():
    sizes = {"one": "1", "two": "2", "five": "5"}
    pods = [q.pod(name, "b", cpu, nodeName="n", priority=int(cpu)) for name, cpu in sizes.items()]
    asker = q.pod("a", "a", "2500m", priority=5)
    assert Core(NODE, *pods, asker, queues=pair(b={"guaranteed": 5})).wait(31) == ["one", "two"]
    mixed = [*on("b", 4), *on("c", 4, priority=1), q.pod("a", "a", "3", priority=1)]
    tree = q.tree(q.queue("a", guaranteed=3), q.queue("b", guaranteed=3), q.queue("c", guaranteed=2))
    assert [name[0] for name in Core(NODE, *mixed, queues=tree).wait(31)] == ["b", "c", "c"]


def test_a_queue_is_over_by_its_dominant_resource_but_keeps_guaranteed_devices():
    def victims(guarantee, **fields):
        tree = pair(b={"guaranteed": {"vcore": 3, **guarantee}})
        return len(Core(NODE, *on("b", 4, "2", **fields), q.pod("a", "a"), queues=tree).wait(31))

    assert victims({"memory": "32Gi"}, memory="1Gi") == 1
    assert victims({"memory": "4Gi"}, memory="1Gi") == 0
    assert victims({o.GPU: 6}, extra={o.GPU: "1"}) == 0


@pytest.mark.parametrize(
    ("tree", "victim", "evicts"),
    [
        (pair(), {"priority": 1}, False),
        (pair(a={"properties": {"priority.offset": 1}}), {"priority": 1}, True),
        (pair(b={"properties": {"priority.offset": 1}}), {}, False),
        (pair(b={"properties": {"priority.policy": "fence"}}), {"priority": 9}, True),
        (pair(b={"properties": {"preemption.policy": "disabled"}}), {}, False),
        (pair(b={"properties": {"preemption.policy": "fence"}}), {}, True),
        (pair(a={"properties": {"preemption.policy": "fence"}}), {}, False),
        (pair(a={"guaranteed": None}), {}, False),
        (pair(a={"guaranteed": None, "properties": {"priority.offset": 9}}), {}, False),
        (pair(preemption={"enabled": False}), {"priority": -1}, False),
        (pair(), {"namespace": "kube-system", "priority": -1}, False),
        (pair(), {"schedulerName": "other"}, False),
        (pair(), {"schedulerName": "other", "priority": -1}, True),
    ],
)
def test_laws_and_fences(tree, victim, evicts):
    core = Core(NODE, *on("b", 8, **victim), q.pod("a", "a"), queues=tree)
    assert len(core.wait(100)) == evicts


def test_a_parents_guarantee_protects_against_outsiders_but_not_against_siblings():
    tree = q.tree(
        q.queue("a", guaranteed=3), q.queue("p", q.queue("b"), q.queue("c", guaranteed=2), guaranteed=7)
    )
    core = Core(NODE, *on("p.b", 8), *q.pods("a", 3), queues=tree)
    assert len(core.wait(100)) == 1
    core.add(*q.pods("p.c", 3))
    assert len(core.wait(100)) == len(core.bound("p.c")) == 2


def test_quota_is_taken_back_under_a_full_parent_and_held_for_the_asker():
    tree = q.tree(q.queue("p", q.queue("a", guaranteed=2), q.queue("b"), most=4), q.queue("c"))
    others = o.node("m"), *on("c", 4, nodeName="m"), *q.pods("p.b", 3, prefix="more")
    core = Core(NODE, *on("p.b", 4), *others, q.pod("a", "p.a", "2"), queues=tree)
    core.run()
    core.now += 31
    victims = core.evictions()["a"]
    assert ([name[:3] for name in victims], core.marked()) == (["p.b", "p.b"], set())
    core.finish_eviction("a", victims[0])
    assert core.bindings() == {}
    core.delete("Pod", victims[1])
    assert core.bindings() == {"a": "n"}


def test_a_nominee_does_not_pass_maxapplications_that_was_reached_while_it_waited():
    core = Core(NODE, *on("b", 8), q.pod("x", "a", priority=1), queues=pair(a={"maxapplications": 1}))
    (victim,) = core.evictions()["x"]
    core.add(q.pod("y", "a", app="other", nodeName="elsewhere"))
    core.finish_eviction("x", victim)
    assert (core.bindings(), core.cluster.holds) == ({}, {})


def test_victims_that_are_recreated_do_not_get_the_room_back():
    tree = pair(a={"properties": {"priority.offset": 10}})
    core = Core(NODE, *on("b", 8, priority=5), q.pod("a", "a", "2"), queues=tree)
    core.run()
    core.now += 31
    first, second = core.evictions()["a"]
    core.finish_eviction("a", first)
    core.add(*q.pods("b", 2, prefix="again", priority=5))
    assert core.bindings() == {}
    core.delete("Pod", second)
    assert (core.wait(1000), core.bound("a")) == ([], {"a": "n"})


def test_an_asker_chooses_again_when_its_victim_cannot_be_deleted():
    core = Core(NODE, *on("b", 8), q.pod("a", "a"), queues=pair())
    core.run()
    core.now += 31
    core.apply(EvictionEnded("a", tuple(core.evictions()["a"]), "denied"))
    assert (len(core.wait(5)), core.bound("a")) == (1, {"a": "n"})


@pytest.mark.parametrize("full", ["node", "quota"])
def test_a_pod_that_opts_out_is_the_last_choice(full):
    notes = {f"{q.Y}allow-preemption": "false"}
    spared = o.manifest("scheduling.k8s.io/v1", "PriorityClass", "spared", annotations=notes)
    pods = [
        q.pod("annotated", "a", "2", nodeName="n", annotations=notes),
        q.pod("classed", "a", "2", nodeName="n", priorityClassName="spared"),
        q.pod("willing", "a", "2", nodeName="n", priority=1),
    ]
    node, most = (o.node("n", "6"), None) if full == "node" else (NODE, 6)
    core = Core(node, spared, *pods, q.pod("x", "a", "2", priority=2), queues=q.tree(q.queue("a", most=most)))
    assert core.settle() == ["willing"]
    core.add(q.pod("y", "a", "2", priority=2))
    assert len(core.settle()) == 1


def test_priority_preemption_works_at_once_inside_a_full_queue_and_takes_nothing_outside():
    pods = *on("a", 2, priority=1), *on("b", 2), q.pod("high", "a", priority=2)
    core = Core(NODE, *pods, queues=q.tree(q.queue("a", most=2), q.queue("b")))
    assert ([name[0] for name in core.settle()], core.bound("high")) == (["a"], {"high": "n"})


def test_priority_preemption_stops_at_another_queues_guarantee():
    core = Core(NODE, *on("b", 8), *q.pods("a", 8, priority=9), queues=pair(a={"guaranteed": None}))
    assert len(core.wait(100)) == len(core.bound("a")) == 5


def test_the_cluster_itself_preempts_whatever_is_guaranteed():
    core = Core(NODE, *on("b", 8), o.pod("dns", priority=2_000_000_000), queues=pair(b={"guaranteed": 8}))
    assert len(core.settle()) == 1


def test_a_victim_gang_loses_its_surplus_or_everything_and_never_its_queues_guarantee():
    def victims(minimum, guarantee):
        gang = o.pod_group("g", minimum), *o.members("g", 8, labels={"queue": "b"}, nodeName="n")
        return len(Core(NODE, *gang, q.pod("a", "a", "2"), queues=pair(b={"guaranteed": guarantee})).wait(31))

    assert [victims(6, 3), victims(7, None), victims(7, 3)] == [2, 8, 0]


def test_a_gang_takes_back_only_if_all_of_it_then_fits():
    def outcome(guarantee):
        gang = o.gang("g", 3, labels={"queue": "a"})
        core = Core(NODE, *on("b", 8), *gang, queues=pair(b={"guaranteed": guarantee}))
        return len(core.wait(100)), len(core.bound("g"))

    assert [outcome(5), outcome(6)] == [(3, 3), (0, 0)]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_nominated_gang_that_quota_comes_to_forbid_lets_go_of_its_room(enabled):
    core = Core(
        o.node("n"), q.pod("victim", "b", "4", nodeName="n"), queues=q.tree(q.queue("a"), q.queue("b"))
    )
    core.add(o.pod_group("g", 2), *q.pods("a", 2, "2", labels={o.GANG: "g"}, priority=5))
    assert core.evictions() == {"a0": ["victim"]}
    core.configure(q.tree(q.queue("a", most=1), q.queue("b"), preemption={"enabled": enabled}))
    core.run()
    core.finish_eviction("a0", "victim")
    core.add(q.pod("next", "b", "4"))
    core.wait(15)
    assert core.bound() == {"next": "n"}


def test_a_gang_takes_back_with_the_priority_of_the_members_that_quota_admits():
    tree = q.tree(q.queue("a", guaranteed=2, most=3), q.queue("b"))
    core = Core(o.node("n", "2"), q.pod("victim", "b", "2", priority=1, nodeName="n"), queues=tree)
    core.add(o.pod_group("g", 2), q.pod("large", "a", "3", labels={o.GANG: "g"}))
    core.add(*q.pods("a", 2, labels={o.GANG: "g"}, priority=1))
    assert core.wait(35) == ["victim"]
