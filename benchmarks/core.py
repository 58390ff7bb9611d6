"""`berth simulate` as a whole process, at Kubernetes' supported maximum.

Takes the JSON of a live run, for kube-scheduler's CPU a pod. That includes its API work, and this has none.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.live.contestants import KUBE
from benchmarks.live.workloads import WORKLOADS

NODES = 5000
PODS = {"basic": 150_000, "services": 150_000, "unique": 20_000}


def simulate(given: Path, program=(sys.executable, "-m", "berth")):
    """The CPU seconds, the peak MiB, and how many pods ended with each status."""
    argv = [*program, "simulate", given, "-o", "json"]
    process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, json.loads(output)["summary"]["pods"]


def write(name, given: Path):
    given.write_text(json.dumps(WORKLOADS[name](NODES, PODS[name]).stored))


def main(live, baseline):
    for name in [each for each in PODS if KUBE in live.get(each, {}).get("results", ())]:
        with tempfile.TemporaryDirectory() as folder:
            given = Path(folder) / "input.json"
            # In a process of its own, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write, name, given).result()
            seconds, mib, statuses = simulate(given)
            versus = (
                f"; {seconds / simulate(given, [baseline])[0]:.2f} of the baseline's CPU" if baseline else ""
            )
        each, kube = 1000 * seconds / PODS[name], live[name]["results"][KUBE]["cpu_ms_a_pod"]
        print(
            f"simulate {name}, {statuses} on {NODES:,} nodes: {each:.3f} ms a pod, {mib:.0f} MiB;"
            f" {KUBE} live, its API work included, takes {kube / each:.0f} times the CPU{versus}",
            flush=True,
        )


if __name__ == "__main__":
    run = json.loads(Path(sys.argv[1]).read_text())
    main(run["workloads"], run["settings"]["baseline"])
