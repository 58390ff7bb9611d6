"""Quota's say in where a pod goes: its cost depends on the node's model, and on the devices that it gets."""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from berth.engine.placement.planner import Plan, Planner, admitted_by
from berth.framework.plugin import MAX_SCORE, Filter, Reads, Reason, Scorer
from berth.model.pod import Pod
from berth.plugins.dynamic_resources.cost import claim_costs, least_cost
from berth.plugins.dynamic_resources.counts import DeviceCounts
from berth.quota.accounts import Application
from berth.quota.amounts import Charges, is_device, summed
from berth.quota.book import Confinement
from berth.quota.guarantees import is_guaranteed
from berth.quota.ledger import Ledger
from berth.quota.limits import Excess, excess
from berth.quota.models import Model, narrowed
from berth.quota.options import ask_for, asker_of, can_afford, options_for, total_of
from berth.quota.plugins import Plugins
from berth.quota.tariff import on_model
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import EventType
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection, Supposition
from berth.state.steps import Step

#: Stands in for the name of a plugin.
QUOTA = "Quota"
#: A node within the guarantee goes before any that is not, whatever the profile's own scores.
_WEIGHT = 10**9
_HELPED_BY = (EventType.ROOM_FREED, EventType.NODE_LABELS, EventType.DEVICES, EventType.DEVICE_CLASSES)


class QuotaRules(Plugins):
    def __init__(self, cluster: Cluster, planner: Planner, ledger: Ledger) -> None:
        super().__init__(cluster)
        self._planner = planner
        self._ledger = ledger

    def claim_costs(self, pod: Pod, steps: Sequence[Step]) -> Mapping[str, Mapping[str, Fraction]]:
        return claim_costs(self.cluster, pod, steps)

    def capacity(self, resource: str) -> Floats:
        cluster, offered = self.cluster, super().capacity(resource)
        for name in self._ledger.tariff.classes_behind(resource):
            counts = cluster.derive((DeviceCounts, name), partial(DeviceCounts, cluster, name))
            offered = np.maximum(offered, counts.on(Selection(cluster))[0])
        return offered

    def admitting(self, pod: Pod) -> Mask:
        filters = self._planner.plan(pod.shape).node_filters
        return admitted_by(filters, Selection(self.cluster), self.cluster.nodes.present)

    def amend(self, pod: Pod, plan: Plan) -> Plan:
        """Adds nothing for a pod that costs its queue the same wherever it goes."""
        ledger = self._ledger
        tariff, app = ledger.tariff, ledger.application_of.get(pod.uid)
        if app is None or (tariff.is_plain(pod) and not app.has_open_costs):
            return plan
        limits_devices = any(is_device(key) for each in app.limited for key, _ in each.bounds.max)
        is_open = limits_devices and not set(tariff.most(pod)) <= set(tariff.bill(pod).amounts)
        # A gang is admitted at the least that it could cost, and one member may take what another needs.
        app.has_open_costs |= is_open and bool(pod.shape.gang)
        plan = self._within_means(app, pod, plan) if is_open else plan
        others = plan.filters
        options = options_for(ledger, app, [pod]) if app.model_keys else ()
        if options and options[0].models:
            plan = plan.with_filter(QUOTA, _ByModel(ledger, app, pod), first=False)
        if len(options) > 1:
            scorers = [*plan.cluster_scorers, (_Guaranteed(ledger, app, pod), _WEIGHT)]
            plan = replace(plan, cluster_scorers=scorers)
        if is_open or (app.has_open_costs and limits_devices):
            plan = plan.with_filter(QUOTA, _AsAllocated(ledger, app, pod, others), first=False)
        return plan

    def _within_means(self, app: Application, pod: Pod, plan: Plan) -> Plan:
        """`firstAvailable` passes over the alternatives that quota cannot pay for, unless that is all."""
        ledger, devices, barred = self._ledger, self.cluster.devices, dict[str, set[str]]()
        claims = filter(None, (devices.claims.get(name.key) for name in pod.shape.claims.devices))
        for claim in [each for each in claims if not devices.allocation(each)]:
            for request in [each for each in claim.spec.devices.requests if each.first_available]:
                prices = {
                    name: (e.device_class_name, least_cost(self.cluster, e))
                    for name, e in request.alternatives
                }
                dear = {
                    name
                    for name, price in prices.items()
                    if not can_afford(ledger, app, pod, price, prices.values())
                }
                barred.setdefault(claim.key, set()).update(dear if len(dear) < len(prices) else ())
        if not any(barred.values()):
            return plan
        devices.barred = barred
        try:
            return self._planner.plan(pod.shape)
        finally:
            devices.barred = {}


