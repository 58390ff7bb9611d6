"""Answers questions about the pods of some manifests, or of a snapshot of a cluster."""

from collections.abc import Callable, Hashable
from functools import cached_property

from msgspec.structs import replace

from berth.engine.reasons import StoredReason
from berth.explain import autoscalers, costs, evictions, gangs
from berth.explain.case import Cause
from berth.explain.devices import being_prepared
from berth.explain.diagnosis import Doctor
from berth.explain.fixes import Search
from berth.explain.results import Explanation, Group, NearMiss
from berth.explain.scores import scores
from berth.explain.starts import Starts, restore_reservation
from berth.explain.wording import MAX_VICTIMS, further_costs
from berth.model import api
from berth.model.shape import DEFAULT_SCHEDULER
from berth.model.words import listed
from berth.simulate.loading import Loader
from berth.simulate.manifests import Manifests
from berth.simulate.replay import is_timed
from berth.simulate.simulation import Outcome, Setup, Simulation


class Explainer:
    """Waiting pods that fit are placed first, since the others must find room beside them."""

    def __init__(self, manifests: Manifests, setup: Setup) -> None:
        self.simulation = Simulation(manifests, setup)
        loader = Loader(manifests, self.simulation)
        loader.load()
        self.history = evictions.History(manifests)
        #: What the answers leave out of account.
        self.caveats = [
            *costs.unchecked_queues(self.simulation),
            *manifests.caveats,
            *[f"left out: {fault}" for fault in (*loader.skipped, *self.history.faults)],
            *self.simulation.take_caveats(),
        ]
        self._manifests, self._began = manifests, setup.now
        if is_timed(manifests):
            self.caveats.append("no effect: arrival and run times (every pod arrives at once, and stays)")
        self.is_live = manifests.is_live
        self._doctor = Doctor(self.simulation, manifests)
        self.starts = Starts(manifests, setup)
        self._is_scheduled = False
        # Once the simulation runs, its drivers make every device ready at once.
        self._preparing = being_prepared(self.simulation.cluster)

    def schedule(self) -> None:
        if self._is_scheduled:
            return
        self._is_scheduled = True
        restore_reservation(self.simulation)
        self.simulation.conclude()

    def explain(
        self, key: str, with_fixes: bool = True, between_trials: Callable[[], None] = lambda: None
    ) -> Explanation:
        """For a pod's namespace/name. `between_trials` may have others explained, without their fixes."""
        found, pod = self._explain(key, with_fixes, between_trials), self.simulation.outcomes[key].pod
        warnings = evictions.warnings(self._manifests, self.simulation, pod)
        warnings += gangs.breakage(self.simulation, self.simulation.outcomes[key].gang)
        return replace(self.history.add_to(found, pod), warnings=warnings)

    def _explain(self, key: str, with_fixes: bool, between_trials: Callable[[], None]) -> Explanation:
        if not (self.is_live and self.simulation.outcomes[key].node):
            self.schedule()
        outcome = self.simulation.outcomes[key]
        metadata, said = outcome.pod.metadata, _said(outcome.pod)
        message = said.message if said and said.message else None
        if outcome.status == "preempted":
            summary = f"It loses its node: {outcome.reason}."
            return Explanation(metadata.namespace, metadata.name, "Preempted", summary)
        if outcome.status == "finished":
            summary = f"It runs on {outcome.node} and finishes, before the pods that wait for it."
            return Explanation(metadata.namespace, metadata.name, "Bound", summary, outcome.node)
        if outcome.node:
            starts = outcome.status == "scheduled"
            evicts, counts_on = costs.evictions(self.simulation, key) if starts else ([], [])
            quota = costs.quota_use(self.simulation, key) if starts else None
            ranking, fits = scores(self.simulation, key)
            outcome = self.simulation.outcomes[key]
            once = self._once(evicts)
            cause = (
                self._fitting(outcome, once) if self._is_waiting(outcome) else _placed(outcome, fits, once)
            )
            return Explanation(
                metadata.namespace,
                metadata.name,
                cause.code,
                cause.sentence + further_costs(counts_on, quota),
                outcome.node,
                message,
                scores=ranking,
                evicts=evicts,
                counts_on=counts_on,
                quota=quota,
            )
        found, search = self._doctor.diagnose(key), Search(self.simulation, self._doctor, key, between_trials)
        return Explanation(
            namespace=metadata.namespace,
            name=metadata.name,
            cause=found.cause.code,
            summary=found.cause.sentence,
            scheduler_message=message,
            member=found.member.key if found.member else None,
            nodes=self.simulation.cluster.nodes.count,
            funnel=found.funnel,
            nearest=[NearMiss(each.host.name, [o.miss for o in each.objections]) for each in found.misses],
            preemption=found.preemption,
            expected_start=self.starts.of(self.simulation, key),
            autoscalers=autoscalers.remark(self.simulation, key),
            fixes=search.fixes(found.cause) if with_fixes else [],
            cut_short=search.is_spent,
        )

    def groups(self, namespace: str = "") -> list[Group]:
        """The waiting pods by cause, the most common first."""
        self.schedule()
        known: dict[Hashable, Cause] = {}
        groups: dict[str, Group] = {}
        for key, outcome in list(self.simulation.outcomes.items()):
            if self._is_waiting(outcome) and namespace in ("", outcome.pod.metadata.namespace):
                if (cause := known.get(likeness := self._likeness(outcome))) is None:
                    once = self._once(self._victims.get(key, []))
                    cause = self._fitting(outcome, once) if outcome.node else self._doctor.cause(key)
                    known[likeness] = cause
                group = groups.setdefault(
                    cause.headline, Group(cause.code, cause.headline, cause.sentence, [])
                )
                group.pods.append(key)
        return sorted(groups.values(), key=lambda each: -len(each.pods))

    def _is_waiting(self, outcome: Outcome) -> bool:
        """In a cluster a pod waits until it is bound there, whatever it gets here."""
        unbound = outcome.status == "scheduled" and (self.is_live or _said(outcome.pod) is not None)
        unbound = unbound and not outcome.moved_from
        return unbound or outcome.status == "waiting"

    def _likeness(self, outcome: Outcome) -> Hashable:
        """Equal for pods that must have the same cause."""
        waiting = self.simulation.view.waiting(outcome.pod.key)
        if waiting is None or outcome.node or waiting.pod.uid in self.simulation.cluster.holds:
            return outcome.pod.key
        pod, ledger = waiting.pod, self.simulation.ledger
        return pod.shape.gang or pod.shape, pod.gates, outcome.reason, ledger and ledger.leaf_of(pod)

    def _fitting(self, outcome: Outcome, once: str) -> Cause:
        """For a pod that the cluster's scheduler has not bound, although it could."""
        said, name = _said(outcome.pod), outcome.pod.spec.scheduler_name or DEFAULT_SCHEDULER
        fits = f"it fits {outcome.node}{once}"
        if cause := self._preparing.get(outcome.pod.key):
            return cause
        if said and (cause := evictions.planned(self.simulation, outcome.pod.key, self._began)):
            return cause
        if said is None:
            detail = f"{fits}; check that {name} is running"
            return Cause("Unseen", f"Nothing stands in its way, but {name} has not looked at it", detail)
        stored = StoredReason.of(said)
        if stored.held_by_quota and not self.simulation.ledger:
            detail = f"{fits}; give --queues or --queues-configmap to see which limit it is"
            return Cause("Quota", f"It is held by the quota queues of {name}", detail)
        if owner := stored.kept_for:
            return Cause("Reserved", f"The quota that it would fit is reserved for {owner}", fits)
        if stored.failed:
            return Cause("Error", f"{name} fails to bind it", f"{fits}, but {said.message}")
        if owner := stored.reserved_for:
            return Cause("Reserved", f"The room that it would fit is reserved for {owner}", fits)
        detail = f"{fits}, so {name} has yet to try again, or has rules that were not given here"
        return Cause("Fits", "Nothing that can be seen from here stands in its way", detail)

    def _once(self, victims: list[str]) -> str:
        if not victims:
            return ""
        fate = "moved" if self.simulation.outcomes[victims[0]].moved_from else "preempted"
        return f" once {listed(victims, MAX_VICTIMS)} {'have' if victims[1:] else 'has'} been {fate}"

    @cached_property
    def _victims(self) -> dict[str, list[str]]:
        victims: dict[str, list[str]] = {}
        for key, outcome in self.simulation.outcomes.items():
            if outcome.preemptor:
                victims.setdefault(outcome.preemptor, []).append(key)
        return victims


def _said(pod: api.Pod) -> api.Condition | None:
    condition = pod.status.condition("PodScheduled")
    return condition if condition and condition.status == "False" else None


def _placed(outcome: Outcome, fits: bool, once: str) -> Cause:
    verb = "is bound to" if outcome.status == "running" else "gets the node"
    return Cause("Bound", f"It {verb} {outcome.node}{once}" + ", which would not take it now" * (not fits))
