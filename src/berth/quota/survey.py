"""The state of every queue, for the terminal, the dashboard and metrics."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from berth.model.queues import Bounds, label_of
from berth.model.words import listed
from berth.quota.accounts import Account, Queue
from berth.quota.amounts import as_number, shown
from berth.quota.history import Name
from berth.quota.ledger import Ledger
from berth.quota.order import FairOrder
from berth.quota.over_max import accounts_of, beyond_max
from berth.quota.queued import Queued
from berth.quota.shares import Shares, turn
from berth.quota.tariff import asks_for_gpus
from berth.state.charges import Charge


@dataclass(frozen=True, slots=True)
class Share:
    """A queue among its siblings, or a user among those of one leaf. Parts run from 0 to 1."""

    #: Since history began. None if there is none.
    gpu_hours: float | None
    #: Its part of what is beyond the guarantees. None where siblings do not share by weight.
    due: float | None
    #: Its part of the siblings' GPU time, decayed if there is a half-life. None if they have had none.
    had: float | None
    #: The key of the pod that would be tried first. Empty if none waits.
    next: str


@dataclass(frozen=True, slots=True)
class UserState:
    name: str
    waiting_pods: int
    share: Share


@dataclass(frozen=True, slots=True)
class QueueState:
    """A parent's figures include its descendants'."""

    path: str
    bounds: Bounds
    used: dict[str, float]
    running_applications: int
    waiting_pods: int
    draining: bool
    weight: float
    share: Share
    users: list[UserState]
    paused: bool
    #: By how much its pods use more than its max.
    over_max: dict[str, float]


def survey(ledger: Ledger, waiting: Iterable[Queued] = (), until: float | None = None) -> list[QueueState]:
    """Each parent comes before its children, and siblings are in order of name.

    What is next is chosen among `waiting`, and GPU time is counted `until` then.
    """
    surveyor = _Surveyor(ledger, waiting, until)
    return [
        surveyor.queue(each) for each in sorted(ledger.tree.queues.values(), key=lambda e: e.path.split("."))
    ]


class _Surveyor:
    def __init__(self, ledger: Ledger, waiting: Iterable[Queued], until: float | None) -> None:
        self._ledger = ledger
        self._until = until
        self._waiting: Counter[Account] = Counter()
        for app in ledger.applications:
            pods = sum(
                bool(said) and (uid, Charge.PLACED) not in app.charges for uid, said in app.pods.items()
            )
            self._waiting.update(dict.fromkeys(app.accounts if pods else (), pods))
        entries = [
            (e, own) for e in waiting if (own := ledger.application_of.get(e.pod.uid)) and not own.refusal
        ]
        self._families: dict[Queue | None, dict[Name, Share]] = {}
        self._heads = FairOrder[Queued](Shares(ledger)).heads(entry for entry, _ in entries)
        # Where users take no turns, the order knows nothing of them.
        for entry, app in sorted(entries, key=lambda each: turn(*each)):
            self._heads.setdefault(app.accounts[0], entry)

    def queue(self, queue: Queue) -> QueueState:
        parent = next(iter(queue.lineage[1:]), None)
        if parent not in self._families:
            self._families[parent] = self._among(
                parent, {(e.path, ""): e for e in (parent.children if parent else [queue])}
            )
        used = {name: as_number(amount) for name, amount in queue.used.items()}
        share, weight = self._families[parent][queue.path, ""], queue.spec.policy.weight or 1
        running, waiting = len(queue.running), self._waiting[queue]
        return QueueState(
            queue.path,
            queue.bounds,
            used,
            running,
            waiting,
            queue.draining,
            weight,
            share,
            self._users(queue),
            bool(queue.paused),
            {name: as_number(amount) for name, amount in beyond_max(queue).items()},
        )

    def _users(self, leaf: Queue) -> list[UserState]:
        """Those that have pods, and those that are remembered."""
        history = self._ledger.history
        accounts = {
            name: history.account(meter) for name, meter in sorted(history.users_in(leaf.path).items())
        }
        shares = self._among(leaf if leaf.halflife else None, accounts)
        return [
            UserState(name[1], self._waiting[each] if each else 0, shares[name])
            for name, each in accounts.items()
        ]

    def _among(self, parent: Queue | None, siblings: Mapping[Name, Account | None]) -> dict[Name, Share]:
        gpus, meters = (
            self._ledger.tariff.gpus,
            {name: self._ledger.history.beside(name)[name] for name in siblings},
        )
        hours, recent = {}, {}
        for name, meter in meters.items() if self._until is not None else ():
            meter.advance(self._until or 0)
            hours[name] = gpus(meter.total.items()) / 3600
            recent[name] = gpus(meter.recent.items()) if meter.halflife else hours[name]
        weights = sum(each.weight for each in meters.values()) if parent and parent.is_weighted else 0
        in_all, shares = sum(recent.values()), {}
        for name, account in siblings.items():
            head = self._heads.get(account) if account else None
            due, had = (
                meters[name].weight / weights if weights else None,
                recent[name] / in_all if in_all else None,
            )
            shares[name] = Share(hours.get(name), due, had, head.pod.key if head else "")
        return shares


def demand(ledger: Ledger, waiting: Iterable[Queued]) -> dict[str, tuple[float, float]]:
    """By path: the GPUs that waiting pods ask for, and when the oldest of those pods was created."""
    found: dict[str, tuple[float, float]] = {}
    for entry in waiting:
        pod, leaf = entry.pod, ledger.leaf_of(entry.pod)
        asked = (
            ledger.tariff.gpus((name, float(n)) for name, n in ledger.bill_of(pod).amounts)
            if leaf and asks_for_gpus(pod)
            else 0
        )
        for queue in leaf.lineage if leaf else ():
            gpus, since = found.get(queue.path, (0, entry.queued_at))
            found[queue.path] = gpus + asked, min(since, pod.created, entry.queued_at)
    return found


def warnings(ledger: Ledger, of_use: bool = True) -> list[str]:
    """Where the configuration may not count as its author expects, and with `of_use` where it is passed."""
    keys = [
        f"the queues' key {key} matches no node: none has the label {'='.join(label_of(key))}"
        for key in ledger.tariff.models.unmatched()
    ]
    return [*(over_max_warnings(ledger) if of_use else ()), *keys, *filter(None, [unsigned_warning(ledger)])]


def over_max_warnings(ledger: Ledger, verb: str = "is") -> list[str]:
    found = []
    for account in accounts_of(ledger.tree.queues.values()):
        most, allowed = dict(account.bounds.max), account.bounds.max_applications
        overs = [
            f"{shown(key, most[key] + over)} {key} of {shown(key, most[key])}"
            for key, over in beyond_max(account).items()
        ]
        overs += (
            [f"{len(account.running)} applications of {allowed}"]
            if 0 < allowed < len(account.running)
            else []
        )
        found += [f"{account.title} {verb} over its max, with {listed(overs)}"] if overs else []
    return found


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
