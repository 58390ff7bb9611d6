"""A generated GPU fleet that is nearly full, with a backlog in many queues."""

import random

from tests.support import objects as o
from tests.support import queues as q

MODEL, RACK = "nvidia.com/gpu.product", "example.com/rack"
USERS = "user-a", "user-b", "user-c"


def gpu_node(name, model, rack, **spec):
    return o.node(name, "96", "1024Gi", {MODEL: model, RACK: rack}, {o.GPU: "8"}, **spec)


def job(name, team, gpus, cpu="8", **fields):
    return q.pod(name, team, cpu, memory="64Gi", extra={o.GPU: str(gpus)}, namespace=team, **fields)


def fleet(nodes, waiting, teams=20):
    """Returns the objects and the queues. No waiting pod fits: each node has at most one GPU free."""
    draw, names = random.Random(1), [f"team{n}" for n in range(teams)]
    objects = [gpu_node(f"node-{n}", "A100" if n % 3 else "H100", f"rack-{n // 16}") for n in range(nodes)]

    def whose():
        return {"user": draw.choice(USERS), "activeDeadlineSeconds": 3600 * draw.choice((1, 4, 24))}

    for n in range(2 * nodes):
        gpus = 3 if n % 10 == 0 else 4
        objects.append(job(f"run-{n}", draw.choice(names), gpus, nodeName=f"node-{n // 2}", **whose()))
    for n in range(waiting // 80):
        team, fields, group = draw.choice(names), whose(), o.pod_group(f"train-{n}", 8)
        group["metadata"]["namespace"] = team
        objects += [
            group,
            *(job(f"train-{n}-{i}", team, 8, labels={o.GANG: f"train-{n}"}, **fields) for i in range(8)),
        ]
    for n in range(waiting - waiting // 80 * 8):
        objects.append(job(f"wait-{n}", draw.choice(names), draw.choice((2, 4, 8)), **whose()))
    share = 8 * nodes // teams
    return objects, q.tree(
        *(q.queue(name, guaranteed={o.GPU: share // 2}, most={o.GPU: 4 * share}) for name in names)
    )
