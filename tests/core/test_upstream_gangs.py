"""Workloads and PodGroups of scheduling.k8s.io, in each release's version."""

import pytest

from berth.dialects.upstream import POD_GROUPS, PodGroup
from tests.support import formats as f
from tests.support import objects as o
from tests.support.formats import FormatsCore


def nodes(*names):
    return [o.node(name, "1", labels={"rack": name[0]}) for name in names]


def group(minimum, version=f.UPSTREAM, **spec):
    policy = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    return o.manifest(version, "PodGroup", "g", "default", spec={"schedulingPolicy": policy, **spec})


def pods(count):
    return [o.pod(f"g-{index}", schedulingGroup={"podGroupName": "g"}) for index in range(count)]


def test_each_replica_key_of_a_workloads_group_is_a_gang():
    def pod(name, group, key=""):
        return o.pod(name, workloadRef={"name": "w", "podGroup": group, "podGroupReplicaKey": key})

    core = FormatsCore(
        *nodes("a", "b", "c"), *[pod(f"{key}{i}", "train", key) for key in "xy" for i in range(2)]
    )
    core.add(pod("lost", "other"))
    core.wait(2)
    assert (
        core.messages["x0"] == "gang default/workload:w/train/x: waiting for its Workload: it does not exist"
    )
    spec = {"podGroups": [{"name": "train", "policy": {"gang": {"minCount": 2}}}]}
    core.add(o.manifest("scheduling.k8s.io/v1alpha1", "Workload", "w", "default", spec=spec))
    core.wait(2)
    assert sorted(core.bound()) == ["x0", "x1"]
    assert "it has no pod group other" in core.messages["lost"]


@pytest.mark.parametrize("version", [each.api_version for each in POD_GROUPS.versions])
def test_a_gang_waits_for_its_group_and_for_room_in_one_domain(version):
    core = FormatsCore(*nodes("a1", "b1"), *pods(2))
    assert core.bindings() == {}
    core.add(group(2, version, schedulingConstraints={"topology": [{"key": "rack"}]}))
    assert core.bindings() == {}
    core.add(*nodes("b2"))
    assert sorted(core.bindings().values()) == ["b1", "b2"]


def test_the_pods_of_a_basic_group_go_one_by_one():
    assert len(FormatsCore(*nodes("a"), group(0), *pods(2)).bindings()) == 1


@pytest.mark.parametrize(
    ("mode", "minimum", "victims"),
    [
        ("Pod", 3, 1),
        ({"single": {}}, 3, 1),
        ("PodGroup", 2, 3),
        ({"all": {}}, 2, 3),
        (None, 2, 1),
        (None, 3, 3),
    ],
)
def test_the_disruption_mode_says_whether_members_are_evicted_alone(mode, minimum, victims):
    core = FormatsCore(*nodes("a", "b", "c"), group(minimum, disruptionMode=mode), *pods(3))
    core.settle()
    core.add(o.pod("urgent", priority=9))
    assert len(core.settle()) == victims


def test_the_groups_priority_counts_for_its_pods():
    core = FormatsCore(*nodes("a"), o.pod("old", nodeName="a", priority=5), group(1, priority=9), *pods(1))
    assert core.settle() == ["old"]


def test_the_condition_says_why_the_gang_waits_and_stays_true_once_it_has_started():
    core = FormatsCore(*nodes("a"), group(2), *pods(3))

    def condition():
        core.write(2)
        (said,) = core.status("PodGroup", "g")["conditions"]
        return said["type"], said["status"], said["reason"], said["message"][:40]

    assert condition() == (
        "PodGroupScheduled",
        "False",
        "Unschedulable",
        "gang default/podgroup:g: 1 of 2 members ",
    )
    core.add(*nodes("b"))
    assert condition() == ("PodGroupScheduled", "True", "Scheduled", "")
    core.delete("Pod", "g-0")
    core.delete("Node", "a")
    core.delete("Node", "b")
    assert condition()[1] == "True"


def test_the_condition_has_its_later_name_in_later_versions():
    core = FormatsCore(*nodes("a"), group(1), *pods(1))
    core.settle()
    (write,) = core.translator.writes(core.now, f.SERVED | {PodGroup: POD_GROUPS})
    assert write.body["status"]["conditions"][0]["type"] == "PodGroupInitiallyScheduled"
