"""A fix has only the edits that are needed, and is found in few trials behind a crowd."""

import io
import json

import pytest

from berth.config.settings import load_settings
from berth.explain import fixes
from berth.explain.case import Cause, Suggestion
from berth.explain.climb import Climb
from berth.explain.edits import Operation, Patch
from berth.explain.explainer import Explainer
from berth.model.documents import read_stream
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup
from tests.support import objects as o


def explainer(*objects):
    manifests = Manifests(read_stream("test", io.BytesIO(json.dumps(objects).encode())))
    return Explainer(manifests, Setup(load_settings(None)))


def test_only_the_pods_in_the_way_are_waited_for():
    leaving = [o.pod(name, cpu, nodeName="n") for name, cpu in (("a", "500m"), ("b", "3"), ("c", "500m"))]
    for pod in leaving:
        pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    found = explainer(o.node("n"), *leaving, o.pod("p", "3")).explain("default/p")
    (fix,) = [each for each in found.fixes if each.text.startswith("Wait for")]
    assert [edit["name"] for edit in fix.edits] == ["b"]


def test_a_search_that_runs_out_offers_nothing_needless(monkeypatch):
    shared, offered = explainer(o.node("n"), o.pod("in", "4", nodeName="n"), o.pod("p", "4")), set()
    shared.schedule()
    label = Patch(shared.simulation.outcomes["default/p"].pod, [Operation(("metadata", "labels", "a"), "b")])
    misleading = Cause("Other", "It has no label", options=[Suggestion("label it", [label])])
    for work in range(20):
        monkeypatch.setattr(fixes, "MAX_WORK", work)
        search = fixes.Search(shared.simulation, shared._doctor, "default/p", lambda: None)
        offered |= {each.text for each in search.fixes(misleading)}
    assert offered == {"Add 1 node like n."}


@pytest.mark.parametrize(
    ("waiting", "each_node", "most_trials"), [(40, 1, 13), (2000, 1, 6), (2000, 3, 6), (2000, 50, 8)]
)
def test_a_ladder_is_climbed_in_few_trials(waiting, each_node, most_trials):
    climb, tried = Climb(waiting + 1, waiting), []
    while rung := climb.next_rung():
        tried.append(rung)
        climb.note(rung, rung * each_node >= waiting, min(rung * each_node, waiting))
    least = -(-waiting // each_node)
    assert min(each for each in tried if each >= least) <= (least if waiting < 64 else least * 9 / 8)
    assert len(tried) <= most_trials


def test_others_are_explained_between_the_trials_of_a_search():
    shared, between = explainer(o.node("n"), o.pod("p", "5"), o.pod("q", "1", nodeSelector={"a": "b"})), []
    alone = shared.explain("default/p"), shared.explain("default/q", with_fixes=False)
    found = shared.explain("default/p", True, lambda: between.append(shared.explain("default/q", False)))
    assert found == alone[0]
    assert between == [alone[1]] * max(len(between), 1)
