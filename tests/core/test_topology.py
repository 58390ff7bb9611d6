"""Several levels, ranks and sub-groups."""

import json
from collections import Counter
from itertools import combinations, groupby
from random import Random

import pytest

from berth.engine.placement.spans import cheapest_span
from berth.model.gangs import SUBGROUP_REQUIRED, SUBGROUP_SIZE, TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from tests.support import formats as f
from tests.support import objects as o
from tests.support.formats import FormatsCore

LEVELS = {TOPOLOGY_PREFERRED: "block,rack"}
IN_FOURS = {SUBGROUP_SIZE: "4", SUBGROUP_REQUIRED: "rack"}


def fleet(cpu="1", **sizes):
    """`a1=3` is three nodes in rack a1 of block a."""
    return [
        o.node(f"{rack}-{index}", cpu, labels={"block": rack[0], "rack": rack})
        for rack, size in sizes.items()
        for index in range(size)
    ]


def racks_of(placed, prefix=""):
    """In order of rank."""
    ranked = sorted(placed, key=lambda name: int(name.rpartition("-")[2]))
    return [placed[name].partition("-")[0] for name in ranked if name.startswith(prefix)]


def runs(values):
    return [(value, len(list(alike))) for value, alike in groupby(values)]


def gang(size, notes, minimum=None, **fields):
    return [o.pod_group("g", minimum or size, notes), *o.members("g", size, **fields)]


@pytest.mark.parametrize(
    ("sizes", "racks"),
    [
        ({"a1": 2, "a2": 2, "a3": 2, "b1": 1, "b2": 4, "b3": 2}, {"b2", "b3"}),
        ({"a1": 2, "a2": 2, "a3": 2, "b1": 5, "c1": 5}, {"a1", "a2", "a3"}),
        ({"a1": 5, "a2": 5, "b1": 3, "b2": 3, "b3": 9}, {"b3"}),
        ({"a1": 5, "a2": 5, "b1": 3, "b2": 3}, {"b1", "b2"}),
        ({"a1": 2, "a2": 2, "a3": 1, "b1": 3, "c1": 3}, {"b1", "c1"}),
    ],
)
def test_a_gang_spans_the_fewest_blocks_then_the_fewest_racks_then_the_tightest(sizes, racks):
    assert set(racks_of(FormatsCore(*fleet(**sizes), *gang(6, LEVELS)).bindings())) == racks


@pytest.mark.parametrize("seed", range(3))
def test_the_cheapest_span_is_the_one_that_trying_every_set_finds(seed):
    random = Random(seed)
    for _ in range(100):
        leaves = {tuple([random.randint(1, 3) for _ in range(3)]): random.randint(1, 6) for _ in range(8)}
        places = random.randint(1, sum(leaves.values()))

        def cost(chosen, leaves=leaves):
            return *[len({leaf[:depth] for leaf in chosen}) for depth in (1, 2, 3)], sum(
                map(leaves.get, chosen)
            )

        sets = (each for size in range(len(leaves)) for each in combinations(leaves, size + 1))
        best = min(found for found in map(cost, sets) if found[-1] >= places)
        assert cost(cheapest_span(list(leaves.items()), places)[1]) == best


def test_a_required_level_bounds_the_preferred_ones():
    notes = {TOPOLOGY_REQUIRED: "block", TOPOLOGY_PREFERRED: "rack"}
    core = FormatsCore(*fleet(a1=2, a2=1, a3=1, b1=2, b2=2, c1=3), *gang(4, notes))
    assert set(racks_of(core.bindings())) == {"b1", "b2"}


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    nodes = [
        o.node(f"{b}{r}-{i}", "1", labels={"block": b, "rack": r})
        for b, r in ("a1", "b1", "b2")
        for i in "01"
    ]
    assert set(racks_of(FormatsCore(*nodes, *gang(4, LEVELS)).bindings())) == {"b1", "b2"}


def test_nodes_without_the_labels_are_the_last_choice():
    core = FormatsCore(*fleet(a1=1, b1=1), o.node("bare-0", "8"), *gang(2, LEVELS))
    assert set(racks_of(core.bindings())) == {"a1", "b1"}
    assert len(FormatsCore(*fleet(a1=1), o.node("bare-0", "8"), *gang(3, LEVELS)).bindings()) == 3


