"""What waiting pods would cost: once for each model that they could go to."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from berth.model.base import Value
from berth.model.pod import Pod
from berth.model.queues import resource_of
from berth.quota.accounts import Application
from berth.quota.amounts import Amount, Charges, amount_in, summed
from berth.quota.book import Confinement
from berth.quota.guarantees import is_guaranteed
from berth.quota.ledger import Ledger
from berth.quota.limits import Asker, excess
from berth.quota.models import Model, narrowed
from berth.quota.tariff import Bill, on_model
from berth.state.charges import Charge


class Option(Value):
    #: What some pods take in all, and what they ask beyond the quota that they take over or is held for them.
    total: Charges
    ask: Charges
    #: Where they would go, as far as their queue tells models apart. Empty if it does not.
    models: frozenset[Model] = frozenset()


def options_for(
    ledger: Ledger,
    app: Application,
    pods: Sequence[Pod],
    replaced: Sequence[Pod] = (),
    at_least: Charges = (),
) -> list[Option]:
    """There is always one. Those within the guarantee are first."""
    tariff = ledger.tariff
    is_alone = len(pods) == 1 and not (replaced or at_least or pods[0].uid in tariff.cluster.holds)
    if is_alone and tariff.is_plain(pods[0]):
        return [Option(pods[0].shape.requests.amounts, pods[0].shape.requests.amounts)]
    pods = [pod for pod in pods if pod.uid in ledger.application_of]
    costs, least = _costs(ledger, app, pods), dict(tariff.under_every_name(at_least))
    options = []
    for models in _spreads(ledger, app, pods, costs):
        total = dict(
            summed(*[on_model(cost, model or ()) for cost, model in zip(costs, models, strict=True)])
        )
        total |= {name: max(total.get(name, 0), amount) for name, amount in least.items()}
        whole = summed(total.items())
        used = frozenset([each for each in models if each is not None])
        options.append(Option(whole, ask_for(ledger, app, whole, pods, replaced), used))
    if len(options) == 1:
        return options
    return sorted(dict.fromkeys(options), key=lambda each: not is_guaranteed(app.queue, each.ask))


def asks_of(ledger: Ledger, app: Application, pod: Pod) -> tuple[Charges, ...]:
    return tuple([each.ask for each in options_for(ledger, app, [pod])])


def total_of(app: Application, bills: Iterable[Bill]) -> Charges:
    return summed(*_once_each(app, bills))


def ask_for(
    ledger: Ledger, app: Application, total: Charges, pods: Sequence[Pod], replaced: Sequence[Pod] = ()
) -> Charges:
    """A nominee asks for zeros, since it must still wait while its victims keep the queue over its limit."""
    ask = dict(total)
    for name, amount in summed(*[ledger.bill_of(pod).amounts for pod in replaced]):
        if (left := ask.pop(name, 0) - amount) > 0:
            ask[name] = left
    held = summed(*[bill.amounts for pod in pods if (bill := app.charges.get((pod.uid, Charge.HELD)))])
    return tuple(sorted([(name, max(amount - amount_in(held, name), 0)) for name, amount in ask.items()]))


def asker_of(ledger: Ledger, app: Application, pods: Sequence[Pod]) -> Asker | None:
    """None unless quota that they would use is kept for some unit."""
    if not (ledger.kept and any(account.kept for account in app.limited)):
        return None
    gang = pods[0].shape.gang
    own, spec = ledger.kept.get(gang or pods[0].uid), ledger.tariff.cluster.gangs.specs.get(gang)
    lifetimes = {pod.lifetime for pod in pods}
    stay = max(
        [min(e.limit, e.estimate_or(spec.estimate) if spec else e.estimate) + e.grace for e in lifetimes]
    )
    return Asker(own.owner if own else "", min(pod.shape.priority for pod in pods), stay)


def can_afford(
    ledger: Ledger,
    app: Application,
    pod: Pod,
    price: tuple[str, Amount],
    prices: Collection[tuple[str, Amount]],
) -> bool:
    """For an alternative, by its class and least cost. A gang's later members must be paid for too."""
    tariff, gang = ledger.tariff, pod.shape.gang
    least, gangs = tariff.bill(pod).amounts, tariff.cluster.gangs
    later = max(gangs.minimum(gang) - len(gangs.placed.get(gang, ())) - 1, 0) if gang else 0
    # The pod's least has the cheapest alternative in it, if they are all of one class.
    counted = min(cost for _, cost in prices) if all(each == price[0] for each, _ in prices) else 0
    extra = tariff.by_name({price[0]: price[1] - counted})
    total = summed(extra, [(name, amount_in(least, name) * (1 + later)) for name, _ in extra])
    return not excess(app, ask_for(ledger, app, total, [pod]), asker=asker_of(ledger, app, [pod]))


