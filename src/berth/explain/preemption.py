"""Why a pod evicts nobody, and the priority at which it would."""

from collections.abc import Sequence

from berth.explain.case import Case, Ladder, Option, Suggestion
from berth.explain.edits import Operation
from berth.model.words import duration, listed
from berth.quota.reclaim import Reclaim
from berth.simulate.admission import NODE_CRITICAL
from berth.simulate.objects import PriorityClass
from berth.state.columns import Mask


def why_not(case: Case, resolvable: Mask, reclaim: Reclaim | None) -> str:
    shape, lowest = case.pod.shape, case.cluster.nodes.lowest_priority[resolvable]
    ledger = case.simulation.ledger
    nodes = f"the {f'{len(lowest):,} nodes' if len(lowest) > 1 else 'node'} where evictions could help"
    if case.plan.profile.preemption is None:
        return "The scheduler's profile does not preempt."
    if not len(lowest):
        return "No eviction would change why the nodes refuse it."
    if not shape.may_preempt:
        return "Its preemptionPolicy is Never."
    if ledger and ledger.leaf_of(case.pod) and not ledger.tree.config.preemption:
        return "Preemption is turned off for the queues."
    if young := _too_young(case, resolvable, equals_too=reclaim is not None):
        return young
    if reclaim:
        return reclaim.sentence
    if lowest.min() >= shape.priority:
        return f"No pod on {nodes} has a priority below its own, {shape.priority}."
    if ledger and ledger.leaf_of(case.pod):
        return "The pods that the rules of the queues let it evict would not make enough room."
    whom = "its gang" if shape.gang else "it"
    return f"To evict every pod of a priority below {shape.priority} would still not make room for {whom}."


def _too_young(case: Case, resolvable: Mask, equals_too: bool) -> str:
    """Of the pods that it might otherwise evict, those that have not had their minimum runtime."""
    shape, view, hosts = case.pod.shape, case.simulation.view, case.cluster.nodes.hosts
    pods = (pod for row in resolvable.nonzero()[0].tolist() for pod in hosts[row].pods.values())
    weaker = (pod for pod in pods if pod.shape.priority < shape.priority + equals_too)
    young = sorted((left, pod.key) for pod in weaker if (left := view.protected_for(pod)) > 0)
    if shape.is_essential or not young:
        return ""
    names, soonest = listed(key for _, key in young), duration(young[0][0])
    first = "" if len(young) == 1 else ", the first of them"
    return f"--min-runtime protects {names}{first} for another {soonest}."


def promotions(case: Case, resolvable: Mask, classes: Sequence[PriorityClass]) -> list[Option]:
    """`classes` are in order of value."""
    if not (resolvable.any() and case.alike):
        return []
    shape = case.pod.shape
    floor = shape.priority if shape.may_preempt else shape.priority - 1
    stronger = [
        each
        for each in classes
        if each.value > floor and each.preemption_policy != "Never" and not each.key.startswith("system-")
    ]
    if shape.belongs_to_node and shape.priority < NODE_CRITICAL.value:
        stronger.append(NODE_CRITICAL)

    def promote(rung: int) -> Suggestion:
        chosen = stronger[rung - 1]
        return case.rewrite(
            f"give it the PriorityClass {chosen.key}",
            Operation(("spec", "priorityClassName"), chosen.key),
            Operation(("spec", "priority"), chosen.value),
            Operation(("spec", "preemptionPolicy"), "PreemptLowerPriority"),
        )[0]

    return [Ladder(promote, len(stronger))] if stronger else []
