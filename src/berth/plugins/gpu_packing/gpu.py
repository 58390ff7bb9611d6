"""One physical GPU, whether it is counted, whole, shared or partitioned, and what can be taken from it."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.framework.plugin import PluginError
from berth.model.base import Value
from berth.plugins.dynamic_resources.demands import share_for
from berth.plugins.gpu_packing.sizes import Want
from berth.state.inventory import Slot

#: Capacities are counted in these steps, which bounds the states of a shared GPU. What is left and what is
#: taken are both rounded down, so whatever really fits also fits here.
STEPS = 200
#: For a device that is not shared.
WHOLE, NONE_LEFT = (STEPS,), (0,)
#: Wants come and go with pods. Past so many pairs of a model and a want, the answers are worked out anew.
_KEPT_SHARES = 4096


class Part(Value):
    """A device: the GPU itself, or one of its partitions."""

    #: As it is when unused. None for a unit of an extended resource.
    slot: Slot | None = None
    fraction: float = 1
    #: What it takes from the GPU's counters, by their index.
    draws: tuple[tuple[int, int], ...] = ()


class Model(Value):
    parts: tuple[Part, ...]
    resource: str = ""


class Gpu(Value):
    model: Model
    #: Of each part, the steps that are left of each capacity.
    left: tuple[tuple[int, ...], ...]
    counters: tuple[int, ...] = ()

    def fits(self, index: int, share: tuple[int, ...]) -> bool:
        enough = all(wanted <= left for wanted, left in zip(share, self.left[index], strict=True))
        return enough and all(amount <= self.counters[counter] for counter, amount in self._draws(index))

    def without(self, index: int, share: tuple[int, ...]) -> "Gpu":
        counters = list(self.counters)
        for counter, amount in self._draws(index):
            counters[counter] -= amount
        left = tuple([before - taken for before, taken in zip(self.left[index], share, strict=True)])
        return Gpu(self.model, (*self.left[:index], left, *self.left[index + 1 :]), tuple(counters))

    def pieces(self) -> Iterator[float]:
        """What is idle, as the fractions of the GPU that could be taken together, the largest parts first."""
        rest, parts = self, self.model.parts
        for index in sorted(range(len(parts)), key=lambda each: -parts[each].fraction):
            if (steps := min(self.left[index])) and rest.fits(index, self.left[index]):
                rest = rest.without(index, self.left[index])
                yield parts[index].fraction * steps / STEPS

    def _draws(self, index: int) -> tuple[tuple[int, int], ...]:
        """A shared partition draws its counters once."""
        return self.model.parts[index].draws if min(self.left[index]) == STEPS else ()


NO_GPU = Gpu(Model(()), ())


class Offer(NamedTuple):
    """What one GPU has for a want."""

    #: The fraction of it that pods with that want could still fill.
    usable: float
    #: How many devices it could give one request.
    devices: int
    #: The least fraction of it that one such device is. 0 only if it could not give one even when empty.
    fraction: float


class Catalogue:
    """Numbers the states of GPUs. Number 0 is for no GPU."""

    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        #: By number: the fraction that is idle, and the largest piece of it.
        self.idle: list[float] = []
        self.largest: list[float] = []
        self._numbers: dict[Gpu, int] = {}
        self._shares: dict[tuple[Model, Want], list[tuple[int, tuple[int, ...]]]] = {}
        self._offers: dict[tuple[int, Want], Offer] = {}
        self.number(NO_GPU)

    def __len__(self) -> int:
        """How much it remembers."""
        return len(self.gpus) + len(self._offers) + len(self._shares)

    def number(self, gpu: Gpu) -> int:
        number = self._numbers.setdefault(gpu, len(self.gpus))
        if number == len(self.gpus):
            pieces = list(gpu.pieces())
            self.gpus.append(gpu)
            self.idle.append(min(sum(pieces), 1))
            self.largest.append(max(pieces, default=0))
        return number

    def offer(self, number: int, want: Want) -> Offer:
        if (number, want) not in self._offers:
            gpu, devices, fillable, fractions = self.gpus[number], 0, 0.0, []
            for index, share in self._shares_of(gpu.model, want):
                fractions.append(gpu.model.parts[index].fraction * max(*share, 1) / STEPS)
                if gpu.fits(index, share):
                    pairs = zip(gpu.left[index], share, strict=True)
                    times = min([left // each for left, each in pairs if each], default=STEPS)
                    gpu, devices = gpu.without(index, share), devices + 1
                    fillable += times * fractions[-1]
            fillable = min(fillable, self.idle[number])
            self._offers[number, want] = Offer(fillable, devices, min(fractions, default=0))
        return self._offers[number, want]

    def takings(self, number: int, want: Want) -> Iterator[tuple[int, int]]:
        """Each part that could serve now, with the state that it would leave."""
        gpu = self.gpus[number]
        for index, share in self._shares_of(gpu.model, want):
            if gpu.fits(index, share):
                yield index, self.number(gpu.without(index, share))

    def _shares_of(self, model: Model, want: Want) -> list[tuple[int, tuple[int, ...]]]:
        if (model, want) not in self._shares:
            if len(self._shares) >= _KEPT_SHARES:
                self._shares, self._offers = {}, {}
            shares = enumerate(_share(model, part, want) for part in model.parts)
            self._shares[model, want] = [(index, share) for index, share in shares if share]
        return self._shares[model, want]


def steps_left(slot: Slot, unused: Slot) -> tuple[int, ...]:
    if not slot.free:
        return NONE_LEFT * max(len(slot.left), 1)
    pairs = zip(slot.left, unused.left, strict=True)
    return tuple([max(amount, 0) * STEPS // total if total else STEPS for amount, total in pairs]) or WHOLE


def _share(model: Model, part: Part, want: Want) -> tuple[int, ...] | None:
    if part.slot is None or want.option is None:
        return WHOLE if model.resource and model.resource == want.resource else None
    try:
        amounts = share_for(want.option, part.slot)
    except PluginError:
        return None
    if amounts is None:
        return None
    if not part.slot.traits.multiple:
        return WHOLE
    # A device with no capacities can be shared without end.
    return tuple([n * STEPS // max(total, 1) for n, total in zip(amounts, part.slot.left, strict=True)]) or (
        0,
    )
