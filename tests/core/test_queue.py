import pytest

from berth.engine.actions import Report, SkipDeleting
from berth.engine.changes import BindFailed, Listed
from berth.engine.queue.queued_unit import SubQueue
from berth.model import api
from berth.plugins.node_ports import NodePorts
from tests.support import objects as o
from tests.support.core import Core

PORT = [o.container(ports=[{"containerPort": 80, "hostPort": 80}])]
X = {"app": "x"}


def test_higher_priority_goes_first_and_then_older_pods():
    pods = [o.pod("new"), o.pod("urgent", priority=5), o.pod("old")]
    pods[2]["metadata"]["creationTimestamp"] = "1970-01-01T00:00:01Z"
    assert list(Core(o.node("n"), *pods).bindings()) == ["urgent", "old", "new"]


def test_a_gated_pod_waits_untried_until_its_last_gate_is_removed():
    core = Core(o.node("n"), o.pod("p", schedulingGates=[{"name": "a"}, {"name": "b"}]))
    core.edit("Pod", "p", spec={"schedulingGates": [{"name": "a"}]})
    assert core.run() == []
    assert core.pending.queue.sizes[SubQueue.GATED] == 1
    core.edit("Pod", "p", spec={"schedulingGates": []})
    assert core.bindings() == {"p": "n"}


def test_another_schedulers_pod_is_left_alone_but_counted_once_bound():
    core = Core(o.node("n", "1"), o.pod("theirs", schedulerName="other"))
    assert core.run() == []
    core.edit("Pod", "theirs", spec={"nodeName": "n"})
    assert core.feasible(o.pod("p")) == set()


def test_a_pod_that_is_being_deleted_is_skipped():
    core = Core(o.node("n"), o.pod("p"))
    core.edit("Pod", "p", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    assert [type(action) for action in core.run()] == [SkipDeleting]


HELPFUL = {
    "a pod leaves": ([o.pod("a", "4", nodeName="n"), o.pod("p")], lambda c: c.delete("Pod", "a")),
    "a pod finishes": (
        [o.pod("a", "4", nodeName="n"), o.pod("p")],
        lambda c: c.edit("Pod", "a", status={"phase": "Succeeded"}),
    ),
    "a pod shrinks": (
        [o.pod("a", "4", nodeName="n"), o.pod("p")],
        lambda c: c.add(o.pod("a", "3", nodeName="n")),
    ),
    "a port is freed": (
        [o.pod("a", containers=PORT, nodeName="n"), o.pod("p", containers=PORT)],
        lambda c: c.delete("Pod", "a"),
    ),
    "a node grows": ([o.pod("p", "5")], lambda c: c.add(o.node("n", "5"))),
    "a node is added": ([o.pod("p", "5")], lambda c: c.add(o.node("big", "5"))),
    "a cordon is lifted": ([o.node("n", unschedulable=True), o.pod("p")], lambda c: c.add(o.node("n"))),
    "a taint is removed": ([o.node("n", taints=[o.taint("t")]), o.pod("p")], lambda c: c.add(o.node("n"))),
    "a toleration is added": (
        [o.node("n", taints=[o.taint("t")]), o.pod("p")],
        lambda c: c.edit("Pod", "p", spec={"tolerations": [{"operator": "Exists"}]}),
    ),
    "a node is labelled": ([o.pod("p", nodeSelector=X)], lambda c: c.add(o.node("n", labels=X))),
    "a partner arrives": (
        [o.pod("p", affinity=o.near(o.term(o.HOST, **X)))],
        lambda c: c.add(o.pod("a", labels=X, nodeName="n")),
    ),
    "a repelling pod leaves": (
        [o.pod("a", nodeName="n", affinity=o.apart(o.term(o.HOST, **X))), o.pod("p", labels=X)],
        lambda c: c.delete("Pod", "a"),
    ),
    "the pod loses the label that repels it": (
        [o.pod("a", nodeName="n", affinity=o.apart(o.term(o.HOST, **X))), o.pod("p", labels=X)],
        lambda c: c.edit("Pod", "p", metadata={"labels": {}}),
    ),
    "an empty domain goes": (
        [
            o.node("full", "0"),
            o.pod("a", labels=X, nodeName="n"),
            o.pod("p", labels=X, topologySpreadConstraints=o.spread(o.HOST, **X)),
        ],
        lambda c: c.delete("Node", "full"),
    ),
}


@pytest.mark.parametrize(("objects", "change"), HELPFUL.values(), ids=HELPFUL)
def test_a_waiting_pod_is_woken_when(objects, change):
    core = Core(o.node("n"), *objects)
    assert core.bindings() == {}
    change(core)
    assert list(core.bindings()) == ["p"]


def test_changes_that_cannot_help_cause_no_attempt():
    core = Core(o.node("n"), o.pod("a", "3", nodeName="n"), o.pod("b", "1", nodeName="n"), o.pod("p", "2"))
    core.run()
    core.add(o.node("n", labels=X), o.node("tiny", "1"), o.service("s", **X), o.namespace("other"))
    core.delete("Pod", "b")
    core.edit("Pod", "p", metadata={"labels": X})
    core.now += 100
    assert core.run() == []


def test_one_freed_slot_costs_two_attempts_however_many_pods_wait():
    core = Core(o.node("n", "1"), o.pod("a", nodeName="n"), *(o.pod(f"p{i}") for i in range(800)))
    core.run()
    core.attempts = 0
    core.delete("Pod", "a")
    assert core.bindings() == {"p0": "n"}
    assert core.attempts == 2
    core.delete("Pod", "p0")
    assert core.bindings() == {"p1": "n"}


def test_every_alike_pod_hears_when_the_reason_changes():
    core = Core(o.node("n", "1", taints=[o.taint("t")]), o.pod("p0", "2"), o.pod("p1", "2"))
    core.run()
    core.add(o.node("n", "1"))
    core.run()
    assert all("1 Insufficient cpu" in message for message in core.messages.values())


def test_a_failed_binding_frees_its_room_and_backs_off_for_longer_each_time():
    core = Core(o.node("n", "1"), o.pod("p"))
    for wait in (1, 2, 4, 8, 10, 10):
        assert core.bindings() == {"p": "n"}
        (report,) = core.apply(BindFailed("p", "denied"))
        assert (report.reason, report.message) == (
            "SchedulerError",
            'running Bind plugin "DefaultBinder": denied',
        )
        assert core.feasible(o.pod("other")) == {"n"}
        assert core.scheduler.next_due() == core.now + wait
        core.now += wait - 0.5
        assert core.run() == []
        core.now += 0.5


def test_a_late_failure_does_not_unplace_a_pod_that_was_seen_bound():
    core = Core(o.node("n", "1"), o.pod("p"))
    core.run()
    core.edit("Pod", "p", spec={"nodeName": "n"})
    assert core.apply(BindFailed("p", "timeout")) == []
    assert core.feasible(o.pod("other")) == set()


def test_a_pod_that_another_scheduler_binds_elsewhere_moves_there():
    core = Core(o.node("a", "1"), o.pod("p"))
    core.run()
    core.add(o.node("b", "1"), o.pod("p", nodeName="b"))
    assert core.feasible(o.pod("other")) == {"a"}


def test_usage_outlives_the_node_object():
    core = Core(o.node("n", "1"), o.pod("a", nodeName="n"))
    core.delete("Node", "n")
    core.add(o.node("other", "1"), o.node("n", "1"))
    assert core.feasible(o.pod("p")) == {"other"}


def test_a_new_list_replaces_a_pod_of_the_same_name_by_uid():
    core = Core(o.node("n", "1"), o.pod("p", nodeName="n"))
    replacement = o.pod("p")
    replacement["metadata"]["uid"] = "second"
    core.add(replacement)
    core.apply(Listed(api.Pod, {"second"}))
    assert core.bindings() == {"p": "n"}


def test_a_report_that_the_pod_already_shows_needs_no_write():
    first = Core(o.node("n"), o.pod("p", "9"))
    (report,) = first.run()
    assert report.changed
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": report.reason,
        "message": report.message,
    }
    (again,) = Core(o.node("n"), o.pod("p", "9") | {"status": {"conditions": [condition]}}).run()
    assert not again.changed


