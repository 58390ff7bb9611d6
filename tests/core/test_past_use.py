"""Weights, the history of past use, and how that is stored."""

import json
from collections import Counter
from pathlib import Path

import pytest

from berth.config.preset import PRESETS
from berth.framework.policy import Policy
from berth.model.base import InputError
from berth.quota import history, stored_history
from berth.quota.survey import survey
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

HOUR, WEEK = 3600, {"properties": {"berth.fairshare.halflife": "168h"}}
NODE, ONE = o.node("n", "64", extra={o.GPU: "8"}), {"extra": {o.GPU: "1"}}
SAMPLE = Path(__file__).parents[1] / "stored" / "history-1.json"


def teams(root=WEEK, **weights):
    return q.tree(*[q.queue(name, properties={"berth.weight": n}) for name, n in weights.items()], root=root)


def started(core):
    return Counter(name[0] for name in core.bindings())


def after(core, hours, *pods):
    """The pods run for so long, and end."""
    core.add(*pods)
    core.settle()
    core.now += hours * HOUR
    for pod in pods:
        core.delete("Pod", pod["metadata"]["name"])
    core.settle()
    return core


def shares(core):
    return {each.path: each for each in survey(core.ledger, core.view.line(), core.now)}


def test_weights_divide_what_is_beyond_the_guarantees():
    tree = q.tree(q.queue("a", guaranteed=2, properties={"berth.weight": 3}), q.queue("b", guaranteed=6))
    assert started(Core(o.node("n", "16"), *q.pods("a", 20), *q.pods("b", 20), queues=tree)) == {
        "a": 8,
        "b": 8,
    }


def test_a_weight_is_not_inherited():
    parent = q.queue(
        "p", q.queue("a", properties={"berth.weight": 2}), q.queue("b"), properties={"berth.weight": 3}
    )
    pods = *q.pods("p.a", 20, prefix="a"), *q.pods("p.b", 20, prefix="b"), *q.pods("c", 20)
    assert started(Core(o.node("n", "12"), *pods, queues=q.tree(parent, q.queue("c")))) == {
        "a": 6,
        "b": 3,
        "c": 3,
    }


@pytest.mark.parametrize(("root", "first"), [(WEEK, {"b": 8}), (None, {"a": 4, "b": 4})])
def test_a_team_that_ran_last_week_comes_after_one_that_did_not(root, first):
    core = after(Core(NODE, queues=teams(root, a=1, b=1)), 168, *q.pods("a", 8, prefix="old", **ONE))
    core.add(*q.pods("a", 8, **ONE), *q.pods("b", 8, **ONE))
    assert started(core) == first


def test_guarantees_and_limits_come_before_the_past():
    tree = q.tree(q.queue("a", guaranteed={o.GPU: 2}), q.queue("b", most={o.GPU: 5}), root=WEEK)
    core = after(Core(NODE, queues=tree), 168, *q.pods("a", 8, prefix="old", **ONE))
    core.add(*q.pods("b", 8, **ONE), *q.pods("a", 8, **ONE))
    assert [name[0] for name in core.bindings()] == list("aabbbbba")


def test_gpu_time_orders_pods_that_want_gpus_and_no_others():
    pods = q.pod("cpus", "a", "60", **ONE), q.pod("gpus", "b", extra={o.GPU: "2"})
    core = after(Core(NODE, queues=teams(a=1, b=1)), 10, *pods)
    core.add(q.pod("b", "b", extra={o.GPU: "8"}), q.pod("a", "a", extra={o.GPU: "8"}))
    assert started(core) == {"a": 1}
    core.add(q.pod("a-cpu", "a", "60"), q.pod("b-cpu", "b", "60"))
    assert started(core) == {"b": 1}


def test_use_fades_by_half_in_a_half_life_and_the_total_stays():
    core = after(Core(NODE, queues=teams(a=1, b=1)), 1, q.pod("old", "a", extra={o.GPU: "8"}))
    core.now += 167 * HOUR
    found = shares(after(core, 1, q.pod("new", "b", extra={o.GPU: "4"})))
    assert [found[each].share.gpu_hours for each in ("root", "root.a", "root.b")] == [12, 8, 4]
    assert found["root.a"].share.had == pytest.approx(0.5)


