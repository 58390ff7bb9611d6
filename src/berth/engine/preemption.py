"""DefaultPreemption: the node where evicting the least important pods makes room."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from berth.engine.findings import Findings
from berth.engine.holds import rival_holds
from berth.engine.planner import NamedFilters, admitted_by
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.quota.reclaim_policy import ReclaimPolicy
from berth.state.cluster import Cluster
from berth.state.columns import Ints, Mask
from berth.state.nodes import NO_PODS, NodeInfo
from berth.state.selection import Supposition

NO_VICTIMS = "No preemption victims found for incoming pod"
NOT_HELPFUL = "Preemption is not helpful for scheduling"
SMALLEST_BATCH, _LARGEST_BATCH = 32, 1024

#: Nodes for the askers, and the pods that are in the way.
Clearing = tuple[dict[Pod, str], list[Pod]]


@dataclass(frozen=True, slots=True)
class Rights:
    """Whom a pod may displace."""

    #: Pods of a priority below this.
    below: int
    #: But none of its own gang.
    gang: str = ""
    keeps_gangs_whole: bool = True
    #: In a quota queue: the further rules, and what is asked of quota.
    laws: ReclaimPolicy | None = None
    asked: Amounts = ()

    @classmethod
    def in_time(cls, gang: str) -> "Rights":
        """For a reservation, which evicts nobody: every pod that may one day leave its node."""
        return cls(NO_PODS, gang, keeps_gangs_whole=False)


@dataclass(slots=True)
class Candidate:
    #: Lower is better: budgets broken, members of gangs lost whole, the top victim's priority, the sum
    #: of priorities, the number of victims, and how long the top victims have run.
    cost: tuple[float, ...]
    host: NodeInfo
    victims: list[Pod]


def candidates(
    cluster: Cluster,
    pod: Pod,
    filters: NamedFilters,
    rows: Ints,
    wanted: int,
    findings: Findings,
    rights: Rights,
    vet: Callable[[Candidate], Candidate | None] = lambda candidate: candidate,
) -> Iterator[Candidate]:
    """The best candidate of each batch of rows, until `wanted` nodes are found and one breaks no budget.

    `vet` may refuse a candidate, or change its victims.
    """
    found, harmless = 0, False
    for attempt in _dry_runs(cluster, pod, filters, rows, wanted, findings, rights):
        found += int(np.count_nonzero(attempt.workable))
        if best := next(filter(None, map(vet, attempt.ranked())), None):
            harmless = harmless or best.cost[:2] == (0, 0) or not rights.keeps_gangs_whole
            yield best
        if harmless and found >= wanted:
            return


def every_candidate(
    cluster: Cluster, pod: Pod, filters: NamedFilters, rows: Ints, wanted: int, findings: Findings
) -> list[Candidate]:
    """Up to `wanted`, the best first."""
    runs = _dry_runs(cluster, pod, filters, rows, wanted, findings, Rights(pod.shape.priority))
    return sorted(
        islice(chain.from_iterable(each.ranked() for each in runs), wanted), key=lambda each: each.cost
    )


def could_help(cluster: Cluster, pod: Pod, filters: NamedFilters, rows: Ints, findings: Findings) -> bool:
    return any(
        each.workable.any()
        for each in _dry_runs(cluster, pod, filters, rows, 256, findings, Rights(pod.shape.priority))
    )


def _dry_runs(
    cluster: Cluster,
    pod: Pod,
    filters: NamedFilters,
    rows: Ints,
    wanted: int,
    findings: Findings,
    rights: Rights,
) -> Iterator["DryRun"]:
    """In batches, each just large enough to make up the `wanted` number of workable nodes."""
    with_victims = rows[cluster.nodes.lowest_priority[rows] < rights.below]
    findings.counts[NO_VICTIMS] += len(rows) - len(with_victims)
    tried = workable = 0
    while tried < len(with_victims):
        # As many more as the nodes so far suggest, with a margin. Past that, the search doubles.
        size = 1.2 * (wanted - workable) * (tried + 1) / (workable + 1) if workable < wanted else tried
        batch = with_victims[tried : tried + min(max(int(size), SMALLEST_BATCH), _LARGEST_BATCH)]
        yield (attempt := DryRun(cluster, pod, filters, batch, findings, rights))
        tried, workable = tried + len(batch), workable + int(np.count_nonzero(attempt.workable))


def _importance(pod: Pod) -> tuple[int, float]:
    return -pod.shape.priority, pod.started


class DryRun:
    """Supposes every lower-priority pod gone from some nodes, then brings back all that can stay."""

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        filters: NamedFilters,
        rows: Ints,
        findings: Findings,
        rights: Rights,
    ) -> None:
        self._cluster = cluster
        self._filters = [rule for _, rule in filters]
        self._rows = rows
        self._pods: list[Pod] = []
        self._protected: list[int] = []
        self._rights = rights
        #: By index, what a pod's eviction would cost its gang.
        self._collateral: dict[int, float] = {}
        self._gangs: dict[str, tuple[int, Counter[str], bool]] = {}
        priority, counts = rights.below, []
        careful = cluster.budgets.by_key or cluster.gangs.placed or rights.laws
        for row in rows.tolist():
            lower = [
                each for each in cluster.nodes.hosts[row].pods.values() if each.shape.priority < priority
            ]
            if cluster.gangs.placed or rights.laws or not rights.keeps_gangs_whole:
                lower = [each for each in lower if self._may_go(each)]
            lower.sort(key=_importance)
            self._pods += self._protected_first(lower) if careful else lower
            counts.append(len(lower))
        self._positions = np.repeat(np.arange(len(rows)), counts)
        self._turns = np.arange(len(self._pods)) - np.repeat(np.cumsum(counts) - counts, counts)
        held, held_positions = rival_holds(cluster, pod, rows)
        positions = np.concatenate([self._positions, np.array(held_positions, np.int64)])
        self._nodes = Supposition(cluster, rows, self._pods + held, positions, np.full(len(positions), -1))
        self._has_holds = bool(held)
        self.workable: Mask = np.ones(len(rows), np.bool_)
        for nodes in self._with_and_without_holds():
            self.workable, _ = findings.sift(filters, nodes, self.workable)

    def ranked(self) -> Iterator[Candidate]:
        if not self.workable.any():
            return
        victims = self._victims().nonzero()[0]
        at, size = self._positions[victims], len(self._rows)
        pods = [self._pods[index] for index in victims.tolist()]
        priorities = np.array([pod.shape.priority for pod in pods], np.float64)
        top, earliest = np.full(size, -np.inf), np.full(size, np.inf)
        np.maximum.at(top, at, priorities)
        np.minimum.at(earliest, at, np.where(priorities == top[at], [pod.started for pod in pods], np.inf))
        count = np.bincount(at, minlength=size)
        broken = np.bincount(at, np.isin(victims, self._protected), size)
        # The offset makes every victim add to the sum, whatever the sign of its priority.
        collateral = np.bincount(at, [self._collateral.get(index, 0) for index in victims.tolist()], size)
        costs = np.array(
            [broken, collateral, top, np.bincount(at, priorities + 2**31, size), count, -earliest]
        )
        options = count.nonzero()[0]
        order, hosts = options[np.lexsort(costs[::-1, options])], self._cluster.nodes.hosts
        # The victims are in order of node.
        ends = np.cumsum(count)[order]
        columns = costs.T[order], self._rows[order], ends - count[order], ends
        for cost, row, start, end in zip(*[each.tolist() for each in columns], strict=True):
            yield Candidate(tuple(cost), hosts[row], pods[start:end])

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

    def _with_and_without_holds(self) -> Iterator[Supposition]:
        for sign in (1, 0) if self._has_holds else (0,):
            self._nodes.signs[len(self._pods) :] = sign
            yield self._nodes

    def _gang(self, key: str) -> tuple[int, Counter[str], bool]:
        """How many members stand, how many of each role are surplus, and whether all may be evicted."""
        if key not in self._gangs:
            standing = self._cluster.gangs.standing(key, self._cluster.evicting)
            lower = all(pod.shape.priority < self._rights.below for pod in standing)
            self._gangs[key] = len(standing), self._cluster.gangs.surplus(key, self._cluster.evicting), lower
        return self._gangs[key]

    def _may_go(self, pod: Pod) -> bool:
        gang = pod.shape.gang
        if not self._rights.keeps_gangs_whole:
            return gang != self._rights.gang and not pod.shape.belongs_to_node
        if self._rights.laws:
            return not (gang and gang == self._rights.gang) and self._rights.laws.may_evict(pod)
        return not gang or (gang != self._rights.gang and self._gang(gang)[2])

    def _protected_first(self, pods: list[Pod]) -> list[Pod]:
        """First to stay are pods that a budget protects or that ask to be spared, then gangs' minimums."""
        spent: Counter[str] = Counter()
        lost: Counter[tuple[str, str]] = Counter()
        laws = self._rights.laws
        protected, needed, others = list[Pod](), list[Pod](), list[Pod]()
        vital = set()
        for pod in reversed(pods):
            if (gang := pod.shape.gang) and not (pod.terminating or pod.uid in self._cluster.evicting):
                lost[gang, pod.shape.role] += 1
                if lost[gang, pod.shape.role] > self._gang(gang)[1][pod.shape.role]:
                    vital.add(pod)
        for pod in pods:
            budgets = self._cluster.budgets.spent_by(pod)
            spent.update(budget.key for budget in budgets)
            breaks_budget = any(spent[each.key] > each.allowed for each in budgets)
            last_choice = breaks_budget or (laws and laws.ledger.is_last_choice(pod))
            (protected if last_choice else needed if pod in vital else others).append(pod)
        self._protected += range(len(self._pods), len(self._pods) + len(protected))
        for index, pod in enumerate(protected + needed, len(self._pods)):
            if pod in vital:
                self._collateral[index] = self._gang(pod.shape.gang)[0]
        if laws:
            others.sort(key=laws.is_leaving)
        return protected + needed + others
