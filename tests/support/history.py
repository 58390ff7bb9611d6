"""Random histories of changes, late outcomes and failures."""

from berth.engine.actions import Bind, Evict
from berth.engine.changes import BindFailed, EvictionEnded
from tests.support import reference as r
from tests.support.core import Core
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
            self.check(decision, before)
            self.unfinished += [each for each in decision.actions if isinstance(each, Bind | Evict)]
        else:
            return False
        return True

    def check(self, decision, before):
        for action in decision.actions:
            if isinstance(action, Bind):
                pod = self.core.objects["Pod", action.pod.name]
                assert before.reasons(pod, before.nodes[action.node]) == []

    def come_to_rest(self):
        for _ in range(10_000):
            self.core.now += 11
            assert self.decide(1000)
            self.unfinished += sorted(self.core.cluster.evicting) * (not self.unfinished)
            if not self.unfinished:
                return
            self.finish_something(may_fail=False)
        raise AssertionError("the core does not come to rest")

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
