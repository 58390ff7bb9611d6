"""Holds room for the pods that controllers will make in the place of moved ones.

Until such a pod exists, a *stand-in* is nominated for it: a copy of the victim that is in no object.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from berth.engine.unit import Unit
from berth.model.claims import ClaimName
from berth.model.devices import ClaimStatus, ResourceClaim
from berth.model.pod import Pod
from berth.quota.ledger import Ledger
from berth.state.assignments import Assignment, Hold
from berth.state.cluster import Cluster
from berth.state.heap import Heap
from berth.state.steps import CreateClaim, ReserveClaim, Step

#: Seconds for which room is held after a victim's grace period. A Job backs off before it makes a new pod.
PATIENCE = 120
# The colon keeps it apart from any UID or name.
_SUFFIX = ":replacement"


def stand_in_on_trial(cluster: Cluster, ledger: Ledger, victim: Pod) -> Pod:
    """In the victim's queue, and with device claims like its own but not allocated. Undone with the trial."""
    stand_in, names = _stand_in(victim), []
    _enrol(ledger, stand_in, victim)
    cluster.on_undo(partial(ledger.withdraw, stand_in.uid))
    for name in victim.shape.claims.devices:
        names.append(ClaimName(name.namespace, name.name + _SUFFIX))
        if claim := cluster.devices.claims.get(name.key):
            metadata = replace(claim.metadata, name=names[-1].name, uid=claim.metadata.uid + _SUFFIX)
            cluster.update(replace(claim, metadata=metadata, status=ClaimStatus()))
            cluster.on_undo(partial(cluster.delete, ResourceClaim, names[-1].key))
    return _claiming(stand_in, tuple(names))


@dataclass(frozen=True, slots=True)
class _Awaited:
    victim: Pod
    since: float


class Replacements:
    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        #: By the UID of the stand-in.
        self.awaited: dict[str, _Awaited] = {}
        #: When the next hold runs out.
        self.due = math.inf
        self._cluster = cluster
        self._ledger = ledger
        self._lines: dict[Hashable, list[str]] = {}
        self._timers: Heap[str] = Heap()

    def hold(self, rooms: Mapping[Pod, Assignment], hold: Hold, now: float) -> None:
        """`rooms` are by victim."""
        for victim, room in rooms.items():
            stand_in = _claiming(_stand_in(victim), ())
            self.give_up(victim.uid)
            _enrol(self._ledger, stand_in, victim)
            self._cluster.hold(stand_in, room.host.name, hold, list(map(_without_claim, room.steps)))
            self.awaited[stand_in.uid] = _Awaited(victim, now)
            self._lines.setdefault(_lineage(victim), []).append(stand_in.uid)
            self._timers.push((until := now + victim.lifetime.grace + PATIENCE,), stand_in.uid)
            self.due = min(self.due, until)

    def hand_over(self, unit: Unit, queued_at: Mapping[str, float]) -> None:
        """A replacement becomes the nominee of its stand-in's node. `queued_at` is by UID."""
        cluster = self._cluster
        for pod in [each for each in unit.members if each.shape.controller and each.uid not in cluster.holds]:
            line = self._lines.get(_lineage(pod), ())
            if earlier := [uid for uid in line if self.awaited[uid].since <= queued_at[pod.uid]]:
                # An indexed Job's pods differ by a label.
                alike = (e for e in earlier if self.awaited[e].victim.shape.identity == pod.shape.identity)
                uid = next(alike, earlier[0])
                room = cluster.holds[uid]
                self._end(uid)
                if room.host.node:
                    cluster.hold(pod, room.host.name, room.hold, room.steps)

    def give_up(self, victim_uid: str) -> bool:
        """The victim stays after all. Returns whether room was held for its replacement."""
        if held := victim_uid + _SUFFIX in self.awaited:
            self._end(victim_uid + _SUFFIX)
        return held

    def expire(self, now: float) -> None:
        while self.due <= now and (first := self._timers.first()):
            self._end(first[1])

    def _end(self, uid: str) -> None:
        lineage = _lineage(self.awaited.pop(uid).victim)
        self._lines[lineage].remove(uid)
        if not self._lines[lineage]:
            del self._lines[lineage]
        self._cluster.release(uid)
        self._ledger.withdraw(uid)
        self._timers.discard(uid)
        self.due = first[0][0] if (first := self._timers.first()) else math.inf


def _lineage(pod: Pod) -> Hashable:
    """Equal for a pod and its replacement. A StatefulSet's pods have volumes of their own, by name."""
    owner = pod.shape.controller
    return pod.namespace, owner, pod.name if owner and owner.kind == "StatefulSet" else pod.shape.requests


def _stand_in(victim: Pod) -> Pod:
    return replace(victim, uid=victim.uid + _SUFFIX, node_name="", started=math.inf, began=math.inf)


def _claiming(pod: Pod, names: tuple[ClaimName, ...]) -> Pod:
    if not pod.shape.claims.devices:
        return pod
    return replace(pod, shape=replace(pod.shape, claims=replace(pod.shape.claims, devices=names)))


def _enrol(ledger: Ledger, stand_in: Pod, victim: Pod) -> None:
    app = ledger.application_of.get(victim.uid)
    if app and (enrolment := app.pods[victim.uid]):
        ledger.enrol(stand_in, enrolment)


def _without_claim(step: Step) -> Step:
    """The replacement's claim does not exist yet, so its devices are held as if Berth were to make it."""
    if isinstance(step, ReserveClaim):
        return CreateClaim(step.requests, (), step.allocation, step.pod_uid, step.binding_timeout)
    return step
