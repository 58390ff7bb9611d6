"""From a decision to its binding: volumes and claims are made ready first, and undone if it fails."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from berth.engine.actions import Action, Bind, Prepare
from berth.engine.changes import Prepared
from berth.engine.entry import Entry, Place
from berth.engine.pending import Pending
from berth.engine.planner import Plan
from berth.framework.plugin import PluginError
from berth.model.devices import FINALIZER
from berth.model.pod import Pod
from berth.plugins.volume_binding import is_ready
from berth.state.cluster import Cluster
from berth.state.nodes import Host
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


@dataclass(slots=True, eq=False)
class _Commit:
    entry: Entry
    node: str
    steps: Sequence[Step]
    deadline: float
    #: Set while controllers and provisioners are awaited.
    awaited: Sequence[BindVolume | SelectNode] = ()


class Commits:
    def __init__(self, cluster: Cluster, pending: Pending) -> None:
        self._cluster = cluster
        self._pending = pending
        #: By pod UID. Only pods with steps have one.
        self._open: dict[str, _Commit] = {}
        self._by_claim: dict[str, dict[_Commit, None]] = {}
        self._deadlines: list[tuple[float, int, str]] = []
        self._tickets = count()

    def begin(self, entry: Entry, plan: Plan, host: Host, now: float) -> Action:
        pod = entry.pod
        steps = [step for rule in plan.cluster_filters for step in rule.reserve(pod, host)]
        self._cluster.place(pod, host.name)
        self._cluster.let_go(pod.uid)
        self._pending.stop_waiting(entry, now)
        if not steps:
            return Bind(pod, host.name, entry.attempts, entry.queued_at)
        for step in steps:
            self._cluster.pledge(step, 1)
        self._open[pod.uid] = _Commit(entry, host.name, steps, now + plan.profile.bind_timeout)
        return Prepare(pod, steps)

    def repair(self, entry: Entry, steps: Sequence[Step], now: float) -> Prepare:
        """The pod is not tried again until these are done, so that they cannot undo a later attempt."""
        entry.repairing = True
        self._pending.move(entry, Place.GATED, now, "ClaimRepair")
        return Prepare(entry.pod, steps, undoing=True)

    def leftovers(self, pod: Pod) -> list[Step]:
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
            self._cluster.pledge(step, -1)
        commit = self._open.get(uid)
        if commit is None:
            # The pod was deleted, or bound by another scheduler, while its steps were written.
            undo = [] if uid in self._cluster.placed else self._undoing(action.pod, action.steps)
            return [Prepare(action.pod, undo, undoing=True)] if undo else []
        if outcome.cause:
            return self.fail(uid, outcome.cause, now)
        commit.awaited = [step for step in commit.steps if isinstance(step, BindVolume | SelectNode)]
        for step in commit.awaited:
            self._by_claim.setdefault(step.claim.key, {})[commit] = None
        if commit.awaited:
            heapq.heappush(self._deadlines, (commit.deadline, next(self._tickets), uid))
        return self._advance(commit, now)

    def claims_changed(self, keys: Sequence[str] | None, now: float) -> list[Action]:
        """None stands for all."""
        waiting = {
            each: None
            for key in (self._by_claim if keys is None else keys)
            for each in self._by_claim.get(key, ())
        }
        return [action for commit in waiting for action in self._advance(commit, now)]

    def expire(self, now: float) -> list[Action]:
        actions: list[Action] = []
        while self._deadlines and self._deadlines[0][0] <= now:
            commit = self._open.get(uid := heapq.heappop(self._deadlines)[2])
            if commit and commit.awaited and commit.deadline <= now:
                actions += self.fail(uid, _volume_failure("context deadline exceeded"), now)
        return actions

    def next_due(self) -> float:
        return self._deadlines[0][0] if self._deadlines else math.inf

    def fail(self, uid: str, message: str, now: float) -> list[Action]:
        entry, commit = self._pending.entries.get(uid), self._open.get(uid)
        if entry is None or uid not in self._cluster.placed:
            return []
        self.close(uid)
        self._cluster.remove(uid)
        report = self._pending.fail(entry, message, now)
        undo = self._undoing(entry.pod, commit.steps) if commit else []
        return [report, self.repair(entry, undo, now)] if undo else [report]

    def close(self, uid: str) -> None:
        if commit := self._open.pop(uid, None):
            self._stop_awaiting(commit)

    def _advance(self, commit: _Commit, now: float) -> list[Action]:
        entry = commit.entry
        host = self._cluster.placed[entry.pod.uid]
        try:
            if host.node is None:
                raise PluginError(f'node "{host.name}" was deleted')
            ready = [is_ready(step, host, self._cluster) for step in commit.awaited]
        except PluginError as error:
            return self.fail(
                entry.pod.uid, _volume_failure(str(error)) if commit.awaited else str(error), now
            )
        if not all(ready):
            return []
        self._stop_awaiting(commit)
        return [Bind(entry.pod, commit.node, entry.attempts, entry.queued_at)]

    def _stop_awaiting(self, commit: _Commit) -> None:
        for key in {step.claim.key for step in commit.awaited}:
            del self._by_claim[key][commit]
            if not self._by_claim[key]:
                del self._by_claim[key]
        commit.awaited = ()

    def _undoing(self, pod: Pod, steps: Sequence[Step]) -> list[Step]:
        """Volumes stay as they are: one that is being bound cannot safely be taken back."""
        undo, ledger = self.leftovers(pod), self._cluster.devices
        for step in steps:
            if isinstance(step, CreateClaim):
                undo.append(ClearClaimStatus())
            elif isinstance(step, ReserveClaim) and (claim := ledger.claims.get(step.claim.key)):
                consumers = ledger.consumers(claim)
                if pod.uid in consumers:
                    undo.append(ReleaseClaim(claim, deallocates=step.allocates and len(consumers) == 1))
        return undo

    def _repaired(self, uid: str, cause: str, now: float) -> list[Action]:
        entry = self._pending.entries.get(uid)
        if entry is None or not entry.repairing:
            return []
        entry.repairing = False
        if cause:
            return [self._pending.fail(entry, cause, now)]
        self._pending.retry(entry, now, "ClaimRepaired")
        return []


def _volume_failure(cause: str) -> str:
    return f'running PreBind plugin "VolumeBinding": binding volumes: {cause}'