@pytest.mark.parametrize("minimum", [12, 2])
def test_neighbouring_ranks_share_a_node_and_then_a_rack(minimum):
    objects = gang(12, LEVELS, minimum)
    Random(0).shuffle(objects)
    placed = FormatsCore(*fleet("2", a1=2, a2=1, b1=3), *objects).bindings()
    assert [size for _, size in runs(placed[f"g-{rank}"] for rank in range(12))] == [2] * 6
    assert len(runs(racks_of(placed))) == 3
    assert len(runs(rack[0] for rack in racks_of(placed))) == 2


def test_a_launcher_that_cannot_join_the_workers_does_not_scatter_them():
    launcher = o.member("g", "launcher", nodeSelector={o.HOST: "cpu"})
    core = FormatsCore(*fleet(a1=2, a2=2, b1=3, c1=1), o.node("cpu", "1"), *gang(4, LEVELS, 5), launcher)
    placed = core.bindings()
    assert placed.pop("launcher") == "cpu"
    assert set(racks_of(placed)) == {"a1", "a2"}


def test_a_replacement_joins_a_rack_that_the_gang_spans_already():
    old = [o.member("g", f"old-{i}", nodeName=node) for i, node in enumerate(("a1-0", "a2-0"))]
    core = FormatsCore(*fleet(a1=1, a2=3, a3=1), o.pod_group("g", 3, LEVELS), *old, o.member("g", "new-2"))
    assert racks_of(core.bindings()) == ["a2"]


def test_each_sub_group_stays_in_one_domain_or_the_gang_waits():
    core = FormatsCore(*fleet(a1=3, a2=7, a3=3), *gang(8, IN_FOURS))
    assert core.bindings() == {}
    assert "were not in its sub-group's rack" in core.messages["g-0"]
    core.add(o.node("a3-9", "1", labels={"block": "a", "rack": "a3"}))
    assert sorted(runs(racks_of(core.bindings()))) == [("a2", 4), ("a3", 4)]


def test_sub_groups_span_the_fewest_blocks_by_the_room_that_whole_ones_can_use():
    notes = IN_FOURS | {TOPOLOGY_PREFERRED: "block"}
    core = FormatsCore(*fleet(a1=5, a2=3, b1=5, b2=6, c1=4), *gang(8, notes))
    assert sorted(runs(racks_of(core.bindings()))) == [("b1", 4), ("b2", 4)]


@pytest.mark.parametrize("name", ["g-{}", "g-{}x"])
def test_a_replacement_returns_to_its_sub_groups_domain_with_or_without_ranks(name):
    pods = [o.member("g", name.format(rank)) for rank in range(8)]
    core = FormatsCore(*fleet(a1=4, a2=4), o.pod_group("g", 8, IN_FOURS), *pods)
    core.settle()
    lost = name.format(5)
    node = core.bound()[lost]
    core.delete("Pod", lost)
    core.add(o.pod("squatter", nodeName=node), *fleet(a3=4), pods[5])
    assert core.bindings() == {}
    core.delete("Pod", "squatter")
    assert core.bindings() == {lost: node}


def test_sub_groups_beyond_the_minimum_start_whole():
    core = FormatsCore(*fleet(a1=4, a2=4, a3=3), *gang(12, IN_FOURS, 4))
    core.settle()
    assert sorted(runs(racks_of(core.bound()))) == [("a1", 4), ("a2", 4)]


def test_a_gang_with_sub_groups_preempts_only_where_whole_ones_fit():
    nodes = fleet(a1=3, a2=4, a3=4, a4=4)
    held = {"a1": 0, "a2": 1, "a3": 100, "a4": 2}
    names = [each["metadata"]["name"] for each in nodes]
    others = [o.pod(f"on-{name}", nodeName=name, priority=held[name[:2]]) for name in names]
    core = FormatsCore(*nodes, *others, *gang(8, IN_FOURS, priority=10))
    assert Counter(each[3:5] for each in core.settle()) == {"a2": 4, "a4": 4}
    assert sorted(runs(racks_of(core.bound("g")))) == [("a2", 4), ("a4", 4)]


