"""Generates the recording of a busy GPU cluster, of any length, under a scheduler that spreads pods."""

import heapq
from datetime import UTC, datetime
from itertools import count
from random import Random

import msgspec
from msgspec.structs import replace

from berth.model import api
from berth.model.base import Metadata, OwnerReference
from berth.recording import lines
from berth.recording.files import Appender
from tests.support import objects as o

EPOCH = 1_800_000_000
GPU, PER_NODE = "nvidia.com/gpu", 8
TEAMS = {"language": 5, "vision": 3, "speech": 2, "robotics": 1}
#: The kind of job: its share of all, its pods, their GPUs, its median hours, and its priority.
JOBS = {
    "notebook": (30, 1, 1, 1.5, 0),
    "sweep": (32, 1, 1, 0.7, -1),
    "eval": (14, 1, 2, 0.5, 0),
    "tune": (12, 1, 4, 1.5, 0),
    "train": (8, 1, 8, 3, 0),
    "pretrain": (2, 4, 8, 4, 0),
    "serve": (2, 1, 2, 2, 10),
}
_SPREAD = 0.7
_GROUPS = "podgroups.scheduling.x-k8s.io"


class _Job:
    def __init__(self, number, kind, team, seconds, limit):
        self.name, self.team, self.seconds, self.limit = f"{kind}-{number}", team, seconds, limit
        self.uid = f"{number:08x}"
        _, self.size, self.gpus, _, self.priority = JOBS[kind]
        #: UIDs, and their nodes.
        self.pods, self.nodes = [], []


class BusyWeek:
    def __init__(self, pods, nodes=64, load=0.8, seed=1):
        """`load` is the part of the GPUs that the jobs ask for, on average."""
        self._pods_left, self._dice, self._now = pods, Random(seed), 0
        self._free = {f"gpu-{index:03}": PER_NODE for index in range(nodes)}
        self._waiting, self._running, self._ends, self._tickets = [], {}, [], count()
        shares = sum(each[0] for each in JOBS.values())
        hours = sum(share * size * gpus * median for share, size, gpus, median, _ in JOBS.values()) / shares
        self._interval = 3600 * hours * 2.718 ** (_SPREAD**2 / 2) / (load * PER_NODE * nodes)

    def save(self, path):
        with Appender(path) as file:
            file.write(self._lines())
        return path

    def _lines(self):
        yield lines.Started(EPOCH, lines.FORMAT, lines.VERSION)
        yield lines.Release(EPOCH, 34)
        for name in self._free:
            yield self._stored("nodes", o.node(name, "96", "768Gi", extra={GPU: str(PER_NODE)}))
        yield lines.Synced(EPOCH)
        arrival = 0
        while self._pods_left > 0:
            if self._ends and self._ends[0][0] < arrival:
                self._now, _, job, pods = heapq.heappop(self._ends)
                if job.pods is pods:
                    yield from self._end(job, "succeeded" if job.seconds < job.limit else "failed")
            else:
                self._now = arrival
                yield from self._submit(self._new_job())
                by_day = 8 <= arrival / 3600 % 24 < 20
                arrival += self._dice.expovariate((1.4 if by_day else 0.6) / self._interval)
            yield from self._schedule()

    @property
    def _time(self):
        return round(EPOCH + self._now, 3)

    def _stored(self, resource, manifest):
        return lines.Stored(self._time, resource, msgspec.Raw(lines.encode(manifest)))

    def _new_job(self):
        dice = self._dice
        (kind,) = dice.choices([*JOBS], [each[0] for each in JOBS.values()])
        (team,) = dice.choices([*TEAMS], [*TEAMS.values()])
        seconds = 3600 * JOBS[kind][3] * dice.lognormvariate(0, _SPREAD)
        limit = 900 * (1 + int(seconds * dice.uniform(0.95, 3) / 900))
        return _Job(next(self._tickets), kind, team, min(seconds, limit), limit)

    def _submit(self, job):
        labels = {"job-name": job.name} | ({o.GANG: job.name} if job.size > 1 else {})
        if job.size > 1:
            group = o.pod_group(job.name, job.size)
            yield self._stored(_GROUPS, group | {"metadata": {"name": job.name, "namespace": job.team}})
        requests = {"cpu": str(8 * job.gpus), "memory": f"{64 * job.gpus}Gi", GPU: str(job.gpus)}
        container = api.Container("main", "train:1", api.Resources(requests))
        spec = api.PodSpec((container,), priority=job.priority, active_deadline_seconds=job.limit)
        owner = OwnerReference("batch/v1", "Job", job.name, job.uid, controller=True)
        created = datetime.fromtimestamp(int(self._time), UTC)
        shared = Metadata(
            namespace=job.team, creation_timestamp=created, labels=labels, owner_references=(owner,)
        )
        job.pods = [f"{self._dice.getrandbits(64):016x}" for _ in range(job.size)]
        self._pods_left -= job.size
        self._waiting.append(job)
        for uid in job.pods:
            yield lines.Arrived(
                self._time, api.Pod(replace(shared, name=f"{job.name}-{uid[:5]}", uid=uid), spec)
            )

    def _schedule(self):
        too_large = set()
        for job in sorted(self._waiting, key=lambda each: -each.priority):
            if (job.size, job.gpus, job.priority) in too_large:
                continue
            nodes = heapq.nlargest(job.size, self._free, key=self._free.get)
            if self._free[nodes[-1]] < job.gpus and not (nodes := (yield from self._preempt(job))):
                too_large.add((job.size, job.gpus, job.priority))
                continue
            self._waiting.remove(job)
            job.nodes, self._running[job] = nodes, None
            heapq.heappush(self._ends, (self._now + job.seconds, next(self._tickets), job, job.pods))
            for uid, node in zip(job.pods, nodes, strict=True):
                self._free[node] -= job.gpus
                yield lines.Bound(self._time, uid, node)

    def _preempt(self, job):
        """For a lone pod, the newest of the least important pods on one node."""
        by_node = {}
        for each in reversed(self._running) if job.size == 1 else ():
            if each.priority < min(job.priority, 0):
                victims = by_node.setdefault(node := each.nodes[0], [])
                victims.append(each)
                if self._free[node] + sum(victim.gpus for victim in victims) >= job.gpus:
                    break
        else:
            return []
        for victim in victims:
            yield lines.Evicted(self._time, victim.pods[0], lines.PREEMPTION)
            yield from self._end(victim, "deleted")
            yield from self._submit(victim)
        return [node]

    def _end(self, job, how):
        del self._running[job]
        for uid, node in zip(job.pods, job.nodes, strict=True):
            self._free[node] += job.gpus
            yield lines.Ended(self._time, uid, how)
        if job.size > 1:
            yield lines.Removed(self._time, _GROUPS, f"{job.team}/{job.name}")
