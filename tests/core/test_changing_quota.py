"""Pausing a queue, and lowering its max below what it uses."""

from berth.framework.policy import Policy
from berth.quota.survey import demand, survey, warnings
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

NODE, ON, PAUSED = o.node("n", "8", extra={o.GPU: "8"}), {"nodeName": "n"}, {"berth.state": "paused"}


def gang(name, size, leaf="a", **fields):
    return [o.pod_group(name, size), *q.pods(leaf, size, prefix=name, labels={o.GANG: name}, **fields)]


def test_a_paused_queue_admits_nothing_until_it_is_resumed():
    def tree(properties):
        return q.tree(q.queue("p", q.queue("a", properties={"berth.state": "active"}), properties=properties))

    core = Core(
        NODE, q.pod("old", "p.a", **ON), q.pod("new", "p.a"), *gang("g", 2, "p.a"), queues=tree(PAUSED)
    )
    assert (core.wait(1000), set(core.bound()), core.marked()) == ([], {"old"}, set())
    assert (core.reasons["new"], core.messages["g1"]) == (
        "WaitingForQuota",
        "queue root.p is paused, and admits nothing new",
    )
    core.configure(tree({}))
    assert len(core.bindings()) == 3


def test_it_keeps_its_guarantee_and_takes_nothing_back():
    tree = q.tree(
        q.queue("a", guaranteed=6, properties=PAUSED), q.queue("b", guaranteed=2), q.queue("c", guaranteed=2)
    )
    running = *q.pods("a", 4, **ON), *q.pods("b", 4, **ON)
    core = Core(NODE, *running, q.pod("new", "a"), *q.pods("c", 3), queues=tree)
    assert [name[0] for name in core.wait(100)] == ["b", "b"]


def test_its_running_gang_is_made_whole_again():
    core = Core(NODE, *gang("g", 2, **ON), queues=q.tree(q.queue("a", properties=PAUSED)))
    core.delete("Pod", "g1")
    core.add(*q.pods("a", 2, prefix="again", labels={o.GANG: "g"}))
    core.settle()
    assert len(core.bound("again")) == 1


def test_a_max_below_use_is_warned_of_and_its_queue_gives_back_first():
    def tree(most):
        return q.tree(q.queue("a", most=most), q.queue("b"), q.queue("c", guaranteed=2))

    running = *q.pods("a", 2, "4", priority=5, **ON), *q.pods("b", 4, priority=5, nodeName="m")
    core = Core(NODE, o.node("m"), *running, queues=tree(8))
    assert (core.settle(), warnings(core.ledger)) == ([], [])
    core.configure(tree(4))
    assert warnings(core.ledger) == ["queue root.a is over its max, with 8 cpu of 4"]
    assert survey(core.ledger)[1].over_max == {"cpu": 4000}
    core.add(q.pod("owner", "c", priority=5))
    assert [name[0] for name in core.wait(100)] == ["a"]


def lowered(*running, to=4, enabled=True, children=(), properties=(), **options):
    def tree(most):
        delay = {"quota.preemption.delay": "10m", **dict(properties)}
        return q.tree(
            q.queue("a", *children, most=most, properties=delay),
            preemption={"quotapreemptionenabled": enabled},
        )

    core = Core(NODE, *running, queues=tree(8), **options)
    core.wait(1000)
    core.configure(tree(to))
    assert core.wait(300) == []
    # This must not begin the delay again.
    core.configure(tree(to))
    assert core.wait(299) == []
    return core


def test_after_the_delay_the_weakest_pods_beyond_the_max_are_evicted():
    core = lowered(*q.pods("a", 3, prefix="high", priority=1, **ON), *q.pods("a", 3, prefix="low", **ON))
    assert ([name[:3] for name in core.wait(2)], core.wait(9000)) == (["low", "low"], [])


def test_nothing_is_evicted_unless_the_partition_and_the_queue_allow_it():
    assert lowered(*q.pods("a", 6, **ON), enabled=False).wait(9000) == []
    assert lowered(*q.pods("a", 6, **ON), properties={"preemption.policy": "disabled"}).wait(9000) == []


def test_a_gang_goes_whole_and_last_and_then_spares_the_rest():
    assert lowered(*gang("g", 4, **ON), *q.pods("a", 2, **ON)).wait(2) == ["a0", "a1"]
    assert lowered(*gang("g", 5, **ON), *q.pods("a", 2, **ON)).wait(2) == [f"g{i}" for i in range(5)]


def test_children_keep_their_guarantees():
    running = *q.pods("a.x", 3, prefix="x", **ON), *q.pods("a.y", 3, prefix="y", priority=1, **ON)
    core = lowered(*running, children=[q.queue("x", guaranteed=3), q.queue("y")])
    assert [name[0] for name in core.wait(2)] == ["y", "y"]


def test_the_minimum_runtime_is_waited_out():
    core = lowered(*q.pods("a", 5, **ON), policy=Policy(min_runtime=2000))
    assert (core.wait(390), len(core.wait(20))) == ([], 1)


def test_demand_is_the_gpus_that_wait_and_the_oldest_wait():
    core = Core(*q.pods("a", 2, extra={o.GPU: "3"}), queues=q.tree(q.queue("a"), q.queue("b")))
    core.now += 50
    core.add(q.pod("b", "b"), q.pod("gated", "b", extra={o.GPU: "1"}, schedulingGates=[{"name": "x"}]))
    assert demand(core.ledger, core.view.line()) == {
        "root": (6, 1000),
        "root.a": (6, 1000),
        "root.b": (0, 1050),
    }


def test_one_namespace_can_have_only_so_many_queues_created(monkeypatch):
    for module in ("tree", "ledger"):
        monkeypatch.setattr(f"berth.quota.{module}.MAX_CREATED", 2)
    pods = (
        *[q.pod(name, name) for name in "abc"],
        q.pod("a2", "a", app="x"),
        q.pod("d", "d", namespace="other"),
    )
    core = Core(NODE, *pods, queues=q.tree(placementrules=[{"name": "provided", "create": True}]))
    core.settle()
    assert set(core.bound()) == {"a", "a2", "b", "d"}
    assert core.messages["c"] == "namespace default is at the limit of 2 queues created for it"
    core.delete("Pod", "b")
    assert core.bindings() == {"c": "n"}
