"""Start-up on a large cluster: seconds from the launch until a pending pod is bound, CPU and peak memory.

The cluster is full of running pods of realistic size. Each scheduler gets a fresh copy of it, from an API
server whose caches are filled. At the default size, the API server alone needs several GiB of memory.
"""

import sys

import uvloop

from benchmarks.live import command, deployments
from benchmarks.live.contestants import BERTH, KUBE
from benchmarks.live.replicas import REPLICAS, store_replicas
from benchmarks.live.storing import store
from benchmarks.live.workloads import Workload
from berth.sandbox.plane import ControlPlane
from tests.support import objects as o

COLUMNS = {
    "seconds_from_launch": ("seconds", 1),
    "cpu_seconds_from_launch": ("CPU s", 1),
    "peak_mib": ("peak MiB", 0),
}
PODS_A_NODE = 110
# Without an early snapshot, etcd would read every write back into memory at each start.
ETCD_FLAGS = [f"--quota-backend-bytes={8 * 2**30}", "--snapshot-count=100"]


def main():
    flags = command.parser("benchmarks.live.startup", __doc__, 150_000, (KUBE, BERTH))
    options = flags.parse_args()
    if options.pods >= PODS_A_NODE * options.nodes:
        flags.error(f"a node holds {PODS_A_NODE} pods, so these would leave no room for the pending one")
    run = command.Run(options)
    spaces = [o.namespace(f"team-{index}") for index in range(deployments.NAMESPACES)]
    nodes = [
        o.node(deployments.node_name(index), "32", "128Gi", {o.ZONE: f"z{index % 3}"})
        for index in range(options.nodes)
    ]
    workload = Workload("", [*spaces, *nodes], copied=options.pods)
    with ControlPlane(etcd_flags=ETCD_FLAGS) as plane:
        uvloop.run(store(plane, workload))
        size = uvloop.run(store_replicas(plane, options.nodes, options.pods))
        workload.about = f"{options.pods:,} running pods of {size:,.0f} bytes, {REPLICAS} to a Deployment."
        run.race("startup", plane, workload, COLUMNS)
    return run.exit_status()


if __name__ == "__main__":
    sys.exit(main())
