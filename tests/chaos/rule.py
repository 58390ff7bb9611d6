"""What must hold under every fault, read from the API's objects alone."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from tests.chaos.workload import CORES, HISTORY, MAXIMUM, NODES, OVERFLOW, TEMPLATES, gang_of, slices
from tests.support import claims as c
from tests.support.claim_recount import overdrafts
from tests.support.formats import VOLCANO
from tests.support.live import address

#: An eviction is excused if the lease changes hands within so many seconds of it.
_FAILOVER_SECONDS = 12


def name_of(found):
    return found["metadata"]["name"]


def cores(pod):
    return int(pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", 0))


def leaf(pod):
    return pod["metadata"].get("labels", {}).get("queue", "").removeprefix("root.")


def claims_of(pod):
    return [each["resourceClaimName"] for each in pod["status"].get("resourceClaimStatuses", ())]


def unready(claim):
    said = [e["type"] for each in claim["status"].get("devices") or () for e in each["conditions"]]
    return [each for each in c.results_of(claim) if "bindingConditions" in each and "Attached" not in said]


@dataclass
class Unit:
    """A lone pod that waits, or a gang that has members waiting or missing."""

    name: str
    waiting: list
    running: list
    #: How many more must be placed together.
    need: int


class Picture:
    """Each kind is one consistent list. Claims are read after pods, so they are no older."""

    def __init__(self, api):
        self.pods = [pod for name, pod in api.pods().items() if not name.startswith("berth-pause")]
        self.claims = api.claims()
        self.volumes = api.call("GET", "/api/v1/persistentvolumes")["items"]
        self.groups = api.call("GET", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups")["items"]
        self.volcano_groups = (api.find(f"/apis/{VOLCANO}/podgroups") or {"items": []})["items"]
        stored = (api.find(address(HISTORY)) or {}).get("data")
        entries = json.loads(stored["history.json"])["entries"] if stored else ()
        #: Core-seconds by queue; None while no history is stored.
        self.past_use = (
            {e["queue"]: e.get("total", {}).get("cpu", 0) for e in entries if "user" not in e}
            if stored
            else None
        )
        self.bound = [pod for pod in self.pods if "nodeName" in pod["spec"]]
        self.waiting = [pod for pod in self.pods if "nodeName" not in pod["spec"]]
        self.free = Counter(dict.fromkeys(NODES, CORES))
        self.quota = Counter(MAXIMUM)
        for pod in self.bound:
            self.free[pod["spec"]["nodeName"]] -= cores(pod)
            self.quota[leaf(pod)] -= cores(pod)
        del self.free[OVERFLOW]

    def harms(self):
        """At any moment."""
        yield from (f"{node} is overcommitted" for node, free in self.free.items() if free < 0)
        yield from overdrafts(slices(), self.claims.values())
        for pod in self.bound:
            name, node = name_of(pod), pod["spec"]["nodeName"]
            if pod["spec"].get("volumes") and node not in self._volume_nodes(name):
                yield f"{name} is on {node}, where its volume is not"
            if any(unready(self.claims[each]) for each in claims_of(pod) if each in self.claims):
                yield f"{name} was bound before its device was ready"

    def loose_ends(self):
        """Once all is quiet."""
        for pod in self.bound:
            for claim in claims_of(pod):
                if [each["pool"] for each in c.results_of(self.claims.get(claim, {}))] != [
                    pod["spec"]["nodeName"]
                ]:
                    yield f"{name_of(pod)} runs without its device"
        for pod in self.waiting:
            if not pod["status"].get("conditions") or pod["status"].get("nominatedNodeName"):
                yield f"{name_of(pod)} is forgotten: {pod['status']}"
        for group in self.volcano_groups:
            name, phase = name_of(group), group.get("status", {}).get("phase", "Pending")
            is_whole = sum(gang_of(pod) == (name, None) for pod in self.bound) >= group["spec"]["minMember"]
            if phase == "Pending" or is_whole != (phase == "Running"):
                yield f"Volcano's group {name} is {phase}"
        if self.past_use is None:
            yield "the history of past use is not stored"

    def units(self):
        gangs = defaultdict(list)
        for pod in self.pods:
            if gang := gang_of(pod):
                gangs[gang].append(pod)
        yield from (Unit(name_of(pod), [pod], [], 1) for pod in self.waiting if not gang_of(pod))
        minimums = {name_of(each): each["spec"]["minMember"] for each in (*self.groups, *self.volcano_groups)}
        for (name, minimum), pods in gangs.items():
            running, waiting = ([e for e in pods if ("nodeName" in e["spec"]) == on] for on in (True, False))
            missing = (minimum or minimums[name]) - len(running)
            # A task group's missing members have room kept for them.
            if waiting or (minimum and missing > 0):
                yield Unit(name, waiting, running, max(missing, 1))

    def fits(self, unit):
        """Whether it could start as things stand, which for a split gang is to become whole."""
        if not unit.waiting or (len(unit.waiting) < unit.need and not gang_of(unit.waiting[0])[1]):
            return False
        pod = unit.waiting[0]
        places = [min(self.free[node] // cores(pod), self._places(unit, node)) for node in NODES]
        return sum(places) >= unit.need and self.quota[leaf(pod)] >= cores(pod) * unit.need

    def evicted_in_vain(self, events, failovers):
        """For lone pods of the highest priority that still wait, and whose own writes never failed.

        A race can excuse what this does not, so it is no part of the test suite.
        """
        askers = {
            pod["metadata"]["uid"]: name_of(pod)
            for pod in self.waiting
            if pod["spec"].get("priorityClassName") and not gang_of(pod)
        }
        failed = {
            each["regarding"].get("uid") for each in events if each.get("note", "").startswith("running ")
        }
        for event in [each for each in events if each["reason"] in ("Preempted", "Moved")]:
            uid, when = event["related"]["uid"], datetime.fromisoformat(event["eventTime"]).timestamp()
            if uid in askers.keys() - failed and all(
                abs(when - each) > _FAILOVER_SECONDS for each in failovers
            ):
                yield f"{event['regarding']['name']} was evicted for {askers[uid]}, which still waits"

    def _volume_nodes(self, claim):
        owned = [each for each in self.volumes if each["spec"].get("claimRef", {}).get("name") == claim]
        return {name_of(each).partition("-")[0] for each in owned}

    def _places(self, unit, node):
        """For how many of the unit's pods the node has volumes or devices."""
        pod = unit.waiting[0]
        if pod["spec"].get("volumes"):
            return int(node in (self._volume_nodes(name_of(pod)) or self._volume_nodes(None)))
        if not pod["spec"].get("resourceClaims"):
            return unit.need
        nodes, size = TEMPLATES[pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]]
        own = {claim for each in unit.waiting for claim in claims_of(each)}
        results = [r for name, claim in self.claims.items() if name not in own for r in c.results_of(claim)]
        used = sum(_size(each) for each in results if each["pool"] == node)
        return (80 - used) // size if node in nodes else 0


def _size(result):
    """In Gi."""
    if "shareID" in result:
        return int(result["consumedCapacity"]["memory"].removesuffix("Gi"))
    return 80 if result["device"] in ("d", "whole") else 40
