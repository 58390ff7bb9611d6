"""A device counts once against quota, however it is asked for."""

import json

import pytest

from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q

IMPLICIT = "deviceclass.resource.kubernetes.io/gpu"
CLASS, NODE = c.device_class(extendedResourceName=o.GPU), o.node("n", "64", labels={"model": "h100"})


@pytest.fixture
def run(simulate, tmp_path):
    """Gives the names of the pods that have a node, and what each queue uses."""

    def run(*objects, tree=None, **a):
        (tmp_path / "queues").write_text(json.dumps(tree or q.tree(q.queue("a", **a), q.queue("b"))))
        run.result = simulate(CLASS, NODE, *objects, flags=["--queues", tmp_path / "queues"])
        started = {name for name, node in run.result.nodes.items() if node}
        return started, {each["name"]: each["used"] for each in json.loads(run.result.out)["queues"]}

    return run


def user(name, claim, leaf="a", **fields):
    return q.pod(name, leaf, "10m", resourceClaims=[{"name": "gpu", "resourceClaimName": claim}], **fields)


def claimants(count, *requests, prefix="p", **fields):
    names = [f"{prefix}{index}" for index in range(count)]
    return [each for name in names for each in (c.device_claim(name, *requests), user(name, name, **fields))]


@pytest.mark.parametrize("key", [o.GPU, IMPLICIT, f"{o.GPU}@model=h100"])
def test_a_limit_on_either_name_holds_for_every_way_of_asking(run, key):
    by_name = [
        q.pod(f"by{index}", "a", extra={name: "1"}) for index, name in enumerate([o.GPU, IMPLICIT] * 2)
    ]
    started, used = run(c.resource_slice("n", 8), *claimants(2), *by_name, most={key: 4})
    assert started == {"p0", "p1", "by0", "by1"}
    assert (used["root.a"][o.GPU], used["root.a"][IMPLICIT]) == (4, 4)


def test_a_share_counts_as_its_fraction(run):
    devices = c.resource_slice("n", [c.shared_device("d0"), c.shared_device("d1")])
    started, used = run(devices, *claimants(3, c.share("30Gi")), most={o.GPU: 1})
    assert (len(started), used["root.a"][o.GPU]) == (2, 0.75)
    assert f"short of {o.GPU} by 0.12, with a max of 1" in run.result.pods["p2"]["reason"]


def test_seven_sevenths_of_a_device_are_exactly_one(run):
    parts = [c.partition(f"g{gpu}-{i}", 10, f"gpu{gpu}") for gpu in range(2) for i in range(7)]
    slices = c.partitioned("n", parts, {f"gpu{gpu}": {"memory": "70Gi"} for gpu in range(2)})
    started, used = run(*slices, *claimants(4), *q.pods("a", 4, extra={o.GPU: "1"}), most={o.GPU: 1})
    assert (len(started), used["root.a"][o.GPU]) == (7, 1)


def test_a_claim_that_pods_share_counts_once_in_each_queue_and_in_their_parent(run):
    sharers = [user("x0", "shared"), user("x1", "shared"), user("x2", "shared", "b")]
    started, used = run(
        c.resource_slice("n"), c.device_claim("shared"), *sharers, *claimants(1), most={o.GPU: 1}
    )
    assert started == {"x0", "x1", "x2"}
    assert [used[each][o.GPU] for each in ("root", "root.a", "root.b")] == [1, 1, 1]


def test_all_and_first_available_count_what_they_get(run):
    choices = [c.wanting(count=9), c.wanting(count=3), c.wanting()]
    assert run(c.resource_slice("n", 4), *claimants(1, choices))[1]["root.a"][o.GPU] == 3
    nodes = c.resource_slice("n", 4), o.node("small", "1"), c.resource_slice("small", 2)
    _, used = run(*nodes, *claimants(2, c.wanting(allocationMode="All")), most={o.GPU: 3})
    assert (run.result.nodes, used["root.a"][o.GPU]) == ({"p0": "small", "p1": None}, 2)
    assert f"would take queue root.a past its max of {o.GPU}" in run.result.pods["p1"]["reason"]


def test_an_alternative_that_quota_cannot_pay_for_is_passed_over(run):
    choices = [c.wanting(count=3), c.wanting()]
    started, used = run(c.resource_slice("n", 8), *claimants(2, choices), most={o.GPU: 4})
    assert (len(started), used["root.a"][o.GPU]) == (2, 4)


def test_a_gangs_first_members_leave_quota_for_its_last(run):
    choices, labels = [c.wanting(count=2), c.wanting()], {o.GANG: "g"}
    gang = (
        o.pod_group("g", 3),
        *claimants(2, choices, labels=labels),
        q.pod("x", "a", extra={o.GPU: "1"}, labels=labels),
    )
    started, used = run(c.resource_slice("n", 8), *gang, most={o.GPU: 4})
    assert (len(started), used["root.a"][o.GPU]) == (3, 4)


def test_admin_access_costs_nothing(run):
    assert run(c.resource_slice("n"), *claimants(1, c.wanting(adminAccess=True)), most={o.GPU: 0})[0] == {
        "p0"
    }


def later(objects):
    for each in objects[1::2]:
        each["metadata"]["annotations"] = {"berth/arrives-after": "60s"}
    return objects


def test_a_guarantee_takes_devices_back_and_leaves_the_others(run):
    tree = q.tree(q.queue("a", guaranteed={o.GPU: 2}), q.queue("b", guaranteed={IMPLICIT: 3}))
    holders = claimants(4, prefix="held", leaf="b")
    _, used = run(c.resource_slice("n", 4), *holders, *later(claimants(2)), tree=tree)
    assert (used["root.a"][o.GPU], used["root.b"][o.GPU]) == (1, 3)


def test_nobody_is_evicted_for_an_allocation_that_would_pass_the_guarantee(run):
    everything = later(claimants(1, c.wanting(allocationMode="All")))
    started, _ = run(
        c.resource_slice("n"), *claimants(2, prefix="held", leaf="b"), *everything, guaranteed={o.GPU: 1}
    )
    assert started == {"held0", "held1"}
