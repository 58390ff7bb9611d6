from collections import Counter

from tests.support import formats as f
from tests.support import objects as o
from tests.support.formats import FormatsCore, gpus

ROOM = {"cpu": "40"}


def cluster(*objects, each=8, **profile):
    profiles = [f.ELASTIC_PROFILE | profile]
    return FormatsCore(*f.gpu_nodes(1, each), *objects, queues_from="elastic-quota", profiles=profiles)


def quota(team, least, most=None):
    return f.elastic_quota(team, ROOM | gpus(least), most and ROOM | gpus(most))


def pods(team, count, first=0, **fields):
    return [o.pod(f"{team}{i}", extra=gpus(1), namespace=team, **fields) for i in range(first, first + count)]


def use(core):
    core.wait(10)
    return Counter(name[0] for name in core.bound())


def test_unused_minimum_is_lent_up_to_the_max_and_taken_back_at_any_priority():
    core = cluster(quota("a", 4, 6), quota("b", 4, 6), *pods("a", 7, priority=9))
    assert use(core) == {"a": 6}
    core.add(*pods("b", 5))
    assert use(core) == {"a": 4, "b": 4}


def test_idle_nodes_are_not_lent_and_a_minimum_comes_back_although_they_have_room():
    core = cluster(quota("a", 2), quota("b", 2), *pods("a", 6), each=16)
    assert use(core) == {"a": 4}
    core.add(*pods("b", 2))
    assert use(core) == {"a": 2, "b": 2}


def test_above_its_minimum_a_pod_preempts_only_in_its_own_namespace():
    core = cluster(quota("a", 2), quota("b", 2), quota("c", 4), *pods("a", 2, priority=1), *pods("b", 6))
    core.settle()
    core.add(*pods("a", 1, first=2, priority=9))
    assert [name[0] for name in core.wait(10)] == ["a"]


def test_pods_with_and_without_a_quota_leave_each_other_alone():
    core = cluster(quota("a", 4), quota("b", 4), *pods("a", 6), *pods("x", 2))
    core.settle()
    core.add(*pods("y", 3, priority=9))
    assert use(core) == {"a": 6, "y": 2}
    core.add(*pods("b", 4, priority=99))
    assert use(core) == {"a": 4, "b": 2, "y": 2}


def test_a_resource_left_out_of_min_is_borrowed_and_one_left_out_of_max_is_forbidden():
    core = cluster(
        quota("a", 8), f.elastic_quota("b", ROOM), f.elastic_quota("c", ROOM, gpus(8)), *pods("b", 8)
    )
    core.add(*pods("c", 1))
    assert use(core) == {"b": 8}
    assert "max of 0 cpu" in core.messages["c0"]
    core.add(*pods("a", 3))
    assert use(core) == {"a": 3, "b": 5}


def test_a_new_quota_counts_the_pods_that_run_whoever_bound_them_and_a_deleted_one_holds_none():
    core = cluster(*pods("a", 1), *pods("a", 1, first=1, nodeName="n0", schedulerName="theirs"))
    core.settle()
    core.add(quota("a", 3), f.elastic_quota("a", ROOM | gpus(8), name="later"), *pods("a", 3, first=2))
    assert use(core) == {"a": 3}
    assert core.ledger.tree.config.no_effect == ("ElasticQuota a/later (its namespace has an older one)",)
    core.delete("ElasticQuota", "later")
    core.delete("ElasticQuota", "a")
    assert use(core) == {"a": 5}


def test_it_may_stand_in_for_the_default_preemption():
    plugins = f.ELASTIC_PROFILE["plugins"] | {
        "postFilter": {"enabled": [{"name": "CapacityScheduling"}], "disabled": [{"name": "*"}]}
    }
    core = cluster(quota("a", 4), quota("b", 4), *pods("a", 8), plugins=plugins)
    core.settle()
    core.add(*pods("b", 1))
    assert use(core) == {"a": 7, "b": 1}
