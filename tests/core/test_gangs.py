import pytest

from berth.dialects.coscheduling import PodGroup
from berth.engine.actions import Bind, Prepare, Report
from berth.engine.changes import BindFailed, Listed, Prepared
from berth.model.gangs import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core
from tests.support.formats import writes


def nodes(*cpus):
    return [o.node(f"n{index}", cpu) for index, cpu in enumerate(cpus)]


def finished(pod, phase):
    return {**pod, "kind": "FinishedMember", "status": {"phase": phase}}


def test_a_gang_that_does_not_fit_marks_every_member_and_rests():
    core = Core(*nodes("6", "2", "2"), *o.gang("g", 2, "4"))
    assert core.bindings() == {}
    assert core.reasons == {"g-0": "Unschedulable", "g-1": "Unschedulable"}
    assert set(core.messages.values()) == {
        "gang default/g: 1 of 2 members fit. For the rest, 0/3 nodes are available: 3 Insufficient cpu."
    }
    core.add(o.pod("lone", "5"), o.node("tiny", "1"))
    assert core.bindings() == {"lone": "n0"}
    assert core.attempts == 2
    core.add(o.node("large", "8"))
    assert core.bindings() == {"g-0": "large", "g-1": "large"}


def test_members_say_what_they_wait_for_and_gather_no_backoff():
    first, second = o.members("g", 2)
    core = Core(*nodes("4"), first)
    core.apply(Listed(PodGroup, set(), "the cluster does not serve podgroups"))
    core.wait(2)
    assert core.messages["g-0"].endswith("waiting for its PodGroup: the cluster does not serve podgroups")
    core.apply(Listed(PodGroup, set()))
    core.wait(2)
    assert core.messages["g-0"].endswith("waiting for its PodGroup: it does not exist")
    core.add(o.pod_group("g", 2), {**second, "spec": {**second["spec"], "schedulingGates": [{"name": "x"}]}})
    core.wait(600)
    assert "waiting until 2 of its pods exist" in core.messages["g-0"]
    assert (core.reasons["g-0"], core.attempts) == ("WaitingForGang", 0)
    core.add(second)
    assert len(core.bindings()) == 2


def test_members_beyond_the_minimum_go_one_by_one():
    core = Core(*nodes("3"), o.pod_group("g", 2), *o.members("g", 5))
    core.settle()
    assert len(core.bound()) == 3
    assert core.messages["g-4"].startswith("gang default/g: its minimum runs. For more, 0/1 nodes")
    core.add(o.node("another", "1"))
    assert core.bindings() == {"g-3": "another"}


@pytest.mark.parametrize("seed", range(5))
def test_members_fit_although_the_best_node_for_each_would_strand_the_rest(seed):
    pods = [o.member("g", f"g-{index}", cpu) for index, cpu in enumerate("223344")]
    assert len(Core(*nodes("6", "6", "6"), o.pod_group("g", 6), *pods, seed=seed).bindings()) == 6


def test_a_member_may_need_one_that_is_listed_after_it():
    worker = o.member("g", "worker", "3", affinity=o.near(o.term(o.HOST, role="head")))
    head = o.member("g", "head", "1", labels={"role": "head"}, nodeSelector={"kind": "any"})
    small, large = (o.node(name, cpu, labels={"kind": "any"}) for name, cpu in (("a", "3"), ("b", "4")))
    assert Core(small, large, o.pod_group("g", 2), worker, head).bindings() == {"worker": "b", "head": "b"}


def test_min_resources_must_be_free_before_a_gang_starts():
    core = Core(*nodes("4"), o.pod_group("g", 1, minResources={"cpu": "6"}), *o.members("g", 1))
    assert core.bindings() == {}
    assert "minResources asks for 6000m of cpu and the cluster has 4000m free" in core.messages["g-0"]
    core.add(o.node("more", "2"))
    assert len(core.bindings()) == 1


def test_a_pod_group_that_cannot_be_used_holds_up_only_its_own_pods():
    core = Core(
        *nodes("4"), o.pod_group("g", 1, minResources={"cpu": "lots"}), *o.members("g", 1), o.pod("p")
    )
    core.wait(2)
    assert core.bound() == {"p": "n0"}
    assert "'lots' is not a quantity" in core.messages["g-0"]


def racks(**sizes):
    return [
        o.node(f"{rack}{index}", "1", labels={"rack": rack})
        for rack, size in sizes.items()
        for index in range(size)
    ]


@pytest.mark.parametrize("annotation", [TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED])
def test_a_gang_takes_the_tightest_domain_that_fits(annotation):
    core = Core(*racks(a=2, b=5, c=3), o.pod_group("g", 3, {annotation: "rack"}), *o.members("g", 3))
    assert sorted(core.bindings().values()) == ["c0", "c1", "c2"]


@pytest.mark.parametrize(("annotation", "placed"), [(TOPOLOGY_REQUIRED, 0), (TOPOLOGY_PREFERRED, 3)])
def test_only_a_preferred_domain_may_be_left(annotation, placed):
    core = Core(*racks(a=2, b=1), o.pod_group("g", 3, {annotation: "rack"}), *o.members("g", 3))
    assert len(core.bindings()) == placed
    assert placed or "2 of 3 members fit" in core.messages["g-0"]


def test_a_replacement_stays_in_the_gangs_domain():
    pods = [o.member("g", "old", nodeName="b0"), o.member("g", "new")]
    core = Core(*racks(a=3, b=2), o.pod_group("g", 2, {TOPOLOGY_REQUIRED: "rack"}), *pods)
    assert core.bindings() == {"new": "b1"}


