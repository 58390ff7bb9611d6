"""Every node's GPUs as columns, patched as pods come and go."""

from collections import Counter
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

import numpy as np

from berth.model.devices import DeviceId
from berth.model.resources import CPU, MEMORY
from berth.plugins.gpu_packing.sizes import HOST_RESOURCES, Want
from berth.plugins.gpu_packing.survey import Survey
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Floats, Ints, Rows
from berth.state.nodes import NodeInfo
from berth.state.supply_watch import SupplyWatch

#: The survey starts afresh once it remembers this much, and so much more for each node.
_MEMORY, _MEMORY_A_NODE = 20_000, 200


class Holdings(NamedTuple):
    """A row for each node: the states that its GPUs are in, and how many are in each. Padded with 0."""

    gpus: Ints
    times: Ints

    def followed_by(self, other: "Holdings") -> "Holdings":
        (rows, width), (more, other_width) = self.gpus.shape, other.gpus.shape
        both = np.zeros((2, rows + more, max(width, other_width)), np.int64)
        both[:, :rows, :width], both[:, rows:, :other_width] = self, other
        return Holdings(*both)


class Fleet:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.survey = Survey()
        #: Rises when anything changes but the use of nodes.
        self.edition = 0
        self.total = 0
        #: For each row, a number that is the same only for equal GPUs and room; 0 if no GPU is idle.
        self.states: Ints = np.zeros(0, np.int64)
        #: What is free: a row for each of HOST_RESOURCES, and a column for each node.
        self.room: Floats = np.zeros((len(HOST_RESOURCES), 0))
        #: Rises with the name, by less than any two losses differ.
        self.name_order: Floats = np.zeros(0)
        self._holdings = Holdings(*np.zeros((2, 0, 1), np.int64))
        self._runs: list[tuple[tuple[int, int], ...]] = []
        self._state_numbers: Cache[Hashable, int] = Cache(16384)
        self._new_numbers = count(1)
        self._watch = SupplyWatch(cluster)
        self._valid_for = (-1, -1)

    def refresh(self) -> None:
        if len(self.survey) > _MEMORY + _MEMORY_A_NODE * len(self.states):
            self.survey, self._valid_for = self.survey.afresh(), (-1, -1)
        if self._valid_for != (self.cluster.revision, self.survey.version):
            self._start_over()
        for host in self._watch.changed():
            self._read(host)

    def knows(self, want: Want) -> bool:
        """Whether it is a want for a GPU. From now on, GPUs that its selectors tell apart are kept so."""
        if want.option:
            self.survey.learn(want.option.selectors)
        if want.resource or not want.option:
            return True
        self.refresh()
        return self.survey.any_selected(want.option.selectors)

    def holdings(self, rows: Rows) -> Holdings:
        return Holdings(self._holdings.gpus[rows], self._holdings.times[rows])

    def shares_of_a_gpu(self) -> Floats:
        """As `room`: an even share of each node's CPU and memory, and one pod."""
        gpus = np.maximum(self._holdings.times.sum(axis=1), 1)
        cpu, memory = (self.cluster.nodes.resource(each).capacity / gpus for each in (CPU, MEMORY))
        return np.array([cpu, memory, np.ones(len(gpus))])

    def devices_on(self, host: NodeInfo) -> tuple[list[int], list[list[DeviceId]]]:
        """Each GPU that the node publishes for itself alone: its state, and its devices."""
        if host.name not in self.cluster.devices.published.shelves:
            return [], []
        return self.survey.published(self.cluster.devices.local_stock(host.name))

    def _start_over(self) -> None:
        table = self.cluster.nodes
        self._valid_for = self.cluster.revision, self.survey.version
        self._watch = SupplyWatch(self.cluster)
        self._holdings = Holdings(*np.zeros((2, len(table), 1), np.int64))
        self._runs = [()] * len(table)
        self._state_numbers.clear()
        self.room = np.zeros((len(HOST_RESOURCES), len(table)))
        self.states, self.name_order = np.zeros(len(table), np.int64), np.zeros(len(table))
        by_name = [table.by_name[name].row for name in sorted(table.by_name)]
        self.name_order[by_name] = np.linspace(0, 5e-8, len(by_name))
        self.total = 0
        self.edition += 1

    def _read(self, host: NodeInfo) -> None:
        gpus = self.survey.counted(host)
        if host.node and (published := self.devices_on(host)[0]):
            gpus |= Counter(published)
        runs, row = tuple(sorted(gpus.items())), host.row
        if runs != self._runs[row]:
            self._write(row, runs)
        if not any(self.survey.catalogue.idle[state] for state in gpus):
            self.states[row] = 0
            return
        self.room[:, row] = room = [max(host.free(each), 0) for each in HOST_RESOURCES]
        key = runs, *room, host.allocatable(CPU), host.allocatable(MEMORY)
        number = self._state_numbers.find(key)
        if number is None:
            self._state_numbers.keep(key, number := next(self._new_numbers))
        self.states[row] = number

    def _write(self, row: int, runs: tuple[tuple[int, int], ...]) -> None:
        if gained := sum(times for _, times in runs) - sum(times for _, times in self._runs[row]):
            self.total += gained
            self.edition += 1
        self._runs[row] = runs
        if (spare := self._holdings.gpus.shape[1] - len(runs)) < 0:
            self._holdings = Holdings(*[np.pad(each, ((0, 0), (0, -spare))) for each in self._holdings])
        self._holdings.gpus[row], self._holdings.times[row] = zip(*runs, *[(0, 0)] * spare, strict=True)
