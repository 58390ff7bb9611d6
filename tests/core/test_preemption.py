import random

import pytest

from berth.engine.actions import ClearNomination, Report
from berth.engine.changes import EvictionEnded
from berth.engine.preemption.candidates import CandidateCache
from tests.support import objects as o
from tests.support.core import Core

DB = {"app": "db"}


def full(node, count=4, labels=None, priority=0):
    return [
        o.node(node),
        *(o.pod(f"{node}{i}", nodeName=node, labels=labels, priority=priority) for i in range(count)),
    ]


def nominations(actions):
    return {each.pod.name: each.nominated_node for each in actions if isinstance(each, Report)}


def test_evicts_the_fewest_and_least_important():
    core = Core(*full("a", priority=2), *full("b", 3, priority=1), o.pod("p", "2", priority=5))
    assert core.evictions() == {"p": ["b2"]}


def test_prefers_a_node_where_no_budget_is_broken():
    core = Core(
        o.budget("db", 1, **DB), *full("a", labels=DB), *full("b", priority=3), o.pod("p", "2", priority=5)
    )
    assert core.evictions() == {"p": ["b2", "b3"]}


def test_spares_protected_pods_first_and_breaks_a_budget_only_as_a_last_resort():
    pods = [o.pod("db", "2", nodeName="n", labels=DB), o.pod("web", "2", nodeName="n", priority=1)]
    assert Core(o.budget("db", 0, **DB), o.node("n"), *pods, o.pod("p", "2", priority=5)).evictions() == {
        "p": ["web"]
    }
    assert Core(o.budget("db", 0, **DB), o.node("n"), *pods, o.pod("p", "4", priority=5)).evictions() == {
        "p": ["db", "web"]
    }


def test_says_why_preemption_does_not_help():
    core = Core(*full("a", priority=9), o.node("small", "1"), o.pod("p", "2", priority=5))
    core.add(o.pod("polite", "2", priority=10, preemptionPolicy="Never"))
    assert core.evictions() == {}
    start = "0/2 nodes are available: 2 Insufficient cpu. no new claims to deallocate, preemption: "
    assert core.messages == {
        "polite": start + "not eligible due to preemptionPolicy=Never.",
        "p": start + "0/2 nodes are available: 1 No preemption victims found for incoming pod, "
        "1 Preemption is not helpful for scheduling.",
    }


def test_freed_room_is_kept_for_the_nominee():
    core = Core(*full("a"), o.pod("p", "2", priority=5))
    assert nominations(core.run()) == {"p": "a"}
    core.finish_eviction("p", "a2")
    core.add(o.pod("small"))
    assert core.bindings() == {}
    core.delete("Pod", "a3")
    assert core.bindings() == {"p": "a"}


def test_a_pod_does_not_preempt_again_while_its_victims_are_leaving():
    core = Core(*full("a"), o.pod("p", "2", priority=5))
    core.run()
    core.apply(EvictionEnded("p"))
    core.add(*full("b", priority=-1))
    core.now += 331
    assert core.evictions() == {}
    assert core.messages["p"].endswith("not eligible due to a terminating pod on the nominated node.")


def test_a_nominee_takes_room_that_appears_elsewhere():
    core = Core(*full("a"), o.pod("p", "2", priority=5))
    core.run()
    core.add(o.node("b"))
    assert core.bindings() == {"p": "b"}
    assert not core.cluster.holds


def test_a_hopeless_nomination_is_dropped():
    core = Core(*full("a"), o.pod("p", "2", priority=5))
    core.run()
    core.apply(EvictionEnded("p"))
    core.add(o.node("a", unschedulable=True))
    assert nominations(core.run()) == {"p": ""}


