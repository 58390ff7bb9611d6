"""Which queue, application and pod goes next."""

from collections import Counter

from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core


def shares(tree, cpus, *pods):
    """Everything waits before the node comes, and is counted by the first letter of its name."""
    core = Core(*pods, queues=tree)
    core.settle()
    core.add(o.node("n", str(cpus), "120Gi"))
    return Counter(name[0] for name in core.bindings())


def test_equal_siblings_share_evenly_at_each_level():
    tree = q.tree(q.queue("a"), q.queue("p", q.queue("b"), q.queue("c")))
    pods = *q.pods("a", 20), *q.pods("p.b", 20, prefix="b"), *q.pods("p.c", 20, prefix="c")
    assert shares(tree, 12, *pods) == {"a": 6, "b": 3, "c": 3}


def test_shares_are_in_proportion_to_guarantees_below_and_above_them():
    tree = q.tree(q.queue("a", guaranteed=2), q.queue("b", guaranteed=6))
    assert shares(tree, 4, *q.pods("a", 20), *q.pods("b", 20)) == {"a": 1, "b": 3}
    assert shares(tree, 16, *q.pods("a", 20), *q.pods("b", 20)) == {"a": 4, "b": 12}


def test_the_dominant_resource_counts():
    pods = *q.pods("a", 20, "1", memory="20Gi"), *q.pods("b", 20, "1", memory="1Gi")
    assert shares(q.tree(q.queue("a"), q.queue("b")), 12, *pods) == {"a": 4, "b": 8}


def test_a_guarantee_goes_before_priority_even_under_a_parent_that_has_none():
    tree = q.tree(q.queue("p", q.queue("a", guaranteed=3)), q.queue("b"))
    assert shares(tree, 5, *q.pods("b", 9, priority=9), *q.pods("p.a", 9, prefix="a")) == {"a": 3, "b": 2}


def test_beyond_guarantees_priority_orders_queues_with_offsets_and_fences():
    def outcome(properties, root=None):
        tree = q.tree(
            q.queue("a", properties=properties), q.queue("b"), root=root, preemption={"enabled": False}
        )
        return shares(tree, 4, *q.pods("a", 9, priority=5), *q.pods("b", 9))

    assert outcome({}) == {"a": 4}
    assert outcome({"priority.offset": -6}) == {"b": 4}
    assert outcome({"priority.policy": "fence"}) == {"a": 2, "b": 2}
    assert outcome({}, {"properties": {"application.sort.priority": "disabled"}}) == {"a": 2, "b": 2}


def test_within_a_queue_priority_and_then_fifo_or_fair():
    def outcome(properties, **last):
        pods = *q.pods("a", 6, prefix="x", app="x"), *q.pods("a", 6, prefix="y", app="y", **last)
        return shares(q.tree(q.queue("a", properties=properties), preemption={"enabled": False}), 4, *pods)

    assert outcome({}) == {"x": 4}
    assert outcome({}, priority=1) == {"y": 4}
    assert outcome({"application.sort.priority": "disabled"}, priority=1) == {"x": 4}
    assert outcome({"application.sort.policy": "fair"}) == {"x": 2, "y": 2}
    assert outcome({"application.sort.policy": "fair"}, priority=1) == {"y": 4}


def test_freed_room_goes_to_the_queue_furthest_below_its_share():
    running = q.pods("a", 4, prefix="old", nodeName="n")
    core = Core(
        o.node("n"), *running, *q.pods("a", 9), *q.pods("b", 9), queues=q.tree(q.queue("a"), q.queue("b"))
    )
    core.settle()
    for index in range(4):
        core.delete("Pod", f"old{index}")
        core.settle()
    assert sorted(core.bound()) == ["a0", "a1", "b0", "b1"]


def test_freed_quota_of_a_parent_goes_to_the_child_furthest_below_its_share():
    tree = q.tree(q.queue("p", q.queue("a"), q.queue("b"), most=3))
    running = q.pods("p.a", 3, prefix="old", nodeName="n")
    core = Core(o.node("n", "9"), *running, *q.pods("p.a", 3), *q.pods("p.b", 3), queues=tree)
    core.settle()
    core.delete("Pod", "old0")
    assert core.bindings() == {"p.b0": "n"}
