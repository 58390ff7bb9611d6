"""The memory and CPU time of `berth simulate`, on ever longer recordings of one cluster."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.busy_week import BusyWeek


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to berth simulate.")
    parser.add_argument("--pods", type=int, nargs="+", default=[15_000, 1_000_000])
    parser.add_argument("--nodes", type=int, default=64)
    parser.add_argument("--load", type=float, default=0.4, help="the part of the GPUs that is asked for")
    args, flags = parser.parse_known_args()
    print(f"{'Pods':>9}  {'File, MB':>8}  {'CPU seconds':>11}  {'Peak MiB':>8}")
    for pods in args.pods:
        with tempfile.TemporaryDirectory() as name:
            path = BusyWeek(pods, args.nodes, args.load).save(Path(name) / "week.berth")
            argv = [sys.executable, "-m", "berth", "simulate", path, f"--report={name}/week.html", *flags]
            with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as child:
                _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("berth simulate failed")
            size, cpu = path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime
            print(f"{pods:9,}  {size:8.1f}  {cpu:11.0f}  {usage.ru_maxrss / 2**10:8.0f}", flush=True)


if __name__ == "__main__":
    main()
