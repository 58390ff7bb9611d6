"""Other schedulers' and operators' objects, and a core that reads them."""

import copy

import msgspec

from berth.config.schema import Configuration
from berth.config.settings import settings_from
from berth.dialects.catalog import DIALECT_KINDS
from berth.dialects.formats import Formats
from berth.dialects.translator import Translator
from berth.engine.changes import Deleted, Listed, Updated
from berth.engine.scheduler import Scheduler
from berth.engine.timing import Timing
from berth.model.documents import convert_strictly
from berth.quota.ledger import Ledger
from tests.support import objects as o
from tests.support.core import Core

VOLCANO, UPSTREAM = "scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/v1alpha2"
LWS, JOBSET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
KUBEFLOW, KUEUE = "training.kubeflow.org/", "kueue.x-k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"
ELASTIC_PROFILE = {"plugins": {"multiPoint": {"enabled": [{"name": "CapacityScheduling"}]}}}
SERVED = {kind.type: kind.versions[-1] for kind in DIALECT_KINDS}
_KINDS = {(each.api_version, kind.name): kind for kind in DIALECT_KINDS for each in kind.versions}


def kind_of(manifest):
    """None for one of Kubernetes' own that the engine reads."""
    return _KINDS.get((manifest["apiVersion"], manifest["kind"]))


def gpus(count):
    return {o.GPU: str(count)}


def gpu_nodes(count, each=8):
    return [o.node(f"n{index}", "96", "1Ti", extra=gpus(each)) for index in range(count)]


def owned(pod, parent, uid=None):
    name = parent["metadata"]["name"]
    owner = {"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": name, "uid": uid or name}
    return {**pod, "metadata": {**pod["metadata"], "ownerReferences": [owner | {"controller": True}]}}


def finished(pod, phase="Succeeded"):
    return {**pod, "kind": "FinishedMember", "status": {"phase": phase}}


def volcano_group(name, minimum, annotations=None, **spec):
    return o.manifest(
        VOLCANO, "PodGroup", name, "default", None, annotations, spec={"minMember": minimum, **spec}
    )


def volcano_pod(group, name, cpu="1", task=None, **fields):
    notes = {"scheduling.k8s.io/group-name": group} | ({"volcano.sh/task-spec": task} if task else {})
    return o.pod(name, cpu, annotations=notes, **fields)


def volcano_pods(group, count, cpu="1", **fields):
    return [volcano_pod(group, f"{group}-{index}", cpu, **fields) for index in range(count)]


def volcano_gang(name, size, cpu="1", queue="", **fields):
    return [volcano_group(name, size, queue=queue), *volcano_pods(name, size, cpu, **fields)]


def volcano_queue(name, state="Open", **spec):
    return o.manifest(VOLCANO, "Queue", name, spec=spec, status={"state": state})


def hyper_node(name, tier, *members, kind="Node", **spec):
    """A member is a name, or a selector."""
    selectors = [each if isinstance(each, dict) else {"exactMatch": {"name": each}} for each in members]
    spec = {"tier": tier, "members": [{"type": kind, "selector": each} for each in selectors], **spec}
    return o.manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


def elastic_quota(namespace, least, most=None, name=None):
    spec = {"min": least} | ({"max": most} if most else {})
    return o.manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", name or namespace, namespace, spec=spec)


def template(annotations=None, **spec):
    return {"metadata": {"annotations": annotations or {}}, "spec": o.pod("", **spec)["spec"]}


def job(name, size, annotations=None, **spec):
    spec = {"parallelism": size, "completions": size, "template": template(restartPolicy="Never"), **spec}
    return o.manifest("batch/v1", "Job", name, "default", None, annotations, spec=spec)


def job_set(name, *jobs, annotations=None, **spec):
    spec = {"replicatedJobs": list(jobs), **spec}
    return o.manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, "default", None, annotations, spec=spec)


