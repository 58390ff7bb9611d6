"""Starts each contestant, with the same rights and limits."""

import json
import sys

import msgspec

from benchmarks.live.workloads import Workload
from berth.sandbox.binaries import binary
from berth.sandbox.plane import Child, ControlPlane
from tests.support import objects as o

KUBE, BERTH, FLOOR = CONTESTANTS = ("kube-scheduler", "berth", "floor")
#: Another installation of Berth, named by `--baseline`.
BASELINE = "baseline"
#: Berth again, on a workload's `control`.
CONTROL = "control"
# Beyond what an API server can take, so the floor needs no limiter to keep to them.
LIMITS = {"qps": 100_000, "burst": 100_000}


def takes_part(contestant, workload: Workload):
    """Only Berth would keep a gang waiting for its PodGroup, and an older release may lack a flag."""
    if contestant in (KUBE, FLOOR):
        return not workload.members
    return (
        workload.control is not None if contestant == CONTROL else contestant == BERTH or not workload.flags
    )


def start(contestant, plane: ControlPlane, workload: Workload, baseline=None) -> Child:
    kubeconfig, path = plane.kubeconfig(), plane.folder / "scheduler.json"
    connection = {"kubeconfig": str(kubeconfig), **LIMITS}
    config = o.configuration(clientConnection=connection, leaderElection={"leaderElect": False})
    path.write_text(json.dumps(config))
    flags = [f"--config={path}", "--secure-port=0"]
    queues, extras = plane.folder / "queues.json", plane.folder / "extras.json"
    queues.write_text(json.dumps(workload.queues))
    extras.write_bytes(msgspec.json.encode(workload.extras))
    own = [*flags, *workload.flags, *([f"--queues={queues}"] if workload.queues else [])]
    commands = {
        KUBE: [binary("kube-scheduler"), *flags],
        BERTH: [sys.executable, "-m", "berth", "run", *own],
        CONTROL: [sys.executable, "-m", "berth", "run", *own],
        BASELINE: [baseline, "run", *own],
        FLOOR: [sys.executable, "-m", "benchmarks.live.floor", kubeconfig, extras],
    }
    return plane.child(contestant, commands[contestant])
