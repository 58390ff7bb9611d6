"""Properties of quota queues, over random trees and histories."""

from collections import Counter
from random import Random

import pytest

from berth.engine.actions import Bind, Evict
from tests.support import objects as o
from tests.support import queues as q
from tests.support import reference_queues as rq
from tests.support.core import Core
from tests.support.history import History


def random_node(dice, name):
    return o.node(name, str(dice.randint(2, 6)), extra={o.GPU: str(dice.choice([0, 2, 4]))})


def random_pod(dice, name, leaf, **fields):
    extra = {o.GPU: str(dice.randint(1, 2))} if dice.random() < 0.25 else None
    owner = dice.randint(0, 3)
    fields = {"app": f"{leaf}-{owner}", "user": f"u{owner % 2}", "priority": dice.choice([0, 0, 1]), **fields}
    return q.pod(name, leaf, str(dice.choice([1, 1, 2, 3])), extra=extra, **fields)


class QueueHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.tree = rq.random_tree(self.dice)
        self.quotas = rq.Quotas(self.tree)
        self.core = Core(*(random_node(self.dice, f"n{i}") for i in range(3)), seed=seed, queues=self.tree)
        self.evictions = 0

    def create_pod(self):
        dice, self.created = self.dice, self.created + 1
        name, leaf, roll = f"p{self.created}", dice.choice(self.quotas.leaves), dice.random()
        if roll < 0.15:
            size, labels = dice.randint(2, 3), {o.GANG: name}
            pods = [
                random_pod(dice, f"{name}-{i}", leaf, labels=labels, user="u0", priority=0)
                for i in range(size)
            ]
            self.core.add(o.pod_group(name, 2), *pods)
        elif roll < 0.25:
            pods = [q.driver(name, 2, leaf=leaf), *q.executors(dice.randint(0, 3), name, leaf=leaf)]
            self.core.add(*pods)
        elif roll < 0.3:
            self.core.add(random_pod(dice, name, leaf, nodeName=f"n{dice.randint(0, 3)}"))
        else:
            pod = random_pod(dice, name, leaf)
            copies = range(dice.choice([1, 1, 4]))
            self.core.add(*[{**pod, "metadata": {**pod["metadata"], "name": f"{name}-{i}"}} for i in copies])

    def change_pod(self):
        if pods := self.pods():
            if self.dice.random() < 0.8:
                self.core.delete("Pod", self.dice.choice(pods))
            else:
                self.core.edit(
                    "Pod", self.dice.choice(pods), metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}
                )

    def change_node(self):
        name = f"n{self.dice.randint(0, 3)}"
        if ("Node", name) in self.core.objects and self.dice.random() < 0.4:
            self.core.delete("Node", name)
        else:
            self.core.add(random_node(self.dice, name))

    def change_namespace(self):
        """Here it is a leaf's limit that changes."""
        leaf = self.quotas.queues[f"root.{self.dice.choice(self.quotas.leaves)}"]
        leaf["resources"]["max"].pop(rq.CPU, None)
        self.core.configure(self.tree)

    def manifest(self, pod):
        """A placeholder's is made up, like its gang's executors or driver."""
        if not pod.placeholder:
            return self.core.objects["Pod", pod.name]
        ledger = self.core.ledger
        app = ledger.application_of[pod.uid]
        return q.pod(pod.name, app.queue.path[5:], str(pod.shape.requests.amount("cpu") // 1000), app.name)

    def placed(self, staying=False):
        cluster = self.core.cluster
        uids = [uid for uid in cluster.placed if not (staying and cluster.any_leaving([uid]))]
        return {uid: self.manifest(cluster.placed[uid].pods[uid]) for uid in uids}

    def as_placed(self):
        return self.placed(), self.placed(staying=True)

    def check(self, decision, before):
        placed, staying = before
        now = self.placed()
        took_over = decision.result == "scheduled" and placed.keys() - now.keys()
        for action in decision.actions:
            if isinstance(action, Bind) and decision.result == "scheduled" and not took_over:
                others = [each for uid, each in now.items() if uid != action.pod.uid]
                assert not self.quotas.passed(now[action.pod.uid], others)
            elif isinstance(action, Evict) and not action.preemptor.placeholder:
                self.evictions += 1
                asker = self.core.objects["Pod", action.preemptor.name]
                victims = [staying[uid] for uid in staying.keys() & self.core.cluster.evicting]
                assert not self.quotas.breaks_guarantee(asker, victims, list(staying.values()))

    def check_at_rest(self):
        core, placed = self.core, list(self.placed().values())
        ledger, pending = core.ledger, core.pending
        for path in list(self.quotas.queues)[1:]:
            used = ledger.tree.queues[path].used
            counted = Counter({rq.CPU: used.get("cpu", 0) / 1000, o.GPU: used.get(o.GPU, 0)})
            assert counted == self.quotas.usage(path, placed)
        waiting = [entry for entry in pending.pods.values() if entry.sub_queue and entry.reason]
        marked = [each for each in waiting if each.reason.condition == "Unschedulable"]
        for entry in marked:
            others = placed + [self.manifest(each.pod) for each in marked if each is not entry]
            assert self.replaces(entry) or not self.quotas.passed(self.manifest(entry.pod), others)
        for entry in waiting:
            is_kept_out = any(each.kept for each in ledger.application_of[entry.pod.uid].limited)
            if entry not in marked and not (entry.pod.shape.gang or is_kept_out):
                others = placed + [self.manifest(each.pod) for each in marked]
                assert self.quotas.passed(self.manifest(entry.pod), others)
                assert self.quotas.passed(self.manifest(entry.pod), placed) or not self.has_node(entry.pod)

    def replaces(self, entry):
        gang = self.core.gangs.registry.gangs.get(entry.pod.shape.gang)
        return bool(gang and gang.task_groups and gang.task_groups.replaced)

    def has_node(self, pod):
        return len(self.core.view.feasible(pod)) > 0

    def come_to_rest(self):
        for _ in range(3):
            for name in self.pods():
                if "deletionTimestamp" in self.core.objects["Pod", name]["metadata"]:
                    self.core.delete("Pod", name)
            super().come_to_rest()


@pytest.mark.parametrize("seed", range(60))
def test_limits_hold_marks_fit_and_usage_equals_a_recount(seed):
    history = QueueHistory(seed)
    for _ in range(4):
        for _ in range(40):
            history.play()
        history.come_to_rest()
        history.check_at_rest()
    core = history.core
    for kind, name in list(core.objects):
        core.delete(kind, name)
    core.wait(2)
    assert not any(
        [core.ledger.applications, core.pending.backlog.filings, core.cluster.placed, core.cluster.holds]
    )
    assert not any(each.used or each.marked or each.leaving for each in core.ledger.tree.queues.values())
    assert not any(core.demands.values())


def crowded_cluster(seed):
    dice = Random(seed)
    tree, nodes = rq.random_tree(dice), [random_node(dice, f"n{index}") for index in range(2)]
    quotas, core = rq.Quotas(tree), Core(*nodes, queues=tree)
    early = dice.sample(quotas.leaves, 2)
    core.add(*[random_pod(dice, f"old{index}", dice.choice(early)) for index in range(12)])
    core.settle()
    core.add(*[random_pod(dice, f"new{index}", dice.choice(quotas.leaves)) for index in range(8)])
    room = {each["metadata"]["name"]: each["status"]["allocatable"] for each in nodes}
    capacity = {name: Counter({rq.CPU: int(n["cpu"]), o.GPU: int(n[o.GPU])}) for name, n in room.items()}
    return core, quotas, capacity


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_a_guarantee_is_reached_whenever_it_lawfully_can_be_and_then_evictions_stop(first_seed):
    evictions = 0
    for seed in range(first_seed, first_seed + 50):
        core, quotas, capacity = crowded_cluster(seed)
        originals = {name: each for (kind, name), each in core.objects.items() if kind == "Pod"}
        for _ in range(20):
            if not (victims := core.wait(30)):
                break
            evictions += len(victims)
            for name in victims:
                spec = {key: value for key, value in originals[name]["spec"].items() if key != "nodeName"}
                core.add({**originals[name], "spec": spec})
        else:
            pytest.fail(f"seed {seed}: recreated victims cause a loop")
        pods = [each for (kind, _), each in core.objects.items() if kind == "Pod"]
        running = [each for each in pods if "nodeName" in each["spec"]]
        for asker in [each for each in pods if each not in running]:
            assert quotas.lawful_victims(asker, running, capacity) is None, (
                f"seed {seed}: {asker['metadata']}"
            )
        attempts = core.attempts
        assert (core.wait(200), core.attempts, core.view.counters.rescued) == ([], attempts, 0), (
            f"seed {seed}"
        )
    assert evictions > 20
