"""LeaderWorkerSets."""

import dataclasses
import hashlib
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError, Metadata, OwnerReference, Wire
from berth.model.storage import PersistentVolumeClaim
from berth.simulate.start_order import Milestone
from berth.simulate.workloads.base import (
    After,
    Lookup,
    Part,
    PodSet,
    Workload,
    alone_in_domain,
    check_groups,
    checked,
    marked,
)
from berth.simulate.workloads.builtin import Ordinals, StatefulSet, StatefulSetSpec
from berth.simulate.workloads.gangs import VOLCANO, VOLCANO_QUEUE, PodGroup, gang_scheduler, requests_of

_PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME = f"{_PREFIX}name"
_GROUP, _WORKER = f"{_PREFIX}group-index", f"{_PREFIX}worker-index"
_GROUP_KEY, _SUBGROUP_KEY = f"{_PREFIX}group-key", f"{_PREFIX}subgroup-key"
_EXCLUSIVE, _SUBGROUP_EXCLUSIVE = f"{_PREFIX}exclusive-topology", f"{_PREFIX}subgroup-exclusive-topology"
_PATH = "spec.leaderWorkerTemplate"


class _SubGroupPolicy(Wire):
    sub_group_size: int
    sub_group_policy_type: str = "LeaderWorker"


class _Group(Wire):
    worker_template: api.PodTemplate
    leader_template: api.PodTemplate | None = None
    size: int = 1
    sub_group_policy: _SubGroupPolicy | None = None
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class _Spec(Wire):
    leader_worker_template: _Group
    replicas: int = 1
    startup_policy: str = "LeaderCreated"


class LeaderWorkerSet(Workload, kw_only=True):
    API_VERSION = "leaderworkerset.x-k8s.io/v1"
    spec: _Spec

    def parts(self, others: Lookup) -> Iterator[Part]:
        group, name = self.spec.leader_worker_template, self.metadata.name
        if group.size < 1 or (group.sub_group_policy and group.sub_group_policy.sub_group_size < 1):
            raise InputError(f"{_PATH}: size and subGroupSize must be at least 1")
        check_groups(checked(self.spec.replicas, "spec.replicas"))
        spec = StatefulSetSpec(
            group.leader_template or group.worker_template,
            api.LabelSelector({NAME: name, _WORKER: "0"}),
            self.spec.replicas,
            volume_claim_templates=group.volume_claim_templates,
        )
        leaders = StatefulSet(self.child(name), spec=spec)
        yield leaders.seen
        pods = leaders.pods(f"{_PATH}.{'leader' if group.leader_template else 'worker'}Template")
        for index in pods.indexes:
            yield from self._group(index, dataclasses.replace(pods, indexes=range(index, index + 1)))

    def _group(self, index: int, leader: PodSet) -> Iterator[Part]:
        group, name = self.spec.leader_worker_template, f"{self.metadata.name}-{index}"
        selector = {NAME: self.metadata.name, _GROUP: str(index), _GROUP_KEY: self._key(name)}
        owner = OwnerReference("v1", "Pod", name, f"{self.metadata.namespace}/{name}", controller=True)
        spec = StatefulSetSpec(
            marked(group.worker_template, annotations={f"{_PREFIX}leader-name": name}),
            api.LabelSelector(selector),
            checked(group.size - 1, f"{_PATH}.size"),
            Ordinals(1),
            group.volume_claim_templates,
        )
        followers = StatefulSet(replace(self.child(name), owner_references=(owner,)), spec=spec)
        yield followers.seen
        leader = dataclasses.replace(self._members(leader, selector, leads=True), stages=(name,))
        workers = self._members(followers.pods(f"{_PATH}.workerTemplate"), selector, leads=False)
        topology_key, waits = (
            self.metadata.annotations.get(_EXCLUSIVE),
            self.spec.startup_policy == "LeaderReady",
        )
        if topology_key or waits:
            after = After((Milestone(name),), f"{name} {'is ready' if waits else 'has a node'}")
            beside = (name, topology_key) if topology_key else None
            workers = dataclasses.replace(workers, after=after, beside=beside)
        if gang_scheduler([leader.template, workers.template]) != VOLCANO:
            yield from (leader, workers)
            return
        gang = PodGroup(
            self.child(f"{name}-{self.suffix}"),
            1 if waits else group.size,
            requests_of([(leader, 1), (workers, group.size - 1)]),
            {"queue": self.metadata.annotations.get(VOLCANO_QUEUE)},
        )
        yield from gang.around(VOLCANO, [("", leader), ("", workers)])

    def _members(self, pods: PodSet, selector: dict[str, str], leads: bool) -> PodSet:
        """With what the controller and its webhook add to a StatefulSet's pods."""
        group, given = self.spec.leader_worker_template, self.metadata.annotations
        notes = {key: given[key] for key in (_EXCLUSIVE, _SUBGROUP_EXCLUSIVE) if key in given}
        notes[f"{_PREFIX}size"] = str(group.size)
        if policy := group.sub_group_policy:
            notes[f"{_PREFIX}subgroup-size"] = str(policy.sub_group_size)
            notes[f"{_PREFIX}subgroup-policy-type"] = policy.sub_group_policy_type
        template = marked(pods.template, selector | {f"{_PREFIX}template-revision-hash": self.suffix}, notes)
        if leads and policy and policy.sub_group_policy_type == "LeaderExcluded":
            policy = None
        if leads and _EXCLUSIVE in notes:
            template = alone_in_domain(template, notes[_EXCLUSIVE], _GROUP_KEY)
        if policy and _SUBGROUP_EXCLUSIVE in notes:
            template = alone_in_domain(template, notes[_SUBGROUP_EXCLUSIVE], _SUBGROUP_KEY)

        def identity(index: int) -> Metadata:
            own, rank = pods.identity(index), 0 if leads else index
            labels = {_WORKER: str(rank)}
            if policy:
                # If the workers alone fill the sub-groups, the leader is an extra member of the first.
                size = policy.sub_group_size
                number = max(rank - (group.size % size == 1), 0) // size
                labels[f"{_PREFIX}subgroup-index"] = str(number)
                labels[_SUBGROUP_KEY] = self._key(f"{selector[_GROUP_KEY]}/{number}")
            return replace(own, labels=own.labels | labels)

        return dataclasses.replace(pods, template=template, identity=identity)

    def _key(self, name: str) -> str:
        return hashlib.sha1(f"{self.metadata.namespace}/{name}".encode(), usedforsecurity=False).hexdigest()
