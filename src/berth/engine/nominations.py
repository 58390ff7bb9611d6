"""Carries out a preemption plan: holds what it assigns, and asks for its victims to be evicted."""

from collections.abc import Callable

from berth.engine.actions import Action, Evict
from berth.engine.changes import EvictionEnded
from berth.engine.placement.holds import is_rival
from berth.engine.preemption.preemptor import Preemptor
from berth.engine.preemption.victim_search import PreemptionPlan
from berth.engine.queue.pending import Pending
from berth.engine.queue.wakeups import Wakeups
from berth.engine.unit import Unit
from berth.model.pod import Pod
from berth.state.assignments import Hold, Purpose
from berth.state.cluster import Cluster
from berth.state.events import EventType


class Nominations:
    def __init__(
        self,
        cluster: Cluster,
        pending: Pending,
        wakeups: Wakeups,
        cancel_binding: Callable[[Pod, Pod, float], bool],
        preemptor: Preemptor,
    ) -> None:
        """`cancel_binding` is given a victim and its preemptor, and says whether that spares it deletion."""
        self.replacements = preemptor.replacements
        self.protection = preemptor.protection
        self._cancel_binding = cancel_binding
        self._mover = preemptor.mover
        self._cluster = cluster
        self._pending = pending
        self._wakeups = wakeups

    @property
    def due(self) -> float:
        return min(self.protection.due, self.replacements.due)

    def expire(self, now: float) -> None:
        """Ends the protections, and the holds for replacements, that have run out."""
        if now >= self.protection.due or now >= self.replacements.due:
            self.protection.expire(now)
            self.replacements.expire(now)

    def hand_over(self, unit: Unit) -> None:
        """Before an attempt: gives replacements for moved pods the room that is held for them."""
        if self.replacements.awaited:
            pods = self._pending.pods
            self.replacements.hand_over(unit, {each.uid: pods[each.uid].queued_at for each in unit.members})

    def nominate(self, plan: PreemptionPlan, now: float) -> list[Action]:
        cluster, actions = self._cluster, list[Action]()
        hold = Hold(Purpose.NOMINATION, {pod.uid for pod in (*plan.victims, *plan.leaving)})
        hold.is_move = bool(plan.replacements)
        weakest = min((each.pod for each in plan.assignments), key=lambda pod: pod.shape.priority)
        for each in plan.assignments:
            for room in [cluster.holds[uid] for uid in each.host.held] if plan.victims else ():
                outranked = room.hold is not hold and not is_rival(cluster, weakest, room)
                if outranked and cluster.nominated_node(room.pod) and room.pod.uid in self._pending.pods:
                    actions += self._displace(room.pod, now)
            cluster.hold(each.pod, each.host.name, hold, each.steps)
        if plan.replacements:
            self.replacements.hold(plan.replacements, hold, now)
            self._mover.moved(len(plan.victims), now)
        # A victim that is already on its way out needs no second push.
        evicted = [each for each in plan.victims if not (each.placeholder or cluster.any_leaving([each.uid]))]
        for victim in plan.victims:
            cluster.set_evicting(victim.uid, True)
        preemptor = min(plan.assignments, key=lambda each: each.pod.placeholder)
        if not plan.replacements:
            evicted = [each for each in evicted if not self._cancel_binding(each, preemptor.pod, now)]
        if evicted:
            self._pending.pods[preemptor.pod.uid].evicting = True
            destinations = {pod.uid: room.host.name for pod, room in plan.replacements.items()}
            actions.append(Evict(preemptor.pod, preemptor.host.name, evicted, plan.cause, destinations))
        return actions

    def eviction_ended(self, ended: EvictionEnded, now: float) -> list[Action]:
        cluster, pending = self._cluster, self._pending
        for uid in ended.survivors:
            cluster.set_evicting(uid, False)
            # A move stops at the first refusal.
            if self.replacements.give_up(uid) and uid == ended.survivors[0]:
                self._mover.refused(uid, now)
        for host in {cluster.placed[uid] for uid in ended.survivors if uid in cluster.placed}:
            # Another nominee may have been counting on the same victims.
            cluster.events.note(EventType.ROOM_FREED, host.row)
        entry = pending.pods.get(ended.preemptor_uid)
        if entry is None:
            return []
        entry.evicting = False
        if ended.survivors and entry.sub_queue is not None:
            return [pending.fail(entry, f"preemption failed: {ended.cause}", now)]
        if entry in pending.unschedulable.class_of and ended.preemptor_uid not in cluster.holds:
            pending.retry(entry, now, "PreemptionEnded")
        self._wakeups.reconsider_nominee(entry, now, "PreemptionEnded")
        return []

    def _displace(self, pod: Pod, now: float) -> list[Action]:
        """A gang's members lose their nominations together."""
        pending, pods = self._pending, [pod]
        if gang := pod.shape.gang:
            self._cluster.gangs.dirty[gang] = None
            held = (room.pod for uid, room in self._cluster.holds.items() if uid in pending.pods)
            pods = [each for each in held if each.shape.gang == gang]
        elif pending.pods[pod.uid] in pending.unschedulable.class_of:
            pending.retry(pending.pods[pod.uid], now, "NominationCleared")
        return [*pending.withdraw_nominations(pods)]
