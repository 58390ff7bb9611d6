import json
import subprocess
import sys
from pathlib import Path


def test_the_live_benchmark_accounts_for_every_pod_and_prints_what_it_saves(tmp_path):
    saved = tmp_path / "figures.json"
    flags = ["churn", "--nodes=12", "--pods=30", "--contestants=kube-scheduler,berth", "--timeout=30"]
    command = [sys.executable, "-m", "benchmarks.live", *flags, f"--json={saved}"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    results = json.loads(saved.read_text())["workloads"]["churn"]["results"]
    assert list(results) == ["kube-scheduler", "berth"]
    for figures in results.values():
        # On the cluster as the first had left it, the second would find these pods made already.
        assert figures["pods"] == len(figures["latencies_ms"]) == 10
        ordered = sorted(figures["latencies_ms"])
        assert [round(figures[key], 2) for key in ("p50_ms", "p99_ms")] == [ordered[4], ordered[9]]
    (ratios,) = [line for line in run.stdout.splitlines() if line.startswith("berth / kube-scheduler")]
    assert ratios.split()[-2] == f"{results['berth']['p99_ms'] / results['kube-scheduler']['p99_ms']:.2f}"
