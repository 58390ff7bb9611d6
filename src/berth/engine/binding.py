"""From a decision to its binding: volumes and claims are made ready first, and undone if it fails."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from berth.engine.actions import Action, Bind, Prepare
from berth.engine.changes import Prepared
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.model.devices import FINALIZER
from berth.model.pod import Pod
from berth.plugins.volume_binding import is_ready
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.steps import (
    BindVolume,
    ClearClaimStatus,
    CreateClaim,
    DeleteClaim,
    ReleaseClaim,
    ReserveClaim,
    SelectNode,
    Step,
)

# With waits of 1, 2 and 4 seconds between them.
_MAX_REFUSALS = 4


@dataclass(slots=True, eq=False)
class _Batch:
    """A pod, or a gang's minimum. None of it is bound until all of it is ready."""

    deadline: float
    #: Seconds for which a refused binding is retried with its room kept.
    patience: float
    commits: dict[str, "_Commit"] = field(default_factory=dict)
    unwritten: int = 0
    unready: int = 0
    #: Why it has failed. It is undone once no write is in flight.
    failure: str = ""
    binding: bool = False


@dataclass(slots=True, eq=False)
class _Commit:
    batch: _Batch
    entry: QueuedUnit
    node: str
    steps: Sequence[Step]
    #: Set while controllers and provisioners are awaited.
    awaited: Sequence[BindVolume | SelectNode] = ()
    refusals: int = 0
    retry_until: float = math.inf


