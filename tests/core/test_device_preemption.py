"""Victims give up their DRA devices."""

import pytest

from berth.engine.actions import Cause, Evict
from berth.framework.policy import Policy
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core
from tests.support.moving import allocated

FREEING = Policy(device_preemption=True)


def holding(name, node, *devices, **fields):
    claim = allocated(c.device_claim(name, c.wanting(count=len(devices))), name, node, *devices)
    return [claim, c.claiming(name, name, nodeName=node, **fields)]


def wanting(name, count, *expressions, **fields):
    return [c.device_claim(name, c.wanting(*expressions, count=count)), c.claiming(name, name, **fields)]


def cluster(*objects, nodes="a", devices=2, policy=FREEING, **options):
    supply = [each for name in nodes for each in (o.node(name), c.resource_slice(name, devices))]
    return Core(c.device_class(extendedResourceName=o.GPU), *supply, *objects, policy=policy, **options)


def deallocate(core, *claims):
    for name in claims:
        core.add(core.objects["ResourceClaim", name] | {"status": {}})


def devices_of(core):
    return {
        name: sorted(result.device for step in each.steps for result in step.allocation.devices.results)
        for name, each in core.preparations().items()
    }


@pytest.mark.parametrize(("policy", "evictions"), [(Policy(), {}), (FREEING, {"high": ["low"]})])
def test_only_with_the_policy_does_a_pod_preempt_for_a_device(policy, evictions):
    core = cluster(*holding("low", "a", 0, 1), *wanting("high", 1, priority=1), policy=policy)
    assert core.evictions() == evictions


def test_a_request_for_an_extended_resource_preempts_too():
    core = cluster(*holding("low", "a", 0, 1), o.pod("high", extra={o.GPU: "1"}, priority=1))
    assert core.evictions() == {"high": ["low"]}


def test_the_victim_is_the_pod_with_the_device_that_is_wanted():
    pods = [*holding("x", "a", 0), *holding("y", "a", 1, priority=1), o.pod("plain", nodeName="a")]
    core = cluster(*pods, *wanting("high", 1, f"{c.attribute('index')} == 1", priority=2))
    assert core.evictions() == {"high": ["y"]}


@pytest.mark.parametrize(("priority", "evictions"), [(0, {"high": ["low", "sharer"]}), (5, {})])
def test_a_shared_claim_is_freed_only_with_all_its_pods(priority, evictions):
    claim, low = holding("low", "a", 0, 1)
    claim["status"]["reservedFor"].append({"resource": "pods", "name": "sharer", "uid": "sharer"})
    sharer = c.claiming("sharer", "low", nodeName="a", priority=priority)
    assert cluster(claim, low, sharer, *wanting("high", 1, priority=1)).evictions() == evictions


@pytest.mark.parametrize("labels", [None, {o.GANG: "g"}], ids=["lone", "gang"])
def test_a_nominee_evicts_nobody_else_while_its_victims_claim_is_still_allocated(labels):
    pods = [*holding("x", "a", 0, 1), *holding("y", "b", 0, 1, priority=1), *wanting("weak", 1)]
    core = cluster(*pods, o.pod_group("g", 1), *wanting("high", 2, priority=2, labels=labels), nodes="ab")
    assert core.evictions() == {"high": ["x"]}
    core.finish_eviction("high", "x")
    assert core.wait(400) == []
    deallocate(core, "x")
    assert devices_of(core) == {"high": ["d0", "d1"]}


def test_a_gang_holds_the_devices_of_its_victims_and_none_of_those_that_it_spares():
    pods = [*holding("small", "a", 0), *holding("large", "a", 1, 2, 3, priority=1)]
    members = [each for name in ("m0", "m1") for each in wanting(name, 1, priority=2, labels={o.GANG: "g"})]
    core = cluster(*pods, o.pod_group("g", 2), *members, devices=4)
    assert list(core.evictions().values()) == [["large"]]
    held = [
        step.allocation.devices.results[0].device for e in core.cluster.holds.values() for step in e.steps
    ]
    assert sorted(held) == ["d1", "d2"]


def test_a_device_is_preempted_for_once_its_pod_is_old_enough():
    policy = Policy(device_preemption=True, min_runtime=60)
    core = cluster(*holding("low", "a", 0, 1), *wanting("high", 1, priority=1), policy=policy)
    assert (core.wait(59), core.wait(1)) == ([], ["low"])


def test_in_a_queue_devices_are_freed_without_the_policy():
    tree = q.tree(q.queue("a", guaranteed=1, properties={"preemption.delay": "1s"}), q.queue("b"))
    pods = [
        *holding("low", "a", 0, 1, labels={"queue": "root.b"}),
        *wanting("p", 1, labels={"queue": "root.a"}),
    ]
    core = cluster(*pods, queues=tree, policy=Policy())
    core.run()
    core.now += 5
    (eviction,) = [each for each in core.run() if isinstance(each, Evict)]
    assert (eviction.cause, [each.name for each in eviction.victims]) == (Cause.GUARANTEE, ["low"])
