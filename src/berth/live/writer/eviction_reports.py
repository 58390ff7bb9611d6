"""Says who was evicted, for whom and why: in Events, in the log and in a metric."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
import prometheus_client as prometheus

from berth.engine.actions import Cause, Evict
from berth.engine.inspect import View, owner_of
from berth.live import logs
from berth.live.client.watches import Watcher
from berth.live.writer.events import EVICTED_PODS, MOVED, PREEMPTED, Recorder, Reference
from berth.live.writer.gang_status import definition_of
from berth.model.base import ApiObject
from berth.model.evictions import EvictionRecord
from berth.model.lifetime import MOVABLE
from berth.model.pod import Pod

# Rules can make a queue for every namespace. Further ones share one series.
_MAX_QUEUES, _OTHER_QUEUES = 200, "other"


@dataclass(frozen=True, slots=True)
class _Victim:
    node: str
    queue: str
    #: Its gang's definition and its controller, of which it may have either or neither.
    owners: tuple[Reference, ...]


@dataclass(slots=True)
class EvictionReport:
    """As things stood at the decision, since the core forgets a victim as soon as it has gone."""

    action: Evict
    asker: Pod | None
    asker_queue: str
    victims: dict[Pod, _Victim]
    #: Those that have been evicted so far, by their first owner.
    evicted: dict[Reference, list[Pod]] = field(default_factory=dict)


class EvictionReporter:
    def __init__(
        self,
        view: View,
        watchers: Mapping[type[ApiObject], Watcher],
        events: Recorder,
        registry: prometheus.CollectorRegistry,
    ) -> None:
        self._view = view
        self._watchers = watchers
        self._events = events
        self._queues: set[str] = set()
        about = "Pods that Berth has evicted, by their queue and the cause."
        self._count = prometheus.Counter("berth_evicted_pods", about, ["queue", "cause"], registry=registry)
        for cause in Cause:
            self._count.labels("", cause.value)

    def begin(self, action: Evict) -> EvictionReport:
        placed = self._view.cluster.placed
        groups = {
            key: definition_of(self._view, self._watchers, key)
            for key in {pod.shape.gang for pod in action.victims}
            if key
        }
        victims = {}
        for pod in action.victims:
            owners = tuple(filter(None, (groups.get(pod.shape.gang), _controller(pod))))
            victims[pod] = _Victim(placed[pod.uid].name, self._queue_of(pod), owners)
        asker = action.preemptor if action.cause.has_asker else None
        return EvictionReport(action, asker, self._queue_of(asker) if asker else "", victims)

    def evicted(self, report: EvictionReport, pod: Pod) -> None:
        action, victim = report.action, report.victims[pod]
        asker, is_move = report.asker, action.cause is Cause.MOVE
        logs.info(
            0, "Moved pod" if is_move else "Preempted pod",
            victim=pod.key, node=victim.node, queue=victim.queue, cause=action.cause.value,
            preemptor=asker.key if asker else "", preemptorQueue=report.asker_queue,
        )  # fmt: skip
        if len(self._queues) < _MAX_QUEUES or not victim.queue:
            self._queues.add(victim.queue)
        self._count.labels(
            victim.queue if victim.queue in self._queues else _OTHER_QUEUES, action.cause.value
        ).inc()
        if victim.owners:
            report.evicted.setdefault(victim.owners[0], []).append(pod)
        # A pod that has no owner has only its own Event to carry the record.
        record = "" if victim.owners else _encoded(_record(report, [pod]))
        if asker is None:
            note = f"Evicted {_record(report, [pod]).purpose}."
        elif is_move:
            note = (
                f"Evicted to make room for {owner_of(asker)}, as it is annotated {MOVABLE}."
                f" Room for its replacement is held on node {action.destinations[pod.uid]}."
            )
        else:
            note = f"Preempted by pod {asker.uid} on node {victim.node}"
        self._events.record(MOVED if is_move else PREEMPTED, pod, note, asker, eviction=record)

    def end(self, report: EvictionReport) -> None:
        for owner, pods in report.evicted.items():
            record = _record(report, pods)
            self._events.record(EVICTED_PODS, pods[0], record.note, report.asker, owner, _encoded(record))

    def _queue_of(self, pod: Pod) -> str:
        leaf = self._view.ledger.leaf_of(pod) if self._view.ledger else None
        return leaf.path if leaf else ""


def _controller(pod: Pod) -> Reference | None:
    owner = pod.shape.controller
    # An Event about a Node belongs in another namespace than its static pod's.
    if owner is None or owner.kind == "Node":
        return None
    return Reference(owner.api_version, owner.kind, pod.namespace, owner.name, owner.uid)


def _record(report: EvictionReport, pods: list[Pod]) -> EvictionRecord:
    victims, action = [report.victims[pod] for pod in pods], report.action
    return EvictionRecord.of(
        action.cause.value,
        owner_of(report.asker) if report.asker else "",
        {pod.name: report.victims[pod].node for pod in sorted(pods, key=lambda each: each.name)},
        tuple(dict.fromkeys(f"{each.kind}/{each.name}" for victim in victims for each in victim.owners)),
        (victims[0].queue, report.asker_queue),
    )


def _encoded(record: EvictionRecord) -> str:
    return msgspec.json.encode(record).decode()
