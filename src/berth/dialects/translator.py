"""Passes each change through the dialects, so that the engine sees only Berth's own types."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from berth.dialects import labels, upstream
from berth.dialects.catalog import dialects_for
from berth.dialects.dialect import Definer, Dialect, Foreign, Reading, Write
from berth.dialects.finished import FinishedMember
from berth.dialects.formats import DEFAULT_FORMATS, Formats
from berth.dialects.store import Reader, Store
from berth.engine.actions import Action, Report, ShowGang
from berth.engine.changes import (
    Change,
    Deleted,
    GangDefined,
    Listed,
    MemberFinished,
    PodUpdated,
    QueuesConfigured,
    Updated,
)
from berth.engine.scheduler import Scheduler
from berth.model import api
from berth.model.base import ApiObject, InputError
from berth.model.gangs import GangDefinition, Membership
from berth.model.kinds import Kind
from berth.model.queues import Enrolment, QueueConfig
from berth.model.shape import DEFAULT_SCHEDULER


class _Gang(Reader):
    __slots__ = ("definer", "definition", "is_declared", "key", "members")
    definition: GangDefinition

    def __init__(self, key: str, definer: Definer) -> None:
        super().__init__()
        self.key, self.definer, self.members, self.is_declared = key, definer, 0, False


class _Pod(Reader):
    __slots__ = ("enrolment", "gang", "given", "key", "warned")

    def __init__(self) -> None:
        super().__init__()
        #: Kept only if it may have to be read again.
        self.given: api.Pod | None = None
        #: Its gang's key, and that gang if an object defines it.
        self.key = ""
        self.gang: _Gang | None = None
        self.enrolment: Enrolment | None = None
        self.warned = False


@dataclass(frozen=True, slots=True)
class PodWarning:
    pod: api.Pod
    causes: Sequence[str]


class Translator:
    def __init__(self, scheduler: Scheduler, formats: Formats = DEFAULT_FORMATS) -> None:
        self._scheduler, self._store = scheduler, Store()
        self.view = view = scheduler.view
        self._names = frozenset(view.profiles)
        self._dialects = [
            each(self._store, view, formats) for each in dialects_for(formats, view.ledger is not None)
        ]
        self._marks = frozenset().union(*[each.marks for each in self._dialects])
        self._for_all_pods = [each for each in self._dialects if each.reads_all_pods]
        self._own = {kind.type for each in self._dialects for kind in each.kinds} - {FinishedMember}
        self._listeners: dict[type[ApiObject], list[Dialect]] = {}
        for dialect in self._dialects:
            for kind in {*[each.type for each in dialect.kinds], *dialect.overhears}:
                self._listeners.setdefault(kind, []).append(dialect)
        #: Those that are in a gang, or have more to them than the engine keeps; finished ones apart.
        self._pods: dict[type[ApiObject], dict[str, _Pod]] = {api.Pod: {}, FinishedMember: {}}
        self._gangs: dict[str, _Gang] = {}
        self._warnings: dict[str, PodWarning] = {}
        #: Until warnings are first taken, whoever binds a pod has warned it.
        self._stands_by = formats.is_watching

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        """As `Scheduler.apply`."""
        if isinstance(change, Updated) and isinstance(pod := change.object, api.Pod):
            if not (self._is_marked(pod) or self._for_all_pods or pod.key in self._pods[api.Pod]):
                return self._scheduler.apply(PodUpdated(pod), now)
            return self._send(self._read(api.Pod, pod), now)
        actions = self._send(self._translate(change), now)
        return [*actions, *self._refresh(now)] if self._store.stale else actions

    def complete(self, unreadable: Mapping[Kind, str], now: float) -> Sequence[Action]:
        """For objects that came from no watch: says that all have been given."""
        why = {kind.type: each for kind, each in unreadable.items()}
        changes = (each for kind in self._listeners for each in self._listed(kind, why.get(kind, "")))
        return [*self._send(changes, now), *self._refresh(now)]

    def gang_of(self, uid: str) -> str:
        """Empty for a pod in none, or that has gone."""
        record = self._pods[api.Pod].get(uid)
        return record.key if record else ""

    def note(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, ShowGang) or (isinstance(action, Report) and action.pod.shape.gang):
                for dialect in self._dialects:
                    dialect.note(action)

    def writes(self, now: float, served: Mapping[type[ApiObject], Kind]) -> list[Write]:
        return [write for dialect in self._dialects for write in dialect.writes(now, served)]

    def has(self, write: Write) -> bool:
        """Whether the object that it is for still exists."""
        found = self._store.all(write.kind).get(write.target.key)
        return found is not None and found.metadata.uid == write.target.uid

    def take_notices(self) -> list[str]:
        notices = [each for dialect in self._dialects for each in dialect.notices]
        for dialect in self._dialects:
            dialect.notices.clear()
        return notices

    def take_warnings(self) -> list[PodWarning]:
        """No pod is given twice."""
        warnings, self._warnings, self._stands_by = self._warnings, {}, False
        for uid in warnings:
            self._pods[api.Pod][uid].warned = True
        return list(warnings.values())

    def _send(self, changes: Iterable[Change], now: float) -> list[Action]:
        actions: list[Action] = []
        for change in changes:
            if isinstance(change, QueuesConfigured):
                self._store.put(QueueConfig, "", change.config)
            actions += self._scheduler.apply(change, now)
        return actions

    def _translate(self, change: Change) -> Iterator[Change]:
        match change:
            case Updated(FinishedMember() as finished):
                yield from self._read(FinishedMember, finished.pod)
            case Deleted(kind, key) if kind in self._pods:
                yield from self._forget(kind, key)
            case Listed(kind, keys) if kind in self._pods:
                for key in [each for each in self._pods[kind] if each not in keys]:
                    yield from self._forget(kind, key)
                yield from [change] if kind is api.Pod else ()
            case Updated(found):
                yield from self._changed(type(found), found.key, found, change)
            case Deleted(kind, key):
                yield from self._changed(kind, key, None, change)
            case Listed(kind, keys, why) if kind in self._own:
                # First, so that objects which can no longer be read are not taken for deleted.
                yield from self._listed(kind, why) if why else ()
                for key in [each for each in self._store.all(kind) if each not in keys]:
                    yield from self._changed(kind, key, None, change)
                yield from self._listed(kind, why)
            case Listed(kind, _, why) if kind in self._listeners:
                yield change
                yield from self._listed(kind, why, always=True)
            case _:
                yield change

    def _changed(
        self, kind: type[ApiObject], key: str, found: ApiObject | None, change: Change
    ) -> Iterator[Change]:
        if kind not in self._own:
            # A simulation is also given the objects of formats that are off.
            yield from () if issubclass(kind, Foreign) else [change]
        elif found != self._store.all(kind).get(key):
            self._store.put(kind, key, found)
        else:
            return
        for dialect in self._listeners.get(kind, ()):
            yield from dialect.changed(kind, key, found)
            if declared := dialect.declared_by(kind, key):
                yield self._declare(*declared, exists=found is not None)

    def _declare(self, key: str, definer: Definer, exists: bool) -> GangDefined:
        gang = self._gangs.setdefault(key, _Gang(key, definer))
        gang.is_declared = exists
        self._define(gang)
        self._drop_if_unused(gang)
        return GangDefined(key, gang.definition)

    def _listed(self, kind: type[ApiObject], why: str, always: bool = False) -> Iterator[Change]:
        if self._store.set_listed(kind, why) or always:
            for dialect in self._listeners[kind]:
                yield from dialect.listed(kind)

    def _is_marked(self, pod: api.Pod) -> bool:
        marks, metadata = self._marks, pod.metadata
        is_plain = marks.isdisjoint(metadata.labels) and marks.isdisjoint(metadata.annotations)
        return not is_plain or upstream.is_member(pod)

    def _read(self, kind: type[ApiObject], pod: api.Pod) -> list[Change]:
        records, uid = self._pods[kind], pod.key
        record = records.get(uid) or _Pod()
        reading = Reading(pod, (pod.spec.scheduler_name or DEFAULT_SCHEDULER) in self._names)
        with self._store.read_by(record):
            for dialect in self._dialects if self._is_marked(pod) else self._for_all_pods:
                dialect.read(reading)
        was_member, record.enrolment = record.gang is not None, reading.enrolment
        record.given, record.key = pod if record.parts else None, reading.gang
        changes = self._join(record, reading)
        if kind is api.Pod:
            self._warn(record, reading)
            changes.append(PodUpdated(reading.pod, _membership(reading, record.gang), reading.enrolment))
        elif record.gang or was_member:
            name = pod.spec.scheduler_name or DEFAULT_SCHEDULER
            changes.append(MemberFinished(uid, reading.gang if record.gang else "", pod.status.phase, name))
        if record.parts or record.key or record.warned or uid in self._warnings:
            records[uid] = record
        else:
            records.pop(uid, None)
        return changes

    def _warn(self, record: _Pod, reading: Reading) -> None:
        if reading.pod.spec.node_name and self._stands_by:
            self._warnings.pop(reading.pod.key, None)
        elif reading.is_ours and not (reading.pod.spec.node_name or record.warned):
            self._warnings.pop(reading.pod.key, None)
            if reading.warnings:
                self._warnings[reading.pod.key] = PodWarning(reading.pod, reading.warnings)

    def _join(self, record: _Pod, reading: Reading) -> list[Change]:
        """The engine drops a definition with the gang's last pod, so each pod brings it again."""
        if record.gang and (record.gang.key != reading.gang or not reading.definer):
            self._leave(record)
        if reading.definer is None:
            return []
        gang, pod = self._gangs.get(reading.gang), reading.pod
        if gang is None:
            self._define(gang := self._gangs.setdefault(reading.gang, _Gang(reading.gang, reading.definer)))
        elif gang.definer != reading.definer and not (pod.metadata.deletion_timestamp or pod.status.finished):
            gang.definer = reading.definer
            self._define(gang)
        gang.members, record.gang = gang.members + (record.gang is None), gang
        return [GangDefined(gang.key, gang.definition)]

    def _leave(self, record: _Pod) -> None:
        if gang := record.gang:
            gang.members, record.gang = gang.members - 1, None
            self._drop_if_unused(gang)

    def _drop_if_unused(self, gang: _Gang) -> None:
        if not (gang.members or gang.is_declared):
            self._store.forget(self._gangs.pop(gang.key))

    def _define(self, gang: _Gang) -> None:
        with self._store.read_by(gang):
            gang.definition = gang.definer.define(*gang.definer.arguments)
        if gang.is_declared:
            gang.definition = replace(gang.definition, is_declared=True)

    def _forget(self, kind: type[ApiObject], uid: str) -> Iterator[Change]:
        if record := self._pods[kind].pop(uid, None):
            self._store.forget(record)
            self._leave(record)
        if kind is api.Pod:
            self._warnings.pop(uid, None)
            yield Deleted(kind, uid)
        elif record:
            yield MemberFinished(uid)

    def _refresh(self, now: float) -> list[Action]:
        """Reads again the gangs and pods whose meaning may have changed."""
        moved, changes, stale = list[Change](), list[Change](), self._store.stale
        for reader in list(stale):
            if reader not in stale:
                continue
            if isinstance(reader, _Gang):
                self._define(reader)
                changes.append(GangDefined(reader.key, reader.definition))
            elif isinstance(reader, _Pod) and (pod := reader.given):
                before = _filing(reader.enrolment)
                is_finished = self._pods[FinishedMember].get(pod.key) is reader
                changes += self._read(FinishedMember if is_finished else api.Pod, pod)
                if pod.spec.node_name and _filing(reader.enrolment) != before:
                    # The engine keeps a placed pod in its queue, so the pod comes anew, as after a restart.
                    moved.append(Deleted(api.Pod, pod.key))
        actions: list[Action] = []
        for change in (*moved, *changes):
            # A pod that cannot be used was reported when it came.
            with contextlib.suppress(InputError):
                actions += self._scheduler.apply(change, now)
        return actions


def _membership(reading: Reading, gang: _Gang | None) -> Membership | None:
    if not reading.gang:
        return None
    return Membership(
        reading.gang,
        gang.definition.kind if gang else None,
        reading.role,
        labels.leads(reading.pod.metadata),
        reading.description,
        reading.rank,
        reading.subgroups,
        reading.fault,
    )


def _filing(enrolment: Enrolment | None) -> object:
    return enrolment and (enrolment.application, enrolment.submission)
