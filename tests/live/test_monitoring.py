"""The chart's alerts and Grafana dashboard: promtool runs them, and Berth serves what they name."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import chart
from tests.support import objects as o
from tests.support import queues as q
from tests.support.live import DEPLOY, eventually

LEADS = {
    'leader_election_master_status{instance="a"}': "1x500",
    'leader_election_master_status{instance="b"}': "0x500",
}
#: For each alert: series at one sample a minute that raise it, series that must not, and its labels.
CASES = {
    "BerthDown": (
        {'up{instance="a"}': "0x500"},
        {'up{instance="a"}': "0x500", 'up{instance="b"}': "1x500"},
        {},
    ),
    "BerthHasNoLeader": ({'leader_election_master_status{instance="a"}': "0x500"}, LEADS, {}),
    "BerthSchedulingErrors": (
        {'scheduler_schedule_attempts_total{result="error", profile="p"}': "0+1x500"},
        {'scheduler_schedule_attempts_total{result="error", profile="p"}': "0x110 9x400"},
        {"profile": "p"},
    ),
    "BerthFallingBehind": (
        {'scheduler_pending_pods{instance="a", queue="active"}': "101x500"},
        LEADS | {'scheduler_pending_pods{instance="b", queue="active"}': "101x500"},
        {},
    ),
    "BerthMissedWakeUp": (
        {"berth_sweep_rescued_pods_total{}": "0x100 1x400"},
        {"berth_sweep_rescued_pods_total{}": "0 1x500"},
        {},
    ),
    "BerthGangBroken": (
        LEADS | {'berth_broken_gangs{instance="a"}': "1x500"},
        {"berth_broken_gangs{}": "0x115 1x400"},
        {},
    ),
    "BerthGpusStranded": (
        {"berth_gpus{}": "80x500", "berth_stranded_gpus{}": "9x500"},
        {"berth_gpus{}": "0x500", "berth_stranded_gpus{}": "0x500"},
        {},
    ),
    "BerthManyEvictions": (
        {'berth_evicted_pods_total{queue="root.a", cause="priority"}': "0+2x500"},
        {'berth_evicted_pods_total{queue="root.a", cause="priority"}': "900+1x500"},
        {"queue": "root.a", "cause": "priority"},
    ),
    "BerthQueueConfigurationRefused": (
        {"berth_queue_configuration_refused{}": "1x500"},
        {"berth_queue_configuration_refused{}": "1x100 0x400"},
        {},
    ),
    "BerthQueueHistoryUnsaved": (
        {"berth_queue_history_unsaved{}": "1x500"},
        {"berth_queue_history_unsaved{}": "0x115 1x400"},
        {},
    ),
    "BerthQueueOverMax": (
        {'berth_queue_over_max{queue="root.a"}': "1x500"},
        {'berth_queue_over_max{queue="root.a"}': "0x100 1x400"},
        {"queue": "root.a"},
    ),
    "BerthQueueWaitsLong": (
        {'berth_queue_oldest_wait_seconds{queue="root.a"}': "18000+60x500"},
        {'berth_queue_oldest_wait_seconds{queue="root.a"}': "0+60x500"},
        {"queue": "root.a"},
    ),
}


def installed(**alerts):
    """The alert rules and the dashboard's queries."""
    text = chart.rendered("team", alerts={"enabled": True, **alerts}, grafanaDashboard={"enabled": True})
    made = {(each["kind"], each["metadata"]["name"]): each for each in filter(None, yaml.safe_load_all(text))}
    (dashboard,) = map(json.loads, made["ConfigMap", "berth-dashboard"]["data"].values())
    (group,) = made["PrometheusRule", "berth"]["spec"]["groups"]
    return group["rules"], [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def shipped():
    return installed()


def test_each_alert_has_a_case_and_an_entry_in_the_manual_and_can_be_turned_off(shipped):
    manual = (DEPLOY.parent / "docs/operations.md").read_text()
    assert (
        [each["alert"] for each in shipped[0]]
        == list(CASES)
        == re.findall(r"^\| `(Berth\w+)`", manual, re.MULTILINE)
    )
    assert [each["alert"] for each in installed(disabled=["BerthDown"])[0]] == list(CASES)[1:]


def test_promtool_accepts_every_query_and_each_alert_fires_when_it_should(shipped, tmp_path):
    promtool = shutil.which("promtool", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not promtool:
        pytest.skip("promtool is not on PATH; on Debian, `make promtool` gets it")
    rules, queries = shipped
    recorded = [{"record": f"panel{index}", "expr": each} for index, each in enumerate(queries)]
    for name, content in (("rules", rules), ("panels", recorded)):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump({"groups": [{"name": name, "rules": content}]}))

    def case(alert, series, firing):
        given = [
            {"series": name.replace("{", '{job="berth", namespace="team", '), "values": values}
            for name, values in series.items()
        ]
        names = ", ".join(f'{name}="{value}"' for name, value in CASES[alert][2].items())
        query = f'count(ALERTS{{alertname="{alert}", alertstate="firing", {names}}}) or vector(0)'
        check = {"expr": query, "eval_time": "2h", "exp_samples": [{"labels": "{}", "value": firing}]}
        return {
            "name": f"{alert} {firing}",
            "interval": "1m",
            "input_series": given,
            "promql_expr_test": [check],
        }

    tests = [
        case(alert, series, firing)
        for alert, (loud, quiet, _) in CASES.items()
        for series, firing in ((loud, 1), (quiet, 0))
    ]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    for command in (["check", "rules", "rules.yaml", "panels.yaml"], ["test", "rules", "tests.yaml"]):
        result = subprocess.run(
            [promtool, *command], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_metric_and_label_that_they_name_is_served(api, shipped, tmp_path):
    bounds = {"guaranteed": {"vcore": 1}, "max": {"vcore": 8}}
    (tmp_path / "queues.yaml").write_text(yaml.safe_dump(q.tree(q.queue("a", resources=bounds))))
    api.create(o.node("n"), q.pod("runs", "a"), q.pod("waits", "a", extra={o.GPU: "1"}))
    admin = api.plane.kubeconfig()
    reviews = f"--authentication-kubeconfig={admin}", f"--authorization-kubeconfig={admin}"
    lease = "--leader-elect-resource-name=monitored"
    berth = api.berth(f"--queues={tmp_path / 'queues.yaml'}", lease, *reviews, kubeconfig=admin).ready()
    queries = " ".join([*(each["expr"] for each in shipped[0]), *shipped[1]])
    named = set(re.findall(r"(\w+)\{", queries)) - {"up"}
    grouped = [
        (metric, labels.split(", "))
        for labels, metric in re.findall(r"by \(([\w, ]+)\) [(\w]*\((\w+)\{", queries)
    ]
    assert min(len(named), len(grouped)) > 10

    def served():
        _, text = berth.get("/metrics", headers={"Authorization": f"Bearer {api.plane.tokens['admin']}"})
        return {
            each.name: each.labels
            for family in text_string_to_metric_families(text)
            for each in family.samples
        }

    eventually(
        lambda: "scheduler_pod_scheduling_sli_duration_seconds_bucket" in served() and api.condition("waits")
    )
    samples = served()
    assert named - samples.keys() == set()
    assert [(metric, labels) for metric, labels in grouped if not samples[metric].keys() >= set(labels)] == []
