"""`berth record` against a real API server."""

import gzip
import json
import subprocess
import time

import pytest
from playwright.sync_api import expect

from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, eventually, granted
from tests.support.recorded_sandbox import BERTH, Recorder, UnderKubeScheduler, gpu_pod
from tests.support.report import figures_in


@pytest.fixture
def path(tmp_path):
    return tmp_path / "week.berth"


def replayed(simulate, *argv):
    result = simulate.command(*argv, "-o", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_a_replay_of_kube_scheduler_agrees_with_it_across_a_killed_recorder(path, simulate, tab):
    """Eight GPUs: first held until the recorder is back, then wanted by two more rounds of pods."""
    with UnderKubeScheduler(path.parent) as sandbox:
        sandbox.kubectl("create -f -", o.priority_class("low", -1), o.priority_class("high", 9))
        recorder = sandbox.record(path)
        holders = [gpu_pod(f"holder-{n}", labels={"holds": "yes"}) for n in range(7)]
        sandbox.kubectl("create -f -", *holders, gpu_pod("victim", priorityClassName="low"))
        recorder.wait_for("bound", 8)
        sandbox.kubectl("create -f -", gpu_pod("urgent", labels={"holds": "yes"}, priorityClassName="high"))
        recorder.wait_for("bound", 9)
        sandbox.kubectl("create -f -", *[gpu_pod(f"waiter-{n}", seconds=4) for n in range(16)])
        recorder.wait_for("arrived", 25).kill()
        queued = time.monotonic()

        sandbox.kubectl(
            "create -f -", o.workload("Job", "unseen", gpu_pod("", 0, restartPolicy="Never")["spec"])
        )
        sandbox.kubectl("wait --for=condition=complete job/unseen --timeout=120s")
        recorder = sandbox.record(path)
        # A real scheduler takes a moment for each round, which must be small beside the waits.
        eventually(lambda: time.monotonic() > queued + 8)
        sandbox.kubectl("annotate pods -l holds berth/runs-for=1s")
        recorder.wait_for("ended", 26).stop()

    assert [json.loads(each)["event"] for each in gzip.decompress(path.read_bytes()).splitlines()].count(
        "gap"
    ) == 1
    report = path.with_suffix(".html")
    found = replayed(simulate, path, "--report", report)
    real, replay = found["recorded"]["scorecard"], found["scorecard"]
    print(*[(each["gpuHours"]["used"], each["waits"]["mean"]) for each in (real, replay)])
    assert (
        found["recorded"]["summary"]["pods"] == found["summary"]["pods"] == {"finished": 25, "preempted": 1}
    )
    assert real["gpuHours"]["used"] > (8 * 8 + 16 * 4) / 3600
    assert real["waits"]["mean"] > 16 * 10 / 26
    assert replay["gpuHours"]["used"] == pytest.approx(real["gpuHours"]["used"], rel=0.02)
    assert replay["waits"]["mean"] == pytest.approx(real["waits"]["mean"], rel=0.1)

    page = tab.page
    page.goto(report.as_uri())
    expect(page.locator("h1")).to_contain_text("With default, against the recording")
    answer = figures_in(page, "#answer")
    assert float(answer["GPU-hours used"][0]) == pytest.approx(real["gpuHours"]["used"], rel=0.01)
    assert answer["Evictions"] == ["1", "1", "same"]
    expect(page.locator("#evicted .job")).to_contain_text(["default/victim"] * 2)
    expect(page.locator("#caveats")).to_contain_text("when the recorder was stopped")
    expect(page.locator("#inputs")).to_contain_text("26 pods, under default-scheduler, Kubernetes 1.")
    assert (tab.requests, tab.faults) == ([report.as_uri()], [])


def test_read_rights_are_enough_and_lost_watches_leave_a_gap_but_lose_nothing(api, proxy, path, simulate):
    rule = {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list", "watch"]}
    account = o.manifest("v1", "ServiceAccount", "recorder", "default")
    api.create(account, o.node("n"), o.pod("old", nodeName="n"))
    kubeconfig = api.plane.kubeconfig(server=proxy.url, token=api.token("default", "recorder"))
    with Recorder(path, kubeconfig) as refused:
        assert (refused.status(), path.exists()) == (2, False)
        assert "cannot list nodes" in refused.log.read_text()
    api.create(*granted("recorder", [rule], user := "system:serviceaccount:default:recorder"))
    eventually(lambda: not api.refusal("GET", "/api/v1/nodes", impersonating={"Impersonate-User": user}))

    with Recorder(path, kubeconfig) as recorder:
        assert "going on without" in recorder.ready().log.read_text()
        for number, status in enumerate((503, 410), 1):
            proxy.meddle, proxy.muted = lambda *_, status=status: status, True
            api.create(o.pod(f"new-{number}"))
            api.delete(o.pod("old"))
            proxy.cut_watches()
            asked = len(proxy.requests)
            eventually(lambda asked=asked: any("/pods?" in each for _, each in proxy.requests[asked:]))
            proxy.meddle, proxy.muted = lambda *_: None, False
            recorder.wait_for("arrived", 1 + number).wait_for("gap", number)
        recorder.stop()
    assert {method for method, _ in proxy.requests} == {"GET"}
    found = replayed(simulate, path)
    assert {each["name"]: each["status"] for each in found["pods"]} == {
        "old": "deleted",
        "new-1": "scheduled",
        "new-2": "scheduled",
    }
    assert {each["why"] for each in found["recording"]["gaps"]} == {"a watch was lost"}

    api.create(o.node("small", "1"))
    api.delete(o.node("n"))
    flags = "--from-cluster", f"--kubeconfig={api.plane.kubeconfig()}", "--output=json"
    today = json.loads(subprocess.check_output([*BERTH, "simulate", path, *flags]))
    assert {each["node"] for pod in today["pods"] for each in pod["runs"]} == {"small", None}


def test_an_anonymized_recording_goes_on_after_a_full_disk(api, path, simulate):
    api.create(o.node("acme-node", labels={"rack": "acme"}))
    kubeconfig = api.plane.kubeconfig(SCHEDULER_USER)
    # A limit on the size of files stands in for the disk.
    launcher = "sh", "-c", 'ulimit -f 40 && exec "$@"', "sh"
    with Recorder(path, kubeconfig, "--anonymize", launcher=launcher) as recorder:
        recorder.ready()
        labels = [{f"key-{n}": f"acme{pod}x{n}" for n in range(400)} for pod in range(20)]
        api.create(
            *[
                o.pod(f"acme-{n}", "10m", labels=e, nodeSelector={"rack": "acme"})
                for n, e in enumerate(labels)
            ]
        )
        assert recorder.status() == 1
        assert "File too large. What was written before is whole" in recorder.log.read_text()
    assert replayed(simulate, path)["recording"]["pods"] < 20

    with Recorder(path, kubeconfig) as plain:
        assert (plain.status(), "was begun with --anonymize" in plain.log.read_text()) == (2, True)
    with Recorder(path, kubeconfig, "--anonymize", "--for=1s") as recorder:
        assert recorder.status() == 0
    assert b"acme" not in gzip.decompress(path.read_bytes())
    assert replayed(simulate, path)["summary"]["pods"] == {"scheduled": 20}
