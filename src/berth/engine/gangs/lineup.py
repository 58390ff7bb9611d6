"""Which of a gang's waiting members are placed next, given its roles and sub-groups."""

import math
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.engine.gangs.gang import Gang
from berth.engine.gangs.ranks import Path, numbered, subgroups_of
from berth.engine.placement.levels import domain_of
from berth.engine.reasons import GangNotReady
from berth.engine.unit import Unit
from berth.model.gangs import GangSpec, Role
from berth.model.pod import Pod
from berth.state.cluster import Cluster


@dataclass(eq=False)
class _Batch:
    """A sub-group whose members start together."""

    name: str
    minimum: int
    #: How many members it lacks, beyond those that stand or have been chosen.
    lacks: int
    waiting: list[Pod] = field(default_factory=list)

    @property
    def is_ready(self) -> bool:
        return len(self.waiting) >= self.lacks


class Lineup:
    def __init__(self, cluster: Cluster, gang: Gang, waiting: list[Pod]) -> None:
        """For a gang that has a spec."""
        assert gang.spec
        standing = cluster.gangs.standing(gang.key, cluster.evicting)
        missing = max(cluster.gangs.minimum(gang.key) - len(standing), 0)
        self.unit = unit = Unit(waiting, waiting, missing, False, gang.key, gang.spec, standing)
        #: Why it cannot be tried yet, though it has members enough in all.
        self.obstacle: GangNotReady | None = None
        self._cluster = cluster
        self._chosen: dict[Pod, None] = {}
        self._batch_of: dict[Pod, _Batch] = {}
        # Which members have succeeded is not known, so none is waited for once any has.
        self._is_lenient = bool(gang.in_phase["Succeeded"] or gang.spec.succeeded)
        if self.may_hinder(gang):
            self._divide(gang)
        if gang.memberships and (
            unit.subgroups or unit.spec.required_topology or unit.spec.preferred_topology
        ):
            ranks = unit.ranks = numbered([*standing, *waiting], gang.memberships)
            unit.pods = sorted(waiting, key=lambda pod: ranks.get(pod.uid, math.inf))
        if self.may_hinder(gang) and not self.obstacle:
            self._choose()

    @staticmethod
    def may_hinder(gang: Gang) -> bool:
        """Placeholders see to the roles of task groups."""
        if gang.spec is None or gang.task_groups:
            return False
        structured = gang.spec.roles or gang.spec.min_subgroups or gang.spec.slices
        return bool(structured) or any(each.subgroups or each.fault for each in gang.memberships.values())

    def _divide(self, gang: Gang) -> None:
        unit, pods = self.unit, [*self.unit.standing, *self.unit.pods]
        for pod in unit.pods:
            if (said := gang.memberships.get(pod.uid)) and said.fault:
                self.obstacle = GangNotReady(gang.key, None, f"pod {pod.name}: {said.fault}", True)
        paths = subgroups_of(pods, gang.memberships, unit.spec.slices, self._domain_of)
        unit.spec, unit.subgroups = _hoisted(unit.spec, paths, len(pods))

    def _domain_of(self, pod: Pod, level: str) -> str | None:
        return domain_of(self._cluster, self.unit.spec.network, level, pod)

    def _choose(self) -> None:
        unit, holds = self.unit, self._cluster.holds
        batches = self._batches()

        def turn(pod: Pod) -> tuple[object, ...]:
            batch = self._batch_of.get(pod)
            return not (batch and 0 < batch.lacks < batch.minimum), pod.uid not in holds, pod.shape.rank

        able = [pod for pod in unit.pods if pod not in self._batch_of or self._batch_of[pod].is_ready]
        able.sort(key=turn)
        for wanted in unit.spec.min_subgroups:
            self._choose_subgroups(wanted, batches, able)
        present = Counter(pod.shape.role for pod in unit.standing)
        for role in unit.spec.roles:
            self._choose_role(role, role.minimum - present[role.name], able)
        if not unit.subgroups:
            unit.indispensable, unit.missing = set(self._chosen), max(unit.missing, len(self._chosen))
            return
        for pod in able:
            if len(self._chosen) < unit.missing or not (self._chosen or self._is_loose(able[0])):
                self._take(pod)
        short = next((each for each in batches if each.waiting and not each.is_ready), None)
        if short and (not able or len(self._chosen) < unit.missing):
            self._wait_for(short.minimum, f" in each sub-group {short.name}")
        unit.pods, unit.missing = list(self._chosen or filter(self._is_loose, able)), len(self._chosen)

    def _batches(self) -> list[_Batch]:
        unit, batches, standing = self.unit, dict[Path, _Batch](), set(self.unit.standing)
        for pod in (*unit.standing, *unit.pods):
            path = unit.subgroups.get(pod.uid, ())
            if (depth := next((index for index, each in enumerate(path) if each.minimum), None)) is None:
                continue
            name, minimum = path[depth].name, path[depth].minimum
            batch = batches.setdefault(path[: depth + 1], _Batch(name, minimum, minimum))
            if pod in standing:
                batch.lacks -= 1
            else:
                batch.waiting.append(pod)
                self._batch_of[pod] = batch
        for batch in batches.values() if self._is_lenient else ():
            batch.lacks = min(batch.lacks, len(batch.waiting))
        return list(batches.values())

    def _choose_subgroups(self, wanted: Role, batches: list[_Batch], able: list[Pod]) -> None:
        lacking = wanted.minimum - sum(each.name == wanted.name and each.lacks <= 0 for each in batches)
        for pod in able:
            if lacking > 0 and not self._is_loose(pod) and self._batch_of[pod].name == wanted.name:
                self._take(pod)
                lacking -= 1
        if lacking > 0 and not self._is_lenient:
            size = next((each.minimum for each in batches if each.name == wanted.name), 1)
            self._wait_for(size, f" in each of {wanted.minimum} sub-groups {wanted.name}")

    def _choose_role(self, role: Role, lacking: int, able: list[Pod]) -> None:
        pods = [pod for pod in able if pod.shape.role == role.name]
        if len(pods) < lacking and not self._is_lenient:
            self._wait_for(role.minimum, f" with the role {role.name}")
        pods.sort(key=lambda pod: pod not in self._chosen)
        for pod in pods[: max(lacking, 0)]:
            self._take(pod)

    def _is_loose(self, pod: Pod) -> bool:
        """Whether it may be placed by itself."""
        return pod not in self._batch_of or self._batch_of[pod].lacks <= 0

    def _take(self, pod: Pod) -> None:
        together = [pod]
        if not self._is_loose(pod):
            batch = self._batch_of[pod]
            together, batch.lacks = sorted(batch.waiting, key=lambda each: each is not pod)[: batch.lacks], 0
        self._chosen |= dict.fromkeys(together)

    def _wait_for(self, pods: int, among: str) -> None:
        self.obstacle = self.obstacle or GangNotReady(self.unit.gang, pods, among=among)


def _hoisted(spec: GangSpec, paths: dict[str, Path], members: int) -> tuple[GangSpec, dict[str, Path]]:
    """A topology that every member names is the gang's own, so that evictions are compared by its domains."""
    outermost = {path[0] for path in paths.values()}
    if len(paths) < members or len(outermost) != 1 or (shared := outermost.pop()).minimum:
        return spec, paths
    own = spec.required_topology, spec.preferred_topology
    if own not in (("", ()), (shared.required_topology, shared.preferred_topology)):
        return spec, paths
    spec = replace(
        spec, required_topology=shared.required_topology, preferred_topology=shared.preferred_topology
    )
    return spec, {uid: path[1:] for uid, path in paths.items() if len(path) > 1}
