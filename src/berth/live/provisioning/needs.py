"""Which nodes each waiting gang needs, put so that an autoscaler cannot find them where Berth could not.

An autoscaler tries a request's pods on the nodes that exist before it adds any, and knows nothing of a gang's
topology, of reservations or of placeholders. So the templates rule out the room that only seems to be there.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from berth.engine.inspect import Unit, View
from berth.engine.reasons import GangDoesNotFit
from berth.framework.plugin import UNSCHEDULABLE
from berth.model import api
from berth.model.base import Metadata
from berth.model.node import HOSTNAME
from berth.model.pod import Pod
from berth.model.provisioning import NAME_PREFIX
from berth.state.cluster import Cluster
from berth.state.nodes import NodeInfo

_TOGETHER = "berth/provisioning-request"


@dataclass(frozen=True)
class Need:
    """A gang's minimum, for which no nodes have room."""

    unit: Unit
    #: Alike members together.
    sets: Sequence[Sequence[Pod]]

    @property
    def members(self) -> list[Pod]:
        return [pod for each in self.sets for pod in each]

    @property
    def stem(self) -> str:
        """The same for as long as the need is, in any process."""
        sizes = sorted((each[0].shape.role, each[0].shape.requests.amounts, len(each)) for each in self.sets)
        about = msgspec.json.encode((self.unit.gang, self.unit.spec.required_topology, sizes))
        return NAME_PREFIX + hashlib.sha256(about).hexdigest()[:12]


def needs_in(view: View) -> dict[str, Need | None]:
    """By gang. None for one that has yet to be tried, whose need is not known."""
    needs: dict[str, Need | None] = {}
    for gang, pod in {each.shape.gang: each for each in view.pending_pods() if each.shape.gang}.items():
        unit = view.unit_of(pod)
        if unit and unit.missing:
            told = [each.reason if (each := view.waiting(member.uid)) else None for member in unit.pods]
            if not any(told):
                needs[gang] = None
            elif any(map(_wants_nodes, told)) and not any(map(view.cluster.nominated_node, unit.pods)):
                marked = [
                    pod
                    for pod, why in zip(unit.pods, told, strict=True)
                    if why and why.condition == UNSCHEDULABLE
                ]
                # Only members for which the queue has quota are marked.
                if len(marked) >= unit.missing:
                    needs[gang] = Need(unit, _in_sets(_minimum(unit, marked)))
    return needs


def _wants_nodes(reason: object) -> bool:
    return isinstance(reason, GangDoesNotFit) and reason.nodes is not None and not reason.nodes.veto


def _minimum(unit: Unit, waiting: Iterable[Pod]) -> list[Pod]:
    """Each role's own minimum, and then those that would be placed first."""
    short = Counter({role.name: role.minimum for role in unit.spec.roles})
    short.subtract(pod.shape.role for pod in unit.standing)
    required, others = list[Pod](), list[Pod]()
    for pod in sorted(waiting, key=lambda each: (each.shape.rank, each.placeholder, each.name)):
        (required if short[pod.shape.role] > 0 else others).append(pod)
        short[pod.shape.role] -= 1
    return [*required, *others][: max(unit.missing, len(required))]


def _in_sets(pods: Iterable[Pod]) -> list[list[Pod]]:
    """Not by shape, since each member of a Job has a label of its own."""
    sets: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        shape = pod.shape
        rules = shape.node_choice, shape.tolerations, shape.ports, shape.affinity, shape.anti_affinity
        sets.setdefault((shape.role, shape.requests.amounts, rules), []).append(pod)
    return list(sets.values())


def template_for(need: Need, sample: Pod, given: api.PodTemplate, cluster: Cluster) -> api.PodTemplate:
    """`given` is the sample's own labels and spec. Only what decides its node is kept."""
    spec, unit = given.spec, need.unit
    affinity, selector, key = spec.affinity, spec.node_selector, unit.spec.required_topology
    hosts = (cluster.placed[pod.uid].node for pod in unit.standing)
    domain = next((node.labels[key] for node in hosts if node and key in node.labels), None)
    if domain is not None:
        selector = selector | {key: domain}
    elif key:
        near = api.PodAffinityTerm(key, api.LabelSelector({_TOGETHER: need.stem}))
        together = replace(affinity.pod_affinity, required=(*affinity.pod_affinity.required, near))
        affinity = replace(affinity, pod_affinity=together)
    # No domain has room for the whole gang, so all of it is asked for anew.
    anew = bool(key) and domain is None
    useless = [
        host
        for host in cluster.nodes.hosts
        if _seems_to_fit(sample, host) and (anew or _is_kept(host, unit, cluster))
    ]
    if names := sorted({name for host in useless if host.node and (name := host.node.labels.get(HOSTNAME))}):
        affinity = replace(affinity, node_affinity=_outside(names, affinity.node_affinity))

    def bare(containers: Iterable[api.Container]) -> tuple[api.Container, ...]:
        return tuple(
            api.Container(
                each.name or "main",
                each.image or "pause",
                each.resources,
                each.ports,
                "Always" * each.is_sidecar,
            )
            for each in containers
        )

    kept = api.PodSpec(
        containers=bare(spec.containers),
        init_containers=bare(spec.init_containers),
        resources=spec.resources,
        overhead=spec.overhead,
        priority_class_name=spec.priority_class_name,
        runtime_class_name=spec.runtime_class_name,
        node_selector=selector,
        affinity=affinity,
        tolerations=spec.tolerations,
        topology_spread_constraints=spec.topology_spread_constraints,
        resource_claims=spec.resource_claims,
    )
    return api.PodTemplate(Metadata(labels=given.metadata.labels | {_TOGETHER: need.stem}), kept)


def _seems_to_fit(pod: Pod, host: NodeInfo) -> bool:
    """Errs towards yes. A resource that the node does not list may come from its devices."""
    unseen = [each.shape.requests for each in host.pods.values() if each.placeholder]
    return all(
        not host.allocatable(name) or amount <= host.free(name) + sum(each.amount(name) for each in unseen)
        for name, amount in pod.shape.requests.amounts
    )


def _is_kept(host: NodeInfo, unit: Unit, cluster: Cluster) -> bool:
    """Whether room there is kept for others in a way that no object shows."""
    reserved = (pod for uid, pod in host.held.items() if not cluster.holds[uid].is_nomination)
    placeholders = (pod for pod in host.pods.values() if pod.placeholder)
    return any(pod.shape.gang != unit.gang for pod in (*reserved, *placeholders))


def _outside(hostnames: Sequence[str], affinity: api.NodeAffinity) -> api.NodeAffinity:
    outside = api.Expression(HOSTNAME, "NotIn", tuple(hostnames))
    terms = affinity.required.node_selector_terms if affinity.required else (api.NodeSelectorTerm(),)
    narrowed = [replace(term, match_expressions=(*term.match_expressions, outside)) for term in terms]
    return replace(affinity, required=api.NodeSelector(tuple(narrowed)))
