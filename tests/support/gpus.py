"""Nodes with each kind of GPU, and pods that want them."""

from berth.sandbox import gpus as published
from berth.sandbox.binaries import KUBERNETES_VERSION, Release
from tests.support import claims as c
from tests.support import objects as o

KINDS = published.KINDS
_RELEASE = Release(f"v{KUBERNETES_VERSION}")


def node(name, kind="counted", cpu="32", memory="256Gi", release=_RELEASE, **labels):
    """With four GPUs of 80Gi, as in the sandbox."""
    counted = {o.GPU: str(published.PER_NODE)} if kind == "counted" else {}
    typed = {"apiVersion": c.RESOURCE, "kind": "ResourceSlice"}
    slices = [typed | each for each in published.slices(name, kind, release)]
    return [o.node(name, cpu, memory, labels, counted), *slices]


def counting(name, gpus=1, cpu="1", **fields):
    return o.pod(name, cpu, extra={o.GPU: str(gpus)}, **fields)


def profile(name, **fields):
    return c.wanting(f'{c.attribute("profile")} == "{name}"', **fields)


def share(gibibytes, **fields):
    return profile("shared", capacity={"requests": {"memory": f"{gibibytes}Gi"}}, **fields)


def claiming(name, *requests, **fields):
    return [c.device_claim(name, *requests), c.claiming(name, name, **fields)]


def random_pod(dice, name):
    """The objects to create, the last of which is the pod."""
    fields = {"cpu": dice.choice(["1", "2", "4", "12"]), "memory": dice.choice(["4Gi", "64Gi"])}
    fields |= {"nodeSelector": {"model": "new"}} if dice.random() < 0.15 else {}
    requests = [
        [share(dice.choice([10, 20, 30, 50]))],
        [share(20, count=2)],
        [profile(dice.choice(["quarter", "half"]), count=dice.randint(1, 3))],
        [profile("whole", count=dice.randint(1, 2))],
        [[profile("half"), share(40)]],
        [profile("half"), profile("quarter")],
    ]
    others = [[o.pod(name, **fields)], [counting(name, dice.choice([1, 1, 2, 4]), **fields)]]
    return dice.choice([*others, *[claiming(name, *each, **fields) for each in requests]])


def random_fleet(dice, size, **fields):
    nodes = [
        node(f"n{i:02}", KINDS[i % 4], dice.choice(["16", "48"]), model=dice.choice(["old", "new"]), **fields)
        for i in range(size)
    ]
    return [c.device_class(), o.node("plain", "16"), *[each for objects in nodes for each in objects]]
