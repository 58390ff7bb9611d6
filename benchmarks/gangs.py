"""What waiting gangs cost other pods, and how fast a large gang is decided."""

import re

from benchmarks.timing import churn, fleet, median_ratio, seconds_for, to_rest
from berth.engine.actions import Bind
from berth.sandbox.plane import ControlPlane
from tests.support import objects as o
from tests.support.core import Core
from tests.support.live import Api, eventually

NODES, GANGS, PODS = 5000, 5000, 1000


def waiting_gangs():
    gpus = [o.node(f"gpu{index}", "8", extra={o.GPU: "8"}) for index in range(3)]
    mixes = {
        "of one kind": lambda _: "2",
        "of 100 kinds": lambda index: f"{2000 + index % 100}m",
        "all different": lambda index: f"{2000 + index}m",
    }
    pods = [o.pod(f"p{index}", "100m") for index in range(PODS)]
    idle = Core(*fleet(NODES), *gpus)
    for mix, cpu in mixes.items():
        busy = Core(*fleet(NODES), *gpus)
        for index in range(GANGS):
            busy.add(*o.gang(f"g{index}", 4, cpu(index), extra={o.GPU: "8"}))
        to_rest(busy)
        assert not busy.cluster.placed
        ratio = median_ratio(25, lambda core=busy: churn(core, pods), lambda: churn(idle, pods))
        print(f"{GANGS:,} waiting gangs, {mix}: other pods take {ratio:.2f} times as long")


def kube_scheduler_seconds_a_pod():
    """By its own metric, which leaves out the binding."""
    with ControlPlane() as plane:
        api = Api(plane)
        with api.children:
            api.create_many([*fleet(NODES), *[o.pod(f"p{index}") for index in range(1000)]])
            kube = api.kube_scheduler("--authorization-always-allow-paths=/metrics")

            def totals():
                pattern = r"^scheduler_scheduling_algorithm_duration_seconds_(?:sum|count) (\S+)"
                found = [float(each) for each in re.findall(pattern, kube.get("/metrics")[1], re.M)]
                return found if found and found[1] >= 1000 else None

            seconds, pods = eventually(totals, 120, every=2)
    return seconds / pods


def large_gang():
    budget = 100 * kube_scheduler_seconds_a_pod()
    print(f"kube-scheduler decides 100 pods on {NODES:,} nodes in {1000 * budget:.0f} ms")
    apart = {"labels": {"app": "g"}, "affinity": o.apart(o.term(o.HOST, app="g"))}
    for name, fields in (("alike members", {}), ("one member a node", apart)):
        core, actions = Core(*fleet(NODES), *o.gang("g", 1000, **fields)), []
        seconds = seconds_for(lambda core=core, actions=actions: actions.extend(to_rest(core)))
        assert sum(isinstance(each, Bind) for each in actions) == 1000
        print(f"A gang of 1,000, {name}: {1000 * seconds:.0f} ms, {seconds / budget:.2f} of that")


if __name__ == "__main__":
    waiting_gangs()
    large_gang()
