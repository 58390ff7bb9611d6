"""What 1,000 quota queues cost the core."""

from benchmarks.timing import churn, fleet, median_ratio, seconds_for, to_rest
from berth.engine.changes import Deleted, Updated
from berth.model import api
from tests.support import queues as q
from tests.support.core import Core, decode

NODES, TEAMS, QUEUES_A_TEAM, PODS = 5000, 40, 25, 4000


def backlog(core, pods):
    """Seconds for pods that all wait at once."""
    stream = [decode(each) for each in pods]

    def work():
        for pod in stream:
            core.translator.apply(Updated(pod), core.now)
        to_rest(core)

    seconds = seconds_for(work)
    assert len(core.cluster.placed) == len(stream)
    for pod in stream:
        core.translator.apply(Deleted(api.Pod, pod.key), core.now)
    return seconds


def main():
    leaves = [q.queue(f"q{index}", guaranteed=1, most=100) for index in range(QUEUES_A_TEAM)]
    tree = q.tree(*[q.queue(f"t{index}", *leaves, most=1000) for index in range(TEAMS)])
    paths = [f"t{team}.q{leaf}" for team in range(TEAMS) for leaf in range(QUEUES_A_TEAM)]
    plain, queued = Core(*fleet(NODES)), Core(*fleet(NODES), queues=tree)
    for mix, app in (("an application a queue", lambda _: None), ("an application a pod", "job{}".format)):
        pods = [q.pod(f"p{i}", paths[i % len(paths)], "100m", app(i)) for i in range(PODS)]
        for name, run in (("one by one", churn), ("all at once", backlog)):
            ratio = median_ratio(7, lambda r=run, p=pods: r(plain, p), lambda r=run, p=pods: r(queued, p))
            print(f"{len(paths):,} queues, {mix}, arriving {name}: {ratio:.2f} of the throughput with none")


if __name__ == "__main__":
    main()
