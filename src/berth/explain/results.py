"""What `berth explain` answers, as its JSON has it."""

from datetime import datetime

from berth.model.base import Result


class Stage(Result):
    plugin: str
    reason: str
    #: Of the nodes that the stages before it have left.
    removes: int
    left: int


class NearMiss(Result):
    node: str
    reasons: list[str]


class QuotaUse(Result):
    queue: str
    #: False if no queues were given, so that a limit may still hold the pod back.
    checked: bool
    #: The resources in which the queue is then past its guarantee, and the queues that may take them back.
    borrowed: list[str] = []
    lenders: list[str] = []


class Fix(Result):
    text: str
    #: What the trial came to: the pod's node, the pods evicted, and how many other waiting pods started.
    node: str
    evicts: list[str]
    also_starts: int
    edits: list[dict[str, object]]
    #: The pods that had already been evicted from its nodes, for other pods.
    counts_on: list[str] = []
    quota: QuotaUse | None = None


class NodeScore(Result):
    node: str
    total: int
    #: Weighted.
    plugins: dict[str, int]


class ExpectedStart(Result):
    text: str
    #: From now; None if it cannot be known.
    seconds: float | None = None
    #: The same as a time, for a live cluster.
    time: datetime | None = None
    #: Room is being kept for the pod or its gang.
    reserved: bool = False


class Eviction(Result):
    """The victims of one plan that have one gang, or else one controller."""

    time: datetime | None
    namespace: str
    cause: str
    asker: str
    asker_queue: str | None
    queue: str | None
    count: int
    #: Each one's node, by name; of very many, only some.
    pods: dict[str, str]
    #: As KIND/NAME.
    owners: list[str]
    text: str


class Explanation(Result):
    namespace: str
    name: str
    cause: str
    summary: str
    #: Where the pod is, or would go.
    node: str | None = None
    #: What the pod's own scheduler last wrote into its status.
    scheduler_message: str | None = None
    #: In a gang, the member that the funnel and the misses are about, once the others are placed.
    member: str | None = None
    nodes: int = 0
    funnel: list[Stage] = []
    nearest: list[NearMiss] = []
    preemption: str | None = None
    fixes: list[Fix] = []
    #: The search for fixes ran into its limit.
    cut_short: bool = False
    scores: list[NodeScore] = []
    #: For a waiting pod, with backfill.
    expected_start: ExpectedStart | None = None
    #: For a pod that would start as it is, what that takes, as in a Fix.
    evicts: list[str] = []
    counts_on: list[str] = []
    quota: QuotaUse | None = None
    #: Of this pod, or of others that its controller made; the latest first.
    evictions: list[Eviction] = []
    warnings: list[str] = []
    #: Where no autoscaler will add a node although the pod is marked for one, or nodes have been asked for.
    autoscalers: str | None = None


class Group(Result):
    """Pods that wait for one cause."""

    cause: str
    headline: str
    #: The first pod's whole sentence.
    example: str
    #: As namespace/name.
    pods: list[str]
