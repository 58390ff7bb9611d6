"""Running gangs that fall below their minimum.

A lost member's room and quota stay taken for a short time by a *vacancy*: a placeholder that belongs to no
gang, so that a higher priority may take it alone, and that the replacement takes over.
"""

import math
from itertools import chain

from msgspec.structs import replace

from berth.engine.actions import Action, Cause
from berth.engine.gangs.gang import Gang
from berth.engine.gangs.placeholders import Placeholders
from berth.engine.preemption.evictions import evict_unasked
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit, Starvation
from berth.engine.unit import Unit
from berth.model.lifetime import Lifetime
from berth.model.pod import Pod
from berth.model.resources import Requests
from berth.model.selectors import Identity
from berth.quota.accounts import Application
from berth.quota.limits import excess
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.heap import Heap
from berth.state.steps import CreateClaim


class Losses:
    def __init__(self, cluster: Cluster, pending: Pending, placeholders: Placeholders) -> None:
        policy = placeholders.policy
        self._cluster = cluster
        self._ledger = placeholders.ledger
        self._pending = pending
        self._placeholders = placeholders
        self._hold = policy.lost_member_hold if placeholders.expire else 0
        self._timeout = (placeholders.expire and policy.broken_gang_timeout) or math.inf
        #: By gang, the vacancies that its members have left since it was last looked at.
        self._left: dict[str, list[Assignment]] = {}
        #: The gang of each vacancy, by UID.
        self._gang_of: dict[str, str] = {}
        self._timers: Heap[str] = Heap()

    def note(self, uid: str) -> None:
        """Before a pod is forgotten. One that was evicted has left its room to another."""
        cluster = self._cluster
        if not (self._hold and cluster.gangs.placed and (host := cluster.placed.get(uid))):
            return
        pod = host.pods[uid]
        if pod.shape.gang and pod.node_name and not (pod.preempted or uid in cluster.evicting):
            vacancy = _vacancy(pod, self._hold)
            own = [e for e in cluster.devices.grants.of_consumer.get(uid, ()) if len(e.consumers) == 1]
            steps = [CreateClaim(each.requests, (), each.allocation, vacancy.uid, 0) for each in own]
            self._left.setdefault(pod.shape.gang, []).append(Assignment(vacancy, host, steps))

    def forget_notes(self) -> None:
        self._left.clear()

    def next_due(self) -> float:
        """A vacancy that has been chosen as a victim leaves at once."""
        if self._gang_of and not self._cluster.evicting.isdisjoint(self._gang_of):
            return self._cluster.timeline.now
        first = self._timers.first()
        return first[0][0] if first else math.inf

    def mark_due(self, now: float) -> None:
        dirty = self._cluster.gangs.dirty
        while (first := self._timers.first()) and first[0][0] <= now:
            self._timers.discard(first[1])
            dirty[first[1]] = None
        dirty |= {key: None for uid, key in self._gang_of.items() if uid in self._cluster.evicting}

    def sync(self, gang: Gang, now: float) -> list[Action]:
        cluster, left = self._cluster, self._left.pop(gang.key, [])
        gang.in_doubt = {pod.uid for pod in cluster.gangs.in_doubt(cluster, gang.key)}
        is_ending = not gang.ours or gang.definition is None or gang.definition.metadata.deletion_timestamp
        broken = None if is_ending else cluster.gangs.breakage(cluster, gang.key)
        gang.has_lost = bool(broken and (gang.has_lost or left or gang.in_doubt))
        self._keep_vacancies(gang, left, broken.lacking if broken else 0, now)
        self._timers.discard(gang.key)
        if broken is None:
            cluster.gangs.broken.pop(gang.key, None)
            return []
        ends = cluster.gangs.broken.setdefault(gang.key, now) + self._timeout
        if now >= ends:
            # That makes the gang dirty again. If any of them survives, the time begins anew.
            return [*evict_unasked(cluster, broken.standing, Cause.BROKEN)]
        if (due := min([ends, *[each.began + self._hold for each in gang.vacancies]])) < math.inf:
            self._timers.push((due,), gang.key)
        return []

    def hand_over(self, gang: Gang, unit: Unit) -> None:
        """Each vacancy goes to a waiting member, of the same size if there is one."""
        by_size: dict[Requests, list[Pod]] = {}
        for vacancy in gang.vacancies:
            by_size.setdefault(vacancy.shape.requests, []).append(vacancy)
        alike = {pod.uid: same.pop() for pod in unit.pods if (same := by_size.get(pod.shape.requests))}
        others = [pod.uid for pod in unit.pods if pod.uid not in alike]
        unit.replaced = alike | dict(zip(others, chain(*by_size.values()), strict=False))

    def placed(self, gang: Gang, unit: Unit, now: float) -> None:
        self._drop(gang, list(unit.replaced.values()), now)

    def hurry(self, gang: Gang, entry: QueuedUnit, now: float) -> None:
        """Where a lost member's room is gone, the gang need not starve before room is reserved for it."""
        starving = self._pending.reservations.starving
        if gang.has_lost and starving.after < math.inf:
            entry.starvation = entry.starvation or Starvation(min(now - starving.after, 0), starving.starts)

    def _keep_vacancies(self, gang: Gang, left: list[Assignment], wanted: int, now: float) -> None:
        cluster = self._cluster
        good = [
            each
            for each in gang.vacancies
            if now < each.began + self._hold
            and each.uid not in cluster.evicting
            and cluster.placed[each.uid].node
        ]
        kept = set(good[:wanted])
        self._drop(gang, [each for each in gang.vacancies if each not in kept], now)
        app = next(filter(None, map(self._ledger.application_of.get, gang.members)), None)
        for room in [each for each in left if each.host.node][: wanted - len(kept)]:
            if self._is_still_free(room, app):
                vacancy = replace(room.pod, began=now)
                gang.vacancies.append(vacancy)
                self._gang_of[vacancy.uid] = gang.key
                self._placeholders.put(Assignment(vacancy, room.host, room.steps), gang.key, app)

    def _is_still_free(self, room: Assignment, app: Application | None) -> bool:
        """Another scheduler may have taken it, or the node or the queue's limit may have shrunk."""
        asked, served = room.pod.shape.requests.amounts, self._cluster.devices.class_for
        if app and excess(app, self._ledger.tariff.bill(room.pod, room.host, room.steps).amounts):
            return False
        return all(room.host.free(name) >= amount for name, amount in asked if name not in served)

    def _drop(self, gang: Gang, vacancies: list[Pod], now: float) -> None:
        for each in vacancies:
            del self._gang_of[each.uid]
            self._placeholders.take_away(each, now)
        if vacancies:
            gang.vacancies = [each for each in gang.vacancies if each.uid in self._gang_of]


def _vacancy(pod: Pod, seconds: float) -> Pod:
    """It has no labels, so that no pod's affinity is met by it. The colon keeps it apart from any UID."""
    return Pod(
        uid=f"{pod.uid}:vacancy",
        namespace=pod.namespace,
        name=pod.name,
        shape=replace(pod.shape, identity=Identity(pod.namespace, {}), gang="", role="", leads=False),
        node_name="",
        nominated_node="",
        phase="",
        generation=0,
        gates=(),
        created=pod.created,
        started=math.inf,
        terminating=False,
        preempted=False,
        unscheduled=None,
        placeholder=True,
        lifetime=Lifetime(limit=seconds, grace=0),
    )
