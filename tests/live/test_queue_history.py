"""The ConfigMap of past use and of the last good queues."""

import json

import pytest

from berth.cli.main import main
from berth.quota import stored_history, stored_queues
from tests.support import objects as o
from tests.support import queues as q
from tests.support.live import SCHEDULER_USER, address, eventually, shipped

FLAGS = "--queues-configmap=yunikorn/yunikorn-configs", "--authorization-always-allow-paths=/readyz,/metrics"
HISTORY = o.manifest("v1", "ConfigMap", "yunikorn-configs-history", "yunikorn")
NODE, ONE = o.node("n", extra={o.GPU: "1"}), {"extra": {o.GPU: "1"}}
TREE = q.tree(q.queue("a"), q.queue("b"), root={"properties": {"berth.fairshare.halflife": "168h"}})


def config_map(tree):
    return o.manifest(
        "v1", "ConfigMap", "yunikorn-configs", "yunikorn", data={"queues.yaml": json.dumps(tree)}
    )


@pytest.fixture
def queued(api):
    api.refusal("POST", "/api/v1/namespaces", o.namespace("yunikorn"))
    api.delete(HISTORY)
    api.create(config_map(TREE))
    return api


def stored_gpu_seconds(api):
    text = (
        ""
        if api.refusal("GET", address(HISTORY))
        else api.get(HISTORY).get("data", {}).get(stored_history.KEY)
    )
    return stored_history.decode(text).meters["root.a", ""].total.get(o.GPU) if text else None


def test_past_use_and_the_last_good_queues_survive_a_kill_and_a_bad_edit(queued, capsys):
    api = queued
    api.create(*shipped("queue-rights.yaml"), NODE, q.pod("old", "a", user="ann", nodeName="n", **ONE))
    first = api.berth(*FLAGS)
    eventually(lambda: stored_gpu_seconds(api))
    assert first.logged("The history of past use is missing")
    assert (
        f'berth_queue_resource_seconds_total{{queue="root.a",resource="{o.GPU}"}}' in first.get("/metrics")[1]
    )
    first.process.kill()
    first.process.wait()
    api.delete(o.pod("old"))
    api.call("PATCH", address(config_map(TREE)), config_map(q.tree(q.queue("a", most="lots"))))
    api.create(q.pod("a", "a", **ONE), q.pod("b", "b", **ONE))
    second = api.berth(*FLAGS)
    assert eventually(api.bound) == {"b": "n"}
    assert second.logged("Starting from the last good queue configuration")
    assert {"berth_queue_configuration_refused 1.0", 'berth_queue_waiting_gpus{queue="root.a"} 1.0'} <= set(
        second.get("/metrics")[1].splitlines()
    )
    kubeconfig = f"--kubeconfig={api.plane.kubeconfig(SCHEDULER_USER)}"
    assert main(["queues", kubeconfig, "-o", "json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert "'lots' is not a quantity" in shown["configurationError"]
    assert (shown["queues"][1]["next"], shown["queues"][1]["users"][0]["name"]) == ("default/a", "ann")
    assert shown["queues"][1]["recentShare"] > 0
    assert main(["explain", "a", kubeconfig, FLAGS[0]]) == 0
    assert "using the last good queues" in capsys.readouterr().err


def test_a_forbidden_newer_or_damaged_history_stops_nothing_and_only_the_last_is_replaced(queued):
    api, newer = queued, {stored_history.KEY: '{"version": 99}'}
    rights = shipped("queue-rights.yaml")
    elsewhere = o.manifest("v1", "ConfigMap", "elsewhere", "yunikorn", data=newer)
    api.create(*rights, NODE, q.pod("a", "a"), elsewhere)
    berth = api.berth(*FLAGS, "--queues-history=yunikorn/elsewhere")
    eventually(
        lambda: (
            api.bound() and berth.logged("Cannot read the history of past use") and berth.logged("forbidden")
        )
    )
    assert "berth_queue_history_unsaved 1.0" in berth.get("/metrics")[1]
    role = next(
        each for each in rights if each["kind"] == "Role" and each["metadata"]["namespace"] == "yunikorn"
    )
    api.call(
        "PATCH", address(role), [{"op": "add", "path": "/rules/1/resourceNames/-", "value": "elsewhere"}]
    )
    eventually(
        lambda: (
            berth.logged("has version 99") and stored_queues.KEY in api.get(elsewhere).get("binaryData", {})
        )
    )
    assert api.get(elsewhere)["data"] == newer
    api.call("PATCH", address(elsewhere), {"data": {stored_history.KEY: "{"}})
    # An edit of the queues is saved at once, and the history with it.
    api.call("PATCH", address(config_map(TREE)), config_map(q.tree(q.queue("a"))))
    eventually(lambda: '"version":1' in api.get(elsewhere)["data"][stored_history.KEY])
    assert berth.logged("unreadable, and will be replaced")
