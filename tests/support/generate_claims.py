"""Random volumes, devices, and pods that claim them."""

import random

from tests.support import claims as c
from tests.support import objects as o

NODES = [f"n{i}" for i in range(5)]


class ClaimGenerator(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.made = 0
        self.volume_claims, self.device_claims = [], []

    def name(self, prefix):
        self.made += 1
        return f"{prefix}{self.made}"

    def cluster(self):
        zones = {"matchLabelExpressions": [{"key": o.ZONE, "values": ["a"]}]}
        classes = [
            c.storage_class("local", c.STATIC),
            c.storage_class("zonal", "zonal.example.com", allowedTopologies=[zones]),
            c.storage_class("pooled"),
        ]
        classes += [c.device_class(extendedResourceName=o.GPU), c.device_class("fast", c.attribute("fast"))]
        nodes = [self.node(name) for name in NODES]
        limits = [c.csi_node(name, self.randint(1, 4)) for name in self.sample(NODES, 3)]
        pools = [c.capacity(name, "pooled", self.choice(["1Gi", "3Gi"])) for name in self.sample(NODES, 3)]
        in_zone = o.on_nodes((o.ZONE, "In", "b"))
        shared = c.resource_slice(
            "fabric", self.devices(2), **self.choice([{"allNodes": True}, {"nodeSelector": in_zone}])
        )
        slices = [shared, *(self.resource_slice(name) for name in self.sample(NODES, 4))]
        return [
            *classes,
            c.capacity_tracking(),
            *nodes,
            *limits,
            *pools,
            *slices,
            *(self.volume() for _ in range(10)),
        ]

    def node(self, name):
        labels = {o.ZONE: self.choice("ab")} if self.random() < 0.85 else {}
        return o.node(name, labels=labels, extra={o.GPU: "2"} if self.random() < 0.2 else {})

    def devices(self, count):
        return [
            c.device(
                f"d{i}", self.choice(["16Gi", "80Gi"]), numa=self.randint(0, 1), fast=self.random() < 0.5
            )
            for i in range(count)
        ]

    def resource_slice(self, node, generation=1):
        return c.resource_slice(node, self.devices(self.randint(2, 7)), generation=generation)

    def place(self):
        return self.choice([(o.HOST, "In", self.choice(NODES)), (o.ZONE, "In", self.choice("ab")), None])

    def volume(self):
        size, kind = self.choice(["1Gi", "2Gi", "4Gi"]), self.choice(["local", "local", "zonal"])
        return c.volume(self.name("pv"), kind, size, self.place(), labels={"tier": self.choice("xy")})

    def volume_claim(self):
        """The objects to create, the last of which is the claim."""
        name = self.name("pvc")
        self.volume_claims.append(name)
        if self.random() < 0.35:
            labels = {o.ZONE: self.choice(["a", "a__b"])} if self.random() < 0.4 else None
            return c.bound(
                name, self.choice(["ReadWriteOnce", "ReadWriteOncePod"]), where=self.place(), labels=labels
            )
        picky = {"selector": {"matchLabels": {"tier": "x"}}} if self.random() < 0.2 else {}
        return [
            c.volume_claim(
                name, self.choice(["local", "local", "zonal", "pooled"]), self.choice(["1Gi", "2Gi"]), **picky
            )
        ]

    def request(self):
        large = f'device.capacity["{c.GPUS}"].memory.isGreaterThan(quantity("20Gi"))'
        fields = self.choice([{}, {}, {"count": 2}, {"count": 3}, {"deviceClassName": "fast"}])
        return c.wanting(*self.choice([[], [], [large], [f"{c.attribute('numa')} == 0"]]), **fields)

    def device_claim(self):
        name = self.name("claim")
        self.device_claims.append(name)
        if self.random() < 0.1:
            return c.device_claim(name, c.wanting(c.attribute("fast"), allocationMode="All"))
        requests = [
            self.choice([self.request(), self.request(), [self.request(), self.request()]])
            for _ in range(self.randint(1, 2))
        ]
        constraints = [{"matchAttribute": f"{c.GPUS}/numa"}] if self.random() < 0.35 else []
        return c.device_claim(name, *requests, constraints=constraints)

    def pod(self):
        """The objects to create, the last of which is the pod."""
        name, roll = self.name("p"), self.random()
        if roll < 0.1:
            return [o.pod(name, "10m", extra={o.GPU: self.choice(["1", "2"])})]
        if roll < 0.55:
            made = [
                each
                for _ in range(self.randint(0 if self.volume_claims else 1, 2))
                for each in self.volume_claim()
            ]
            names = [each["metadata"]["name"] for each in made if each["kind"] == "PersistentVolumeClaim"]
            return [*made, c.mounting(name, *names or [self.choice(self.volume_claims)])]
        if self.device_claims and self.random() < 0.2:
            return [c.claiming(name, self.choice(self.device_claims))]
        claim = self.device_claim()
        return [claim, c.claiming(name, claim["metadata"]["name"])]
