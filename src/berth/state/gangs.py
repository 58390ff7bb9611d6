"""Which pods of each gang are placed, and what the gang needs to go on running."""

from collections import Counter

from berth.model.gangs import Disruption, GangSpec, Network
from berth.model.pod import Pod
from berth.state.columns import Cache, Categories

_KEPT_LEVELS = 32


class GangLedger:
    def __init__(self) -> None:
        #: All by the gang's key.
        self.specs: dict[str, GangSpec] = {}
        self.placed: dict[str, dict[str, Pod]] = {}
        self.succeeded: dict[str, int] = {}
        #: The gangs whose members have changed, or are ready again, for the engine to take.
        self.dirty: dict[str, None] = {}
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
