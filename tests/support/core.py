"""Drives the core by hand, and checks its invariants after every run."""

import copy

import msgspec

from berth.config.preset import with_policy
from berth.config.schema import Configuration
from berth.config.settings import settings_from
from berth.dialects.coscheduling import FINISHED_MEMBERS, POD_GROUPS
from berth.dialects.translator import Translator
from berth.dialects.yunikorn.metadata import PRIORITY_CLASSES
from berth.engine.actions import Bind, Evict, Fail, Prepare, Report, ShowDemand
from berth.engine.changes import Deleted, EvictionEnded, FeaturesSet, QueuesConfigured, Updated
from berth.engine.scheduler import Scheduler
from berth.engine.timing import Timing
from berth.framework.policy import Policy
from berth.model.documents import convert_strictly
from berth.model.features import DEFAULT_FEATURES
from berth.model.kinds import KINDS
from berth.model.pod import Pod
from berth.quota.ledger import Ledger
from tests.support import queues as q
from tests.support.invariants import check_invariants

TYPES = {kind.name: kind.type for kind in (*KINDS, POD_GROUPS, FINISHED_MEMBERS, PRIORITY_CLASSES)}


def decode(manifest):
    """An object's name serves as its UID, unless it has one."""
    metadata = {"uid": manifest["metadata"]["name"], **manifest["metadata"]}
    return msgspec.json.decode(
        msgspec.json.encode({**manifest, "metadata": metadata}), type=TYPES[manifest["kind"]]
    )


class Core:
    def __init__(
        self,
        *objects,
        seed=0,
        queues=None,
        policy=Policy(),
        timing=Timing(),
        features=DEFAULT_FEATURES,
        **config,
    ):
        profiles = with_policy(settings_from(convert_strictly(config, Configuration)), policy).profiles
        ledger = Ledger(["kube-system"]) if queues else None
        self.use(Scheduler(profiles, timing, seed, ledger=ledger, policy=policy))
        self.now = 1000.0
        self.attempts = 0
        #: The last version given of each object, by kind and name.
        self.objects = {}
        #: The last message and reason for each pod.
        self.messages = {}
        self.reasons = {}
        #: What each gang last showed an autoscaler, and the pods that were failed.
        self.demands = {}
        self.failed = {}
        self.apply(FeaturesSet(features))
        if queues:
            self.configure(queues)
        self.add(*objects)

    def use(self, scheduler):
        self.scheduler, self.translator, self.view = scheduler, Translator(scheduler), scheduler.view
        self.cluster, self.ledger = self.view.cluster, self.view.ledger
        self.pending, self.gangs = scheduler._pending, scheduler._gangs

    def overlooked(self):
        """The parked pods and gangs that could move, but that nothing has woken."""
        probes, classes = self.scheduler._wakeups.probes, list(self.pending.unschedulable.classes.values())
        return [each.first for each in classes if not each.representative and probes.was_overlooked(each)]

    def configure(self, queues):
        self.apply(QueuesConfigured(q.parsed(queues)))

    def marked(self):
        """The waiting pods that an autoscaler would add nodes for."""
        waiting = {name for kind, name in self.objects if kind == "Pod"} - self.cluster.placed.keys()
        return {name for name in waiting if self.reasons.get(name) == "Unschedulable"}

    def apply(self, change):
        return self._note(list(self.translator.apply(change, self.now)))

    def _note(self, actions):
        for each in actions:
            if isinstance(each, Report):
                self.messages[each.pod.name], self.reasons[each.pod.name] = each.message, each.reason
            elif isinstance(each, ShowDemand):
                self.demands[each.gang] = {role: count for role, _, count in each.missing}
            elif isinstance(each, Fail):
                self.failed[each.pod.name] = each.reason
        return actions

    def add(self, *objects):
        actions = []
        for each in objects:
            self.objects[each["kind"], each["metadata"]["name"]] = copy.deepcopy(each)
            actions += self.apply(Updated(decode(each)))
        return actions

    def edit(self, kind, name, **sections):
        """Replaces fields one level down: `edit("Node", "a", spec={"taints": []})`."""
        old = self.objects[kind, name]
        return self.add(
            {**old, **{section: {**old.get(section, {}), **fields} for section, fields in sections.items()}}
        )

    def delete(self, kind, name):
        gone = decode(self.objects.pop((kind, name)))
        return self.apply(Deleted(type(gone), gone.key))

    def step(self):
        decision = self.scheduler.step(self.now)
        if decision and decision.fault:
            raise decision.fault
        if decision:
            self.attempts += decision.result != "skipped"
            self._note(decision.actions)
        return decision

    def run(self):
        """Every action up to the point of rest. None is carried out."""
        actions = []
        while decision := self.step():
            actions += decision.actions
            assert len(actions) < 100_000, "the core does not come to rest"
        check_invariants(self)
        return actions

    def bindings(self):
        return {each.pod.name: each.node for each in self.run() if isinstance(each, Bind)}

    def settle(self):
        """Runs to rest, with every binding and eviction carried out. Returns the names of the victims."""
        evicted = []
        while actions := [each for each in self.run() if isinstance(each, Bind | Evict)]:
            for action in actions:
                if isinstance(action, Evict):
                    evicted += [victim.name for victim in action.victims]
                    self.finish_eviction(action.preemptor.uid, *[victim.name for victim in action.victims])
                elif ("Pod", action.pod.name) in self.objects:
                    self.edit("Pod", action.pod.name, spec={"nodeName": action.node})
        return sorted(evicted)

    def bound(self, prefix=""):
        return {
            name: each["spec"]["nodeName"]
            for (kind, name), each in self.objects.items()
            if kind == "Pod" and name.startswith(prefix) and each["spec"].get("nodeName")
        }

    def wait(self, seconds):
        """Lets time pass, waking the core whenever it has asked to be woken. Returns the victims."""
        end, evicted = self.now + seconds, self.settle()
        while self.now < end:
            self.now = min(end, max(self.scheduler.next_due(), self.now + 0.001))
            evicted += self.settle()
        return sorted(evicted)

    def preparations(self):
        return {each.pod.name: each for each in self.run() if isinstance(each, Prepare)}

    def evictions(self):
        return {
            each.preemptor.name: sorted(victim.name for victim in each.victims)
            for each in self.run()
            if isinstance(each, Evict)
        }

    def finish_eviction(self, preemptor, *victims):
        self.apply(EvictionEnded(preemptor))
        for victim in victims:
            self.delete("Pod", victim)

    def scores(self, manifest):
        """The total score of each feasible node, for a pod that is not added."""
        pod = Pod.of(decode(manifest), features=self.cluster.features)
        rows = self.view.feasible(pod)
        scores = self.view.scores(pod, rows) if len(rows) else []
        return {
            self.cluster.nodes.hosts[row].name: int(score) for row, score in zip(rows, scores, strict=True)
        }

    def feasible(self, manifest):
        return set(self.scores(manifest))


def relative(scores):
    """Without the constant that a plugin adds when it rates every node alike."""
    return {node: score - min(scores.values()) for node, score in scores.items()}
