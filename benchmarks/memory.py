"""The core's memory over 200,000 pods that come and go, with ever-new labels and shapes."""

import resource
import sys

from tests.support.churn import Churn

PODS, READINGS = 200_000, 10


def main():
    churn = Churn(queues="--queues" in sys.argv)
    for _ in range(READINGS):
        churn.run(PODS // READINGS)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(
            f"{churn.pods:8,} pods: the core holds {churn.footprint() / 2**20:.1f} MiB; peak {peak:.0f} MiB"
        )


if __name__ == "__main__":
    main()
