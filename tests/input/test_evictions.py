"""What `berth explain` says of evictions: past ones, those to come, and what one would do to a Job."""

import json
from datetime import UTC, datetime

import pytest

from berth.cli.main import main
from berth.config.settings import load_settings
from berth.explain.explainer import Explainer
from berth.model.documents import parse
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup
from tests.support import objects as o
from tests.support import queues as q
from tests.support.moving import owned

#: As the first release to write one did. Every later one must read it.
STORED = (
    '{"version":1,"cause":"guarantee","asker":"gang vision/finetune","count":2,'
    '"pods":{"train-0":"a","train-1":"b"},'
    '"owners":["PodGroup/group","Job/train"],"queue":"root.research","askerQueue":"root.vision"}'
)
SUMMARY = (
    "At 2026-03-02 09:14:07 UTC, Berth evicted 2 pods (train-0 and train-1) for gang vision/finetune of queue"
    " root.vision: a guarantee was taken back."
)


def event(record=STORED, name="e", time="2026-03-02T09:14:07Z"):
    made = o.manifest("v1", "Event", name, "default", annotations={"berth/eviction": record})
    made["metadata"]["creationTimestamp"] = time
    return made


@pytest.fixture
def explain(tmp_path, capsys):
    def run(name, *objects, output="json"):
        (path := tmp_path / "input.json").write_text(json.dumps([o.node("a"), *objects]))
        status = main(["explain", name, "-f", str(path), "-o", output])
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if output == "json" else " ".join(out.split())

    return run


@pytest.mark.parametrize(
    "name", ["train", "job/train", "jobs.batch/train", "default/train", "podgroup/group"]
)
def test_a_gang_or_a_job_is_told_who_evicted_it(explain, name):
    found = explain(name, event())
    assert (found["cause"], found["summary"]) == ("Evicted", SUMMARY)
    assert [(each["askerQueue"], each["queue"]) for each in found["evictions"]] == [
        ("root.vision", "root.research")
    ]


def test_a_pod_that_has_gone_is_told_too_and_the_latest_eviction_comes_first(explain):
    earlier = event(STORED.replace("guarantee", "priority"), "earlier", "2026-03-02T09:00:00Z")
    text = explain("train-1", earlier, event(), output="text")
    assert text.startswith(f"default/train-1: {SUMMARY} It was on node b. Evictions 09:14:07 UTC")
    assert text.endswith("it has a higher priority.")


@pytest.mark.parametrize("name", ["other", "job/group", "elsewhere/train"])
def test_nothing_else_is(explain, name):
    assert "there is no unfinished pod" in explain(name, event())


@pytest.mark.parametrize(("created", "cause"), [("09:00:00", "Evicted"), ("09:30:00", "Bound")])
def test_a_terminating_pod_is_the_evicted_one_only_if_it_was_there_at_the_time(explain, created, cause):
    pod = o.pod("train-0", nodeName="a")
    pod["metadata"] |= {
        "creationTimestamp": f"2026-03-02T{created}Z",
        "deletionTimestamp": "2026-03-02T10:00:00Z",
    }
    assert explain("train-0", event(), pod)["cause"] == cause


def test_a_pod_that_waits_in_a_victims_place_shows_that_eviction(explain):
    found = explain("train-2", event(), owned(o.pod("train-2", "64"), "train", "Job"))
    assert (found["cause"], len(found["evictions"])) == ("Resources", 1)


@pytest.mark.parametrize("record", ["{", STORED.replace('"version":1', '"version":2')])
def test_a_record_that_cannot_be_read_is_named(explain, record):
    assert "left out: Event default/e: annotation berth/eviction" in explain("train", event(record))


def on_disruption(action):
    return {
        "podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    }


@pytest.mark.parametrize(
    ("size", "spec", "why"),
    [
        (7, {}, "7 pods would count against its backoffLimit of 6"),
        (6, {}, None),
        (2, {"backoffLimit": 0}, "backoffLimit of 0"),
        (7, on_disruption("Ignore"), None),
        (2, on_disruption("FailJob"), "answers DisruptionTarget with FailJob"),
        (7, {"backoffLimitPerIndex": 1, "completionMode": "Indexed"}, None),
    ],
)
def test_a_job_that_one_eviction_would_fail_is_warned_of(explain, size, spec, why):
    pod = o.pod("", "10m", restartPolicy="Never")["spec"]
    job = o.workload("Job", "train", pod, parallelism=size, completions=size, **spec)
    job["spec"]["template"]["metadata"]["labels"][o.GANG] = "g"
    warnings = explain("train-0", o.pod_group("g", size), job)["warnings"]
    assert [why in each for each in warnings] == [True] * bool(why)


def test_a_pod_that_waits_to_take_back_a_guarantee_is_told_whom_it_will_evict_and_when():
    now, tree = 10**9, q.tree(q.queue("a", guaranteed=4), q.queue("b"))
    said = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    owner = q.pod("owner", "a", "4") | {"status": said}
    owner["metadata"]["creationTimestamp"] = datetime.fromtimestamp(now - 11, UTC).isoformat()
    objects = [o.node("n"), q.pod("borrower", "b", "4", nodeName="n"), owner]
    setup = Setup(load_settings(None), q.parsed(tree), now=now)
    found = Explainer(Manifests(parse("input", json.dumps(objects))), setup).explain("default/owner")
    assert found.cause == "Reclaiming"
    assert "in 20s it will evict default/borrower, and then start on n." in found.summary
