"""Pods that are placed but wait for their volumes: nominated from 1.35, and spared deletion from 1.36."""

import pytest

from berth.engine.actions import Bind, Evict, Nominate, Prepare, Report
from berth.engine.changes import BindFailed, Prepared
from berth.model.features import Features
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core


def provisioning(minor, *pods):
    objects = o.node("a", "2"), c.storage_class("s"), c.volume_claim("data", "s")
    return Core(*objects, *(pods or [c.mounting("p", "data", cpu="2")]), features=Features.of(minor))


def written(core, actions):
    (prepare,) = [each for each in actions if isinstance(each, Prepare)]
    core.edit("PersistentVolumeClaim", "data", metadata={"annotations": {c.SELECTED_NODE: "a"}})
    return core.apply(Prepared(prepare))


def nominated(actions):
    return {each.pod.name: each.node for each in actions if isinstance(each, Nominate)}


@pytest.mark.parametrize(("minor", "shown"), [(34, {}), (35, {"p": "a"})])
def test_only_a_pod_that_must_wait_is_nominated(minor, shown):
    core = provisioning(minor, c.mounting("p", "data"), o.pod("plain"))
    assert nominated(core.run()) == shown


def test_members_that_wait_for_another_are_nominated_too():
    first = c.mounting("first", "data", labels={o.GANG: "g"})
    core = provisioning(35, o.pod_group("g", 2), first, o.member("g", "second"))
    assert nominated(core.run()) == {"first": "a", "second": "a"}


def test_a_failure_clears_the_nomination_and_its_late_echo_holds_no_room():
    core = provisioning(35)
    written(core, core.run())
    (report,) = core.edit("PersistentVolumeClaim", "data", metadata={"annotations": {}})
    assert (report.nominated_node, report.changed) == ("", True)
    core.edit("Pod", "p", status={"nominatedNodeName": "a"})
    core.add(o.pod("q", "2"))
    assert core.bindings() == {"q": "a"}


def test_until_1_36_a_victim_that_waits_for_its_volume_is_deleted():
    core = provisioning(35)
    written(core, core.run())
    core.add(o.pod("urgent", "2", priority=9))
    assert core.evictions() == {"urgent": ["p"]}


@pytest.mark.parametrize("in_flight", [False, True])
def test_from_1_36_it_goes_back_to_the_queue_once_its_writes_have_ended(in_flight):
    core = provisioning(36)
    first = core.run()
    actions = [] if in_flight else written(core, first)
    core.add(o.pod("urgent", "2", priority=9))
    actions += core.run()
    if in_flight:
        assert core.cluster.placed.keys() == {"p"}
        actions += written(core, first) + core.run()
    told = [each.message for each in actions if isinstance(each, Report) and each.pod.name == "p"]
    assert told == ["preempted by default/urgent before it was bound"]
    assert not any(isinstance(each, Evict) for each in actions)
    assert (core.wait(30), core.cluster.placed.keys(), core.cluster.evicting) == ([], {"urgent"}, set())


def test_a_victim_whose_binding_may_have_landed_is_deleted():
    core = Core(o.node("a", "2"), *o.gang("g", 2), features=Features.of(36))
    assert len([each for each in core.run() if isinstance(each, Bind)]) == 2
    core.apply(BindFailed("g-0", "refused"))
    core.add(o.pod("urgent", "2", priority=9))
    assert core.evictions() == {"urgent": ["g-0", "g-1"]}
