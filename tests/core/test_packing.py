from collections import Counter
from random import Random

import pytest

from berth.engine.actions import Bind, Prepare
from berth.framework.policy import Policy
from berth.model.pod import Pod
from berth.plugins.gpu_packing import mix
from berth.plugins.gpu_packing.plugin import GpuPacking
from berth.state.selection import Selection
from tests.support import claims as c
from tests.support import gpus as g
from tests.support import objects as o
from tests.support.core import Core, decode, relative


def packed(*nodes, **options):
    objects = [each for node in nodes for each in (node if isinstance(node, list) else [node])]
    return Core(c.device_class(), *objects, policy=Policy(packing=True), **options)


def place(core, *objects):
    """The node of the last object, a pod; with its devices, if it gets any."""
    core.add(*objects)
    for action in core.run():
        if isinstance(action, Prepare):
            results = [each for step in action.steps for each in step.allocation.devices.results]
            return action.node, *sorted(each.device for each in results)
        if isinstance(action, Bind):
            return action.node
    return None


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "habana.ai/gaudi", "unheard-of.net/accelerator"])
def test_small_pods_leave_whole_nodes_free(resource):
    core = packed(*[o.node(name, "32", extra={resource: "4"}) for name in "cab"])
    assert [place(core, o.pod(f"p{i}", extra={resource: "1"})) for i in range(6)] == list("aaaabb")
    assert place(core, o.pod("large", extra={resource: "4"})) == "c"


def test_a_network_adapter_is_not_packed():
    adapters = c.resource_slice("a", 4, nodeName="a", driver="dra.net")
    core = packed(*[o.node(name, extra={"rdma/hca": "100"}) for name in "ab"], adapters)
    assert {place(core, o.pod(f"p{i}", extra={"rdma/hca": "1"})) for i in range(2)} == {"a", "b"}
    assert core.view.gpu_usage().total == 0


def test_replicas_are_packed_unless_they_ask_to_be_spread():
    def nodes_of(**fields):
        core = packed(*[g.node(name) for name in "abcd"], o.service("web", app="web"))
        return Counter(place(core, g.counting(f"p{i}", labels={"app": "web"}, **fields)) for i in range(8))

    assert nodes_of() == {"a": 4, "b": 4}
    assert nodes_of(topologySpreadConstraints=o.spread(o.HOST, "ScheduleAnyway", app="web")) == Counter(
        "abcd" * 2
    )


def test_a_stated_preference_outweighs_packing():
    wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {o.PREFERRED: [wish]}}
    core = packed(
        g.node("a"), g.node("b", rack="1"), o.node("plain", "32"), g.counting("first", nodeName="a")
    )
    assert place(core, g.counting("gpu", affinity=affinity)) == "b"
    assert place(core, o.pod("hungry", "30", affinity=affinity)) == "b"


@pytest.mark.parametrize("need", [{"cpu": "30"}, {"memory": "250Gi"}])
def test_a_hungry_pod_goes_where_it_strands_no_gpus(need):
    nodes = [g.node("a"), g.node("b", cpu="128", memory="1Ti")]
    core = packed(*nodes, g.counting("usual", cpu="4", memory="32Gi", nodeName="a"))
    assert place(core, g.counting("hungry", **need)) == "b"


def test_a_scarce_model_is_kept_for_the_pods_that_need_it_even_after_a_restart():
    nodes = [g.node("a", model="new"), g.node("b"), g.node("c")]
    running = g.counting("picky", nodeSelector={"model": "new"}, nodeName="a")
    core = packed(*nodes, running)
    assert [place(core, g.counting(f"p{i}")) for i in range(9)] == list("bbbbcccca")


def test_a_scarce_device_is_kept_for_the_claims_that_select_it():
    devices = [c.device(f"d{i}", uuid=f"GPU-{i}", fast=i < 2) for i in range(4)]
    core = packed(o.node("a"), c.resource_slice("a", devices))
    assert place(core, *g.claiming("picky", c.wanting(c.attribute("fast")))) == ("a", "d0")
    assert [place(core, *g.claiming(f"p{i}"))[1] for i in range(3)] == ["d2", "d3", "d1"]


