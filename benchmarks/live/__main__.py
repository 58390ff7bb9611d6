"""Runs kube-scheduler, Berth and the floor in turn, each on a fresh copy of one stored cluster.

Where pods wait before the contestant starts, the clock runs from its first write to a pod or a claim until
the last binding. What it did before that write shows in the figures from launch. Where pods arrive, the
contestant is at rest first, and a pod's latency runs from the request that creates it until a watch shows
its binding. CPU is the whole process's, and is counted until the last Scheduled Event is written.

The floor decides nothing. It makes the writes that each pod needs, and leaves the Events until last.
"""

import sys

import uvloop

from benchmarks.live import command
from benchmarks.live.contestants import CONTESTANTS
from benchmarks.live.storing import store
from benchmarks.live.workloads import WORKLOADS
from berth.sandbox.plane import ControlPlane

COMMON = {"pods_a_second": ("pods/s", 0), "cpu_ms_a_pod": ("CPU ms/pod", 2), "peak_mib": ("peak MiB", 0)}
BURST = COMMON | {"seconds_from_launch": ("whole s", 1), "cpu_seconds_from_launch": ("whole CPU s", 1)}
ARRIVALS = COMMON | {"p50_ms": ("p50 ms", 1), "p99_ms": ("p99 ms", 1), "max_ms": ("max ms", 1)}


def main():
    flags = command.parser("benchmarks.live", __doc__, 3000, CONTESTANTS)
    flags.add_argument("workloads", nargs="*", type=command.one_of(WORKLOADS), help=", ".join(WORKLOADS))
    options = flags.parse_intermixed_args()
    run = command.Run(options)
    print("A contestant has figures only if it bound every pod and wrote every Scheduled Event.")
    print('"Whole" is from the launch of its process.', flush=True)
    for name in options.workloads or WORKLOADS:
        workload = WORKLOADS[name](options.nodes, options.pods)
        with ControlPlane() as plane:
            uvloop.run(store(plane, workload))
            run.race(name, plane, workload, ARRIVALS if workload.arrivals else BURST)
    return run.exit_status()


if __name__ == "__main__":
    sys.exit(main())
