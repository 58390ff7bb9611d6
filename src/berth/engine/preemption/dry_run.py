"""DefaultPreemption's choice of victims for one pod, on many nodes at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.holds import rival_holds
from berth.engine.placement.planner import NamedFilters, admitted_by
from berth.engine.preemption.cost import PRIORITY_OFFSET, Cost, Damage
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.state.columns import Ints, Mask
from berth.state.nodes import TOO_MUCH, NodeInfo
from berth.state.selection import Supposition


@dataclass(slots=True)
class Candidate:
    cost: Cost
    host: NodeInfo
    victims: list[Pod]
    #: How many such pods the victims make room for.
    places: int = 1


class DryRun:
    """Supposes every possible victim gone from some nodes, then brings back all that can stay."""

    def __init__(
        self, damage: Damage, pod: Pod, filters: NamedFilters, rows: Ints, diagnosis: Diagnosis
    ) -> None:
        cluster, policy = damage.cluster, damage.policy
        self._damage = damage
        self._filters = [rule for _, rule in filters]
        self._rows = rows
        self._pods: list[Pod] = []
        self._protected: list[int] = []
        below, hosts, counts = policy.below, cluster.nodes.hosts, []
        careful = cluster.budgets.by_key or cluster.gangs.placed or policy.is_selective or policy.shield
        for row in rows.tolist():
            lower = [each for each in hosts[row].pods.values() if each.shape.priority < below]
            lower.sort(key=policy.importance)
            lower = self._in_order_of_reprieve(lower) if careful else lower
            self._pods += lower
            counts.append(len(lower))
        self._positions = np.repeat(np.arange(len(rows)), counts)
        self._turns = np.arange(len(self._pods)) - np.repeat(np.cumsum(counts) - counts, counts)
        rooms, held_positions = rival_holds(cluster, pod, rows)
        pods = self._pods + [each.pod for each in rooms]
        positions = np.concatenate([self._positions, held_positions])
        self._nodes = Supposition(cluster, rows, pods, positions, np.full(len(positions), -1))
        self._has_holds = bool(rooms)
        self.workable: Mask = np.ones(len(rows), np.bool_)
        for nodes in self._with_and_without_holds():
            self.workable, _ = diagnosis.sift(filters, nodes, self.workable)

    def candidates(self, takes: Amounts = ()) -> Iterator[Candidate]:
        """With what the pod `takes`, each also says how many like it would then fit."""
        if not self.workable.any():
            return
        victims = self._victims().nonzero()[0]
        at, size = self._positions[victims], len(self._rows)
        pods = [self._pods[index] for index in victims.tolist()]
        priorities = np.array(list(map(self._damage.policy.severity, pods)), np.float64)
        top, earliest = np.full(size, -np.inf), np.full(size, np.inf)
        np.maximum.at(top, at, priorities)
        np.minimum.at(earliest, at, np.where(priorities == top[at], [pod.started for pod in pods], np.inf))
        count = np.bincount(at, minlength=size)
        violations = np.bincount(at, np.isin(victims, self._protected), size)
        total = np.bincount(at, priorities + PRIORITY_OFFSET, size)
        costs = np.array([violations, np.zeros(size), top, total, count, -earliest])
        options, cluster = count.nonzero()[0], self._damage.cluster
        # The victims are in order of node.
        ends = np.cumsum(count)[options]
        columns = (
            costs.T[options],
            self._rows[options],
            ends - count[options],
            ends,
            self._places(takes)[options],
        )
        for cost, row, start, end, places in zip(*[each.tolist() for each in columns], strict=True):
            own = pods[start:end]
            in_gangs = cluster.gangs.placed and any(pod.shape.gang for pod in own)
            yield Candidate(
                self._damage.cost(own) if in_gangs else Cost(*cost), cluster.nodes.hosts[row], own, places
            )

    def _victims(self) -> Mask:
        """In turn `n`, every node tries to bring back its `n`th pod."""
        signs = self._nodes.signs[: len(self._pods)]
        in_play = self.workable[self._positions]
        for turn in range(int(self._turns[in_play].max(initial=-1)) + 1):
            returning = (in_play & (self._turns == turn)).nonzero()[0]
            signs[returning] = 0
            fits = self.workable
            for nodes in self._with_and_without_holds():
                fits = admitted_by(self._filters, nodes, fits)
            signs[returning[~fits[self._positions[returning]]]] = -1
        return in_play & (signs < 0)

    def _places(self, takes: Amounts) -> Ints:
        self._nodes.signs[len(self._pods) :] = 1
        times = [self._nodes.free(name) // min(amount, TOO_MUCH) for name, amount in takes]
        places: Ints = np.min(times, axis=0).clip(1) if times else np.ones(len(self._rows), np.int64)
        return places

    def _with_and_without_holds(self) -> Iterator[Supposition]:
        for sign in (1, 0) if self._has_holds else (0,):
            self._nodes.signs[len(self._pods) :] = sign
            yield self._nodes

    def _in_order_of_reprieve(self, pods: list[Pod]) -> list[Pod]:
        """Those that may go. First to stay are violations, then gangs' leaders, then gangs' minimums."""
        damage, policy = self._damage, self._damage.policy
        others, dear = list(filter(policy.may_evict, pods)), []
        if members := [pod for pod in others if pod.shape.gang]:
            members.sort(key=damage.leads, reverse=True)
            vital = damage.beyond_surplus(reversed(members))
            dear = [
                pod for pod in members if (vital[pod].may_go_whole if pod in vital else damage.leads(pod))
            ]
            others = [pod for pod in others if not (pod in vital or damage.leads(pod))]
        violations = set(filter(policy.is_last_choice, (*others, *dear)))
        spent: dict[str, int] = {}
        # As in kube-scheduler, the most important pods are the ones that a budget allows for.
        for pod in (*others, *dear) if damage.cluster.budgets.by_key else ():
            for budget in damage.cluster.budgets.spent_by(pod):
                spent[budget.key] = spent.get(budget.key, 0) + 1
                if spent[budget.key] + damage.spent[budget.key] > budget.allowed:
                    violations.add(pod)
        self._protected += range(len(self._pods), len(self._pods) + len(violations))
        ordered = dear + sorted(others, key=policy.is_first_choice)
        return sorted(ordered, key=violations.__contains__, reverse=True) if violations else ordered
