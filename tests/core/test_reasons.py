import pytest

from berth.engine.reasons import Failed, HeldByQuota, NoNodeFits, NoQueue, StoredReason
from berth.model.api import Condition
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core


def stored(reason):
    return StoredReason.of(
        Condition("PodScheduled", "False", reason=reason.condition, message=reason.message)
    )


def test_a_reservation_is_read_back_from_the_condition_that_tells_of_it():
    core = Core(o.node("a"), o.pod("small", nodeName="a"), *o.gang("v1.2", 2, "2"))
    core.wait(301)
    core.add(o.pod("late"))
    core.run()
    reason = core.view.waiting("late").reason
    assert isinstance(reason, NoNodeFits)
    assert (reason.reserved_for, reason.nodes.counts["Insufficient cpu"]) == ("gang default/v1.2", 1)
    assert stored(reason) == StoredReason(False, False, reserved_for="gang default/v1.2", is_reserved=False)


@pytest.mark.parametrize(("leaf", "kind"), [("a", HeldByQuota), ("absent", NoQueue)])
def test_a_wait_for_quota_is_read_back(leaf, kind):
    core = Core(o.node("a"), q.pod("p", leaf, "2"), queues=q.tree(q.queue("a", most=1)))
    core.run()
    reason = core.view.waiting("p").reason
    assert isinstance(reason, kind)
    assert (reason.message, stored(reason).held_by_quota) == (core.messages["p"], True)


def test_an_error_is_read_back():
    assert stored(Failed("denied")) == StoredReason(
        failed=True, held_by_quota=False, reserved_for="", is_reserved=False
    )