def has_prior_claim(ledger: Ledger, other: Application, asks: Sequence[Charges], pods: Sequence[Pod]) -> bool:
    """Whether waiting pods are within their guarantee, and what another queue asks for is not."""
    app = ledger.application_of.get(pods[0].uid)
    if app is None or app.queue is other.queue or any(is_guaranteed(other.queue, ask) for ask in asks):
        return False
    return is_guaranteed(app.queue, options_for(ledger, app, pods)[0].ask)


def models_within_reach(ledger: Ledger, app: Application, pod: Pod, cost: Charges) -> list[Model]:
    """Empty if the application has no key for anything that the pod asks for."""
    keys = app.model_keys
    resources = set(map(resource_of, keys))
    if not any(name in resources for name, _ in cost):
        return []
    needed = tuple([name for name, amount in cost if amount and name in resources])
    return list(dict.fromkeys(narrowed(each, keys) for each in ledger.tariff.models.reach(pod, needed)))


@contextmanager
def confined(ledger: Ledger, app: Application, option: Option) -> Iterator[None]:
    """For use inside the attempt's trial."""
    ceilings = {key: app.used.get(key, 0) + amount_in(option.total, key) for key in app.model_keys}
    outer, ledger.confinement = ledger.confinement, Confinement(app, option.models, ceilings)
    try:
        yield
    finally:
        ledger.confinement = outer


def _costs(ledger: Ledger, app: Application, pods: Sequence[Pod]) -> list[Charges]:
    """The least for each. A class that only some alternative names is there as a zero."""
    tariff, costs = ledger.tariff, []
    for pod, cost in zip(pods, _once_each(app, map(tariff.bill, pods)), strict=True):
        possible = [(name, 0) for name, _ in tariff.most(pod)] if pod.shape.claims.devices else ()
        costs.append(summed(cost, possible) if possible else cost)
    return costs


def _once_each(app: Application, bills: Iterable[Bill]) -> Iterator[Charges]:
    """A claim costs nothing if it has come before, or is being paid for already."""
    seen: set[str] = set()
    for bill in bills:
        if not bill.claims:
            yield bill.own
            continue
        payers = (app.queue, *app.limited)
        due = [e for e in bill.claims if not (e[0] in seen or all(each.pays_for(e) for each in payers))]
        yield summed(bill.own, [item[1:] for item in due])
        seen.update(item[0] for item in bill.claims)


def _spreads(
    ledger: Ledger, app: Application, pods: Sequence[Pod], costs: Sequence[Charges]
) -> Iterator[list[Model | None]]:
    """A model for each pod that needs one: all on the same where they can be, and then a mixture."""
    known: dict[object, list[Model]] = {}
    reaches = []
    for pod, cost in zip(pods, costs, strict=True):
        if (key := (pod.shape, cost)) not in known:
            known[key] = models_within_reach(ledger, app, pod, cost)
        reaches.append(known[key])
    models = list(dict.fromkeys(model for reach in known.values() for model in reach))
    if not models:
        yield [None] * len(pods)
    for model in models:
        yield [(model if model in reach else reach[0]) if reach else None for reach in reaches]
    if len(pods) > 1 and len(models) > 1:
        yield list(_mixture(app, reaches, costs))


def _mixture(
    app: Application, reaches: Sequence[list[Model]], costs: Sequence[Charges]
) -> Iterator[Model | None]:
    """Each pod in turn goes where the guarantee lasts, or else the limit."""
    total: Charges = ()
    for reach, cost in zip(reaches, costs, strict=True):
        totals = {model: summed(total, on_model(cost, model)) for model in reach or [()]}
        faults = {
            model: (not is_guaranteed(app.queue, e), bool(excess(app, e))) for model, e in totals.items()
        }
        total = totals[best := min(faults, key=faults.__getitem__)]
        yield best if reach else None
