"""Volcano's PodGroups as gangs."""

import contextlib
from collections.abc import Iterable

from berth.dialects import labels
from berth.dialects.annotations import annotated
from berth.dialects.dialect import Definer, Dialect, Reading
from berth.dialects.priorities import PRIORITY_CLASSES, take_priority
from berth.dialects.volcano.objects import (
    DEFAULT_QUEUE,
    HYPER_NODES,
    POD_GROUPS,
    HyperNode,
    NetworkTopology,
    PodGroup,
    PodGroupSpec,
    SubGroupPolicy,
)
from berth.dialects.volcano.tiers import Tiers
from berth.engine.changes import Change
from berth.model.base import ApiObject, InputError
from berth.model.gangs import Disruption, GangSpec, Role, Subgroup
from berth.model.kinds import NO_RIGHTS
from berth.model.selectors import Labels, Selector

GROUP_NAME, QUEUE_NAME = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/queue-name"
_PREFIX = "volcano:"
_NO_TIERS = Tiers({}, "")


def gang_key(group_key: str) -> str:
    return group_key.replace("/", f"/{_PREFIX}", 1)


def group_key(gang: str) -> str:
    """Empty for a gang of another format."""
    namespace, found, name = gang.partition(f"/{_PREFIX}")
    return f"{namespace}/{name}" if found else ""


class VolcanoGroups(Dialect):
    kinds = (POD_GROUPS, HYPER_NODES, PRIORITY_CLASSES)
    marks = frozenset({GROUP_NAME, QUEUE_NAME})

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        return self.listed(kind)

    def listed(self, kind: type[ApiObject]) -> Iterable[Change]:
        if kind is HyperNode and self.store.is_listed(kind):
            specs = {name: each.spec for name, each in self.store.all(HyperNode).items()}
            why = self.store.why_unreadable(HyperNode)
            tiers, before = Tiers(specs, why if why.startswith(NO_RIGHTS) else ""), self._tiers()
            if (tiers.specs, tiers.unreadable) != (before.specs, before.unreadable):
                self.store.put(Tiers, "", tiers)
        return ()

    def declared_by(self, kind: type[ApiObject], key: str) -> tuple[str, Definer] | None:
        definer = Definer(self.defined_by, (kind, key, self._gang))
        return (gang_key(key), definer) if kind is PodGroup else None

    def read(self, reading: Reading) -> None:
        pod = reading.pod.metadata
        queue, name = pod.annotations.get(QUEUE_NAME, ""), pod.annotations.get(GROUP_NAME)
        if name and (group := self.store.part(PodGroup, reading.key_of(name), _spec)):
            queue = group.queue
            if not reading.gang:
                self._follow(reading, group)
        if name and not reading.gang:
            self.join_declared(reading, PodGroup, name)
        if queue not in ("", DEFAULT_QUEUE):
            reading.foreign_queue, reading.queue_mark = queue, QUEUE_NAME

    def _tiers(self) -> Tiers:
        return self.store.get(Tiers) or _NO_TIERS

    def _topology(self, asked: NetworkTopology | None) -> tuple[str, tuple[str, ...]]:
        return self._tiers().topology(asked) if asked else ("", ())

    def _gang(self, group: PodGroup) -> GangSpec:
        group.check()
        spec, policies = group.spec, group.spec.sub_group_policy
        for each in spec.topologies:
            self._topology(each)
        required, preferred = self._topology(spec.network_topology)
        gang = GangSpec(
            minimum=max(spec.min_member, 0),
            min_resources=spec.admission_size(),
            required_topology=required,
            preferred_topology=preferred,
            network=self._tiers() if spec.topologies else None,
            roles=tuple([Role(*each) for each in spec.tasks.items()]),
            min_subgroups=tuple([Role(e.name, e.min_sub_groups) for e in policies if e.min_sub_groups > 0]),
            # A sub-group that loses a member is of no more use than a gang that does.
            disruption=Disruption.NONE if any(e.sub_group_size > 1 for e in policies) else Disruption.SURPLUS,
            # Where Berth writes the status it also counts for itself, and must not believe an old count.
            succeeded=0 if self.formats.volcano_status else group.status.succeeded,
        )
        return annotated(gang, group.metadata)

    def _follow(self, reading: Reading, group: PodGroupSpec) -> None:
        pod = reading.pod.metadata
        if group.priority_class_name:
            take_priority(self.store, reading, group.priority_class_name)
        if group.min_task_member:
            task = pod.annotations.get(labels.VOLCANO_TASK) or pod.labels.get(labels.VOLCANO_TASK, "")
            reading.role = task if task in group.tasks else ""
        if group.topologies and not (tiers := self._tiers()).specs:
            why = tiers.unreadable or "there are no HyperNodes"
            reading.warnings.append(f"its PodGroup's networkTopology cannot be followed: {why}")
        for policy in group.sub_group_policy:
            if (instance := _instance(policy, pod.labels)) is not None:
                # The gang's definition reports it.
                with contextlib.suppress(InputError):
                    required, preferred = self._topology(policy.network_topology)
                    size = max(policy.sub_group_size, 1)
                    reading.subgroups = (Subgroup(policy.name, instance, required, preferred, size),)
                return


def _spec(group: PodGroup) -> PodGroupSpec:
    return group.spec


def _instance(policy: SubGroupPolicy, pod: Labels) -> str | None:
    """None if the policy is not for the pod."""
    if policy.label_selector is None and not policy.match_label_keys:
        return None
    values = [pod.get(key, "") for key in policy.match_label_keys]
    selected = policy.label_selector is None or Selector.of(policy.label_selector).matches(pod)
    return ",".join(values) if selected and all(values) else None
