"""How many GPUs each way of placing pods leaves idle, on a generated fleet and workload.

Pods arrive one by one and none ends, until they have asked for 130% of the GPUs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import mean

from tests.support import claims as c
from tests.support import objects as o

#: Share of the nodes, model, GPUs, CPUs and Gi of memory.
NODES = [(0.4, "large", 8, 96, 768), (0.15, "newest", 8, 128, 1024), (0.45, "small", 4, 32, 192)]
#: Share of the pods, GPUs, percent of each, and the CPUs that such a pod may ask for.
PODS = [
    (0.15, 0, 0, (4, 8, 16)),
    (0.10, 1, 20, (1, 2)),
    (0.12, 1, 35, (2, 4)),
    (0.12, 1, 50, (2, 4, 6)),
    (0.08, 1, 65, (4, 8)),
    (0.30, 1, 100, (2, 4, 8, 16)),
    (0.07, 2, 100, (8, 16, 24)),
    (0.04, 4, 100, (16, 32)),
    (0.02, 8, 100, (64, 88)),
]
#: The share of GPU pods that only the newest model will do for.
PICKY = 0.12
DEMAND = 1.3


def generate(nodes, seed, shared):
    """The manifests, each pod's GPUs in order, and the fleet's. Unless `shared`, a share is a whole GPU."""
    dice, supply, asked = Random(seed), 0, {}
    objects = [c.device_class()] if shared else []
    for index in range(nodes):
        ((_, model, gpus, cpus, memory),) = dice.choices(NODES, [each[0] for each in NODES])
        counted = {} if shared else {o.GPU: str(gpus)}
        objects.append(o.node(f"n{index}", str(cpus), f"{memory}Gi", {"model": model}, counted))
        sharing = {"allowMultipleAllocations": True}
        devices = [c.device(f"gpu-{number}", "100Gi", sharing) for number in range(gpus)]
        objects += [c.resource_slice(f"n{index}", devices)] if shared else []
        supply += gpus
    for _, count, percent, _ in PODS[1:] if shared else ():
        request = c.wanting(count=count, capacity={"requests": {"memory": f"{percent}Gi"}})
        objects.append(c.claim_template(f"{count}x{percent}", request))
    demand = 0
    while demand < DEMAND * supply:
        ((_, count, percent, cpus),) = dice.choices(PODS, [each[0] for each in PODS])
        name, cpu, fields = f"p{len(asked)}", dice.choice(cpus), {}
        if count and shared:
            fields["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": f"{count}x{percent}"}]
        elif count:
            fields["extra"] = {o.GPU: str(count)}
        if count and dice.random() < PICKY:
            fields["nodeSelector"] = {"model": "newest"}
        arrival = {"berth/arrives-after": f"{len(asked) + 1}s"}
        objects.append(
            o.pod(name, str(cpu), f"{cpu * dice.choice((2, 4, 8))}Gi", annotations=arrival, **fields)
        )
        asked[name] = count * percent / 100 if shared else count
        demand += asked[name]
    return objects, asked, supply


def idle_gpus(folder, flags, asked, supply):
    """In percent: when the pods have asked for all GPUs, and at the end."""
    argv = [
        sys.executable,
        "-m",
        "berth",
        "simulate",
        folder / "input.json",
        "-o",
        "json",
        "--reserve-after=0",
    ]
    output = subprocess.run([*argv, *flags], capture_output=True, check=True).stdout
    placed = {pod["name"] for pod in json.loads(output)["pods"] if pod["node"]}
    demand = given = early = 0
    for name, gpus in asked.items():
        demand += gpus
        given += gpus * (name in placed)
        early = given if demand <= supply else early
    return 100 * (1 - early / supply), 100 * (1 - given / supply)


def compare(nodes, seeds, shared):
    """For each way, the means of both figures."""
    resources = [{"name": "cpu"}, {"name": "memory"}, {"name": o.GPU, "weight": 5}]
    strategy = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = folder / "most-allocated.json"
        config.write_text(json.dumps(o.configuration(profiles=[o.profile(NodeResourcesFit=strategy)])))
        ways = {"default": [], "MostAllocated": [f"--config={config}"], "--preset gpu": ["--preset=gpu"]}
        for seed in seeds:
            objects, asked, supply = generate(nodes, seed, shared)
            (folder / "input.json").write_text(
                json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
            )
            for way, flags in ways.items():
                figures.setdefault(way, []).append(idle_gpus(folder, flags, asked, supply))
    return {way: [mean(column) for column in zip(*runs, strict=True)] for way, runs in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--gpus", choices=("counted", "shared"), nargs="+", default=["counted", "shared"])
    args = parser.parse_args()
    for kind in args.gpus:
        print(f"{f'Idle {kind} GPUs':20}  at 100% demand  at {DEMAND:.0%}")
        for way, (early, late) in compare(args.nodes, args.seeds, kind == "shared").items():
            print(f"{way:20}  {early:13.1f}%  {late:6.1f}%", flush=True)


if __name__ == "__main__":
    main()
