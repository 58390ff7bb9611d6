"""Puts manifests into a simulation, through admission and the controllers."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from berth.dialects.coscheduling import FinishedMember, PodGroup, gang_key
from berth.dialects.yunikorn.metadata import PriorityClass
from berth.engine.changes import Listed
from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata
from berth.model.devices import ResourceClaim
from berth.model.gangs import is_pause_pod
from berth.model.kinds import KIND_OF
from berth.model.lifetime import expected_runtime
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.simulate import budgets, objects
from berth.simulate.admission import Admission, admit_namespace, admit_node
from berth.simulate.claims import admit_claim
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.objects import DaemonSet, PodDisruptionBudget, Workload
from berth.simulate.simulation import Simulation
from berth.simulate.volumes import admit_volume
from berth.simulate.workloads import Controllers


class Loader:
    def __init__(self, manifests: Manifests, simulation: Simulation) -> None:
        #: What is wrong with each of a cluster's objects that had to be left out.
        self.skipped: list[str] = []
        self._manifests = manifests
        self._simulation = simulation
        self._admission = Admission(manifests)
        for name in sorted({each.object.metadata.namespace for each in manifests.all} - {""}):
            simulation.store(admit_namespace(api.Namespace(Metadata(name=name))))
        for manifest in manifests.all:
            if isinstance(manifest.object, api.Node):
                try:
                    simulation.store(admit_node(manifest.object))
                except InputError as error:
                    self._refuse(manifest, error)
        self.controllers = Controllers(manifests, self._admission, simulation.cluster)

    def load(self, take_pod: Callable[[api.Pod, Manifest], None] | None = None) -> None:
        """Everything but the nodes, which are there already. `take_pod` may put off a pod's `create`."""
        for kind, why in self._manifests.unreadable.items():
            if kind.type is PodGroup:
                self._simulation.apply(Listed(PodGroup, set(), why))
        for manifest in sorted(self._manifests.all, key=_loading_order):
            try:
                for made in self._admitted(manifest):
                    if take_pod and isinstance(made, api.Pod):
                        take_pod(made, manifest)
                    else:
                        self.create(made, manifest)
            except InputError as error:
                self._refuse(manifest, error)

    def create(self, made: ApiObject, source: Manifest) -> None:
        """A cluster has its own controllers, so a claim that it lacks or has left unbound stays so."""
        claims = self._simulation.claims
        if isinstance(made, api.Pod) and not source.stored:
            expected_runtime(made.metadata)
        if source.stored:
            self._simulation.store(made)
        elif isinstance(made, PersistentVolumeClaim):
            claims.volumes.create(made)
        else:
            self._simulation.store(claims.with_claims(made) if isinstance(made, api.Pod) else made)

    def _refuse(self, manifest: Manifest, error: InputError) -> None:
        if not manifest.stored:
            raise manifest.fault(str(error)) from None
        self.skipped.append(str(manifest.fault(str(error))))

    def _admitted(self, manifest: Manifest) -> Iterator[ApiObject]:
        match given := manifest.object:
            case api.Pod() if is_pause_pod(given):
                pass
            case api.Pod() if given.status.finished:
                if gang_key(given.metadata):
                    yield FinishedMember.of(given)
            case api.Pod() if manifest.stored:
                yield given
            case api.Pod():
                yield replace(given, spec=self._admission.admit(given.metadata, given.spec))
            case objects.PriorityClass():
                yield PriorityClass(given.metadata)
            case PodGroup() | FinishedMember():
                if isinstance(given, PodGroup) and not manifest.stored:
                    given.gang()
                yield given
            case Workload():
                yield from self.controllers.expand(given)
            case api.Namespace():
                yield admit_namespace(given)
            case PodDisruptionBudget():
                yield budgets.with_status(given, self._simulation.cluster)
            case PersistentVolume():
                yield admit_volume(given)
            case ResourceClaim():
                yield admit_claim(given)
            case _ if type(given) in KIND_OF and not isinstance(given, api.Node):
                yield given


def _loading_order(manifest: Manifest) -> int:
    """Claims bind to what exists, daemons reach a node before other pods, and budgets count all pods."""
    match manifest.object:
        case PersistentVolumeClaim(spec=spec):
            return 1 if spec.volume_name else 2
        case DaemonSet():
            return 3
        case api.Pod() | Workload():
            return 4
        case PodDisruptionBudget():
            return 5
    return 0
