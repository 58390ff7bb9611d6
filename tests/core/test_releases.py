"""The rules that later releases add or change. Every value here was worked out from upstream's formulas."""

import pytest

from berth.engine.changes import FeaturesSet
from berth.model.features import Emulation, Features
from berth.model.pod import Pod
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core, decode

RESTART_ALL = "RestartAllContainersOnContainerExits"
INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


def scoring_with(plugin, *objects, features, **args):
    """A core in which one plugin's score is the whole score."""
    plugins = {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": plugin}]}}
    profile = {"plugins": plugins, **(o.profile(**{plugin: args}) if args else {})}
    return Core(*objects, features=features, profiles=[profile])


def with_status(manifest, **status):
    return manifest | {"status": manifest.get("status", {}) | status}


def test_a_gate_decides_over_the_release_and_a_rule_needs_the_gates_that_it_depends_on():
    assert Features.of() == Features()
    assert [Features.of(minor).storage_capacity_score for minor in (34, 36, 37)] == [False, False, True]
    assert Features.of(34, {"StorageCapacityScoring": True}).storage_capacity_score
    assert not Features.of(37, {"StorageCapacityScoring": False}).storage_capacity_score
    assert not Features.of(37, {"DRADeviceTaints": False, "DRADeviceTaintRules": True}).device_taint_rules


@pytest.mark.parametrize(
    ("emulated", "server", "release", "caveat"),
    [
        (None, None, "1.34", ""),
        (None, 36, "1.36", ""),
        (35, 40, "1.35", ""),
        (None, 38, "1.37", "Kubernetes 1.38 is newer"),
        (33, 34, "1.34", "Kubernetes 1.33 is older"),
    ],
)
def test_the_flag_comes_before_the_server_and_an_unknown_release_gets_the_nearest(
    emulated, server, release, caveat
):
    emulation = Emulation(emulated)
    assert emulation.features(server).release == release
    assert emulation.caveat(server)[: len(caveat) or None] == caveat


def counted_cpu(manifest, features):
    return Pod.of(decode(manifest), features=features).shape.requests.amount("cpu")


def resizing(wanted, allocated, actual, **status):
    pod = o.pod("p", None, nodeName="a", resources={"requests": {"cpu": wanted}})
    return with_status(
        pod, allocatedResources={"cpu": allocated}, resources={"requests": {"cpu": actual}}, **status
    )


@pytest.mark.parametrize("minor", [34, 36, 37])
def test_a_pod_level_resize_counts_the_largest_size_unless_it_is_infeasible(minor):
    features = Features.of(minor)
    sizes = [("3", "1", "1"), ("1", "3", "2"), ("1", "1", "3")]
    assert [counted_cpu(resizing(*each), features) for each in sizes] == [3000] * 3
    assert counted_cpu(resizing("9", "2", "1", conditions=INFEASIBLE), features) == 2000
    off = Features.of(minor, {"InPlacePodLevelResourcesVerticalScaling": False})
    assert counted_cpu(resizing("1", "3", "3"), off) == 1000


def test_a_pod_waits_until_its_neighbours_shrinking_is_done():
    core = Core(o.node("a"), resizing("1", "3", "3"), o.pod("q", "2"))
    assert core.bindings() == {}
    core.add(resizing("1", "1", "1"))
    core.wait(10)
    assert core.bound("q") == {"q": "a"}


def reported(name, allocated, actual=None):
    resources = {"resources": {"requests": {"cpu": actual}}} if actual else {}
    return {"name": name, "allocatedResources": {"cpu": allocated}, **resources}


@pytest.mark.parametrize(
    ("status", "before", "after"),
    [
        # The two trade places: 3 + 3 by container, but 4 in every total.
        ({"containerStatuses": [reported("a", "3", "3"), reported("b", "1", "1")]}, 6000, 4000),
        # Without an actual size, what is allocated used not to count.
        ({"containerStatuses": [reported("a", "5")]}, 4000, 8000),
        ({"initContainerStatuses": [reported("init", "7", "7")]}, 4000, 7000),
        # A container that has no status has nothing when the resize is infeasible.
        ({"containerStatuses": [reported("a", "2", "2")], "conditions": INFEASIBLE}, 5000, 2000),
        # The pod's own totals stand for its containers'.
        (
            {
                "containerStatuses": [reported("a", "9", "9")],
                "allocatedResources": {"cpu": "5"},
                "resources": {"requests": {"cpu": "6"}},
            },
            12000,
            6000,
        ),
    ],
)
def test_from_1_37_a_resize_counts_the_largest_total(status, before, after):
    containers = [o.container("a", {"cpu": "1"}), o.container("b", {"cpu": "3"})]
    pod = o.pod("p", containers=containers, initContainers=[o.container("init", {"cpu": "1"})], nodeName="a")
    assert [counted_cpu(with_status(pod, **status), Features.of(minor)) for minor in (36, 37)] == [
        before,
        after,
    ]


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"),
    [
        ("Gt", "900", {"950"}),
        ("Gt", "-6", {"950", "900", "0", "-5"}),
        ("Lt", "900", {"0", "-5"}),
        ("Lt", "0900", set()),
    ],
)
def test_gt_and_lt_tolerate_the_taints_whose_values_are_greater_or_less(operator, value, tolerated):
    values = ["950", "900", "0", "-5", "0950", "+950", "", "high", str(2**63)]
    nodes = [o.node(f"n{each}", taints=[o.taint("sla") | {"value": each}]) for each in values]
    pod = o.pod("p", tolerations=[{"key": "sla", "operator": operator, "value": value}])
    assert Core(*nodes).feasible(pod) == {f"n{each}" for each in tolerated}
    assert not Core(*nodes, features=Features.of(36, {"TaintTolerationComparisonOperators": False})).feasible(
        pod
    )


