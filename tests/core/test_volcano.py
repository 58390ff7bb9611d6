from collections import Counter

import pytest

from berth.dialects.volcano.objects import HyperNode, Queue
from berth.model.kinds import NO_RIGHTS
from tests.support import formats as f
from tests.support import objects as o
from tests.support.formats import FormatsCore, gpus, volcano_gang, volcano_group, volcano_pod, volcano_queue


def nodes(*names, cpu="1"):
    return [o.node(name, cpu, labels={"leaf": name[0]}) for name in names]


def with_queues(*objects):
    return FormatsCore(*objects, queues_from="volcano", volcano_status=True)


def singles(queue, count, **fields):
    """Jobs of one GPU each."""
    names = [f"{queue}{index}" for index in range(count)]
    return [each for name in names for each in volcano_gang(name, 1, queue=queue, extra=gpus(1), **fields)]


def use(core):
    return Counter(name[0] for name in core.bound())


def test_a_gang_starts_whole_with_no_flag_and_apart_from_another_formats_of_its_name():
    core = FormatsCore(*nodes("a", "b"), *volcano_gang("g", 3), o.pod_group("g", 1), o.member("g", "other"))
    assert list(core.bindings()) == ["other"]
    assert core.messages["g-0"].startswith("gang default/volcano:g: ")
    core.add(*nodes("c", "d"))
    assert len(core.bindings()) == 3


def test_each_task_needs_its_own_minimum():
    workers = [volcano_pod("g", f"w{index}", task="worker") for index in range(3)]
    core = FormatsCore(*nodes("a", "b", "c"), volcano_group("g", 3, minTaskMember={"ps": 1}), *workers)
    core.wait(2)
    assert "waiting until 1 of its pods with the role ps exist" in core.messages["w0"]
    core.add(volcano_pod("g", "ps", "2", task="ps"))
    assert core.bindings() == {}
    core.delete("Node", "c")
    core.add(o.node("large", "2"))
    assert sorted(core.bindings()) == ["ps", "w0", "w1"]


def test_task_minimums_that_add_up_to_more_than_the_groups_are_ignored():
    group = volcano_group("g", 1, minTaskMember={"ps": 1, "worker": 1})
    assert len(FormatsCore(*nodes("a"), group, volcano_pod("g", "w", task="worker")).bindings()) == 1


def test_a_victim_gang_keeps_each_tasks_minimum():
    tasks = {"ps": "a", "w0": "b", "w1": "c"}
    pods = [volcano_pod("g", name, task=name[:1], nodeName=node) for name, node in tasks.items()]
    core = FormatsCore(*nodes(*"abc"), volcano_group("g", 2, minTaskMember={"p": 1, "w": 1}), *pods)
    core.add(o.pod("urgent", priority=9))
    assert core.settle() in (["w0"], ["w1"])
    core.add(o.pod("another", priority=9))
    assert len(core.settle()) == 2


def test_min_resources_are_read_without_the_names_of_a_resource_quota():
    size = {"cpu": "2", "pods": "1", "count/pods": "1", "requests.cpu": "2", "limits.cpu": "4"}
    core = FormatsCore(*nodes("a"), volcano_group("g", 1, minResources=size), volcano_pod("g", "driver"))
    assert core.bindings() == {}
    core.add(*nodes("b"))
    assert list(core.bindings()) == ["driver"]


def test_the_groups_priority_class_counts_for_its_pods_whenever_it_comes():
    group = volcano_group("g", 1, priorityClassName="high")
    core = FormatsCore(*nodes("a"), o.pod("old", nodeName="a", priority=5), volcano_pod("g", "p"), group)
    assert core.settle() == []
    assert "group's class high: it does not exist" in core.warnings()["p"]
    core.add(o.priority_class("high", 10))
    assert core.settle() == ["old"]