def test_a_fault_in_one_decision_is_that_pods_error(monkeypatch):
    monkeypatch.setattr(NodePorts, "filters", lambda self, pod, cluster: [1 // 0] if pod.ports else [])
    core = Core(o.node("n"), o.pod("bad", containers=PORT), o.pod("good"))
    decision = core.scheduler.step(core.now)
    assert isinstance(decision.fault, ZeroDivisionError)
    assert [each.reason for each in decision.actions if isinstance(each, Report)] == ["SchedulerError"]
    assert core.bindings() == {"good": "n"}


def test_an_empty_cluster_is_said_to_be_empty_only_while_it_is():
    core = Core(o.pod("p", "9"))
    core.run()
    assert core.messages["p"] == "no nodes available to schedule pods"
    core.add(o.node("n"))
    core.run()
    assert core.messages["p"].startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_room_freed_outside_a_pods_pool_is_offered_to_it_only_once_the_node_joins_the_pool():
    picky = o.pod("picky", nodeSelector={"pool": "a"})
    core = Core(o.node("in", "1", labels={"pool": "a"}), o.node("out", "1"), picky)
    core.add(o.pod("x", nodeName="in"), o.pod("y", nodeName="out"))
    core.run()
    core.attempts = 0
    core.delete("Pod", "y")
    assert (core.bindings(), core.attempts) == ({}, 0)
    core.add(o.node("out", "1", labels={"pool": "a"}))
    assert core.bindings() == {"picky": "out"}


def test_room_that_was_freed_while_its_node_was_tainted_is_found_when_the_taint_goes():
    core = Core(o.node("n", "1"), o.node("far", taints=[o.taint("x")]), o.pod("x", nodeName="n"), o.pod("p"))
    core.run()
    core.add(o.node("n", "1", taints=[o.taint("y")]))
    core.delete("Pod", "x")
    assert core.bindings() == {}
    core.add(o.node("n", "1"))
    assert core.bindings() == {"p": "n"}


def test_a_nominee_whose_victims_have_gone_is_bound_before_others_are_tried():
    core = Core(o.node("n", "1"), o.node("m", "500m"), o.pod("low", nodeName="n"), o.pod("first", priority=9))
    core.run()
    core.add(o.pod("later", "100m", priority=9))
    core.finish_eviction("first", "low")
    assert list(core.bindings()) == ["first", "later"]


def test_equally_good_nodes_are_all_chosen_in_time_as_pods_come_and_go():
    core, chosen = Core(*[o.node(f"n{index}") for index in range(4)]), set()
    for index in range(40):
        core.add(o.pod(f"p{index}"))
        chosen |= set(core.bindings().values())
        core.delete("Pod", f"p{index}")
    assert len(chosen) == 4
