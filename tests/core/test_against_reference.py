"""The columns and their caches, held against a plain per-node reference while the cluster keeps changing."""

from collections import Counter

import pytest

from berth.engine.actions import Bind, Evict, Report
from tests.support import reference as r
from tests.support.core import Core, relative
from tests.support.generate import Generator, profile_for
from tests.support.reference_scores import totals


def disturb(core, dice):
    pods = [name for kind, name in core.objects if kind == "Pod"]
    name, roll = f"n{dice.randint(0, 11)}", dice.random()
    if roll < 0.1:
        core.add(dice.node(name))
    elif roll < 0.13 and ("Node", name) in core.objects:
        core.delete("Node", name)
    elif roll < 0.15:
        core.edit("Namespace", "red", metadata={"labels": {"team": dice.choice("xy")}})
    elif roll < 0.35 and pods:
        core.delete("Pod", dice.choice(pods))
    elif roll < 0.45 and pods:
        change = dice.choice([{"labels": dice.labels()}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}])
        core.edit("Pod", dice.choice(pods), metadata=change)


@pytest.mark.parametrize("seed", range(24))
def test_feasible_nodes_scores_and_messages(seed):
    dice, profile = Generator(seed), profile_for(seed)
    core = Core(*dice.surroundings(), *(dice.node(f"n{i}") for i in range(10)), profiles=[profile])
    # A few shapes come again and again, so that cached results are put to use.
    regulars = [dice.pod("") for _ in range(4)]
    for index in range(80):
        disturb(core, dice)
        pod, name = dice.choice([dice.pod(""), dice.choice(regulars)]), f"p{index}"
        pod = {**pod, "metadata": {**pod["metadata"], "name": name}}
        snapshot = r.Snapshot(core.objects.values())
        reasons = {node: snapshot.reasons(pod, each) for node, each in snapshot.nodes.items()}
        feasible = [snapshot.nodes[node] for node, found in reasons.items() if not found]
        expected = totals(snapshot, pod, feasible, profile) if feasible else {}
        assert relative(core.scores(pod)) == relative(expected)

        core.add(pod)
        (action,) = core.run()
        if feasible:
            assert isinstance(action, Bind)
            assert expected[action.node] == max(expected.values())
            core.edit("Pod", name, spec={"nodeName": action.node})
        else:
            counts = Counter(reason for found in reasons.values() for reason in found)
            listed = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
            assert action.message.startswith(f"0/{len(reasons)} nodes are available: {listed}. ")
            core.delete("Pod", name)


def victims_on(objects, pod, node):
    """None if no eviction on the node helps."""

    def fits(without):
        snapshot = r.Snapshot(each for each in objects if not any(each is gone for gone in without))
        return not snapshot.reasons(pod, node)

    lower = [
        each
        for each in r.Snapshot(objects).pods_on(node)
        if each["spec"]["priority"] < pod["spec"]["priority"]
    ]
    victims = sorted(lower, key=lambda each: (-each["spec"]["priority"], each["status"]["startTime"]))
    if not fits(victims):
        return None
    for each in list(victims):
        if fits(fewer := [other for other in victims if other is not each]):
            victims = fewer
    return victims


def cost(victims):
    priorities = [each["spec"]["priority"] for each in victims]
    started = -int(victims[0]["status"]["startTime"][:4])
    return max(priorities), sum(priority + 2**31 for priority in priorities), len(victims), started


def test_victims():
    preemptions = 0
    for seed in range(40):
        dice = Generator(seed)
        placed = [dice.pod(f"low{i}", nodeName=f"n{i % 4}", priority=dice.randint(-2, 3)) for i in range(20)]
        for year, each in enumerate(dice.sample(placed, len(placed)), 2000):
            each["status"] = {"startTime": f"{year}-01-01T00:00:00Z"}
        objects = [*dice.surroundings(), *(dice.node(f"n{i}") for i in range(4)), *placed]
        core, snapshot = Core(*objects), r.Snapshot(objects)
        for index in range(8):
            pod = dice.pod(f"high{index}", priority=dice.randint(1, 4))
            if core.feasible(pod):
                continue
            # A pod that needs a partner gets no help from evictions, even of the last other pod of its kind.
            helpable = [
                n for n in snapshot.nodes.values() if "pod affinity rules" not in snapshot.reasons(pod, n)[0]
            ]
            options = [found for node in helpable if (found := victims_on(objects, pod, node))]
            core = Core(*objects, pod)
            report, *rest = core.run()
            assert isinstance(report, Report)
            chosen = [{victim.name for victim in each.victims} for each in rest if isinstance(each, Evict)]
            assert chosen == [set(map(r.name, best)) for best in sorted(options, key=cost)[:1]]
            preemptions += len(chosen)
            core = Core(*objects)
    assert preemptions > 50