def restarting_all(name="p"):
    return o.pod(
        name, initContainers=[o.container("init", restartPolicyRules=[{"action": "RestartAllContainers"}])]
    )


@pytest.mark.parametrize(
    ("pod", "feature"),
    [
        (restarting_all(), RESTART_ALL),
        (o.pod("p", hostNetwork=True, hostUsers=False), "UserNamespacesHostNetworkSupport"),
        (
            o.pod("p", containers=[o.container(volumeMounts=[{"bindMountOptions": ["noexec"]}])]),
            "VolumeBindMountOptions",
        ),
    ],
)
def test_a_pod_goes_only_where_its_features_are_declared(pod, feature):
    declaring = [with_status(o.node(name), declaredFeatures=[name, "Other"]) for name in (feature, "Another")]
    core = Core(o.node("old"), *declaring)
    assert core.feasible(pod) == {feature}
    assert len(core.feasible(o.pod("plain", hostUsers=False))) == 3
    core.apply(FeaturesSet(Features.of(36, {"NodeDeclaredFeatures": False})))
    assert len(core.feasible(pod)) == 3


def test_where_no_node_declares_anything_a_pod_waits_only_from_1_36_and_until_one_does():
    assert Core(o.node("a"), features=Features.of(35)).feasible(restarting_all()) == {"a"}
    core = Core(o.node("a"), restarting_all(), features=Features.of(36))
    assert core.bindings() == {}
    assert core.messages["p"].startswith(
        "0/1 nodes are available: 1 node(s) didn't match Pod's required features."
    )
    core.edit("Node", "a", status={"declaredFeatures": [RESTART_ALL]})
    core.wait(10)
    assert core.bound() == {"p": "a"}


def test_other_rules_wake_the_pods_that_wait():
    core = Core(o.node("a"), restarting_all(), features=Features.of(36))
    assert core.bindings() == {}
    core.apply(FeaturesSet(Features.of(35)))
    core.wait(10)
    assert core.bound() == {"p": "a"}


@pytest.mark.parametrize(
    ("minor", "scores"),
    [(35, {"empty": 87, "cpu": 62, "memory": 87}), (36, {"empty": 68, "cpu": 68, "memory": 81})],
)
def test_from_1_36_balance_is_scored_by_what_the_pod_changes(minor, scores):
    # The shares become (1/4, 0), (3/4, 0) and (1/4, 1/2), from balances of 100, 75 and 75.
    running = o.pod("x", "2", nodeName="cpu"), o.pod("y", None, "8Gi", nodeName="memory")
    core = scoring_with(
        "NodeResourcesBalancedAllocation", *map(o.node, scores), *running, features=Features.of(minor)
    )
    assert core.scores(o.pod("p", "1")) == scores


@pytest.mark.parametrize(
    ("plugin", "args", "before", "after"),
    [
        (
            "NodeResourcesFit",
            {"scoringStrategy": {"type": "MostAllocated", "resources": [{"name": o.GPU}]}},
            (50, 0, 0),
            (50, 75, 12),
        ),
        # The shares of cpu are 1/4 everywhere.
        (
            "NodeResourcesBalancedAllocation",
            {"resources": [{"name": "cpu"}, {"name": o.GPU}]},
            (87, 100, 100),
            (87, 75, 93),
        ),
    ],
)
def test_from_1_35_the_devices_behind_an_extended_resource_are_scored(plugin, args, before, after):
    nodes = [o.node("own", extra={o.GPU: "2"}), o.node("busy"), o.node("idle")]
    devices = [
        c.device_class(extendedResourceName=o.GPU),
        c.resource_slice("busy", 4),
        c.resource_slice("idle", 8),
    ]
    results = [{"request": "r0", "driver": c.GPUS, "pool": "busy", "device": f"d{i}"} for i in range(2)]
    used = with_status(
        c.device_claim("used", c.wanting(count=2)), allocation={"devices": {"results": results}}
    )
    for minor, scores in ((34, before), (35, after)):
        core = scoring_with(plugin, *nodes, *devices, used, features=Features.of(minor), **args)
        assert core.scores(o.pod("p", extra={o.GPU: "1"})) == dict(
            zip(("own", "busy", "idle"), scores, strict=True)
        )


