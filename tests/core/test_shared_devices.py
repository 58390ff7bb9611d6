"""Shared, partitioned and tainted devices, and how the releases differ over them."""

import itertools
import random
from fractions import Fraction

import numpy as np
import pytest

from berth.model.base import InputError
from berth.model.features import Features
from berth.model.pod import Pod
from berth.plugins.dynamic_resources import allocator
from berth.plugins.dynamic_resources.cost import claim_costs
from berth.plugins.dynamic_resources.counts import device_counts
from berth.state.selection import Selection, Supposition
from tests.core.test_devices import allocate, allocated_on, given
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core, decode, relative

STEPS = {"default": "20Gi", "validRange": {"min": "10Gi", "step": "10Gi", "max": "60Gi"}}
VALUES = {"default": "20Gi", "validValues": ["20Gi", "40Gi"]}
HALVES = [c.partition("whole", 80), c.partition("left", 40), c.partition("right", 40)]
ANY_TAINT = [{"operator": "Exists"}]


def cluster(*objects, minor=34, gates=None):
    return Core(o.node("a"), c.device_class(), *objects, features=Features.of(minor, gates))


def with_devices(*devices, **release):
    return cluster(c.resource_slice("a", list(devices)), **release)


def names(allocation):
    return allocation and [each.device for each in allocation.devices.results]


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        ({}, "1500M", "1500000000"),
        ({}, None, "80Gi"),
        ({}, "81Gi", None),
        ({}, "-5Gi", "0"),
        (STEPS, None, "20Gi"),
        (STEPS, "1", "10Gi"),
        (STEPS, "25Gi", "30Gi"),
        (STEPS, "60Gi", "60Gi"),
        (STEPS, "61Gi", None),
        (VALUES, "21Gi", "40Gi"),
        (VALUES, "41Gi", None),
    ],
)
def test_a_share_is_rounded_by_its_devices_policy(policy, asked, consumed):
    found = allocate(with_devices(c.shared_device("d", **policy)), c.share(asked) if asked else c.wanting())
    assert (found and found.devices.results[0].consumed_capacity["memory"]) == consumed


@pytest.mark.parametrize(("fractional", "consumed"), [(False, "2"), (True, "1250m")])
def test_steps_are_whole_units_unless_a_gate_allows_thousandths(fractional, consumed):
    device = c.shared_device("d", "4", default="1", validRange={"min": "1", "step": "250m"})
    core = with_devices(device, gates={"DRAFractionalCapacityRange": fractional})
    assert allocate(core, c.share("1100m")).devices.results[0].consumed_capacity == {"memory": consumed}


def test_a_share_consumes_every_capacity_and_must_spell_its_name_as_the_driver_does():
    device = c.shared_device("d")
    device["capacity"]["compute"] = {"value": "100", "requestPolicy": {"default": "50"}}
    core = with_devices(device)
    assert not allocate(core, c.wanting(capacity={"requests": {f"{c.GPUS}/memory": "1Gi"}}), name="x")
    first, second, third = (allocate(core, c.share("1Gi"), name=name) for name in "pqr")
    assert first.devices.results[0].consumed_capacity == {"compute": "50", "memory": "1Gi"}
    assert first.devices.results[0].share_id != second.devices.results[0].share_id
    assert third is None


def test_on_an_ordinary_device_amounts_only_filter():
    core = with_devices(c.device("small", "16Gi"), c.device("large"))
    (result,) = allocate(core, c.share("20Gi")).devices.results
    assert (result.device, result.share_id, result.consumed_capacity) == ("large", "", {})
    assert not allocate(core, c.share("20Gi"), name="q")


def test_a_device_serves_several_requests_of_a_claim_but_each_only_once():
    assert names(allocate(with_devices(c.shared_device("d")), c.share("40Gi"), c.share("40Gi"))) == ["d", "d"]
    assert not allocate(with_devices(c.shared_device("d")), c.share("1Gi", count=2))


def test_an_allocation_without_a_share_id_holds_the_whole_device():
    core = cluster(c.resource_slice("a", [c.shared_device("d0")]), c.device_claim("old") | allocated_on("a"))
    assert not allocate(core, c.share("1Gi"))


