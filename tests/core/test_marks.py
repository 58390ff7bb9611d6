"""Marks for autoscalers go in the order in which pods would be scheduled."""

from collections import Counter

from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core


def marked(core, *pods):
    core.add(*pods)
    core.settle()
    return core.marked()


def test_a_pod_of_higher_priority_takes_the_last_mark_and_gives_it_back():
    core = Core(queues=q.tree(q.queue("a", most=2)))
    assert marked(core, *q.pods("a", 3)) == {"a0", "a1"}
    assert marked(core, q.pod("urgent", "a", priority=1)) == {"a0", "urgent"}
    assert core.reasons["a1"] == "WaitingForQuota"
    core.delete("Pod", "urgent")
    assert marked(core) == {"a0", "a1"}


def test_none_is_taken_unless_that_is_enough():
    core = Core(queues=q.tree(q.queue("a", most=3)))
    marked(core, q.pod("high", "a", "2", priority=9), q.pod("low", "a"))
    assert marked(core, q.pod("middle", "a", "2", priority=1)) == {"high", "low"}


def test_a_gang_takes_as_many_as_it_needs():
    core = Core(queues=q.tree(q.queue("a", most=3)))
    marked(core, *q.pods("a", 3))
    gang = o.pod_group("g", 2), *q.pods("a", 2, prefix="g", labels={o.GANG: "g"}, priority=1)
    assert marked(core, *gang) == {"a0", "g0", "g1"}


def test_siblings_share_their_parents_marks_as_they_would_its_quota():
    core = Core(queues=q.tree(q.queue("p", q.queue("a"), q.queue("b"), q.queue("c", guaranteed=3), most=6)))
    marked(core, *q.pods("p.a", 9, prefix="a"))
    assert Counter(name[0] for name in marked(core, *q.pods("p.b", 9, prefix="b"))) == {"a": 3, "b": 3}
    assert Counter(name[0] for name in marked(core, *q.pods("p.c", 3, prefix="c")))["c"] == 3


def test_a_limit_on_applications_marks_the_first_in_turn():
    core = Core(queues=q.tree(q.queue("a", maxapplications=1)))
    marked(core, *q.pods("a", 2, app="early"))
    assert marked(core, q.pod("urgent", "a", app="late", priority=1)) == {"urgent"}
