"""The state of every queue, for the terminal and for metrics."""

from collections import Counter
from dataclasses import dataclass

from berth.model.queues import Bounds
from berth.quota.accounts import Queue, Totals
from berth.quota.ledger import Ledger
from berth.state.charges import Charge


@dataclass(frozen=True, slots=True)
class QueueState:
    """A parent's figures include its descendants'."""

    path: str
    bounds: Bounds
    used: Totals
    running_applications: int
    waiting_pods: int
    draining: bool


def survey(ledger: Ledger) -> list[QueueState]:
    """Each parent comes before its children, and siblings are in order of name."""
    waiting: Counter[Queue] = Counter()
    for app in ledger.applications:
        pods = sum(bool(said) and (uid, Charge.PLACED) not in app.charges for uid, said in app.pods.items())
        for queue in app.queue.lineage if pods else ():
            waiting[queue] += pods
    return [
        QueueState(each.path, each.bounds, dict(each.used), len(each.running), waiting[each], each.draining)
        for each in sorted(ledger.tree.queues.values(), key=lambda each: each.path.split("."))
    ]


def unsigned_warning(ledger: Ledger) -> str:
    """Empty unless the configuration tells users apart, and some pods name none."""
    unsigned = [app for app in ledger.applications if not app.submission.signed]
    if not (unsigned and ledger.tree.config.tells_users_apart):
        return ""
    first, pods = unsigned[0], sum(len(app.pods) for app in unsigned)
    return (
        f"the queues have rules or limits for users, but {pods} pod(s) name no user, and count as"
        f" {first.submission.user}; some are in namespace {first.namespace}"
    )
