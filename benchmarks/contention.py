"""What ten times the work costs on a full cluster, where Berth must search. Whole processes are timed."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import fleet
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q

#: A shorter run counts as so many seconds, since noise would otherwise make the ratio.
SHORTEST = 0.25


@dataclass
class Case:
    objects: list[dict]
    #: How many pods must end with each status. None for an explanation, which must have a fix.
    outcome: dict[str, int] | None
    queues: dict | None = None
    command: tuple[str, ...] = ("simulate",)


def timed(arrives=0, runs=0):
    return {"berth/arrives-after": f"{arrives}s"} | ({"berth/runs-for": f"{runs}s"} if runs else {})


def filled(nodes, leaf=lambda _: None):
    pods = [q.pod(f"old{i}", leaf(i), nodeName=f"n{i % nodes}") for i in range(4 * nodes)]
    return [*fleet(nodes), *pods]


def with_gpus(nodes):
    slices = [c.resource_slice(f"n{index}", 8) for index in range(nodes)]
    return [c.device_class(), c.claim_template("gpu"), *fleet(nodes, cpu="64"), *slices]


GPU_CLAIM = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}


def waiting_gang(size):
    """It lacks one node, while as many short pods as it has members pass through the others."""
    blocker = o.pod("blocker", "3", nodeName="n0", annotations=timed(runs=10 * size + 60))
    passing = [o.pod(f"p{index}", annotations=timed(10 * index, 5)) for index in range(size)]
    objects = [*fleet(size), blocker, *o.gang("g", size, "3"), *passing]
    return Case(objects, {"scheduled": size, "finished": size + 1})


def preempting_gang(size):
    """One member to a node, and a victim on each."""
    apart = o.apart(o.term(o.HOST, **{o.GANG: "g"}))
    gang = o.gang("g", size, priorityClassName="high", affinity=apart)
    outcome = {"scheduled": size, "preempted": size, "running": 3 * size}
    return Case([o.priority_class("high", 9), *filled(size), *gang], outcome)


def short_of_devices(size):
    """A gang that lacks one GPU."""
    return Case([*with_gpus(size // 8), *o.gang("g", size + 1, **GPU_CLAIM)], {"waiting": size + 1})


def reclaim(size):
    """Half of so many queues have the whole cluster, and the others take their guarantees back."""
    owed = [each for index in range(size // 2, size) for each in q.pods(f"q{index}", 4, prefix=f"q{index}-")]
    queues = q.tree(*[q.queue(f"q{index}", guaranteed=4) for index in range(size)])
    outcome = dict.fromkeys(("scheduled", "preempted", "running"), 2 * size)
    return Case([*filled(size, lambda index: f"q{index % (size // 2)}"), *owed], outcome, queues)


def churning_reclaim(size):
    """One queue has the whole cluster, and a pod of another arrives every second."""
    owed = [q.pod(f"p{index}", "a", annotations=timed(index, size)) for index in range(2 * size)]
    queues = q.tree(*[q.queue(name, guaranteed=size // 2) for name in "ab"])
    outcome = {"finished": 2 * size, "preempted": size // 2, "running": size // 2}
    return Case([*filled(size // 4, lambda _: "b"), *owed], outcome, queues)


def device_backlog(size):
    """So many pods take turns at 32 GPUs."""
    pods = [o.pod(f"p{index}", annotations=timed(runs=1 + index % 32), **GPU_CLAIM) for index in range(size)]
    return Case([*with_gpus(4), *pods], {"finished": size})


def explanation(size):
    """Of one pod, among so many of 200 sizes that wait."""
    waiting = [o.pod(f"p{index}", f"{3000 + index % 200}m") for index in range(size)]
    return Case([*filled(size // 4), *waiting, o.pod("asked", "2")], None, None, ("explain", "asked", "-f"))


#: Each with its smaller size.
CASES = {
    waiting_gang: 100, preempting_gang: 100, short_of_devices: 96, reclaim: 50, churning_reclaim: 100,
    device_backlog: 200, explanation: 200,
}  # fmt: skip


def cpu_seconds(case: Case):
    with tempfile.TemporaryDirectory() as folder:
        given, queues = Path(folder) / "objects.json", Path(folder) / "queues.json"
        given.write_text(json.dumps(case.objects))
        queues.write_text(json.dumps(case.queues))
        flags = ["-o", "json", *([f"--queues={queues}"] if case.queues else [])]
        argv = [sys.executable, "-m", "berth", *case.command, given, *flags]
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        result, (_, _, usage) = json.loads(process.stdout.read()), os.wait4(process.pid, 0)
    if case.outcome is None:
        assert result["fixes"]
    else:
        assert (found := Counter(pod["status"] for pod in result["pods"])) == case.outcome, found
    return usage.ru_utime + usage.ru_stime


def main(names):
    start_up = min(cpu_seconds(Case(fleet(1), {})) for _ in range(3))
    for make, size in CASES.items():
        if make.__name__ in names or not names:
            small, large = (cpu_seconds(make(each)) - start_up for each in (size, 10 * size))
            print(
                f"{make.__name__}: {size:,} to {10 * size:,}: {small:.2f} to {large:.2f} CPU s,"
                f" {large / max(small, SHORTEST):.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
