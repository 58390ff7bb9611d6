"""Turns other schedulers' objects, labels and annotations into the engine's own changes."""

from collections.abc import Sequence

from berth.dialects.coscheduling import FinishedMember, gang_key
from berth.dialects.membership import application_of, membership_of
from berth.dialects.yunikorn.metadata import PriorityClass, enrolment_of, terms_of
from berth.engine.actions import Action
from berth.engine.changes import (
    Change,
    Deleted,
    LastChoiceSet,
    Listed,
    MemberFinished,
    PodUpdated,
    TermsSet,
    Updated,
)
from berth.engine.scheduler import Scheduler
from berth.model import api
from berth.model.base import ApiObject
from berth.model.shape import DEFAULT_SCHEDULER


class Translator:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._names = frozenset(scheduler.view.profiles)
        self._has_queues = scheduler.view.ledger is not None
        #: The keys of the kinds that the engine never sees, so that a list can show which have gone.
        self._known: dict[type[ApiObject], set[str]] = {FinishedMember: set(), PriorityClass: set()}

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        """As `Scheduler.apply`."""
        scheduler = self._scheduler
        match change:
            case Updated(api.Pod() as pod):
                return scheduler.apply(self._pod(pod), now)
            case Updated(api.Namespace() as namespace) if self._has_queues:
                # If its annotations cannot be read, its labels still count and its last terms stay.
                actions = scheduler.apply(change, now)
                return [
                    *actions,
                    *scheduler.apply(TermsSet(namespace.key, terms_of(namespace.metadata)), now),
                ]
            case Updated(other) if type(other) in self._known:
                self._known[type(other)].add(other.key)
                return scheduler.apply(_meaning(type(other), other.key, other), now)
            case Deleted(kind, key) if kind in self._known:
                self._known[kind].discard(key)
                return scheduler.apply(_meaning(kind, key, None), now)
            case Listed(kind, keys) if kind in self._known:
                gone = sorted(self._known[kind] - keys)
                return [action for key in gone for action in self.apply(Deleted(kind, key), now)]
        return scheduler.apply(change, now)

    def _pod(self, pod: api.Pod) -> PodUpdated:
        membership = membership_of(pod)
        if (pod.spec.scheduler_name or DEFAULT_SCHEDULER) not in self._names:
            # Another scheduler keeps its own placeholders.
            return PodUpdated(pod, membership if membership and membership.source else None)
        if not self._has_queues:
            return PodUpdated(pod, membership)
        return PodUpdated(pod, membership, enrolment_of(pod, application_of(pod.metadata, membership)))


def _meaning(kind: type[ApiObject], key: str, given: ApiObject | None) -> Change:
    if kind is PriorityClass:
        return LastChoiceSet(key, isinstance(given, PriorityClass) and given.last_choice)
    if not isinstance(given, FinishedMember):
        return MemberFinished(key)
    name = given.spec.scheduler_name or DEFAULT_SCHEDULER
    return MemberFinished(key, gang_key(given.metadata), given.status.phase, name)
