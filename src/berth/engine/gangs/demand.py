"""Shows an autoscaler the members that waiting gangs describe but do not have yet."""

from collections import Counter
from collections.abc import Sequence

from berth.engine.actions import Action, ClearNomination, Report, ShowDemand
from berth.engine.gangs.placeholders import Placeholders
from berth.engine.gangs.registry import GangRegistry
from berth.engine.queue.pending import Pending
from berth.framework.plugin import UNSCHEDULABLE


class Demand:
    def __init__(self, pending: Pending, registry: GangRegistry, placeholders: Placeholders) -> None:
        self._pending = pending
        self._registry = registry
        self._placeholders = placeholders
        self._shown: dict[str, ShowDemand] = {}

    def screen(self, actions: Sequence[Action]) -> Sequence[Action]:
        """Nothing can be written to a placeholder. What it is told goes into its gang's demand."""
        if not self._placeholders.all:
            return actions
        kept = []
        for action in actions:
            if isinstance(action, Report | ClearNomination) and action.pod.placeholder:
                self._placeholders.retold[action.pod.shape.gang] = None
            else:
                kept.append(action)
        return kept

    def changes(self) -> list[ShowDemand]:
        actions = []
        for key in self._placeholders.retold:
            demand = self._of(key)
            if demand != self._shown.pop(key, ShowDemand(key)):
                actions.append(demand)
            if demand.missing:
                self._shown[key] = demand
        self._placeholders.retold.clear()
        return actions

    def _of(self, key: str) -> ShowDemand:
        gang = self._registry.gangs.get(key)
        if not (gang and (state := gang.task_groups) and state.spec and state.author):
            return ShowDemand(key)
        entries = (self._pending.pods.get(uid) for uid, pod in gang.members.items() if pod.placeholder)
        marked = [
            (each.pod.shape.role, each.reason)
            for each in entries
            if each and each.reason and each.reason.condition == UNSCHEDULABLE and not each.told_node
        ]
        if not marked:
            return ShowDemand(key)
        counts = Counter(role for role, _ in marked)
        missing = [(role.name, each, counts[role.name]) for role, each in state.spec.roles.items()]
        members = (pod for pod in gang.members.values() if not pod.placeholder)
        owner = state.author if state.author.uid in gang.members else next(members, state.author)
        wanted = tuple([each for each in missing if each[2]])
        return ShowDemand(key, wanted, marked[0][1].message, (owner.name, owner.uid))
