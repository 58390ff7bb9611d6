"""Moves through the real Eviction API, with the rights that the chart grants and no others."""

import pytest

from tests.support import objects as o
from tests.support.live import address, eventually, granted, shipped
from tests.support.moving import gpu_node, gpu_pod, movable

WEB = {"app": "web"}
VICTIM = movable("web-0", 1, "a", labels=WEB, terminationGracePeriodSeconds=3600)
BUDGET = o.manifest(
    "policy/v1",
    "PodDisruptionBudget",
    "web",
    "default",
    spec={"selector": {"matchLabels": WEB}, "minAvailable": 0},
)


@pytest.fixture
def start(api):
    """On a cluster where `large` would fit if `web-0` were on b."""

    def with_budget(**status):
        manifests = shipped("berth.yaml")
        role = next(
            each for each in manifests if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "berth")
        )
        api.create(o.manifest("v1", "ServiceAccount", "mover", "default"))
        api.create(*granted("mover", role["rules"], "system:serviceaccount:default:mover"))
        api.create(
            gpu_node("a"), gpu_node("b"), VICTIM, gpu_pod("fixed", 1, "b"), gpu_pod("large", 8), BUDGET
        )
        # The API server asks no budget about a pod that is not ready.
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        api.call("PATCH", f"{address(VICTIM)}/status", {"status": running})
        counts = {"disruptionsAllowed": 1, "currentHealthy": 1, "desiredHealthy": 0, "expectedPods": 1}
        api.call("PATCH", f"{address(BUDGET)}/status", {"status": counts | status})
        return api.berth("--moves", kubeconfig=api.plane.kubeconfig(token=api.token("default", "mover")))

    return with_budget


def test_a_pod_is_evicted_within_its_budget_and_is_told_why(api, start):
    start(observedGeneration=1)
    (event,) = eventually(lambda: api.events("web-0"))
    assert (event["reason"], event["related"]["name"]) == ("Moved", "large")
    assert "to make room for pod default/large" in event["note"]
    assert "held on node b" in event["note"]
    assert api.condition("web-0", "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    assert api.get(BUDGET)["status"]["disruptionsAllowed"] == 0
    api.create(gpu_pod("greedy", 7))
    eventually(lambda: api.condition("greedy").get("reason") == "Unschedulable")
    api.create(movable("web-1", 1, labels=WEB))
    api.delete(VICTIM)
    eventually(lambda: api.bound() == {"fixed": "b", "large": "a", "web-1": "b"})


def test_a_pod_stays_and_no_room_stays_held_if_the_api_server_refuses_its_eviction(api, start):
    """It does not trust a budget whose status is older than its spec."""
    berth = start(observedGeneration=0)
    eventually(lambda: berth.logged("Cannot move a pod"))
    api.create(gpu_pod("other", 7, nodeSelector={o.HOST: "b"}))
    eventually(lambda: "other" in api.bound())
    assert "deletionTimestamp" not in api.get(VICTIM)["metadata"]
