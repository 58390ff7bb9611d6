"""Plays a recording's nodes, claims, gangs and other objects into a replay.

They come and change when they really did. But a replay's pods run at other times, so an object goes only once
no pod there needs it, and what the real scheduler wrote to a claim gives way to what the replay's has.
"""

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from berth.dialects.dialect import Foreign
from berth.dialects.finished import FinishedMember
from berth.dialects.inferred.parents import Parent
from berth.model import api
from berth.model.base import ApiObject, Metadata
from berth.model.claims import claims_of
from berth.model.devices import ClaimStatus, ResourceClaim, ResourceSlice
from berth.model.storage import PersistentVolume, PersistentVolumeClaim, Phase
from berth.simulate.observer import Observer
from berth.simulate.simulation import Simulation
from berth.state.inventory import SHARED

#: A namespace, and the name of anything in it.
_Name = tuple[str, str]
# Seconds for which a gang with no pod counts its finished ones, unless it is deleted sooner.
_FINISHED_COUNT_FOR = 3600


class Scenery:
    def __init__(
        self,
        simulation: Simulation,
        observer: Observer,
        aliases: Mapping[str, str],
        is_as_recorded: Callable[[str], bool],
        admit: Callable[[ApiObject], None],
    ) -> None:
        """Pods that were there at the start have `aliases` for their UIDs, as a simulation's input does."""
        self._simulation, self._observer, self._admit = simulation, observer, admit
        self._aliases = aliases
        self._is_as_recorded = is_as_recorded
        self._names_of: dict[str, set[_Name]] = {}
        self._needed: Counter[_Name] = Counter()
        #: What has really gone, under the name by which it is still needed.
        self._overdue: dict[_Name, dict[tuple[type[ApiObject], str], None]] = defaultdict(dict)
        #: By gang, the latest last: when its last member finished, and the UIDs of all that have.
        self._finished: OrderedDict[_Name, tuple[float, list[str]]] = OrderedDict()
        self._leaving_nodes: set[str] = set()
        self._changed_nodes: set[str] = set()

    def renamed(self, metadata: Metadata, uid: str) -> Metadata:
        """Names serve as UIDs, but for pods, of which a replay may have two of one name."""
        owners = [
            replace(
                each, uid=self.alias(each.uid) if each.kind == "Pod" else f"{metadata.namespace}/{each.name}"
            )
            for each in metadata.owner_references
        ]
        return replace(metadata, uid=uid, owner_references=tuple(owners))

    def alias(self, uid: str) -> str:
        return self._aliases.get(uid, uid)

    def put(self, given: ApiObject) -> None:
        given = replace(given, metadata=self.renamed(given.metadata, given.key))
        self._overdue.get(_name_of(given), {}).pop((type(given), given.key), None)
        self._note_nodes(given)
        if isinstance(given, ResourceClaim):
            self._put_claim(given)
        elif not isinstance(given, PersistentVolumeClaim) or self._may_replace(given):
            self._leaving_nodes.discard(given.key if isinstance(given, api.Node) else "")
            self._admit(self._without_progress(given))

    def remove(self, kind: type[ApiObject], key: str) -> None:
        if (held := self._simulation.all(kind).get(key)) is None:
            return
        if isinstance(held, api.Node) and self._simulation.cluster.nodes.by_name[key].pods:
            # Its pods really ran elsewhere, and for as long as the recording says.
            self._leaving_nodes.add(key)
            self._simulation.store(replace(held, spec=replace(held.spec, unschedulable=True)))
        elif (name := _name_of(held)) in self._needed:
            self._overdue[name][kind, key] = None
        else:
            self._delete(held)

    def pod_came(self, pod: api.Pod) -> None:
        """Or changed. It is taken to need whatever it names in any way."""
        metadata, claims = pod.metadata, claims_of(pod)
        mentioned = (
            *metadata.labels.values(),
            *metadata.annotations.values(),
            *[each.name for each in metadata.owner_references],
            *[each.name for each in claims.volumes + claims.devices],
            pod.spec.workload_ref.name if pod.spec.workload_ref else "",
            pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else "",
        )
        known = self._names_of.setdefault(pod.key, set())
        new = {(metadata.namespace, name) for name in ("", *mentioned)} - known
        known |= new
        self._needed.update(new)

    def pod_left(self, uid: str, gang: str) -> None:
        names = self._names_of.pop(uid, set())
        if uid in self._simulation.all(FinishedMember):
            namespace, *words = re.split("[/:]", gang)
            name = next(
                (each for word in reversed(words) if (each := (namespace, word)) in names), ("", gang)
            )
            members = self._finished.pop(name, (0, []))[1]
            members.append(uid)
            self._finished[name] = self._simulation.now, members
        for claim in list(self._simulation.cluster.devices.extended.on(uid)):
            self._simulation.delete(ResourceClaim, claim.key)
        for name in sorted(names):
            self._needed[name] -= 1
            if not self._needed[name]:
                del self._needed[name]
                for kind, key in self._overdue.pop(name, ()):
                    self.remove(kind, key)

    def end_instant(self) -> None:
        hosts = self._simulation.cluster.nodes.by_name
        for name in sorted(each for each in self._leaving_nodes if not hosts[each].pods):
            self._leaving_nodes.remove(name)
            self.remove(api.Node, name)
        while self._finished:
            gang, (last, members) = next(iter(self._finished.items()))
            if last + _FINISHED_COUNT_FOR > self._simulation.now:
                break
            if gang in self._needed:
                del self._finished[gang]
                self._finished[gang] = self._simulation.now, members
            else:
                self._forget_finished(gang)
        if self._changed_nodes:
            self._observer.survey(sorted(self._changed_nodes))
            self._changed_nodes.clear()

    def _delete(self, held: ApiObject) -> None:
        self._note_nodes(held)
        self._simulation.delete(type(held), held.key)
        if isinstance(held, PersistentVolumeClaim):
            self._give_back(held)
        elif isinstance(held, Foreign):
            self._forget_finished(_name_of(held))

    def _forget_finished(self, gang: _Name) -> None:
        for uid in self._finished.pop(gang, (0, []))[1]:
            self._simulation.delete(FinishedMember, uid)

    def _without_progress(self, given: ApiObject) -> ApiObject:
        """A job's first status says when it started. Later ones count pods that may still wait here."""
        held = self._simulation.all(type(given)).get(given.key) if isinstance(given, Parent) else None
        if held is None or held.metadata.creation_timestamp != given.metadata.creation_timestamp:
            return given
        status = getattr(held, "status", None)
        return given if status == getattr(type(held)(), "status", None) else replace(given, status=status)

    def _note_nodes(self, given: ApiObject) -> None:
        if isinstance(given, api.Node):
            self._changed_nodes.add(given.key)
        elif isinstance(given, ResourceSlice):
            for each in filter(None, (given, self._simulation.all(ResourceSlice).get(given.key))):
                self._changed_nodes |= {
                    each.spec.node_name or SHARED,
                    *[e.node_name for e in each.spec.devices],
                }

    def _put_claim(self, claim: ResourceClaim) -> None:
        consumers = tuple([replace(each, uid=self.alias(each.uid)) for each in claim.status.reserved_for])
        held = self._simulation.all(ResourceClaim).get(claim.key)
        if any(self._is_as_recorded(each.uid) for each in consumers):
            status = replace(claim.status, reserved_for=consumers)
        elif claim.extended_for:
            return
        elif held and any(each.uid in self._names_of for each in held.status.reserved_for):
            status = held.status
        else:
            status = ClaimStatus()
        self._simulation.store(replace(claim, status=status))
        for each in status.reserved_for:
            self._observer.measure(each.uid)

    def _may_replace(self, claim: PersistentVolumeClaim) -> bool:
        """A claim that the replay has bound stays so until the real binding, whose volume it then has."""
        held = self._simulation.all(PersistentVolumeClaim).get(claim.key)
        if held is None or not held.is_bound or held.spec.volume_name == claim.spec.volume_name:
            return True
        is_new = held.metadata.creation_timestamp != claim.metadata.creation_timestamp
        if claim.is_bound or is_new:
            self._give_back(held)
        return claim.is_bound or is_new

    def _give_back(self, claim: PersistentVolumeClaim) -> None:
        """The claim's volume, if it was the replay that bound it."""
        volume = self._simulation.all(PersistentVolume).get(claim.spec.volume_name)
        # The references of recorded volumes have lost their UIDs.
        if not (volume and volume.spec.claim_ref and volume.spec.claim_ref.uid == claim.key):
            return
        if volume.metadata.creation_timestamp:
            free = replace(volume, spec=replace(volume.spec, claim_ref=None), status=Phase("Available"))
            self._simulation.store(free)
        else:
            self._simulation.delete(PersistentVolume, volume.key)


def _name_of(given: ApiObject) -> _Name:
    """By which a pod would need it."""
    if isinstance(given, PersistentVolume) and given.spec.claim_ref:
        return given.spec.claim_ref.namespace, given.spec.claim_ref.name
    return (
        (given.key, "")
        if isinstance(given, api.Namespace)
        else (given.metadata.namespace, given.metadata.name)
    )
