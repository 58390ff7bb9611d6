"""What is asked about a waiting pod, and the forms that the answers take."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from berth.engine.inspect import Plan
from berth.explain.edits import Edit, Operation, Patch
from berth.model import api
from berth.model.pod import Pod
from berth.simulate.objects import Limit
from berth.simulate.simulation import Simulation
from berth.state.cluster import Cluster
from berth.state.columns import Floats


@dataclass(frozen=True)
class Suggestion:
    """Something that might help. It is no fix until a trial has shown that it does."""

    #: An order, with no capital or full stop.
    text: str
    edits: Sequence[Edit]
    #: Of suggestions with one gist, only the least is offered.
    gist: str = ""
    #: Where its edits are separate: the suggestion of only some of them.
    only: "Callable[[Sequence[Edit]], Suggestion] | None" = None


@dataclass(frozen=True)
class Ladder:
    """A suggestion in sizes from 1 up, of which the smallest that is enough is wanted."""

    rung: Callable[[int], Suggestion]
    top: int
    #: Otherwise it is enough that the pod then waits for something else.
    until_placed: bool = True


Option = Suggestion | Ladder


@dataclass(frozen=True)
class Cause:
    code: str
    #: Alike for all the pods that wait for this, so it has no figure of the pod's own.
    headline: str
    detail: str = ""
    #: A generator leaves them unmade where only the cause is wanted.
    options: Iterable[Option] = ()

    @property
    def sentence(self) -> str:
        return f"{self.headline}{': ' * bool(self.detail)}{self.detail}".rstrip(".") + "."


@dataclass(frozen=True)
class Objection:
    """One plugin's reason for refusing one node."""

    code: str
    #: Follows "Every node", and is followed by the detail.
    predicate: str
    detail: str
    #: Follows the node's name.
    miss: str
    options: Sequence[Suggestion] = ()
    #: An empty copy of the node would not draw it.
    passes_with_room: bool = False


@dataclass(frozen=True)
class Case:
    simulation: Simulation
    #: The pod that finds no node. In a gang, it need not be the one that was asked about.
    pod: Pod
    given: api.Pod
    plan: Plan
    #: The pods that a change to its spec is made to: itself, and the waiting members that are like it.
    alike: Sequence[api.Pod]
    #: What its namespace's LimitRanges allow.
    limits: Sequence[Limit]
    #: Columns that are dear to work out, for as long as the cluster stays as it is.
    memo: dict[Hashable, Floats] = field(default_factory=dict)

    @property
    def cluster(self) -> Cluster:
        return self.simulation.cluster

    def rewrite(self, text: str, *operations: Operation, in_place: bool = False) -> list[Suggestion]:
        """None for a placeholder, which has no spec to change."""
        edits = [Patch(pod, operations, recreates=not in_place) for pod in self.alike]
        others = f", in all {len(edits):,} such members of its gang" * (len(edits) > 1)
        return [Suggestion(text + others, edits, text)] if edits and operations else []
