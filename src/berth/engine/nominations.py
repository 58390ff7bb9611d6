"""Carries out a preemption: holds the room, and asks for the victims to be evicted."""

from collections.abc import Iterable

from berth.engine.actions import Action, ClearNomination, Evict
from berth.engine.changes import EvictionEnded
from berth.engine.entry import QueuedUnit
from berth.engine.holds import may_displace
from berth.engine.pending import Pending
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.events import EventType


class Nominations:
    def __init__(self, cluster: Cluster, pending: Pending) -> None:
        self._cluster = cluster
        self._pending = pending

    def nominate(self, nodes: dict[Pod, str], victims: list[Pod], now: float) -> list[Action]:
        cluster, actions = self._cluster, list[Action]()
        for pod, node in nodes.items():
            for other in list(cluster.nodes.by_name[node].held.values()):
                if may_displace(cluster, pod, other) and other not in nodes and cluster.nominated_node(other):
                    actions += self._displace(other, now)
            cluster.hold(pod, node)
        # A victim that is already on its way out needs no second push.
        evicted = [each for each in victims if not (each.placeholder or cluster.any_leaving([each.uid]))]
        for victim in victims:
            cluster.set_evicting(victim.uid, True)
            if victim.shape.role:
                self._pending.dirty[victim.shape.gang] = None
        if evicted:
            preemptor, node = min(nodes.items(), key=lambda each: each[0].placeholder)
            self._pending.entries[preemptor.uid].evicting = True
            actions.append(Evict(preemptor, node, evicted))
        return actions

    def withdraw(self, entries: Iterable[QueuedUnit]) -> list[Action]:
        actions: list[Action] = []
        for entry in entries:
            if self._cluster.nominated_node(entry.pod):
                self._cluster.let_go(entry.pod.uid)
                entry.reported = entry.reported and (*entry.reported[:2], "")
                actions.append(ClearNomination(entry.pod))
        return actions

    def eviction_ended(self, ended: EvictionEnded, now: float) -> list[Action]:
        cluster, pending = self._cluster, self._pending
        for uid in ended.survivors:
            cluster.set_evicting(uid, False)
        for host in {cluster.placed[uid] for uid in ended.survivors if uid in cluster.placed}:
            # Another nominee may have been counting on the same victims.
            cluster.events.note(EventType.ROOM_FREED, host.row)
        entry = pending.entries.get(ended.preemptor_uid)
        if entry is None:
            return []
        entry.evicting = False
        if ended.survivors and entry.place is not None:
            return [pending.fail(entry, f"preemption failed: {ended.cause}", now)]
        if entry in pending.room.group_of and ended.preemptor_uid not in cluster.holds:
            pending.retry(entry, now, "PreemptionEnded")
        pending.reconsider_nominee(entry, now, "PreemptionEnded")
        return []

    def _displace(self, pod: Pod, now: float) -> list[Action]:
        """A gang's members lose their nominations together."""
        entries = self._pending.entries
        if pod.shape.gang:
            self._pending.dirty[pod.shape.gang] = None
            return self.withdraw(
                [entries[uid] for uid in self._cluster.holds if entries[uid].pod.shape.gang == pod.shape.gang]
            )
        if entries[pod.uid] in self._pending.room.group_of:
            self._pending.retry(entries[pod.uid], now, "NominationCleared")
        return self.withdraw([entries[pod.uid]])