class BindingCycle:
    def __init__(self, cluster: Cluster, pending: Pending, profiles: dict[str, Profile]) -> None:
        self._cluster = cluster
        self._pending = pending
        self._profiles = profiles
        #: By pod UID. A lone pod without steps has none.
        self._open: dict[str, _Commit] = {}
        self._writing: dict[str, _Commit] = {}
        self._by_claim: dict[str, dict[_Commit, None]] = {}
        self._timers: list[tuple[float, int, _Batch | _Commit]] = []
        self._tickets = count()

    def begin(self, assignments: Sequence[Assignment], patience: float, now: float) -> list[Action]:
        """For pods that are placed, with their steps assumed. None is bound until all are ready."""
        entries = [self._pending.pods[each.pod.uid] for each in assignments]
        for entry in entries:
            self._pending.take_out(entry, now)
        first = assignments[0]
        if len(assignments) == 1 and not (first.steps or patience):
            return [Bind(first.pod, first.host.name, entries[0].attempts, entries[0].queued_at)]
        batch = _Batch(now + self._profiles[first.pod.shape.scheduler_name].bind_timeout, patience)
        actions: list[Action] = []
        for entry, each in zip(entries, assignments, strict=True):
            commit = _Commit(batch, entry, each.host.name, each.steps)
            self._open[each.pod.uid] = batch.commits[each.pod.uid] = commit
            if each.steps:
                self._writing[each.pod.uid] = commit
                batch.unwritten += 1
                actions.append(Prepare(each.pod, each.steps))
        return actions or self._settle(batch, now)

    def repair(self, entry: QueuedUnit, steps: Sequence[Step], now: float) -> Prepare:
        """The pod is not tried again until these are done, so that they cannot undo a later attempt."""
        entry.repairing = True
        self._pending.move(entry, SubQueue.GATED, now, "ClaimRepair")
        return Prepare(entry.pod, steps, undoing=True)

    def clear_leftovers(self, pods: Sequence[Pod], now: float) -> list[Action]:
        if not self._cluster.devices.extended.shelves:
            return []
        return [
            self.repair(self._pending.pods[p.uid], steps, now) for p in pods if (steps := self._leftovers(p))
        ]

    def _leftovers(self, pod: Pod) -> list[Step]:
        """Claims for extended resources are never used twice."""
        return [
            DeleteClaim(claim)
            for claim in self._cluster.devices.extended.on(pod.uid)
            if claim.metadata.deletion_timestamp is None or FINALIZER in claim.metadata.finalizers
        ]

    def prepared(self, outcome: Prepared, now: float) -> list[Action]:
        action, uid = outcome.action, outcome.action.pod.uid
        if action.undoing:
            return self._repaired(uid, outcome.cause, now)
        for step in action.steps:
            self._cluster.assume(step, -1)
        commit, actions = self._writing.pop(uid), list[Action]()
        batch = commit.batch
        batch.unwritten -= 1
        batch.failure = batch.failure or outcome.cause
        if self._open.get(uid) is not commit:
            # The pod was deleted, or bound by another scheduler, while its steps were written.
            if uid not in self._cluster.placed and (undo := self._undoing(action.pod, action.steps)):
                actions.append(Prepare(action.pod, undo, undoing=True))
        elif awaited := [step for step in commit.steps if isinstance(step, BindVolume | SelectNode)]:
            commit.awaited = awaited
            batch.unready += 1
            for step in awaited:
                self._by_claim.setdefault(step.claim.key, {})[commit] = None
            self._set_timer(batch.deadline, batch)
            self._check(commit)
        return actions + self._settle(batch, now)

    def claims_changed(self, keys: Sequence[str] | None, now: float) -> list[Action]:
        """None stands for all."""
        waiting = {
            each: None
            for key in (self._by_claim if keys is None else keys)
            for each in self._by_claim.get(key, ())
        }
        for commit in waiting:
            self._check(commit)
        batches = dict.fromkeys(commit.batch for commit in waiting)
        return [action for batch in batches for action in self._settle(batch, now)]

    def expire(self, now: float) -> list[Action]:
        actions: list[Action] = []
        while self._timers and self._timers[0][0] <= now:
            due = heapq.heappop(self._timers)[2]
            if isinstance(due, _Batch):
                if due.unready:
                    due.failure = due.failure or _volume_failure("context deadline exceeded")
                actions += self._settle(due, now)
            elif self._open.get(due.entry.pod.uid) is due:
                actions.append(_binding(due))
        return actions

    def next_due(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def binding_refused(self, uid: str, message: str, now: float) -> list[Action]:
        """A gang's other members may be bound already, so this one does not give up its room at once."""
        commit = self._open.get(uid)
        if commit and not commit.entry.errors:
            commit.retry_until = min(commit.retry_until, now + commit.batch.patience)
            retry_at, commit.refusals = now + 2**commit.refusals, commit.refusals + 1
            if commit.refusals < _MAX_REFUSALS and retry_at <= commit.retry_until:
                self._set_timer(retry_at, commit)
                return []
        return self._fail(uid, message, now)

    def close(self, uid: str, now: float) -> None:
        """The pod is bound, or gone."""
        if commit := self._open.pop(uid, None):
            batch = commit.batch
            self._stop_awaiting(commit)
            del batch.commits[uid]
            if batch.commits and not batch.binding:
                batch.failure = batch.failure or f"{commit.entry.pod.key} left the gang before it was bound"
                self._set_timer(now, batch)

    def _set_timer(self, when: float, subject: _Batch | _Commit) -> None:
        heapq.heappush(self._timers, (when, next(self._tickets), subject))

    def _check(self, commit: _Commit) -> None:
        host = self._cluster.placed[commit.entry.pod.uid]
        try:
            if host.node is None:
                raise PluginError(f'node "{host.name}" was deleted')
            ready = [is_ready(step, host, self._cluster) for step in commit.awaited]
        except PluginError as error:
            commit.batch.failure = commit.batch.failure or _volume_failure(str(error))
        else:
            if all(ready):
                self._stop_awaiting(commit)

    def _settle(self, batch: _Batch, now: float) -> list[Action]:
        """Binds or undoes a batch, if it is time to."""
        if batch.binding or batch.unwritten or (batch.unready and not batch.failure):
            return []
        batch.binding = True
        gone = [each.node for uid, each in batch.commits.items() if self._cluster.placed[uid].node is None]
        if failure := batch.failure or (f'node "{gone[0]}" was deleted' if gone else ""):
            return [action for uid in list(batch.commits) for action in self._fail(uid, failure, now)]
        return [_binding(commit) for commit in batch.commits.values()]

    def _fail(self, uid: str, message: str, now: float) -> list[Action]:
        entry, commit = self._pending.pods.get(uid), self._open.get(uid)
        if entry is None or uid not in self._cluster.placed:
            return []
        self.close(uid, now)
        self._cluster.remove(uid)
        report = self._pending.fail(entry, message, now)
        undo = self._undoing(entry.pod, commit.steps) if commit else []
        return [report, self.repair(entry, undo, now)] if undo else [report]

    def _stop_awaiting(self, commit: _Commit) -> None:
        for key in {step.claim.key for step in commit.awaited}:
            del self._by_claim[key][commit]
            if not self._by_claim[key]:
                del self._by_claim[key]
        commit.batch.unready -= bool(commit.awaited)
        commit.awaited = ()

    def _undoing(self, pod: Pod, steps: Sequence[Step]) -> list[Step]:
        """Volumes stay as they are: one that is being bound cannot safely be taken back."""
        undo, ledger = self._leftovers(pod), self._cluster.devices
        for step in steps:
            if isinstance(step, CreateClaim):
                undo.append(ClearClaimStatus())
            elif isinstance(step, ReserveClaim) and (claim := ledger.claims.get(step.claim.key)):
                consumers = ledger.consumers(claim)
                if pod.uid in consumers:
                    undo.append(ReleaseClaim(claim, deallocates=step.allocates and len(consumers) == 1))
        return undo

    def _repaired(self, uid: str, cause: str, now: float) -> list[Action]:
        entry = self._pending.pods.get(uid)
        if entry is None or not entry.repairing:
            return []
        entry.repairing = False
        if cause:
            return [self._pending.fail(entry, cause, now)]
        self._pending.retry(entry, now, "ClaimRepaired")
        return []


def _binding(commit: _Commit) -> Bind:
    return Bind(commit.entry.pod, commit.node, commit.entry.attempts, commit.entry.queued_at)


def _volume_failure(cause: str) -> str:
    return f'running PreBind plugin "VolumeBinding": binding volumes: {cause}'
