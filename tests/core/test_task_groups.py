"""Gangs that hold room for members not yet created."""

import pytest

from berth.engine.changes import BindFailed, Listed
from berth.model import api
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

OPEN, KEY = q.tree(q.queue("a"), q.queue("b")), "default/app:spark"


@pytest.mark.parametrize("queues", [OPEN, None])
def test_room_is_held_until_the_members_come(queues):
    core = Core(o.node("n", "8"), q.driver(), q.pod("rival", "b", "2"), queues=queues)
    core.settle()
    core.apply(Listed(api.Pod, {"spark-driver", "rival"}))
    assert (core.wait(800), core.bound()) == ([], {"spark-driver": "n"})
    for executor in q.executors(3):
        core.add(executor)
        assert core.bindings().keys() == {executor["metadata"]["name"]}
    assert core.scheduler.gangs.placeholders.all == {}


def test_quota_is_held_too_and_a_member_needs_none_beyond_its_placeholders():
    core = Core(o.node("n", "99"), q.driver(), q.pod("rival", "a"), queues=q.tree(q.queue("a", most=7)))
    assert core.bindings().keys() == {"spark-driver"}
    core.add(*q.executors(4))
    assert len(core.bindings()) == 3
    assert core.reasons["rival"] == core.reasons["spark-exec3"] == "WaitingForQuota"


def test_a_member_that_waits_for_its_claim_keeps_its_room():
    volume = {"name": "v", "persistentVolumeClaim": {"claimName": "late"}}
    core = Core(o.node("n", "3"), q.driver(executors=1), q.pod("rival", "b", "2"), queues=OPEN)
    core.settle()
    core.add(*q.executors(1, volumes=[volume]))
    assert core.bindings() == {}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    core.add(o.manifest("v1", "PersistentVolume", "disk", spec={}))
    core.add(
        o.manifest("v1", "PersistentVolumeClaim", "late", "default", None, bound, spec={"volumeName": "disk"})
    )
    assert core.bindings() == {"spark-exec0": "n"}


def test_every_missing_member_is_shown_while_the_gang_does_not_fit():
    core = Core(o.node("n"), q.driver(), queues=OPEN)
    assert (core.bindings(), core.marked(), core.demands) == ({}, {"spark-driver"}, {KEY: {"executor": 3}})
    core.add(*q.executors(1))
    assert (core.bindings(), core.demands) == ({}, {KEY: {"executor": 2}})
    core.add(o.node("m"))
    assert (len(core.bindings()), core.demands) == (2, {KEY: {}})


def test_demand_is_withdrawn_when_quota_runs_out_or_the_gang_goes():
    core = Core(q.driver(), queues=q.tree(q.queue("a", most=7)))
    for change, shown in (
        (lambda: None, {"executor": 3}),
        (lambda: core.add(q.pod("p", "a", nodeName="x")), {}),
        (lambda: core.delete("Pod", "p"), {"executor": 3}),
        (lambda: core.delete("Pod", "spark-driver"), {}),
    ):
        change()
        core.run()
        assert core.demands[KEY] == shown
    assert not core.scheduler.gangs.roster.gangs
    assert not core.scheduler.quotas.ledger.applications


def test_surplus_of_one_group_does_not_stand_in_for_another():
    groups = [q.group("head", 1, "4"), q.group("worker", 1), q.group("idle", 0)]
    workers = [q.task(f"w{index}", "ray", "worker", "1", groups) for index in range(3)]
    core = Core(o.node("n"), *workers, queues=OPEN)
    assert core.bindings() == {}
    core.add(o.node("m"))
    assert len(core.bindings()) == 3


def test_held_room_is_given_up_at_the_timeout_in_either_style():
    for style in ("Soft", "Hard"):
        driver = q.driver(parameters=f"placeholderTimeoutInSeconds=60 gangSchedulingStyle={style}")
        core = Core(o.node("n", "7"), driver, q.pod("rival", "b", "2"), queues=OPEN)
        core.wait(59)
        assert not core.bound("rival")
        core.wait(2)
        assert (len(core.bound()), core.failed) == (2, {})


def test_a_gang_that_finds_no_room_goes_on_alone_if_soft_and_fails_if_hard():
    soft = Core(o.node("n"), q.driver(), queues=OPEN)
    hard = Core(o.node("n"), q.driver(parameters="gangSchedulingStyle=Hard"), queues=OPEN)
    for core in (soft, hard):
        core.wait(899)
        assert not core.bound()
        assert not core.failed
        core.wait(2)
        assert core.demands == {KEY: {}}
    assert (soft.bound(), soft.failed) == ({"spark-driver": "n"}, {})
    assert (hard.bound(), hard.failed) == ({}, {"spark-driver": "ResourceReservationTimeout"})


