"""What a pod or gang asks of its queue, and how much of that the queue allows."""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Generic

from berth.model.pod import Pod
from berth.model.queues import resource_of
from berth.model.resources import Amounts
from berth.quota.accounts import Application
from berth.quota.amounts import Amount, Charges, amount_in, summed
from berth.quota.ledger import Ledger
from berth.quota.limits import Asker, Excess, excess, obstacles
from berth.quota.options import Option, asker_of, asks_of, options_for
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
    #: The placed pods whose quota the needed ones take over, and the least that they count for.
    replaced: Sequence[Pod]
    at_least: Amounts
    #: Why it may not be scheduled at all.
    refusal: str
    #: What the needed ones could cost. Those within the guarantee are first.
    options: Sequence[Option] = ()
    asker: Asker | None = None
    #: That is its refusal.
    is_paused: bool = False
    #: A limit that it would pass, if it would pass one whichever the option.
    over: Excess | None = None
    #: Further ones that go one by one, and for which no node was sought since quota forbade them.
    untried: Set[T] = frozenset()

    @property
    def is_held(self) -> bool:
        return bool(self.refusal or self.over)

    @property
    def pods(self) -> list[Pod]:
        return [each.pod for each in self.needed]

    @property
    def asks(self) -> tuple[Charges, ...]:
        return tuple([each.ask for each in self.options])

    @property
    def ask(self) -> Charges:
        """That of the first option that quota allows, or else of the first."""
        allowed = (
            each
            for each in self.asks
            if len(self.options) > 1 and not excess(self.app, each, asker=self.asker)
        )
        return next(allowed, self.options[0].ask)

    @property
    def priority(self) -> int:
        return min([each.pod.shape.priority for each in self.needed])

    @property
    def likeness(self) -> Hashable:
        """Equal for requests that quota treats alike."""
        return self.app.kinship, self.refusal, self.asks, self.asker, self.priority

    def current_options(self, ledger: Ledger) -> Sequence[Option]:
        return options_for(ledger, self.app, self.pods, self.replaced, self.at_least)


class Admission:
    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster = cluster
        self._ledger = ledger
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
        app, refusal = None, ""
        for member in members:
            if app := app or self._applications.get(member.pod.uid):
                said = app.pods.get(member.pod.uid)
                refusal = refusal or (said.fault if said else "")
        if app is None:
            return None
        refusal = refusal or app.refusal
        request = Request(owner, app, members, [], replaced, at_least, refusal)
        if app.queue.paused and not (refusal or self._is_under_way(request)):
            request.is_paused = True
            request.refusal = f"queue {app.queue.paused} is paused, and admits nothing new"
        if self._ledger.kept:
            request.asker = asker_of(self._ledger, app, request.pods)
        for order in self._orders(app, members, need, required):
            request.needed, request.further = order[:need], order[need:]
            request.options = request.current_options(self._ledger)
            overs = obstacles(app, request.asks, False, request.asker)
            request.over = overs[0] if overs else None
            if not overs:
                break
        return request

    def allows(self, pod: Pod) -> bool:
        ledger, app = self._ledger, self._applications.get(pod.uid)
        return not (app and obstacles(app, asks_of(ledger, app, pod), False, asker_of(ledger, app, [pod])))

    def admitted(self, request: Request[T], one_by_one: bool) -> list[T]:
        """The needed members, and the further ones that quota allows: each alone, or all with them."""
        if request.is_held or request.app.queue.paused:
            return request.needed
        if one_by_one:
            request.untried = {each for each in request.further if not self.allows(each.pod)}
            return [*request.needed, *[each for each in request.further if each not in request.untried]]
        # Which models they get is left to placement.
        admitted, ask = list(request.needed), _on_any_model(request.ask)
        for member in request.further:
            more = summed(ask, _on_any_model(asks_of(self._ledger, request.app, member.pod)[0]))
            if excess(request.app, more, asker=request.asker) is None:
                admitted.append(member)
                ask = more
        return admitted

    def follow_nominations(self, request: Request[T]) -> None:
        """After they have been made, kept or lost."""
        holds, first = self._cluster.holds, request.options[0]
        if first.ask != first.total or any(each.pod.uid in holds for each in request.needed):
            request.options = request.current_options(self._ledger)

    def _is_under_way(self, request: Request[T]) -> bool:
        """It has evicted for its room, takes over from placeholders, or makes a running gang whole again."""
        cluster, gang = self._cluster, request.owner.pod.shape.gang
        if request.replaced or any(map(cluster.nominated_node, request.pods)):
            return True
        return bool(gang) and 0 < len(cluster.gangs.standing(gang, cluster.evicting)) < cluster.gangs.minimum(
            gang
        )

    def _orders(
        self, app: Application, members: list[T], need: int, required: Container[Pod]
    ) -> Iterable[list[T]]:
        """After the required: by rank with nominees first, and then the cheapest first in each limit."""
        if need == len(members):
            return [members]
        holds = self._cluster.holds
        members = sorted(members, key=lambda each: (each.pod.uid not in holds, each.pod.shape.rank))
        names = {resource_of(key): None for account in app.limited for key, _ in account.bounds.max}
        orders = [members, *[sorted(members, key=self._amount_of(name)) for name in names]]
        return [sorted(order, key=lambda each: each.pod not in required) for order in orders]

    def _amount_of(self, resource: str) -> Callable[[Queued], Amount]:
        return lambda member: amount_in(self._ledger.tariff.bill(member.pod).amounts, resource)


def _on_any_model(amounts: Charges) -> Charges:
    return tuple([each for each in amounts if "@" not in each[0]])
