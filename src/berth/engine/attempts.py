"""One attempt to schedule a single pod."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from berth.engine.actions import Action, Decision
from berth.engine.commits import BindingCycle
from berth.engine.counsel import ExtenderResults
from berth.engine.entry import QueuedUnit
from berth.engine.gangs.clearing import clear
from berth.engine.gangs.search import Search
from berth.engine.judge import Judge, Refusal
from berth.engine.nominations import Nominations
from berth.engine.pending import Pending
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.preemption import Clearing, Rights
from berth.engine.quota.manager import Quotas
from berth.engine.quota.waits import Wait
from berth.framework.plugin import UNSCHEDULABLE
from berth.model.pod import Pod
from berth.state.cluster import Cluster


class Attempts:
    def __init__(
        self,
        cluster: Cluster,
        planner: Planner,
        placer: Placer,
        judge: Judge,
        pending: Pending,
        commits: BindingCycle,
        nominations: Nominations,
        quotas: Quotas | None,
        stopwatch: Callable[[], float],
    ) -> None:
        self._cluster = cluster
        self._planner = planner
        self._placer = placer
        self._judge = judge
        self._pending = pending
        self._commits = commits
        self._nominations = nominations
        self._quotas = quotas
        self._stopwatch = stopwatch

    def attempt(
        self, entry: QueuedUnit, decision: Decision, counsel: ExtenderResults | None, now: float
    ) -> None:
        pod, began, entry.ahead = entry.pod, self._stopwatch(), False
        wait = self._quotas.request(entry, [entry], 1) if self._quotas else None
        refusal: Refusal | None
        if wait and wait.is_held:
            refusal = self._judge.refuse_by_quota(entry, self._planner.plan(pod.shape))
        else:
            refusal = self._judge.known_refusal(pod)
        if refusal is None:
            plan = self._planner.plan(pod.shape)
            if counsel:
                rows = self._placer.candidates(pod, plan)
                rows = counsel.narrow(pod, rows, partial(self._placer.scores, plan))
            else:
                rows = self._placer.contenders(pod, plan)
            filtered = self._stopwatch()
            decision.phases["Filter"] = filtered - began
            if len(rows):
                host = self._cluster.nodes.hosts[self._placer.best(plan, rows)]
                decision.phases["Score"] = self._stopwatch() - filtered
                decision.result, decision.actions = "scheduled", self._commits.begin(entry, plan, host, now)
                return
            refusal = self._judge.refuse(entry, plan, counsel)
            decision.phases["PostFilter"] = self._stopwatch() - filtered
        decision.result = "unschedulable"
        if counsel and counsel.rules:
            # Extenders see whole pods, and may tell alike ones apart.
            refusal = replace(refusal, kinship=pod.uid)
        if wait and self._quotas:
            decision.actions = self._refuse_in_queue(self._quotas, wait, refusal, counsel, now)
            return
        chosen = refusal.candidate
        actions = self._set_aside(
            entry, refusal, ({pod: chosen.host.name}, chosen.victims) if chosen else None, now
        )
        decision.actions = [self._pending.report(entry, refusal.reason, refusal.message), *actions]

    def _refuse_in_queue(
        self, quotas: Quotas, wait: Wait, refusal: Refusal, counsel: ExtenderResults | None, now: float
    ) -> list[Action]:
        entry, clearing = wait.entry, None
        if refusal.may_evict:
            with self._cluster.trial():
                self._cluster.let_go(entry.pod.uid)
                clearing = quotas.take_back(
                    wait, entry.pod.shape.priority, partial(self._clear, entry.pod), now
                )
            if counsel and clearing:
                counsel.approve(clearing)
            entry.victims = {each.uid for each in clearing[1]} if clearing else frozenset()
        refusal = replace(refusal, kinship=refusal.kinship or wait.app.kinship, remark=wait.remark)
        actions = self._set_aside(entry, refusal, clearing, now)
        if refusal.by_quota or refusal.reason == UNSCHEDULABLE:
            verdict = refusal.counts if clearing else refusal.message
            return [*quotas.file(wait, verdict, (), now), *actions]
        return [self._pending.report(entry, refusal.reason, refusal.message), *actions]

    def _clear(self, pod: Pod, rights: Rights) -> Clearing | None:
        with self._cluster.trial():
            search = Search(self._cluster, self._planner, self._placer, [pod])
            found = clear(self._cluster, self._placer, search, 1, rights, backwards=False)
        return ({pod: found[0][0].host.name}, found[1]) if found and found[1] else None

    def _set_aside(
        self, entry: QueuedUnit, refusal: Refusal, clearing: Clearing | None, now: float
    ) -> list[Action]:
        entry.since, entry.errors, entry.rejections = now, 0, entry.rejections + 1
        actions = self._nominations.nominate(*clearing, now) if clearing else []
        if not (clearing or refusal.keeps_nomination):
            self._cluster.let_go(entry.pod.uid)
        if refusal.remedy:
            actions.append(self._commits.repair(entry, [refusal.remedy], now))
        else:
            self._pending.park(entry, refusal, now)
        return actions
