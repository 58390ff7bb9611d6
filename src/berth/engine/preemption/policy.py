"""Who may be a victim. The search is the same for every policy."""

from collections.abc import Callable, Sequence, Set
from operator import attrgetter
from typing import ClassVar

from berth.engine.actions import Cause
from berth.model.pod import Pod
from berth.quota.amounts import Amount, Totals
from berth.quota.reclaim_policy import Losses, ReclaimPolicy
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.columns import Ints, Mask
from berth.state.nodes import NO_PODS

#: Whether a pod is safe for now, whatever its priority. None where no pod can be.
Shield = Callable[[Pod], bool] | None
#: No severity is higher, as no priority is.
MAX_SEVERITY = 2**31 - 1
_PRIORITY: Callable[[Pod], float] = attrgetter("shape.priority")


class VictimPolicy:
    """By itself, DefaultPreemption's: any pod of a lower priority, outside the asker's own gang."""

    #: It refuses more than that, so that it must be asked about each pod and each set of pods.
    is_selective: ClassVar[bool] = False
    #: A gang that would fall below its minimum loses all its members.
    takes_gangs_whole: ClassVar[bool] = True
    #: It wants the best of all nodes, where kube-scheduler takes the best of a sample.
    compares_all_nodes: ClassVar[bool] = False
    #: Victims may go only if `rehouse` finds room for their replacements.
    rehouses: ClassVar[bool] = False

    def __init__(self, below: int, gang: str, shield: Shield = None) -> None:
        self.below = below
        self.shield = shield
        #: What a victim counts as in the cost, where kube-scheduler has its priority.
        self.severity = _PRIORITY
        self._gang = gang

    def cause(self, victims: Sequence[Pod]) -> Cause:
        return Cause.PRIORITY

    def importance(self, pod: Pod) -> tuple[float, ...]:
        """Of a node's possible victims, the lowest is the first to be let stay."""
        return -self.severity(pod), pod.started

    def narrow(self, rows: Ints) -> Ints:
        """Without rows that are known to have no victims."""
        return rows

    def may_evict(self, pod: Pod) -> bool:
        """Taken alone."""
        if pod.shape.priority >= self.below or (self._gang and pod.shape.gang == self._gang):
            return False
        return not (self.shield and self.shield(pod))

    def permits(self, victims: Sequence[Pod]) -> bool:
        """Whether these placed pods may all go, on top of those that the trial has removed."""
        losses: Losses = {}
        return all(self.may_evict(pod) and self.bears(losses, pod) for pod in victims)

    def bears(self, losses: Losses, victim: Pod) -> bool:
        """Adds a victim to what the earlier ones have cost. False if that is then too much."""
        return True

    def is_last_choice(self, pod: Pod) -> bool:
        return False

    def is_first_choice(self, pod: Pod) -> bool:
        return False

    def overdraft(self, cluster: Cluster) -> tuple[Totals, Sequence[Pod]] | None:
        """With the asker placed: what must still be freed beside its nodes, and the pods that have it."""
        return None

    def quota_of(self, pod: Pod, key: str) -> Amount:
        """How much of an overdraft the pod's eviction could settle."""
        return pod.shape.requests.amount(key)

    def extends_to(self, pod: Pod) -> bool:
        """Whether a member beyond the asker's minimum may evict too."""
        return True

    def rehouse(self, victims: Sequence[Pod]) -> dict[Pod, Assignment] | None:
        """With the asker placed and the victims gone: room for their replacements. Changes nothing."""
        return {}


class ByQuota(VictimPolicy):
    """For an asker in a queue: by priority within reach, and to take a guarantee back."""

    is_selective = True

    def __init__(self, rules: ReclaimPolicy, gang: str, shield: Shield = None) -> None:
        super().__init__(NO_PODS if rules.entitled else rules.priority, gang, shield)
        self._rules = rules

    def cause(self, victims: Sequence[Pod]) -> Cause:
        rules = self._rules
        outranks_all = all(pod.shape.priority < rules.priority for pod in victims)
        return Cause.PRIORITY if outranks_all else Cause.GUARANTEE

    def narrow(self, rows: Ints) -> Ints:
        return self._rules.narrow(rows)

    def may_evict(self, pod: Pod) -> bool:
        return self._rules.may_evict(pod) and super().may_evict(pod)

    def bears(self, losses: Losses, victim: Pod) -> bool:
        return self._rules.bears(losses, victim)

    def is_last_choice(self, pod: Pod) -> bool:
        return self._rules.ledger.is_last_choice(pod)

    def is_first_choice(self, pod: Pod) -> bool:
        return self._rules.is_first_choice(pod)

    def overdraft(self, cluster: Cluster) -> tuple[Totals, Sequence[Pod]] | None:
        return self._rules.overdraft()

    def quota_of(self, pod: Pod, key: str) -> Amount:
        return self._rules.amount(pod, key)

    def extends_to(self, pod: Pod) -> bool:
        return self._rules.extends_to(self._rules.ledger.bill_of(pod).amounts)


class InTime(VictimPolicy):
    """For a reservation, which evicts nobody: every pod that may one day leave its node."""

    is_selective = True
    takes_gangs_whole = False

    def __init__(self, gang: str) -> None:
        super().__init__(NO_PODS, gang)

    def may_evict(self, pod: Pod) -> bool:
        return super().may_evict(pod) and not pod.shape.belongs_to_node

    def extends_to(self, pod: Pod) -> bool:
        return False


class Soonest(InTime):
    """The pods whose last is expected to leave first. `time_left` is in seconds, and may be infinite."""

    compares_all_nodes = True

    def __init__(self, gang: str, time_left: Callable[[Pod], float], among: Mask | None) -> None:
        super().__init__(gang)
        self.severity = lambda pod: min(max(time_left(pod), 0), MAX_SEVERITY)
        self._among = among

    def narrow(self, rows: Ints) -> Ints:
        return rows if self._among is None else rows[self._among[rows]]


class Overrunning(VictimPolicy):
    """For a reservation's holder: the pods that were let into its room on an estimate, and outlasted it."""

    is_selective = True

    def __init__(self, gang: str, uids: Set[str], below: int = NO_PODS) -> None:
        super().__init__(below, gang)
        self._uids = uids

    def cause(self, victims: Sequence[Pod]) -> Cause:
        return Cause.OVERRUN

    def may_evict(self, pod: Pod) -> bool:
        return pod.uid in self._uids and super().may_evict(pod)

    def extends_to(self, pod: Pod) -> bool:
        return False