def replicated(name, replicas, size, **fields):
    return {"name": name, "replicas": replicas, "template": {"spec": job("", size)["spec"]}, **fields}


def job_set_pods(name, role, replicas, size, **fields):
    said = {f"{JOBSET}jobset-name": name, f"{JOBSET}replicatedjob-name": role}
    return [
        o.pod(f"{role}-{n}-{i}", labels=said | {f"{JOBSET}job-index": str(n), INDEX: str(i)}, **fields)
        for n in range(replicas)
        for i in range(size)
    ]


def leader_and_workers(name, size, annotations=None, **fields):
    said, notes = (
        {f"{LWS}name": name, f"{LWS}group-index": "0"},
        {f"{LWS}size": str(size), **(annotations or {})},
    )
    return [
        o.pod(f"{name}-{i}", labels=said | {f"{LWS}worker-index": str(i)}, annotations=notes, **fields)
        for i in range(size)
    ]


def writes(core):
    """Runs the core, and gives what a leader would then write."""
    core.translator.note(core.run())
    return core.translator.writes(core.now, SERVED)


class FormatsCore(Core):
    def __init__(self, *objects, queues=None, profiles=(), **formats):
        super().__init__()
        settings = settings_from(convert_strictly({"profiles": list(profiles)}, Configuration))
        ledger = Ledger(["kube-system"]) if queues or formats.get("queues_from") else None
        self.use(Scheduler(settings.profiles, Timing(), 0, ledger=ledger))
        self.translator = Translator(self.scheduler, Formats(**formats))
        if queues:
            self.configure(queues)
        self.add(*objects)
        self._note(self.translator.complete({}, self.now))

    def _note(self, actions):
        self.translator.note(actions)
        return super()._note(actions)

    def add(self, *objects):
        actions = []
        for each in objects:
            if kind := kind_of(each):
                self.objects[each["kind"], each["metadata"]["name"]] = copy.deepcopy(each)
                actions += self.apply(Updated(self._decoded(each, kind)))
            else:
                actions += super().add(each)
        return actions

    def delete(self, kind, name):
        if not (found := kind_of(self.objects[kind, name])):
            return super().delete(kind, name)
        return self.apply(Deleted(found.type, self._decoded(self.objects.pop((kind, name)), found).key))

    def refuse(self, kind, why):
        self.apply(Listed(kind, set(), why))

    def set_phase(self, phase, *names):
        for name in names:
            pod = self.objects["Pod", name]
            if phase == "Running":
                self.edit("Pod", name, status={"phase": phase})
            else:
                self.delete("Pod", name)
                self.add(finished(pod, phase))

    def write(self, seconds=0):
        """Lets time pass, and carries out the dialects' writes until they have no more. Returns how many."""
        count = 0
        for step in (0, seconds):
            self.wait(step)
            while due := self.translator.writes(self.now, SERVED):
                count += len(due)
                assert count < 1000, "the writes do not come to rest"
                for each in due:
                    self._carry_out(each)
                self.settle()
        return count

    def status(self, kind, name):
        return self.objects[kind, name].get("status", {})

    def warnings(self):
        return {each.pod.metadata.name: "; ".join(each.causes) for each in self.translator.take_warnings()}

    def _carry_out(self, write):
        kind, name, body = SERVED[write.kind], write.target.name, msgspec.to_builtins(write.body)
        before = self.objects.get((kind.name, name)) or o.manifest(kind.api_version, kind.name, name)
        self.add(_merged(before, body))

    def _decoded(self, manifest, kind):
        metadata = {"uid": manifest["metadata"]["name"], **manifest["metadata"]}
        return msgspec.json.decode(msgspec.json.encode({**manifest, "metadata": metadata}), type=kind.type)


def _merged(before, patch):
    if not isinstance(patch, dict):
        return patch
    merged = {**before, **{key: _merged(before.get(key) or {}, value) for key, value in patch.items()}}
    return {key: value for key, value in merged.items() if value is not None}
