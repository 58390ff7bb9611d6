"""The core's side of extenders, with answers that come late."""

from berth.engine.actions import Bind, Consult, Evict
from berth.engine.changes import Advice, Consulted
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

FILTER = [{"urlPrefix": "http://127.0.0.1", "filterVerb": "filter"}]
PREEMPT = [{"urlPrefix": "http://127.0.0.1", "preemptVerb": "preempt"}]


def question(core):
    (asked,) = [each for each in core.run() if isinstance(each, Consult)]
    return asked


def converse(core, advise):
    """Returns the bindings and evictions that follow, and how many questions it took."""
    done, questions = [], 0
    while actions := core.run():
        done += [each for each in actions if isinstance(each, Bind | Evict)]
        for asked in [each for each in actions if isinstance(each, Consult)]:
            questions += 1
            core.apply(Consulted(asked, [advise(asked) for _ in asked.pods]))
    return done, questions


def admitting(*nodes):
    return lambda asked: Advice({each: "no" for each in asked.nodes if each not in nodes})


def test_an_answer_is_used_on_the_cluster_as_it_is_by_then():
    core = Core(o.node("a", "1"), o.pod("p"), extenders=FILTER)
    first = question(core)
    core.add(o.pod("foreign", nodeName="a"), o.node("b"))
    core.apply(Consulted(first, [Advice()]))
    second = question(core)
    assert (first.nodes, second.nodes) == (["a"], ["b"])
    core.apply(Consulted(second, [Advice()]))
    assert core.bindings() == {"p": "b"}


def test_pods_that_change_or_go_while_they_wait_do_not_hold_up_the_line():
    core = Core(o.node("n"), *[o.pod(name) for name in "pqr"], extenders=FILTER)
    asked = question(core)
    core.edit("Pod", "p", metadata={"annotations": {"a": "b"}})
    assert core.run() == []
    core.delete("Pod", "p")
    core.delete("Pod", "q")
    core.apply(Consulted(asked, [Advice()]))
    assert [each.pod.name for each in converse(core, admitting("n"))[0]] == ["r"]


def test_the_best_nodes_are_sent_first_and_the_rest_if_those_are_all_refused():
    core = Core(
        *[o.node(f"n{i}", "99") for i in range(500)], o.node("worst", "1"), o.pod("p"), extenders=FILTER
    )
    (bound,), questions = converse(core, admitting("worst"))
    assert (bound.node, questions) == ("worst", 2)


def test_a_gang_keeps_to_the_nodes_that_are_admitted():
    nodes = [o.node(name, "2") for name in "abc"]
    done, questions = converse(Core(*nodes, *o.gang("g", 4), extenders=FILTER), admitting("a", "c"))
    assert (sorted(each.node for each in done), questions) == (["a", "a", "c", "c"], 1)
    assert converse(Core(*nodes, *o.gang("g", 4), extenders=FILTER), admitting("a")) == ([], 1)


def test_a_queue_evicts_only_where_its_victims_are_approved():
    def only_b(asked):
        return Advice(
            victims={n: [each.uid for each in pods] for n, pods in asked.victims.items() if n == "b"}
        )

    running = [q.pod(f"on-{node}", "a", nodeName=node, priority=rank) for rank, node in enumerate("ab")]
    objects = o.node("a", "1"), o.node("b", "1"), *running, q.pod("p", "a", priority=9)
    (eviction,), _ = converse(Core(*objects, queues=q.tree(q.queue("a")), extenders=PREEMPT), only_b)
    assert [each.name for each in eviction.victims] == ["on-b"]
    assert converse(Core(*objects, extenders=PREEMPT), lambda _: Advice()) == ([], 1)


def test_a_pod_that_an_extender_refused_is_asked_about_again_within_a_minute():
    core = Core(o.node("n"), o.pod("p"), *o.gang("g", 2), extenders=FILTER)
    assert converse(core, admitting()) == ([], 2)
    core.now += 60
    assert len(converse(core, admitting("n"))[0]) == 3


def test_a_gang_is_not_placed_on_a_resource_that_only_an_extender_counts():
    managed = {"managedResources": [{"name": o.GPU, "ignoredByScheduler": True}]}
    core = Core(o.node("n"), *o.gang("g", 2, extra={o.GPU: "1"}), extenders=[FILTER[0] | managed])
    core.add(o.pod("single", extra={o.GPU: "1"}))
    assert [each.pod.name for each in converse(core, admitting("n"))[0]] == ["single"]
    assert core.reasons["g-0"] == "Unsupported"
