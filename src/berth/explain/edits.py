"""Changes to a cluster. The same edit is tried on a simulation and shown to the user."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, Metadata
from berth.model.devices import ResourceSlice
from berth.model.kinds import Kind
from berth.model.queues import Bounds, Holder
from berth.model.storage import CSINode, PersistentVolume, PersistentVolumeClaim, Phase
from berth.quota.amounts import shown
from berth.simulate.kinds import CLUSTER_KINDS
from berth.simulate.nodes import copies
from berth.simulate.simulation import Simulation
from berth.simulate.volumes import admit_volume

T = TypeVar("T", bound=ApiObject)

Path = tuple[str | int, ...]
#: The last part of a path that adds to a list.
END = "-"

_KIND_OF: dict[type[ApiObject], Kind] = {each.type: each for each in CLUSTER_KINDS}


@dataclass(frozen=True)
class Operation:
    """On an object's JSON."""

    path: Path
    #: None removes what is there.
    value: object = None


class Edit(ABC):
    @abstractmethod
    def apply(self, simulation: Simulation) -> None: ...

    @abstractmethod
    def as_object(self) -> dict[str, object]: ...


@dataclass(frozen=True)
class Patch(Edit):
    target: ApiObject
    operations: Sequence[Operation]
    #: The API server will not change these fields, so the object must be made again.
    recreates: bool = False

    def apply(self, simulation: Simulation) -> None:
        kind, key = type(self.target), self.target.key
        if isinstance(self.target, api.Pod):
            pod = self._patched(simulation.outcomes[key].pod)[0]
            simulation.delete(kind, key)
            simulation.store(pod)
            return
        before, volumes = simulation.all(kind)[key], simulation.all(PersistentVolume)
        if isinstance(before, PersistentVolumeClaim) and (volume := volumes.get(before.spec.volume_name)):
            simulation.store(admit_volume(replace(volume, status=Phase("Released"))))
        _put(simulation, self._patched(before)[0])

    def as_object(self) -> dict[str, object]:
        action = "recreate" if self.recreates else "patch"
        return _addressed(action, self.target) | {"patch": self._patched(self.target)[1]}

    def _patched(self, given: T) -> tuple[T, list[dict[str, object]]]:
        document = msgspec.json.decode(msgspec.json.encode(given))
        performed = [_perform(each, document) for each in self.operations]
        return msgspec.convert(document, type(given)), performed


@dataclass(frozen=True)
class Create(Edit):
    made: ApiObject

    def apply(self, simulation: Simulation) -> None:
        metadata = self.made.metadata
        _put(simulation, replace(self.made, metadata=replace(metadata, uid=metadata.key)))

    def as_object(self) -> dict[str, object]:
        kind = _KIND_OF[type(self.made)]
        manifest = {"apiVersion": kind.api_version, "kind": kind.name, **msgspec.to_builtins(self.made)}
        return _addressed("create", self.made) | {"object": manifest}


@dataclass(frozen=True)
class Delete(Edit):
    pod: api.Pod

    def apply(self, simulation: Simulation) -> None:
        simulation.end(self.pod.key, "deleted")

    def as_object(self) -> dict[str, object]:
        return _addressed("delete", self.pod)


@dataclass(frozen=True)
class AddNodes(Edit):
    like: str
    count: int

    def apply(self, simulation: Simulation) -> None:
        nodes, host = simulation.all(api.Node), simulation.cluster.nodes.by_name[self.like]
        pods = [each.pod for uid in host.pods if (each := simulation.outcomes.get(uid))]
        others = (*simulation.all(ResourceSlice).values(), *simulation.all(CSINode).values(), *pods)
        for made in copies(nodes[self.like], self.count, others, nodes):
            simulation.store(made)

    def as_object(self) -> dict[str, object]:
        return {"action": "addNodes", "like": self.like, "count": self.count}


@dataclass(frozen=True)
class RaiseLimit(Edit):
    queue: str
    #: Whose limit within the queue it is, if not the queue's own.
    holder: Holder | None
    #: Empty for the limit on applications.
    resource: str
    limit: int

    def apply(self, simulation: Simulation) -> None:
        assert simulation.ledger
        config = simulation.ledger.tree.config
        spec = config.queues[self.queue]
        match self.holder:
            case None:
                spec = dataclasses.replace(spec, bounds=self.raised(spec.bounds))
            case "user", name:
                limits = spec.user_limits | {name: self.raised(spec.user_limits[name])}
                spec = dataclasses.replace(spec, user_limits=limits)
            case _, name:
                limits = spec.group_limits | {name: self.raised(spec.group_limits[name])}
                spec = dataclasses.replace(spec, group_limits=limits)
        simulation.configure(dataclasses.replace(config, queues=config.queues | {self.queue: spec}))

    def raised(self, bounds: Bounds) -> Bounds:
        if not self.resource:
            return replace(bounds, max_applications=self.limit)
        return replace(bounds, max=tuple(sorted((dict(bounds.max) | {self.resource: self.limit}).items())))

    def as_object(self) -> dict[str, object]:
        limit: dict[str, object] = {"maxApplications": self.limit}
        if self.resource:
            limit = {"max": {self.resource: shown(self.resource, self.limit)}}
        return {"action": "raiseLimit", "queue": self.queue, **dict(filter(None, [self.holder])), **limit}


def named(name: str, namespace: str = "") -> Metadata:
    return Metadata(name=name, namespace=namespace)


def _put(simulation: Simulation, given: ApiObject) -> None:
    """With what the volume controllers would then do."""
    if isinstance(given, PersistentVolumeClaim):
        simulation.claims.volumes.create(given)
    elif isinstance(given, PersistentVolume) and given.spec.claim_ref:
        simulation.store(admit_volume(given))
        _put(simulation, simulation.all(PersistentVolumeClaim)[given.spec.claim_ref.key])
    else:
        simulation.store(given)


def _addressed(action: str, target: ApiObject) -> dict[str, object]:
    kind, metadata = _KIND_OF[type(target)], target.metadata
    return {
        "action": action,
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "namespace": metadata.namespace or None,
        "name": metadata.name,
    }


def _perform(operation: Operation, document: Any) -> dict[str, object]:
    """Changes the document, and returns the change as JSON Patch, which cannot add to a missing parent."""
    path, value = operation.path, msgspec.to_builtins(operation.value)
    while value is not None and not _has(document, path[:-1]):
        path, value = path[:-1], [value] if path[-1] == END else {path[-1]: value}
    parent = reduce(getitem, path[:-1], document)
    pointer = "".join(f"/{str(part).replace('~', '~0').replace('/', '~1')}" for part in path)
    if value is None:
        del parent[path[-1]]
        return {"op": "remove", "path": pointer}
    if path[-1] == END:
        parent.append(value)
    else:
        parent[path[-1]] = value
    # A copy, since a later operation may add to what this one put in the document.
    return {"op": "add", "path": pointer, "value": msgspec.to_builtins(value)}


def _has(document: Any, path: Path) -> bool:
    try:
        reduce(getitem, path, document)
    except KeyError:
        return False
    return True
