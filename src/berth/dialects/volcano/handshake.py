"""What vc-scheduler would write. Volcano's controller makes no pods until their group is admitted."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from berth.dialects.dialect import Dialect, Write
from berth.dialects.finished import FINISHED_PODS
from berth.dialects.formats import Formats
from berth.dialects.store import Store
from berth.dialects.volcano.admission import Admission
from berth.dialects.volcano.groups import gang_key, group_key
from berth.dialects.volcano.objects import (
    DEFAULT_QUEUE,
    POD_GROUPS,
    QUEUES,
    ROOT_QUEUE,
    Condition,
    PodGroup,
    PodGroupStatus,
    Queue,
)
from berth.dialects.volcano.queues import lineage
from berth.engine.actions import Report, ShowGang
from berth.engine.changes import Change
from berth.engine.inspect import View
from berth.engine.reasons import WAITING_FOR_GANG
from berth.model.base import ApiObject, InputError, Metadata
from berth.model.gangs import Headcount
from berth.model.kinds import Kind
from berth.model.queues import QueueConfig
from berth.model.resources import CPU, MEMORY, amounts_of, shown

PENDING, INQUEUE, RUNNING, UNKNOWN, COMPLETED = "Pending", "Inqueue", "Running", "Unknown", "Completed"
#: A pod that finishes leaves one watch before it enters another, and `Unknown` may restart a job. So a
#: group must have been short for this many seconds before its phase says so.
_SETTLING = 2
_NO_PODS = Headcount(0, 0, 0, 0, 0, False)
_NO_ROOM, _TOO_FEW = "NotEnoughResources", "NotEnoughTasks"
_SCHEDULED = Condition("Scheduled", "True", "tasks in gang are ready to be scheduled")


@dataclass
class _State:
    uid: str
    #: As Berth has decided, which the object may not show yet.
    phase: str
    pods: Headcount = _NO_PODS
    short_since: float = math.inf
    #: Why its pods wait, and why it is not admitted.
    told: Condition | None = None
    refusal: str = ""
    #: What it asked for when that was last judged.
    judged: object = None
    #: Its queue, and what its bound pods ask for.
    queue: str = ""
    allocated: Counter[str] = field(default_factory=Counter)


class VolcanoHandshake(Dialect):
    kinds = (POD_GROUPS, QUEUES, FINISHED_PODS)

    def __init__(self, store: Store, view: View, formats: Formats) -> None:
        super().__init__(store, view, formats)
        self._admission = Admission(store, formats.queues_from == "volcano")
        self._states: dict[str, _State] = {}
        self._changed: dict[str, None] = {}
        self._waiting: dict[str, None] = {}
        self._allocated: dict[str, Counter[str]] = defaultdict(Counter)
        self._queues_changed = self._may_admit = self._has_made_queues = False
        self._config: QueueConfig | None = None

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        if kind is PodGroup and (found or key in self._states):
            self._changed[key] = None
        elif kind is PodGroup:
            self._changed.pop(key, None)
        else:
            self._queues_changed = self._may_admit = True
        return ()

    def listed(self, kind: type[ApiObject]) -> Iterable[Change]:
        self._queues_changed = self._may_admit = True
        return ()

    def note(self, action: ShowGang | Report) -> None:
        if isinstance(action, Report):
            if group := self.store.get(PodGroup, group_key(action.pod.shape.gang)):
                reason = _TOO_FEW if action.reason == WAITING_FOR_GANG else _NO_ROOM
                self._state(group).told = Condition("Unschedulable", "True", reason, action.message)
                self._changed[group.key] = None
        elif isinstance(old := action.definition.source, PodGroup) and (
            group := self.store.get(PodGroup, old.key)
        ):
            self._state(group).pods = action.headcount
            self._changed[group.key] = None

    def writes(self, now: float, served: Mapping[type[ApiObject], Kind]) -> Iterator[Write]:
        changed, self._changed, groups = self._changed, {}, self.store.all(PodGroup)
        for key in changed:
            self._review(key, groups.get(key), now)
        config = self.store.get(QueueConfig)
        if self._may_admit or config is not self._config:
            self._may_admit, self._config = False, config
            for group, refusal in self._admission.judge([groups[key] for key in self._waiting]):
                if self._admit(group, refusal):
                    changed[group.key] = None
        for group in [groups[key] for key in changed if key in groups]:
            if (status := _status(group, self._states[group.key], now)) is not None:
                yield Write(PodGroup, group.metadata, {"status": status}, "object")
        if self._queues_changed:
            self._queues_changed = False
            yield from self._missing_queues()
            yield from self._allocations()

    def _state(self, group: PodGroup) -> _State:
        state = self._states.get(group.key)
        if state is None or state.uid != group.metadata.uid:
            if state:
                self._allocate(state, "", Counter())
            state = self._states[group.key] = _State(group.metadata.uid, group.status.phase or PENDING)
        return state

    def _review(self, key: str, group: PodGroup | None, now: float) -> None:
        was_waiting = key in self._waiting
        self._waiting.pop(key, None)
        if group is None:
            self._may_admit |= self._admission.count(key, None)
            self._allocate(self._states.pop(key), "", Counter())
            return
        state = self._state(group)
        phase = _phase(group, state)
        is_setback = phase in (PENDING, UNKNOWN) and state.phase not in (PENDING, phase)
        if not is_setback or now >= state.short_since + _SETTLING:
            state.phase, state.short_since = phase, math.inf
        else:
            state.short_since = min(state.short_since, now)
            self._changed[key] = None
        if state.phase == PENDING:
            self._waiting[key] = None
            # The echo of its own condition is no reason to judge all again.
            self._may_admit |= not was_waiting or state.judged != (group.spec, group.metadata.annotations)
        self._may_admit |= self._admission.count(key, None if state.phase in (PENDING, COMPLETED) else group)
        allocated = Counter[str]()
        for pod in self.view.cluster.gangs.placed.get(gang_key(key), {}).values():
            allocated.update(dict(pod.shape.requests.amounts) if pod.node_name else {})
        self._allocate(state, group.spec.queue or DEFAULT_QUEUE, allocated)

    def _admit(self, group: PodGroup, refusal: str) -> bool:
        """Returns whether there is news."""
        state = self._states[group.key]
        before, state.refusal, state.judged = state.refusal, refusal, (group.spec, group.metadata.annotations)
        if not refusal:
            state.phase = INQUEUE
            self._admission.count(group.key, group)
            del self._waiting[group.key]
        return not refusal or refusal != before

    def _allocate(self, state: _State, queue: str, allocated: Counter[str]) -> None:
        if (queue, allocated) != (state.queue, state.allocated):
            self._allocated[state.queue] -= state.allocated
            self._allocated[queue] += allocated
            for name in {state.queue, queue}:
                if not self._allocated[name]:
                    del self._allocated[name]
            state.queue, state.allocated, self._queues_changed = queue, allocated, True

    def _missing_queues(self) -> Iterator[Write]:
        """Volcano's webhook refuses a Job whose queue does not exist."""
        if self._has_made_queues or not self.store.is_listed(Queue) or self.store.why_unreadable(Queue):
            return
        self._has_made_queues = True
        for name in (ROOT_QUEUE, DEFAULT_QUEUE):
            if name not in self.store.all(Queue):
                spec = {"weight": 1, "reclaimable": name != ROOT_QUEUE}
                yield Write(Queue, Metadata(name=name), {"spec": spec}, "create")

    def _allocations(self) -> Iterator[Write]:
        queues, totals = self.store.all(Queue), defaultdict[str, Counter[str]](Counter)
        for name, allocated in self._allocated.items():
            with contextlib.suppress(InputError):
                for each in lineage(queues, name):
                    totals[each] += allocated
        for name, queue in queues.items():
            with contextlib.suppress(InputError):
                if queue.status.allocated is not None and amounts_of(queue.status.allocated) == totals[name]:
                    continue
            amounts = {CPU: 0, MEMORY: 0} | totals[name]
            allocated_now = dict.fromkeys(queue.status.allocated or ()) | {
                resource: shown(resource, amount) for resource, amount in amounts.items()
            }
            yield Write(Queue, queue.metadata, {"status": {"allocated": allocated_now}})


