"""Other schedulers' queue objects become a queue file that means the same."""

import json
from collections import Counter

import pytest
import yaml

from berth.cli.main import main
from tests.support import formats as f
from tests.support import objects as o
from tests.support import queues as q
from tests.support.formats import FormatsCore, gpus

KUEUE = "kueue.x-k8s.io/v1beta2"
A100, H100 = f"{o.GPU}@model=a100", f"{o.GPU}@model=h100"


@pytest.fixture
def convert(tmp_path, capsys):
    def run(*objects, status=0, text=None):
        (path := tmp_path / "in.yaml").write_text(text or yaml.safe_dump_all(objects))
        assert main(["queues", "--convert", "-f", str(path)]) == status
        return capsys.readouterr()

    return run


def bounds(text):
    queues = q.parsed(text).queues
    return {path: (dict(each.bounds.guaranteed), dict(each.bounds.max)) for path, each in queues.items()}


def flavor(name, **labels):
    return o.manifest(KUEUE, "ResourceFlavor", name, spec={"nodeLabels": labels})


def cluster_queue(name, flavors, kind="ClusterQueue", **spec):
    listed = [{"name": each, "resources": [{"name": o.GPU, **quota}]} for each, quota in flavors.items()]
    spec = {"resourceGroups": [{"flavors": listed}], "namespaceSelector": {}, **spec}
    return o.manifest(KUEUE, kind, name, spec=spec)


def local_queue(namespace, target, name="main"):
    return o.manifest(KUEUE, "LocalQueue", name, namespace, spec={"clusterQueue": target})


FLEET = [
    flavor("old", model="a100"),
    flavor("new", model="h100"),
    cluster_queue("a", {"old": {"nominalQuota": 2, "borrowingLimit": 1}}, cohortName="all"),
    cluster_queue(
        "b", {"old": {"nominalQuota": 4, "lendingLimit": 1}, "new": {"nominalQuota": 2}}, cohortName="all"
    ),
    cluster_queue("alone", {"new": {"nominalQuota": 1}}, queueingStrategy="StrictFIFO"),
    local_queue("x", "a"),
    local_queue("y", "b"),
]


def test_kueues_flavors_become_keys_by_model_and_its_cohorts_lend_only_their_nominal_quota(convert):
    text, said = convert(*FLEET)
    found = bounds(text)
    assert found["root.all"] == ({A100: 6, H100: 2}, {o.GPU: 8, A100: 6, H100: 2})
    assert found["root.all.a"] == ({A100: 2}, {o.GPU: 3, A100: 3, H100: 0})
    assert found["root.all.b"] == ({A100: 4, H100: 2}, {})
    assert found["root.alone"] == ({H100: 1}, {o.GPU: 1, A100: 0, H100: 1})
    assert "not carried over: ClusterQueue b: lendingLimit" in said
    assert "ClusterQueue alone: StrictFIFO" in said


def test_pods_go_to_their_namespaces_cluster_queue_and_its_flavors(convert):
    nodes = [o.node(model, "99", labels={"model": model}, extra=gpus(8)) for model in ("a100", "h100")]
    pods = [o.pod(f"x{index}", namespace="x", extra=gpus(1)) for index in range(5)]
    core = FormatsCore(*nodes, *pods, queues=convert(*FLEET).out)
    assert Counter(core.bindings().values()) == {"a100": 3}


def test_what_kueues_objects_leave_open_is_named(convert):
    cohorts = [cluster_queue(one, {}, "Cohort", parentName=other) for one, other in ("pq", "qp")]
    queues = [cluster_queue(name, {"gone": {"nominalQuota": 1}}, cohortName="p") for name in "ab"]
    _, said = convert(
        *cohorts, *queues, local_queue("x", "a"), local_queue("x", "b", "other"), local_queue("z", "c")
    )
    for part in (
        "make a cycle",
        "flavor gone",
        "label queue: root.b.x",
        "LocalQueue z/main: its ClusterQueue",
    ):
        assert part in said


def kai_queue(name, quota, limit=-1, weight=1, **spec):
    unlimited = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {
        "gpu": {"quota": quota, "limit": limit, "overQuotaWeight": weight},
        "cpu": unlimited,
        "memory": unlimited,
    }
    return o.manifest("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources, **spec})


def test_kais_units_weights_and_label_carry_over(convert):
    team = kai_queue("team", 2.5, 4, 2, parentQueue="org", priority=110, preemptMinRuntime="5m")
    team["spec"]["resources"] |= {"cpu": {"quota": 1500, "limit": -1}, "memory": {"quota": 0, "limit": 2000}}
    text, said = convert(text=json.dumps({"kind": "List", "items": [kai_queue("org", -1), team]}))
    assert bounds(text)["root.org.team"] == (
        {"cpu": 1500, "nvidia.com/gpu": 2},
        {"memory": 2 * 10**9, "nvidia.com/gpu": 4},
    )
    policy = q.parsed(text).queues["root.org.team"].policy
    assert (policy.weight, policy.priority_offset) == (2, 10)
    assert ("a fraction of nvidia.com/gpu" in said, "--min-runtime" in said) == (True, True)
    core = FormatsCore(o.node("n"), o.pod("p", labels={"kai.scheduler/queue": "team"}), queues=text)
    assert (core.bindings(), core.warnings()) == ({"p": "n"}, {})


def test_volcanos_queues_are_made_to_promise_no_more_than_they_allow(convert):
    children = [f.volcano_queue(name, parent="org", deserved=gpus(6), capability=gpus(9)) for name in "ab"]
    text, said = convert(
        f.volcano_queue("org", capability=gpus(8)), *children, f.volcano_queue("c.d", "Closed")
    )
    assert bounds(text)["root.org.a"] == ({o.GPU: 4}, {o.GPU: 8})
    assert {"root.default", "root.c_dot_d"} <= bounds(text).keys()
    assert ("scaled down" in said, "Queue c.d: the state Closed" in said) == (True, True)


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([o.node("n")], "there is no Queue"),
        ([f.volcano_queue("a"), kai_queue("b", 1)], "Volcano's and KAI's queues"),
        ([f.volcano_queue("a"), f.volcano_queue("a", weight=2)], "Queue a is defined twice"),
        (
            [f.volcano_queue("a", capability={"cpu": "lots"})],
            "Queue a: spec.capability: 'lots' is not a quantity",
        ),
        ([kai_queue("b", "many")], "quota"),
    ],
)
def test_objects_that_cannot_be_converted_are_refused(convert, objects, said):
    out, err = convert(*objects, status=2)
    assert (out, said in err) == ("", True)