def test_a_more_important_pod_takes_over_a_nomination_and_its_victims():
    core = Core(*full("a"), o.pod("p", "4", priority=5))
    core.run()
    core.add(o.pod("q", "4", priority=9))
    actions = core.run()
    assert [each.pod.name for each in actions if isinstance(each, ClearNomination)] == ["p"]
    core.finish_eviction("p", "a0", "a1", "a2", "a3")
    assert core.bindings() == {"q": "a"}


def test_a_failed_eviction_is_an_error_and_is_tried_again_after_backoff():
    core = Core(*full("a"), o.pod("p", "1", priority=5))
    core.run()
    (report,) = core.apply(EvictionEnded("p", ("a3",), "forbidden"))
    assert (report.reason, report.nominated_node) == ("SchedulerError", "")
    assert core.evictions() == {}
    core.now += 1
    assert core.evictions() == {"p": ["a3"]}


def test_a_nomination_survives_a_restart():
    nominee = o.pod("p", "2", priority=5) | {"status": {"nominatedNodeName": "a"}}
    disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    core = Core(*full("a", 3), nominee, o.pod("small"))
    core.edit(
        "Pod",
        "a0",
        metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"},
        status={"conditions": [disrupted]},
    )
    actions = core.run()
    assert nominations(actions) == {"p": "a", "small": ""}
    assert len(actions) == 2


def test_a_nominee_repels_others_but_is_no_partner_yet():
    nominee = o.pod("p", "4", priority=5, labels=DB, affinity=o.apart(o.term(o.HOST, app="x")))
    core = Core(*full("a", 1), nominee)
    core.run()
    assert core.feasible(o.pod("plain", None)) == {"a"}
    assert core.feasible(o.pod("repelled", None, labels={"app": "x"})) == set()
    assert core.feasible(o.pod("follower", None, affinity=o.near(o.term(o.HOST, **DB)))) == set()


def test_many_nodes_are_searched_until_one_breaks_no_budget():
    nodes = [each for i in range(300) for each in full(f"n{i}-", 1, labels=None if i == 123 else DB)]
    for seed in range(3):
        core = Core(o.budget("db", 0, **DB), *nodes, o.pod("p", "4", priority=5), seed=seed)
        assert core.evictions() == {"p": ["n123-0"]}


def test_a_profile_can_turn_preemption_off():
    profile = {"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}
    core = Core(*full("a"), o.pod("p", priority=5), profiles=[profile])
    assert core.evictions() == {}
    assert core.messages["p"] == "0/1 nodes are available: 1 Insufficient cpu."


@pytest.mark.parametrize("seed", range(10))
def test_alike_preemptors_choose_as_each_would_with_a_search_of_its_own(seed, monkeypatch):
    def victims():
        dice, years = random.Random(seed), iter(random.Random(seed).sample(range(1000, 9000), 500))

        def started():
            return {"startTime": f"{next(years)}-01-01T00:00:00Z"}

        low = [
            o.pod(f"low{i}", nodeName=f"n{i % 12}", priority=dice.randint(0, 2), labels={"app": f"a{i % 5}"})
            | {"status": started()}
            for i in range(48)
        ]
        core, chosen, unfinished = Core(*[o.node(f"n{i}") for i in range(12)], *low), [], []
        for index in range(14):
            name = dice.choice([each for kind, each in core.objects if kind == "Pod" and "low" in each])
            core.edit("Pod", name, status=started())
            if dice.random() < 0.2:
                core.add(o.budget("b", dice.randint(0, 2), app=f"a{dice.randrange(5)}"))
            core.add(o.pod(f"high{index}", "4", priority=dice.choice([5, 5, 6])))
            chosen.append(evictions := core.evictions())
            unfinished += evictions.items()
            if unfinished and dice.random() < 0.4:
                preemptor, names = unfinished.pop(0)
                core.finish_eviction(preemptor, *names)
        return chosen

    shared = victims()
    monkeypatch.setattr(CandidateCache, "shared", lambda *_: None)
    assert shared == victims()
    assert sum(map(len, shared)) > 5
