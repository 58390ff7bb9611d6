"""From a decision to its binding: volumes and claims are made ready first, and undone if it fails."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from berth.engine.actions import Action, Bind, Nominate, Prepare
from berth.engine.changes import Prepared
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.model.devices import FINALIZER
from berth.model.pod import Pod
from berth.plugins.dynamic_resources.readiness import AwaitedClaim, awaited_claims
from berth.plugins.volume_binding import is_ready
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.nodes import NodeInfo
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

    volume_deadline: float
    #: Seconds for which a refused binding is retried with its room kept.
    patience: float
    commits: dict[str, "_Commit"] = field(default_factory=dict)
    unwritten: int = 0
    unready: set["_Commit"] = field(default_factory=set)
    #: Why it has failed. It is undone once no write is in flight.
    failure: str = ""
    binding: bool = False


@dataclass(slots=True, eq=False)
class _Commit:
    batch: _Batch
    entry: QueuedUnit
    node: str
    steps: Sequence[Step]
    #: Watched from when the steps are written until the batch binds, since what is ready may cease to be.
    volumes: Sequence[BindVolume | SelectNode] = ()
    devices: Sequence[AwaitedClaim] = ()
    refusals: int = 0
    retry_until: float = math.inf

    @property
    def claims(self) -> set[str]:
        return {*[each.claim.key for each in self.volumes], *[each.key for each in self.devices]}

    @property
    def deadlines(self) -> set[float]:
        return {*[self.batch.volume_deadline for _ in self.volumes], *[e.deadline for e in self.devices]}


class BindingCycle:
    def __init__(self, cluster: Cluster, pending: Pending, profiles: dict[str, Profile]) -> None:
        self._cluster = cluster
        self._pending = pending
        self._profiles = profiles
        #: By pod UID. A lone pod without steps has none.
        self._open: dict[str, _Commit] = {}
        self._writing: dict[str, _Commit] = {}
        self._by_claim: dict[str, dict[_Commit, None]] = {}
        self._timers: list[tuple[float, int, Callable[[float], list[Action]]]] = []
        self._tickets = count()

    def begin(self, assignments: Sequence[Assignment], patience: float, now: float) -> list[Action]:
        """For pods that are placed, with their steps assumed. None is bound until all are ready."""
        entries = [self._pending.pods[each.pod.uid] for each in assignments]
        for entry in entries:
            self._pending.take_out(entry, now)
        first = assignments[0]
        if len(assignments) == 1 and not (first.steps or patience):
            return [self._bind(first.pod, first.host.name, entries[0])]
        batch = _Batch(now + self._profiles[first.pod.shape.scheduler_name].bind_timeout, patience)
        actions: list[Action] = []
        for entry, each in zip(entries, assignments, strict=True):
            commit = _Commit(batch, entry, each.host.name, each.steps)
            self._open[each.pod.uid] = batch.commits[each.pod.uid] = commit
            if each.steps:
                self._writing[each.pod.uid] = commit
                batch.unwritten += 1
                actions.append(Prepare(each.pod, each.steps, node=each.host.name))
        if actions and self._cluster.features.nominates_before_binding:
            for commit in batch.commits.values():
                commit.entry.told_node = commit.node
                actions.append(Nominate(commit.entry.pod, commit.node))
        return actions or self._settle(batch, now)

    def cancel(self, victim: Pod, preemptor: Pod, now: float) -> bool:
        """Sends a victim back to the queue, with its batch, if no binding has been asked for yet."""
        commit = self._open.get(victim.uid)
        if not commit or commit.batch.binding or not self._cluster.features.cancels_unbound_victims:
            return False
        batch = commit.batch
        batch.failure = batch.failure or f"preempted by {preemptor.key} before it was bound"
        self._set_timer(now, partial(self._settle, batch))
        return True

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
        elif not batch.failure:
            self._await(commit, now)
        return actions + self._settle(batch, now)

    def claims_changed(self, keys: Sequence[str] | None, now: float) -> list[Action]:
        """None stands for all."""
        waiting = {
            each: None
            for key in (self._by_claim if keys is None else keys)
            for each in self._by_claim.get(key, ())
        }
        for commit in waiting:
            self._check(commit, now)
        batches = dict.fromkeys(commit.batch for commit in waiting)
        return [action for batch in batches for action in self._settle(batch, now)]

    def expire(self, now: float) -> list[Action]:
        actions: list[Action] = []
        while self._timers and self._timers[0][0] <= now:
            actions += heapq.heappop(self._timers)[2](now)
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
                self._set_timer(retry_at, partial(self._bind_again, commit))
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
                self._set_timer(now, partial(self._settle, batch))

    def _set_timer(self, when: float, work: Callable[[float], list[Action]]) -> None:
        heapq.heappush(self._timers, (when, next(self._tickets), work))

    def _await(self, commit: _Commit, now: float) -> None:
        commit.volumes = [step for step in commit.steps if isinstance(step, BindVolume | SelectNode)]
        commit.devices = awaited_claims(commit.steps, self._cluster.devices, now)
        for key in commit.claims:
            self._by_claim.setdefault(key, {})[commit] = None
        if commit.volumes or commit.devices:
            self._check(commit, now)

    def _check(self, commit: _Commit, now: float) -> None:
        batch, host = commit.batch, self._cluster.placed[commit.entry.pod.uid]
        try:
            ready = _is_ready(commit, host, self._cluster, now)
        except PluginError as error:
            batch.failure = batch.failure or str(error)
            return
        if ready:
            batch.unready.discard(commit)
        elif commit not in batch.unready:
            batch.unready.add(commit)
            for deadline in commit.deadlines:
                self._set_timer(max(deadline, now), partial(self._check_again, commit))

    def _check_again(self, commit: _Commit, now: float) -> list[Action]:
        if commit in commit.batch.unready:
            self._check(commit, now)
        return self._settle(commit.batch, now)

    def _settle(self, batch: _Batch, now: float) -> list[Action]:
        """Binds or undoes a batch, if it is time to."""
        if batch.binding or batch.unwritten or (batch.unready and not batch.failure):
            return []
        batch.binding = True
        gone = [each.node for uid, each in batch.commits.items() if self._cluster.placed[uid].node is None]
        if failure := batch.failure or (f'node "{gone[0]}" was deleted' if gone else ""):
            return [action for uid in list(batch.commits) for action in self._fail(uid, failure, now)]
        for commit in batch.commits.values():
            self._stop_awaiting(commit)
        return [self._bind(each.entry.pod, each.node, each.entry) for each in batch.commits.values()]

    def _bind(self, pod: Pod, node: str, entry: QueuedUnit) -> Bind:
        estimate = self._cluster.timeline.estimate(pod.uid)
        return Bind(pod, node, entry.attempts, entry.queued_at, estimate.annotations if estimate else None)

    def _bind_again(self, commit: _Commit, _: float) -> list[Action]:
        pod = commit.entry.pod
        return [self._bind(pod, commit.node, commit.entry)] if self._open.get(pod.uid) is commit else []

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
        for key in commit.claims:
            del self._by_claim[key][commit]
            if not self._by_claim[key]:
                del self._by_claim[key]
        commit.batch.unready.discard(commit)
        commit.volumes = commit.devices = ()

    def _undoing(self, pod: Pod, steps: Sequence[Step]) -> list[Step]:
        """Volumes stay as they are: one that is being bound cannot safely be taken back."""
        undo, ledger = self._leftovers(pod), self._cluster.devices
        for step in steps:
            if isinstance(step, CreateClaim):
                undo.append(ClearClaimStatus())
            elif isinstance(step, ReserveClaim) and (claim := ledger.claims.get(step.claim.key)):
                consumers = ledger.consumers(claim)
                if pod.uid in consumers:
                    # Devices that never became ready are given up by the last pod to leave them.
                    unready = bool(claim.status.awaited or claim.status.failure)
                    undo.append(ReleaseClaim(claim, unready or (step.allocates and len(consumers) == 1)))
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


def _is_ready(commit: _Commit, host: NodeInfo, cluster: Cluster, now: float) -> bool:
    """Raises PluginError if it never will be. So every claim is asked, even while another is awaited."""
    plugin = '"VolumeBinding": binding volumes' if commit.volumes else '"DynamicResources"'
    try:
        if host.node is None:
            raise PluginError(f'node "{host.name}" was deleted')
        ready = [is_ready(step, host, cluster) for step in commit.volumes]
        if not all(ready) and now >= commit.batch.volume_deadline:
            raise PluginError("context deadline exceeded")
        plugin = '"DynamicResources"'
        ready += [each.is_ready(cluster.devices, now) for each in commit.devices]
    except PluginError as error:
        raise PluginError(f"running PreBind plugin {plugin}: {error}") from None
    return all(ready)
