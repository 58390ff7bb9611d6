"""The ledger of volumes: which exist, and which are spoken for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from berth.model.base import ApiObject
from berth.model.storage import (
    SELECTED_NODE,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from berth.state.steps import BindVolume, SelectNode

T = TypeVar("T")


class Shelves(Generic[T]):
    """Items by key, each on a named shelf."""

    def __init__(self) -> None:
        self.shelves: dict[str, dict[str, T]] = {}
        self._shelf_of: dict[str, str] = {}

    def on(self, shelf: str) -> Iterable[T]:
        return self.shelves.get(shelf, {}).values()

    def put(self, key: str, shelf: str, item: T) -> None:
        self.remove(key)
        self._shelf_of[key] = shelf
        self.shelves.setdefault(shelf, {})[key] = item

    def remove(self, key: str) -> None:
        shelf = self._shelf_of.pop(key, None)
        if shelf is not None:
            del self.shelves[shelf][key]
            if not self.shelves[shelf]:
                del self.shelves[shelf]


class Storage:
    KINDS = (
        PersistentVolumeClaim,
        PersistentVolume,
        StorageClass,
        CSINode,
        CSIDriver,
        CSIStorageCapacity,
        VolumeAttachment,
    )

    def __init__(self) -> None:
        self.claims: dict[str, PersistentVolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.csi_nodes: dict[str, CSINode] = {}
        self.drivers: dict[str, CSIDriver] = {}
        #: By class.
        self.capacities: Shelves[CSIStorageCapacity] = Shelves()
        #: By node.
        self.attachments: Shelves[VolumeAttachment] = Shelves()
        self.objects: dict[type[ApiObject], dict[str, ApiObject]] = defaultdict(dict)
        self._unclaimed: Shelves[PersistentVolume] = Shelves()
        self._by_claim: Shelves[PersistentVolume] = Shelves()
        self._assumed_volumes: dict[str, int] = {}
        self._assumed: dict[str, list[BindVolume | SelectNode]] = {}

    def update(self, changed: ApiObject) -> None:
        _check_sizes(changed)
        key = changed.key
        self.delete(type(changed), key)
        self.objects[type(changed)][key] = changed
        match changed:
            case PersistentVolumeClaim():
                self.claims[key] = changed
            case PersistentVolume():
                self.volumes[key] = changed
                if changed.spec.claim_ref:
                    self._by_claim.put(key, changed.spec.claim_ref.key, changed)
                else:
                    self._unclaimed.put(key, changed.class_name, changed)
            case StorageClass():
                self.classes[key] = changed
            case CSINode():
                self.csi_nodes[key] = changed
            case CSIDriver():
                self.drivers[key] = changed
            case CSIStorageCapacity():
                self.capacities.put(key, changed.storage_class_name, changed)
            case VolumeAttachment():
                self.attachments.put(key, changed.spec.node_name, changed)

    def delete(self, kind: type[ApiObject], key: str) -> None:
        match self.objects[kind].pop(key, None):
            case PersistentVolumeClaim():
                del self.claims[key]
            case PersistentVolume():
                del self.volumes[key]
                self._by_claim.remove(key)
                self._unclaimed.remove(key)
            case StorageClass():
                del self.classes[key]
            case CSINode():
                del self.csi_nodes[key]
            case CSIDriver():
                del self.drivers[key]
            case CSIStorageCapacity():
                self.capacities.remove(key)
            case VolumeAttachment():
                self.attachments.remove(key)

    def assume(self, step: BindVolume | SelectNode, sign: int) -> None:
        assumed = self._assumed.setdefault(step.claim.key, [])
        if sign > 0:
            assumed.append(step)
        else:
            assumed.remove(step)
        if not assumed:
            del self._assumed[step.claim.key]
        if isinstance(step, BindVolume):
            name = step.volume.key
            self._assumed_volumes[name] = self._assumed_volumes.get(name, 0) + sign
            if not self._assumed_volumes[name]:
                del self._assumed_volumes[name]

    def selected_node(self, claim: PersistentVolumeClaim) -> str:
        assumed = (each.node for each in self._assumed_for(claim) if isinstance(each, SelectNode))
        return claim.metadata.annotations.get(SELECTED_NODE) or next(assumed, "")

    def promised_to(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """The volumes that name this claim, or are about to."""
        naming = [
            each
            for each in self._by_claim.on(claim.key)
            if each.spec.claim_ref and each.spec.claim_ref.names(claim)
        ]
        return (
            naming or [each.volume for each in self._assumed_for(claim) if isinstance(each, BindVolume)][:1]
        )

    def available(self, class_name: str) -> Iterator[PersistentVolume]:
        for volume in self._unclaimed.on(class_name):
            if volume.status.phase == "Available" and volume.key not in self._assumed_volumes:
                yield volume

    def _assumed_for(self, claim: PersistentVolumeClaim) -> list[BindVolume | SelectNode]:
        return [
            each for each in self._assumed.get(claim.key, ()) if each.claim.metadata.uid == claim.metadata.uid
        ]


def _check_sizes(changed: ApiObject) -> int:
    """Raises InputError now, so that one bad object cannot fail every pod that looks at it later."""
    if isinstance(changed, PersistentVolume | PersistentVolumeClaim):
        return changed.size
    return changed.largest if isinstance(changed, CSIStorageCapacity) else 0
