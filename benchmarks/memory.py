"""A soak of the core: pods come and go, with ever-new names, shapes, gangs and queues, under the gpu preset.

It fails if the core ends with much more memory than it had after the first tenth.
"""

import argparse
import resource
import sys

from berth.config.preset import PRESETS
from tests.support.churn import Churn

READINGS = 10
#: Caches fill and are emptied, so readings differ by a few MiB.
SLACK_MIB = 4


def main():
    flags = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    flags.add_argument("--pods", type=int, default=1_000_000, help="default: %(default)s")
    flags.add_argument("--queues", action=argparse.BooleanOptionalAction, default=True)
    options = flags.parse_args()
    churn, held = Churn(options.queues, policy=PRESETS["gpu"]), []
    for _ in range(READINGS):
        churn.run(options.pods // READINGS)
        held.append(churn.footprint() / 2**20)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"{churn.pods:9,} pods: the core holds {held[-1]:.1f} MiB; peak {peak:.0f} MiB", flush=True)
    return int(held[-1] > held[0] + SLACK_MIB)


if __name__ == "__main__":
    sys.exit(main())
