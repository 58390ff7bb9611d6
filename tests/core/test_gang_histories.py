"""Properties of gangs, over random histories and against exhaustive search."""

from collections import Counter

import pytest

from berth.engine.actions import Bind, Evict
from berth.engine.queue.queued_unit import SubQueue
from berth.model.gangs import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from tests.support import objects as o
from tests.support import reference as r
from tests.support.core import Core
from tests.support.generate import Generator
from tests.support.history import History
from tests.support.invariants import check_invariants


def as_member(pod, gang, name):
    labels = {**pod["metadata"].get("labels", {}), o.GANG: gang}
    return {**pod, "metadata": {"name": name, "namespace": "default", "labels": labels}}


def on(pod, node):
    return {**pod, "spec": {**pod["spec"], "nodeName": node}}


def fits_in_some_order(others, pods, nodes_for, need):
    """Whether `need` of the pods can be placed one after another, each on one of its nodes."""
    seen = set()

    def extend(layout):
        if len(layout) == need:
            return True
        snapshot = r.Snapshot([*others, *[on(pods[index], node) for index, node in layout]])
        for index in set(range(len(pods))) - {index for index, _ in layout}:
            for node in nodes_for(index):
                longer = layout | {(index, node)}
                if longer not in seen and not snapshot.reasons(pods[index], snapshot.nodes[node]):
                    seen.add(longer)
                    if extend(longer):
                        return True
        return False

    return extend(frozenset())


class GangHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.minimums = {}
        self.late = []

    def create_pod(self):
        dice = self.dice
        if self.late and dice.random() < 0.6:
            self.core.add(self.late.pop(dice.randrange(len(self.late))))
        elif dice.random() < 0.5:
            super().create_pod()
        else:
            name, size, priority = f"g{len(self.minimums)}", dice.randint(2, 4), dice.randint(0, 2)
            self.minimums[f"default/{name}"] = minimum = dice.randint(2, size)
            plain = o.pod("", dice.choice(["500m", "1", "3"]), priority=priority)
            kinds = [plain, dice.choice([plain, dice.pod("", priority=priority)])]
            notes = dice.maybe(0.2, lambda: {dice.choice([TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED]): "row"})
            objects = [o.pod_group(name, minimum, notes)]
            objects += [as_member(dice.choice(kinds), name, f"{name}-{index}") for index in range(size)]
            dice.shuffle(objects)
            self.late += [objects.pop()] if dice.random() < 0.3 else []
            self.core.add(*objects)

    def standing(self):
        cluster = self.core.cluster
        return Counter({key: len(cluster.gangs.standing(key, cluster.evicting)) for key in self.minimums})

    def as_placed(self):
        self.stood = self.standing()
        return super().as_placed()

    def check(self, decision, before):
        stands = self.standing()
        for key, minimum in self.minimums.items():
            if stands[key] != self.stood[key] and ("PodGroup", key.split("/")[1]) in self.core.objects:
                assert stands[key] >= minimum or not stands[key], f"{key} was left partly placed"
        for action in decision.actions:
            if isinstance(action, Evict):
                assert all(each.shape.priority < action.preemptor.shape.priority for each in action.victims)
        binds = [each for each in decision.actions if isinstance(each, Bind)]
        if decision.result == "scheduled":
            placed = self.core.cluster.placed.keys() - {each.pod.uid for each in binds}
            others = [
                on(each, self.core.cluster.placed[name].name) if name in placed else each
                for (kind, name), each in self.core.objects.items()
                if kind != "Pod" or name in placed
            ]
            pods = [self.core.objects["Pod", each.pod.name] for each in binds]
            assert fits_in_some_order(others, pods, lambda index: [binds[index].node], len(binds))