def test_a_share_that_several_pods_assume_counts_once():
    core = with_devices(c.shared_device("d"))
    core.add(c.device_claim("x", c.share("40Gi")), *(c.claiming(f"s{i}", "x") for i in range(3)))
    assert len(core.preparations()) == 3
    assert allocate(core, c.share("40Gi"))
    assert not allocate(core, c.share("1"), name="q")


@pytest.mark.parametrize(("minor", "expected"), [(36, ["idle"]), (37, None)])
def test_all_leaves_out_a_full_device_until_1_37(minor, expected):
    core = with_devices(c.shared_device("full"), c.shared_device("idle"), minor=minor)
    allocate(core, name="first")
    assert names(allocate(core, c.share("1Gi", allocationMode="All"))) == expected


def test_a_request_for_all_wakes_when_the_device_in_its_way_fills_up():
    core = with_devices(c.shared_device("hot", fields={"taints": [o.taint("hot")]}), c.shared_device("d"))
    assert not allocate(core, c.share("1Gi", allocationMode="All"))
    core.add(c.device_claim("q", c.wanting(tolerations=ANY_TAINT)), c.claiming("q", "q"))
    assert list(core.preparations()) == ["q", "p"]


def test_distinct_attributes_differ_over_all_of_a_requests_devices():
    distinct = {"constraints": [{"distinctAttribute": f"{c.GPUS}/numa"}]}
    devices = [c.device("bare"), *(c.device(f"d{i}", numa=numa) for i, numa in enumerate([1, 2, 1, 3]))]
    assert names(allocate(with_devices(*devices), c.wanting(count=3), **distinct)) == ["d0", "d1", "d3"]
    assert not allocate(with_devices(*devices[:4]), c.wanting(count=3), **distinct)


def test_lists_match_if_they_all_have_a_value_in_common():
    devices = [c.device(f"d{i}", bus={"ints": each}) for i, each in enumerate([[1, 2], [2, 3], [3, 1], [2]])]
    match = {"constraints": [{"matchAttribute": f"{c.GPUS}/bus"}]}
    assert names(allocate(with_devices(*devices), c.wanting(count=3), **match)) == ["d0", "d1", "d3"]


@pytest.mark.parametrize("apart", [False, True])
def test_partitions_exclude_each_other_through_their_counters(apart):
    core = cluster(*c.partitioned("a", HALVES, apart=apart))
    assert not allocate(core, c.sized(80), c.sized(40), name="both")
    assert names(allocate(core, c.sized(40), name="first")) == ["left"]
    assert not allocate(core, c.sized(80), name="whole")
    assert names(allocate(core, name="any")) == ["right"]


def test_in_1_34_a_counter_sets_name_belongs_to_its_slice():
    slices = [c.partitioned("a", [c.partition(name, 80)])[0] for name in "xy"]
    for each, name in zip(slices, "xy", strict=True):
        each["metadata"]["name"], each["spec"]["pool"]["resourceSliceCount"] = name, 2
    assert names(allocate(cluster(*slices), c.wanting(count=2))) == ["x", "y"]


def test_a_shared_partition_draws_on_its_counters_once():
    shared = c.partition("left", 40, fields={"allowMultipleAllocations": True})
    core = cluster(*c.partitioned("a", [shared, c.partition("right", 40), c.partition("third", 40)]))
    assert names(allocate(core, c.share("10Gi"), c.share("10Gi"))) == ["left", "left"]
    assert names(allocate(core, c.share("10Gi"), c.share("40Gi"), name="q")) == ["left", "right"]
    assert not allocate(core, c.share("40Gi"), name="r")


def test_devices_on_other_nodes_draw_on_the_same_counters():
    zone = o.on_nodes((o.ZONE, "In", "z"))
    devices = [
        c.partition("on-a", 40, fields={"nodeName": "a"}),
        c.partition("on-b", 40, fields={"nodeName": "b"}),
        c.partition("both", 80, fields={"nodeSelector": zone}),
    ]
    pool = c.partitioned("pool", devices, apart=True, perDeviceNodeSelection=True)
    core = cluster(*(o.node(name, labels={o.ZONE: "z"}) for name in "ab"), o.node("out"), *pool, minor=36)
    core.add(c.device_claim("half", c.sized(40)), c.device_claim("all", c.sized(80)))
    assert core.feasible(c.claiming("x", "half")) == core.feasible(c.claiming("x", "all")) == {"a", "b"}
    assert allocate(core, c.sized(80)).node_selector.node_selector_terms[0].match_expressions[0].key == o.ZONE
    assert core.feasible(c.claiming("x", "half")) == set()