@pytest.mark.parametrize("seed", range(30))
def test_sub_groups_are_placed_whenever_they_fit_and_never_split(seed):
    random = Random(seed)
    sizes = {f"{block}{rack}": random.randint(1, 6) for block in "ab" for rack in range(3)}
    size, count = random.randint(2, 4), random.randint(1, 4)
    notes = {SUBGROUP_SIZE: str(size), SUBGROUP_REQUIRED: "rack"}
    notes |= random.choice([{}, LEVELS, {TOPOLOGY_REQUIRED: "block"}])
    nodes = fleet(**sizes)
    busy = [o.pod(f"on-{name}", nodeName=name) for name in (each["metadata"]["name"] for each in nodes)]
    core, free = FormatsCore(*nodes, *busy, *gang(size * count, notes)), Counter()
    for pod in random.sample(busy, len(busy)):
        core.delete("Pod", pod["metadata"]["name"])
        free[pod["spec"]["nodeName"][:2]] += 1
        areas = ["a", "b"] if TOPOLOGY_REQUIRED in notes else [""]
        room = max(sum(n // size for rack, n in free.items() if rack.startswith(area)) for area in areas)
        placed = core.bindings()
        assert bool(placed) == (room >= count)
        if placed:
            assert all(length % size == 0 for _, length in runs(racks_of(placed)))
            break


def job_set(notes, **fields):
    jobs = f.job_set("j", f.replicated("w", 2, 2))
    return [
        jobs,
        *f.job_set_pods(
            "j", "w", 2, 2, annotations={f"{f.KUEUE}podset-{k}": v for k, v in notes.items()}, **fields
        ),
    ]


def by_job(placed):
    return [{placed[f"w-{job}-{index}"][:2] for index in range(2)} for job in range(2)]


@pytest.mark.parametrize(
    "slices",
    [
        {"slice-required-topology": "rack"},
        {"slice-required-topology": "rack", "slice-size": "2"},
        {"slice-required-topology-constraints": json.dumps([{"topology": "rack", "size": 2}])},
    ],
)
def test_kueues_annotations_mean_the_same(slices):
    objects = job_set({"required-topology": "block", **slices})
    placed = FormatsCore(*fleet(a1=3, a2=1, b1=3, b2=2), *objects, infer_gangs=True).bindings()
    assert sorted(map(sorted, by_job(placed))) == [["b1"], ["b2"]]


def test_each_of_kueues_pod_sets_has_a_domain_of_its_own_unless_they_name_one_group():
    def placed(**more):
        notes = {f"{f.KUEUE}podset-required-topology": "rack", **more}
        pods = [pod for role in "vw" for pod in f.job_set_pods("j", role, 1, 2, annotations=notes)]
        jobs = f.job_set("j", f.replicated("v", 1, 2), f.replicated("w", 1, 2))
        return FormatsCore(*fleet(a1=2, a2=1, a3=2), jobs, *pods, infer_gangs=True).bindings()

    assert sorted(runs(node[:2] for _, node in sorted(placed().items()))) == [("a1", 2), ("a3", 2)]
    assert placed(**{f"{f.KUEUE}podset-group-name": "both"}) == {}


def test_the_topology_of_pods_that_kueue_manages_is_left_to_it():
    jobs, *pods = job_set({"required-topology": "rack"})
    assert FormatsCore(*fleet(a1=2, a2=2), jobs, *pods, infer_gangs=True).bindings() == {}
    for pod in pods:
        pod["metadata"]["annotations"][f"{f.KUEUE}workload"] = "j"
    assert len(FormatsCore(*fleet(a1=2, a2=2), jobs, *pods, infer_gangs=True).bindings()) == 4


@pytest.mark.parametrize(
    ("notes", "said"),
    [
        ({SUBGROUP_SIZE: "8"}, "each needs the other"),
        ({SUBGROUP_SIZE: "eight", SUBGROUP_REQUIRED: "rack"}, "'eight' is not a whole number above 0"),
        ({TOPOLOGY_REQUIRED: "block,rack"}, "takes one label"),
    ],
)
@pytest.mark.parametrize("on_pods", [False, True])
def test_a_bad_annotation_holds_up_its_gang_and_says_why(notes, said, on_pods):
    objects = gang(2, None, annotations=notes) if on_pods else gang(2, notes)
    core = FormatsCore(*fleet(a1=3), *objects, o.pod("lone"))
    core.wait(2)
    assert list(core.bound()) == ["lone"]
    assert said in core.messages["g-0"]