@pytest.mark.parametrize("seed", range(40))
def test_gangs_are_placed_and_evicted_whole_and_no_hint_is_missing(seed):
    history = GangHistory(seed)
    core = history.core
    for _ in range(20):
        for _ in range(history.dice.randint(1, 12)):
            history.play()
        core.now += history.dice.choice([0, 0, 0, 200])
        assert history.decide(1000), "the core does not come to rest"
        check_invariants(core)
        # A gang that has evicted waits for its victims, rather than try again as each one goes.
        assert all(each.is_gang and each in core.pending.awaiting_victims for each in core.overlooked())


@pytest.mark.parametrize("seed", range(20))
def test_at_rest_gangs_hold_nothing_cost_nothing_and_leave_nothing_behind(seed):
    history = GangHistory(seed)
    core = history.core
    core.scheduler.stop_reserving(core.now)
    for _ in range(150):
        history.play()
    history.come_to_rest()
    assert not core.cluster.holds
    for entry in core.pending.pods.values():
        if entry.pod.shape.gang and entry.sub_queue is SubQueue.UNSCHEDULABLE:
            tried = entry.pod.shape.gang in core.pending.gangs
            assert core.reasons[entry.pod.name] == ("Unschedulable" if tried else "WaitingForGang")

    core.wait(700)
    attempts = {uid: each.attempts for uid, each in core.pending.pods.items() if each.pod.shape.gang}
    core.wait(2000)
    assert {uid: core.pending.pods[uid].attempts for uid in attempts} == attempts

    for kind, name in list(core.objects):
        core.delete(kind, name)
    core.wait(2)
    kept = [core.cluster.nodes.by_name, core.pending.unschedulable.classes, core.gangs.registry.gangs]
    assert not any([*kept, core.cluster.gangs.specs, core.cluster.gangs.placed])


def small_case(seed):
    """A few nodes with pods on them, and a gang that only just fits or only just does not."""
    dice = Generator(seed)
    nodes = [dice.node(f"n{index}") for index in range(dice.randint(2, 4))]
    others = [*dice.surroundings(), *nodes]
    others += [on(dice.pod(f"p{index}"), dice.choice(nodes)["metadata"]["name"]) for index in range(2)]

    def plain():
        return o.pod("", dice.choice(["700m", "1", "1700m", "2", "3", "5"]), labels=dice.labels())

    kinds = [dice.pod("") if dice.random() < 0.5 else plain() for _ in range(dice.randint(1, 4))]
    pods = [as_member(dice.choice(kinds), "g", f"g-{index}") for index in range(dice.randint(2, 5))]
    return others, pods, len(pods) - (dice.random() < 0.25)


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_a_gang_is_placed_exactly_when_exhaustive_search_can_place_it(first_seed):
    outcomes = Counter()
    for seed in range(first_seed, first_seed + 50):
        others, pods, minimum = small_case(seed)
        names = list(r.Snapshot(others).nodes)
        possible = fits_in_some_order(others, pods, lambda _, names=names: names, minimum)
        placed = Core(*others, o.pod_group("g", minimum), *pods).bindings()
        assert len(placed) >= minimum if possible else not placed, f"seed {seed}"
        outcomes[possible] += 1
    assert min(outcomes[True], outcomes[False]) >= 5


@pytest.mark.parametrize("seed", range(30))
def test_a_gang_that_does_not_fit_leaves_the_state_as_it_was(seed):
    others, pods, _ = small_case(seed)
    dice, core = Generator(seed), Core(*others)
    core.run()
    probes = [dice.pod(f"probe{index}") for index in range(10)] + pods

    def state():
        placed = {uid: host.name for uid, host in core.cluster.placed.items()}
        return placed, dict(core.cluster.holds), set(core.cluster.evicting), list(map(core.scores, probes))

    before = state()
    members = [*pods, o.member("g", "too-large", "500")]
    core.add(o.pod_group("g", len(members)), *[{**e, "spec": {**e["spec"], "priority": 9}} for e in members])
    assert not [each for each in core.run() if isinstance(each, Bind | Evict)]
    assert core.attempts == 1
    assert state() == before
    assert not core.cluster.events
