"""Starts each contestant, with the same rights and limits."""

import json
import sys

from berth.sandbox.binaries import binary
from berth.sandbox.plane import Child, ControlPlane
from tests.support import objects as o

KUBE, BERTH, FLOOR = CONTESTANTS = ("kube-scheduler", "berth", "floor")
#: Another installation of Berth, named by `--baseline`.
BASELINE = "baseline"
# Beyond what an API server can take, so the floor needs no limiter to keep to them.
LIMITS = {"qps": 100_000, "burst": 100_000}


def start(contestant, plane: ControlPlane, baseline=None) -> Child:
    kubeconfig, path = plane.kubeconfig(), plane.folder / "scheduler.json"
    connection = {"kubeconfig": str(kubeconfig), **LIMITS}
    config = o.configuration(clientConnection=connection, leaderElection={"leaderElect": False})
    path.write_text(json.dumps(config))
    flags = [f"--config={path}", "--secure-port=0"]
    commands = {
        KUBE: [binary("kube-scheduler"), *flags],
        BERTH: [sys.executable, "-m", "berth", "run", *flags],
        BASELINE: [baseline, "run", *flags],
        FLOOR: [sys.executable, "-m", "benchmarks.live.floor", kubeconfig],
    }
    return plane.child(contestant, commands[contestant])
