"""Finds the physical GPUs among a node's resources and devices."""

from collections.abc import Hashable

from berth.model.devices import DeviceId
from berth.model.gpus import is_gpu, names_gpus
from berth.plugins.dynamic_resources.demands import surely_selects
from berth.plugins.gpu_packing.gpu import NONE_LEFT, WHOLE, Catalogue, Gpu, Model, Part, steps_left
from berth.state.columns import Cache
from berth.state.inventory import Slot, Supply, Traits
from berth.state.nodes import NodeInfo

_KEPT_SELECTORS, _KEPT_GPUS = 128, 65536
_MOST_UNITS = 1 << 20


class Survey:
    """Devices that no known selector tells apart are of one model, whatever their serial numbers."""

    def __init__(self) -> None:
        self.catalogue = Catalogue()
        #: Rises when GPUs that were alike no longer are, so that every node must be looked at again.
        self.version = 0
        self._selectors: Cache[tuple[str, ...], bool] = Cache(_KEPT_SELECTORS)
        self._examples: dict[Hashable, Traits] = {}
        self._example_of: dict[Traits, Traits] = {}
        self._numbers: Cache[Hashable, int] = Cache(_KEPT_GPUS)
        #: The states of a free and of a taken unit of each extended resource.
        self._units: dict[str, list[int]] = {}

    def __len__(self) -> int:
        """How much it remembers."""
        return len(self.catalogue) + len(self._example_of)

    def afresh(self) -> "Survey":
        """Another, that remembers only the selectors."""
        fresh = Survey()
        fresh._selectors = self._selectors
        return fresh

    def learn(self, selectors: tuple[str, ...]) -> None:
        if self._selectors.find(selectors):
            return
        self._selectors.keep(selectors, True)
        pairs = self._example_of.items()
        if any(surely_selects(selectors, one) != surely_selects(selectors, other) for one, other in pairs):
            self.version += 1
            self._example_of.clear()
            self._examples.clear()
            self._numbers.clear()
        self._examples = {self._likeness(example): example for example in self._examples.values()}

    def any_selected(self, selectors: tuple[str, ...]) -> bool:
        """Among the GPUs met so far, for selectors that have been learned."""
        return any(surely_selects(selectors, example) for example in self._examples.values())

    def counted(self, host: NodeInfo) -> dict[int, int]:
        """How many units of extended resources the node has in each state."""
        found = {}
        for resource in filter(is_gpu, host.node.allocatable if host.node else ()):
            total = min(host.allocatable(resource), _MOST_UNITS)
            free = min(max(host.free(resource), 0), total)
            if resource not in self._units:
                model = Model((Part(),), resource)
                self._units[resource] = [
                    self.catalogue.number(Gpu(model, (each,))) for each in (WHOLE, NONE_LEFT)
                ]
            for state, units in zip(self._units[resource], (free, total - free), strict=True):
                if units:
                    found[state] = units
        return found

    def published(self, supply: Supply) -> tuple[list[int], list[list[DeviceId]]]:
        """Each GPU's state, and its devices. A counter set is one GPU, and a device on several is none."""
        gpus: dict[Hashable, list[int]] = {}
        for position, device in enumerate(supply.devices):
            sets = device.counter_sets if device.draws else ()
            if len(sets) < 2 and not device.obstacle and names_gpus(device.traits.driver):
                gpus.setdefault((device.id[:2], sets) if sets else position, []).append(position)
        states = [self._number(supply, positions) for positions in gpus.values()]
        return states, [[supply.devices[each].id for each in gpu] for gpu in gpus.values()]

    def _number(self, supply: Supply, positions: list[int]) -> int:
        slots = tuple([supply.stock.slots[each] for each in positions])
        own = list(dict.fromkeys(index for slot in slots for index, _ in slot.draws))
        key = slots, tuple([supply.stock.counters[index] for index in own])
        number = self._numbers.find(key)
        if number is None:
            unused = [self._unused(slot) for slot in slots]
            fractions = [float(supply.devices[each].fraction) for each in positions]
            parts = [
                Part(idle, fraction, tuple([(own.index(index), amount) for index, amount in slot.draws]))
                for slot, idle, fraction in zip(slots, unused, fractions, strict=True)
            ]
            left = map(steps_left, slots, unused)
            number = self.catalogue.number(Gpu(Model(tuple(parts)), tuple(left), key[1]))
            self._numbers.keep(key, number)
        return number

    def _unused(self, slot: Slot) -> Slot:
        traits = slot.traits
        if traits not in self._example_of:
            self._example_of[traits] = self._examples.setdefault(self._likeness(traits), traits)
        totals = tuple([each.total for each in traits.limits]) if traits.multiple else ()
        return Slot(self._example_of[traits], slot.taints, "", (), totals)

    def _likeness(self, traits: Traits) -> Hashable:
        selected = frozenset([each for each in self._selectors if surely_selects(each, traits)])
        return traits.driver, traits.multiple, traits.limits, selected
