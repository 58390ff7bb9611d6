"""A pod's shape: everything about it that decides where it may go. Alike pods share one."""

from collections.abc import Iterator
from typing import Self
from weakref import WeakValueDictionary

import msgspec

from berth.model import api
from berth.model.base import Value
from berth.model.claims import Claims, ContainerAsk, claims_of, container_asks
from berth.model.features import DEFAULT_FEATURES, Features
from berth.model.resources import Amounts, Requests, pod_limits, pod_requests, resize_is_infeasible
from berth.model.selectors import (
    Identity,
    NamespaceScope,
    NodeChoice,
    NodePreference,
    PodQuery,
    Selector,
    node_preferences,
)

DEFAULT_SCHEDULER = "default-scheduler"
ANY_ADDRESS = "0.0.0.0"
_SYSTEM_CRITICAL = 2_000_000_000


class HostPort(Value):
    protocol: str
    port: int
    address: str

    def clashes_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        return same_address and self.port == other.port and self.protocol == other.protocol


class PodTerm(Value):
    """A pod affinity term: some pods, and the node label within which they count as near."""

    pods: PodQuery
    topology_key: str

    @classmethod
    def of(cls, term: api.PodAffinityTerm, namespace: str) -> Self:
        others = Selector.of(term.namespace_selector) if term.namespace_selector else None
        scope = NamespaceScope(frozenset(term.namespaces or (() if others else (namespace,))), others)
        return cls(PodQuery(Selector.of(term.label_selector), (scope,)), term.topology_key)


class PodPreference(Value):
    #: Negative for anti-affinity.
    weight: int
    term: PodTerm


class Spread(Value):
    pods: PodQuery
    topology_key: str
    max_skew: int
    hard: bool
    min_domains: int
    honours_affinity: bool
    honours_taints: bool

    @classmethod
    def of(cls, constraint: api.SpreadConstraint, namespace: str, selector: Selector) -> Self:
        return cls(
            pods=PodQuery.within(namespace, selector, skips_terminating=True),
            topology_key=constraint.topology_key,
            max_skew=constraint.max_skew,
            hard=constraint.when_unsatisfiable == "DoNotSchedule",
            min_domains=constraint.min_domains or 1,
            honours_affinity=constraint.node_affinity_policy == "Honor",
            honours_taints=constraint.node_taints_policy == "Honor",
        )


class Controller(Value):
    api_version: str
    kind: str
    name: str
    uid: str


