"""What a scheduler must write for some pods, beyond a binding and its Event. The floor writes the same."""

from msgspec import Struct

from berth.model.devices import FINALIZER
from tests.support import claims as c
from tests.support.live import address

#: Stands for the UID of the pod that is being scheduled.
UID = "POD_UID"
EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
_MERGE, _STRATEGIC = "application/merge-patch+json", "application/strategic-merge-patch+json"
_SOME_TIME = "2026-01-01T00:00:00.000000Z"


class Write(Struct):
    method: str
    path: str
    body: dict
    media: str = "application/json"


class Extras(Struct):
    #: In order, before the binding.
    before: list[Write] = []
    #: Once no binding is waiting. A scheduler may put these off too.
    after: list[Write] = []


def event(pod: str, reason: str, note: str, uid=""):
    body = {
        "metadata": {"name": f"{pod}.{reason.lower()}"},
        "eventTime": _SOME_TIME,
        "reportingController": "floor",
        "reportingInstance": "floor",
        "type": "Normal",
        "reason": reason,
        "action": "Scheduling",
        "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": pod, "uid": uid},
        "note": note,
    }
    return Write("POST", EVENTS, body)


def _condition(pod, kind, status, reason):
    condition = {"type": kind, "status": status, "reason": reason, "lastTransitionTime": _SOME_TIME}
    return Write("PATCH", f"{address(pod)}/status", {"status": {"conditions": [condition]}}, _STRATEGIC)


def preempting(pod, victims):
    extras, name = Extras(), pod["metadata"]["name"]
    for victim in victims:
        marked = _condition(victim, "DisruptionTarget", "True", "PreemptionByScheduler")
        extras.before += [marked, Write("DELETE", address(victim), {})]
        extras.after.append(event(victim["metadata"]["name"], "Preempted", f"Preempted by pod {UID}"))
    extras.after.append(_condition(pod, "PodScheduled", "False", "Unschedulable"))
    extras.after.append(event(name, "FailedScheduling", "No node has room", UID))
    return extras


def allocating(pod, claim, node, device):
    on_node = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
    }
    result = {"request": "r0", "driver": c.GPUS, "pool": node, "device": device}
    status = {
        "allocation": {"devices": {"results": [result]}, "nodeSelector": on_node},
        "reservedFor": [{"resource": "pods", "name": pod["metadata"]["name"], "uid": UID}],
    }
    finalized = Write("PATCH", address(claim), {"metadata": {"finalizers": [FINALIZER]}}, _MERGE)
    return Extras([finalized, Write("PATCH", f"{address(claim)}/status", {"status": status}, _MERGE)])


def starting(group):
    return Extras(
        after=[Write("PATCH", f"{address(group)}/status", {"status": {"phase": "Scheduling"}}, _MERGE)]
    )
