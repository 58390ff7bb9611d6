"""What must hold under every fault, read from the API's objects alone."""

from collections import Counter, defaultdict
from math import ceil

from tests.chaos.workload import CORES, MAXIMUM, NODES, OVERFLOW, gang_of


def cores(pod):
    return int(pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", 0))


def leaf(pod):
    return pod["metadata"].get("labels", {}).get("queue", "").removeprefix("root.")


def devices(claim):
    return [
        (each["pool"], each["device"])
        for each in claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
    ]


class Picture:
    """Each kind is one consistent list. Claims are read after pods, so they are no older."""

    def __init__(self, api):
        self.pods = list(api.pods().values())
        self.claims = api.claims()
        self.volumes = api.call("GET", "/api/v1/persistentvolumes")["items"]
        self.groups = api.call("GET", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups")["items"]
        self.bound = [pod for pod in self.pods if "nodeName" in pod["spec"]]
        self.free = Counter(dict.fromkeys(NODES, CORES))
        self.quota = Counter(MAXIMUM)
        for pod in self.bound:
            self.free[pod["spec"]["nodeName"]] -= cores(pod)
            self.quota[leaf(pod)] -= cores(pod)
        del self.free[OVERFLOW]

    def harms(self):
        """At any moment."""
        yield from (f"{node} is overcommitted" for node, free in self.free.items() if free < 0)
        given = Counter(device for claim in self.claims.values() for device in devices(claim))
        yield from (f"device {device} is given twice" for device, count in given.items() if count > 1)
        owners = Counter(
            each["spec"]["claimRef"]["name"] for each in self.volumes if "claimRef" in each["spec"]
        )
        for pod in self.bound:
            name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
            if pod["spec"].get("volumes") and (node not in self._volume_nodes(name) or not owners[name]):
                yield f"{name} is on {node}, where its volume is not"

    def omissions(self):
        """Once all is quiet."""
        for pod in self.bound:
            for status in pod["status"].get("resourceClaimStatuses", ()):
                held = devices(self.claims.get(status["resourceClaimName"], {"status": {}}))
                if [pool for pool, _ in held] != [pod["spec"]["nodeName"]]:
                    yield f"{pod['metadata']['name']} runs without its device"
        waiting, gangs = [pod for pod in self.pods if pod not in self.bound], defaultdict(list)
        for pod in waiting:
            name = pod["metadata"]["name"]
            if not pod["status"].get("conditions") or pod["status"].get("nominatedNodeName"):
                yield f"{name} is forgotten: {pod['status']}"
            if gang := gang_of(pod):
                gangs[gang].append(pod)
            elif not name.startswith("berth-pause") and self._fit([pod], self._nodes_for(pod)):
                yield f"{name} fits, but waits: {pod['status']}"
        minimums = {each["metadata"]["name"]: each["spec"]["minMember"] for each in self.groups}
        for (name, minimum), pods in gangs.items():
            running = sum(gang_of(pod) == (name, minimum) for pod in self.bound)
            missing = max((minimum or minimums[name]) - running, 1)
            if (minimum or len(pods) >= missing) and self._fit(pods[:1] * missing, NODES):
                yield f"gang {name} fits, but waits: {pods[0]['status']}"

    def _volume_nodes(self, claim):
        owned = [each for each in self.volumes if each["spec"].get("claimRef", {}).get("name") == claim]
        return {each["metadata"]["name"].partition("-")[0] for each in owned}

    def _nodes_for(self, pod):
        if pod["spec"].get("volumes"):
            return self._volume_nodes(pod["metadata"]["name"]) or self._volume_nodes(None)
        if pod["spec"].get("resourceClaims"):
            own = {each["resourceClaimName"] for each in pod["status"].get("resourceClaimStatuses", ())}
            taken = {
                pool for name, claim in self.claims.items() if name not in own for pool, _ in devices(claim)
            }
            return set(NODES) - taken
        return NODES

    def _fit(self, alike, nodes):
        size = cores(alike[0])
        held = [pod for pod in self._held_for() if gang_of(pod) != gang_of(alike[0])]
        places = sum(self.free[node] // size for node in nodes) - sum(ceil(cores(pod) / size) for pod in held)
        quota = self.quota[leaf(alike[0])] - sum(cores(pod) for pod in held if leaf(pod) == leaf(alike[0]))
        return places >= len(alike) and quota >= size * len(alike)

    def _held_for(self):
        """A pod like each member that a started task group lacks. Berth may hold room for it on any node."""
        started = defaultdict(list)
        for pod in self.bound:
            if (gang := gang_of(pod)) and gang[1]:
                started[gang].append(pod)
        return [pods[0] for (_, minimum), pods in started.items() for _ in range(minimum - len(pods))]
