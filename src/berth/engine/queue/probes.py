"""Asks whether a change has helped a parked unit, at less cost than an attempt."""

from collections import Counter

import numpy as np

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.hints import Hints
from berth.engine.placement.holds import awaits_victims, honouring_holds, own_holds, reserved_for
from berth.engine.placement.rejection import min_request, reject
from berth.engine.placement.search import slots
from berth.engine.preemption.preemptor import Preemptor
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.queue.unschedulable import EquivalenceClass
from berth.engine.reasons import NoNodeFits
from berth.engine.unit import Unit
from berth.framework.plugin import Reads
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.state.assignments import HeldRoom
from berth.state.columns import Ints
from berth.state.events import EventType


class Probes:
    """A probe gives the hints to go on waiting with, or None if the unit should be tried.

    A rule's error also gives None. The attempt will meet the same error, and report it.
    """

    def __init__(self, evaluator: Evaluator, preemptor: Preemptor) -> None:
        self.mover = preemptor.mover
        self._evaluator = evaluator
        self._cluster = evaluator.cluster
        self._planner = evaluator.planner
        self._preemptor = preemptor

    def of_class(self, alike: EquivalenceClass, rows: set[int] | None) -> Hints | None:
        """For a change on some rows; None stands for any."""
        unit = alike.first.unit
        try:
            if unit.gang:
                return self._of_gang(alike, unit, rows)
            with honouring_holds(self._cluster, unit), self._preemptor.freeing_devices(unit):
                return self._of_pod(alike, rows)
        except Exception:
            return None

    def of_nominee(self, entry: QueuedUnit) -> Hints | None:
        """A lone nominee that fits its node goes ahead of its equals, which must reckon with its hold."""
        cluster, pod, unit, diagnosis = self._cluster, entry.pod, entry.unit, Diagnosis()
        host = cluster.holds[pod.uid].host
        admitting = resolvable = np.zeros(0, np.int64)
        try:
            with honouring_holds(cluster, unit), self._preemptor.freeing_devices(unit, to_wait=True):
                plan = self._planner.for_pod(pod)
                if not diagnosis.find_veto(plan.named_filters, cluster) and host.node:
                    admitting, resolvable = diagnosis.survey(
                        plan.named_filters, cluster, pod, np.array([host.row])
                    )
        except Exception:
            return None
        if len(admitting):
            entry.ahead = True
            return None
        may_preempt = plan.profile.preemption and pod.shape.may_preempt
        return diagnosis.hints if not may_preempt or awaits_victims(cluster, unit, resolvable) else None

    def was_overlooked(self, alike: EquivalenceClass) -> bool:
        """Whether one of the class could be placed right now, or a lone pod in no queue could preempt."""
        return any(map(self._could_proceed, alike.entries if alike.nominated else [alike.first]))

    def could_move_others(self, entry: QueuedUnit) -> bool:
        attempt = Attempt(self._evaluator, entry.unit)
        try:
            with honouring_holds(self._cluster, attempt.unit):
                return self._preemptor.move(attempt) is not None
        except Exception:
            return False

    def _could_proceed(self, entry: QueuedUnit) -> bool:
        attempt = Attempt(self._evaluator, entry.unit)
        try:
            with honouring_holds(self._cluster, attempt.unit), self._cluster.trial():
                if attempt.place():
                    return True
                if entry.is_gang:
                    return False
                rejection = reject(attempt)
                plan = None if entry.request else self._preemptor.preempt(attempt, rejection)
                return bool(rejection.remedy or (plan and plan.victims))
        except Exception:
            return False

    def _of_pod(self, alike: EquivalenceClass, rows: set[int] | None) -> Hints | None:
        """Asks the plugins that refused it again."""
        cluster, pod, said = self._cluster, alike.first.pod, alike.rejection.reason
        plan, diagnosis = self._planner.for_pod(pod), Diagnosis()
        filters = [each for each in plan.named_filters if each[0] in alike.hints.plugins]
        if veto := diagnosis.find_veto(filters, cluster):
            return diagnosis.hints if alike.hints.veto and alike.hints.veto.text == veto.text else None
        if alike.hints.veto:
            return None
        if alike.nominated and rows and not cluster.reserved and self._stay_full(alike, rows, plan.takes):
            return diagnosis.hints
        asked = cluster.nodes.present.nonzero()[0] if rows is None else np.array(sorted(rows), np.int64)
        present = asked[cluster.nodes.present[asked]]
        admitting, resolvable = diagnosis.survey(filters, cluster, pod, present, as_stranger=alike.nominated)
        pods = (each.pod for each in alike.entries) if diagnosis.remedies else ()
        if len(admitting) or (plan.profile.deallocates_claims and any(map(diagnosis.remedy_for, pods))):
            return None
        if isinstance(said, NoNodeFits) and reserved_for(cluster, plan, asked) not in ("", said.reserved_for):
            return None
        may_preempt = plan.profile.preemption and pod.shape.may_preempt and not alike.nominated
        if may_preempt and self._preemptor.could_help(alike.first.unit, pod, filters, resolvable, diagnosis):
            return None
        if alike.hints.min_requests:
            # What it needs of a node changes when a DeviceClass takes over a resource.
            diagnosis.hints.topics.setdefault(EventType.ROOM_FREED, False)
            diagnosis.hints.insist_on(min_request(pod, plan))
        return diagnosis.hints

    def _stay_full(self, alike: EquivalenceClass, rows: set[int], takes: Amounts) -> bool:
        """Each victim's departure is such a change: the room that it frees is held for one of the class."""
        if not {EventType.ROOM_FREED, EventType.NODE_ALLOCATABLE} <= alike.hints.topics.keys():
            return False
        shape, hosts = alike.first.pod.shape, self._cluster.nodes.hosts
        for host in [hosts[row] for row in rows]:
            held = sum(pod.shape is shape for pod in host.held.values())
            if not (held and any(host.free(name) < (held + 1) * amount for name, amount in takes)):
                return False
        return True

    def _of_gang(self, alike: EquivalenceClass, unit: Unit, rows: set[int] | None) -> Hints | None:
        """Any new way to place a gang must use one of the rows."""
        cluster, rooms, short_of = self._cluster, own_holds(self._cluster, unit), alike.rejection.short_of
        if unit.has_started:
            # What is free does not show the room that its members would take over, and one may be enough.
            return None
        nominated = any(room.is_nomination for room in rooms)
        if short_of and not nominated:
            from_devices = cluster.devices.class_for.keys() & dict(short_of.amounts)
            return Hints() if short_of.exceeds(cluster) and not from_devices else None
        if rows is None or (nominated and self._places_in(rooms, alike) >= unit.need):
            return None
        held = rows & {room.host.row for room in rooms}
        if held and not (nominated and cluster.nodes.present[list(rows)].all()):
            return None
        others = np.array([row for row in sorted(rows - held) if cluster.nodes.present[row]], np.int64)
        if not len(others):
            return Hints()
        with honouring_holds(cluster, unit), self._preemptor.freeing_devices(unit):
            helped = (self._could_use(unit, pod, others, nominated) for pod in alike.rejection.samples)
            return None if any(helped) else Hints()

    def _could_use(self, unit: Unit, member: Pod, rows: Ints, nominated: bool) -> bool:
        plan, diagnosis = self._planner.plan(member.shape), Diagnosis()
        filters = [each for each in plan.named_filters if each[1].reads is not Reads.CLUSTER]
        admitting, resolvable = diagnosis.survey(filters, self._cluster, member, rows)
        may_preempt = member.shape.may_preempt and plan.profile.preemption and not nominated
        return bool(
            len(admitting)
            or (may_preempt and self._preemptor.could_help(unit, member, filters, resolvable, diagnosis))
        )

    def _places_in(self, rooms: list[HeldRoom], alike: EquivalenceClass) -> int:
        """No more members than this fit where their room is held. It spares a gang a try for each victim."""
        held = Counter(room.host.row for room in rooms)
        rows, counts = np.array(list(held)), np.array(list(held.values()))
        sizes = {self._planner.plan(pod.shape).takes for pod in alike.rejection.samples}
        places = np.sum([slots(self._cluster, amounts, rows) for amounts in sizes], axis=0)
        return int(np.minimum(places, counts).sum())
