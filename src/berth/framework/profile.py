"""A profile: the plugins that serve one scheduler name."""

from dataclasses import dataclass

from berth.framework.extender import Extender
from berth.framework.plugin import Packer, Plugin, Scorer
from berth.model.shape import Shape
from berth.state.cluster import Cluster


@dataclass(frozen=True)
class PreemptionLimits:
    """Preemption stops looking once it has this many nodes to choose from."""

    percentage: int
    absolute: int

    def candidates_among(self, nodes: int) -> int:
        return min(nodes, max(nodes * self.percentage // 100, self.absolute, 1))


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    honours_gates: bool
    filters: tuple[Plugin, ...]
    #: Each with its weight.
    scorers: tuple[tuple[Plugin, int], ...]
    deallocates_claims: bool
    #: Seconds for which a placed pod may wait for its volumes.
    bind_timeout: float
    #: Seconds for which a gang member's refused binding is retried, unless its gang says otherwise.
    gang_timeout: float
    preemption: PreemptionLimits | None
    extenders: tuple[Extender, ...] = ()
    #: Its pods are subject to ElasticQuotas.
    elastic_quota: bool = False

    def scorers_for(self, pod: Shape, cluster: Cluster) -> list[tuple[Plugin, Scorer, int]]:
        """The rules that count for a pod, each with its plugin and weight."""
        found = [(each, rule, weight) for each, weight in self.scorers if (rule := each.scorer(pod, cluster))]
        replaced = [name for _, rule, _ in found if isinstance(rule, Packer) for name in rule.replaces()]
        return [each for each in found if each[0].name not in replaced] if replaced else found