class Shape(msgspec.Struct, frozen=True, eq=False, weakref=True):
    """Interned, so compared by address."""

    identity: Identity
    controller: Controller | None
    #: The key of the gang that the pod is in, if any, and its role there.
    gang: str
    role: str
    #: It is its gang's driver, master, launcher, leader or head.
    leads: bool
    scheduler_name: str
    priority: int
    may_preempt: bool
    requests: Requests
    #: For metrics, and for which extenders serve the pod.
    limits: Amounts
    tolerations: tuple[api.Toleration, ...]
    node_choice: NodeChoice
    node_preferences: tuple[NodePreference, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    pod_preferences: tuple[PodPreference, ...]
    spread: tuple[Spread, ...]
    ports: tuple[HostPort, ...]
    images: tuple[str, ...]
    volume_images: tuple[str, ...]
    #: What a node must list in `status.declaredFeatures`.
    node_features: frozenset[str]
    claims: Claims
    container_asks: tuple[ContainerAsk, ...]

    @property
    def belongs_to_node(self) -> bool:
        """A DaemonSet's pod or a static one, which stays as long as its node does."""
        return self.controller is not None and self.controller.kind in ("DaemonSet", "Node")

    @property
    def is_essential(self) -> bool:
        return self.belongs_to_node or self.priority >= _SYSTEM_CRITICAL

    @property
    def rank(self) -> tuple[bool, int]:
        """Among a gang's members, the lowest is placed first and evicted last."""
        return not self.leads, -self.priority

    def differs_only_in_metadata(self, other: "Shape") -> bool:
        relabelled = msgspec.structs.replace(other, identity=self.identity, controller=self.controller)
        return msgspec.structs.astuple(relabelled) == msgspec.structs.astuple(self)


_shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
_identities: WeakValueDictionary[bytes, Identity] = WeakValueDictionary()
_fingerprint = msgspec.msgpack.Encoder().encode


def shape_of(
    pod: api.Pod, gang: str = "", role: str = "", leads: bool = False, features: Features = DEFAULT_FEATURES
) -> Shape:
    if not features.comparing_tolerations:
        kept = tuple([each for each in pod.spec.tolerations if not each.compares])
        pod = msgspec.structs.replace(pod, spec=msgspec.structs.replace(pod.spec, tolerations=kept))
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    owner = metadata.controller
    controller = Controller(owner.api_version, owner.kind, owner.name, owner.uid) if owner else None
    # But for images, volumes count only through `claims`: each pod gets a token volume with a random name.
    common = msgspec.structs.replace(
        spec,
        node_name="",
        scheduling_gates=(),
        volumes=spec.volumes and tuple([each for each in spec.volumes if each.image]),
        active_deadline_seconds=None,
        termination_grace_period_seconds=None,
    )
    claims = claims_of(pod)
    key = _fingerprint((metadata.namespace, metadata.labels, controller, common, claims, gang, role, leads))
    shape = _shapes.get(key)
    if shape is None:
        shape = _shapes[key] = _build(pod, controller, claims, gang, role, leads)
    if not (status.container_statuses or status.init_container_statuses or status.resources):
        return shape
    # A running pod keeps the shape that it had, unless it is being resized.
    containers = status.container_statuses, status.init_container_statuses
    whole = status.resources, status.allocated_resources, resize_is_infeasible(status)
    key += _fingerprint((containers, whole, features.shaping))
    running = _shapes.get(key)
    if running is None:
        requests = pod_requests(spec, status, features)
        running = shape if requests == shape.requests else msgspec.structs.replace(shape, requests=requests)
        _shapes[key] = running
    return running


def _build(
    pod: api.Pod, controller: Controller | None, claims: Claims, gang: str, role: str, leads: bool
) -> Shape:
    spec, namespace, labels = pod.spec, pod.metadata.namespace, pod.metadata.labels
    near, apart = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    return Shape(
        identity=_identities.setdefault(_fingerprint((namespace, labels)), Identity(namespace, labels)),
        controller=controller,
        gang=gang,
        role=role,
        leads=leads,
        scheduler_name=spec.scheduler_name or DEFAULT_SCHEDULER,
        priority=spec.priority or 0,
        may_preempt=spec.preemption_policy != "Never",
        requests=pod_requests(spec, api.PodStatus()),
        limits=pod_limits(spec),
        tolerations=spec.tolerations,
        node_choice=NodeChoice.of(spec.node_selector, spec.affinity.node_affinity.required),
        node_preferences=node_preferences(spec.affinity.node_affinity),
        affinity=tuple([PodTerm.of(term, namespace) for term in near.required]),
        anti_affinity=tuple([PodTerm.of(term, namespace) for term in apart.required]),
        pod_preferences=tuple(
            [
                PodPreference(sign * each.weight, PodTerm.of(each.pod_affinity_term, namespace))
                for sign, preferred in ((1, near.preferred), (-1, apart.preferred))
                for each in preferred
            ]
        ),
        spread=tuple(
            [
                Spread.of(
                    each, namespace, Selector.of(each.label_selector).narrowed(labels, each.match_label_keys)
                )
                for each in spec.topology_spread_constraints
            ]
        ),
        ports=tuple(_host_ports(spec)),
        images=tuple([_with_tag(each.image) for each in (*spec.init_containers, *spec.containers)]),
        volume_images=tuple([_with_tag(each.image.reference) for each in spec.volumes if each.image]),
        node_features=frozenset(_node_features(spec)),
        claims=claims,
        container_asks=container_asks(spec),
    )


def _host_ports(spec: api.PodSpec) -> Iterator[HostPort]:
    for container in (*(each for each in spec.init_containers if each.is_sidecar), *spec.containers):
        for port in container.ports:
            if port.host_port > 0:
                yield HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)


def _node_features(spec: api.PodSpec) -> Iterator[str]:
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    for container in (*spec.init_containers, *spec.containers):
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                yield "RestartAllContainersOnContainerExits"
        for mount in container.volume_mounts:
            if mount.bind_mount_options:
                yield "VolumeBindMountOptions"


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
