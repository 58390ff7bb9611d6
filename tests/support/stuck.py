"""Pods that wait, each for a different cause, and what `berth explain` must say of them."""

import json
from dataclasses import dataclass

from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q

QUEUES = "default/queues"


@dataclass(frozen=True)
class Stuck:
    #: In order of creation. The pod to explain is named p.
    objects: list
    cause: str
    summary: str
    #: The beginning of each fix that must be offered, in order.
    fixes: list

    def check(self, explanation):
        assert (explanation["cause"], explanation["name"]) == (self.cause, "p")
        assert self.summary in explanation["summary"]
        offered = [each["text"] for each in explanation["fixes"]]
        assert [text[: len(start)] for text, start in zip(offered, self.fixes, strict=False)] == self.fixes
        assert len(offered) == len(self.fixes), offered


def queue_map(*queues, **partition):
    tree = q.tree(*(queues or [q.queue("default")]), **partition)
    return o.manifest("v1", "ConfigMap", "queues", "default", data={"queues.yaml": json.dumps(tree)})


def _on(node, name, cpu, **fields):
    return o.pod(name, cpu, nodeName=node, **fields)


def _gang(minimum, members, cpu, **group):
    others = o.members("g", members - 1, cpu)
    return [o.pod_group("g", minimum, **group), o.member("g", "p", cpu), *others]


def _claimed(mode="ReadWriteOnce", **fields):
    return [
        c.volume("disk", "", mode=mode, **fields),
        c.volume_claim("data", "", mode=mode, volumeName="disk"),
    ]


_WEB, _GPU_TAINT = {"app": "web"}, [o.taint("gpu")]
_ZONES = [o.node("a", labels={o.ZONE: "east"}), o.node("b", labels={o.ZONE: "west"})]
_DEVICES = [o.node("a"), o.node("b"), c.resource_slice("a", 2), c.resource_slice("b", 1)]
_URGENT = o.priority_class("urgent", 100)
_SLOW_VICTIM = _on("a", "victim", "3", terminationGracePeriodSeconds=300)
_LIMITED_USER = q.queue("a", limits=[{"limit": "each", "users": ["*"], "maxresources": {"vcore": 2}}])
_BY_NAMESPACE = [{"name": "tag", "value": "namespace", "create": True}]
_PORT = [o.container(ports=[{"containerPort": 80, "hostPort": 8080}])]

