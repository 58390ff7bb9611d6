"""Keys of the form RESOURCE@LABEL=VALUE."""

from collections import Counter

from berth.quota.survey import survey, warnings
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

A100, H100 = f"{o.GPU}@model=a100", f"{o.GPU}@model=h100"
ONE, ON_H100 = {"extra": {o.GPU: "1"}}, {"nodeSelector": {"model": "h100"}}


def node(model, gpus=4, name=None, **spec):
    return o.node(name or model, "64", labels={"model": model}, extra={o.GPU: str(gpus)}, **spec)


def fleet(*objects, **a):
    return Core(node("a100"), node("h100"), *objects, queues=q.tree(q.queue("a", **a), q.queue("b")))


def spread(core, prefix=""):
    core.settle()
    return Counter(core.bound(prefix).values())


def gang(name, size, leaf="a", **fields):
    return [o.pod_group(name, size), *q.pods(leaf, size, prefix=name, labels={o.GANG: name}, **ONE, **fields)]


def test_a_pod_goes_to_the_model_for_which_there_is_quota():
    core = fleet(*q.pods("a", 7, **ONE), most={H100: 1})
    assert spread(core) == {"a100": 4, "h100": 1}
    assert f"1 node(s) would take queue root.a past its max of {H100}" in core.messages["a6"]
    assert survey(core.ledger)[1].used[H100] == 1
    core.delete("Pod", next(name for name, where in core.bound().items() if where == "h100"))
    assert spread(core) == {"a100": 4, "h100": 1}


def test_the_plain_key_and_a_users_limit_apply_beside_it():
    limits = [{"users": ["*"], "maxresources": {H100: 1}}]
    pods = [*q.pods("a", 3, prefix="x", user="x", **ONE, **ON_H100), *q.pods("a", 5, user="y", **ONE)]
    core = fleet(*pods, most={o.GPU: 5}, limits=limits)
    assert (spread(core, "x"), spread(core).total()) == ({"h100": 1}, 5)
    assert f"the limit of user x in queue root.a is short of {H100} by 1" in core.messages["x2"]


def test_vcores_can_be_limited_by_model():
    assert spread(fleet(*q.pods("a", 3, "500m", **ON_H100), most={"vcore@model=h100": 1})) == {"h100": 2}


def test_a_pod_that_can_use_no_other_model_waits_for_quota_until_one_comes():
    cpus, tainted = o.node("cpus", "64"), node("t4", taints=[o.taint("spot")])
    core = fleet(cpus, tainted, *q.pods("a", 3, **ONE), most={A100: 1, H100: 0})
    assert spread(core) == {"a100": 1}
    assert (core.reasons["a1"], core.reasons["a2"]) == ("WaitingForQuota", "WaitingForQuota")
    core.add(node("b200"))
    assert spread(core) == {"a100": 1, "b200": 2}


def test_a_model_within_the_guarantee_goes_before_a_preferred_one():
    liked = [{"weight": 100, "preference": o.on_nodes(("model", "In", "h100"))["nodeSelectorTerms"][0]}]
    pods = q.pods("a", 3, affinity={"nodeAffinity": {o.PREFERRED: liked}}, **ONE)
    core = fleet(*pods, guaranteed={A100: 2})
    core.settle()
    assert core.bound() == {"a0": "a100", "a1": "a100", "a2": "h100"}


def test_a_gang_spans_models_as_far_as_their_limits_allow():
    assert spread(fleet(*gang("g", 5), most={A100: 3, H100: 2})) == {"a100": 3, "h100": 2}
    core = fleet(*gang("g", 6), most={A100: 3, H100: 2})
    assert (spread(core), core.reasons["g0"]) == ({}, "WaitingForQuota")


def test_a_running_pod_is_counted_by_its_nodes_present_labels():
    core = fleet(
        q.pod("old", "a", nodeName="h100", **ONE), q.pod("new", "a", **ONE, **ON_H100), most={H100: 1}
    )
    core.add(node("h100", name="other"))
    assert spread(core, "new") == {}
    core.add(node("a100", name="h100"))
    assert spread(core, "new") == {"other": 1}


def test_marks_count_against_the_model_even_before_it_has_a_node():
    pods = q.pods("a", 3, **ONE, **ON_H100)
    core = Core(node("a100"), *pods, queues=q.tree(q.queue("a", most={H100: 2})))
    core.settle()
    assert core.marked() == {"a0", "a1"}
    assert warnings(core.ledger) == [f"the queues' key {H100} matches no node: none has the label model=h100"]
    core.add(node("h100"))
    assert warnings(core.ledger) == []


def full():
    return [
        each for model in ("a100", "h100") for each in q.pods("b", 4, prefix=model, nodeName=model, **ONE)
    ]


def test_a_guarantee_is_taken_back_on_its_own_model_only():
    core = fleet(*full(), *q.pods("a", 4, prefix="x", **ONE), guaranteed={H100: 2, "vcore": 64})
    assert [name[:4] for name in core.wait(100)] == ["h100", "h100"]
    assert spread(core, "x") == {"h100": 2}


def test_a_gang_takes_back_on_two_models_at_once():
    core = fleet(*full(), *gang("g", 4), guaranteed={A100: 1, H100: 3})
    assert len(core.wait(100)) == 4
    assert spread(core, "g") == {"a100": 1, "h100": 3}


def test_a_guarantee_of_one_model_protects_no_pod_on_another():
    tree = q.tree(q.queue("a", guaranteed={o.GPU: 8}), q.queue("b", guaranteed={A100: 4, "vcore": 64}))
    core = Core(node("a100"), node("h100"), *full(), *q.pods("a", 8, prefix="x", **ONE), queues=tree)
    assert {name[:4] for name in core.wait(100)} == {"h100"}
    assert spread(core, "x") == {"h100": 4}


def test_priority_frees_the_quota_of_a_model_within_a_queue():
    running = q.pod("low", "a", nodeName="h100", **ONE), q.pod("elsewhere", "a", nodeName="a100", **ONE)
    core = fleet(*running, q.pod("urgent", "a", priority=9, **ONE, **ON_H100), most={H100: 1})
    assert (core.settle(), core.bound("urgent")) == (["low"], {"urgent": "h100"})
