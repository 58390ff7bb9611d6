"""Kueue's ClusterQueues, with their cohorts, flavors and LocalQueues."""

import re
from collections import Counter
from collections.abc import Sequence

from berth.dialects.convert.draft import WEIGHT, Draft, DraftQueue
from berth.dialects.dialect import Foreign
from berth.model import api
from berth.model.base import ApiObject, Metadata, Wire, at
from berth.model.kinds import Kind
from berth.model.quantity import Quantity, parse_milli
from berth.model.queues import resource_of
from berth.model.resources import amounts_of

_NAMES_A_MODEL = re.compile("product|accelerator|gpu|instance-type", re.IGNORECASE)


class _Quota(Wire):
    name: str = ""
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuotas(Wire):
    name: str = ""
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(Wire):
    flavors: tuple[_FlavorQuotas, ...] = ()


class _FairSharing(Wire):
    weight: Quantity = 1


class _Borrowing(Wire):
    policy: str = "Never"


class _Preemption(Wire):
    reclaim_within_cohort: str = "Never"
    within_cluster_queue: str = "Never"
    borrow_within_cohort: _Borrowing = _Borrowing()


class _Spec(Wire):
    """Of a ClusterQueue or a Cohort."""

    resource_groups: tuple[_ResourceGroup, ...] = ()
    cohort_name: str = ""
    #: The same, in v1beta1.
    cohort: str = ""
    parent_name: str = ""
    fair_sharing: _FairSharing = _FairSharing()
    namespace_selector: api.LabelSelector | None = None
    queueing_strategy: str = ""
    stop_policy: str = ""
    preemption: _Preemption = _Preemption()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: api.Present | None = None

    @property
    def parent(self) -> str:
        return self.cohort_name or self.cohort or self.parent_name


class ClusterQueue(Foreign):
    spec: _Spec = _Spec()


class Cohort(Foreign):
    spec: _Spec = _Spec()


class _FlavorSpec(Wire):
    node_labels: dict[str, str] = {}
    node_taints: tuple[api.Present, ...] = ()
    tolerations: tuple[api.Present, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Foreign):
    spec: _FlavorSpec = _FlavorSpec()


class _LocalSpec(Wire):
    cluster_queue: str = ""
    stop_policy: str = ""


class LocalQueue(Foreign):
    spec: _LocalSpec = _LocalSpec()


KINDS = tuple(
    Kind(
        each,
        "kueue.x-k8s.io/v1beta2",
        f"{each.__name__.lower()}s",
        namespaced=each is LocalQueue,
        optional=True,
        needs_extra_rights=True,
        other_versions=("kueue.x-k8s.io/v1beta1",),
    )
    for each in (ClusterQueue, Cohort, ResourceFlavor, LocalQueue)
)


def draft_of(objects: Sequence[ApiObject]) -> Draft:
    return _Conversion(objects).draft


