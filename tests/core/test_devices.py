import itertools
import random

import pytest

from berth.engine.actions import Prepare
from berth.engine.changes import BindFailed, Prepared
from berth.state.steps import ClearClaimStatus, DeleteClaim, ReleaseClaim
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core

CLAIM = "ResourceClaim"
NUMA = [{"matchAttribute": f"{c.GPUS}/numa"}]


def cluster(devices=2, *more, **class_spec):
    return Core(o.node("a"), c.device_class(**class_spec), c.resource_slice("a", devices), *more)


def allocate(core, *requests, name="p", **fields):
    """The allocation that a new pod's claim gets, or None."""
    core.add(c.device_claim(name, *requests, **fields), c.claiming(name, name))
    prepare = core.preparations().get(name)
    return prepare and prepare.steps[0].allocation


def given(allocation):
    return allocation and [(each.request, each.device) for each in allocation.devices.results]


def allocated_on(node, pool="a", *consumers):
    results = [{"request": "r0", "driver": c.GPUS, "pool": pool, "device": "d0"}]
    where = o.on_nodes(("metadata.name", "In", node), field="matchFields")
    reserved = [{"resource": "pods", "name": each, "uid": each} for each in consumers]
    return {
        "status": {
            "allocation": {"devices": {"results": results}, "nodeSelector": where},
            "reservedFor": reserved,
        }
    }


def test_a_device_stays_taken_through_a_late_event_and_its_pods_deletion():
    core = cluster(1, c.device_claim("x"), c.claiming("p", "x"), c.device_claim("y"), c.claiming("q", "y"))
    prepare = core.preparations()["p"]
    core.edit(CLAIM, "x", metadata={"labels": {"edited": "earlier"}})
    core.delete("Pod", "p")
    assert core.run() == []
    core.apply(Prepared(prepare, "refused"))
    assert list(core.preparations()) == ["q"]


def test_a_flexible_request_gives_way_to_a_picky_one():
    assert given(allocate(cluster(), c.wanting(), c.wanting(f"{c.attribute('index')} == 0"))) == [
        ("r0", "d1"),
        ("r1", "d0"),
    ]


def test_the_first_alternative_that_leaves_a_solution_is_chosen():
    assert given(allocate(cluster(), [c.wanting(count=2), c.wanting()], c.wanting())) == [
        ("r0/a1", "d0"),
        ("r1", "d1"),
    ]


def test_all_means_every_matching_device_of_a_complete_pool():
    everything = c.wanting(allocationMode="All")
    assert len(given(allocate(cluster(3), everything))) == 3
    assert allocate(cluster(3, c.device_claim("other") | allocated_on("a")), everything) is None
    updating = cluster(3, c.resource_slice("a", 3, slices=2))
    assert allocate(updating, everything) is None
    assert "being updated" in updating.messages["p"]


def test_admin_access_neither_needs_nor_takes_a_free_device():
    core = cluster(1)
    assert allocate(core, c.wanting(adminAccess=True), name="first").devices.results[0].admin_access
    assert allocate(core, name="second")
    assert allocate(core, c.wanting(adminAccess=True), name="third")
    assert allocate(core, name="fourth") is None


def test_only_a_pools_newest_generation_counts():
    core = cluster(4, c.resource_slice("a", [c.device("new")], name="newer", generation=2))
    assert given(allocate(core)) == [("r0", "new")]
    assert allocate(core, name="q") is None


def test_configuration_is_copied_for_the_chosen_alternative():
    def setting(value, *requests):
        return {"requests": list(requests), "opaque": {"driver": c.GPUS, "parameters": {"value": value}}}

    core = cluster(1, config=[setting("class")])
    allocation = allocate(
        core,
        [c.wanting(count=2), c.wanting()],
        config=[setting("all"), setting("two", "r0/a0"), setting("one", "r0/a1")],
    )
    assert [
        (each.source, each.requests, each.opaque.parameters["value"]) for each in allocation.devices.config
    ] == [
        ("FromClass", ("r0/a1",), "class"),
        ("FromClaim", (), "all"),
        ("FromClaim", ("r0/a1",), "one"),
    ]