def test_on_trial_the_other_schedulers_count_of_succeeded_pods_lets_a_replacement_run():
    core = FormatsCore(*nodes("a"), volcano_group("g", 2), volcano_pod("g", "again"))
    assert core.bindings() == {}
    core.edit("PodGroup", "g", status={"succeeded": 1})
    assert core.bindings() == {"again": "a"}
    assert core.write(5) == 0


NETWORK = [
    f.hyper_node("leaf-a", 1, "a1", "a2", tierName="leaf"),
    f.hyper_node("leaf-b", 1, {"regexMatch": {"pattern": "^b[0-9]"}}),
    f.hyper_node("leaf-c", 1, {"labelMatch": {"matchLabels": {"leaf": "c"}}}),
    f.hyper_node("spine-1", 2, "leaf-a", "leaf-b", kind="HyperNode", tierName="spine"),
    f.hyper_node("spine-2", 2, "leaf-c", kind="HyperNode"),
]
NODES = nodes("a1", "a2", "b1", "b2", "c1", "c2", "c3")


@pytest.mark.parametrize(
    ("size", "asked", "leaves"),
    [
        (3, {"highestTierAllowed": 1}, "ccc"),
        (4, {"highestTierAllowed": 1}, ""),
        (4, {"highestTierName": "leaf"}, ""),
        (4, {"highestTierName": "spine"}, "aabb"),
        (3, {"highestTierAllowed": 2}, "ccc"),
        (5, {"highestTierAllowed": 2}, ""),
        (7, {"highestTierAllowed": 3}, "aabbccc"),
        (4, {"mode": "soft", "highestTierAllowed": 1}, "aabb"),
    ],
)
def test_a_gang_stays_within_the_highest_tier_allowed_and_as_low_as_it_can(size, asked, leaves):
    core = FormatsCore(
        *NODES, *NETWORK, volcano_group("g", size, networkTopology=asked), *f.volcano_pods("g", size)
    )
    assert "".join(sorted(node[0] for node in core.bindings().values())) == leaves


def test_a_change_to_the_hyper_nodes_or_to_a_nodes_labels_wakes_the_gang():
    group = volcano_group("g", 4, networkTopology={"highestTierAllowed": 1})
    for change in (f.hyper_node("leaf-a", 1, "a1", "a2", "b1", "b2"), o.node("x", "1", labels={"leaf": "c"})):
        core = FormatsCore(*NODES, o.node("x", "1"), *NETWORK, group, *f.volcano_pods("g", 4))
        assert core.bindings() == {}
        assert "HyperNode of tier 1" in core.messages["g-0"]
        core.add(change)
        assert len(core.bindings()) == 4


def test_a_hard_topology_is_not_given_up_for_lack_of_a_right_or_a_bad_pattern():
    core = FormatsCore(*NODES, f.hyper_node("bad", 1, {"regexMatch": {"pattern": "("}}))
    core.add(volcano_group("g", 1, networkTopology={"highestTierAllowed": 1}), volcano_pod("g", "p"))
    core.wait(2)
    assert "HyperNode bad: regexMatch.pattern" in core.messages["p"]
    core.refuse(HyperNode, f"{NO_RIGHTS} hypernodes")
    core.wait(2)
    assert (core.bound(), f"{NO_RIGHTS} hypernodes" in core.messages["p"]) == ({}, True)


