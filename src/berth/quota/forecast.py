"""When a unit that waits for quota will have it, if nobody else takes what is freed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from berth.model.pod import Pod
from berth.quota.accounts import Account, Application
from berth.quota.amounts import amount_in
from berth.quota.ledger import Ledger
from berth.quota.limits import Excess, excesses
from berth.quota.options import Option

_SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet")


@dataclass
class Forecast:
    option: Option
    #: The limits that it would pass now.
    accounts: list[Account] = field(default_factory=list)
    #: The pods that must leave first, and when they will have. Infinite if that is not known.
    awaited: dict[str, Pod] = field(default_factory=dict)
    start: float = -math.inf
    #: The largest part that it lacks of anything. From 1 on, none of that is free.
    lacking: float = 0

    @property
    def awaits_services(self) -> bool:
        return any(map(_is_service, self.awaited.values()))


def forecast(ledger: Ledger, app: Application, options: Iterable[Option]) -> Forecast | None:
    """For the option that is soonest. None if freed quota would not be enough for any."""
    found = []
    for option in options:
        overs = [each for each in excesses(app, option.ask) if each.resource and each.asked]
        if not any(each.is_hopeless for each in overs):
            found.append(Forecast(option))
            for over in overs:
                _add(found[-1], ledger, over)
    return min(found, key=lambda each: (each.start, each.lacking), default=None)


def _add(found: Forecast, ledger: Ledger, over: Excess) -> None:
    end, lacking = ledger.tariff.cluster.timeline.end, over.amount
    found.accounts += [over.account] if over.account not in found.accounts else []
    found.lacking = max(found.lacking, float(over.amount / over.asked))
    for pod in sorted(ledger.pods_using(over.account, over.resource), key=lambda e: (end(e), _is_service(e))):
        found.awaited[pod.uid], found.start = pod, max(found.start, end(pod))
        if (lacking := lacking - amount_in(ledger.bill_of(pod).amounts, over.resource)) <= 0:
            return
    # The rest is held for nominees.
    found.start = math.inf


def _is_service(pod: Pod) -> bool:
    return pod.shape.controller is not None and pod.shape.controller.kind in _SERVICES