def _phase(group: PodGroup, state: _State) -> str:
    pods, ended = state.pods, state.pods.succeeded + state.pods.failed
    if pods.running and not _is_whole(group, pods):
        return UNKNOWN
    if pods.bound + ended >= max(group.spec.min_member, 1):
        return COMPLETED if ended == pods.existing else RUNNING
    stays = state.phase == INQUEUE or (state.phase == COMPLETED and ended == pods.existing)
    return state.phase if stays else PENDING


def _is_whole(group: PodGroup, pods: Headcount) -> bool:
    return pods.bound + pods.succeeded >= max(group.spec.min_member, 1)


def _status(group: PodGroup, state: _State, now: float) -> object:
    """None if it is right as it is."""
    pods, conditions = state.pods, group.status.conditions or ()
    if _is_whole(group, pods):
        state.told, conditions = None, _with_newest(conditions, _SCHEDULED, now)
    elif state.phase == PENDING and state.refusal:
        conditions = _with_newest(
            conditions, Condition("Unschedulable", "True", _NO_ROOM, state.refusal), now
        )
    elif state.told and pods.existing:
        conditions = _with_newest(conditions, state.told, now)
    elif not pods.existing and state.phase == INQUEUE:
        conditions = ()
    status = PodGroupStatus(state.phase, pods.running, pods.succeeded, pods.failed, conditions or None)
    if status == msgspec.structs.replace(group.status, conditions=group.status.conditions or None):
        return None
    return msgspec.to_builtins(msgspec.structs.asdict(status))


def _with_newest(conditions: tuple[Condition, ...], wanted: Condition, now: float) -> tuple[Condition, ...]:
    """Both types stay true, and the controller goes by which is the newer."""
    others = tuple([each for each in conditions if each.type != wanted.type])
    after = max(map(_seconds, others), default=-math.inf)
    for each in conditions:
        said = each.type, each.status, each.reason, each.message
        if said == (wanted.type, wanted.status, wanted.reason, wanted.message) and _seconds(each) > after:
            return conditions
    time = datetime.fromtimestamp(int(max(now, after + 1)), UTC)
    return *others, msgspec.structs.replace(wanted, last_transition_time=time)


def _seconds(condition: Condition) -> float:
    return condition.last_transition_time.timestamp() if condition.last_transition_time else 0
