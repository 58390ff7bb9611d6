"""What a gang's pods say about their ranks, and about topology in Berth's words or Kueue's."""

import re
from collections.abc import Mapping

from berth.dialects import labels
from berth.dialects.annotations import MAX_LEVELS, level_in, levels_in, number_in, slice_of, slices_in
from berth.dialects.dialect import Dialect, Reading
from berth.dialects.labels import KUEUE
from berth.dialects.yunikorn.metadata import decoded
from berth.model import api
from berth.model.base import InputError, Metadata, Wire
from berth.model.gangs import (
    SUBGROUP_REQUIRED,
    SUBGROUP_SIZE,
    TOPOLOGY_PREFERRED,
    TOPOLOGY_REQUIRED,
    Rank,
    Subgroup,
)

_REQUIRED, _PREFERRED = f"{KUEUE}podset-required-topology", f"{KUEUE}podset-preferred-topology"
_SLICE_REQUIRED, _SLICE_SIZE = f"{KUEUE}podset-slice-required-topology", f"{KUEUE}podset-slice-size"
_SLICES = f"{KUEUE}podset-slice-required-topology-constraints"
_GROUP_NAME, _INDEX_LABEL = f"{KUEUE}podset-group-name", f"{KUEUE}pod-index-label"
_OWN = frozenset({TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED, SUBGROUP_REQUIRED, SUBGROUP_SIZE})
_KUEUES = frozenset({_REQUIRED, _PREFERRED, _SLICE_REQUIRED, _SLICE_SIZE, _SLICES})
ANNOTATIONS = _OWN | _KUEUES | {_GROUP_NAME, _INDEX_LABEL}
_ORDINAL = re.compile(r".*-([0-9]{1,9})")


class _Slice(Wire):
    topology: str
    size: int


class Placement(Dialect):
    marks = _OWN | _KUEUES

    def read(self, reading: Reading) -> None:
        metadata = reading.pod.metadata
        asks = self.marks if reading.is_ours and not _is_kueues(reading.pod) else _OWN
        asked = sorted(asks.intersection(metadata.annotations))
        if reading.definer is None:
            if asked:
                reading.warnings.append(
                    f"the annotation {asked[0]} has no effect outside a PodGroup or an inferred gang"
                )
            return
        reading.rank = _rank(metadata)
        if asked and not reading.subgroups:
            try:
                reading.subgroups = _own(metadata) if _OWN.intersection(asked) else _kueues(metadata)
            except InputError as error:
                reading.fault = str(error)
        elif asked:
            reading.warnings.append(f"the annotation {asked[0]} has no effect beside its subGroupPolicy")


def _is_kueues(pod: api.Pod) -> bool:
    """Kueue then chooses the domains, and gives the pod a node selector."""
    gated = any(gate.name.startswith(KUEUE) for gate in pod.spec.scheduling_gates)
    return gated or labels.is_admitted_by_kueue(pod.metadata)


def _own(pod: Metadata) -> tuple[Subgroup, ...]:
    """The members that say the same stay together."""
    notes = pod.annotations
    required, preferred = level_in(notes, TOPOLOGY_REQUIRED), levels_in(notes, TOPOLOGY_PREFERRED)
    together = [Subgroup("", "", required, preferred)] if required or preferred else []
    return (*together, *slices_in(notes, SUBGROUP_REQUIRED, SUBGROUP_SIZE))


def _kueues(pod: Metadata) -> tuple[Subgroup, ...]:
    """Each pod set stays together by itself, unless several name one group."""
    notes = pod.annotations
    name = notes.get(_GROUP_NAME) or _role(pod)
    return Subgroup(name, "", level_in(notes, _REQUIRED), levels_in(notes, _PREFERRED)), *_slices(pod)


def _slices(pod: Metadata) -> tuple[Subgroup, ...]:
    notes = pod.annotations
    if _SLICES in notes:
        slices = decoded(_SLICES, notes[_SLICES], tuple[_Slice, ...])
        if len(slices) > MAX_LEVELS or not all(each.topology and 0 < each.size < 2**31 for each in slices):
            raise InputError(
                f"annotation {_SLICES}: takes up to {MAX_LEVELS} labels, each with a size above 0"
            )
        return tuple([slice_of(each.topology, each.size) for each in slices])
    if _SLICE_SIZE not in notes and (job := pod.labels.get(labels.JOBSET_JOB_INDEX)):
        # In a JobSet each Job is a slice by default.
        level = level_in(notes, _SLICE_REQUIRED)
        return (Subgroup("job", job, level),) if level else ()
    return slices_in(notes, _SLICE_REQUIRED, _SLICE_SIZE)


def _role(pod: Metadata) -> str:
    if (index := pod.labels.get(labels.LWS_WORKER_INDEX)) is not None:
        return "leader" if index == "0" else "worker"
    return _first(pod, labels.ROLES) or ""


def _rank(pod: Metadata) -> Rank | None:
    if (index := number_in(pod.labels.get(labels.LWS_WORKER_INDEX))) is not None:
        return Rank(_role(pod), 0, max(index - 1, 0))
    index = number_in(_first(pod, (pod.annotations.get(_INDEX_LABEL, ""), *labels.INDEXES)))
    replica = number_in(_first(pod, labels.REPLICAS))
    if index is None and replica is None and not pod.generate_name:
        index = int(ordinal[1]) if (ordinal := _ORDINAL.fullmatch(pod.name)) else None
    return None if index is None and replica is None else Rank(_role(pod), replica or 0, index or 0)


def _first(pod: Metadata, keys: tuple[str, ...]) -> str | None:
    places: tuple[Mapping[str, str], ...] = pod.labels, pod.annotations
    for key in keys:
        for place in places:
            if key in place:
                return place[key]
    return None
