"""The traces that an eviction leaves, and what `berth explain` makes of them."""

import json

from berth.cli.main import main
from tests.support import objects as o
from tests.support.live import eventually
from tests.support.moving import owned


def test_victims_owners_are_told_for_whom_and_why(api, capsys):
    pods = [owned(o.pod(f"train-{index}", nodeName="a"), "train", "Job") for index in range(3)]
    api.create(o.priority_class("high", 10), o.node("a"), *pods, o.pod("bare", nodeName="a"))
    berth = api.berth("--authorization-always-allow-paths=/metrics")
    api.create(o.pod("urgent", "4", priorityClassName="high"))
    (event,) = eventually(lambda: api.events("train"))
    note = "Evicted 3 pods (train-0, train-1 and train-2) for pod default/urgent: it has a higher priority."
    assert (event["reason"], event["note"]) == ("EvictedPods", note)
    assert (event["regarding"]["kind"], event["regarding"]["uid"]) == ("Job", "train")
    (upstreams,) = eventually(lambda: api.events("bare"))
    assert upstreams["note"].startswith("Preempted by pod ")
    assert berth.log.read_text().count("Preempted pod") == 4
    assert 'berth_evicted_pods_total{cause="priority",queue=""} 4.0' in berth.get("/metrics")[1]
    for name in ("job/train", "train-1", "bare"):
        assert main(["explain", name, f"--kubeconfig={api.plane.kubeconfig()}", "-o", "json"]) == 0
        found = json.loads(capsys.readouterr().out)
        assert (found["cause"], found["evictions"][0]["asker"]) == ("Evicted", "pod default/urgent")
