"""The cluster, and the pods that come and go in it."""

import json
from functools import cache
from itertools import count

from berth.sandbox.binaries import release
from tests.support import claims as c
from tests.support import formats as f
from tests.support import objects as o
from tests.support import queues as q
from tests.support.live import granted

NODES, CORES = [f"n{index}" for index in range(6)], 8
#: Only the rival scheduler uses it, so that its bindings cannot overcommit a node by themselves.
OVERFLOW = "overflow"
MAXIMUM = {"a": 24, "b": 30}
QUEUES = q.tree(
    *[
        q.queue(name, guaranteed=16, most=n, properties={"preemption.delay": "2s"})
        for name, n in MAXIMUM.items()
    ],
    root={"properties": {"berth.fairshare.halflife": "1m"}},
)
CONTROLLERS = "persistentvolume-binder-controller", "resourceclaim-controller", "replicaset-controller"
HISTORY = o.manifest("v1", "ConfigMap", "berth-queues-history", "kube-system")
#: For each claim template: its nodes, and how much of the 80Gi there it takes.
TEMPLATES = {
    "whole": (["n0", "n1"], 80),
    "share": (["n2", "n3"], 30),
    "half": (["n4"], 40),
    "both-halves": (["n4"], 80),
    "attached": (["n5"], 40),
}
_VOLCANO_GROUP = "scheduling.k8s.io/group-name"


@cache
def slices():
    parts = [c.partition("whole", 80), c.partition("left", 40), c.partition("right", 40)]
    attached = [c.device(f"d{index}", "40Gi", c.ATTACHED, kind="attached") for index in range(2)]
    shared = c.shared_device("d", default="10Gi", validRange={"min": "10Gi", "step": "10Gi"})
    return [
        *[c.resource_slice(node, [c.device("d", kind="whole")]) for node in ("n0", "n1")],
        *[c.resource_slice(node, [shared]) for node in ("n2", "n3")],
        *c.partitioned("n4", parts, apart=release().keeps_counters_apart),
        c.resource_slice("n5", attached),
    ]


def _templates():
    def having(name, value):
        return c.wanting(f"has({c.attribute(name)}) && {c.attribute(name)} == {json.dumps(value)}")

    requests = {
        "whole": having("kind", "whole"),
        "share": c.share("25Gi", "device.allowMultipleAllocations"),
        "half": having("size", 40),
        "both-halves": having("size", 80),
        "attached": having("kind", "attached"),
    }
    return [c.claim_template(name, request) for name, request in requests.items()]


def _volcano_definition():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    group, version = f.VOLCANO.split("/")
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return o.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"podgroups.{group}", spec=spec)


def _further_rights():
    """What the chart adds for Volcano and for the history."""
    rules = [
        {
            "apiGroups": [f.VOLCANO.split("/")[0]],
            "resources": ["podgroups"],
            "verbs": ["list", "watch", "patch"],
        },
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "patch"]},
    ]
    rules[1]["resourceNames"] = [HISTORY["metadata"]["name"]]
    return granted("chaos", rules, "system:serviceaccount:kube-system:berth")


def _movable(leaf):
    """It lasts, so that the room held for a moved pod's replacement is always taken."""
    labels = {"queue": leaf, "app": f"web-{leaf}"}
    metadata = {"labels": labels, "annotations": {"berth/movable": "true"}}
    template = {"metadata": metadata, "spec": o.pod("")["spec"]}
    spec = {"replicas": 4, "selector": {"matchLabels": labels}, "template": template}
    return o.manifest("apps/v1", "ReplicaSet", f"web-{leaf}", "default", spec=spec)


def cluster():
    objects = [o.priority_class("high", 100), c.storage_class("local", c.STATIC), c.device_class()]
    objects += [*_templates(), *slices(), o.node(OVERFLOW, "9999", taints=[o.taint("rival")])]
    for node in NODES:
        objects += [o.node(node, str(CORES))]
        objects += [c.volume(f"{node}-{index}", "local", where=(o.HOST, "In", node)) for index in range(2)]
    return objects


def extras():
    """What needs more than the chart's default rights."""
    return [_volcano_definition(), *_further_rights(), *map(_movable, MAXIMUM)]


def jobs(dice, without=()):
    """Without end, and every kind before any comes again."""
    kinds = [(kind, "") for kind in ("plain", "volume", "gang", "tasks", "volcano", "large", "short")]
    kinds += [("device", each) for each in TEMPLATES] + [
        ("device gang", each) for each in ("share", "attached")
    ]
    kinds = [each for each in kinds if not set(each) & set(without)]
    names = (f"job{index}" for index in count())
    while True:
        for kind, template in dice.sample(kinds, len(kinds)):
            yield _job(dice, next(names), kind, template)


def _job(dice, name, kind, template):
    leaf, cpu = dice.choice(list(MAXIMUM)), str(dice.randint(1, 3))
    fields = {"labels": {"queue": leaf}, **({"priorityClassName": "high"} if dice.random() < 0.25 else {})}
    claims = [{"name": "gpu", "resourceClaimTemplateName": template}]
    match kind:
        case "volume":
            return [c.volume_claim(name, "local"), c.mounting(name, name, cpu=cpu, **fields)]
        case "device":
            return [o.pod(name, "1", resourceClaims=claims, **fields)]
        case "gang":
            return o.gang(name, dice.randint(2, 4), cpu, **fields)
        case "device gang":
            return o.gang(name, 2, "1", resourceClaims=claims, **fields)
        case "tasks":
            groups = [q.group("worker", 3, cpu)]
            return [q.task(f"{name}-{index}", name, "worker", cpu, groups, leaf=leaf) for index in range(3)]
        case "volcano":
            return [f.volcano_group(name, 2, {"leaf": leaf})]
        case "large":
            return [o.pod(name, str(CORES), activeDeadlineSeconds=600, **fields)]
        case "short":
            # Nothing ends by itself here, so it overruns.
            return [o.pod(name, cpu, annotations={"berth/expected-runtime": "2s"}, **fields)]
    return [o.pod(name, cpu, **fields)]


def volcano_pods(group):
    """What Volcano's controller makes, once the group is admitted."""
    metadata = group["metadata"]
    labels = {"queue": metadata["annotations"]["leaf"]}
    return f.volcano_pods(metadata["name"], group["spec"]["minMember"], labels=labels)


def gang_of(pod):
    """Its gang's name and, for task groups, minimum; None for a single pod."""
    labels, notes = pod["metadata"].get("labels", {}), pod["metadata"].get("annotations", {})
    if f"{q.Y}task-groups" in notes:
        return labels["applicationId"], json.loads(notes[f"{q.Y}task-groups"])[0]["minMember"]
    name = labels.get(o.GANG) or notes.get(_VOLCANO_GROUP)
    return (name, None) if name else None
