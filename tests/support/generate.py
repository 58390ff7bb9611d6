"""Random nodes and pods that a real API server accepts, small enough to collide often."""

import random

from tests.support import objects as o

NAMESPACES = {"default": {}, "red": {"team": "x"}, "blue": {"team": "y"}}
APPS = ("api", "store", "batch")
TOPOLOGY_KEYS = (o.HOST, o.ZONE, "row")
IMAGES = {"example.com/large:1": 1500 << 20, "example.com/small:latest": 90 << 20}
STRATEGIES = [
    {"type": "LeastAllocated"},
    {"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 3}, {"name": o.GPU, "weight": 5}]},
    {
        "type": "RequestedToCapacityRatio",
        "resources": [
            {"name": "cpu", "weight": 1},
            {"name": "memory", "weight": 2},
            {"name": o.GPU, "weight": 3},
        ],
        "requestedToCapacityRatio": {
            "shape": [
                {"utilization": 10, "score": 0},
                {"utilization": 45, "score": 9},
                {"utilization": 80, "score": 2},
            ]
        },
    },
]


def profile_for(seed):
    balanced = ["cpu", "memory", *(["ephemeral-storage", o.GPU] if seed % 2 else [])]
    return o.profile(
        NodeResourcesFit={"scoringStrategy": STRATEGIES[seed % 3]},
        NodeResourcesBalancedAllocation={"resources": [{"name": name, "weight": 1} for name in balanced]},
        InterPodAffinity={"hardPodAffinityWeight": 1 + seed % 4 * 20},
    )


class Generator(random.Random):
    def maybe(self, chance, make):
        """`make()` with the given chance, and otherwise nothing."""
        return make() if self.random() < chance else {}

    def some(self, most, make):
        return [make() for _ in range(self.randint(1, most))]

    def surroundings(self):
        namespaces = [o.namespace(name, **labels) for name, labels in NAMESPACES.items() if labels]
        return [*namespaces, o.service("api", app="api")]

    def node(self, name):
        labels = {"speed": str(self.randint(1, 4))}
        for key in TOPOLOGY_KEYS[1:]:
            labels |= self.maybe(0.85, lambda key=key: {key: self.choice(["a", "b", "c", ""])})
        extra = {"pods": self.choice(["4", "110"])}
        extra |= self.maybe(0.7, lambda: {"ephemeral-storage": "10Gi"})
        extra |= self.maybe(0.4, lambda: {o.GPU: self.choice(["1", "4"])})
        effects = ["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]
        taints = [o.taint(key, self.choice(effects)) for key in ("old", "shared") if self.random() < 0.15]
        cpu, memory = self.choice(["1900m", "4", "12"]), self.choice(["3Gi", "7777777Ki", "40G"])
        node = o.node(name, cpu, memory, labels, extra, taints=taints, unschedulable=self.random() < 0.08)
        node["status"]["images"] = [
            {"names": [image], "sizeBytes": size} for image, size in IMAGES.items() if self.random() < 0.3
        ]
        return node

    def labels(self):
        return {"app": self.choice(APPS)} | self.maybe(
            0.5, lambda: {"track": self.choice(["stable", "canary"])}
        )

    def requests(self):
        return (
            self.maybe(0.8, lambda: {"cpu": self.choice(["0", "35m", "0.5", "1", "1700m"])})
            | self.maybe(0.8, lambda: {"memory": self.choice(["100M", "333Mi", "1.25Gi"])})
            | self.maybe(0.1, lambda: {"ephemeral-storage": "4Gi"})
        )

    def selector(self):
        track = self.choice([("In", "stable"), ("NotIn", "canary"), ("Exists",), ("DoesNotExist",)])
        expression = {"key": "track", "operator": track[0], "values": list(track[1:])}
        by_app = {"matchLabels": {"app": self.choice(APPS)}}
        return self.choice(
            [by_app] * 6
            + [by_app | {"matchExpressions": [expression]}, {"matchExpressions": [expression]}, {}]
        )

    def pod_term(self, keys=TOPOLOGY_KEYS):
        scopes = [
            {"namespaces": ["red", "default"]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "y"}}},
        ]
        return {"topologyKey": self.choice(keys), "labelSelector": self.selector()} | self.maybe(
            0.4, lambda: self.choice(scopes)
        )

    def node_term(self):
        speed, zone = (
            ("speed", self.choice(["Gt", "Lt"]), str(self.randint(1, 4))),
            (o.ZONE, self.choice(["In", "NotIn"]), "a", "b"),
        )
        if self.random() < 0.15:
            name = ("metadata.name", self.choice(["In", "NotIn"]), f"n{self.randint(0, 5)}")
            return o.on_nodes(name, field="matchFields")["nodeSelectorTerms"][0]
        expression = self.choice([speed, zone, ("row", self.choice(["Exists", "DoesNotExist"]))])
        return o.on_nodes(expression)["nodeSelectorTerms"][0]

    def affinity(self):
        def weighted(field, make):
            return {o.PREFERRED: self.some(2, lambda: {"weight": self.randint(1, 100), field: make()})}

        def pod_rules(keys):
            required = self.maybe(0.15, lambda: {o.REQUIRED: self.some(2, lambda: self.pod_term(keys))})
            return required | self.maybe(0.2, lambda: weighted("podAffinityTerm", self.pod_term))

        nodes = self.maybe(0.2, lambda: {o.REQUIRED: {"nodeSelectorTerms": self.some(2, self.node_term)}})
        nodes |= self.maybe(0.2, lambda: weighted("preference", self.node_term))
        return {
            "nodeAffinity": nodes,
            "podAffinity": pod_rules(TOPOLOGY_KEYS),
            "podAntiAffinity": pod_rules([o.HOST, o.HOST, *TOPOLOGY_KEYS]),
        }

    def spread(self, key):
        hard = self.random() < 0.55
        return (
            {"topologyKey": key, "maxSkew": self.choice([1, 1, 2]), "labelSelector": self.selector()}
            | {"whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway"}
            | self.maybe(0.2 * hard, lambda: {"minDomains": self.randint(2, 5)})
            | self.maybe(0.3, lambda: {"nodeTaintsPolicy": "Honor"})
            | self.maybe(0.3, lambda: {"nodeAffinityPolicy": "Ignore"})
        )

    def pod(self, name, **spec):
        port = {"containerPort": 80, "hostPort": 80, "hostIP": self.choice(["", "127.0.0.1", "127.0.0.2"])}
        main = o.container(
            requests=self.requests() | self.maybe(0.15, lambda: {o.GPU: self.choice(["1", "2"])}),
            image=self.choice([*IMAGES, "example.com/small", "app:1"]),
            **self.maybe(0.15, lambda: {"ports": [port | {"protocol": self.choice(["TCP", "UDP"])}]}),
        )
        starters = [
            o.container(f"init-{i}", self.requests(), **self.maybe(0.5, lambda: {"restartPolicy": "Always"}))
            for i in range(2)
        ]
        tolerations = [
            {"operator": "Exists"},
            {"key": "old", "operator": "Exists"},
            {"key": "shared", "effect": "NoSchedule"},
        ]
        spec |= {"containers": [main], "affinity": self.affinity()}
        spec |= self.maybe(
            0.25,
            lambda: self.choice([{"initContainers": starters}, {"resources": {"requests": {"cpu": "2"}}}]),
        )
        spec |= self.maybe(0.3, lambda: {"tolerations": [self.choice(tolerations)]})
        spec |= self.maybe(0.1, lambda: {"nodeSelector": {"row": self.choice("abc")}})
        keys = self.sample(TOPOLOGY_KEYS, self.randint(1, 2))
        spec |= self.maybe(0.3, lambda: {"topologySpreadConstraints": [self.spread(key) for key in keys]})
        return o.pod(
            name, labels=self.labels(), namespace=self.choice(["default", "default", *NAMESPACES]), **spec
        )