def test_sub_groups_start_whole_each_in_its_own_hyper_node():
    policy = {"name": "part", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": ["part"]}
    policy["networkTopology"] = {"highestTierAllowed": 1}
    pods = [
        volcano_pod("g", f"{part}{index}", labels={"part": part}) for part in "wxyz" for index in range(2)
    ]
    core = FormatsCore(*NODES, *NETWORK, volcano_group("g", 2, subGroupPolicy=[policy]), *pods[:3])
    core.wait(2)
    assert "waiting until 2 of its pods in each of 2 sub-groups part exist" in core.messages["w0"]
    core.add(*pods[3:])
    core.settle()
    assert sorted(Counter((name[0], node[0]) for name, node in core.bound().items()).values()) == [2, 2, 2]


def test_a_queues_capability_and_its_parents_hold():
    queues = [volcano_queue("org", capability=gpus(5)), volcano_queue("b", parent="org")]
    core = with_queues(*f.gpu_nodes(1), *queues, volcano_queue("a", parent="org", capability=gpus(2)))
    for queue in "ab":
        core.add(*singles(queue, 4))
        core.settle()
    assert use(core) == {"a": 2, "b": 3}
    assert "queue root.org.a is short of example.com/gpu" in core.messages["a3-0"]
    core.edit("Queue", "org", spec={"capability": gpus(8)})
    core.settle()
    assert use(core) == {"a": 2, "b": 4}


@pytest.mark.parametrize(("reclaimable", "expected"), [(True, {"a": 4, "b": 4}), (False, {"a": 8})])
def test_what_is_deserved_is_taken_back_at_any_priority_unless_the_borrower_is_not_reclaimable(
    reclaimable, expected
):
    borrower = volcano_queue("a", deserved=gpus(4), reclaimable=reclaimable, priority=5)
    core = with_queues(
        *f.gpu_nodes(1), borrower, volcano_queue("b", deserved=gpus(4)), *singles("a", 8, priority=9)
    )
    core.settle()
    core.add(*singles("b", 5))
    core.wait(10)
    assert use(core) == expected


def test_a_guarantee_is_kept_from_others_while_idle_and_follows_the_clusters_size():
    core = with_queues(
        *f.gpu_nodes(1), volcano_queue("a"), volcano_queue("b", guarantee={"resource": gpus(3)})
    )
    core.add(*singles("a", 9))
    core.settle()
    assert use(core) == {"a": 5}
    core.add(o.node("more", extra=gpus(2)))
    core.settle()
    assert use(core) == {"a": 7}


@pytest.mark.parametrize(
    ("first", "expected"), [({"weight": 3}, {"a": 6, "b": 2}), ({"priority": 1}, {"a": 8})]
)
def test_weight_shares_the_cluster_and_priority_comes_before_it(first, expected):
    core = with_queues(
        *f.gpu_nodes(1), volcano_queue("a", **first), volcano_queue("b"), *singles("b", 8), *singles("a", 8)
    )
    core.settle()
    assert use(core) == expected


@pytest.mark.parametrize(
    ("queues", "said"),
    [
        ([], "Volcano's queue q does not exist"),
        ([volcano_queue("q", "Closed")], "Volcano's queue q is Closed"),
        ([volcano_queue("q"), volcano_queue("child", parent="q")], "only leaves take pods"),
        ([volcano_queue("q", parent="r"), volcano_queue("r", parent="q")], "has a cycle of parents"),
        ([volcano_queue("q", capability={"cpu": "lots"})], "'lots' is not a quantity"),
    ],
)
def test_a_queue_that_takes_no_pods_says_why_and_holds_up_no_other(queues, said):
    core = with_queues(*nodes("a", "b"), *queues, *volcano_gang("g", 1, queue="q"), o.pod("plain"))
    core.write()
    assert (list(core.bound()), core.status("PodGroup", "g")["phase"]) == (["plain"], "Pending")
    assert said in core.messages["g-0"]
    for each in queues:
        core.delete("Queue", each["metadata"]["name"])
    core.add(volcano_queue("q"))
    core.write()
    assert core.status("PodGroup", "g")["phase"] == "Running"


def test_running_pods_count_in_their_queue_in_whatever_order_objects_come():
    objects = [
        *f.volcano_pods("g", 2, nodeName="a", schedulerName="theirs"),
        volcano_group("g", 2, queue="q"),
    ]
    core = with_queues(*nodes("a", cpu="4"), *objects)
    core.add(volcano_queue("org"), volcano_queue("q"))
    core.edit("Queue", "q", spec={"parent": "org"})
    core.run()
    used = {path: queue.used.get("cpu") for path, queue in core.ledger.tree.queues.items() if queue.used}
    assert used == dict.fromkeys(("root", "root.org", "root.org.q"), 2000)


def test_the_last_tree_stays_when_the_right_to_read_queues_is_lost():
    core = with_queues(*f.gpu_nodes(1), volcano_queue("a", capability=gpus(2)))
    core.refuse(Queue, f"{NO_RIGHTS} queues")
    core.add(*singles("a", 3))
    core.settle()
    assert use(core) == {"a": 2}


def phases(core):
    return {name: core.status(kind, name).get("phase") for kind, name in core.objects if kind == "PodGroup"}


def test_groups_are_admitted_by_priority_while_their_queue_has_room_for_their_minimum():
    def group(name, size, **spec):
        return volcano_group(name, 1, queue="q", minResources=gpus(size), **spec)

    objects = [
        group("a", 4),
        group("b", 6, priorityClassName="high"),
        group("c", 2),
        volcano_group("free", 1),
    ]
    core = with_queues(volcano_queue("q", capability=gpus(8)), o.priority_class("high", 9), *objects)
    core.write()
    assert phases(core) == {"a": "Pending", "b": "Inqueue", "c": "Inqueue", "free": "Inqueue"}
    assert "queue root.q has too little left" in core.status("PodGroup", "a")["conditions"][0]["message"]
    core.delete("PodGroup", "b")
    core.write()
    assert core.status("PodGroup", "a") == {"phase": "Inqueue", "running": 0, "succeeded": 0, "failed": 0}
    assert {name for kind, name in core.objects if kind == "Queue"} == {"q", "root", "default"}


def test_a_successor_counts_what_was_admitted_before_it():
    size = {"queue": "q", "minResources": gpus(8)}
    admitted = volcano_group("z", 1, **size) | {"status": {"phase": "Inqueue"}}
    core = with_queues(volcano_queue("q", capability=gpus(8)), volcano_group("a", 1, **size), admitted)
    core.write()
    assert phases(core) == {"a": "Pending", "z": "Inqueue"}


def test_the_status_follows_a_jobs_life():
    core = FormatsCore(*nodes("a"), volcano_queue("q"), volcano_group("g", 2, queue="q"), volcano_status=True)

    def status(seconds=0):
        core.write(seconds)
        said = core.status("PodGroup", "g")
        newest = max(said.get("conditions", [{}]), key=lambda each: each.get("lastTransitionTime", ""))
        cpu = {core.status("Queue", name)["allocated"]["cpu"] for name in ("q", "root")}
        return said["phase"], said["running"], said["succeeded"], newest.get("type"), *cpu

    assert status() == ("Inqueue", 0, 0, None, "0")
    core.add(*f.volcano_pods("g", 2))
    assert status() == ("Inqueue", 0, 0, "Unschedulable", "0")
    core.add(*nodes("b"))
    assert status() == ("Running", 0, 0, "Scheduled", "2")
    core.set_phase("Running", "g-0", "g-1")
    assert status() == ("Running", 2, 0, "Scheduled", "2")
    done = core.objects["Pod", "g-0"]
    core.delete("Pod", "g-0")
    assert status(1)[0] == "Running"
    assert status(2)[:2] == ("Unknown", 1)
    core.add(f.finished(done))
    assert status() == ("Running", 1, 1, "Scheduled", "1")
    core.set_phase("Succeeded", "g-1")
    assert status() == ("Completed", 0, 2, "Scheduled", "0")
    assert core.write(60) == 0


def test_a_group_that_loses_all_its_pods_is_admitted_again():
    core = FormatsCore(*nodes("a"), *volcano_gang("g", 1), volcano_status=True)
    core.write()
    core.delete("Pod", "g-0")
    core.write(3)
    assert phases(core) == {"g": "Inqueue"}
