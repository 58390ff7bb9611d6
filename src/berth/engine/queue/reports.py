"""Tells pods why they wait."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from berth.engine.actions import Report
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.reasons import WAITING_FOR_QUOTA, HeldByQuota, NoQueue, Outlook, WaitReason
from berth.quota.ledger import Ledger
from berth.quota.limits import obstacles
from berth.quota.marks import Filing
from berth.state.cluster import Cluster

# A shortfall changes with every pod that starts or ends, and is not worth a write each time.
_RESTATE_SECONDS = 60


@dataclass(frozen=True)
class Paused(NoQueue):
    @property
    def condition(self) -> str:
        return WAITING_FOR_QUOTA


class Reporter:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, outlook: Callable[[QueuedUnit, float], Outlook | None]
    ) -> None:
        self._outlook = outlook
        self._cluster = cluster
        self._ledger = ledger

    def tell(self, entries: Iterable[QueuedUnit], reason: WaitReason, only_news: bool) -> list[Report]:
        """Records the reason. With `only_news`, a pod that has been told the same gets no further Event."""
        reports = []
        for entry in entries:
            pod, seen, before = entry.pod, entry.pod.unscheduled, entry.reason
            report = reason.condition, reason.message, self._cluster.nominated_node(pod)
            told = (before.condition, before.message, entry.told_node) if before else None
            entry.reason, entry.told_node = reason, report[2]
            # The pod may not show the last report yet, so both must agree for the write to be needless.
            unchanged = (
                seen is not None
                and (seen.reason, seen.message, pod.nominated_node) == report
                and seen.observed_generation in (0, pod.generation)
                and told in (None, report)
            )
            if not (only_news and told == report):
                reports.append(Report(pod, *report, changed=not unchanged))
        return reports

    def tell_of(self, filing: Filing[QueuedUnit], now: float, only_news: bool) -> list[Report]:
        """For a unit in a quota queue."""
        rejection, refusal = filing.request.owner.rejection, filing.request.refusal
        marked, unmarked = ([e for e in each if e.sub_queue] for each in (filing.marked, filing.unmarked))
        reports = self.tell(marked, rejection.reason, only_news) if rejection and rejection.reason else []
        reason = (
            (Paused if filing.request.is_paused else NoQueue)(refusal)
            if refusal
            else self._held_by(filing, now)
        )
        return reports + self.tell(unmarked, reason, only_news) if reason else reports

    def _held_by(self, filing: Filing[QueuedUnit], now: float) -> HeldByQuota | None:
        if not filing.overs:
            return None
        entry, outright = (
            filing.request.owner,
            obstacles(filing.request.app, filing.asks, False, filing.asker),
        )
        reason = HeldByQuota(
            entry.pod.shape.gang,
            (outright or filing.overs)[0],
            after_marks=not outright,
            aliases=self._ledger.tree.config.aliases,
            reclaim=entry.rejection.reclaim if entry.rejection else None,
            outlook=self._outlook(entry, now),
        )
        told = entry.held_by
        if told is None or _gist(told[0]) != _gist(reason) or now >= told[1] + _RESTATE_SECONDS:
            told = entry.held_by = reason, now
        return told[0]


def _gist(reason: HeldByQuota) -> Hashable:
    return reason.gist, reason.over.kept_for, reason.outlook