def test_the_clock_runs_only_once_some_member_would_fit_and_quota_allows_the_gang():
    driver = q.driver(parameters="gangSchedulingStyle=Hard placeholderTimeoutInSeconds=10")
    held = Core(o.node("n"), driver, queues=q.tree(q.queue("a", most=2)))
    full = Core(o.node("n"), *q.pods("b", 4, nodeName="n"), driver, queues=OPEN)
    for core in (held, full):
        core.wait(100)
        assert not core.failed
    full.delete("Pod", "b0")
    full.wait(11)
    assert full.failed


@pytest.mark.parametrize(("started", "holds"), [("00:10:00", True), ("00:01:00", False)])
def test_holds_are_rebuilt_after_a_restart_before_rivals_until_the_timeout(started, holds):
    driver = q.driver(nodeName="n") | {"status": {"startTime": f"1970-01-01T{started}Z"}}
    rival = q.pod("rival", "b", "2", priority=9, preemptionPolicy="Never")
    core = Core(o.node("n", "8"), rival, *q.executors(1, nodeName="n"), driver, queues=OPEN)
    assert core.bindings() == ({} if holds else {"rival": "n"})


def test_room_on_a_lost_node_is_held_elsewhere():
    core = Core(o.node("n", "1"), o.node("m", "6"), q.driver(nodeName="n"), queues=OPEN)
    core.settle()
    core.delete("Node", "m")
    core.run()
    assert core.demands == {KEY: {"executor": 3}}
    core.add(q.pod("rival", "b", "2"), o.node("new", "6"))
    assert (core.bindings(), core.demands) == ({}, {KEY: {}})


def test_members_that_have_come_and_gone_get_no_new_placeholders():
    core = Core(o.node("n", "7"), q.driver(), *q.executors(2), q.pod("rival", "b", "2"), queues=OPEN)
    core.settle()
    core.delete("Pod", "spark-exec0")
    assert core.bindings() == {"rival": "n"}


def test_a_member_whose_binding_fails_is_tried_again_with_the_rest_still_held():
    core = Core(o.node("n", "7"), q.driver(), queues=OPEN)
    core.run()
    for _ in range(4):
        core.apply(BindFailed("spark-driver", "denied"))
    core.add(q.pod("rival", "b", "2"))
    core.wait(20)
    assert core.bound() == {"spark-driver": "n"}


def test_an_evicted_gang_goes_whole_with_its_placeholders_and_comes_back_whole():
    core = Core(o.node("n", "7"), q.driver(), *q.executors(1), queues=OPEN)
    core.settle()
    core.add(q.pod("high", "b", "2", priority=1))
    assert (core.settle(), list(core.cluster.placed)) == (["spark-driver", "spark-exec0"], ["high"])
    core.add(q.driver())
    assert (core.bindings(), core.demands[KEY]) == ({}, {"executor": 3})


def test_a_gang_takes_back_room_for_members_not_yet_created():
    tree = q.tree(q.queue("a", guaranteed=7), q.queue("b"))
    core = Core(o.node("n", "8"), *q.pods("b", 8, nodeName="n"), q.driver(), queues=tree)
    assert (len(core.wait(31)), core.bound("spark"), core.demands[KEY]) == (7, {"spark-driver": "n"}, {})


@pytest.mark.parametrize(
    ("notes", "cause"),
    [
        ({"task-groups": "[{"}, "task-groups: Input data was truncated"),
        ({"task-groups": '[{"name": "x", "minMember": "2"}]'}, "Expected `int`, got `str`"),
        ({"task-groups": '[{"name": "x", "minMember": 1000000000}]'}, "limit of 20,000 members"),
        (
            {"task-groups": '[{"name": "x", "minMember": 1, "minResource": {"cpu": "lots"}}]'},
            "not a quantity",
        ),
        ({"schedulingPolicyParameters": "gangSchedulingStyle=Firm"}, "'Firm' is not one of soft, hard"),
    ],
)
def test_a_bad_description_stops_only_its_own_gang_until_it_is_put_right(notes, cause):
    bad = q.driver()
    bad["metadata"]["annotations"] |= {q.Y + key: value for key, value in notes.items()}
    core = Core(o.node("n", "8"), bad, q.pod("other", "a"), queues=OPEN)
    core.wait(2)
    assert (core.bound().keys(), core.reasons) == ({"other"}, {"spark-driver": "WaitingForGang"})
    assert cause in core.messages["spark-driver"]
    core.add(q.driver())
    assert core.bindings() == {"spark-driver": "n"}


def test_another_schedulers_task_groups_hold_nothing():
    core = Core(o.node("n"), q.driver(nodeName="n", schedulerName="yunikorn"), o.pod("p", "3"))
    assert core.bindings() == {"p": "n"}
