"""Who has which devices, by claims and by assumed steps."""

from collections.abc import Callable, Hashable, Iterable, Set
from dataclasses import dataclass, field
from typing import TypeVar

from berth.model.devices import Allocation, DeviceId, Request
from berth.state.capacity import named_amounts

K = TypeVar("K")


def extended_owner(pod_uid: str) -> str:
    """Stands for the key of the claim that serves a pod's extended resources, which is named only later."""
    return f"{pod_uid}:extended"


@dataclass(eq=False, slots=True)
class Grant:
    """One claim's allocation. It counts once, however many objects and steps attest it."""

    #: The claim's key, or an `extended_owner`.
    owner: str
    requests: tuple[Request, ...]
    allocation: Allocation
    whole: set[DeviceId] = field(default_factory=set)
    #: What it consumes of each capacity of the devices that it shares.
    shares: dict[DeviceId, dict[str, int]] = field(default_factory=dict)
    attested: int = 0
    #: By UID, how often each is attested.
    consumers: dict[str, int] = field(default_factory=dict)

    @property
    def devices(self) -> Set[DeviceId]:
        return self.whole | self.shares.keys()


class Grants:
    def __init__(self, on_change: Callable[[Grant, bool], None]) -> None:
        """`on_change` is given a grant that began or ceased to count, and whether it ceased."""
        self.on: dict[DeviceId, set[Grant]] = {}
        self.of_consumer: dict[str, set[Grant]] = {}
        #: How many claims and assumed steps name each device.
        self.taken: dict[DeviceId, int] = {}
        #: Those whose consumers a trial has all removed. They count for nothing meanwhile.
        self.freed: set[Grant] = set()
        #: The owners whose grants are never freed; None while nothing is.
        self.spared: Set[str] | None = None
        self._gone: set[str] = set()
        self._by_content: dict[Hashable, Grant] = {}
        self._on_change = on_change

    def attest(
        self,
        owner: str,
        requests: tuple[Request, ...],
        allocation: Allocation,
        consumers: Iterable[str],
        sign: int,
    ) -> Grant:
        """With a sign of -1, takes an earlier call back."""
        key = _content(owner, allocation)
        grant = self._by_content.get(key)
        if grant is None:
            grant = self._by_content[key] = _grant(owner, requests, allocation)
        grant.attested += sign
        for device in allocation.taken:
            _add(self.taken, device, sign)
        for uid in consumers:
            _index(self.of_consumer, uid, grant, _add(grant.consumers, uid, sign) > 0)
        if grant.attested == max(sign, 0):
            for device in grant.devices:
                _index(self.on, device, grant, sign > 0)
            if sign < 0:
                del self._by_content[key]
            self._on_change(grant, sign < 0)
        if self._gone:
            self._review(grant)
        return grant

    def find(self, owner: str, allocation: Allocation) -> Grant | None:
        return self._by_content.get(_content(owner, allocation))

    def freed_without(self, uids: Set[str]) -> set[Grant]:
        """Those that would be freed if these pods were removed too."""
        theirs = {grant for uid in uids for grant in self.of_consumer.get(uid, ())}
        return {grant for grant in theirs if self._is_freed(grant, uids)}

    def set_gone(self, uid: str, gone: bool) -> bool:
        """Returns whether that is news."""
        if gone == (uid in self._gone) or (gone and (self.spared is None or uid not in self.of_consumer)):
            return False
        (self._gone.add if gone else self._gone.remove)(uid)
        for grant in self.of_consumer.get(uid, ()):
            self._review(grant)
        return True

    def set_spared(self, spared: Set[str] | None) -> None:
        self.spared = spared
        for grant in {grant for uid in self._gone for grant in self.of_consumer.get(uid, ())}:
            self._review(grant)
        if spared is None:
            self._gone.clear()

    def _is_freed(self, grant: Grant, also_gone: Set[str] = frozenset()) -> bool:
        if self.spared is None or grant.owner in self.spared or not grant.consumers:
            return False
        return all(uid in self._gone or uid in also_gone for uid in grant.consumers)

    def _review(self, grant: Grant) -> None:
        if (freed := self._is_freed(grant)) != (grant in self.freed):
            (self.freed.add if freed else self.freed.remove)(grant)
            self._on_change(grant, freed)


def _content(owner: str, allocation: Allocation) -> Hashable:
    return owner, *[
        (each.request, each.id, each.share_id, named_amounts(each.consumed_capacity) if each.share_id else ())
        for each in allocation.devices.results
    ]


def _grant(owner: str, requests: tuple[Request, ...], allocation: Allocation) -> Grant:
    grant = Grant(owner, requests, allocation)
    for result in [each for each in allocation.devices.results if not each.admin_access]:
        if result.share_id:
            consumed = grant.shares.setdefault(result.id, {})
            for name, amount in named_amounts(result.consumed_capacity):
                _add(consumed, name, amount)
        else:
            grant.whole.add(result.id)
    return grant


def _add(counts: dict[K, int], key: K, change: int) -> int:
    if count := counts.pop(key, 0) + change:
        counts[key] = count
    return count


def _index(index: dict[K, set[Grant]], key: K, grant: Grant, listed: bool) -> None:
    if listed:
        index.setdefault(key, set()).add(grant)
    else:
        index[key].remove(grant)
        if not index[key]:
            del index[key]
