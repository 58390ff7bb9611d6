"""Random clusters and jobs that use every feature together."""

from dataclasses import replace

from berth.config.preset import PRESETS
from berth.engine.timing import Timing
from berth.model.gangs import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from berth.model.lifetime import EXPECTED_RUNTIME
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support import reference_queues as rq
from tests.support.generate_claims import NODES, ClaimGenerator, SharingGenerator
from tests.support.moving import annotated, from_template, owned


class MixedGenerator(ClaimGenerator):
    def __init__(self, seed):
        super().__init__(seed)
        self.tree = self.queues() if seed % 2 else None
        self.leaves = rq.Quotas(self.tree).leaves if self.tree else [None]
        self.options = {"queues": self.tree}

    def queues(self):
        return rq.random_tree(self)

    def cluster(self):
        return [*super().cluster(), self.budget(), self.budget()]

    def budget(self):
        tier = self.choice("xy")
        return o.budget(tier, self.randint(0, 2), tier=tier)

    def node(self, name):
        node = super().node(name)
        node["metadata"]["labels"]["rack"] = f"r{int(name[1:]) // 2}"
        return node

    def job(self):
        """The objects to create."""
        name, leaf = self.name("job"), self.choice(self.leaves)
        make = self.choices([self._lone_pods, self._gang, self._task_groups], [5, 4, 1.5])[0]
        return make(name, leaf, self._priority())

    def _priority(self):
        return self.randint(0, 3)

    def _pod(self, name, leaf, priority, cpu, claims, labels=None):
        """With the claims that it needs, if `claims` is set."""
        *made, template = self.pod() if claims else [o.pod("")]
        spec = {
            key: template["spec"][key] for key in ("volumes", "resourceClaims") if key in template["spec"]
        }
        gpus = template["spec"]["containers"][0]["resources"]["limits"]
        labels = {"tier": self.choice("xyz"), **(labels or {})}
        return [*made, q.pod(name, leaf, cpu, labels=labels, extra=gpus, priority=priority, **spec)]

    def _lone_pods(self, name, leaf, priority):
        cpu, claims = self.choice("1123"), self.random() < 0.4
        names = [f"{name}-{index}" for index in range(self.choice([1, 1, 3]))]
        return [each for name in names for each in self._pod(name, leaf, priority, cpu, claims)]

    def _gang(self, name, leaf, priority):
        size, cpu, claims = self.randint(2, 4), self.choice("112"), self.random() < 0.35
        notes = self.choice([None, None, {TOPOLOGY_REQUIRED: "rack"}, {TOPOLOGY_PREFERRED: "rack"}])
        objects = [o.pod_group(name, self.randint(1, size), notes)]
        for index in range(size):
            labels = {o.GANG: name, "spark-role": "driver" if index == 1 else "executor"}
            rank = priority + (self.random() < 0.1)
            objects += self._pod(f"{name}-{index}", leaf, rank, self.choice([cpu, cpu, "1"]), claims, labels)
        return objects

    def _task_groups(self, name, leaf, priority):
        resources = {"cpu": "1", **({o.GPU: "1"} if self.random() < 0.3 else {})}
        groups = [q.group("worker", self.randint(2, 3), minResource=resources)]
        extra = {key: value for key, value in resources.items() if key != "cpu"}
        return [
            q.task(f"{name}-{index}", name, "worker", "1", groups, leaf=leaf, priority=priority, extra=extra)
            for index in range(self.randint(1, 3))
        ]

    def supply(self):
        return self.choice([self.volume, self.budget, lambda: c.csi_node("n0", self.randint(1, 5))])()


class FleetGenerator(MixedGenerator):
    """For the gpu preset: pods also have controllers, limits and estimates, and may be movable."""

    def __init__(self, seed):
        super().__init__(seed)
        self.policy = replace(PRESETS["gpu"], min_runtime=self.choice([0, 0, 20]))
        self.options |= {"policy": self.policy, "timing": Timing(reserve_after=self.choice([5, 300]))}

    def queues(self):
        """Three teams whose guarantees are worth taking back, with limits by model and unequal weights."""
        by_model = [f"{o.GPU}@model={model}" for model in "xy"]

        def team(name):
            guaranteed = {"vcore": self.randint(3, 7)} | {
                self.choice([o.GPU, *by_model]): 2 for _ in range(self.randint(0, 1))
            }
            most = {key: self.randint(2, 6) for key in (o.GPU, *by_model) if self.random() < 0.4}
            most |= {"vcore": self.randint(7, 12)} if self.random() < 0.4 else {}
            properties = {"preemption.delay": "5s", "berth.weight": self.choice("112")}
            return q.queue(name, guaranteed=guaranteed, most=most, properties=properties)

        return q.tree(
            *map(team, "abc"), root={"properties": self.choice([{}, {"berth.fairshare.halflife": "1h"}])}
        )

    def node(self, name):
        node = super().node(name)
        node["metadata"]["labels"]["model"] = "xy"[int(name[1:]) % 2]
        return node

    def _priority(self):
        """Only equals and weaker pods are moved, or give a guarantee back."""
        return self.choice([0, 1, 1, 1, 2])

    def _lone_pods(self, name, leaf, priority):
        if self.random() < 0.3:
            return self._pod(f"{name}-0", leaf, priority, self.choice("34"), claims=False)
        return super()._lone_pods(name, leaf, priority)

    def _pod(self, name, leaf, priority, cpu, claims, labels=None):
        *made, pod = super()._pod(name, leaf, priority, cpu, claims, labels)
        roll, seconds = self.random(), self.choice([10, 60, 900])
        if roll < 0.6:
            pod["spec"]["activeDeadlineSeconds"] = 2 * seconds
        if 0.4 < roll < 0.9:
            pod["metadata"]["annotations"] = {EXPECTED_RUNTIME: f"{seconds}s"}
        if self.random() < 0.25:
            return [*made, pod]
        pod = annotated(owned(pod, name.partition("-")[0]))
        if made and made[-1]["kind"] == "ResourceClaim":
            self.device_claims.pop()
            return from_template(pod, made[-1])
        return [*made, pod]


class SharingFleetGenerator(FleetGenerator, SharingGenerator):
    """With shared, partitioned and tainted devices in the place of volumes and whole ones."""

    def cluster(self):
        whole = c.device_class("whole", f'{c.attribute("kind")} == "whole"', extendedResourceName=o.GPU)
        return [*super().cluster(), whole, *map(self.node, NODES)]

    def supply(self):
        return self.choice([self.budget, self.rule])()
