"""What a pod or gang asks of its queue, and how much of that the queue allows."""

from collections.abc import Callable, Container, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Generic

from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.quota.accounts import Application, Totals, add
from berth.quota.ledger import Ledger
from berth.quota.limits import Excess, excess
from berth.quota.queued import Queued, T
from berth.state.cluster import Cluster


@dataclass(eq=False, slots=True)
class Request(Generic[T]):
    """As of one attempt."""

    owner: T
    app: Application
    #: Those that are admitted together, and those that may follow one by one.
    needed: list[T]
    further: list[T]
    #: The placed pods whose quota the needed ones take over.
    replaced: Sequence[Pod]
    #: Why it may not be scheduled at all.
    refusal: str
    #: What the needed ones take in all, and what they ask beyond the quota that is held for them.
    total: Amounts = ()
    ask: Amounts = ()
    #: The limit that it would pass.
    over: Excess | None = None
    #: Further ones that go one by one, and for which no node was sought since quota forbade them.
    untried: Set[T] = frozenset()

    @property
    def is_held(self) -> bool:
        return bool(self.refusal or self.over)

    @property
    def priority(self) -> int:
        return min(each.pod.shape.priority for each in self.needed)


def ask_of(cluster: Cluster, pod: Pod) -> Amounts:
    """A nominee asks for zeros, since it must still wait while its victims keep the queue over its limit."""
    amounts = pod.shape.requests.amounts
    return tuple([(name, 0) for name, _ in amounts]) if cluster.nominated_node(pod) else amounts


class Admission:
    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster = cluster
        self._applications = ledger.application_of

    def request(
        self,
        owner: T,
        members: list[T],
        need: int,
        required: Container[Pod],
        replaced: Sequence[Pod],
        at_least: Amounts,
    ) -> Request[T] | None:
        """Asks for `need` of the members, the required ones among them. None outside all queues."""
        app = next(filter(None, (self._applications.get(each.pod.uid) for each in members)), None)
        if app is None:
            return None
        said = (app.pods.get(each.pod.uid) for each in members)
        refusal = next((each.fault for each in said if each and each.fault), app.refusal)
        request = Request(owner, app, members, [], replaced, refusal)
        for order in self._orders(app, members, need, required):
            request.needed, request.further = order[:need], order[need:]
            request.total, request.ask = self._amounts(request, at_least)
            request.over = excess(app, request.ask)
            if request.over is None:
                break
        return request

    def allows(self, pod: Pod) -> bool:
        app = self._applications.get(pod.uid)
        return app is None or excess(app, ask_of(self._cluster, pod)) is None

    def admitted(self, request: Request[T], one_by_one: bool) -> list[T]:
        """The needed members, and the further ones that quota allows: each alone, or all with them."""
        if request.is_held:
            return request.needed
        if one_by_one:
            request.untried = {each for each in request.further if not self.allows(each.pod)}
            return [*request.needed, *[each for each in request.further if each not in request.untried]]
        admitted, ask = list(request.needed), dict(request.ask)
        for member in request.further:
            more = dict(ask)
            add(more, ask_of(self._cluster, member.pod), 1)
            if excess(request.app, tuple(more.items())) is None:
                admitted.append(member)
                ask = more
        return admitted

    def follow_nominations(self, request: Request[T]) -> None:
        """After they have been made, kept or lost."""
        if request.ask != request.total or any(
            each.pod.uid in self._cluster.holds for each in request.needed
        ):
            request.ask = self._amounts(request, request.total)[1]

    def _orders(
        self, app: Application, members: list[T], need: int, required: Container[Pod]
    ) -> Iterable[list[T]]:
        """After the required: by rank with nominees first, and then the cheapest first in each limit."""
        if need == len(members):
            return [members]
        holds = self._cluster.holds
        members = sorted(members, key=lambda each: (each.pod.uid not in holds, each.pod.shape.rank))
        names = {name: None for account in app.limited for name, _ in account.bounds.max}
        orders = [members, *[sorted(members, key=_amount_of(name)) for name in names]]
        return [sorted(order, key=lambda each: each.pod not in required) for order in orders]

    def _amounts(self, request: Request[T], at_least: Amounts) -> tuple[Amounts, Amounts]:
        cluster, pods = self._cluster, [each.pod for each in request.needed]
        if len(pods) == 1 and not (request.replaced or at_least or pods[0].uid in cluster.holds):
            return pods[0].shape.requests.amounts, pods[0].shape.requests.amounts
        total: Totals = {}
        for pod in pods:
            add(total, pod.shape.requests.amounts if pod.uid in self._applications else (), 1)
        total |= {name: max(total.get(name, 0), amount) for name, amount in at_least}
        ask = dict(total)
        for pod in request.replaced:
            add(ask, pod.shape.requests.amounts, -1)
        ask = {name: amount for name, amount in ask.items() if amount > 0}
        for pod in filter(cluster.nominated_node, pods):
            ask = {name: max(amount - pod.shape.requests.amount(name), 0) for name, amount in ask.items()}
        return tuple(sorted(total.items())), tuple(sorted(ask.items()))


def _amount_of(resource: str) -> Callable[[Queued], int]:
    return lambda member: member.pod.shape.requests.amount(resource)
