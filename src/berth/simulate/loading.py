"""Puts manifests into a simulation, through admission and the controllers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from berth.dialects.dialect import Foreign
from berth.dialects.finished import FinishedMember
from berth.dialects.priorities import PriorityClass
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
from berth.simulate.controllers import Controllers
from berth.simulate.kinds import DIALECT_KINDS
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.objects import PodDisruptionBudget
from berth.simulate.simulation import Simulation
from berth.simulate.volumes import admit_volume
from berth.simulate.workloads.base import PodSet, Workload
from berth.simulate.workloads.builtin import DaemonSet

_DIALECT_TYPES = frozenset(each.type for each in DIALECT_KINDS)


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
        self._controllers = Controllers(manifests, self._admission, simulation)

    def load(self, take_pod: Callable[[api.Pod, Manifest], None] | None = None) -> None:
        """Everything but the nodes, which are there already. `take_pod` may put off a pod's `create`."""

        def take(made: ApiObject, source: Manifest) -> None:
            if take_pod and isinstance(made, api.Pod):
                take_pod(made, source)
            else:
                self.create(made, source)

        def load_all(manifests: Iterable[Manifest]) -> None:
            for manifest in manifests:
                try:
                    for made in self._admitted(manifest):
                        if isinstance(made, PodSet):
                            self._controllers.start(made, manifest, take, timed=take_pod is not None)
                        else:
                            take(made, manifest)
                except InputError as error:
                    self._refuse(manifest, error)

        rounds: dict[int, list[Manifest]] = defaultdict(list)
        for manifest in self._manifests.all:
            rounds[_loading_order(manifest)].append(manifest)
        load_all(rounds.pop(0, ()))
        self._simulation.complete(self._manifests.unreadable)
        for order in sorted(rounds):
            load_all(rounds[order])

    def add(self, manifest: Manifest) -> None:
        """For a cluster's object, other than a pod, that comes after the start."""
        if isinstance(manifest.object, api.Node):
            self._simulation.store(admit_node(manifest.object))
        for made in self._admitted(manifest):
            assert not isinstance(made, PodSet)
            self.create(made, manifest)

    def create(self, made: ApiObject, source: Manifest) -> None:
        """A cluster has its own controllers, so a claim that it lacks or has left unbound stays so."""
        claims = self._simulation.claims
        if isinstance(made, api.Pod) and not source.stored:
            expected_runtime(made.metadata)
        elif isinstance(made, Foreign) and not source.stored:
            made.check()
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

    def _admitted(self, manifest: Manifest) -> Iterator[ApiObject | PodSet]:
        match given := manifest.object:
            case api.Pod() if is_pause_pod(given):
                pass
            case api.Pod() if given.status.finished:
                yield FinishedMember.of(given)
            case api.Pod() if manifest.stored:
                yield given
            case api.Pod():
                self._admission.check_name(manifest)
                self._admission.check_labels(given.metadata.labels, manifest)
                yield replace(given, spec=self._admission.admit(given.metadata, given.spec, manifest))
            case objects.PriorityClass():
                yield PriorityClass(given.metadata, given.value)
            case FinishedMember():
                yield given
            case Workload():
                self._admission.check_name(manifest)
                yield from filter(None, [manifest.as_parent])
                for part in manifest.expansion.parts if manifest.expansion else ():
                    # A PodGroup that is given stands for the one that the controller would make.
                    if not (isinstance(part, Foreign) and self._manifests.find(type(part), part.key)):
                        yield part
            case api.Namespace():
                yield admit_namespace(given)
            case PodDisruptionBudget():
                yield budgets.with_status(given, self._simulation.cluster)
            case PersistentVolume():
                yield admit_volume(given)
            case ResourceClaim():
                yield admit_claim(given)
            case api.Node():
                pass
            case _ if type(given) in KIND_OF or type(given) in _DIALECT_TYPES:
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