@pytest.mark.parametrize("policy", [Policy(), PRESETS["gpu"]])
@pytest.mark.parametrize(("weight", "due"), [(1, 1 / 2), (2, 2 / 3)])
def test_long_jobs_and_short_ones_get_their_weights_worth_of_gpu_time(weight, due, policy):
    core, hours = Core(NODE, queues=teams(a=weight, b=1), policy=policy), {"a": 5, "b": 1}

    def job(team, number):
        return q.pod(f"{team}{number}", team, extra={o.GPU: "8"}, activeDeadlineSeconds=hours[team] * HOUR)

    core.add(*[job(team, number) for team in "ab" for number in (-2, -1)])
    for number in range(40):
        core.settle()
        (name,) = core.bound()
        core.add(job(name[0], number))
        for seconds in (301, hours[name[0]] * HOUR - 301):
            core.settle()
            core.now += seconds
        core.delete("Pod", name)
    found = shares(core)
    assert found["root.a"].share.gpu_hours / found["root"].share.gpu_hours == pytest.approx(due, abs=0.05)


def test_users_take_turns_by_their_past_and_a_new_one_starts_at_the_mean():
    pods = (
        q.pod("heavy", "a", user="x", extra={o.GPU: "6"}),
        q.pod("light", "a", user="y", extra={o.GPU: "2"}),
    )
    core = after(Core(NODE, queues=teams(a=1)), 10, *pods)
    core.add(*[q.pod(user, "a", user=user, **ONE) for user in "xzy"])
    leaf = shares(core)["root.a"]
    assert leaf.share.next == "default/y"
    assert [(each.name, each.share.gpu_hours, each.share.next) for each in leaf.users] == [
        ("x", 60, "default/x"),
        ("y", 20, "default/y"),
        ("z", 0, "default/z"),
    ]
    assert list(core.bindings()) == ["y", "z", "x"]


def test_a_new_queue_starts_at_the_mean_and_the_others_keep_their_past():
    core = after(Core(NODE, queues=teams(a=1, b=1)), 10, q.pod("old", "a", extra={o.GPU: "8"}))
    core.configure(teams(a=1, b=1, c=1))
    core.add(*[q.pod(team, team, **ONE) for team in "acb"])
    assert list(core.bindings()) == ["b", "c", "a"]


def test_only_so_many_names_without_pods_are_remembered(monkeypatch):
    monkeypatch.setattr(history, "MAX_DORMANT", 3)
    core = Core(NODE, queues=teams(a=1))
    for number in range(6):
        after(core, 1, q.pod("p", "a", user=f"u{number}"))
    assert [each.name for each in shares(core)["root.a"].users] == ["u3", "u4", "u5"]


def restored(text, now, **weights):
    core = Core(NODE, queues=teams(**weights))
    core.now = now
    core.ledger.history.restore(stored_history.decode(text).meters, now)
    return core


def test_a_successor_goes_on_from_what_was_stored():
    core = after(Core(NODE, queues=teams(a=1, b=1)), 10, q.pod("old", "a", user="x", extra={o.GPU: "8"}))
    text, omitted = stored_history.encode(core.ledger.history, core.now)
    successor = restored(text, core.now, a=1, b=1, c=1)
    assert (omitted, shares(successor)["root.a"].users) == (0, shares(core)["root.a"].users)
    successor.add(*[q.pod(team, team, **ONE) for team in "acb"])
    assert list(successor.bindings()) == ["b", "c", "a"]


def test_the_first_version_of_the_format_is_read_whole():
    saved_at = stored_history.decode(text := SAMPLE.read_text()).saved_at
    core = restored(text, saved_at, research=2, shop=1)
    found = shares(core)
    assert [(e.share.gpu_hours, e.share.had) for e in list(found.values())[1:]] == [(100, 0.75), (50, 0.25)]
    assert [(each.name, each.share.gpu_hours) for each in found["root.research"].users] == [("ann", 100)]
    again = json.loads(stored_history.encode(core.ledger.history, saved_at)[0])
    assert sorted(again["entries"], key=str) == sorted(json.loads(text)["entries"], key=str)


def test_the_largest_entries_are_kept_when_room_runs_out():
    pods = [q.pod(f"p{cpus}", "a", str(cpus), user=f"u{cpus}") for cpus in range(1, 11)]
    core = after(Core(NODE, queues=teams(a=1)), 1, *pods)
    text, omitted = stored_history.encode(core.ledger.history, core.now, max_bytes=1000)
    users = [user for _, user in stored_history.decode(text).meters if user]
    assert (len(text) <= 1000, 0 < omitted < 10) == (True, True)
    assert users == [f"u{cpus}" for cpus in range(10, omitted, -1)]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"version": 2, "entries": "in another shape"}', stored_history.NewerFormatError),
        ("{", InputError),
        (SAMPLE.read_text().replace("360000.0", "-1"), InputError),
    ],
)
def test_a_newer_format_is_told_from_a_damaged_one(text, error):
    with pytest.raises(InputError) as raised:
        stored_history.decode(text)
    assert raised.type is error
