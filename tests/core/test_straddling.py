"""Gangs that are partly within their queue's guarantee."""

import pytest

from berth.framework.policy import Policy
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

NODE, ON = o.node("n", "8"), {"nodeName": "n"}
STRADDLING = "berth.reclaim.straddling"


def gang(name, size, leaf="b", minimum=None, day=1, **fields):
    pods = q.pods(leaf, size, prefix=name, labels={o.GANG: name}, **fields)
    status = {"status": {"startTime": f"1970-01-01T00:0{day}:00Z"}} if "nodeName" in fields else {}
    return [o.pod_group(name, minimum or size), *[pod | status for pod in pods]]


def cluster(*objects, a=4, b=4, said=None, by_default=True):
    root = {"properties": {} if said is None else {STRADDLING: said}}
    tree = q.tree(q.queue("a", guaranteed=a), q.queue("b", guaranteed=b), root=root)
    return Core(NODE, *objects, queues=tree, policy=Policy(reclaim_straddling=by_default))


@pytest.mark.parametrize(
    ("said", "by_default", "victims"), [(None, False, 0), (None, True, 8), (True, False, 8), (False, True, 0)]
)
def test_it_is_taken_whole_if_the_property_or_the_policy_says_so(said, by_default, victims):
    core = cluster(*gang("g", 8, **ON), q.pod("owner", "a"), said=said, by_default=by_default)
    assert (core.wait(29), len(core.wait(100))) == ([], victims)


def test_it_is_the_last_choice():
    core = cluster(*gang("g", 6, **ON), *q.pods("b", 2, **ON), q.pod("owner", "a", "2"))
    assert core.wait(100) == ["b0", "b1"]


def test_it_is_not_taken_for_priority_or_for_a_queue_that_would_borrow():
    assert cluster(*gang("g", 8, **ON), q.pod("large", "a", "5", priority=9)).wait(100) == []


def test_a_gang_within_the_guarantee_is_never_taken():
    gangs = *gang("old", 3, **ON), *gang("new", 4, day=2, **ON)
    assert cluster(*gangs, q.pod("owner", "a", "4"), b=5).wait(100) == ["new0", "new1", "new2", "new3"]
    assert cluster(*gangs, q.pod("owner", "a", "6"), a=6, b=5).wait(100) == []


def test_nor_is_a_gang_whose_minimum_is_within_it():
    assert cluster(*gang("g", 8, minimum=4, **ON), q.pod("owner", "a", "5"), a=5).wait(100) == []


def test_two_queues_do_not_evict_each_other_in_turns():
    core = cluster(*gang("g", 6, **ON), *gang("h", 4, "a"))
    assert len(core.wait(100)) == 6
    core.add(*gang("g", 6), *gang("i", 4, "a"))
    assert (core.wait(3000), len(core.bound("h"))) == ([], 4)
