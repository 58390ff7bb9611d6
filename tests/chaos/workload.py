"""The cluster, and the pods that come and go in it."""

import json

from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q

NODES, CORES = [f"n{index}" for index in range(6)], 8
#: Only the rival scheduler uses it, so that its bindings cannot overcommit a node by themselves.
OVERFLOW = "overflow"
MAXIMUM = {"a": 24, "b": 30}
QUEUES = q.tree(
    *[
        q.queue(name, guaranteed=16, most=n, properties={"preemption.delay": "2s"})
        for name, n in MAXIMUM.items()
    ]
)
CONTROLLERS = "persistentvolume-binder-controller", "resourceclaim-controller"


def cluster():
    objects = [o.priority_class("high", 100), c.storage_class("local", c.STATIC), c.device_class()]
    objects += [c.claim_template("gpu"), o.node(OVERFLOW, "9999", taints=[o.taint("rival")])]
    for node in NODES:
        objects += [o.node(node, str(CORES)), c.resource_slice(node, 1)]
        objects += [c.volume(f"{node}-{index}", "local", where=(o.HOST, "In", node)) for index in range(2)]
    return objects


def job(dice, name):
    """The objects of one job of a random kind."""
    leaf, cpu = dice.choice(list(MAXIMUM)), str(dice.randint(1, 3))
    fields = {"labels": {"queue": leaf}, **({"priorityClassName": "high"} if dice.random() < 0.25 else {})}
    match dice.choice(["plain", "plain", "volume", "device", "gang", "tasks"]):
        case "volume":
            return [c.volume_claim(name, "local"), c.mounting(name, name, cpu=cpu, **fields)]
        case "device":
            return [c.claiming(name, "gpu", field="resourceClaimTemplateName", cpu=cpu, **fields)]
        case "gang":
            return o.gang(name, dice.randint(2, 4), cpu, **fields)
        case "tasks":
            groups = [q.group("worker", 3, cpu)]
            return [q.task(f"{name}-{index}", name, "worker", cpu, groups, leaf=leaf) for index in range(3)]
    return [o.pod(name, cpu, **fields)]


def gang_of(pod):
    """Its gang's name and, for task groups, minimum; None for a single pod."""
    labels, notes = pod["metadata"].get("labels", {}), pod["metadata"].get("annotations", {})
    if f"{q.Y}task-groups" in notes:
        return labels["applicationId"], json.loads(notes[f"{q.Y}task-groups"])[0]["minMember"]
    return (labels[o.GANG], None) if o.GANG in labels else None