def test_serial_numbers_do_not_make_gpus_differ():
    def node(name):
        return [
            o.node(name),
            c.resource_slice(name, [c.device(f"d{i}", uuid=f"{name}{i}") for i in range(4)]),
        ]

    core = packed(*map(node, "abc"))
    assert place(core, *g.claiming("p")) == ("a", "d0")
    plugin = core.view.profiles["default-scheduler"].scorers[-1][0]
    assert len(set(plugin.valuation().fleet.states[:3])) == 2
    assert place(core, *g.claiming("pinned", c.wanting(f'{c.attribute("uuid")} == "c2"'))) == ("c", "d2")


def test_a_share_takes_the_device_that_it_leaves_least_waste_on():
    core = packed(g.node("a", "shared"), g.node("b", "shared"))
    taken = [place(core, *g.claiming(f"p{i}", g.share(size))) for i, size in enumerate([50, 60, 20, 30])]
    assert taken == [("a", "gpu-0"), ("a", "gpu-1"), ("a", "gpu-1"), ("a", "gpu-0")]


@pytest.mark.parametrize(("size", "in_each"), [(24, 3), (28, 2), (13, 6)])
def test_alike_shares_fill_one_gpu_before_the_next_though_a_rest_stays(size, in_each):
    core = packed(g.node("a", "shared"), g.node("b", "shared"))
    taken = [place(core, *g.claiming(f"p{i}", g.share(size))) for i in range(2 * in_each)]
    assert Counter(taken) == {("a", "gpu-0"): in_each, ("a", "gpu-1"): in_each}


def test_partitions_leave_the_largest_ones_possible():
    core = packed(g.node("a", "partitioned"))
    pinned = f'{c.attribute("profile")} == "quarter"'
    taken = c.device_claim("old", c.wanting(pinned))
    result = {"request": "r0", "driver": c.GPUS, "pool": "a", "device": "gpu-2-quarter-3"}
    core.add(taken | {"status": {"allocation": {"devices": {"results": [result]}}}})
    assert place(core, *g.claiming("p", g.profile("quarter"))) == ("a", "gpu-2-quarter-2")
    assert place(core, *g.claiming("q", g.profile("half"))) == ("a", "gpu-2-half-0")
    assert place(core, *g.claiming("r", g.profile("whole", count=3))) == ("a", "gpu-0", "gpu-1", "gpu-3")


def test_the_first_alternative_that_some_node_has_is_taken_though_it_is_larger():
    core = packed(g.node("a", "shared"), g.node("b", "whole"))
    assert place(core, *g.claiming("p", [g.profile("whole", count=2), g.share(10)])) == (
        "b",
        "gpu-0",
        "gpu-1",
    )


def test_an_extended_resource_that_dra_serves_is_packed():
    core = packed(g.node("b", "whole"), g.node("a", "whole"), c.device_class(extendedResourceName=o.GPU))
    assert [place(core, g.counting(f"p{i}"))[0] for i in range(5)] == list("aaaab")


def test_a_gang_is_packed():
    core = packed(*[g.node(name) for name in "abc"], *o.gang("job", 4, extra={o.GPU: "2"}))
    assert Counter(core.bindings().values()) == {"a": 2, "b": 2}


def test_pods_with_no_gpu_spread_as_usual_where_they_strand_none():
    nodes = [
        *g.node("a", cpu="96"),
        *g.node("b", cpu="64"),
        o.node("c", "8"),
        g.counting("seen", nodeName="a"),
    ]
    nodes += [g.counting(f"seen{i}", nodeName="elsewhere") for i in range(20)]
    pod = o.pod("web", "2", "1Gi")
    assert relative(packed(*nodes).scores(pod)) == relative(Core(*nodes).scores(pod))


def test_pods_too_small_to_change_a_score_still_spread_and_alike_for_every_seed():
    for seed in range(3):
        core = packed(*[g.node(name, cpu="900", memory="9Ti") for name in "cab"], seed=seed)
        assert [place(core, o.pod(f"p{i}", "1m", "1Mi")) for i in range(6)] == list("abcabc")


def test_pods_with_no_gpu_do_not_strand_gpus_before_any_has_been_asked_for():
    core = packed(g.node("a"), o.node("plain", "8"), o.service("web", app="web"))
    nodes = [place(core, o.pod(f"p{i}", "2", labels={"app": "web"})) for i in range(5)]
    assert nodes == [*["plain"] * 4, "a"]


