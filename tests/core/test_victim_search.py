"""A gang's victims are chosen by the same costs as a lone pod's, in every domain, and never in vain."""

from itertools import combinations
from random import Random

import pytest

from berth.engine.actions import Evict
from berth.engine.preemption import victim_search
from berth.model.gangs import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

LEADERS = [
    ({"spark-role": "driver"}, {"spark-role": "executor"}),
    ({"training.kubeflow.org/job-role": "master"}, {"training.kubeflow.org/job-role": "worker"}),
    ({"training.kubeflow.org/replica-type": "launcher"}, {"training.kubeflow.org/replica-type": "worker"}),
    ({"leaderworkerset.sigs.k8s.io/worker-index": "0"}, {"leaderworkerset.sigs.k8s.io/worker-index": "1"}),
    ({"ray.io/node-type": "head"}, {"ray.io/node-type": "worker"}),
]


def racks(count, priority_of, size=2):
    """Full nodes, each with one pod of the same number."""
    indexes = range(count * size)
    nodes = [o.node(f"n{i}", labels={"rack": f"r{i // size:02}"}) for i in indexes]
    return nodes + [o.pod(f"p{i}", "4", nodeName=f"n{i}", priority=priority_of(i // size)) for i in indexes]


def in_one_rack(annotation=TOPOLOGY_REQUIRED, size=2, cpu="4", **fields):
    return [
        o.pod_group("g", size, {annotation: "rack"}),
        *o.members("g", size, cpu, **{"priority": 9} | fields),
    ]


def since(pod, year):
    return pod | {"status": {"startTime": f"{year}-01-01T00:00:00Z"}}


@pytest.mark.parametrize("others", [5, 9], ids=["dearer", "out of reach"])
@pytest.mark.parametrize("cheap", [0, 16, 39])
def test_the_cheapest_of_all_domains_wins(cheap, others):
    core = Core(*racks(40, lambda rack: 0 if rack == cheap else others), *in_one_rack())
    assert set(core.settle()) == {f"p{2 * cheap}", f"p{2 * cheap + 1}"}
    assert len(core.bound("g")) == 2


def test_of_equal_domains_the_one_whose_victims_started_last_wins():
    objects = [
        since(each, 2020 if each["spec"]["nodeName"] in ("n50", "n51") else 2010)
        if each["kind"] == "Pod"
        else each
        for each in racks(30, lambda _: 0)
    ]
    assert Core(*objects, *in_one_rack()).settle() == ["p50", "p51"]


def test_domains_that_cannot_be_cheaper_are_not_searched(monkeypatch):
    builders, builder = [], victim_search.PlanBuilder
    monkeypatch.setattr(victim_search, "PlanBuilder", lambda *given: builders.append(1) or builder(*given))
    assert len(Core(*racks(100, lambda rack: rack % 3), *in_one_rack()).settle()) == 2
    assert len(builders) == 1


def test_a_gang_that_fits_one_of_many_roomy_domains_is_placed_there():
    """Only a rack with two nodes can take members that keep apart."""
    nodes = [o.node(f"n{i}", str(8 + i), labels={"rack": f"r{i:02}"}) for i in range(40)]
    nodes[20:21] = [o.node(name, "14", labels={"rack": "r20"}) for name in ("a", "b")]
    core = Core(*nodes, *in_one_rack(affinity=o.apart(o.term(o.HOST, **{o.GANG: "g"}))))
    assert set(core.bindings().values()) == {"a", "b"}


@pytest.mark.parametrize(("priority", "victims"), [(0, ["p0", "p1"]), (1, ["x"])])
def test_a_preferred_domain_is_worth_more_victims_but_not_dearer_ones(priority, victims):
    elsewhere = [o.node("a"), o.node("b"), o.pod("x", "4", nodeName="b")]
    assert (
        Core(*racks(1, lambda _: priority), *elsewhere, *in_one_rack(TOPOLOGY_PREFERRED)).settle() == victims
    )


def test_a_budget_counts_across_all_the_victims_of_a_plan():
    guarded = [o.pod(f"web{i}", "4", nodeName=f"n{i}", labels={"app": "web"}) for i in range(2)]
    nodes, other = [o.node(f"n{i}") for i in range(3)], o.pod("other", "4", nodeName="n2", priority=1)
    core = Core(*nodes, *guarded, other, o.budget("b", 1, app="web"), *o.gang("g", 2, "4", priority=5))
    assert sorted(name[:3] for name in core.settle()) == ["oth", "web"]


def test_a_budget_counts_the_members_that_fall_with_a_gang():
    def running(name, nodes, **fields):
        return [o.pod_group(name, 2), *[o.member(name, name + n, "4", nodeName=n, **fields) for n in nodes]]

    gangs = [*running("web", "ab", labels={"app": "web"}), *running("job", "cd", priority=1)]
    core = Core(*map(o.node, "abcd"), *gangs, o.budget("b", 1, app="web"), o.pod("p", "4", priority=5))
    assert core.settle() == ["jobc", "jobd"]


def test_one_large_victim_goes_before_two_small_ones():
    small = [since(o.pod(f"small-{n}", "2", nodeName=n), 2020) for n in "bc"]
    nodes, large = (
        [o.node("a"), o.node("b", "2"), o.node("c", "2")],
        since(o.pod("large", "4", nodeName="a"), 2010),
    )
    assert Core(*nodes, *small, large, *o.gang("g", 2, "2", priority=1)).settle() == ["large"]


@pytest.mark.parametrize("first_seed", range(0, 150, 50))
def test_a_gangs_plan_costs_what_exhaustive_search_finds(first_seed):
    """For members that each need a node of their own."""
    compared = 0
    for seed in range(first_seed, first_seed + 50):
        dice, size = Random(seed), Random(seed).randint(2, 3)
        rack_of = {f"n{i}": dice.choice("xyz") for i in range(8)}
        pods = {node: [dice.randint(0, 3) for _ in range(dice.choice([1, 2, 4]))] for node in rack_of}
        objects = [o.node(node, labels={"rack": rack}) for node, rack in rack_of.items()]
        objects += [
            o.pod(f"{node}-{i}-{priority}", str(4 // len(priorities)), nodeName=node, priority=priority)
            for node, priorities in pods.items()
            for i, priority in enumerate(priorities)
        ]

        def cost(priorities):
            return max(priorities), len(priorities), sum(priorities)

        options = [each for each in combinations(pods, size) if len(set(map(rack_of.get, each))) == 1]
        best = min(cost([priority for node in each for priority in pods[node]]) for each in options)
        victims = Core(*objects, *in_one_rack(size=size)).settle()
        assert cost([int(name[-1]) for name in victims]) == best, f"seed {seed}"
        compared += 1
    assert compared == 50


@pytest.mark.parametrize("queues", [None, q.tree(q.queue("a"))], ids=["no queues", "queues"])
@pytest.mark.parametrize("nodes", [1, 4])
@pytest.mark.parametrize(("leader", "worker"), LEADERS)
def test_an_elastic_gang_loses_a_worker_before_its_leader(leader, worker, nodes, queues):
    pods = [
        since(o.member("v", name, "4", {"queue": "root.a"} | labels, nodeName=f"n{i % nodes}"), 2000 + i)
        for i, (name, labels) in enumerate([("w0", worker), ("w1", worker), ("w2", worker), ("head", leader)])
    ]
    cluster = [o.node(f"n{i}", str(16 // nodes)) for i in range(nodes)]
    core = Core(*cluster, o.pod_group("v", 2), *pods, q.pod("p", "a", "4", priority=1), queues=queues)
    assert core.settle() == ["w2"]


def test_a_budget_that_allows_one_does_not_spend_it_on_the_leader():
    head = since(o.member("v", "head", "2", {"spark-role": "driver"}, nodeName="a"), 2000)
    running = [o.pod_group("v", 1), head, since(o.member("v", "worker", "2", nodeName="a"), 2001)]
    core = Core(o.node("a"), *running, o.budget("b", 1, **{o.GANG: "v"}), o.pod("p", "2", priority=1))
    assert core.settle() == ["worker"]


def test_a_surplus_worker_may_go_though_its_leader_outranks_the_preemptor():
    head = o.member("v", "head", nodeName="b", priority=9)
    core = Core(
        o.node("a", "1"), o.node("b", "1"), o.pod_group("v", 2), head, o.member("v", "w0", nodeName="a")
    )
    core.add(o.pod("p", priority=2))
    assert core.settle() == []
    core.add(o.node("c", "1"), o.member("v", "w1", nodeName="c", priority=3))
    assert core.settle() == ["w0"]


@pytest.mark.parametrize("special", [{"labels": LEADERS[0][0]}, {"priority": 1}], ids=["leader", "priority"])
@pytest.mark.parametrize("short_of", ["room", "quota", "victims"])
def test_the_minimum_has_the_leader_and_the_members_of_higher_priority(special, short_of):
    def member(name, cpu, labels=None, priority=0):
        return o.member("g", name, cpu, {"queue": "root.a", **(labels or {})}, priority=priority)

    gang = [o.pod_group("g", 2), *[member(f"w{i}", "1") for i in range(3)], member("head", "2", **special)]
    low = [o.pod("low", "3", nodeName="a", priority=-1)] if short_of == "victims" else []
    queues = q.tree(q.queue("a", most=3)) if short_of == "quota" else None
    core = Core(o.node("a", "9" if queues else "3"), *low, *gang, queues=queues)
    core.settle()
    assert sorted(name[0] for name in core.bound()) == ["h", "w"]


def test_workers_do_not_start_without_a_leader_that_cannot():
    head = o.member("g", "head", "5", {"ray.io/node-type": "head"})
    core = Core(o.node("a"), o.pod_group("g", 2), *o.members("g", 3), head)
    assert core.bindings() == {}
    assert "1 of 2 members fit" in core.messages["head"]
    core.add(o.node("b", "5"))
    assert len(core.bindings()) == 4


@pytest.mark.parametrize("described", [False, True], ids=["PodGroup", "task group"])
def test_a_weaker_gang_does_not_evict_for_room_that_a_stronger_ones_surplus_will_take(described):
    strong = [o.pod_group("g", 1), *o.members("g", 2, priority=2)]
    if described:
        strong = [q.task(f"g-{i}", "g", "w", groups=[q.group("w", 1)], priority=2) for i in range(2)]
    weak = [q.task(f"t{i}", "t", "w", groups=[q.group("w", 3)], priority=1) for i in range(3)]
    core = Core(o.node("a"), *[o.pod(f"low{i}", nodeName="a") for i in range(4)], *strong, *weak)
    assert len(core.settle()) == 2
    assert (len(core.bound("g")), len(core.bound("low"))) == (2, 2)


def test_a_minimum_starts_as_soon_as_its_own_victims_have_left():
    core = Core(*racks(1, lambda _: 0), o.pod_group("g", 1), *o.members("g", 2, "4", priority=2))
    (eviction,) = [each for each in core.run() if isinstance(each, Evict)]
    core.finish_eviction(eviction.preemptor.uid, "p1")
    core.add(o.pod("rival", "4", priority=2))
    assert list(core.bindings().values()) == ["n1"]
    core.delete("Pod", "p0")
    assert [(name[0], node) for name, node in core.bindings().items()] == [("g", "n0")]


def test_a_gang_whose_room_is_on_the_way_leaves_a_weaker_nominee_its_own():
    core = Core(*racks(1, lambda rack: 0), *o.gang("g", 1, "4", priority=2), o.pod("weak", "4", priority=1))
    evictions = core.evictions()
    core.finish_eviction("weak", *evictions["weak"])
    assert list(core.bindings()) == ["weak"]


def test_two_gangs_with_strong_leaders_do_not_displace_each_other_for_ever():
    def gang(name):
        return [o.pod_group(name, 2), *[o.member(name, f"{name}{n}", "4", priority=n) for n in (1, 2)]]

    core = Core(*racks(1, lambda _: 0), *gang("a"), *gang("b"))
    assert core.settle() == ["p0", "p1"]
    assert set(core.bound()) == {"a1", "a2"}


def test_surplus_nominees_get_their_room_before_members_that_have_none():
    members = [
        o.member("g", "g-head", "4", LEADERS[0][0], priority=2),
        o.member("g", "g-worker", "4", priority=2),
    ]
    core = Core(*racks(1, lambda _: 0), o.pod_group("g", 1), *members)
    ((preemptor, victims),) = core.evictions().items()
    core.add(o.member("g", "g-late", "3", priority=2))
    core.finish_eviction(preemptor, *victims)
    assert set(core.bindings()) == {"g-head", "g-worker"}
