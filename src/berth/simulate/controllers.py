"""Makes a workload's pods, each when its controller would."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, Metadata
from berth.model.selectors import NodeChoice
from berth.model.storage import PersistentVolumeClaim
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.simulate.admission import Admission
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.simulation import Simulation
from berth.simulate.start_order import Milestone
from berth.simulate.times import RUNS_FOR
from berth.simulate.workloads import jobset
from berth.simulate.workloads.base import MAX_PODS, PodSet, too_many_pods
from berth.state.selection import Selection

Create = Callable[[ApiObject, Manifest], None]


@dataclass(frozen=True)
class _Batch:
    """A set of pods in the making."""

    pods: PodSet
    source: Manifest
    create: Create
    #: Pods run for as long as they say.
    timed: bool

    def stage(self, name: str) -> str:
        return f"{self.source.title}: {name}"

    def milestone(self, given: Milestone) -> Milestone:
        return replace(given, stage=self.stage(given.stage))


class Controllers:
    def __init__(self, manifests: Manifests, admission: Admission, simulation: Simulation) -> None:
        self._remarks = manifests.remarks
        self._admission = admission
        self._simulation, self._order = simulation, simulation.start_order
        self._taken = {pod.metadata.key for pod in manifests.of(api.Pod)}
        daemons = sum(pods.on_each_node for each in manifests.all for pods in each.pod_sets)
        self._has_room_for_daemons = daemons * simulation.cluster.nodes.count <= MAX_PODS

    def start(self, pods: PodSet, source: Manifest, create: Create, timed: bool) -> None:
        """Creates the pods and their claims, now or once what they wait for has happened."""
        batch = _Batch(pods, source, create, timed)
        self._admission.check_labels(pods.template.metadata.labels, source)
        if pods.on_each_node:
            for pod in self._daemons(batch):
                create(pod, source)
        elif after := pods.after:
            held = [(index, self._pod(batch, index)) for index in pods.indexes]
            for _, pod in held:
                self._simulation.foresee(pod, f"not made yet: its controller makes it once {after.text}")
            milestones = [batch.milestone(each) for each in after.milestones]
            self._order.when(
                milestones, 1 if after.any else len(milestones), partial(self._release, batch, held)
            )
        else:
            for index in pods.indexes:
                self._create(batch, index, self._pod(batch, index))
        self._expect_successor(batch, 0)

    def _release(self, batch: _Batch, held: list[tuple[int, api.Pod]]) -> None:
        with batch.source.blamed():
            for index, pod in held:
                self._create(batch, index, pod)

    def _expect_successor(self, batch: _Batch, position: int) -> None:
        def follow() -> None:
            index = batch.pods.successors[position]
            self._release(batch, [(index, self._pod(batch, index))])
            self._expect_successor(batch, position + 1)

        if position < len(batch.pods.successors):
            self._order.when(
                [Milestone(batch.stage(batch.pods.stages[0]), position + 1, finished=True)], 1, follow
            )

    def _create(self, batch: _Batch, index: int, pod: api.Pod) -> None:
        pods, cluster = batch.pods, self._simulation.cluster
        for template in pods.claim_templates:
            claim = _stateful_claim(template, pods, index, pod.metadata.namespace)
            if claim.key not in cluster.storage.claims:
                batch.create(claim, batch.source)
        if pods.beside and (name := self._order.node_of(batch.stage(pods.beside[0]))):
            key, node = pods.beside[1], self._simulation.all(api.Node).get(name)
            domain = {key: node.metadata.labels.get(key, "") if node else ""}
            pod = replace(pod, spec=replace(pod.spec, node_selector=pod.spec.node_selector | domain))
        stages = [batch.stage(each) for each in pods.stages]
        if pods.is_prelude and not (batch.timed and RUNS_FOR in pod.metadata.annotations):
            # Nothing else would end it, and the pods that matter would never come.
            stages.append(pod.key)
            self._order.when([Milestone(pod.key)], 1, partial(self._simulation.end, pod.key, "finished"))
        if stages:
            self._order.enrol(pod.key, stages)
        batch.create(pod, batch.source)

    def _pod(self, batch: _Batch, index: int) -> api.Pod:
        pods = batch.pods
        spec, namespace = pods.template.spec, batch.source.object.metadata.namespace
        for template in pods.claim_templates:
            claim = api.ClaimSource(_stateful_claim(template, pods, index, namespace).metadata.name)
            mount = api.Volume(name=template.metadata.name, persistent_volume_claim=claim)
            spec = replace(spec, volumes=(*[each for each in spec.volumes if each.name != mount.name], mount))
        return self._admitted(batch, pods.identity(index), spec)

    def _daemons(self, batch: _Batch) -> Iterator[api.Pod]:
        if not self._has_room_for_daemons:
            raise too_many_pods()
        source, spec, cluster = batch.source, batch.pods.template.spec, self._simulation.cluster
        self._admission.admit(source.object.metadata, spec, source, f"{batch.pods.path}.spec")
        nodes, wanted = Selection(cluster), spec.affinity.node_affinity
        eligible = nodes.chosen(NodeChoice.of(spec.node_selector, wanted.required))
        rows = (eligible & (untolerated(nodes, spec.tolerations, HARD_EFFECTS) == 0)).nonzero()[0]
        names = [name for row in rows if spec.node_name in ("", name := cluster.nodes.hosts[row].name)]
        if not names:
            why = "makes no pods, since no node suits its selector and tolerations"
            self._remarks.add(source.place, source.title, why)
        for name in names:
            here = api.NodeSelectorTerm(match_fields=(api.Expression("metadata.name", "In", (name,)),))
            affinity = replace(
                spec.affinity, node_affinity=replace(wanted, required=api.NodeSelector((here,)))
            )
            identity = Metadata(name=f"{batch.pods.owner.name}-{name}")
            yield self._admitted(batch, identity, replace(spec, affinity=affinity))

    def _admitted(self, batch: _Batch, own: Metadata, spec: api.PodSpec) -> api.Pod:
        shared, namespace, name = (
            batch.pods.template.metadata,
            batch.source.object.metadata.namespace,
            own.name,
        )
        # Workloads of different kinds may share a name.
        while f"{namespace}/{name}" in self._taken:
            name += "x"
        self._taken.add(uid := f"{namespace}/{name}")
        labels = shared.labels | own.labels
        if jobset.NAME in labels:
            labels[jobset.PRIORITY] = str(self._admission.priority_of(spec))
        metadata = Metadata(
            name=name,
            namespace=namespace,
            uid=uid,
            labels=labels,
            annotations=shared.annotations | own.annotations,
            owner_references=(batch.pods.owner,),
        )
        return api.Pod(
            metadata, self._admission.admit(metadata, spec, batch.source, f"{batch.pods.path}.spec")
        )


def _stateful_claim(
    template: PersistentVolumeClaim, pods: PodSet, index: int, namespace: str
) -> PersistentVolumeClaim:
    name = f"{template.metadata.name}-{pods.owner.name}-{index}"
    metadata = replace(template.metadata, name=name, namespace=namespace, uid=f"{namespace}/{name}")
    return replace(template, metadata=metadata)
