"""A reservation's start in the pod's condition, and an estimate that outlives the process that read it."""

import json

from berth.model.lifetime import BOUND_ESTIMATE, EXPECTED_RUNTIME
from tests.support import objects as o
from tests.support.live import eventually

FLAGS = "--backfill", "--reserve-after=1s", "--authorization-always-allow-paths=/readyz,/metrics"


def test_an_estimate_lets_a_pod_in_and_is_held_against_it_after_a_restart(api):
    running = o.pod("running", "2", nodeName="n", activeDeadlineSeconds=3600)
    api.create(o.node("n"), running, o.pod("large", "4"))
    first = api.berth(*FLAGS).ready()
    eventually(lambda: "expected to start by 2" in api.condition("large").get("message", ""))
    liar = o.pod("liar", "1", annotations={EXPECTED_RUNTIME: "1s"})
    api.create(o.pod("long", "1", activeDeadlineSeconds=7200), liar)
    eventually(lambda: "liar" in api.bound())
    eventually(lambda: "reserved for pod default/large" in api.condition("long").get("message", ""))
    stored = api.get(liar)["metadata"]["annotations"][BOUND_ESTIMATE]
    assert json.loads(stored) == {"version": 1, "seconds": 1, "backfilled": True}
    served = first.get("/metrics")[1].splitlines()
    assert {"berth_backfilled_pods_total 1.0", "berth_reserved_pods 1.0"} <= set(served)
    first.process.kill()
    first.process.wait()
    api.delete(o.pod("long"))
    api.delete(running)
    api.berth(*FLAGS)
    eventually(lambda: api.bound() == {"large": "n"})
