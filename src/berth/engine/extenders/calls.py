"""Sets pods aside while extenders are asked about them, so that all other pods go on.

As in kube-scheduler, an extender is asked about one pod at a time, since many keep state between calls.
"""

from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from berth.engine.actions import Consult, Decision
from berth.engine.changes import Consulted
from berth.engine.extenders.results import ExtenderResults, UnaskedError
from berth.engine.placement.planner import Planner
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.framework.extender import Extender
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.state.cluster import Cluster
from berth.state.heap import Heap

_CAUSE = "ExtenderCall"


class ExtenderCalls:
    def __init__(
        self, cluster: Cluster, planner: Planner, pending: Pending, profiles: Mapping[str, Profile]
    ) -> None:
        self._cluster = cluster
        self._planner = planner
        self._pending = pending
        self._extenders = next(iter(profiles.values())).extenders
        self._results: WeakKeyDictionary[QueuedUnit, ExtenderResults] = WeakKeyDictionary()
        #: Whose turn it is with each extender. The turn lasts until the answer has been used.
        self._turns: dict[Extender, QueuedUnit] = {}
        self._in_flight: dict[QueuedUnit, Consult] = {}
        self._lines: dict[Extender, Heap[QueuedUnit]] = {each: Heap() for each in self._extenders}

    def attempt(
        self,
        make: Callable[[ExtenderResults], None],
        entry: QueuedUnit,
        decision: Decision,
    ) -> None:
        if entry in self._in_flight:
            self._set_aside(entry)
            return
        results = self._results.pop(entry, None) or ExtenderResults(self._cluster, self._extenders)
        if results.failure:
            raise PluginError(results.failure)
        self._planner.advised = results.rules
        try:
            make(results)
        except UnaskedError as unasked:
            self._results[entry], decision.result = results, "skipped"
            self._set_aside(entry)
            decision.actions = self._ask(entry, unasked.question)
        finally:
            self._planner.advised = {}

    def answered(self, outcome: Consulted) -> None:
        entry = next(each for each, question in self._in_flight.items() if question is outcome.action)
        del self._in_flight[entry]
        results = self._results[entry]
        results.failure = outcome.cause
        if not outcome.cause:
            results.hear(outcome.action, outcome.advice)
        self._resume(entry)

    def call_next(self) -> None:
        for extender, line in self._lines.items():
            if self._user_of(extender):
                continue
            self._turns.pop(extender, None)
            while extender not in self._turns and (first := line.first()):
                line.discard(first[1])
                if self._resume(first[1]):
                    self._turns[extender] = first[1]

    def _ask(self, entry: QueuedUnit, question: Consult) -> list[Consult]:
        if not question.extenders:
            self._resume(entry)
            return []
        busy = [each for each in question.extenders if self._user_of(each) not in (None, entry)]
        if busy:
            self._lines[busy[0]].push((-entry.pod.shape.priority, entry.since, entry.order), entry)
            return []
        self._turns |= dict.fromkeys(question.extenders, entry)
        self._in_flight[entry] = question
        return [question]

    def _user_of(self, extender: Extender) -> QueuedUnit | None:
        """Whoever has the turn, unless it has done with it."""
        holder = self._turns.get(extender)
        return (
            holder if holder and (holder in self._in_flight or holder.sub_queue is SubQueue.ACTIVE) else None
        )

    def _set_aside(self, entry: QueuedUnit) -> None:
        entry.attempts -= 1
        self._pending.queue.move(entry, SubQueue.GATED, _CAUSE)

    def _resume(self, entry: QueuedUnit) -> bool:
        """False if the entry has gone, or is no longer waiting for this."""
        if entry.sub_queue is not SubQueue.GATED or entry.repairing:
            return False
        self._pending.queue.move(entry, SubQueue.ACTIVE, _CAUSE)
        return True
