"""What GPUs in each state offer the mix, and which of a node's GPUs and devices a pod had best take."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.plugins.gpu_packing.fleet import Holdings
from berth.plugins.gpu_packing.gpu import Catalogue
from berth.plugins.gpu_packing.sizes import Ask, Size, Want
from berth.state.columns import Floats, Ints, Mask

#: Too small to outweigh a real loss: among equals, a pod leaves the largest pieces whole.
_LARGEST_PIECE = 1e-3


class Totals(NamedTuple):
    """Over each node's GPUs. The last three have a row for each want, and a column for each node."""

    idle: Floats
    tidiness: Floats
    usable: Floats
    devices: Floats
    #: Of a GPU, that one device is.
    fraction: Floats


class Choices:
    def __init__(self, catalogue: Catalogue, wants: Mapping[Want, float]) -> None:
        """`wants` are those of the mix, each with its share of the pods."""
        self.wants = wants
        self._catalogue = catalogue
        # By a state's number, filled in as states are met: its Totals, end to end.
        self._known: Mask = np.zeros(0, np.bool_)
        self._figures: Floats = np.zeros((0, 2 + 3 * len(wants)))
        self._worth: dict[int, float] = {}
        self._paths: dict[tuple[int, Ask], tuple[float, list[tuple[int, int]]]] = {}

    def totals(self, holdings: Holdings) -> Totals:
        self._meet(holdings.gpus)
        figures, wants = self._figures[holdings.gpus], len(self.wants)
        sums = np.matmul(holdings.times[:, None, :].astype(np.float64), figures)[:, 0].T
        fractions = figures[:, :, 2 + 2 * wants :].max(axis=1).T
        return Totals(sums[0], sums[1], sums[2 : 2 + wants], sums[2 + wants : 2 + 2 * wants], fractions)

    def suitable(self, holdings: Holdings) -> Floats:
        """For each node and want, how many GPUs could serve it if they were empty."""
        self._meet(holdings.gpus)
        can_serve = self._figures[:, 2 + 2 * len(self.wants) :] > 0
        suitable: Floats = np.einsum("ng,ngw->nw", holdings.times, can_serve[holdings.gpus])
        return suitable

    def after(self, holdings: Holdings, size: Size) -> tuple[Holdings, Ints | int]:
        """With the pod's devices taken, as by `picks`; and how many alternatives each node passed over."""
        passed_over: Ints | int = 0
        for request in size.requests:
            result, _ = self._taking(holdings, request[-1])
            passed: Ints | int = len(request) - 1
            for ask in request[-2::-1]:
                taken, served = self._taking(holdings, ask)
                pairs = zip(taken, result, strict=True)
                result = Holdings(*[np.where(served[:, None], one, other) for one, other in pairs])
                passed = np.where(served, request.index(ask), passed)
            holdings, passed_over = _compacted(result), passed_over + passed
        return holdings, passed_over

    def picks(self, gpus: Sequence[int], size: Size) -> Iterator[tuple[int, int]]:
        """Given the states of one node's GPUs: the position of each GPU to take from, and which part."""
        states = list(gpus)
        for request in size.requests:
            for ask in request:
                paths = [self._path(state, ask) for state in states]
                order = sorted(range(len(states)), key=lambda position: paths[position][0])
                steps = [(position, *step) for position in order for step in paths[position][1]][: ask.number]
                if len(steps) >= ask.fewest:
                    for position, part, state in steps:
                        states[position] = state
                        yield position, part
                    break

    def _taking(self, holdings: Holdings, ask: Ask) -> tuple[Holdings, Mask]:
        """Also which nodes had enough. Each run of alike GPUs splits in three: untouched, drained, begun."""
        states = np.bincount(holdings.gpus.ravel()).nonzero()[0]
        paths = [self._path(state, ask) for state in states.tolist()]
        after = np.zeros((len(states), 1 + max(len(steps) for _, steps in paths)), np.int64)
        for row, (_, steps) in enumerate(paths):
            after[row, 1 : 1 + len(steps)] = [state for _, state in steps]
        index = states.searchsorted(holdings.gpus)
        order = (
            np.arange(len(index))[:, None],
            np.array([cost for cost, _ in paths])[index].argsort(kind="stable"),
        )
        index, times = index[order], holdings.times[order]
        each = np.array([len(steps) for _, steps in paths])[index]
        offered = each * times
        taken = np.minimum(np.maximum(ask.number - offered.cumsum(axis=1) + offered, 0), offered)
        drained, rest = np.divmod(taken, np.maximum(each, 1))
        begun = np.minimum(rest, 1)
        return Holdings(
            np.concatenate([states[index], after[index, each], after[index, rest]], axis=1),
            np.concatenate([times - drained - begun, drained, begun], axis=1),
        ), taken.sum(axis=1) >= ask.fewest

    def _path(self, state: int, ask: Ask) -> tuple[float, list[tuple[int, int]]]:
        """What a first device from this GPU costs; and the parts to take, each with the state it leaves."""
        if (state, ask) not in self._paths:
            steps: dict[int, int] = {}
            current = state
            while len(steps) < ask.number:
                takings = [
                    each for each in self._catalogue.takings(current, ask.want) if each[0] not in steps
                ]
                if not takings:
                    break
                part, current = max(takings, key=lambda each: self._worth_of(each[1]))
                steps[part] = current
            path = list(steps.items())
            cost = round(self._worth_of(state) - self._worth_of(path[0][1]), 9) if path else np.inf
            self._paths[state, ask] = cost, path
        return self._paths[state, ask]

    def _worth_of(self, state: int) -> float:
        """The capacity of one GPU that a pod from the mix could use, on average."""
        if state not in self._worth:
            catalogue = self._catalogue
            usable = sum(share * catalogue.offer(state, want).usable for want, share in self.wants.items())
            self._worth[state] = round(usable + self._tidiness_of(state), 9)
        return self._worth[state]

    def _tidiness_of(self, state: int) -> float:
        return _LARGEST_PIECE * self._catalogue.largest[state] ** 2

    def _meet(self, states: Ints) -> None:
        catalogue = self._catalogue
        if len(self._known) < len(catalogue.gpus):
            self._known = np.pad(self._known, (0, len(catalogue.gpus)))
            self._figures = np.pad(self._figures, ((0, len(catalogue.gpus)), (0, 0)))
        known = self._known[states]
        for state in () if known.all() else set(states[~known].tolist()):
            offers = np.array([catalogue.offer(state, want) for want in self.wants]).T.ravel()
            self._figures[state] = catalogue.idle[state], self._tidiness_of(state), *offers
            self._known[state] = True


def _compacted(holdings: Holdings) -> Holdings:
    used = holdings.times > 0
    order = np.arange(len(used))[:, None], (~used).argsort(kind="stable")[:, : max(used.sum(axis=1).max(), 1)]
    return Holdings((holdings.gpus * used)[order], holdings.times[order])
