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


class SharingGenerator(ClaimGenerator):
    """Shared, partitioned and tainted devices, in the shapes that one release's API server takes.

    A device's `kind` is whole, shared or part.
    """

    def __init__(self, seed, minor=34):
        super().__init__(seed)
        self.minor = minor

    def cluster(self):
        kinds = [self.whole, self.shared, self.shared, self.parts, self.parts]
        self.shuffle(kinds)
        pools = [each for node, kind in zip(NODES, kinds, strict=True) for each in kind(node)]
        classes = [c.device_class(k, f'{c.attribute("kind")} == "{k}"') for k in ("whole", "shared", "part")]
        nodes = [o.node(name, labels={o.ZONE: self.choice("ab")}) for name in NODES]
        return [c.device_class(), *classes, *nodes, *pools, *self.fabric(), self.rule()]

    def typed(self, device, kind):
        device["attributes"] |= {"kind": {"string": kind}, "numa": {"int": self.randint(0, 1)}}
        device["attributes"].setdefault("size", {"int": 80})
        if kind != "part" and self.random() < 0.25:
            device["taints"] = [
                o.taint(self.choice(["ecc", "hot"]), self.choice(["NoSchedule", "NoExecute"]))
            ]
        return device

    def whole(self, node):
        sizes = [self.choice(["16Gi", "80Gi"]) for _ in range(self.randint(3, 6))]
        return [
            c.resource_slice(node, [self.typed(c.device(f"d{i}", s), "whole") for i, s in enumerate(sizes)])
        ]

    def shared(self, node):
        policies = [
            {},
            {"default": "20Gi", "validRange": {"min": "10Gi", "step": "10Gi", "max": "60Gi"}},
            {"default": "40Gi", "validRange": {"min": "8Gi"}},
            {"default": "20Gi", "validValues": ["20Gi", "40Gi", "80Gi"]},
        ]
        devices = [c.shared_device(f"d{i}", **self.choice(policies)) for i in range(self.randint(2, 4))]
        for each in devices[::2]:
            each["capacity"]["compute"] = {"value": "100", "requestPolicy": {"default": "10"}}
        return [c.resource_slice(node, [self.typed(each, "shared") for each in devices])]

    def parts(self, node):
        """Two GPUs of four places each."""
        devices = [
            self.typed(
                c.partition(
                    f"{gpu}-{20 * width}-{start}",
                    20 * width,
                    gpu,
                    **{f"s{place}": 1 for place in range(start, start + width)},
                ),
                "part",
            )
            for gpu in ("g0", "g1")
            for width in self.sample([1, 2, 4], 3)
            for start in range(0, 4, width)
        ]
        sets = {gpu: {f"s{place}": 1 for place in range(4)} for gpu in ("g0", "g1")}
        return c.partitioned(node, devices, sets, apart=self.minor > 34)

    def fabric(self):
        """One set of counters, under devices that different nodes reach."""
        places = [{"nodeName": name} for name in self.sample(NODES, 2)]
        places += [{"nodeSelector": o.on_nodes((o.ZONE, "In", "a"))}, {"allNodes": True}]
        devices = [
            self.typed(c.partition(f"f{i}", self.choice([20, 40]), fields=where), "part")
            for i, where in enumerate(places)
        ]
        return c.partitioned("fabric", devices, apart=self.minor > 34, perDeviceNodeSelection=True)

    def rule(self):
        selector = {"pool": self.choice(NODES), "device": self.choice(["d0", "d1"])}
        version = {34: "v1alpha3", 35: "v1alpha3", 36: "v1beta2"}.get(self.minor, "v1")
        return c.taint_rule("drain", self.choice([selector, {"device": "d1"}]), version=version)

    def request(self, kinds=("whole", "shared", "shared", "shared", "part", "part", "gpu")):
        kind = self.choice(kinds)
        # In 1.34, kube-scheduler gives a request for two devices the same shared one twice.
        single = self.minor == 34 and kind in ("shared", "gpu")
        fields = {"deviceClassName": kind, "count": self.choice([1, 1, 1, 1 if single else 2])}
        if kind == "part":
            return c.sized(self.choice([20, 20, 40, 80]), **fields)
        if self.random() < 0.4:
            tolerated = [{"operator": "Exists"}, {"key": "ecc", "operator": "Exists", "effect": "NoSchedule"}]
            fields["tolerations"] = [self.choice([*tolerated, {"key": "drain", "operator": "Exists"}])]
        asked = {"memory": self.choice(["5Gi", "15Gi", "25Gi", "30G", "70Gi"])}
        asked |= {"compute": "45"} if self.random() < 0.15 else {}
        return c.wanting(**fields, **({"capacity": {"requests": asked}} if self.random() < 0.8 else {}))

    def device_claim(self):
        name, roll = self.name("claim"), self.random()
        self.device_claims.append(name)
        if roll < 0.06:
            return c.device_claim(name, c.share("10Gi", deviceClassName="shared", allocationMode="All"))
        if roll < 0.25:
            # One device each, since kube-scheduler before 1.37 remembers one value for each request.
            requests = [self.request(["whole", "shared"]) | {"count": 1} for _ in range(2)]
            # In 1.34 it compares the values' addresses, so any two devices are distinct.
            rule = self.choice(["matchAttribute", "distinctAttribute"][: 1 if self.minor == 34 else 2])
            return c.device_claim(name, *requests, constraints=[{rule: f"{c.GPUS}/numa"}])
        requests = [self.choice([self.request(), [self.request(), self.request()]]) for _ in range(2)]
        return c.device_claim(name, *requests[: self.choice([1, 1, 2])])

    def pod(self):
        if self.device_claims and self.random() < 0.1:
            return [c.claiming(self.name("p"), self.choice(self.device_claims))]
        claim = self.device_claim()
        return [claim, c.claiming(self.name("p"), claim["metadata"]["name"])]
