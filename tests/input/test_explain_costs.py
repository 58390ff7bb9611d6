"""Whenever `explain` says that a pod would start, it says all that this takes."""

import json

from berth.config.settings import load_settings
from berth.explain.explainer import Explainer
from berth.explain.wording import outcome_of
from berth.model.documents import parse
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup
from tests.support import objects as o
from tests.support import operators as op
from tests.support import queues as q

HIGH = o.priority_class("high", 9)
LEAVES = [{"name": name, "resources": {"guaranteed": {"vcore": 2}}} for name in "ab"]
QUEUES = {
    "partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": LEAVES}]}]
}


def explainer(*objects, queues=None):
    manifests = Manifests(parse("input", json.dumps(objects)))
    return Explainer(manifests, Setup(load_settings(None), queues and q.parsed(queues)))


def running(node, count):
    return [o.pod(f"{node}{index}", nodeName=node) for index in range(count)]


def test_each_member_of_a_gang_names_all_of_the_gangs_victims():
    nodes, gang = [o.node("a"), o.node("b")], o.gang("g", 2, "4", priorityClassName="high")
    asked = explainer(HIGH, *nodes, *running("a", 4), *running("b", 4), *gang)
    victims = [f"default/{node}{index}" for node in "ab" for index in range(4)]
    for member in ("default/g-0", "default/g-1"):
        found = asked.explain(member)
        assert found.evicts == victims
        assert all(each in found.summary for each in victims)


def test_a_pod_that_takes_what_anothers_victim_leaves_says_so():
    pods = o.pod("old", "4", nodeName="n"), o.pod("urgent", "3", priorityClassName="high"), o.pod("p")
    found = explainer(HIGH, o.node("n"), *pods).explain("default/p")
    assert (found.node, found.evicts, found.counts_on) == ("n", [], ["default/old"])
    assert "It may need the room of default/old" in found.summary


def test_a_fix_names_every_pod_that_it_evicts():
    fixes = explainer(HIGH, o.node("n", "6"), *running("n", 6), o.pod("p", "6")).explain("default/p").fixes
    (fix,) = [each for each in fixes if each.evicts]
    assert all(f"default/n{index}" in outcome_of(fix) for index in range(6))


def test_a_start_names_its_queue_and_those_that_it_borrows_from():
    def start(cpu):
        return explainer(o.node("n"), o.pod("p", cpu, labels={"queue": "root.a"}), queues=QUEUES).explain(
            "default/p"
        )

    assert start("2").summary.endswith("It uses the quota of queue root.a.")
    assert start("3").summary.endswith("queue root.a, and borrows cpu that root.b may take back.")
    assert {fix.quota.queue for fix in start("5").fixes} == {"root.a"}


def test_with_no_queues_a_pod_that_names_one_is_promised_nothing():
    asked = explainer(o.node("n"), o.pod("p", "5", labels={"queue": "root.a"}))
    assert "quota is not checked, though queues (root.a) are named by 1 pod" in asked.caveats[0]
    fixes = asked.explain("default/p").fixes
    assert {outcome_of(each).split(". ")[-1] for each in fixes} == {
        "Its queue, root.a, may still hold it back, since no queues were given."
    }
    assert explainer(o.node("n"), o.pod("p", "5")).caveats == []


def test_a_pod_that_its_controller_holds_back_says_for_what():
    jobs = (
        op.replicated("fetch"),
        op.replicated("train", cpu="9", after={"fetch": "Complete"}),
        op.replicated("launch", after={"train": "Ready"}),
    )
    asked = explainer(o.node("n"), op.job_set("j", *jobs))
    assert asked.explain("default/j-train-0-0").fixes
    assert asked.explain("default/j-fetch-0-0").summary.startswith("It runs on n and finishes")
    summary = asked.explain("default/j-launch-0-0").summary
    assert summary == "It is not made yet: its controller makes it once the job train is ready."
    assert [each.cause for each in asked.groups()].count("NotMade") == 1
