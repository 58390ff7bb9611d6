"""What the contestants are given. Each workload is a function of the counts of nodes and pods."""

import random
from dataclasses import dataclass, field, replace

from benchmarks import gpus as generated
from benchmarks.live import writes
from benchmarks.live.floor import STUCK
from benchmarks.timing import fleet
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q

ARRIVALS_A_SECOND = 50


@dataclass
class Workload:
    #: In words, for the report.
    about: str
    cluster: list[dict]
    #: Pending before the contestant starts. If pods arrive too, these only show that it is at work.
    waiting: list[dict] = field(default_factory=lambda: [pod("first", "10m")])
    stuck: list[dict] = field(default_factory=list)
    #: Each new pod, and the bound pod that is deleted just before it is created, or None.
    arrivals: list[tuple[dict, dict | None]] = field(default_factory=list)
    #: How many more pods are stored than have a manifest here.
    copied: int = 0
    #: By the name of a pod, what the floor writes for it beyond its binding and Event.
    extras: dict[str, writes.Extras] = field(default_factory=dict)
    #: For Berth alone.
    flags: tuple[str, ...] = ()
    queues: dict | None = None
    #: A gang's stored members, and the PodGroup that they wait for, which comes with the first arrival.
    members: list[dict] = field(default_factory=list)
    group: dict | None = None
    #: Berth runs this too, on the same stored objects, for comparison with itself.
    control: "Workload | None" = None

    @property
    def stored(self):
        return [*self.cluster, *self.stuck, *self.members, *self.waiting]


def names(manifests):
    return {each["metadata"]["name"] for each in manifests}


def pod(name, cpu="100m", memory="500Mi", **fields):
    return o.pod(name, cpu, memory, **fields)


def machines(count):
    """Of four CPUs, in three zones."""
    return fleet(count, memory="32Gi")


