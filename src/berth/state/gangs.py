"""Which pods of each gang are placed, and what the gang needs to go on running."""

from collections import Counter

from berth.model.gangs import GangSpec
from berth.model.pod import Pod


class GangLedger:
    def __init__(self) -> None:
        #: All by the gang's key.
        self.specs: dict[str, GangSpec] = {}
        self.placed: dict[str, dict[str, Pod]] = {}
        self.succeeded: dict[str, int] = {}
        #: The gangs whose members have changed, or are ready again, for the engine to take.
        self.dirty: dict[str, None] = {}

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
        spare.subtract({role.name: role.minimum for role in spec.roles} if spec else {})
        spare[""] -= self.minimum(key)
        return spare

    def minimum(self, key: str) -> int:
        """How many members must be placed. Those that have succeeded have done their part."""
        spec = self.specs.get(key)
        return max(spec.minimum - self.succeeded.get(key, 0), 0) if spec else 0