STUCK = {
    "cpu": Stuck(
        [o.node("a"), o.node("b"), _on("a", "x", "1200m"), _on("b", "y", "2"), o.pod("p", "3")],
        "Resources",
        "Every node is short of cpu: it asks for 3, and the closest, a, has 2800m free.",
        ["Lower its request to 2800m cpu.", "Add 1 node like a."],
    ),
    "several containers": Stuck(
        [
            o.node("a"),
            o.pod(
                "p",
                containers=[o.container(name, {"memory": "12Gi"}) for name in ("one", "two")],
                initContainers=[o.container("first", {"memory": "20Gi"})],
            ),
        ],
        "Resources",
        "Every node is too small in memory: it asks for 24Gi, and the closest, a, has 16Gi in all.",
        ["Lower the request of one to 8Gi memory, two to 8Gi memory and first to 16Gi memory."],
    ),
    "sidecar": Stuck(
        [
            o.node("a", "1"),
            o.pod("p", "4", initContainers=[o.container("proxy", {"cpu": "100m"}, restartPolicy="Always")]),
        ],
        "Resources",
        "it asks for 4100m",
        ["Lower the request of main to 900m cpu."],
    ),
    "limit range": Stuck(
        [
            o.manifest(
                "v1", "LimitRange", "least", spec={"limits": [{"type": "Container", "min": {"cpu": "1"}}]}
            ),
            o.node("a"),
            _on("a", "x", "3500m"),
            o.pod("p", "2"),
        ],
        "Resources",
        "has 500m free",
        ["Add 1 node like a."],
    ),
    "control plane": Stuck(
        [
            o.node("a"),
            o.node("c", "8", taints=[o.taint("node-role.kubernetes.io/control-plane")]),
            o.pod("p", "6"),
        ],
        "Resources",
        "too small in cpu",
        ["Lower its request to 4 cpu.", "Tolerate node-role"],
    ),
    "larger nodes": Stuck(
        [
            o.node("a", "2"),
            o.node("b", "8"),
            _on("a", "x", "1900m"),
            _on("b", "y", "8"),
            *[o.pod(name, "2") for name in "qrp"],
        ],
        "Resources",
        "the closest, a, has 100m free",
        ["Add 1 node like b."],
    ),
    "gangs ahead": Stuck(
        [o.node("a"), _on("a", "x", "4"), *o.gang("e", 2, "2"), *o.gang("f", 2, "2"), *_gang(2, 2, "2")],
        "Resources",
        "short of cpu",
        ["Add 3 nodes like a."],
    ),
    "too few zones": Stuck(
        [
            _ZONES[0],
            _on("a", "x", "1", labels=_WEB),
            o.pod(
                "p", labels=_WEB, topologySpreadConstraints=[o.spread(o.ZONE, **_WEB)[0] | {"minDomains": 3}]
            ),
        ],
        "TopologySpread",
        f"its minDomains is 3, and {o.ZONE} has 1 value",
        ["Drop its minDomains.", "Set whenUnsatisfiable: ScheduleAnyway, with no minDomains,"],
    ),
    "others ahead": Stuck(
        [o.node("a"), _on("a", "x", "4"), *[o.pod(f"q{n}", "2") for n in range(4)], o.pod("p", "2")],
        "Resources",
        "has none free",
        ["Add 3 nodes like a."],
    ),
    "pod slots": Stuck(
        [o.node("a", extra={"pods": "1"}), _on("a", "x", "1"), o.pod("p")],
        "Resources",
        "Every node has as many pods as it allows: a allows 1 pod.",
        ["Add 1 node like a."],
    ),
    "priority": Stuck(
        [_URGENT, o.priority_class("top", 900), o.node("a"), _on("a", "x", "4"), o.pod("p", "4")],
        "Resources",
        "short of cpu",
        ["Add 1 node like a.", "Give it the PriorityClass urgent."],
    ),
    "taint": Stuck(
        [o.node("a"), o.node("g", extra={o.GPU: "2"}, taints=_GPU_TAINT), o.pod("p", extra={o.GPU: "1"})],
        "Taint",
        "that would otherwise take it has a taint that it does not tolerate: gpu:NoSchedule, on g.",
        ["Tolerate gpu:NoSchedule."],
    ),
    "taint and size": Stuck(
        [o.node("g", extra={o.GPU: "2"}, taints=_GPU_TAINT), o.pod("p", extra={o.GPU: "4"})],
        "Resources",
        "too small in example.com/gpu",
        ["Lower its request to 2 example.com/gpu, and tolerate gpu:NoSchedule."],
    ),
    "cordon": Stuck(
        [o.node("a", unschedulable=True, taints=[o.taint("node.kubernetes.io/unschedulable")]), o.pod("p")],
        "Cordoned",
        "Every node is cordoned",
        ["Uncordon a.", "Add 1 node like a."],
    ),
    "not ready": Stuck(
        [o.node("a", taints=[o.taint("node.kubernetes.io/not-ready")]), o.pod("p")],
        "NodeUnhealthy",
        "a has the taint node.kubernetes.io/not-ready",
        ["Put a back in service", "Add 1 node like a."],
    ),
    "selector": Stuck(
        [*_ZONES, o.pod("p", nodeSelector={o.ZONE: "wset"})],
        "NodeSelector",
        "but that label is only ever east or west",
        [f"Select {o.ZONE}=west.", f"Drop {o.ZONE}=wset"],
    ),
    "label": Stuck(
        [o.node("a"), o.pod("p", nodeSelector={"disk": "ssd"})],
        "NodeSelector",
        "it selects disk=ssd, and no node has the label disk",
        ["Drop disk=ssd", "Label a with disk=ssd."],
    ),
    "node affinity": Stuck(
        [*_ZONES, o.pod("p", affinity={"nodeAffinity": {o.REQUIRED: o.on_nodes((o.ZONE, "In", "north"))}})],
        "NodeAffinity",
        f"it requires {o.ZONE}=north",
        ["Drop its required node affinity."],
    ),
    "anti-affinity": Stuck(
        [o.node("a"), _on("a", "x", "1", labels=_WEB), o.pod("p", affinity=o.apart(o.term(o.HOST, **_WEB)))],
        "PodAntiAffinity",
        "it allows no pod with app=web on the node",
        ["Make its pod anti-affinity preferred.", "Add 1 node like a."],
    ),
    "repelled": Stuck(
        [o.node("a"), _on("a", "x", "1", affinity=o.apart(o.term(o.HOST, **_WEB))), o.pod("p", labels=_WEB)],
        "PodAntiAffinity",
        "default/x allows no pod with app=web",
        ["Add 1 node like a."],
    ),
    "affinity": Stuck(
        [*_ZONES, o.pod("p", affinity=o.near(o.term(o.ZONE, app="cache")))],
        "PodAffinity",
        f"it requires a pod with app=cache in the same {o.ZONE}, and there is none",
        ["Make its pod affinity preferred."],
    ),
    "spread": Stuck(
        [
            _ZONES[0],
            o.node("b", labels={o.ZONE: "west"}, taints=_GPU_TAINT),
            _on("a", "x", "1", labels=_WEB),
            o.pod("p", labels=_WEB, topologySpreadConstraints=o.spread(o.ZONE, **_WEB)),
        ],
        "TopologySpread",
        f"maxSkew 1 over {o.ZONE}",
        ["Set whenUnsatisfiable: ScheduleAnyway", "Tolerate gpu:NoSchedule."],
    ),
    "host port": Stuck(
        [o.node("a"), _on("a", "x", "1", containers=_PORT), o.pod("p", containers=_PORT)],
        "HostPort",
        "default/x has port 8080 on a",
        ["Drop its hostPort 8080.", "Add 1 node like a."],
    ),
    "gate": Stuck(
        [o.node("a"), o.pod("p", schedulingGates=[{"name": "example.com/approval"}])],
        "Gated",
        "It has the scheduling gate example.com/approval",
        ["Remove the gate example.com/approval."],
    ),
    "scheduler name": Stuck(
        [o.node("a"), o.pod("p", schedulerName="default-schedular")],
        "UnknownScheduler",
        "No scheduler answers to its schedulerName, default-schedular",
        ["Set schedulerName: default-scheduler."],
    ),
    "missing claim": Stuck(
        [o.node("a"), *_claimed(), c.mounting("p", "date")],
        "VolumeClaimMissing",
        "there is no PersistentVolumeClaim date",
        ["Mount the claim data in place of date.", "Create the claim date"],
    ),
    "missing storage class": Stuck(
        [
            o.node("a"),
            c.storage_class("local", c.STATIC),
            c.volume("disk", "local"),
            c.volume_claim("data", "locl"),
            c.mounting("p", "data"),
        ],
        "VolumeUnbound",
        "data asks for the StorageClass locl, which does not exist",
        ["Give the claim data the StorageClass local.", "Create a PersistentVolume of 1Gi for data."],
    ),
    "small volumes": Stuck(
        [
            o.node("a"),
            c.storage_class("local", c.STATIC),
            c.volume("disk", "local", "50Gi"),
            c.volume_claim("data", "local", "80Gi"),
            c.mounting("p", "data"),
        ],
        "VolumeUnavailable",
        "data asks for 80Gi of class local, where the largest free is 50Gi",
        ["Lower the claim data to 50Gi.", "Create a PersistentVolume of 80Gi for data."],
    ),
    "volume's zone is full": Stuck(
        [
            *_ZONES,
            _on("a", "x", "3"),
            *_claimed(where=(o.ZONE, "In", "east")),
            c.mounting("p", "data", cpu="2"),
        ],
        "Resources",
        "Every node that would otherwise take it is short of cpu",
        ["Lower its request to 1 cpu.", "Add 1 node like a."],
    ),
    "volume's node is gone": Stuck(
        [o.node("a"), *_claimed(where=(o.HOST, "In", "gone")), c.mounting("p", "data")],
        "VolumeLocation",
        f"data is on a volume for nodes with {o.HOST}=gone",
        ["Make the claim data again, leaving its data behind, and create a PersistentVolume"],
    ),
    "claim in use": Stuck(
        [
            o.node("a"),
            *_claimed("ReadWriteOncePod"),
            c.mounting("x", "data", nodeName="a"),
            c.mounting("p", "data"),
        ],
        "VolumeInUse",
        "data is ReadWriteOncePod, and default/x has it",
        ["Delete default/x."],
    ),
    "unmapped devices": Stuck(
        [*_DEVICES, c.device_class(), o.pod("p", extra={o.GPU: "1"})],
        "UnknownResource",
        "gpu.example.com publishes 3 idle devices, but no DeviceClass maps that name",
        ["Set extendedResourceName: example.com/gpu in DeviceClass gpu (this needs the feature gate DRAExt"],
    ),
    "no device class": Stuck(
        [*_DEVICES, o.pod("p", extra={o.GPU: "1"})],
        "UnknownResource",
        "No node has example.com/gpu",
        ["Create a DeviceClass for gpu.example.com with extendedResourceName: example.com/gpu"],
    ),
    "misspelt resource": Stuck(
        [o.node("a", extra={o.GPU: "1"}), o.pod("p", extra={"example.com/gpus": "1"})],
        "UnknownResource",
        "the cluster calls a resource example.com/gpu",
        ["Ask for example.com/gpu in place of example.com/gpus."],
    ),
    "too many devices": Stuck(
        [*_DEVICES, c.device_class(), c.device_claim("gpus", c.wanting(count=3)), c.claiming("p", "gpus")],
        "Devices",
        "it asks for 3 devices of class gpu, and the closest, a, has 2 of 2 free",
        ["Ask for 2 devices in the claim gpus."],
    ),
    "devices taken": Stuck(
        [
            o.node("a"),
            c.resource_slice("a", 1),
            c.device_class(extendedResourceName=o.GPU),
            o.pod("first", extra={o.GPU: "1"}),
            o.pod("p", extra={o.GPU: "1"}),
        ],
        "Devices",
        "the closest, a, has 0 of 1 free",
        ["Add 1 node like a."],
    ),
    "device selector": Stuck(
        [
            *_DEVICES,
            c.device_class(),
            c.device_claim("gpus", c.wanting(f"{c.attribute('index')} > 7")),
            c.claiming("p", "gpus"),
        ],
        "Devices",
        "No node has devices that match",
        ["Drop the selectors in the claim gpus."],
    ),
    "misspelt device class": Stuck(
        [*_DEVICES, c.device_class(), c.device_claim("x", {"deviceClassName": "gpus"}), c.claiming("p", "x")],
        "DeviceClassMissing",
        "gpus; the cluster has gpu",
        ["Ask for the class gpu in the claim x."],
    ),
    "no PodGroup": Stuck(
        [o.node("a"), *_gang(2, 2, "1")[1:]],
        "GangUndefined",
        "there is no PodGroup g in namespace default",
        ["Create the PodGroup g with minMember: 2."],
    ),
    "too few members": Stuck(
        [o.node("a"), *_gang(3, 2, "1")],
        "GangIncomplete",
        "default/g needs 3 pods, and has only 2",
        ["Lower minMember to 2 in its PodGroup."],
    ),
    "big gang": Stuck(
        [o.node("a"), *_gang(5, 5, "2")],
        "GangTooBig",
        "g needs 5 members at once, and there is room for 2; for the next, a lacks 2 cpu",
        ["Add 2 nodes like a."],
    ),
    "gang's topology": Stuck(
        [*_ZONES, *_gang(2, 2, "4", annotations={"berth/topology-required": o.ZONE})],
        "GangTooBig",
        f"g needs 2 members at once within one {o.ZONE}, and there is room for 1",
        ["Add 1 node like", "Remove the annotation berth/topology-required"],
    ),
    "tainted gang": Stuck(
        [o.node("a", taints=_GPU_TAINT), *_gang(3, 3, "1")],
        "Taint",
        "Every node has a taint",
        ["Tolerate gpu:NoSchedule, in all 3 such members of its gang."],
    ),
    "queue's max": Stuck(
        [queue_map(q.queue("a", most=3)), o.node("a", "9"), q.pod("x", "a", "2"), q.pod("p", "a", "2")],
        "Quota",
        "It is held by queue root.a, for lack of cpu: it asks for 2, and 1 of the max of 3 is left.",
        ["Raise the max of queue root.a to 4 cpu.", "Lower its request to 1 cpu."],
    ),
    "queue and parent": Stuck(
        [queue_map(q.queue("a", q.queue("b", most=1), most=2)), o.node("a"), q.pod("p", "a.b", "3")],
        "Quota",
        "it asks for 3, and the max is only 1",
        [
            "Lower its request to 1 cpu.",
            "Raise the max of queue root.a.b to 3 cpu, and raise the max of queue",
        ],
    ),
    "user's limit": Stuck(
        [queue_map(_LIMITED_USER), o.node("a"), q.pod("x", "a", "2", user="u"), q.pod("p", "a", user="u")],
        "Quota",
        "It is held by the limit of user u in queue root.a",
        ["Raise the limit of user * in queue root.a to 3 cpu."],
    ),
    "applications": Stuck(
        [
            queue_map(q.queue("a", maxapplications=1)),
            o.node("a"),
            *[q.pod(name, "a", app=name) for name in ("one", "other", "p")],
        ],
        "Quota",
        "it allows 1 running application",
        ["Raise the max of queue root.a to 3 applications."],
    ),
    "namespace's quota": Stuck(
        [
            queue_map(q.queue("other"), placementrules=_BY_NAMESPACE),
            o.manifest("v1", "Namespace", "default", annotations={f"{q.Y}namespace.quota": '{"cpu": "0"}'}),
            o.node("a"),
            o.pod("p"),
        ],
        "Quota",
        "It is held by queue root.default",
        [f"Raise the max of queue root.default to 1 cpu, by the annotation {q.Y}namespace.quota"],
    ),
    "no queue": Stuck(
        [queue_map(q.queue("research")), o.node("a"), q.pod("p", "reserch")],
        "NoQueue",
        "No queue accepts it",
        [f"Label it {q.Y}queue=root.research."],
    ),
}

#: These need victims that take their time, which a simulation's do not.
STUCK_LIVE = {
    "victims leaving": Stuck(
        [_URGENT, o.node("a"), _SLOW_VICTIM, o.pod("p", "4", priorityClassName="urgent")],
        "Preempting",
        "default/victim must finish terminating on a",
        ["Wait for default/victim to terminate"],
    ),
    "nominee's room": Stuck(
        [_URGENT, o.node("a"), _SLOW_VICTIM, o.pod("first", "4", priorityClassName="urgent"), o.pod("p")],
        "Reserved",
        "Every node keeps its room for other pods: on a, for default/first, which has preempted pods there.",
        ["Add 1 node like a."],
    ),
    "nominee's device": Stuck(
        [
            *[_URGENT, o.node("a"), c.device_class(), c.resource_slice("a", 1), _SLOW_VICTIM],
            *[c.device_claim("x"), c.claiming("first", "x", cpu="2", priorityClassName="urgent")],
            *[c.device_claim("y"), c.claiming("p", "y", cpu=None)],
        ],
        "Reserved",
        "Every node keeps its room for other pods: on a, for default/first, which has preempted pods there.",
        ["Add 1 node like a."],
    ),
}
