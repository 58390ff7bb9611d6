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
    assert core.gangs.placeholders.all == {}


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
    assert not core.gangs.registry.gangs
    assert not core.ledger.applications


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


def test_a_member_that_fits_nowhere_does_not_hold_up_those_whose_room_is_held():
    core = Core(o.node("n", "8"), q.driver(), queues=OPEN)
    core.settle()
    core.add(q.task("odd", "spark", "executor", "2", nodeSelector={"no": "such"}), *q.executors(2))
    core.settle()
    assert core.bound().keys() == {"spark-driver", "spark-exec0", "spark-exec1"}
    assert len(core.gangs.placeholders.all) == 1


def test_after_a_restart_a_member_does_not_wait_for_placeholders_of_members_that_have_finished():
    core = Core(o.node("n", "8"), q.driver(nodeName="n"), q.pod("rival", "b", "6", nodeName="n"), queues=OPEN)
    core.add(*q.executors(1))
    assert core.bindings() == {}
    core.delete("Pod", "rival")
    core.add(q.pod("smaller", "b", "4", nodeName="n"))
    assert core.bindings() == {"spark-exec0": "n"}


def test_a_description_is_corrected_by_its_author_alone_and_only_until_a_member_runs():
    core = Core(o.node("n", "8"), q.driver(executors=30), queues=OPEN)
    core.add(q.task("other", "spark", "executor", "2", [q.group("executor", 1, "2")]))
    assert core.bindings() == {}
    core.add(q.driver(executors=2))
    assert core.bindings().keys() == {"spark-driver", "other"}
    core.add(q.driver(executors=30, nodeName="n"))
    core.settle()
    assert len(core.gangs.placeholders.all) == 1


def test_an_application_that_is_submitted_again_while_its_old_pods_leave_has_its_new_description():
    core = Core(o.node("n", "7"), q.driver(), *q.executors(3), queues=OPEN)
    core.settle()
    core.edit("Pod", "spark-exec0", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    for name in ("spark-driver", "spark-exec1", "spark-exec2"):
        core.delete("Pod", name)
    core.settle()
    core.add(q.driver(executors=30))
    assert (core.bindings(), core.demands[KEY]) == ({}, {"executor": 30})


def test_a_hard_gang_does_not_time_out_while_its_victims_leave():
    tree = q.tree(q.queue("a", guaranteed=8, properties={"preemption.delay": "10s"}), q.queue("b"))
    core = Core(o.node("n", "8"), q.pod("victim", "b", "6", nodeName="n"), queues=tree)
    core.add(q.driver(parameters="placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard"))
    core.run()
    core.now += 11
    assert core.evictions() == {"spark-driver": ["victim"]}
    core.now += 25
    core.run()
    core.finish_eviction("spark-driver", "victim")
    assert (core.bindings(), core.failed) == ({"spark-driver": "n"}, {})


@pytest.mark.parametrize(("most", "freed_later"), [(4, False), (6, True)])
def test_a_surplus_member_that_fits_nowhere_keeps_no_quota_from_one_that_fits(most, freed_later):
    groups = [q.group("head", 1), q.group("gpu", 0), q.group("cpu", 0)]
    core = Core(
        o.node("n", "32"), q.task("head", "ray", "head", "1", groups), queues=q.tree(q.queue("a", most=most))
    )
    core.add(*[q.pod("other", "a", "3")] * freed_later)
    core.settle()
    core.add(q.task("gpu", "ray", "gpu", "1", extra={o.GPU: "1"}), q.task("cpu", "ray", "cpu", "3"))
    if freed_later:
        assert (core.bindings(), core.marked()) == ({}, {"gpu"})
        core.delete("Pod", "other")
    assert core.bindings() == {"cpu": "n"}
