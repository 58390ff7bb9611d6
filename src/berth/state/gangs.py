"""Which pods of each gang are placed, and what the gang needs to go on running."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from berth.model.gangs import Disruption, GangSpec, Network
from berth.model.pod import Pod
from berth.model.words import counted
from berth.state.columns import Cache, Categories, Tally

if TYPE_CHECKING:
    from berth.state.cluster import Cluster

_KEPT_LEVELS = 32
_UNREACHABLE = "node.kubernetes.io/unreachable"


@dataclass(frozen=True)
class Breakage:
    """A gang that runs below its minimum."""

    needed: int
    #: How many members it lacks, even if those in doubt are well.
    lacking: int
    standing: list[Pod]
    #: Those of them that are not in doubt.
    idle: list[Pod]

    def sentence(self, gpus: float) -> str:
        """`gpus` are what the idle members hold."""
        verb = "is" if (doubts := len(self.standing) - len(self.idle)) == 1 else "are"
        said = f"it needs {counted(self.needed, 'member')} and runs with {len(self.idle):,}"
        said += f"; {doubts:,} more {verb} in doubt on an unreachable node" if doubts else ""
        return said + (f"; it holds {gpus:g} GPU{'s' * (gpus != 1)} idle" if gpus else "")


class GangLedger:
    def __init__(self) -> None:
        #: All by the gang's key.
        self.specs: dict[str, GangSpec] = {}
        self.placed: dict[str, dict[str, Pod]] = {}
        self.succeeded: dict[str, int] = {}
        #: The gangs whose members have changed, or are ready again, for the engine to take.
        self.dirty: dict[str, None] = {}
        #: The gangs that have pods waiting below their minimum; and since when each has run below it.
        self.waiting: set[str] = set()
        self.broken: dict[str, float] = {}
        #: The gang and the row of each placed placeholder, by UID; and how many each row has.
        self.keepers: dict[str, tuple[str, int]] = {}
        self.kept_rows = Tally()
        #: Each node's domain at a level of a network, by the version of the node table.
        self.levels: Cache[tuple[Network, str, int], Categories[str]] = Cache(_KEPT_LEVELS)

    def count(self, pod: Pod, sign: int) -> None:
        members = self.placed.setdefault(pod.shape.gang, {})
        if sign > 0:
            members[pod.uid] = pod
        else:
            del members[pod.uid]
        if not members:
            del self.placed[pod.shape.gang]

    def standing(self, key: str, evicting: set[str]) -> list[Pod]:
        """The placed members that are not on their way out."""
        return [
            pod for pod in self.placed.get(key, {}).values() if not (pod.terminating or pod.uid in evicting)
        ]

    def surplus(self, key: str, evicting: set[str]) -> Counter[str]:
        """How many standing members of each role the gang could lose. Negative where it lacks some."""
        spare, spec = Counter(pod.shape.role for pod in self.standing(key, evicting)), self.specs.get(key)
        if spec is None or spec.disruption is Disruption.ANY:
            return spare
        if spec.disruption is Disruption.NONE:
            return Counter()
        in_all = max(spare.total() - self.minimum(key), 0)
        spare.subtract({role.name: role.minimum for role in spec.roles})
        # Where the minimum is above the roles' own, the first roles have what the gang can spare.
        for role in sorted(spare):
            spare[role] = min(spare[role], in_all)
            in_all -= max(spare[role], 0)
        return spare

    def minimum(self, key: str) -> int:
        """How many members must be placed. Those that have succeeded have done their part."""
        if (spec := self.specs.get(key)) is None:
            return 0
        left = max(spec.completions, spec.minimum) - max(self.succeeded.get(key, 0), spec.succeeded)
        return max(min(spec.minimum, left), 0)

    def in_doubt(self, cluster: "Cluster", key: str) -> list[Pod]:
        """The bound members whose node is unreachable, or gone."""
        hosts = (
            (pod, cluster.placed[uid].node) for uid, pod in self.placed.get(key, {}).items() if pod.node_name
        )
        return [pod for pod, node in hosts if node is None or any(e.key == _UNREACHABLE for e in node.taints)]

    def breakage(self, cluster: "Cluster", key: str) -> Breakage | None:
        """None for a gang that is whole or does not run, or if a member that has gone may have succeeded."""
        spec, standing = self.specs.get(key), self.standing(key, cluster.evicting)
        if not (spec and spec.sees_successes and any(pod.node_name for pod in standing)):
            return None
        doubted = set(self.in_doubt(cluster, key))
        idle = [pod for pod in standing if pod not in doubted]
        if not (short := self._shortfall(key, spec, idle)):
            return None
        return Breakage(len(idle) + short, self._shortfall(key, spec, standing), standing, idle)

    def _shortfall(self, key: str, spec: GangSpec, pods: list[Pod]) -> int:
        """Which members have succeeded is not known, so roles count only until any has."""
        minimum = self.minimum(key)
        roles = {role.name: role.minimum for role in spec.roles} if minimum == spec.minimum else {}
        return max(minimum - len(pods), (Counter(roles) - Counter(pod.shape.role for pod in pods)).total())
