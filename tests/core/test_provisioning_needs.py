"""What is asked of an autoscaler for a waiting gang."""

import msgspec

from berth.live.provisioning.needs import needs_in, template_for
from berth.model import api
from berth.model.gangs import TOPOLOGY_REQUIRED
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

ZONES = [o.node(name, labels={o.ZONE: name}) for name in "ab"]


def counts(core):
    core.wait(2)
    return {gang: [len(each) for each in need.sets] for gang, need in needs_in(core.view).items()}


def template(core, gang="default/g"):
    core.wait(2)
    need = needs_in(core.view)[gang]
    sample = need.sets[0][0]
    given = msgspec.convert(core.objects["Pod", sample.name], api.PodTemplate)
    return msgspec.json.decode(msgspec.json.encode(template_for(need, sample, given, core.cluster)))


def ruled_out(made):
    (term,) = made["spec"]["affinity"]["nodeAffinity"][o.REQUIRED]["nodeSelectorTerms"]
    assert (term["matchExpressions"][-1]["key"], term["matchExpressions"][-1]["operator"]) == (
        o.HOST,
        "NotIn",
    )
    return term["matchExpressions"][-1]["values"]


def test_the_minimum_is_asked_for_in_sets_of_alike_members_and_only_once_the_gang_has_been_tried():
    workers = [o.member("g", f"w{index}", "3", labels={"index": str(index)}) for index in range(5)]
    driver = o.member("g", "z", labels={"spark-role": "driver"})
    core = Core(o.node("a"), o.pod_group("g", 4), *workers, driver, o.pod("lone", "9"))
    assert needs_in(core.view) == {"default/g": None}
    assert counts(core) == {"default/g": [1, 3]}


def test_nothing_is_asked_for_a_gang_that_nodes_would_not_help():
    no_volume = [c.mounting(f"v{index}", "absent", labels={o.GANG: "v"}) for index in range(2)]
    incomplete, running = (
        [o.pod_group("few", 3), *o.members("few", 2, "9")],
        [o.pod_group("ok", 1), *o.members("ok", 2, "3")],
    )
    assert counts(Core(o.node("a"), o.pod_group("v", 2), *no_volume, *incomplete, *running)) == {}


def test_only_gangs_within_their_quota_ask():
    tree = q.tree(q.queue("a", resources={"max": {"vcore": 14}}))
    gangs = [each for name in ("g", "h") for each in o.gang(name, 2, "5", labels={"queue": "a"})]
    assert counts(Core(o.node("a"), *gangs, queues=tree)) == {"default/g": [2]}


def test_a_gang_that_no_domain_can_hold_is_asked_for_whole_and_together():
    group = o.pod_group("g", 2, {TOPOLOGY_REQUIRED: o.ZONE})
    secret = [o.container(requests={"cpu": "3"}, env=[{"name": "TOKEN", "value": "x"}])]
    made = template(Core(*ZONES, o.node("small", "1"), group, *o.members("g", 2, containers=secret)))
    (term,) = made["spec"]["affinity"]["podAffinity"][o.REQUIRED]
    assert (ruled_out(made), term["topologyKey"]) == (["a", "b"], o.ZONE)
    assert term["labelSelector"]["matchLabels"].items() < made["metadata"]["labels"].items()
    assert made["spec"]["containers"] == [
        {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "3"}}}
    ]


def test_the_rest_of_a_gang_is_asked_for_in_the_domain_of_its_placed_members():
    group = o.pod_group("g", 2, {TOPOLOGY_REQUIRED: o.ZONE})
    made = template(Core(*ZONES, group, o.member("g", "x", "3", nodeName="b"), o.member("g", "y", "3")))
    assert (made["spec"]["nodeSelector"], "affinity" in made["spec"]) == ({o.ZONE: "b"}, False)


def test_room_that_placeholders_keep_is_ruled_out():
    core = Core(o.node("a", "7"), q.driver())
    core.settle()
    core.add(o.node("b"), *o.gang("g", 2, "3"))
    assert ruled_out(template(core)) == ["a"]


def test_room_that_is_reserved_for_another_gang_is_ruled_out():
    core = Core(o.node("a", "8"), o.pod("busy", "2", nodeName="a"), *o.gang("first", 2, "4"))
    core.wait(400)
    core.add(*o.gang("g", 2, "2"))
    assert ruled_out(template(core)) == ["a"]
    assert "affinity" not in template(core, "default/first")["spec"]
