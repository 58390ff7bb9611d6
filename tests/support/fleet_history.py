"""Mixed histories under the gpu preset, with controllers that replace the pods that are moved."""

import copy
from collections import Counter

from berth.engine.actions import Cause, Evict
from berth.model.lifetime import MOVABLE
from tests.support.claim_history import CLAIM
from tests.support.generate_mixed import FleetGenerator, SharingFleetGenerator
from tests.support.mixed_history import MixedHistory, unit_of
from tests.support.moving import from_template


class FleetHistory(MixedHistory):
    generator = FleetGenerator
    # A full cluster has no room to move pods to.
    endings = 7

    def __init__(self, seed):
        super().__init__(seed)
        self.causes = Counter()
        #: When each pod was last given a node, and when each gang first was.
        self._placed_at = {}
        #: The names of replacements, by their victims'.
        self._successors = {}

    def decide(self):
        cluster, before = self.core.cluster, set(self.core.cluster.placed)
        decision = super().decide()
        for pod in [cluster.placed[uid].pods[uid] for uid in cluster.placed if uid not in before]:
            self._placed_at[pod.uid] = self.core.now
            self._placed_at.setdefault(pod.shape.gang, self.core.now)
        for action in decision.actions if decision else ():
            if isinstance(action, Evict):
                self.causes[action.cause] += 1
                self._check_victims(action)
        return decision

    def write_action(self, action, fails):
        moves = isinstance(action, Evict) and action.cause is Cause.MOVE and not fails
        victims = [self.truth.get(("Pod", each.name)) for each in action.victims] if moves else ()
        replacements = [each for pod in filter(None, victims) for each in self._replacement(pod)]
        super().write_action(action, fails)
        self.write(*replacements)

    def settle(self):
        """It also waits for the pause between moves."""
        super().settle()
        while (due := self.core.scheduler.timers().moves) < float("inf"):
            self.core.now = max(self.core.now, due)
            super().settle()

    def started(self):
        started = super().started()
        for old, new in reversed(self._successors.items()):
            # A replacement may itself have been moved.
            if started & {new, f"{new}:replacement"}:
                started.add(f"{old}:replacement")
        return started

    def _replacement(self, victim):
        """The objects to create, the last of which is the pod."""
        old, pod = victim["metadata"]["name"], copy.deepcopy(victim)
        pod["metadata"]["name"] = self._successors[old] = f"{old}r"
        pod["spec"].pop("nodeName", None)
        if claim := self.truth.get((CLAIM, f"{old}-gpu")):
            return from_template(pod, {key: part for key, part in claim.items() if key != "status"})
        return [pod]

    def _check_victims(self, eviction):
        core, cluster = self.core, self.core.cluster
        for pod in eviction.victims:
            age = core.now - self._placed_at[unit_of(pod)]
            assert age >= self.dice.policy.min_runtime - 1e-6 or cluster.timeline.has_overrun(pod), pod.name
            assert eviction.cause is not Cause.OVERRUN or cluster.timeline.has_overrun(pod), pod.name
        if eviction.cause is not Cause.MOVE:
            return
        given = [core.objects["Pod", pod.name]["metadata"] for pod in eviction.victims]
        assert all(each["annotations"][MOVABLE] == "true" and each["ownerReferences"] for each in given)
        for tier, drawn in Counter(each["labels"]["tier"] for each in given).items():
            budget = core.objects.get(("PodDisruptionBudget", tier))
            assert budget is None or drawn <= budget["status"]["disruptionsAllowed"]
        for pod in eviction.victims:
            assert pod.shape.priority <= eviction.preemptor.shape.priority
            assert cluster.holds[f"{pod.uid}:replacement"].host.name == eviction.destinations[pod.uid]
            assert not pod.shape.gang or cluster.gangs.surplus(pod.shape.gang, cluster.evicting)[""] >= 0


class SharingFleetHistory(FleetHistory):
    generator = SharingFleetGenerator
