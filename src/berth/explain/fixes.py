"""Turns suggestions into fixes, by trying each on the simulation until the pod gets a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from berth.explain import costs, moves
from berth.explain.case import Cause, Ladder, Option, Suggestion
from berth.explain.climb import Climb
from berth.explain.diagnosis import Doctor
from berth.explain.gangs import waiting_members
from berth.explain.results import Fix
from berth.simulate.simulation import Journal, Outcome, Simulation

_MAX_FIXES, _MAX_OPTIONS, _MAX_PARTS = 4, 10, 5
#: Of a suggestion's separate edits, so many are tried for whether they are needed.
_MAX_SPARED = 16
#: How many decisions and stored objects one search may cost, so that it ends in seconds.
MAX_WORK = 100_000


@dataclass(frozen=True)
class _Trial:
    parts: Sequence[Suggestion]
    #: The fix, or else what still stands in the way.
    result: Fix | Cause
    #: How many waiting pods started.
    started: int


class Search:
    def __init__(
        self, simulation: Simulation, doctor: Doctor, uid: str, between_trials: Callable[[], None]
    ) -> None:
        self._simulation = simulation
        self._doctor = doctor
        self._uid = uid
        self._between_trials = between_trials
        self._work = 0

    @property
    def is_spent(self) -> bool:
        return self._work > MAX_WORK

    def fixes(self, cause: Cause) -> list[Fix]:
        """Those that evict nobody first, and then those of the fewest parts."""
        found: dict[frozenset[str], Fix] = {}
        for option in islice(
            chain(moves.suggestions(self._simulation, self._uid), cause.options), _MAX_OPTIONS
        ):
            if len(found) < _MAX_FIXES and (trial := self._follow(option, cause)):
                assert isinstance(trial.result, Fix)
                gist = frozenset(each.gist or each.text for each in trial.parts)
                if gist not in found or _nodes_added(trial.result) < _nodes_added(found[gist]):
                    found[gist] = trial.result
        least = [parts for parts in found if not any(other < parts for other in found)]
        return [
            found[parts] for parts in sorted(least, key=lambda each: (bool(found[each].evicts), len(each)))
        ]

    def _follow(self, option: Option, cause: Cause) -> _Trial | None:
        """Where an option only uncovers another cause, that one's likeliest option is added, and so on."""
        parts, options = list[Suggestion](), [option]
        while len(parts) < _MAX_PARTS:
            trials = (self._take(parts, each, cause) for each in options)
            trial = next((each for each in trials if each and _is_progress(each, cause)), None)
            if trial is None or isinstance(trial.result, Fix):
                return trial and self._pruned(trial)
            parts, cause = list(trial.parts), trial.result
            options = list(islice(cause.options, 3))
        return None

    def _take(self, parts: list[Suggestion], option: Option, cause: Cause) -> _Trial | None:
        if isinstance(option, Ladder):
            return self._climb(parts, option, cause)
        return None if self.is_spent else self._try([*parts, option])

    def _climb(self, parts: list[Suggestion], ladder: Ladder, cause: Cause) -> _Trial | None:
        climb, best = Climb(ladder.top, self._simulation.view.counters.waiting), None
        while not self.is_spent and (rung := climb.next_rung()):
            trial = self._try([*parts, ladder.rung(rung)])
            is_enough = isinstance(trial.result, Fix) or not (
                ladder.until_placed or trial.result.headline == cause.headline
            )
            climb.note(rung, is_enough, trial.started)
            best = trial if is_enough else best
        return best

    def _pruned(self, trial: _Trial) -> _Trial:
        """A later part may have made an earlier one needless. This is done even if the search is spent."""
        for part in trial.parts[:-1]:
            trial = self._if_enough([each for each in trial.parts if each is not part]) or trial
        for index, part in enumerate(trial.parts):
            for edit in part.edits[:_MAX_SPARED] if part.only else ():
                parts = list(trial.parts)
                if part.only and (others := [each for each in parts[index].edits if each is not edit]):
                    parts[index] = part.only(others)
                    trial = self._if_enough(parts) or trial
        return trial

    def _if_enough(self, parts: Sequence[Suggestion]) -> _Trial | None:
        try:
            trial = self._try(parts)
        except LookupError:
            # One part edits what the missing one adds.
            return None
        return trial if isinstance(trial.result, Fix) else None

    def _try(self, parts: Sequence[Suggestion]) -> _Trial:
        self._between_trials()
        simulation, decisions = self._simulation, self._simulation.decisions
        with simulation.what_if() as journal:
            self._queue_last()
            for part in parts:
                for edit in part.edits:
                    edit.apply(simulation)
            simulation.run()
            outcome = simulation.outcomes[self._uid]
            started = sum(
                bool(
                    before
                    and before.status == "waiting"
                    and (now := simulation.outcomes.get(uid))
                    and now.node
                )
                for uid, before in journal.pods.items()
            )
            if outcome.node:
                result: Fix | Cause = self._fix(parts, outcome.node, journal, started - 1)
            elif outcome.status == "waiting":
                result = self._doctor.diagnose(self._uid).cause
            else:
                result = Cause("Preempted", "It is evicted again")
        self._work += 1 + simulation.decisions - decisions + len(journal.objects) + len(journal.pods)
        return _Trial(parts, result, started)

    def _queue_last(self) -> None:
        """A real scheduler's order cannot be seen from outside, so a fix must hold for the worst."""
        simulation = self._simulation
        gang = simulation.outcomes[self._uid].gang
        known = simulation.view.gang(gang)
        members = waiting_members(simulation, known) if known else []
        simulation.requeue([*[pod.key for pod in members if pod.key != self._uid], self._uid])

    def _fix(self, parts: Sequence[Suggestion], node: str, journal: Journal, others_started: int) -> Fix:
        changes = {
            uid: (before, self._simulation.outcomes[uid])
            for uid, before in journal.pods.items()
            if before and uid != self._uid
        }
        text = ", and ".join(each.text for each in parts)
        evicts = sorted(uid for uid, (was, now) in changes.items() if _is_evicted(was, now))
        earlier = {*chain(*costs.evictions(self._simulation, self._uid))}.difference(evicts)
        return Fix(
            text=f"{text[0].upper()}{text[1:]}.",
            node=node,
            evicts=evicts,
            also_starts=others_started,
            edits=[edit.as_object() for part in parts for edit in part.edits],
            counts_on=sorted(earlier),
            quota=costs.quota_use(self._simulation, self._uid),
        )


def _is_evicted(was: Outcome, now: Outcome) -> bool:
    return now.status == "preempted" != was.status or now.moved_from not in ("", was.moved_from)


def _nodes_added(fix: Fix) -> int:
    return sum(count for edit in fix.edits if isinstance(count := edit.get("count"), int))


def _is_progress(trial: _Trial, before: Cause) -> bool:
    return isinstance(trial.result, Fix) or trial.result.sentence != before.sentence
