"""The policy of moves: a pod may be evicted only once its replacement is sure of a node."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import msgspec
import numpy as np

from berth.engine.actions import Cause
from berth.engine.placement.attempt import Attempt
from berth.engine.placement.holds import uses_claims
from berth.engine.placement.planner import admitted_by
from berth.engine.placement.search import Search
from berth.engine.placement.topology import domains
from berth.engine.preemption.policy import Shield, VictimPolicy
from berth.engine.preemption.replacements import stand_in_on_trial
from berth.engine.unit import Unit
from berth.framework.plugin import PluginError
from berth.model.pod import Pod
from berth.quota.ledger import Ledger
from berth.quota.limits import excess
from berth.state.assignments import Assignment
from berth.state.columns import Ints
from berth.state.held_claims import honouring
from berth.state.selection import Selection

#: No move is of more pods.
MAX_PODS = 32
#: One search gives up after so many sets of victims that found no room.
_MAX_VAIN_SETS = 32


def is_ours_alone(attempt: Attempt, pod: Pod) -> bool:
    """Where another scheduler or an extender has a say, no trial can show that a pod will fit."""
    profile = attempt.evaluator.planner.profiles.get(pod.shape.scheduler_name)
    judges = [each for each in profile.extenders if each.filter_verb or each.preempt_verb] if profile else []
    return profile is not None and not any(each.serves(pod.shape) for each in judges)


class Movable(VictimPolicy):
    """Holds for one search. Every pod costs the same, so that the fewest are moved."""

    is_selective = compares_all_nodes = rehouses = True

    def __init__(self, attempt: Attempt, ledger: Ledger, shield: Shield, annotated_only: bool) -> None:
        super().__init__(attempt.priority + 1, attempt.unit.gang, shield)
        self.severity = lambda _: 0
        #: How many sets of victims have found no room.
        self.vain_sets = 0
        self._attempt = attempt
        self._cluster = attempt.cluster
        self._ledger = ledger
        self._annotated_only = annotated_only
        #: The most that any member asks of each resource.
        self._asked = dict(sorted(each for pod in attempt.unit.pods for each in pod.shape.requests.amounts))
        self._surplus: dict[str, Counter[str]] = {}
        self._open_rows: dict[Hashable, list[int]] = {}

    @property
    def gave_up(self) -> bool:
        return self.vain_sets >= _MAX_VAIN_SETS

    def cause(self, victims: Sequence[Pod]) -> Cause:
        return Cause.MOVE

    def importance(self, pod: Pod) -> tuple[float, ...]:
        """Small pods stay first, which leaves the fewest to go."""
        host, requests, ledger = self._cluster.placed[pod.uid], pod.shape.requests, self._cluster.devices
        size = sum(requests.amount(name) / n for name, n in self._asked.items() if 0 < n > host.free(name))
        claims = filter(None, (ledger.claims.get(name.key) for name in pod.shape.claims.devices))
        devices = sum(len(allocation.taken) for each in claims if (allocation := ledger.allocation(each)))
        return size + devices, -pod.shape.priority, pod.started

    def narrow(self, rows: Ints) -> Ints:
        return rows[np.isin(rows, self._cluster.movable_rows.rows)] if self._annotated_only else rows

    def may_evict(self, pod: Pod) -> bool:
        cluster, shape = self._cluster, pod.shape
        if not (pod.movable if self._annotated_only else shape.controller):
            return False
        if self.gave_up:
            return False
        if shape.is_essential or pod.placeholder or cluster.any_leaving([pod.uid]):
            return False
        # A claim that is not made anew for the replacement would keep it where the victim is.
        if not all(name.owner for name in shape.claims.devices) or not is_ours_alone(self._attempt, pod):
            return False
        return self._can_be_spared([pod]) and self._has_room_elsewhere(pod) and super().may_evict(pod)

    def permits(self, victims: Sequence[Pod]) -> bool:
        return super().permits(victims) and self._can_be_spared(victims)

    def extends_to(self, pod: Pod) -> bool:
        return False

    def rehouse(self, victims: Sequence[Pod]) -> dict[Pod, Assignment] | None:
        if not self._can_be_spared(victims):
            return None
        cluster, own = self._cluster, {pod.uid for pod in self._attempt.unit.members}
        held = [room for uid, room in cluster.holds_with_claims.items() if uid not in own]
        backfilling, cluster.timeline.is_backfilling = cluster.timeline.is_backfilling, False
        try:
            # A replacement takes nobody's held room, whatever its priority.
            with honouring(cluster, held, -math.inf), cluster.trial():
                rooms = self._place_stand_ins(victims)
        except PluginError:
            rooms = None
        finally:
            cluster.timeline.is_backfilling = backfilling
        self.vain_sets += rooms is None
        return rooms

    def _can_be_spared(self, victims: Sequence[Pod]) -> bool:
        """By their gangs and by their disruption budgets, as these were before the search."""
        cluster, drawn = self._cluster, Counter[Hashable]()
        for pod in victims:
            # The Eviction API refuses a pod that has several budgets.
            if len(budgets := cluster.budgets.guarding(pod)) > 1:
                return False
            limits: dict[Hashable, int] = {each.key: each.allowed for each in budgets}
            if gang := pod.shape.gang:
                if gang not in self._surplus:
                    self._surplus[gang] = cluster.gangs.surplus(gang, cluster.evicting)
                known = gang in cluster.gangs.specs and not pod.shape.leads
                limits[gang, pod.shape.role] = self._surplus[gang][pod.shape.role] if known else 0
            drawn.update(limits.keys())
            if any(drawn[key] > limit for key, limit in limits.items()):
                return False
        return len(victims) <= MAX_PODS

    def _has_room_elsewhere(self, pod: Pod) -> bool:
        """Roughly, and by itself. One that has devices may find others on its own node."""
        cluster, shape = self._cluster, pod.shape
        claims = filter(None, (cluster.devices.claims.get(name.key) for name in shape.claims.devices))
        devices = (
            msgspec.json.encode([each.spec.devices for each in claims]) if uses_claims(cluster, pod) else b""
        )
        key = shape.requests, shape.node_choice, shape.tolerations, shape.ports, shape.scheduler_name, devices
        if key not in self._open_rows:
            self._open_rows[key] = self._rows_with_room(pod)[:2].tolist()
        own = None if devices else cluster.placed[pod.uid].row
        return any(row != own for row in self._open_rows[key])

    def _rows_with_room(self, pod: Pod) -> Ints:
        """Whatever other pods and volumes say, since they may be about the pod itself."""
        cluster, planner = self._cluster, self._attempt.evaluator.planner
        with cluster.trial():
            plan = planner.plan(stand_in_on_trial(cluster, self._ledger, pod).shape)
            devices = [rule for name, rule in plan.named_filters if name == "DynamicResources"]
            return admitted_by(devices, Selection(cluster), planner.local_results(plan).admitted).nonzero()[0]

    def _place_stand_ins(self, victims: Sequence[Pod]) -> dict[Pod, Assignment] | None:
        cluster, ledger = self._cluster, self._ledger
        victim_of = {stand_in_on_trial(cluster, ledger, pod): pod for pod in victims}
        #: Those of each gang that must stay within a domain, and under "" all the others.
        parties: dict[str, list[Pod]] = {}
        for pod in victim_of:
            confined = pod.shape.gang and cluster.gangs.specs[pod.shape.gang].required_topology
            parties.setdefault(pod.shape.gang if confined else "", []).append(pod)
        rooms = [each for gang in sorted(parties, reverse=True) for each in self._place(gang, parties[gang])]
        for pod in victim_of:
            nothing_more = tuple([(name, 0) for name, _ in ledger.bill_of(pod).amounts])
            if (app := ledger.application_of.get(pod.uid)) and (app.refusal or excess(app, nothing_more)):
                return None
        return {victim_of[each.pod]: each for each in rooms} if len(rooms) == len(victims) else None

    def _place(self, gang: str, pods: list[Pod]) -> list[Assignment]:
        """All or none: where they would go by themselves, or else packed."""
        cluster, search = self._cluster, Search(self._attempt.evaluator, Unit(pods, pods, len(pods)), pods)
        if gang:
            standing = cluster.gangs.standing(gang, cluster.evicting)
            search.domain = domains(search, cluster.gangs.specs[gang], standing)[-1].rule
        for assign in (search.assign_best, search.assign_tightest)[: len(pods)]:
            with cluster.trial() as trial:
                if len(found := search.in_turn(assign)) == len(pods):
                    trial.keep()
                    return found
        return []
