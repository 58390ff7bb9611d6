"""What extenders have said during one attempt, as rules, and what must still be asked of them.

The core cannot wait for an answer. An attempt that needs one is abandoned with `UnaskedError`, which undoes
its trials, and is made again when the answer has come, on the cluster as it is by then.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from berth.engine.actions import Consult
from berth.engine.changes import Advice
from berth.engine.preemption.dry_run import Candidate
from berth.engine.preemption.victim_search import PreemptionPlan
from berth.framework.extender import Extender
from berth.framework.plugin import Filter, Reads, Reason, Scorer
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints, Mask
from berth.state.events import EventType
from berth.state.selection import Selection

#: A single pod's best nodes are sent this many at a time.
NODES_A_CALL = 500
_UNAPPROVED = "node(s) had victims that an extender did not approve"
_UNASKED = "node(s) were added after extenders were asked"
# Nobody knows what an extender reads.
_ANY_CHANGE = (EventType.ROOM_FREED, EventType.NODE_LABELS, EventType.NODE_TAINTS, EventType.NODE_ALLOCATABLE)


class UnaskedError(Exception):
    def __init__(self, question: Consult) -> None:
        self.question = question


@dataclass(eq=False)
class _Said(Filter, Scorer):
    """About one shape, by node."""

    reads = Reads.CLUSTER
    asked: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)
    points: dict[str, int] = field(default_factory=dict)
    victims: dict[str, set[str]] = field(default_factory=dict)
    #: A gang's search cannot stop to ask, so it must keep to the nodes that were asked about.
    only_asked: bool = False

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        names, by_text = nodes.table.names, dict[str, list[str]]()
        for node, text in self.reasons.items():
            by_text.setdefault(text, []).append(node)
        for text, refused in by_text.items():
            yield Reason(text, _ANY_CHANGE, unresolvable=True), names.among(refused, nodes.rows)
        if self.only_asked:
            yield Reason(_UNASKED, _ANY_CHANGE, unresolvable=True), ~names.among(self.asked, nodes.rows)

    def scores(self, nodes: Selection) -> Floats | None:
        if not self.points:
            return None
        rows = np.arange(len(nodes.table))[nodes.rows].tolist()
        return np.array([self.points.get(nodes.table.hosts[row].name, 0) for row in rows], np.float64)


class ExtenderResults:
    def __init__(self, cluster: Cluster, extenders: Sequence[Extender]) -> None:
        #: Why the extenders could not be asked.
        self.failure = ""
        self._cluster = cluster
        self._extenders = extenders
        self._said: dict[Shape, _Said] = {}

    @property
    def rules(self) -> dict[Shape, tuple[Filter, Scorer]]:
        return {shape: (said, said) for shape, said in self._said.items()}

    def hear(self, question: Consult, answers: Sequence[Advice]) -> None:
        for pod, advice in zip(question.pods, answers, strict=True):
            said = self._said.setdefault(pod.shape, _Said())
            said.only_asked = bool(pod.shape.gang and (said.only_asked or question.nodes))
            said.asked.update(question.nodes)
            said.reasons |= advice.refusals
            said.points |= advice.scores
            for node in question.victims or ():
                if advice.victims.get(node):
                    said.victims[node] = set(advice.victims[node])
                else:
                    said.reasons[node] = _UNAPPROVED

    def narrow(self, pod: Pod, feasible: Ints, own_scores: Callable[[Ints], Floats]) -> Ints:
        """Those of a single pod's feasible rows that extenders have admitted."""
        judges = self._judges_of_nodes([pod])
        if not (judges and len(feasible)):
            return feasible
        table, said = self._cluster.nodes, self._said.get(pod.shape)
        if said and len(admitted := feasible[table.names.among(said.asked, feasible)]):
            return admitted
        if len(feasible) > NODES_A_CALL:
            feasible = feasible[np.argsort(-own_scores(feasible), kind="stable")[:NODES_A_CALL]]
        raise UnaskedError(Consult(judges, [pod], [table.hosts[row].name for row in feasible.tolist()]))

    def survey(self, members: Sequence[Pod]) -> None:
        """For a gang: one real member of each shape is judged on every node."""
        samples = {pod.shape: pod for pod in members if not (pod.placeholder or pod.shape in self._said)}
        pods = [pod for pod in samples.values() if self._judges_of_nodes([pod])]
        nodes = [name for name, host in self._cluster.nodes.by_name.items() if host.node]
        if pods and nodes:
            raise UnaskedError(Consult(self._judges_of_nodes(pods), pods, nodes))

    def judges_victims(self, pod: Pod) -> list[Extender]:
        return [each for each in self._extenders if each.preempt_verb and each.serves(pod.shape)]

    def choose(self, pod: Pod, options: Sequence[Candidate]) -> Candidate | None:
        """The best of the options that extenders approve, with the victims that they want."""
        said = self._said.get(pod.shape, _Said())
        for option in options:
            wanted = said.victims.get(option.host.name, ())
            if victims := [each for uid, each in option.host.pods.items() if uid in wanted]:
                return replace(option, victims=victims)
        if options := [each for each in options if each.host.name not in said.victims]:
            by_node = {each.host.name: each.victims for each in options}
            violations = {each.host.name: int(each.cost.violations) for each in options}
            raise UnaskedError(
                Consult(self.judges_victims(pod), [pod], victims=by_node, violations=violations)
            )
        return None

    def approve(self, plan: PreemptionPlan) -> None:
        """For gangs and queues, whose victims only do as a set: extenders may refuse a node, and no more."""
        placed, by_node = self._cluster.placed, dict[str, list[Pod]]()
        for victim in plan.victims:
            if not victim.placeholder:
                by_node.setdefault(placed[victim.uid].name, []).append(victim)
        nodes_of = {each.pod: each.host.name for each in plan.assignments}
        for pod, node in nodes_of.items():
            if pod.placeholder or node not in by_node or not (judges := self.judges_victims(pod)):
                continue
            said = self._said.setdefault(pod.shape, _Said())
            if node not in said.victims:
                nodes = [each for other, each in nodes_of.items() if other.shape is pod.shape]
                victims = {each: by_node[each] for each in nodes if each in by_node}
                raise UnaskedError(Consult(judges, [pod], victims=victims))
            if said.victims[node] != {each.uid for each in by_node[node]}:
                said.reasons[node] = _UNAPPROVED
                raise UnaskedError(Consult((), ()))

    def _judges_of_nodes(self, pods: Sequence[Pod]) -> list[Extender]:
        judges = (each for each in self._extenders if each.filter_verb or each.prioritize_verb)
        return [each for each in judges if any(each.serves(pod.shape) for pod in pods)]