def share(count, parts):
    return max(1, count // parts)


def basic(nodes, pods):
    return Workload("Alike pods.", machines(nodes), [pod(f"p{index}") for index in range(pods)])


def unique(nodes, pods):
    draw = random.Random(1)

    def one_of_a_kind(index):
        cpu, memory = f"{draw.randint(50, 900)}m", f"{100 + index % 4000}Mi"
        zone = {o.ZONE: f"z{index % 3}"}
        return pod(f"p{index}", cpu, memory, labels={"app": f"a{index}"}, nodeSelector=zone)

    about = "Every pod has requests and labels of its own, and selects a zone."
    return Workload(about, machines(nodes), [one_of_a_kind(index) for index in range(pods)])


def services(nodes, pods):
    def replica(index):
        app = {"app": f"a{index % share(pods, 30)}"}
        apart, spread = o.apart(o.term(o.HOST, **app)), o.spread(o.ZONE, **app)
        return pod(f"p{index}", labels=app, affinity=apart, topologySpreadConstraints=spread)

    about = "Services of 30 replicas take turns. Each spreads over the zones, with one replica a node."
    return Workload(about, machines(nodes), [replica(index) for index in range(pods)])


def affinity(nodes, pods):
    together = {"podAffinity": {o.PREFERRED: [{"weight": 1, "podAffinityTerm": o.term(o.HOST, app="a")}]}}
    waiting = [pod(f"p{index}", labels={"app": "a"}, affinity=together) for index in range(pods)]
    return Workload("Every pod prefers a node that has the others.", machines(nodes), waiting)


def preempt(nodes, pods):
    nodes, pods = share(nodes, 5), share(min(nodes, pods), 5)
    victims = [pod(f"low{index}", "900m", nodeName=f"n{index % nodes}") for index in range(4 * nodes)]
    waiting = [pod(f"p{index}", "3", priorityClassName="high") for index in range(pods)]
    extras = {f"p{i}": writes.preempting(each, victims[i::nodes][:3]) for i, each in enumerate(waiting)}
    cluster = [o.priority_class("high", 1000), *machines(nodes), *victims]
    return Workload("Each pod needs three victims.", cluster, waiting, extras=extras)


def devices(nodes, pods):
    nodes = share(nodes, 10)
    pods = min(share(pods, 3), 8 * nodes)
    slices = [c.resource_slice(f"n{index}", 8) for index in range(nodes)]
    claims = [c.device_claim(f"c{index}") for index in range(pods)]
    waiting = [c.claiming(f"p{index}", f"c{index}", cpu="100m", memory="500Mi") for index in range(pods)]
    return Workload(
        "Each pod claims one of a node's eight GPUs. kube-scheduler is given the same ResourceClaims, and "
        "allocates them with its own DynamicResources plugin.",
        [c.device_class(), *machines(nodes), *slices, *claims],
        waiting,
        extras={
            f"p{i}": writes.allocating(waiting[i], claims[i], f"n{i // 8}", f"d{i % 8}") for i in range(pods)
        },
    )


def gangs(nodes, pods):
    size = min(100, pods)
    groups = [f"g{index}" for index in range(pods // size)]
    return Workload(
        f"PodGroups of {size}. kube-scheduler is given the same pods, but knows no PodGroups: "
        "it places them one by one, which is less work.",
        [*machines(nodes), *[o.pod_group(group, size) for group in groups]],
        [member for group in groups for member in o.members(group, size, memory="500Mi")],
        extras={f"{group}-0": writes.starting(o.pod_group(group, size)) for group in groups},
    )


def gpus(nodes, pods):
    objects, asked, _ = generated.generate(nodes, 1, shared=False)
    # Few enough and small enough that each fits, wherever a contestant has put the others.
    waiting = [each for each in objects[nodes:] if asked[each["metadata"]["name"]] < 8][: min(pods, nodes)]
    about = "Nodes of three GPU models, and pods of 42 sizes. Berth runs with --preset gpu."
    return Workload(about, objects[:nodes], waiting, flags=("--preset=gpu",))


def queues(nodes, pods):
    leaves = [q.queue(f"q{index}", guaranteed=1, most=100) for index in range(25)]
    tree = q.tree(*[q.queue(f"t{index}", *leaves, most=1000) for index in range(40)])
    waiting = [q.pod(f"p{i}", f"t{i % 40}.q{i // 40 % 25}", "100m", memory="500Mi") for i in range(pods)]
    control = Workload(
        "Alike pods in 1,000 queues. The control is Berth with no queues.", machines(nodes), waiting
    )
    return replace(control, queues=tree, control=control)


def upheaval(nodes, pods):
    size, whole_node = share(min(nodes, 5 * pods // 3), 5), {"extra": {o.GPU: "8"}}
    trainers = [o.node(f"gpu{index}", **whole_node) for index in range(size)]
    victims = [pod(f"low{index}", nodeName=f"gpu{index}", **whole_node) for index in range(size)]
    control = Workload(
        f"{ARRIVALS_A_SECOND} alike pods arrive a second while a gang of {size:,} preempts as many. Only "
        "those that arrive before the gang is bound are timed. In the control the gang stays waiting.",
        [o.priority_class("high", 1000), *machines(max(nodes - size, 1)), *trainers, *victims],
        arrivals=[(pod(f"p{index}"), None) for index in range(share(pods, 3))],
        members=o.members("gang", size, priorityClassName="high", **whole_node),
    )
    return replace(control, group=o.pod_group("gang", size), control=control)


def steady(nodes, pods):
    arrivals = [(pod(f"p{index}"), None) for index in range(share(pods, 2))]
    return Workload(f"{ARRIVALS_A_SECOND} alike pods arrive a second.", machines(nodes), arrivals=arrivals)


def churn(nodes, pods):
    draw = random.Random(1)
    residents = [pod(f"old{index}", "1950m", nodeName=f"n{index % nodes}") for index in range(2 * nodes)]
    # None is larger than a resident, so all fit in the end, wherever the earlier ones were put.
    sizes = [("500m", "1Gi"), ("1", "2Gi"), ("1500m", "6Gi"), ("1950m", "4Gi"), ("1950m", "8Gi")]
    leaving = draw.sample(residents, min(share(pods, 3), nodes))
    return Workload(
        f"97.5% of the CPU is taken. {ARRIVALS_A_SECOND} times a second, a pod is deleted and one of "
        f"{len(sizes)} sizes arrives, which fits only in room that was freed.",
        [*machines(nodes), *residents],
        arrivals=[(pod(f"p{index}", *draw.choice(sizes)), old) for index, old in enumerate(leaving)],
    )


def stuck_pod(index):
    obstacles = [
        {"cpu": f"{2001 + index // 4 % 2000}m"},
        {"extra": {o.GPU: str(1 + index // 4 % 8)}},
        {"nodeSelector": {"pool": f"absent{index % 400}"}},
        {"affinity": o.near(o.term(o.ZONE, app=f"absent{index % 400}"))},
    ]
    labels = {STUCK: "true", "app": f"s{index % 1000}"}
    return pod(f"stuck{index}", memory=f"{100 + index % 10_000}Mi", labels=labels, **obstacles[index % 4])


def backlog(nodes, pods):
    stuck = [stuck_pod(index) for index in range(10 * pods // 3)]
    residents = [pod(f"old{index}", "2", nodeName=f"n{index}") for index in range(nodes)]
    count = share(pods, 3)
    leaving = {index: pod(f"brief{index}", nodeName=f"n{index % nodes}") for index in range(0, count, 10)}
    return Workload(
        f"{len(stuck):,} different pods have been tried, and wait for CPU, a GPU, a node's label or another "
        f"pod. {ARRIVALS_A_SECOND} pods that fit arrive a second, and every tenth comes with a deletion.",
        [*machines(nodes), *residents, *leaving.values()],
        stuck=stuck,
        arrivals=[(pod(f"p{index}"), leaving.get(index)) for index in range(count)],
    )


_BURSTS = (basic, unique, services, affinity, preempt, devices, gangs, gpus, queues)
WORKLOADS = {each.__name__: each for each in (*_BURSTS, steady, churn, backlog, upheaval)}
