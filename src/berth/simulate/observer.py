"""Measures a simulation's pods and nodes, for its tally."""

from collections import Counter
from collections.abc import Iterable, Set
from functools import lru_cache
from operator import attrgetter

from berth.model import api
from berth.model.devices import DeviceId
from berth.model.gpus import is_gpu, names_gpus
from berth.model.pod import Pod
from berth.model.resources import CPU, Amounts, Requests
from berth.plugins.dynamic_resources.cost import fraction_of
from berth.plugins.gpu_packing.survey import Survey
from berth.simulate.device_usage import DeviceUsage
from berth.simulate.simulation import Outcome, Simulation
from berth.simulate.tally import DEVICES, GPUS, NO_GROUP, Holding, Offer, Stint, Tally
from berth.state.grants import Grant
from berth.state.inventory import SHARED, Reach
from berth.state.nodes import NodeInfo

#: Ends the name under which a driver's GPUs are tallied.
DRA = " (DRA)"


class Observer:
    def __init__(self, simulation: Simulation, tally: Tally, timed: bool) -> None:
        self._simulation, self._cluster = simulation, simulation.cluster
        self._tally, self._timed = tally, timed
        self._device_usage = DeviceUsage(self._cluster)

    def moved(self, outcome: Outcome) -> Stint:
        tally, uid, status = self._tally, outcome.pod.key, outcome.status
        if status in ("waiting", "running"):
            stint = tally.arrive(uid, outcome.pod.metadata, outcome.gang, not outcome.node)
            if status == "waiting" and not self._timed:
                return stint
        stint = tally.open[uid]
        if not stint.node:
            self._file(stint, outcome.pod)
        if status in ("running", "scheduled"):
            tally.start(stint, outcome.node or "")
        if status in ("waiting", "running", "scheduled"):
            self.measure(uid)
        else:
            tally.end(stint, status == "preempted", status == "failed", outcome.reason or "")
            self._hand_over(stint)
        return stint

    def measure(self, uid: str) -> None:
        """Again whenever the pod or its claims change."""
        if (stint := self._tally.open.get(uid)) is None:
            return
        host = self._cluster.placed.get(uid)
        pod = host.pods[uid] if host else self._unplaced(uid)
        gpus, cpu, holding = _measured(pod.shape.requests)
        self._tally.ask(stint, self._simulation.view.gpus_of(pod) if pod.shape.claims.devices else gpus, cpu)
        if not (stint.node and host and host.node):
            return
        if grants := self._cluster.devices.grants.of_consumer.get(uid):
            results = [
                e
                for grant in sorted(grants, key=attrgetter("owner"))
                for e in grant.allocation.devices.results
            ]
            holding, stint.devices = self._with_devices(pod, host, grants), ["/".join(e.id) for e in results]
        self._tally.hold(stint, holding)

    def finish(self) -> None:
        """Where no time passes, a pod is measured once: when it starts, or else now."""
        for stint in self._tally.open.values():
            if not stint.node:
                self._file(stint, self._simulation.outcomes[stint.uid].pod)
                self.measure(stint.uid)
        self.count_devices()

    def count_devices(self) -> None:
        taken = self._tally.used[DEVICES]
        if change := round(self._device_usage.now() - taken.value, 6):
            taken.add(self._tally.now, change)

    def survey(self, nodes: Iterable[str]) -> None:
        """Notes what some nodes offer now. `SHARED` stands for the devices that are on none."""
        cluster, survey = self._cluster, Survey()
        for name in nodes:
            host, offer = cluster.nodes.by_name.get(name), Counter[str]()
            if host and host.node:
                offer.update(host.node.allocatable)
                offer[GPUS] = sum([amount for resource, amount in offer.items() if is_gpu(resource)])
            if name in cluster.devices.published.shelves and (name == SHARED or (host and host.node)):
                supply = Reach(cluster.devices.published.on(name)).supply(cluster.devices.grants, set())
                drivers = [devices[0][0] + DRA for devices in survey.published(supply)[1]]
                whole = {(e.id[:2], min(e.counter_sets)) if e.draws else e.id for e in supply.devices}
                offer.update({DEVICES: len(whole), GPUS: len(drivers), **Counter(drivers)})
            self._tally.offer(name, Offer(dict(+offer), bool(host and host.node and host.node.cordoned)))

    def _unplaced(self, uid: str) -> Pod:
        waiting = self._simulation.view.waiting(uid)
        return waiting.pod if waiting else Pod.of(self._simulation.outcomes[uid].pod)

    def _file(self, stint: Stint, pod: api.Pod) -> None:
        if (ledger := self._simulation.ledger) is None:
            self._tally.file(stint, pod.metadata.namespace)
        elif app := ledger.application_of.get(stint.uid):
            self._tally.file(stint, app.queue.path or NO_GROUP)

    def _with_devices(self, pod: Pod, host: NodeInfo, grants: Set[Grant]) -> Holding:
        """Where DRA serves an extended resource, its devices count in its place."""
        held = dict(_with_gpus(tuple([e for e in pod.shape.requests.amounts if host.allocatable(e[0])])))
        for grant in grants:
            for device, part in self._gpus_in(grant) if self._answerable(grant) == pod.uid else ():
                for name in (GPUS, device[0] + DRA):
                    held[name] = held.get(name, 0) + part
        return tuple(held.items())

    def _gpus_in(self, grant: Grant) -> list[tuple[DeviceId, float]]:
        published = self._cluster.devices.slices.devices
        return [
            (each, float(fraction_of(published[each], grant.shares.get(each))) if each in published else 1)
            for each in sorted(grant.devices)
            if names_gpus(each[0])
        ]

    def _answerable(self, grant: Grant) -> str:
        """A claim that several pods share counts for one of those that run."""
        running = (uid for uid in grant.consumers if uid in self._tally.open and self._tally.open[uid].node)
        return min(running, key=lambda uid: self._tally.open[uid].started, default="")

    def _hand_over(self, left: Stint) -> None:
        holders = self._cluster.devices.grants.on
        for name in left.devices:
            driver, _, rest = name.partition("/")
            pool, _, device = rest.rpartition("/")
            for grant in holders.get((driver, pool, device), ()):
                self.measure(self._answerable(grant))


@lru_cache(maxsize=4096)
def _measured(requests: Requests) -> tuple[float, float, Holding]:
    """The GPUs and the cpu in them, and all of them."""
    holding = _with_gpus(requests.amounts)
    return dict(holding).get(GPUS, 0), requests.amount(CPU), holding


def _with_gpus(amounts: Amounts) -> Holding:
    gpus = sum([amount for name, amount in amounts if is_gpu(name)])
    return (*amounts, (GPUS, gpus)) if gpus else amounts