def test_usage_counts_what_no_pod_of_the_mix_could_use_as_stranded():
    nodes = [
        *g.node("a", cpu="10"),
        *g.node("b", "shared"),
        o.node("cordoned", "32", extra={o.GPU: "8"}, unschedulable=True),
    ]
    core = Core(c.device_class(), *nodes)
    assert core.view.gpu_usage() == (8, 8, 0, 8)
    place(core, g.counting("p", cpu="4"))
    place(core, *g.claiming("q", g.share(60)))
    # On a, the six CPUs that are left feed one GPU of three. On b, each GPU would keep a quarter.
    assert core.view.gpu_usage() == (8, 6.25, 3, 6)
    by_node = {"a": (4, 3, 2, 3), "b": (4, 3.25, 1, 3), "cordoned": (8, 8, 0, 8)}
    assert core.view.gpu_usage_by_node() == by_node
    pods = [core.cluster.placed[name].pods[name] for name in "pq"]
    assert list(map(core.view.gpus_of, pods)) == [1, 0.75]


def test_the_mix_is_bounded_and_follows_the_latest_pods(monkeypatch):
    monkeypatch.setattr(mix, "WINDOW", 400)
    core = packed(g.node("a"))
    plugin = core.view.profiles["default-scheduler"].scorers[-1][0]
    for index in range(800):
        fields = {"cpu": f"{index + 1}m", "nodeSelector": {"rack": str(index % 100)}}
        plugin.observe(
            Pod.of(decode(g.counting(f"p{index}", 8 if index < 400 else 1 + (index == 700), **fields)))
        )
    kinds = plugin.valuation().mix
    assert {kind.ask.number for kind in kinds} == {1, 2}
    assert len({kind.amounts for kind in kinds}) <= mix.MAX_SIZES + 2
    assert len({kind.reach for kind in kinds}) <= mix.MAX_REACHES


def test_a_pod_whose_claim_comes_late_joins_the_mix():
    claim, pod = g.claiming("p")
    core = packed(g.node("a", "whole"), pod)
    plugin = core.view.profiles["default-scheduler"].scorers[-1][0]
    assert not plugin.valuation().mix
    core.add(claim)
    assert plugin.valuation().mix.total() == 1


@pytest.mark.parametrize("seed", range(6))
def test_kept_scores_equal_fresh_ones_and_foresee_what_the_pod_leaves(seed):
    dice = Random(seed)
    pods = [g.random_pod(dice, f"p{i}") for i in range(50)]
    core = packed(*g.random_fleet(dice, 8), *[each for objects in pods for each in objects[:-1]])
    cluster, seen = core.cluster, [Pod.of(decode(objects[-1])) for objects in pods]
    plugin = core.view.profiles["default-scheduler"].scorers[-1][0]

    def learned(packing):
        for pod in seen:
            packing.observe(pod)
        return packing

    def runs(holdings):
        counts = Counter()
        for state, times in zip(holdings.gpus[0].tolist(), holdings.times[0].tolist(), strict=True):
            counts[state] += times
        return +counts

    learned(plugin)
    for pod, objects in zip(seen, pods, strict=True):
        rule, rows = plugin.scorer(pod.shape, cluster), core.view.feasible(pod)
        if not len(rows):
            assert place(core, objects[-1]) is None
            core.delete("Pod", pod.name)
            continue
        fresh = learned(GpuPacking(cluster)).scorer(pod.shape, cluster)
        assert rule.scores(Selection(cluster, rows)) == pytest.approx(fresh.scores(Selection(cluster, rows)))
        valuation = plugin.valuation()
        foreseen = {
            row: runs(valuation.choices.after(valuation.fleet.holdings([row]), rule.size)[0]) for row in rows
        }
        assert place(core, objects[-1]), "a pod that fits was refused"
        row = cluster.placed[pod.uid].row
        assert runs(plugin.valuation().fleet.holdings([row])) == foreseen[row], objects[0]
        if dice.random() < 0.1:
            core.delete("Pod", pod.name)
    assert 15 < len(cluster.placed) < 50