@dataclass(frozen=True, eq=False)
class _Rule:
    reads = Reads.CLUSTER
    ledger: Ledger
    app: Application
    pod: Pod

    @property
    def confinement(self) -> Confinement | None:
        confinement = self.ledger.confinement
        return confinement if confinement and confinement.app is self.app else None

    def on(self, wanted: Set[Model], nodes: Selection) -> Mask:
        (models, codes), keys = self.ledger.tariff.models.column(), self.app.model_keys
        return np.array([narrowed(each, keys) in wanted for each in models])[codes[nodes.rows]]

    def excess(self, ask: Charges) -> Excess | None:
        return excess(self.app, ask, asker=asker_of(self.ledger, self.app, [self.pod]))


class _ByModel(_Rule, Filter):
    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        options = options_for(self.ledger, self.app, [self.pod])
        if confinement := self.confinement:
            ceilings, used = confinement.ceilings, self.app.used
            within = (
                e
                for e in options
                if all(used.get(k, 0) + n <= ceilings[k] for k, n in e.ask if k in ceilings)
            )
            allowed = {model for each in within for model in each.models} & confinement.models
            yield Reason("node(s) were of another model", (), unresolvable=True), ~self.on(allowed, nodes)
            return
        for option in options:
            if over := self.excess(tuple([each for each in option.ask if "@" in each[0]])):
                yield _reason(over), self.on(option.models, nodes)


class _Guaranteed(_Rule, Scorer):
    def scores(self, nodes: Selection) -> Floats | None:
        options = options_for(self.ledger, self.app, [self.pod])
        within = {
            model for each in options if is_guaranteed(self.app.queue, each.ask) for model in each.models
        }
        return np.where(self.on(within, nodes), float(MAX_SCORE), 0.0) if within else None


@dataclass(frozen=True, eq=False)
class _AsAllocated(_Rule, Filter):
    """For claims whose cost is known only with their devices. It asks for those only near a limit."""

    others: Sequence[Filter]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        # A search for victims settles with quota once the pod is placed.
        if self.confinement or isinstance(nodes, Supposition) or not self._could_exceed():
            return
        cluster, tariff = nodes.cluster, self.ledger.tariff
        rows = np.arange(len(cluster.nodes))[nodes.rows]
        positions = admitted_by(self.others, nodes, cluster.nodes.present[nodes.rows]).nonzero()[0]
        for rule in self.others if len(positions) else ():
            rule.confirm(Selection(cluster, rows[positions]))
        verdicts: dict[Hashable, Excess | None] = {}
        refused: dict[Reason, Mask] = {}
        for position in positions.tolist():
            host = cluster.nodes.hosts[rows[position]]
            offers = tuple([bool(host.allocatable(ask.resource)) for ask in self.pod.shape.container_asks])
            if (key := (cluster.devices.fingerprint(host), tariff.models.of(host), offers)) not in verdicts:
                verdicts[key] = self._excess_on(host)
            if over := verdicts[key]:
                refused.setdefault(_reason(over), np.zeros(len(rows), np.bool_))[position] = True
        yield from refused.items()

    def _could_exceed(self) -> bool:
        tariff = self.ledger.tariff
        most = summed(tariff.most(self.pod), tariff.bill(self.pod).amounts)
        return any(self._excess_of_devices(on_model(most, model)) for model in tariff.models.column()[0])

    def _excess_on(self, host: NodeInfo) -> Excess | None:
        steps = [step for rule in self.others for step in rule.reserve(self.pod, host)]
        total = total_of(self.app, [self.ledger.tariff.bill(self.pod, host, steps)])
        return self._excess_of_devices(ask_for(self.ledger, self.app, total, [self.pod]))

    def _excess_of_devices(self, ask: Charges) -> Excess | None:
        """To make way for this member, a gang's earlier ones may have chosen dearer devices of any class."""
        theirs = [(key, 0) for key in self.app.used] if self.pod.shape.gang else []
        return self.excess(tuple([each for each in summed(ask, theirs) if is_device(each[0])]))


def _reason(over: Excess) -> Reason:
    return Reason(
        f"node(s) would take {over.account.title} past its max of {over.resource}{over.remark}", _HELPED_BY
    )