def test_pods_that_share_a_claim_follow_it_before_it_is_written():
    core = cluster(
        1,
        *(o.node(name, extra={"pods": "999"}) for name in "ab"),
        c.resource_slice("b"),
        c.device_claim("x"),
        *(c.claiming(f"p{i}", "x") for i in range(257)),
    )
    first, *others = [each.steps[0].allocation for each in core.preparations().values()]
    assert others == [first] * 255
    assert len({host.name for host in core.cluster.placed.values()}) == 1
    assert "resourceclaim in use" in core.messages["p256"]


def test_a_claim_that_blocks_its_only_pod_is_deallocated():
    core = cluster(1, c.device_claim("x") | allocated_on("gone", "gone", "other"), c.claiming("p", "x"))
    assert core.preparations() == {}
    core.add(c.device_claim("x") | allocated_on("gone", "gone"))
    repair = core.preparations()["p"]
    assert [(type(step), step.deallocates) for step in repair.steps] == [(ReleaseClaim, True)]
    core.add(c.device_claim("x"))
    assert core.run() == []
    core.apply(Prepared(repair))
    assert given(core.preparations()["p"].steps[0].allocation) == [("r0", "d0")]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"allocationMode": "Some"}, "allocationMode Some, which Berth does not support"),
        ({"count": 10**18}, "exceeds the claim limit of 32"),
        ({"deviceClassName": "x"}, "device class x does not exist"),
    ],
)
def test_a_claim_that_no_node_could_serve_says_why(fields, text):
    core = cluster()
    assert allocate(core, c.wanting(**fields)) is None
    assert text in core.messages["p"]


def test_the_search_is_bounded():
    core = cluster(31)
    assert allocate(core, *[[c.wanting()] * 8] * 32) is None
    assert "timed out trying to allocate devices" in core.messages["p"]


def test_an_allocation_is_found_whenever_exhaustive_search_finds_one():
    outcomes = []
    for seed in range(150):
        dice = random.Random(seed)
        traits = [{"numa": dice.randint(0, 1), "kind": dice.randint(0, 2)} for _ in range(6)]
        wants = [(dice.sample(range(3), 2), dice.randint(1, 2)) for _ in range(3)]
        slots = [(i, kinds) for i, (kinds, count) in enumerate(wants) for _ in range(count)]

        def valid(chosen, slots=slots, traits=traits):
            pairs = list(zip(slots, (traits[index] for index in chosen), strict=True))
            return (
                all(d["kind"] in kinds for (_, kinds), d in pairs)
                and len({d["numa"] for (i, _), d in pairs if i < 2}) == 1
            )

        core = cluster([c.device(f"d{i}", **each) for i, each in enumerate(traits)])
        requests = [c.wanting(f"{c.attribute('kind')} in {kinds}", count=count) for kinds, count in wants]
        found = given(allocate(core, *requests, constraints=[NUMA[0] | {"requests": ["r0", "r1"]}]))
        assert bool(found) == any(map(valid, itertools.permutations(range(6), len(slots))))
        assert not found or (
            valid([int(name[1]) for _, name in found]) and len({name for _, name in found}) == len(slots)
        )
        outcomes.append(bool(found))
    assert 20 < sum(outcomes) < 130


MEMORY = f'device.capacity["{c.GPUS}"].memory'
TRUTHS = [
    f'{MEMORY} == quantity("81920Mi") && {MEMORY}.compareTo(quantity("80G")) > 0',
    f'{MEMORY}.sub(quantity("80Gi")).add(2).asInteger() == 2 && sign(quantity("-1")) == -1',
    '!quantity("1500m").isInteger() && quantity("1500m").asApproximateFloat() == 1.5 && !isQuantity("1GB")',
    f'{c.attribute("version")}.isLessThan(semver("1.10.0")) && semver("1.9.3").minor() == 9',
    'semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))',
    'semver("1.0.0-rc").isLessThan(semver("1.0.0"))',
    'semver("v1.02", true) == semver("1.2.0+build") && !isSemver("1.2")',
    'device.attributes["absent.example.com"].size() == 0 && !("other" in device.attributes)',
    'device.attributes["other.example.com"].?model.orValue("none") == "none"',
    f'cel.bind(a, device.attributes["{c.GPUS}"], a.model.lowerAscii() == "h100" && !has(a.absent))',
    'device.attributes["resource.kubernetes.io"].pcieRoot.matches("^pci[0-9]+$")',
    f'device.attributes["{c.GPUS}"].exists(key, value, key == "model")',
    "1 < 1.5 && sets.contains([1, 2], [2]) && [1, 2].sum() == 3",
]
TRAITS = {"model": "H100", "version": {"version": "1.9.3"}, "resource.kubernetes.io/pcieRoot": "pci0"}


