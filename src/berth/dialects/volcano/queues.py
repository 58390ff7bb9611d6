"""Volcano's Queues as the quota tree."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from berth.dialects.dialect import Reading
from berth.dialects.queue_objects import (
    BY_PATH,
    OPEN_TO_ALL,
    Destination,
    QueueObjects,
    in_order,
    queue_name,
    with_zeros,
)
from berth.dialects.store import Store
from berth.dialects.volcano.groups import QUEUE_NAME, group_key
from berth.dialects.volcano.objects import DEFAULT_QUEUE, QUEUES, ROOT_QUEUE, Queue
from berth.engine.changes import Change
from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata
from berth.model.queues import MAX_QUEUE_DEPTH, ROOT, Bounds, Policy, QueueConfig, QueueSpec
from berth.model.resources import amounts_of


def lineage(queues: Mapping[str, Queue], name: str) -> list[str]:
    """From a queue up to the root. Raises InputError if its parents do not lead there."""
    found = [name]
    while found[-1] != ROOT_QUEUE:
        if (queue := queues.get(found[-1])) is None:
            raise InputError(f"Volcano's queue {found[-1]} does not exist")
        found.append(queue.spec.parent or ROOT_QUEUE)
        if len(found) > MAX_QUEUE_DEPTH:
            raise InputError(f"Volcano's queue {name} has a cycle of parents, or more than {MAX_QUEUE_DEPTH}")
    return found


class QueueTree:
    def __init__(self, given: Mapping[str, Queue], cluster: Mapping[str, int]) -> None:
        """`cluster` is what the nodes have in all of each guaranteed resource."""
        #: By the queue's own name.
        self.destinations: dict[str, Destination] = {}
        self._queues = {name: Queue(Metadata(name=name)) for name in (ROOT_QUEUE, DEFAULT_QUEUE)} | dict(
            given
        )
        self._children: dict[str, list[Queue]] = {}
        self._specs: dict[str, QueueSpec] = {}
        self._no_effect: list[str] = []
        for name, queue in sorted(self._queues.items()):
            try:
                lineage(self._queues, name)
            except InputError as error:
                self.destinations[name] = Destination(ROOT, str(error))
                self._no_effect.append(f"Queue {name} ({error})")
            else:
                if name != ROOT_QUEUE:
                    self._children.setdefault(queue.spec.parent or ROOT_QUEUE, []).append(queue)
        self._add(self._queues[ROOT_QUEUE], ROOT, {}, cluster, "")
        self.config = QueueConfig(self._specs, BY_PATH, no_effect=tuple(self._no_effect))

    def _add(
        self, queue: Queue, path: str, left: Mapping[str, int], above: Mapping[str, int], refusal: str
    ) -> None:
        """`left` is what its siblings' guarantees leave it, and `above` the most that its parent can have."""
        name, children = queue.metadata.name, self._children.get(queue.metadata.name, [])
        try:
            queue.check()
        except InputError as error:
            queue, refusal = Queue(queue.metadata), f"Volcano's queue {name}: {error}"
        spec, state = queue.spec, queue.status.state
        if state not in ("", "Open"):
            refusal = f"Volcano's queue {name} is {state}"
        self._no_effect += [f"Queue {name}: {field}" for field, is_set in spec.idle_fields.items() if is_set]
        most = _merged(min, with_zeros(spec.capability or {}), left)
        own = _merged(max, amounts_of(spec.deserved or {}), _kept(queue))
        guaranteed = {resource: min(amount, most.get(resource, amount)) for resource, amount in own.items()}
        is_root = path == ROOT
        self._specs[path] = QueueSpec(
            not (children or is_root),
            Bounds(() if is_root else in_order(guaranteed), in_order(most)),
            Policy() if is_root else _policy(queue),
            submitters=OPEN_TO_ALL,
        )
        no_leaf = f"Volcano's queue {name} has children, and only leaves take pods" if children else ""
        self.destinations[name] = Destination(path, refusal or no_leaf)
        room, kept = _merged(min, above, most), Counter[str]()
        for child in children:
            kept.update(_kept(child))
        for child in children:
            others = kept - Counter(_kept(child))
            shares = {each: max(room[each] - amount, 0) for each, amount in others.items() if each in room}
            shares = _merged(max, shares, {each: n for each, n in _kept(child).items() if each in shares})
            self._add(child, f"{path}.{queue_name(child.metadata.name)}", shares, room, refusal)


def _kept(queue: Queue) -> dict[str, int]:
    """What others may not use, even while it is idle."""
    try:
        return amounts_of(queue.spec.guarantee.resource or {})
    except InputError:
        return {}


def _merged(
    pick: Callable[[int, int], int], one: Mapping[str, int], other: Mapping[str, int]
) -> dict[str, int]:
    return {**one, **other} | {name: pick(one[name], other[name]) for name in one.keys() & other.keys()}


def _policy(queue: Queue) -> Policy:
    """Between queues, only their own priorities count."""
    return Policy(
        priority_offset=queue.spec.priority,
        priority_fence=True,
        never_victim=not queue.spec.reclaimable,
        reclaim_delay=0,
        reclaims_any_priority=True,
        weight=max(queue.spec.weight, 1),
    )


class VolcanoQueues(QueueObjects):
    kinds = (QUEUES,)
    overhears = (api.Node,)
    source = Queue
    #: What the tree was built from.
    _specs: Mapping[str, object] = {}
    _totals: Mapping[str, int] = {}

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        """Most changes are to the status of a node or a queue."""
        if isinstance(found, Queue) and self._specs.get(key) == (found.spec, found.status.state):
            return ()
        if kind is api.Node and self._cluster(self._totals) == self._totals:
            return ()
        return self.listed(kind)

    def build(self) -> tuple[QueueConfig, dict[str, Destination]]:
        queues = self.store.all(Queue)
        self._specs = {name: (each.spec, each.status.state) for name, each in queues.items()}
        self._totals = self._cluster({name for each in queues.values() for name in _kept(each)})
        # Nodes' totals say nothing of what devices serve.
        tree = QueueTree(queues, {name: total for name, total in self._totals.items() if total})
        return tree.config, tree.destinations

    def read(self, reading: Reading) -> None:
        """The pods that vc-scheduler has bound count too."""
        if reading.is_ours or (reading.pod.spec.node_name and group_key(reading.gang)):
            name = DEFAULT_QUEUE
            if reading.queue_mark == QUEUE_NAME:
                name, reading.foreign_queue = reading.foreign_queue, ""
            self.enrol(reading, destination_of(self.store, name))

    def _cluster(self, resources: Iterable[str]) -> dict[str, int]:
        table = self.view.cluster.nodes
        return {name: int(table.resource(name).capacity[table.present].sum()) for name in resources}


def destination_of(store: Store, name: str) -> Destination:
    if found := store.get(Destination, name):
        return found
    why = store.why_unreadable(Queue)
    return Destination(
        ROOT, f"Volcano's queue {name} {f'cannot be read: {why}' if why else 'does not exist'}"
    )
