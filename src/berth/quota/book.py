"""What each pod is charged. The cluster posts every placement, nomination and removal here, in trials too."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from berth.model.pod import Pod
from berth.quota.accounts import Account, Application, Kept, Queue
from berth.quota.amounts import Totals, amount_in
from berth.quota.history import History
from berth.quota.models import Model
from berth.quota.tariff import Bill, Tariff
from berth.state.charges import Charge


@dataclass(frozen=True)
class Confinement:
    """While victims are sought for a unit, its pods keep to some models, whatever quota is left of those."""

    app: Application
    models: frozenset[Model]
    #: What the application may come to use under each of its models' keys.
    ceilings: Totals


class Book:
    tariff: Tariff
    history: History

    def __init__(self, exempt_namespaces: Iterable[str]) -> None:
        #: By pod UID.
        self.application_of: dict[str, Application] = {}
        #: The priorities of placed pods that are in no queue and not exempt: other schedulers'.
        self.strangers: Counter[int] = Counter()
        #: For the engine to take: the applications whose usage has changed, and the claims whose pods have.
        self.dirty: dict[Application, None] = {}
        self.dirty_claims: set[str] = set()
        #: By the key of a gang or the UID of a lone pod.
        self.kept: dict[str, Kept] = {}
        self.confinement: Confinement | None = None
        self._exempt_namespaces = frozenset(exempt_namespaces)

    def is_exempt(self, pod: Pod) -> bool:
        return pod.namespace in self._exempt_namespaces or pod.shape.is_essential

    def leaf_of(self, pod: Pod) -> Queue | None:
        app = self.application_of.get(pod.uid)
        return app.queue if app else None

    def charge(self, pod: Pod, charge: Charge, sign: int) -> None:
        app = self.application_of.get(pod.uid)
        if app is None:
            if charge is Charge.PLACED and not self.is_exempt(pod):
                self.strangers[pod.shape.priority] += sign
            return
        key = pod.uid, charge
        if sign > 0 and key not in app.charges:
            app.charges[key] = bill = self._price(pod, charge)
            self._post(app, charge, bill, 1)
        elif sign < 0 and key in app.charges:
            self._post(app, charge, app.charges.pop(key), -1)

    def bill_of(self, pod: Pod) -> Bill:
        """What it is charged on its node, or else the least that it would be."""
        app = self.application_of.get(pod.uid)
        return (app and app.charges.get((pod.uid, Charge.PLACED))) or self.tariff.bill(pod)

    def pods_using(self, account: Account, key: str) -> list[Pod]:
        """The placed ones."""
        placed = self.tariff.cluster.placed
        return [
            placed[uid].pods[uid]
            for app in account.running
            for (uid, charge), bill in app.charges.items()
            if charge is Charge.PLACED and amount_in(bill.amounts, key)
        ]

    def reprice(self, uids: Iterable[str]) -> None:
        cluster = self.tariff.cluster
        for uid in uids:
            host, room = cluster.placed.get(uid), cluster.holds.get(uid)
            pod = host.pods.get(uid) if host else room and room.pod
            if pod and (app := self.application_of.get(uid)):
                for charge in Charge:
                    before = app.charges.get((uid, charge))
                    if before and before != (bill := self._price(pod, charge)):
                        app.charges[uid, charge] = bill
                        self._post(app, charge, before, -1)
                        self._post(app, charge, bill, 1)

    def take_changes(self) -> dict[Application, None]:
        """The applications whose usage has changed. History takes their usage in, so never inside a trial."""
        changed, self.dirty = self.dirty, {}
        if not self.history.is_running:
            self.history.start()
        for app in changed:
            self.history.follow(app.accounts)
        return changed

    def _price(self, pod: Pod, charge: Charge) -> Bill:
        tariff = self.tariff
        if charge is Charge.HELD and (room := tariff.cluster.holds.get(pod.uid)):
            return tariff.bill(pod, room.host, room.steps)
        return tariff.bill(pod, tariff.cluster.placed.get(pod.uid))

    def _post(self, app: Application, charge: Charge, bill: Bill, sign: int) -> None:
        app.post(charge, bill, sign)
        self.dirty[app] = None
        if bill.claims and self.history.is_running:
            self.dirty_claims.update(item[0] for item in bill.claims)