@pytest.mark.parametrize(("minor", "expected"), [(34, ["d0"]), (35, None)])
def test_an_incomplete_pool_gives_no_devices_from_1_35(minor, expected):
    core = cluster(c.resource_slice("a", 1, slices=2), minor=minor)
    assert names(allocate(core)) == expected


def test_counters_of_an_incomplete_pool_are_not_drawn_on_until_it_is_whole():
    slices = [*c.partitioned("a", HALVES, apart=True), c.resource_slice("a", [c.partition("z", 80)], "z")]
    for each in slices:
        each["spec"]["pool"]["resourceSliceCount"] = 3
    core = cluster(*slices[:2])
    assert not allocate(core)
    core.add(slices[2])
    assert list(core.preparations()) == ["p"]


@pytest.mark.parametrize(
    ("devices", "fault"),
    [
        ([c.device("d"), c.device("d")], "repeats a device's name"),
        ([c.partition("d", 1, "absent")], "lacks the counter set absent"),
        ([c.partition("d", 1, cores=1)], "lacks the counter cores in the set gpu"),
    ],
)
def test_an_invalid_pool_is_passed_over_and_said_to_be(devices, fault):
    old, new = (cluster(*c.partitioned("a", devices), minor=minor) for minor in (34, 35))
    assert (allocate(old), allocate(new)) == (None, None)
    assert f"matching devices that are in a pool that {fault}" in old.messages["p"]
    assert new.messages["p"].startswith("0/1 nodes are available: 1 invalid resource pools were encountered.")
    new.add(c.resource_slice("sound", 1, nodeName="a"))
    assert list(new.preparations()) == ["p"]


@pytest.mark.parametrize(
    ("minor", "order"), [(35, ["z", "fabric", "attached"]), (36, ["fabric", "z", "attached"])]
)
def test_pools_are_tried_by_name_from_1_36_and_those_with_binding_conditions_last(minor, order):
    pools = [
        c.resource_slice("attached", [c.device("d", fields=c.ATTACHED)], nodeName="a"),
        c.resource_slice("fabric", 1, allNodes=True),
        c.resource_slice("z", 1, nodeName="a"),
    ]
    assert [
        each.pool for each in allocate(cluster(*pools, minor=minor), c.wanting(count=3)).devices.results
    ] == order


