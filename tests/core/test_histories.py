"""Properties that hold over random histories of changes, late outcomes and failures."""

import pytest

from berth.engine.actions import Bind, Evict
from berth.engine.changes import BindFailed, EvictionEnded
from tests.support import objects as o
from tests.support import reference as r
from tests.support.core import Core, check_invariants
from tests.support.generate import Generator

PREEMPTED = {
    "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
}


class History:
    def __init__(self, seed):
        self.dice = dice = Generator(seed)
        self.core = Core(*dice.surroundings(), *(dice.node(f"n{i}") for i in range(3)), seed=seed)
        self.regulars = [dice.pod("", priority=dice.randint(0, 2)) for _ in range(5)]
        self.unfinished = []
        self.created = 0

    def pods(self):
        return [name for kind, name in self.core.objects if kind == "Pod"]

    def create_pod(self):
        self.created += 1
        pod = self.dice.choice(
            [
                self.dice.pod("", priority=self.dice.randint(0, 2)),
                *self.regulars[:2],
                self.dice.choice(self.regulars),
            ]
        )
        self.core.add({**pod, "metadata": {**pod["metadata"], "name": f"p{self.created}"}})

    def change_pod(self):
        if pods := self.pods():
            name, roll = self.dice.choice(pods), self.dice.random()
            if roll < 0.6:
                self.core.delete("Pod", name)
            elif roll < 0.8:
                self.core.edit("Pod", name, metadata={"labels": self.dice.labels()})
            elif roll < 0.9:
                self.core.edit("Pod", name, metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
            else:
                self.core.edit("Pod", name, spec={"tolerations": [{"operator": "Exists"}]})

    def change_node(self):
        name = f"n{self.dice.randint(0, 5)}"
        other = self.dice.node(name)
        if ("Node", name) not in self.core.objects:
            self.core.add(other)
        elif section := self.dice.choice(["metadata", "spec", "status", None]):
            self.core.edit("Node", name, **{section: other[section]})
        else:
            self.core.delete("Node", name)

    def change_namespace(self):
        self.core.edit(
            "Namespace",
            self.dice.choice(["red", "blue"]),
            metadata={"labels": {"team": self.dice.choice("xy")}},
        )

    def finish_something(self, may_fail=True):
        if not self.unfinished:
            return
        core, action = self.core, self.unfinished.pop(self.dice.randrange(len(self.unfinished)))
        fails = may_fail and self.dice.random() < 0.15
        if isinstance(action, Bind):
            if fails:
                core.apply(BindFailed(action.pod.uid, "denied"))
            elif action.pod.name in self.pods():
                core.edit("Pod", action.pod.name, spec={"nodeName": action.node})
        elif isinstance(action, Evict):
            victims = [each.name for each in action.victims if each.name in self.pods()]
            core.apply(EvictionEnded(action.preemptor.uid, tuple(victims) if fails else (), "denied"))
            for victim in [] if fails else victims:
                core.edit(
                    "Pod", victim, metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}, status=PREEMPTED
                )
                self.unfinished.append(victim)
        elif action in self.pods():
            core.delete("Pod", action)

    def decide(self, steps):
        for _ in range(steps):
            before = self.as_placed()
            if (decision := self.core.step()) is None:
                break
            for action in decision.actions:
                if isinstance(action, Bind):
                    pod = self.core.objects["Pod", action.pod.name]
                    assert before.reasons(pod, before.nodes[action.node]) == []
                if isinstance(action, Bind | Evict):
                    self.unfinished.append(action)
        else:
            return False
        return True

    def as_placed(self):
        placed = self.core.cluster.placed
        return r.Snapshot(
            {**each, "spec": {**each["spec"], "nodeName": placed[name].name}} if name in placed else each
            for (_, name), each in self.core.objects.items()
        )

    def play(self):
        moves = [
            self.create_pod,
            self.change_pod,
            self.change_node,
            self.change_namespace,
            self.finish_something,
        ]
        self.dice.choices(moves, [8, 4, 3, 0.5, 8])[0]()
        self.core.now += self.dice.random()
        self.decide(self.dice.choice([0, 1, 3]))


@pytest.mark.parametrize("seed", range(40))
def test_no_hint_is_missing_and_no_pod_is_misplaced(seed):
    history = History(seed)
    core = history.core
    for _ in range(25):
        for _ in range(history.dice.randint(1, 16)):
            history.play()
        assert history.decide(1000), "the core does not come to rest"
        check_invariants(core.scheduler)
        # A sweep retries everything and so repairs any damage; only some rounds end with one.
        assert not any(map(core.scheduler.judge.was_overlooked, core.scheduler.pending.room.groups.values()))
        if history.dice.random() < 0.1:
            core.now += 331
            assert history.decide(1000)
    assert core.scheduler.pending.rescued == 0


@pytest.mark.parametrize("seed", range(10))
def test_at_rest_no_waiting_pod_fits_and_nothing_is_left_behind(seed):
    history = History(seed)
    core = history.core
    for _ in range(200):
        history.play()
    while True:
        core.now += 11
        history.decide(1000)
        history.unfinished += sorted(core.scheduler.cluster.doomed) * (not history.unfinished)
        if not history.unfinished:
            break
        history.finish_something(may_fail=False)
    snapshot = history.as_placed()
    assert not core.cluster.holds
    for name in core.scheduler.pending.entries:
        assert all(snapshot.reasons(core.objects["Pod", name], node) for node in snapshot.nodes.values())

    for kind, name in list(core.objects):
        core.delete(kind, name)
    core.run()
    assert not core.cluster.nodes.by_name
    assert not core.scheduler.pending.room.groups


def test_the_sweep_counts_a_pod_whose_hint_was_lost():
    core = Core(o.node("n", "1"), o.pod("first", nodeName="n"), o.pod("second"))
    core.run()
    core.delete("Pod", "first")
    core.cluster.news = type(core.cluster.news)()
    assert core.bindings() == {}
    core.now += 331
    assert core.bindings() == {"second": "n"}
    assert core.scheduler.pending.rescued == 1


@pytest.mark.parametrize("seed", range(10))
def test_an_undone_trial_leaves_no_trace(seed):
    history = History(seed)
    core, cluster, dice = history.core, history.core.cluster, history.dice
    for _ in range(120):
        history.play()
    history.decide(1000)
    probes = [dice.pod(f"probe{i}") for i in range(20)]
    before = [core.scores(pod) for pod in probes]
    with cluster.trial():
        for uid, host in list(cluster.placed.items()):
            pod = host.pods[uid]
            with cluster.trial() as inner:
                cluster.remove(uid)
                dice.choice([cluster.place, cluster.hold])(pod, f"n{dice.randint(0, 7)}")
                if dice.random() < 0.7:
                    inner.keep()
            core.scores(dice.choice(probes))
    assert [core.scores(pod) for pod in probes] == before
    assert not cluster.news
    check_invariants(core.scheduler)