@pytest.mark.parametrize("expression", TRUTHS)
def test_selectors_have_kubernetes_functions(expression):
    core = cluster([c.device("d", **TRAITS)])
    assert allocate(core, c.wanting(f"!({expression})"), name="opposite") is None
    assert "cannot allocate all claims" in core.messages["opposite"]
    assert allocate(core, c.wanting(expression))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (f"{c.attribute('absent')} == 1", "no such key: absent"),
        ("device.driver", "not a bool"),
        ("device.(", "compile error"),
        ('quantity("1GB") == quantity("1")', "'1GB' is not a quantity"),
        ("lists.range(999).all(a, lists.range(999).all(b, true))", "budget exceeded"),
    ],
)
def test_a_failing_selector_is_its_own_pods_error(expression, cause):
    core = cluster(
        1,
        c.device_claim("bad", c.wanting(expression)),
        c.claiming("bad", "bad"),
        c.device_claim("good"),
        c.claiming("good", "good"),
    )
    report, prepare = core.run()
    assert (report.reason, prepare.pod.name) == ("SchedulerError", "good")
    assert cause in report.message


def test_a_selector_may_fail_on_a_node_that_another_filter_refuses():
    core = cluster(1, o.node("b", unschedulable=True), c.resource_slice("b", [c.device("bare")]))
    assert allocate(core, c.wanting(f"{c.attribute('index')} == 0"))


def gpus(name, count, **fields):
    return o.container(name, {"cpu": "10m", o.GPU: str(count)}, **fields)


def test_nodes_that_count_a_resource_and_nodes_that_publish_it_serve_one_cluster():
    core = cluster(2, o.node("plugin", extra={o.GPU: "1"}), o.node("bare"), extendedResourceName=o.GPU)
    core.add(*(o.pod(f"p{i}", containers=[gpus("main", 1)]) for i in range(4)))
    assert sorted(type(action).__name__ for action in core.run()) == ["Bind", "Prepare", "Prepare", "Report"]
    assert "1 Insufficient example.com/gpu, 2 cannot allocate all claims" in core.messages["p3"]


def test_a_pod_wakes_when_a_class_comes_to_serve_its_resource():
    core = cluster(1, o.pod("p", containers=[gpus("main", 1)]))
    assert core.preparations() == {}
    core.add(c.device_class(extendedResourceName=o.GPU))
    assert list(core.preparations()) == ["p"]


def test_a_class_serves_its_implicit_name_but_not_in_a_profile_without_the_plugin():
    pod = o.pod("p", extra={"deviceclass.resource.kubernetes.io/gpu": "1"})
    without = {"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}
    assert cluster().feasible(pod) == {"a"}
    assert Core(*cluster().objects.values(), profiles=[without]).feasible(pod) == set()


def test_init_containers_borrow_the_devices_of_later_containers():
    starters = [gpus("small", 1), gpus("side", 1, restartPolicy="Always"), gpus("large", 5)]
    core = cluster(
        6, o.pod("p", initContainers=starters, containers=[gpus("main", 2)]), extendedResourceName=o.GPU
    )
    (step,) = core.preparations()["p"].steps
    side, large, main = (f"container-{i}-request-1" for i in (1, 2, 3))
    assert {each.name: each.exactly.count for each in step.requests} == {side: 1, main: 2, large: 3}
    assert {(container, request) for container, _, request in step.mappings} == {
        ("side", side), ("main", main), ("small", side), ("large", main), ("large", large),
    }  # fmt: skip


def test_a_claim_made_for_a_binding_that_fails_is_deleted():
    core = cluster(1, o.pod("p", containers=[gpus("main", 1)]), extendedResourceName=o.GPU)
    prepare, made = core.preparations()["p"], c.device_claim("made") | allocated_on("a", "a", "p")
    made["metadata"] |= c.made_for("p")
    core.add(made)
    core.apply(Prepared(prepare))
    (undo,) = [each for each in core.apply(BindFailed("p", "denied")) if isinstance(each, Prepare)]
    assert [type(step) for step in undo.steps] == [DeleteClaim, ClearClaimStatus]