class _Conversion:
    def __init__(self, objects: Sequence[ApiObject]) -> None:
        self.draft = Draft()
        self._suffixes = {
            each.key: self._suffix(each) for each in objects if isinstance(each, ResourceFlavor)
        }
        #: By queue: the keys that it names, and how much of each it may borrow. None is no limit.
        self._limits: dict[DraftQueue, dict[str, int | None]] = {}
        queues = sorted((each for each in objects if isinstance(each, ClusterQueue)), key=_name)
        cohorts = {each.key: each for each in objects if isinstance(each, Cohort)}
        named = {each.spec.parent for each in queues} | {each.spec.parent for each in cohorts.values()}
        cohorts = {
            name: cohorts.get(name) or Cohort(Metadata(name=name))
            for name in sorted({*named, *cohorts} - {""})
        }
        parents = {name: self._queue(each) for name, each in cohorts.items()}
        leaves = {each.key: self._queue(each) for each in queues}
        self.draft.plant(
            {parents[name]: parents.get(each.spec.parent) for name, each in cohorts.items()}
            | {leaves[each.key]: parents.get(each.spec.parent) for each in queues}
        )
        for top in self.draft.root.children:
            self._bound(top, may_borrow=False)
        self._forbid_other_flavors(list(leaves.values()))
        self._admit_namespaces(leaves, [each for each in objects if isinstance(each, LocalQueue)])

    def _suffix(self, flavor: ResourceFlavor) -> str:
        """What turns a resource's name into a key by model. A key has one label."""
        spec = flavor.spec
        labels = sorted(spec.node_labels, key=lambda label: (not _NAMES_A_MODEL.search(label), label))
        lost = {
            f"its labels beside {''.join(labels[:1])}": len(labels) > 1,
            "taints and tolerations (pods need their own)": spec.node_taints or spec.tolerations,
            "topologyName (pods' annotations name the labels)": spec.topology_name,
        }
        self._lose(flavor, lost)
        return f"@{labels[0]}={spec.node_labels[labels[0]]}" if labels else ""

    def _queue(self, given: ClusterQueue | Cohort) -> DraftQueue:
        made, spec = DraftQueue(type(given).__name__, given.key), given.spec
        limits = self._limits[made] = {}
        flavors = [flavor for group in spec.resource_groups for flavor in group.flavors]
        with at(f"{made.kind} {made.name}"):
            for flavor in flavors:
                for quota in flavor.resources:
                    key, nominal = (
                        quota.name + self._suffixes.get(flavor.name, ""),
                        _amount(quota, quota.nominal_quota),
                    )
                    made.guaranteed[key] = made.guaranteed.get(key, 0) + nominal
                    borrowed, before = quota.borrowing_limit, limits.get(key, 0)
                    limits[key] = (
                        None if borrowed is None or before is None else before + _amount(quota, borrowed)
                    )
            weight = max(parse_milli(spec.fair_sharing.weight), 1) / 1000
        made.properties |= {WEIGHT: f"{weight:.3f}".rstrip("0").rstrip(".")} if weight != 1 else {}
        lost: dict[str, object] = {
            f"the labels of flavor {e.name}, which is not among the objects": e.name not in self._suffixes
            for e in flavors
        }
        lost["lendingLimit (all that is idle is lent, and taken back)"] = any(
            quota.lending_limit is not None for flavor in flavors for quota in flavor.resources
        )
        self._lose(given, lost | (_policies(spec) if isinstance(given, ClusterQueue) else {}))
        return made

    def _bound(self, queue: DraftQueue, may_borrow: bool) -> Counter[str]:
        """Only nominal quota is ever lent. Returns that of the queue and of all below it."""
        nominal = Counter(queue.guaranteed)
        for child in queue.children:
            nominal.update(self._bound(child, may_borrow=True))
        borrowed = self._limits[queue] if may_borrow else dict.fromkeys(nominal, 0)
        most = {key: nominal[key] + more for key, more in borrowed.items() if more is not None}
        queue.guaranteed |= nominal
        queue.max |= {key: amount for key, amount in most.items() if "@" in key}
        # A resource's own name counts every model, whether or not a flavor has no labels.
        for name in {resource_of(key) for key in nominal}:
            keys = [key for key in nominal if resource_of(key) == name]
            if name in nominal:
                queue.guaranteed[name] = sum(nominal[key] for key in keys)
            if most.keys() >= set(keys):
                queue.max[name] = sum(most[key] for key in keys)
        return nominal

    def _forbid_other_flavors(self, leaves: list[DraftQueue]) -> None:
        keys = {key for limits in self._limits.values() for key in limits if "@" in key}
        for leaf in leaves:
            own = self._limits[leaf]
            leaf.max |= {key: 0 for key in keys if key not in own and resource_of(key) not in own}

    def _admit_namespaces(self, leaves: dict[str, DraftQueue], local_queues: list[LocalQueue]) -> None:
        """A Job's pods do not name its LocalQueue, so they go by their namespace."""
        homes: dict[str, DraftQueue] = {}
        # In the order of the rules.
        for each in sorted(local_queues, key=lambda each: (each.spec.cluster_queue, each.key)):
            queue, namespace = leaves.get(each.spec.cluster_queue), each.metadata.namespace or "default"
            if queue and all(child.name != namespace for child in queue.children):
                queue.children.append(DraftQueue("Namespace", namespace, path=f"{queue.path}.{namespace}"))
            if queue and homes.setdefault(namespace, queue) is not queue:
                what = (
                    f"its namespace has another, so its pods need the label queue: {queue.path}.{namespace}"
                )
                self._lose(each, {what: True})
            self._lose(each, {"its ClusterQueue, which is not among the objects": queue is None})
            self._lose(each, {"stopPolicy": each.spec.stop_policy not in ("", "None")})
        for queue in leaves.values():
            if queue.children:
                parent = {"name": "fixed", "value": queue.path}
                self.draft.rules.append({"name": "tag", "value": "namespace", "parent": parent})
            else:
                self.draft.lose(queue.kind, queue.name, "it has no LocalQueue, so pods need the label queue")

    def _lose(self, given: ApiObject, lost: dict[str, object]) -> None:
        for what in [what for what, is_set in lost.items() if is_set]:
            self.draft.lose(type(given).__name__, given.key, what)


def _policies(spec: _Spec) -> dict[str, object]:
    preemption, selector = spec.preemption, spec.namespace_selector
    return {
        "namespaceSelector": selector != api.LabelSelector(),
        "StrictFIFO (work that fits goes ahead)": spec.queueing_strategy == "StrictFIFO",
        "stopPolicy": spec.stop_policy not in ("", "None"),
        "admission checks": spec.admission_checks or spec.admission_checks_strategy,
        f"reclaimWithinCohort: {preemption.reclaim_within_cohort} (a guarantee is taken back from pods of no"
        " higher priority)": spec.parent and preemption.reclaim_within_cohort != "LowerPriority",
        f"withinClusterQueue: {preemption.within_cluster_queue} (a higher priority preempts a lower)": (
            preemption.within_cluster_queue != "LowerPriority"
        ),
        "borrowWithinCohort": preemption.borrow_within_cohort.policy != "Never",
        "the order of flavors (a pod goes where its queue has quota)": any(
            len(group.flavors) > 1 for group in spec.resource_groups
        ),
    }


def _amount(quota: _Quota, quantity: Quantity) -> int:
    return amounts_of({quota.name: quantity}).get(quota.name, 0)


def _name(given: ApiObject) -> str:
    return given.key
