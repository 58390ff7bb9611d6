"""Everything that the dashboard shows of a cluster at one moment, but for single pods' explanations."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from operator import attrgetter

from berth.engine.inspect import GangView
from berth.explain.explainer import Explainer
from berth.model import api
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY
from berth.quota.survey import survey
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Outcome, Simulation
from berth.web.dashboard import nodes
from berth.web.dashboard.finished import FinishedPod
from berth.web.dashboard.rows import (
    CauseRow,
    EvictionRow,
    GangRow,
    Meter,
    PodRow,
    QueueRow,
    UnitRow,
    UsageRow,
)

RUNNING, WAITING = "Running", "Waiting"
_STATUSES = {"scheduled": RUNNING, "finished": "Succeeded"}


class Picture:
    """A live cluster is shown as it stands, and manifests as they would be once scheduled."""

    def __init__(self, explainer: Explainer, manifests: Manifests) -> None:
        simulation, view = explainer.simulation, explainer.simulation.view
        self.is_live, self.caveats = explainer.is_live, explainer.caveats
        turns: dict[str, int] = {}
        simulation.on_try = lambda uid: turns.setdefault(uid, len(turns))
        if not self.is_live:
            explainer.schedule()
        standing = nodes.node_rows(view)
        states = survey(simulation.ledger, view.line(), simulation.history_until) if simulation.ledger else []
        self.pods = {key: _pod_row(simulation, each) for key, each in simulation.outcomes.items()}
        #: The pods that have not finished.
        self.explicable = frozenset(self.pods)
        self.broken = dict(_broken(simulation))
        # The rest shows only once the scheduler has had its turn.
        groups, starts = explainer.groups(), explainer.starts.by_pod()
        self.has_starts = starts is not None
        for group in groups:
            for key in group.pods:
                self.pods[key].cause, self.pods[key].start = group.headline, (starts or {}).get(key, math.inf)
        self.causes = [CauseRow(each.headline, each.example, len(each.pods)) for each in groups]
        self.nodes = {each.name: nodes.with_holds(each, view) for each in standing}
        self.rack_labels = nodes.grouping_labels(standing)
        self.meters = _sums(meter for node in standing for meter in node.meters.values())
        self.units = _units(simulation, [each for each in self.pods.values() if each.cause], turns)
        self.gangs = {gang.key: self._gang_row(gang) for gang in sorted(view.gangs(), key=attrgetter("key"))}
        self.users = _usage(self.pods.values(), attrgetter("user"))
        self.applications = _usage(self.pods.values(), attrgetter("application"))
        gpus: Counter[str] = Counter()
        for user in self.users:
            gpus.update(dict.fromkeys(_lineage(user.queue), user.gpus))
        self.queues = {each.path: QueueRow(each.path, each, gpus[each.path]) for each in states}
        self.has_shares = any(each.share.due or each.share.gpu_hours for each in states)
        self.user_shares = {(each.path, user.name): user.share for each in states for user in each.users}
        self.evictions = [EvictionRow.of(each) for each in explainer.history.evictions]
        self.pods = {each.name: each for each in _finished(manifests)} | self.pods
        self.statuses = Counter(each.status for each in self.pods.values())
        self.namespaces = sorted({key.partition("/")[0] for key in (*self.pods, *self.gangs)})

    def _gang_row(self, gang: GangView) -> GangRow:
        members = [self.pods[uid] for uid in gang.members if uid in self.pods]
        waiting = [each for each in members if each.status == WAITING]
        defined = _created(gang.definition.metadata.creation_timestamp) if gang.definition else math.inf
        cause = waiting[0].cause if waiting else ""
        if not members and gang.not_ready and not gang.has_finished_members:
            cause = f"It has no pods: {gang.not_ready.why}"
        return GangRow(
            name=gang.key,
            namespace=gang.key.partition("/")[0],
            queue=members[0].queue if members else "",
            minimum=gang.spec.size if gang.spec else 0,
            placed=sum(each.status == RUNNING for each in members),
            waiting=len(waiting),
            gpus=sum(each.gpus for each in members),
            priority=min((each.priority for each in members), default=0),
            created=min([defined, *[each.created for each in members]]),
            cause=cause,
            breakage=self.broken.get(gang.key, ""),
            pod=waiting[0].name if waiting else "",
        )


def _pod_row(simulation: Simulation, outcome: Outcome) -> PodRow:
    key, view = outcome.pod.key, simulation.view
    host, waiting = simulation.cluster.placed.get(key), view.waiting(key)
    pod = host.pods[key] if host else waiting.pod if waiting else Pod.of(outcome.pod)
    app = simulation.ledger.application_of.get(key) if simulation.ledger else None
    return PodRow(
        name=key,
        namespace=pod.namespace,
        status=_STATUSES.get(outcome.status, outcome.status.capitalize()),
        node=outcome.node or "",
        created=pod.created,
        priority=pod.shape.priority,
        gang=pod.shape.gang,
        queue=app.queue.path if app else "",
        user=app.submission.user if app else "",
        application=app.name if app else "",
        gpus=view.gpus_of(pod),
        cpu=pod.shape.requests.amount(CPU),
        memory=pod.shape.requests.amount(MEMORY),
    )


def _broken(simulation: Simulation) -> Iterator[tuple[str, str]]:
    """Each gang that runs below its minimum, with a sentence."""
    cluster = simulation.cluster
    for key in sorted(cluster.gangs.placed):
        if found := cluster.gangs.breakage(cluster, key):
            yield key, f"It is broken: {found.sentence(sum(map(simulation.view.gpus_of, found.idle)))}"


def _finished(manifests: Manifests) -> Iterator[PodRow]:
    pods: list[FinishedPod | api.Pod] = [*manifests.of(FinishedPod)]
    pods += [each for each in manifests.of(api.Pod) if each.status.finished]
    for pod in pods:
        metadata = pod.metadata
        created = _created(metadata.creation_timestamp)
        yield PodRow(metadata.key, metadata.namespace, pod.status.phase, pod.spec.node_name, created)


def _created(time: datetime | None) -> float:
    return time.timestamp() if time else math.inf


def _units(simulation: Simulation, waiting: Sequence[PodRow], turns: Mapping[str, int]) -> list[UnitRow]:
    """In the order in which the scheduler has just tried them."""
    by_unit: dict[tuple[bool, str], list[PodRow]] = defaultdict(list)
    for pod in waiting:
        by_unit[bool(pod.gang), pod.gang or pod.name].append(pod)
    holds = simulation.cluster.holds

    def is_reserved(pods: list[PodRow]) -> bool:
        return any(each.name in holds for each in pods)

    def turn(pods: list[PodRow]) -> float:
        return min(turns.get(each.name, math.inf) for each in pods)

    ordered = sorted(by_unit.items(), key=lambda each: (not is_reserved(each[1]), turn(each[1])))
    return [
        UnitRow(
            turn=position if turn(pods) < math.inf else math.inf,
            name=name,
            is_gang=is_gang,
            namespace=pods[0].namespace,
            queue=pods[0].queue,
            user=pods[0].user,
            pods=len(pods),
            gpus=sum(each.gpus for each in pods),
            priority=min(each.priority for each in pods),
            created=min(each.created for each in pods),
            cause=pods[0].cause,
            start=min(each.start for each in pods),
            is_reserved=is_reserved(pods),
        )
        for position, ((is_gang, name), pods) in enumerate(ordered, 1)
    ]


def _usage(pods: Iterable[PodRow], name_of: Callable[[PodRow], str]) -> list[UsageRow]:
    """The largest first."""
    by_name: dict[tuple[str, str], list[PodRow]] = defaultdict(list)
    for pod in pods:
        if pod.queue and (name := name_of(pod)):
            by_name[name, pod.queue].append(pod)
    rows = []
    for (name, queue), some in by_name.items():
        running = [each for each in some if each.status == RUNNING]
        gpus, cpu, memory = (sum(map(attrgetter(field), running)) for field in ("gpus", "cpu", "memory"))
        waiting = sum(each.status == WAITING for each in some)
        rows.append(UsageRow(name, queue, len(running), waiting, gpus, cpu, memory))
    return sorted(rows, key=lambda each: (-each.gpus, -each.cpu, each.name))


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(".")[0]


def _sums(meters: Iterable[Meter]) -> dict[str, Meter]:
    sums: dict[str, Meter] = {}
    for each in meters:
        before = sums.get(each.resource) or Meter(each.resource, 0, 0)
        sums[each.resource] = Meter(each.resource, before.used + each.used, before.total + each.total)
    return dict(sorted(sums.items(), key=lambda each: ("/" in each[0], each[0])))
