"""A running gang falls below its minimum."""

import pytest

from berth.engine.actions import Cause, Evict
from berth.framework.policy import Policy
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core
from tests.support.formats import finished, gpus, writes

UNREACHABLE = {"taints": [o.taint("node.kubernetes.io/unreachable", "NoExecute")]}


def running(*others, size=2, spare=0, member=None, **options):
    """One member to a node."""
    nodes = [o.node(f"n{index}", "2", extra=gpus(8)) for index in range(size + spare)]
    member = {"extra": gpus(8), **(member or {})}
    core = Core(*nodes, o.pod_group("g", size), *o.members("g", size + spare, "2", **member), **options)
    core.settle()
    for name in core.bound():
        core.edit("Pod", name, status={"phase": "Running"})
    core.add(*others)
    core.settle()
    return core


def lose(core, name, phase="Failed"):
    """Returns its node, and a replacement."""
    pod = core.objects["Pod", name]
    core.delete("Pod", name)
    core.settle()
    if phase:
        core.add(finished(pod, phase))
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return pod["spec"]["nodeName"], {
        **pod,
        "metadata": pod["metadata"] | {"name": f"{name}-new"},
        "spec": spec,
        "status": {},
    }


@pytest.mark.parametrize("phase", ["Failed", None])
def test_the_room_is_kept_for_the_replacement_and_others_are_told_so(phase):
    core = running()
    node, replacement = lose(core, "g-0", phase)
    core.add(o.pod("notebook"))
    core.wait(29)
    assert core.messages["notebook"].endswith("is kept for missing members of gang default/g.")
    core.add(replacement)
    assert core.bindings() == {"g-0-new": node}
    assert (core.gangs.placeholders.all, core.cluster.gangs.broken) == ({}, {})


@pytest.mark.parametrize(("hold", "seconds"), [(30, 30), (5, 5), (0, 0)])
def test_the_room_is_given_up_after_the_hold(hold, seconds):
    core = running(o.pod("notebook"), policy=Policy(lost_member_hold=hold))
    lose(core, "g-0")
    core.wait(max(seconds - 1, 0))
    assert bool(core.bound("notebook")) is (hold == 0)
    core.wait(1)
    assert core.bound("notebook")


@pytest.mark.parametrize("ending", ["succeeded", "group deleted", "others deleted"])
def test_the_room_is_given_up_at_once_if_the_gang_is_ending(ending):
    core = running(o.pod("notebook", "2"))
    lose(core, "g-0", "Succeeded" if ending == "succeeded" else None)
    if ending == "group deleted":
        core.delete("PodGroup", "g")
    elif ending == "others deleted":
        core.edit("Pod", "g-1", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
    assert list(core.bindings()) == ["notebook"]


def test_nothing_is_kept_for_a_member_beyond_the_minimum():
    core = running(o.pod("notebook"), spare=1)
    lose(core, "g-0")
    assert core.bound("notebook")


def test_a_higher_priority_takes_the_room_and_evicts_nobody():
    core = running()
    node, _ = lose(core, "g-0")
    core.add(o.pod("urgent", "2", priority=9))
    assert (core.wait(1), core.bound("urgent")) == ([], {"urgent": node})


def test_the_quota_is_kept_too():
    labels = {"queue": "root.a"}
    core = running(member={"labels": labels}, queues=q.tree(q.queue("a", most=4)))
    core.add(o.node("spare"), q.pod("notebook", "a", "2"))
    _, replacement = lose(core, "g-0")
    core.wait(10)
    core.add(replacement)
    assert list(core.bindings()) == ["g-0-new"]


def test_devices_are_kept_after_the_lost_members_claim_has_gone():
    def claiming(name, **fields):
        return [c.device_claim(name), c.claiming(name, name, **fields)]

    member = {"labels": {o.GANG: "g"}}
    core = Core(o.node("n"), c.device_class(), c.resource_slice("n"), o.pod_group("g", 2))
    for name, device in zip("ab", c.resource_slice("n")["spec"]["devices"], strict=True):
        claim, pod = claiming(name, nodeName="n", **member)
        result = {
            "request": "r0",
            "driver": c.resource_slice("n")["spec"]["driver"],
            "pool": "n",
            "device": device["name"],
        }
        consumer = {"resource": "pods", "name": name, "uid": name}
        core.add(
            claim | {"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}},
            pod,
        )
    core.add(*claiming("notebook"))
    core.run()
    core.delete("Pod", "a")
    core.delete("ResourceClaim", "a")
    assert core.preparations() == {}
    core.add(*claiming("new", **member))
    assert list(core.preparations()) == ["new"]


def test_kept_room_counts_towards_the_whole_while_another_members_node_is_gone():
    core = running(size=3)
    kept, first = lose(core, "g-0")
    gone, second = lose(core, "g-1")
    core.delete("Node", gone)
    core.add(first, second, o.pod("notebook"))
    assert core.bindings() == {}
    core.add(o.node("new", "2", extra=gpus(8)))
    assert sorted(core.bindings().values()) == sorted([kept, "new"])


def test_with_its_node_gone_the_gang_has_first_claim_on_room_as_it_frees_up():
    core = running()
    core.add(o.node("other", "2", extra=gpus(8)), *[o.pod(f"small{index}") for index in range(4)])
    core.settle()
    core.delete("Node", core.bound()["g-0"])
    core.add(lose(core, "g-0")[1])
    for name in list(core.bound("small")):
        core.wait(1)
        core.delete("Pod", name)
    core.settle()
    assert (core.bound("g-0"), core.bound("small")) == ({"g-0-new": "other"}, {})


def status(core):
    return [each.body["status"] for each in writes(core)][-1]


def test_a_member_on_an_unreachable_node_is_in_doubt():
    core = running()
    core.edit("Node", "n0", spec=UNREACHABLE)
    assert status(core) == {"phase": "Unknown", "running": 1, "succeeded": 0, "failed": 0}
    broken = core.cluster.gangs.breakage(core.cluster, "default/g")
    assert broken.sentence(8) == (
        "it needs 2 members and runs with 1; 1 more is in doubt on an unreachable node; it holds 8 GPUs idle"
    )
    core.edit("Node", "n0", spec={"taints": []})
    assert (status(core)["phase"], core.cluster.gangs.broken) == ("Running", {})


def test_a_pod_group_has_failed_only_once_no_member_is_left_and_then_recovers():
    core = running()
    replacements = [lose(core, "g-0")[1]]
    assert status(core)["phase"] == "Scheduling"
    replacements.append(lose(core, "g-1")[1])
    assert status(core)["phase"] == "Failed"
    core.edit("PodGroup", "g", status={"phase": "Failed"})
    core.add(*replacements)
    assert status(core)["phase"] == "Scheduling"


def test_a_gang_that_stays_broken_is_evicted_whole_only_with_a_timeout():
    core = running(size=3)
    lose(core, "g-0")
    assert core.wait(86400) == []
    core = running(size=3, policy=Policy(broken_gang_timeout=600))
    _, replacement = lose(core, "g-0")
    assert core.wait(599) == []
    core.add(replacement)
    assert core.wait(600) == []
    lose(core, "g-1")
    assert core.wait(599) == []
    core.now += 1
    (eviction,) = [each for each in core.run() if isinstance(each, Evict)]
    assert (sorted(pod.name for pod in eviction.victims), eviction.cause) == (
        ["g-0-new", "g-2"],
        Cause.BROKEN,
    )
