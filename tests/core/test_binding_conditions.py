"""Devices that a driver must make ready between their allocation and their pod's binding."""

from datetime import UTC, datetime

import pytest

from berth.engine.actions import Bind, Prepare
from berth.engine.changes import Prepared
from berth.model.base import InputError
from berth.state.steps import ClearClaimStatus, DeleteClaim
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core

CLAIM, PREBIND = "ResourceClaim", 'running PreBind plugin "DynamicResources": '


def cluster(*objects, timeout="60s"):
    fabric = c.resource_slice(
        "fabric", [c.device(f"d{i}", fields=c.ATTACHED) for i in range(2)], allNodes=True
    )
    profiles = [o.profile(DynamicResources={"bindingTimeout": timeout})]
    return Core(o.node("a"), c.device_class(extendedResourceName=o.GPU), fabric, *objects, profiles=profiles)


def write(core):
    """Carries out every preparation. A pod's claim has its name."""
    actions = []
    for name, prepare in core.preparations().items():
        consumers = [{"resource": "pods", "name": name, "uid": name}]
        core.edit(
            CLAIM, name, status={"allocation": c.plain(prepare.steps[0].allocation), "reservedFor": consumers}
        )
        actions += core.apply(Prepared(prepare))
    return actions


def driver_says(core, name, condition):
    statuses = c.device_statuses(c.results_of(core.objects[CLAIM, name]), condition)
    return core.edit(CLAIM, name, status={"devices": statuses})


def bound(actions):
    return [each.pod.name for each in actions if isinstance(each, Bind)]


def deallocated(actions):
    undoing = [step for each in actions if isinstance(each, Prepare) for step in each.steps]
    return [step.claim.metadata.name for step in undoing if step.deallocates]


def lone(name="p"):
    return c.device_claim(name), c.claiming(name, name)


def gang():
    members = [
        o.member("g", each, resourceClaims=[{"name": "c", "resourceClaimName": each}]) for each in "pq"
    ]
    return o.pod_group("g", 2), c.device_claim("p"), c.device_claim("q"), *members


def test_a_pod_waits_for_its_device_and_holds_up_no_other():
    core = cluster(*lone())
    assert write(core) == []
    allocation = core.objects[CLAIM, "p"]["status"]["allocation"]
    assert allocation["nodeSelector"] == o.on_nodes(("metadata.name", "In", "a"), field="matchFields")
    assert allocation["devices"]["results"][0]["bindingFailureConditions"] == ["Broken"]
    core.add(o.pod("other"))
    assert core.bindings() == {"other": "a"}
    assert driver_says(core, "p", "Unrelated") == []
    assert bound(driver_says(core, "p", "Attached")) == ["p"]
    core.now += 100
    assert core.run() == []


def test_a_failure_gives_the_device_up():
    core = cluster(*lone())
    write(core)
    assert deallocated(driver_says(core, "p", "Broken")) == ["p"]
    assert core.messages["p"] == f'{PREBIND}device binding failed: claim=p, reason=Driver, message="so it is"'
    assert (core.reasons["p"], core.cluster.placed) == ("SchedulerError", {})


def test_the_wait_ends_after_the_binding_timeout():
    core = cluster(*lone())
    write(core)
    core.now += 59
    assert core.run() == []
    core.now += 1
    assert deallocated(core.run()) == ["p"]
    assert core.messages["p"] == f"{PREBIND}device binding timeout: claim=p"


def test_a_claim_that_is_deallocated_meanwhile_fails_its_pod():
    core = cluster(*lone())
    write(core)
    assert not bound(core.add(c.device_claim("p")))
    assert "got deallocated in the meantime" in core.messages["p"]


def test_after_a_restart_the_timeout_counts_from_the_allocation():
    before = cluster(*lone())
    write(before)
    stamp = datetime.fromtimestamp(before.now - 50, UTC).isoformat()
    before.objects[CLAIM, "p"]["status"]["allocation"]["allocationTimestamp"] = stamp
    core = cluster(*before.objects.values())
    assert write(core) == []
    core.now += 10
    assert deallocated(core.run()) == ["p"]


def test_after_a_restart_a_failed_claim_is_deallocated():
    before = cluster(*lone())
    write(before)
    driver_says(before, "p", "Broken")
    core = cluster(*before.objects.values())
    assert deallocated(core.run()) == ["p"]
    assert "resourceclaim not available on the node" in core.messages["p"]


def test_a_gang_binds_only_when_all_its_devices_are_ready_at_once():
    core = cluster(*gang())
    assert write(core) + driver_says(core, "p", "Attached") + driver_says(core, "p", "Detached") == []
    assert driver_says(core, "q", "Attached") == []
    assert bound(driver_says(core, "p", "Attached")) == ["p", "q"]


def test_one_failure_undoes_the_whole_gang():
    core = cluster(*gang())
    write(core)
    driver_says(core, "p", "Attached")
    assert deallocated(driver_says(core, "q", "Broken")) == ["p", "q"]
    assert not core.cluster.placed


@pytest.mark.parametrize("condition", ["Attached", "Broken"])
def test_the_claim_for_an_extended_resource_is_awaited_too(condition):
    core = cluster(o.pod("p", extra={o.GPU: "1"}))
    prepare, made = core.preparations()["p"], c.device_claim("made")
    made["metadata"] |= c.made_for("p")
    consumers = [{"resource": "pods", "name": "p", "uid": "p"}]
    core.add(
        made | {"status": {"allocation": c.plain(prepare.steps[0].allocation), "reservedFor": consumers}}
    )
    assert core.apply(Prepared(prepare)) == []
    *_, last = driver_says(core, "made", condition)
    if condition == "Attached":
        assert bound([last]) == ["p"]
    else:
        assert [type(step) for step in last.steps] == [DeleteClaim, ClearClaimStatus]


def test_the_timeout_is_at_least_a_second():
    with pytest.raises(InputError, match="bindingTimeout: must be at least 1s"):
        cluster(timeout="500ms")
