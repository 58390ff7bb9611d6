"""The mix: which GPU pods this cluster tends to get, learned from the latest that it has seen."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from berth.model.api import Toleration
from berth.model.base import Value
from berth.model.selectors import NodeChoice
from berth.model.shape import Shape
from berth.plugins.gpu_packing.sizes import Ask, Size
from berth.state.columns import V

WINDOW = 4096
#: The summary has at most so many asks and reaches, and about so many sizes.
MAX_ASKS, MAX_REACHES, MAX_SIZES = 32, 63, 96
#: It is renewed once the new pods number this share of those in it.
_STALE_SHARE = 1 / 4
_RETRIES_AT_ONCE = 2


class Reach(Value):
    """What decides which nodes a pod may use, whatever runs on them."""

    node_choice: NodeChoice
    tolerations: tuple[Toleration, ...]


class Kind(NamedTuple):
    """A pod with several requests counts for its largest, and for its first alternative."""

    ask: Ask
    amounts: tuple[int, ...]
    reach: Reach


class Mix:
    def __init__(self) -> None:
        #: By UID, the oldest first.
        self._seen: OrderedDict[str, Kind | None] = OrderedDict()
        #: Pods that have not been measured yet, and those whose claims were missing then.
        self._arrived: OrderedDict[str, Shape] = OrderedDict()
        self._incomplete: OrderedDict[str, Shape] = OrderedDict()
        self._news = self._summarised = 0
        self._summary: Counter[Kind] = Counter()

    def note(self, uid: str, pod: Shape) -> None:
        if uid not in self._seen:
            self._incomplete.pop(uid, None)
            _keep(self._arrived, uid, pod)

    def summary(self, measure: Callable[[Shape], Size | None]) -> Counter[Kind]:
        """The same object until it is renewed. `measure` gives None for a pod whose claims are missing."""
        for uid in list(islice(self._incomplete, _RETRIES_AT_ONCE)):
            self._arrived[uid] = self._incomplete.pop(uid)
        while self._arrived:
            uid, pod = self._arrived.popitem(last=False)
            if (size := measure(pod)) is None:
                _keep(self._incomplete, uid, pod)
                continue
            ask = max((request[0] for request in size.requests), key=lambda each: each.number, default=None)
            kind = Kind(ask, size.amounts, Reach(pod.node_choice, pod.tolerations)) if ask else None
            _keep(self._seen, uid, kind)
            self._news += ask is not None
        if self._news > _STALE_SHARE * self._summarised:
            kinds = Counter(filter(None, self._seen.values()))
            self._news, self._summarised, self._summary = 0, kinds.total(), _bounded(kinds)
        return self._summary


def _keep(latest: OrderedDict[str, V], uid: str, value: V) -> None:
    latest[uid] = value
    if len(latest) > WINDOW:
        latest.popitem(last=False)


def _bounded(kinds: Counter[Kind]) -> Counter[Kind]:
    """Without the rarest asks and reaches, and with neighbouring sizes merged."""
    asks: Counter[Ask] = Counter()
    reaches: Counter[Reach] = Counter()
    for kind, pods in kinds.items():
        asks[kind.ask] += pods
        reaches[kind.reach] += pods
    common_asks, common_reaches = dict(asks.most_common(MAX_ASKS)), dict(reaches.most_common(MAX_REACHES))
    kept = {k: pods for k, pods in kinds.items() if k.ask in common_asks and k.reach in common_reaches}
    sizes: dict[Ask, Counter[tuple[int, ...]]] = {ask: Counter() for ask in common_asks}
    for kind, pods in kept.items():
        sizes[kind.ask][kind.amounts] += pods
    step = kinds.total() // MAX_SIZES + 1 if sum(map(len, sizes.values())) > MAX_SIZES else 1
    merged = {ask: _merged(counts, step) for ask, counts in sizes.items()}
    bounded: Counter[Kind] = Counter()
    for kind, pods in kept.items():
        bounded[kind._replace(amounts=merged[kind.ask][kind.amounts])] += pods
    return bounded


def _merged(sizes: Counter[tuple[int, ...]], step: int) -> dict[tuple[int, ...], tuple[int, ...]]:
    """In order of size, each run of about `step` pods takes the size that is commonest in it."""
    runs: dict[int, list[tuple[int, ...]]] = {}
    before = 0
    for amounts in sorted(sizes):
        runs.setdefault((before + sizes[amounts] // 2) // step, []).append(amounts)
        before += sizes[amounts]
    commonest = [max(run, key=sizes.__getitem__) for run in runs.values()]
    return {amounts: common for run, common in zip(runs.values(), commonest, strict=True) for amounts in run}
