"""The one charge: what a pod costs on a node, however its devices were asked for."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from berth.model.base import Value
from berth.model.devices import IMPLICIT_RESOURCE_PREFIX, MAX_DEVICES_IN_CLAIM
from berth.model.gpus import is_gpu
from berth.model.pod import Pod
from berth.quota.amounts import Amount, Charges, Totals, add, summed
from berth.quota.models import Model, Models
from berth.quota.plugins import Plugins
from berth.state.cluster import Cluster
from berth.state.grants import extended_owner
from berth.state.nodes import NodeInfo
from berth.state.steps import Step

#: A claim's key, and what it costs under one name. It counts once, however many pods use the claim.
ClaimItem = tuple[str, str, Amount]


class Bill(Value):
    priority: int
    in_gang: bool
    #: Its node's, if it has one.
    row: int | None
    #: With its claims, and without.
    amounts: Charges
    own: Charges
    claims: tuple[ClaimItem, ...] = ()


class Tariff:
    def __init__(self, cluster: Cluster, plugins: Plugins) -> None:
        self.cluster = cluster
        self.plugins = plugins
        self.models = Models(cluster, plugins)
        self._devices = cluster.devices

    def is_plain(self, pod: Pod) -> bool:
        """Whether it costs just what it requests, wherever it goes."""
        return not (self.models.keys or pod.shape.claims.devices or self._is_served(pod))

    def bill(self, pod: Pod, host: NodeInfo | None = None, steps: Sequence[Step] = ()) -> Bill:
        """Without a node it is the least that the pod can cost, and names no model."""
        shape, row = pod.shape, host.row if host else None
        if self.is_plain(pod) and not steps:
            return Bill(shape.priority, bool(shape.gang), row, shape.requests.amounts, shape.requests.amounts)
        own, claims = self._itemise(pod, host, steps)
        model = self.models.of(host)
        own = on_model(own, model)
        items = [(key, *each) for key, cost in claims.items() for each in on_model(cost, model)]
        amounts = summed(own, [item[1:] for item in items]) if items else own
        return Bill(shape.priority, bool(shape.gang), row, amounts, own, tuple(items))

    def most(self, pod: Pod) -> Charges:
        """No allocation costs more in devices than this. Claims that have their devices are left out."""
        devices, counts = self._devices, Totals()
        for name, amount in pod.shape.requests.amounts if self._is_served(pod) else ():
            add(counts, [(devices.class_for[name], amount)] if name in devices.class_for else (), 1)
        claims = filter(None, (devices.claims.get(name.key) for name in pod.shape.claims.devices))
        for request in [
            e for claim in claims if not devices.allocation(claim) for e in claim.spec.devices.requests
        ]:
            largest: Totals = {}
            for each in [each for _, each in request.alternatives if not each.admin_access]:
                count = MAX_DEVICES_IN_CLAIM if each.allocation_mode == "All" else each.count
                largest[each.device_class_name] = max(largest.get(each.device_class_name, 0), count)
            add(counts, largest.items(), 1)
        return self.by_name(counts)

    def under_every_name(self, amounts: Charges) -> Charges:
        """For requests that are no pod's."""
        class_for = self._devices.class_for
        devices = [self.by_name({class_for[name]: n}) for name, n in amounts if name in class_for]
        return summed([each for each in amounts if each[0] not in class_for], *devices)

    def gpus(self, amounts: Iterable[tuple[str, float]]) -> float:
        """Each counts once, though it is charged under two names and for its model."""
        given, total = {name: n for name, n in amounts if "@" not in name and is_gpu(name)}, 0.0
        for name, amount in given.items():
            aliases = self._names(name.removeprefix(IMPLICIT_RESOURCE_PREFIX))[1:]
            total += max(amount - sum([given.get(each, 0) for each in aliases]), 0)
        return total

    def classes_behind(self, resource: str) -> list[str]:
        """Those whose devices are charged under the name."""
        return [name for name in self._devices.classes if resource in self._names(name)]

    def resource_names(self) -> set[str]:
        """All that the cluster has."""
        return {
            *self.cluster.nodes.resource_names(),
            *[n for each in self._devices.classes for n in self._names(each)],
        }

    def _is_served(self, pod: Pod) -> bool:
        asks, class_for = pod.shape.container_asks, self._devices.class_for
        return bool(asks and class_for) and any(ask.resource in class_for for ask in asks)

    def _itemise(
        self, pod: Pod, host: NodeInfo | None, steps: Sequence[Step]
    ) -> tuple[Charges, dict[str, Charges]]:
        """What it costs by its requests, and by each of its claims."""
        requested, class_for = pod.shape.requests.amounts, self._devices.class_for
        if not (pod.shape.claims.devices or steps or self._is_served(pod)):
            return requested, {}
        costs = dict(self.plugins.claim_costs(pod, steps))
        allocated: Mapping[str, Fraction] = costs.pop(extended_owner(pod.uid), {})
        # A node's device plugin goes before the class, and gives whole devices.
        whole = [
            e for e in requested if class_for.get(e[0]) not in allocated or (host and host.allocatable(e[0]))
        ]
        delegated = {class_for[name] for name, amount in requested if (name, amount) not in whole}
        unused = {class_for.get(name) for name, _ in whole} - delegated
        by_dra = {each: count for each, count in allocated.items() if each not in unused}
        own = summed(self.under_every_name(tuple(whole)), self.by_name(by_dra))
        return own, {key: self.by_name(cost) for key, cost in costs.items()}

    def by_name(self, by_class: Mapping[str, Amount]) -> Charges:
        """Devices count under their class's implicit name, and under its extended resource."""
        counts = {each: n.numerator if n.denominator == 1 else n for each, n in by_class.items()}
        return summed([(name, count) for each, count in counts.items() for name in self._names(each)])

    def _names(self, class_name: str) -> list[str]:
        known = self._devices.classes.get(class_name)
        alias = known.spec.extended_resource_name if known else ""
        return [IMPLICIT_RESOURCE_PREFIX + class_name, *filter(None, [alias])]


def asks_for_gpus(pod: Pod) -> bool:
    """Most claims are for GPUs."""
    return bool(pod.shape.claims.devices) or any(is_gpu(ask.resource) for ask in pod.shape.container_asks)


def on_model(amounts: Charges, model: Model) -> Charges:
    """With what they also count for under the model's keys."""
    if not model:
        return amounts
    return summed(
        amounts, [(key, amount) for name, amount in amounts for resource, key in model if resource == name]
    )