def sharing_a_volume():
    volumes = c.mounting("", "data")["spec"]["volumes"]
    claim = c.volume_claim("data", "s", mode="ReadWriteMany")
    core = Core(*nodes("4", "4"), c.storage_class("s"), claim, *o.gang("g", 2, "3", volumes=volumes))
    actions = core.run()
    assert not [each for each in actions if isinstance(each, Bind)]
    prepares = [each for each in actions if isinstance(each, Prepare)]
    (selected,) = {step.node for each in prepares for step in each.steps}
    core.edit("PersistentVolumeClaim", "data", metadata={"annotations": {c.SELECTED_NODE: selected}})
    assert [action for each in prepares for action in core.apply(Prepared(each))] == []
    return core


def test_no_member_is_bound_until_a_shared_volume_is_ready():
    actions = sharing_a_volume().add(*c.bound("data", "ReadWriteMany"))
    assert sorted(each.node for each in actions if isinstance(each, Bind)) == ["n0", "n1"]


def test_a_volume_that_one_member_cannot_reach_frees_the_room_of_all():
    core = sharing_a_volume()
    actions = core.add(*c.bound("data", "ReadWriteMany", where=(o.HOST, "In", "n0")))
    assert [type(each) for each in actions] == [Report, Report]
    assert not core.cluster.placed


def test_members_that_share_a_device_claim_go_where_the_device_is():
    claims = c.claiming("", "shared")["spec"]["resourceClaims"]
    devices = [c.device_class(), c.resource_slice("n0"), c.resource_slice("n1"), c.device_claim("shared")]
    core = Core(*nodes("3", "4"), o.pod("p", "100m", nodeName="n0"), *devices)
    core.add(*o.gang("g", 2, "2", resourceClaims=claims))
    core.run()
    assert {core.cluster.placed[name].name for name in ("g-0", "g-1")} == {"n1"}


def test_a_refused_binding_keeps_its_room_for_a_while_and_is_then_reported():
    core = Core(*nodes("2"), *o.gang("g", 2))
    core.run()
    core.edit("Pod", "g-0", spec={"nodeName": "n0"})
    core.add(o.pod("rival"))
    for wait in (1, 2, 4):
        assert core.apply(BindFailed("g-1", "denied")) == []
        assert core.bindings() == {}
        core.now += wait
        assert core.bindings() == {"g-1": "n0"}
    core.apply(BindFailed("g-1", "denied"))
    assert (core.reasons["g-1"], core.messages["g-1"][-6:]) == ("SchedulerError", "denied")
    assert core.bindings() == {"rival": "n0"}


def test_the_pod_groups_timeout_bounds_the_retries():
    core = Core(*nodes("2"), o.pod_group("g", 2, scheduleTimeoutSeconds=0), *o.members("g", 2))
    core.run()
    assert [type(each) for each in core.apply(BindFailed("g-1", "denied"))] == [Report]


def test_a_gang_found_partly_bound_goes_before_older_pods_of_its_priority():
    pods = [o.pod("older", "4"), o.member("g", "bound", "4", nodeName="n0"), o.member("g", "left", "4")]
    assert Core(*nodes("4", "4"), o.pod_group("g", 2), *pods).bindings() == {"left": "n1"}


@pytest.mark.parametrize(("phase", "runs"), [("Succeeded", True), ("Failed", False)])
def test_members_that_succeeded_count_towards_the_minimum_after_a_restart(phase, runs):
    done, _, replacement = o.members("g", 3)
    core = Core(*nodes("4"), o.pod_group("g", 2), finished(done, phase), replacement)
    assert bool(core.bindings()) is runs


def test_the_status_follows_the_members_and_is_written_only_on_a_change_of_theirs():
    core = Core(*nodes("4"), o.pod_group("g", 2))
    first, second = o.members("g", 2)

    def phases():
        return [each.body["status"]["phase"] for each in writes(core)]

    core.add(first)
    assert phases() == ["Pending"]
    core.add(second)
    assert phases() == ["Scheduling"]
    for name in ("g-0", "g-1"):
        core.edit("Pod", name, spec={"nodeName": "n0"}, status={"phase": "Running"})
    assert phases() == ["Running"]
    core.edit("PodGroup", "g", status={"phase": "Pending"})
    assert phases() == []
    for pod in (first, second):
        core.delete("Pod", pod["metadata"]["name"])
        core.add(finished(pod, "Succeeded"))
    assert phases() == ["Finished"]


def test_one_freed_slot_costs_few_attempts_however_many_alike_gangs_wait():
    gangs = [each for index in range(50) for each in o.gang(f"g{index}", 2)]
    core = Core(*nodes("2"), o.pod("p", "2", nodeName="n0"), *gangs)
    core.run()
    core.attempts = 0
    core.delete("Pod", "p")
    assert set(core.bindings()) == {"g0-0", "g0-1"}
    assert core.attempts == 2


def test_freed_room_that_is_too_little_in_all_costs_no_attempt():
    occupants = [o.pod(f"p{index}", "4", nodeName=f"n{index}") for index in range(3)]
    gangs = [*o.gang("small", 3, "3"), *o.gang("large", 3, "4"), *o.gang("wide", 10, "1")]
    core = Core(*nodes("4", "4", "4"), *occupants, *gangs)
    core.run()
    for name in ("p0", "p1"):
        core.delete("Pod", name)
        core.run()
    assert core.attempts == 3
    core.delete("Pod", "p2")
    assert set(core.bindings()) == {"small-0", "small-1", "small-2"}
