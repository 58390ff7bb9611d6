"""Records the real kube-scheduler under a random load, and replays that with the default profile."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from random import Random

from tests.support.recorded_sandbox import BERTH, UnderKubeScheduler, gpu_pod

#: A third of the sandbox's nodes have four GPUs.
NODES, WAVES, PODS_A_WAVE, SECONDS_A_WAVE = 12, 5, 12, 5


def record(sandbox, path, seed):
    dice, recorder = Random(seed), sandbox.record(path)
    for wave in range(WAVES):
        sizes = dice.choices((1, 2, 4), (6, 3, 1), k=PODS_A_WAVE)
        pods = [gpu_pod(f"p-{wave}-{n}", gpus, round(dice.uniform(4, 14), 1)) for n, gpus in enumerate(sizes)]
        sandbox.kubectl("create -f -", *pods)
        time.sleep(SECONDS_A_WAVE)
    while len(recorder.lines("ended")) < WAVES * PODS_A_WAVE:
        time.sleep(2)
    recorder.stop()
    sandbox.kubectl("delete pods --all --wait=false")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    with tempfile.TemporaryDirectory() as name, UnderKubeScheduler(Path(name), f"--nodes={NODES}") as sandbox:
        for seed in seeds:
            record(sandbox, path := Path(name) / f"{seed}.berth", seed)
            found = json.loads(subprocess.check_output([*BERTH, "simulate", path, "-o", "json"]))
            cards = found["recorded"]["scorecard"], found["scorecard"]
            for label, (real, replayed) in {
                "GPU-hours": [each["gpuHours"]["used"] for each in cards],
                "mean wait": [each["waits"]["mean"] for each in cards],
            }.items():
                print(f"seed {seed}: {label} was {real:.3f}, now {replayed:.3f}, {replayed / real - 1:+.1%}")


if __name__ == "__main__":
    main()
