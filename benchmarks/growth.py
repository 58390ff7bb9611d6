"""What ten times as much of something costs each pod, in the core alone."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.timing import churn, fleet, median_ratio, seconds_for, to_rest
from berth.engine.changes import Deleted, Updated
from berth.model import api
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core, decode

NODES, STREAM, ROUNDS = 5000, 400, 5


@dataclass(frozen=True)
class Axis:
    smaller: int
    #: For a size, a function that times a stream of pods as they arrive, are placed, and leave.
    make: Callable[[int], Callable[[], float]]


def at_rest(*objects, nodes=NODES, **options):
    core = Core(*fleet(nodes), *objects, **options)
    to_rest(core)
    return core


def plain(index):
    return o.pod(f"p{index}", "100m")


def unlike(index):
    return o.pod(f"p{index}", f"{50 + index}m", "1Gi", nodeSelector={o.ZONE: f"z{index % 3}"})


def replica(name, app, **fields):
    rules = {
        "affinity": o.apart(o.term(o.HOST, app=app)),
        "topologySpreadConstraints": o.spread(o.ZONE, app=app),
    }
    return o.pod(name, "100m", labels={"app": app}, **rules, **fields)


def stream(make):
    return [make(index) for index in range(STREAM)]


def running(count):
    pods = [
        o.pod(f"r{i}", "100m", nodeName=f"n{i % NODES}", labels={"app": f"a{i // 30}"}) for i in range(count)
    ]
    return partial(churn, at_rest(*pods), stream(lambda index: replica(f"p{index}", f"a{index}")))


def selectors(count):
    pods = [replica(f"r{index}", f"a{index}") for index in range(count)]
    return partial(churn, at_rest(*pods), stream(lambda index: replica(f"p{index}", f"a{index}")))


def too_large(count):
    return partial(
        churn, at_rest(*[o.pod(f"w{index}", f"{5000 + index}m") for index in range(count)]), stream(plain)
    )


def full_pool(count):
    """They would fit the room that is freed, but it is not in their pool."""
    pool = [o.node("special", "1", labels={"pool": "special"}), o.pod("hog", nodeName="special")]
    waiting = [o.pod(f"w{i}", "500m", f"{i + 1}Mi", nodeSelector={"pool": "special"}) for i in range(count)]
    return partial(churn, at_rest(*pool, *waiting), stream(plain))


def waiting_gangs(count):
    pool = [o.node(f"special{index}", labels={"pool": "special"}) for index in range(3)]
    gangs = [
        o.gang(f"g{i}", 4, f"{2001 + i % 1999}m", nodeSelector={"pool": "special"}) for i in range(count)
    ]
    return partial(churn, at_rest(*pool, *[each for gang in gangs for each in gang]), stream(plain))


def running_gangs(count):
    gangs = [each for index in range(count) for each in o.gang(f"g{index}", 4, "100m")]
    return partial(churn, at_rest(*gangs), stream(plain))


def queues(count):
    teams = [
        q.queue(f"t{i}", *[q.queue(f"q{n}", guaranteed=1, most=100) for n in range(10)])
        for i in range(count // 10)
    ]
    pods = stream(lambda index: q.pod(f"p{index}", f"t{index % len(teams)}.q{index % 7}", "100m"))
    return partial(churn, at_rest(queues=q.tree(*teams)), pods)


def held_by_quota(count):
    """Each an application of its own, in the queue that the others pass through."""
    tree = q.tree(q.queue("a", most=20, properties={"application.sort.policy": "fair"}))
    waiting = [q.pod(f"w{index}", "a", f"{15_000 + index % 4000}m", f"w{index}") for index in range(count)]
    core = at_rest(o.node("large", "64"), q.pod("hog", "a", "6", nodeName="large"), *waiting, queues=tree)
    return partial(churn, core, stream(lambda index: q.pod(f"p{index}", "a", "100m")))


def turns_at_quota(count):
    """Each of a fair queue's applications starts as another ends."""
    tree = q.tree(q.queue("a", most=100, properties={"application.sort.policy": "fair"}))
    jobs = (q.pod(f"w{index}", "a", app=f"w{index}") for index in itertools.count())
    core = at_rest(*itertools.islice(jobs, count + 100), queues=tree)

    def work():
        for job in itertools.islice(jobs, STREAM):
            core.translator.apply(Updated(decode(job)), core.now)
            core.translator.apply(Deleted(api.Pod, next(iter(core.cluster.placed))), core.now)
            to_rest(core)
            assert len(core.cluster.placed) == 100

    return lambda: seconds_for(work)


AXES = {
    "running pods": Axis(15_000, running),
    "distinct selectors": Axis(1000, selectors),
    "waiting pods, too large": Axis(1000, too_large),
    "waiting pods, for a full pool": Axis(1000, full_pool),
    "waiting pods, for quota": Axis(1000, held_by_quota),
    "waiting pods, in turn at a quota": Axis(1000, turns_at_quota),
    "waiting gangs, for a full pool": Axis(200, waiting_gangs),
    "running gangs": Axis(500, running_gangs),
    "queues": Axis(500, queues),
    "nodes, alike pods": Axis(NODES, lambda count: partial(churn, at_rest(nodes=count), stream(plain))),
    "nodes, unlike pods": Axis(NODES, lambda count: partial(churn, at_rest(nodes=count), stream(unlike))),
    "nodes, spread services": Axis(
        NODES,
        lambda count: partial(churn, at_rest(nodes=count), stream(lambda i: replica(f"p{i}", f"a{i % 20}"))),
    ),
}


def main(words):
    for name, axis in AXES.items():
        if all(word in name for word in words):
            small, large = axis.make(axis.smaller), axis.make(10 * axis.smaller)
            ratio, each = median_ratio(ROUNDS, large, small), large() / STREAM * 1e6
            print(
                f"{name}: {axis.smaller:,} to {10 * axis.smaller:,}: {ratio:.2f} times, {each:.0f} µs",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
