"""What one tenant's task groups may make Berth build and hold."""

import json

from berth.framework.policy import Policy
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

Y = q.Y


def driver(name, executors, leaf=None, cpu="1m", timeout=None, **fields):
    groups = [q.group("driver", 1, cpu), q.group("executor", executors, cpu)]
    notes = {f"{Y}task-group-name": "driver", f"{Y}task-groups": json.dumps(groups)}
    notes |= {f"{Y}schedulingPolicyParameters": f"placeholderTimeoutInSeconds={timeout}"} if timeout else {}
    return q.pod(name, leaf, cpu, app=name, annotations=notes, **fields)


def test_a_gang_with_too_many_missing_members_builds_and_shows_nothing():
    core = Core(o.node("n"), driver("big", 19_999), o.pod("other"))
    core.wait(2)
    assert (list(core.bound()), core.gangs.placeholders.all, core.demands) == (["other"], {}, {})
    assert "19,999 of its members do not exist, and --max-placeholders is 1,000" in core.messages["big"]


def test_quota_is_asked_before_anything_is_built_and_again_when_it_changes():
    core = Core(
        *[o.node(name, "200") for name in "ab"],
        driver("big", 200, "a", "1"),
        queues=q.tree(q.queue("a", most=9)),
    )
    core.wait(2)
    assert not core.gangs.placeholders.all
    assert "it can never fit queue root.a, which has a max of 9 cpu" in core.messages["big"]
    core.configure(q.tree(q.queue("a", most=300)))
    assert list(core.bindings()) == ["big"]


def test_each_queue_holds_only_so_many_at_a_time_and_the_next_gang_then_has_its_turn():
    queues = q.tree(q.queue("a"), q.queue("b"))
    drivers = [driver("a1", 6, "a"), driver("a2", 6, "a"), driver("b1", 6, "b")]
    core = Core(o.node("n"), *drivers, queues=queues, policy=Policy(max_placeholders=10))
    core.wait(2)
    assert sorted(core.bound()) == ["a1", "b1"]
    assert "queue root.a may keep room for 10 missing members at a time" in core.messages["a2"]
    core.add(
        *[q.pod(f"e{i}", "a", "1m", "a1", annotations={f"{Y}task-group-name": "executor"}) for i in range(2)]
    )
    core.settle()
    assert "a2" in core.bound()


def test_a_backlog_is_built_only_so_far_and_all_of_it_starts_in_the_end():
    core = Core(*[driver(f"d{index}", 5) for index in range(14)], policy=Policy(max_placeholders=5))
    core.wait(2)
    assert len(core.gangs.placeholders.all) == 50
    assert "the task groups of namespace default wait for 50 members already" in core.messages["d13"]
    core.add(o.node("n"))
    for _ in range(14):
        core.settle()
        (name,) = core.bound()
        core.delete("Pod", name)
    core.run()
    assert not core.gangs.placeholders.allowances._tenants


def test_room_is_held_no_longer_than_the_operator_allows_and_others_are_told_whose_it_is():
    core = Core(o.node("n"), driver("hog", 109, timeout=10**9), policy=Policy(max_placeholder_hold=60))
    core.settle()
    core.add(o.pod("other"))
    core.wait(59)
    assert "Too many pods" in core.messages["other"]
    assert core.messages["other"].endswith("is kept for missing members of gang default/app:hog.")
    core.wait(2)
    assert core.bound("other")