@pytest.mark.parametrize(
    ("effect", "toleration", "allowed"),
    [
        ("NoSchedule", None, False),
        ("NoExecute", None, False),
        ("None", None, True),
        ("Future", None, True),
        ("NoExecute", {"operator": "Exists", "tolerationSeconds": 0}, True),
        ("NoSchedule", {"key": "ecc", "value": "5"}, True),
        ("NoSchedule", {"key": "ecc", "value": "4"}, False),
        ("NoSchedule", {"key": "ecc", "operator": "Gt", "value": "4"}, False),
        ("NoSchedule", {"key": "ecc", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_a_taint_bars_all_but_those_that_tolerate_it(effect, toleration, allowed):
    core = with_devices(c.device("d", fields={"taints": [{"key": "ecc", "value": "5", "effect": effect}]}))
    tolerations = [toleration] if toleration else []
    found = allocate(core, [c.wanting(count=2), c.wanting(tolerations=tolerations)])
    assert bool(found) == allowed
    assert not found or c.plain(found.devices.results[0].tolerations) == tolerations


@pytest.mark.parametrize(
    ("selector", "left"),
    [
        (None, ["d0", "d1"]),
        ({}, []),
        ({"driver": c.GPUS, "pool": "a", "device": "d0"}, ["d1"]),
        ({"pool": "b"}, ["d0", "d1"]),
        ({"driver": "other.example.com", "device": "d0"}, ["d0", "d1"]),
        ({"deviceClassName": "gpu", "selectors": c.selectors(f"{c.attribute('index')} == 1")}, ["d0"]),
        ({"deviceClassName": "absent"}, ["d0", "d1"]),
    ],
)
def test_a_rule_taints_the_devices_that_it_selects_until_it_goes(selector, left):
    core = cluster(c.resource_slice("a", 2), c.taint_rule("drain", selector))
    assert [each for name in "pq" for each in names(allocate(core, name=name)) or ()] == left
    core.delete("DeviceTaintRule", "drain")
    assert len(core.preparations()) == 2 - len(left)


ATTACHED = c.resource_slice("a", [c.device("d", fields=c.ATTACHED)])
TAINTED = c.resource_slice("a", [c.device("d", fields={"taints": [o.taint("x")]})])


@pytest.mark.parametrize(
    ("gate", "objects", "wanted", "fits_without"),
    [
        ("DRADeviceTaints", [TAINTED], c.wanting(), True),
        ("DRADeviceTaintRules", [c.resource_slice("a"), c.taint_rule("all", {})], c.wanting(), True),
        ("DRAPartitionableDevices", c.partitioned("a", HALVES), c.wanting(), False),
        ("DRAConsumableCapacity", [c.resource_slice("a")], c.share("1Gi"), False),
        ("DRADeviceBindingConditions", [ATTACHED], c.wanting(), False),
        ("DRAAdminAccess", [c.resource_slice("a")], c.wanting(adminAccess=True), False),
        ("DRAPrioritizedList", [c.resource_slice("a")], [c.wanting()], False),
    ],
)  # fmt: skip
def test_a_gate_turns_its_feature_off(gate, objects, wanted, fits_without):
    off = cluster(*objects, gates={gate: False})
    assert (bool(allocate(cluster(*objects), wanted)), bool(allocate(off, wanted))) == (
        not fits_without,
        fits_without,
    )
    assert fits_without or "which a feature gate turns off" in off.messages["p"]


def test_an_upgrade_wakes_the_pods_that_its_rules_admit():
    core = cluster(c.resource_slice("a", 1, slices=2), minor=35)
    assert not allocate(core)
    core.cluster.set_features(Features.of(34))
    assert list(core.preparations()) == ["p"]


@pytest.mark.parametrize(("minor", "requests"), [(36, ("r0",)), (37, ())])
def test_configuration_for_all_requests_names_none_from_1_37(minor, requests):
    config = [{"opaque": {"driver": c.GPUS, "parameters": {}}}]
    core = cluster(c.device_class(config=config), c.resource_slice("a"), minor=minor)
    assert [each.requests for each in allocate(core).devices.config] == [requests]


@pytest.mark.parametrize(("minor", "scores"), [(34, [0, 0, 0]), (35, [50, 24, 0])])
def test_earlier_alternatives_score_higher_from_1_35(minor, scores):
    """They are worth 8, 7 and 6, so 100, 87 and 75, with a weight of 2."""
    slices = [c.resource_slice(node, count) for node, count in zip("abc", (3, 2, 1), strict=True)]
    claim = c.device_claim("x", [c.wanting(count=count) for count in (3, 2, 1)])
    core = cluster(o.node("b"), o.node("c"), *slices, claim, minor=minor)
    assert relative(core.scores(c.claiming("p", "x"))) == dict(zip("abc", scores, strict=True))


def test_the_first_fit_is_kube_schedulers_even_where_a_better_alternative_could_be_made_to_fit():
    first = f"{c.attribute('index')} == 0"
    found = allocate(cluster(c.resource_slice("a")), c.wanting(), [c.wanting(first), c.wanting()])
    assert given(found) == [("r0", "d0"), ("r1/a1", "d1")]


@pytest.mark.parametrize("first_steps", [allocator.FIRST_STEPS, 0])
def test_an_allocation_is_found_whenever_exhaustive_search_finds_one(monkeypatch, first_steps):
    monkeypatch.setattr(allocator, "FIRST_STEPS", first_steps)
    outcomes = []
    for seed in range(120):
        dice = random.Random(seed)
        # Whether it is shared, its size, its counter set and its numa node.
        kinds = [
            (dice.random() < 0.4, dice.choice([2, 4]), dice.choice("xy"), dice.randint(0, 2))
            for _ in range(5)
        ]
        wants = [(dice.randint(1, 3), dice.choice([1, 1, 2])) for _ in range(3)]
        rule = dice.choice(["matchAttribute", "distinctAttribute"])

        def valid(chosen, kinds=kinds, wants=wants, rule=rule):
            asked = {
                i: [size for (size, _), own in zip(wants, chosen, strict=True) if i in own] for i in range(5)
            }
            used = [(kinds[i], sizes) for i, sizes in asked.items() if sizes]
            numa = [kinds[i][3] for own in chosen[1:] for i in own]
            return (
                all(sum(sizes) <= kind[1] and (kind[0] or len(sizes) == 1) for kind, sizes in used)
                and all(sum(kind[1] for kind, _ in used if kind[2] == name) <= 8 for name in "xy")
                and len(set(numa)) == (1 if rule == "matchAttribute" else len(numa))
            )

        devices = [
            c.partition(str(i), size, name, {"allowMultipleAllocations": shared})
            for i, (shared, size, name, _) in enumerate(kinds)
        ]
        for device, kind in zip(devices, kinds, strict=True):
            device["attributes"]["numa"] = {"int": kind[3]}
        core = cluster(*c.partitioned("a", devices, {name: {"memory": "8Gi"} for name in "xy"}))
        constraints = [{rule: f"{c.GPUS}/numa", "requests": ["r1", "r2"]}]
        found = given(
            allocate(core, *[c.share(f"{s}Gi", count=n) for s, n in wants], constraints=constraints)
        )
        chosen = found and tuple(tuple(int(d) for r, d in found if r == f"r{i}") for i in range(3))
        ways = itertools.product(*[itertools.combinations(range(5), count) for _, count in wants])
        first = next(filter(valid, ways), None)
        assert (
            chosen == first
            if first_steps
            else (bool(chosen) == bool(first) and (not chosen or valid(chosen)))
        )
        outcomes.append(bool(found))
    assert 20 < sum(outcomes) < 100


def mig(gpus):
    """Each has seven places, under partitions of one, three and seven."""
    devices = [
        c.partition(f"{gpu}-{size}-{at}", size, gpu, cores=size, **{f"s{i}": 1 for i in range(at, at + size)})
        for gpu in gpus
        for size, starts in ((1, range(7)), (3, (0, 4)), (7, (0,)))
        for at in starts
    ]
    return c.partitioned("a", devices, {gpu: {"cores": 7, **{f"s{i}": 1 for i in range(7)}} for gpu in gpus})


def test_a_node_full_of_partitions_is_searched_to_the_end():
    gpus = [f"g{i}" for i in range(8)]
    assert len(given(allocate(cluster(*mig(gpus)), c.sized(1, count=8), c.sized(3, count=16)))) == 24
    core = cluster(*mig(gpus))
    assert not allocate(core, c.sized(3, count=17))
    assert not allocate(core, c.sized(1, count=2), c.sized(7, count=8), name="q")
    assert not [each for each in core.messages.values() if "timed out" in each]


def test_a_gangs_earlier_shares_move_to_make_room_for_a_later_one():
    core = with_devices(c.shared_device("x"), c.shared_device("y"))
    for index, size in enumerate([30, 30, 50, 50]):
        uses = [{"name": "c", "resourceClaimName": f"c{index}"}]
        core.add(
            c.device_claim(f"c{index}", c.share(f"{size}Gi")),
            o.member("g", f"g{index}", "10m", resourceClaims=uses),
        )
    core.add(o.pod_group("g", 4))
    assert len(core.preparations()) == 4
    assert [slot.left for slot in core.cluster.devices.local_stock("a").stock.slots] == [(0,), (0,)]


def test_a_backlog_of_like_claims_costs_two_attempts_for_each_freed_device():
    core = cluster(c.resource_slice("a", 1), c.device_claim("old") | allocated_on("a"))
    core.add(*(each for i in range(50) for each in (c.device_claim(f"p{i}"), c.claiming(f"p{i}", f"p{i}"))))
    core.run()
    before = core.attempts
    core.delete("ResourceClaim", "old")
    assert (list(core.preparations()), core.attempts - before) == (["p0"], 2)
    core.add(c.device_claim("p30") | allocated_on("a", "elsewhere"))
    assert list(core.preparations()) == ["p30"]


def running(*pods):
    """On a shared device, a claim of 40Gi for `one`, and another for `two` and `three` together."""
    core = with_devices(c.shared_device("d"))
    core.add(c.device_claim("x", c.share("40Gi")), c.device_claim("y", c.share("40Gi")))
    core.add(c.claiming("one", "x"), c.claiming("two", "y"), c.claiming("three", "y"), *pods)
    core.run()
    return core


@pytest.mark.parametrize(
    ("gone", "also_uses", "fits"),
    [(["one"], [], True), (["two"], [], False), (["two", "three"], [], True), (["one"], ["x"], False)],
)
def test_a_claim_frees_its_devices_in_a_trial_once_all_its_pods_are_gone(gone, also_uses, fits):
    core = running(c.device_claim("z", c.share("40Gi")))
    state, manifest = core.cluster, c.claiming("p", "z", *also_uses)
    pod, host = Pod.of(decode(manifest)), state.nodes.by_name["a"]
    zeros = np.zeros(len(gone), np.int64)
    without = Supposition(state, np.array([host.row]), [host.pods[uid] for uid in gone], zeros, zeros - 1)
    with state.freeing_devices([pod]):
        rules = core.scheduler._cycle.evaluator.planner.plan(pod.shape).filters
        assert (not any(mask.any() for rule in rules for _, mask in rule.refusals(without))) == fits
        with state.trial():
            for uid in gone:
                state.remove(uid)
            assert bool(core.feasible(manifest)) == fits
        assert not core.feasible(manifest)
    with state.trial():
        for uid in gone:
            state.remove(uid)
        assert not core.feasible(manifest)
    core.run()


@pytest.mark.parametrize(
    ("objects", "wanted", "least", "real"),
    [
        ([c.resource_slice("a", 3)], c.wanting(allocationMode="All"), 1, 3),
        ([c.resource_slice("a")], c.wanting(adminAccess=True), 0, 0),
        ([c.resource_slice("a")], [c.wanting(count=2), c.wanting()], 1, 2),
        ([c.resource_slice("a", [c.shared_device("d", **STEPS)])], c.share("25Gi"), "3/8", "3/8"),
        ([c.resource_slice("a", [c.device("x"), c.shared_device("y")])], c.share("8Gi"), "1/10", 1),
        (mig(["g"]), c.sized(3, count=2), "6/7", "6/7"),
        (mig(["g"]), c.sized(7), 1, 1),
    ],
)
def test_a_share_or_a_partition_costs_its_fraction_of_a_device(objects, wanted, least, real):
    core = cluster(*objects, c.device_claim("x", wanted))
    pod = Pod.of(decode(manifest := c.claiming("p", "x")))
    assert claim_costs(core.cluster, pod)["default/x"].get("gpu", 0) == Fraction(least)
    core.add(manifest)
    core.run()
    assert claim_costs(core.cluster, pod)["default/x"].get("gpu", 0) == Fraction(real)


def test_an_extended_resource_counts_the_devices_that_a_node_reaches():
    slices = [
        c.resource_slice("a", [c.shared_device("x"), c.device("y")]),
        c.resource_slice("f", 1, allNodes=True),
    ]
    core = cluster(o.node("b"), c.device_class(extendedResourceName=o.GPU), *slices)
    counts, nodes = device_counts(core.cluster, o.GPU), Selection(core.cluster, np.arange(2))
    assert [each.tolist() for each in counts.on(nodes)] == [[3, 1], [0, 0]]
    allocate(core, c.share("1Gi", count=3))
    assert [each.tolist() for each in counts.on(nodes)] == [[3, 1], [3, 1]]
    assert device_counts(core.cluster, "example.com/other") is None


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            c.resource_slice("a", [c.shared_device("d", validRange={"step": "0"})]),
            "device d: capacity memory: v",
        ),
        (c.resource_slice("a", [c.partition("d", 1, memory="1GB")]), "device d: '1GB' is not a quantity"),
        (c.partitioned("a", [], {"gpu": {"memory": "x"}})[0], "counter set gpu: 'x' is not a quantity"),
        (c.resource_slice("a", 1, perDeviceNodeSelection=True), "device d0: needs exactly one of nodeName"),
        (c.device_claim("x", c.share("1GB")), "'1GB' is not a quantity"),
    ],
)
def test_a_bad_object_is_refused_and_changes_nothing(bad, message):
    core = cluster(c.resource_slice("a"))
    with pytest.raises(InputError, match=message):
        core.add(bad)
    assert allocate(core)