@pytest.mark.parametrize(("minor", "score"), [(35, 7), (36, 48), (37, 24)])
def test_the_images_of_volumes_count_from_1_36(minor, score):
    # Half the nodes have them, so they count for 100 and 400 MiB, above 23 and out of 1,000 or 2,000.
    images = [
        {"names": ["app:1"], "sizeBytes": 200 << 20},
        {"names": ["model:latest"], "sizeBytes": 800 << 20},
    ]
    core = scoring_with(
        "ImageLocality", with_status(o.node("a"), images=images), o.node("b"), features=Features.of(minor)
    )
    assert core.scores(o.pod("p", volumes=[{"name": "m", "image": {"reference": "model"}}])) == {
        "a": score,
        "b": 0,
    }
    assert core.scores(o.pod("p")) == {"a": 7, "b": 0}


def driver(**spec):
    return o.manifest(c.STORAGE, "CSIDriver", c.CSI, spec=spec)


@pytest.mark.parametrize(
    ("minor", "gate", "insists", "feasible"),
    [
        (34, None, True, 1),
        (37, None, False, 3),
        (37, False, True, 3),
        (35, True, False, 1),
        (36, True, False, 3),
    ],
)
def test_a_driver_can_keep_pods_to_the_nodes_that_have_it(minor, gate, insists, feasible):
    features = Features.of(minor, {} if gate is None else {"VolumeLimitScaling": gate})
    nodes = [*map(o.node, ("has", "other", "bare")), c.csi_node("has", 5), c.csi_node("other", 5, "another")]
    core = Core(*nodes, *c.bound("data"), driver(preventPodSchedulingIfMissing=insists), features=features)
    assert core.feasible(c.mounting("p", "data")) == set(["has", "other", "bare"][:feasible])


def test_a_pod_waits_for_its_driver_and_goes_when_it_registers():
    claim = c.storage_class("s"), c.volume_claim("data", "s")
    core = Core(o.node("a"), *claim, driver(preventPodSchedulingIfMissing=True), c.mounting("p", "data"))
    assert not core.preparations()
    assert f"1 {c.CSI} CSI driver is not installed on the node." in core.messages["p"]
    core.now += 10
    core.add(c.csi_node("a", 1))
    assert core.preparations().keys() == {"p"}


@pytest.mark.parametrize(("minor", "feasible"), [(35, {"a"}), (36, set())])
def test_from_1_36_portworx_volumes_count_on_every_node(minor, feasible):
    core = Core(o.node("a"), c.csi_node("a", 0, "pxd.portworx.com"), features=Features.of(minor))
    assert core.feasible(o.pod("p", volumes=[{"name": "v", "portworxVolume": {"volumeID": "x"}}])) == feasible


def with_storage(features, **args):
    pools = [c.capacity("a", "s", "100Gi"), c.capacity("b", "s", "40Gi"), c.capacity("c", "s", "100Gi")]
    pools += [c.capacity(node, "t", "30Gi") for node in "abc"] + [c.capacity("d", "s", "25Gi")]
    claims = [
        c.volume_claim("x", "s", "10Gi"),
        c.volume_claim("y", "s", "20Gi"),
        c.volume_claim("z", "t", "10Gi"),
    ]
    classes = [c.storage_class("s"), c.storage_class("t"), c.capacity_tracking()]
    existing = c.volume("v", "s", "12Gi", (o.HOST, "In", "c"))
    return scoring_with(
        "VolumeBinding", *map(o.node, "abcd"), *classes, *pools, *claims, existing, features=features, **args
    )


def test_storage_is_scored_by_what_would_be_left_of_the_volumes_or_else_the_pools():
    core = with_storage(Features.of(37))
    # 30 of 100, of 40, and of 25. On c only the volume counts: 10 of 12 is 83%.
    assert core.scores(c.mounting("p", "x", "y")) == {"a": 70, "b": 25, "c": 17, "d": 0}
    # The mean of 90 or 75 with the other class's 67, rounded.
    assert core.scores(c.mounting("p", "x", "z")) == {"a": 79, "b": 71, "c": 17}
    assert set(with_storage(Features.of(36)).scores(c.mounting("p", "x")).values()) == {0}


def test_the_shape_of_the_storage_score_can_be_set():
    shape = [{"utilization": 0, "score": 0}, {"utilization": 50, "score": 10}]
    core = with_storage(Features.of(34, {"StorageCapacityScoring": True}), shape=shape)
    assert core.scores(c.mounting("p", "x")) == {"a": 20, "b": 50, "c": 100, "d": 80}
