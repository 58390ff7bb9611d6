"""Jobs that come and go, with names, labels and shapes that are never seen again."""

import gc
import sys
from collections import deque
from types import FunctionType, ModuleType

import msgspec

from berth.engine.actions import Bind, Evict, Prepare
from berth.engine.changes import Prepared
from berth.framework.policy import Policy
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.core import Core

NODES, JOBS_ALIVE = 30, 40
_BY_NAMESPACE = q.tree(
    root={"limits": [{"users": ["*"], "maxresources": {"vcore": 4}}]},
    placementrules=[{"name": "tag", "value": "namespace", "create": True}],
)


def job(index):
    name = f"job{index}"
    labels, cpu = {name: name}, f"{100 + index % 997}m"
    own = {"labels": labels, "memory": f"{1000 + index}Ki", "user": name, "tolerations": [{"key": name}]}

    def pods(**fields):
        return q.pods(None, 2, cpu, name + "-", **{**own, **fields})

    pinned = {"nodeAffinity": {o.REQUIRED: o.on_nodes((name, "DoesNotExist"))}}
    kinds = [
        lambda: [o.service(name, **labels), o.budget(name, 1, **labels), *pods(app=name)],
        lambda: pods(affinity=o.apart(o.term(o.HOST, **labels)) | pinned),
        lambda: pods(affinity=o.near(o.term(name, absent=name))),
        lambda: pods(topologySpreadConstraints=o.spread(o.HOST, **labels)),
        lambda: pods(nodeSelector={name: name}),
        lambda: pods(extra={f"example.com/{name}": "1"}),
        lambda: pods(containers=[o.container(image=name, ports=[{"hostPort": 1 + index % 65000}])]),
        lambda: [o.namespace(name, **labels), *pods(namespace=name, priority=index)],
        lambda: [o.pod_group(name, 2), *pods(labels={o.GANG: name})],
        lambda: [o.pod_group(name, 2), *pods(labels={o.GANG: name}, nodeSelector={name: name})],
        lambda: [q.driver(name, executors=1), *q.executors(1, name)],
        lambda: [q.task(name, name, "worker", groups=[q.group("worker", 2, "99")], cpu="99")],
        lambda: [*c.bound(name), c.mounting(name, name, cpu=cpu)],
        lambda: [c.device_claim(name, c.wanting(f"'{name}' != ''")), c.claiming(name, name, cpu=cpu)],
        lambda: [o.pod(name, "8", priority=index, nodeSelector={o.HOST: "n0"})],
    ]
    return kinds[index % len(kinds)]()


class Churn:
    def __init__(self, queues, standing_by=False, policy=Policy()):
        self.core = Core(c.device_class(), queues=_BY_NAMESPACE if queues else None, policy=policy)
        self.pods = self.bindings = self._jobs = 0
        self._nodes, self._alive = deque([node(f"n{index}") for index in range(1, NODES)]), deque()
        self._standing_by = standing_by
        self.core.add(*node("n0"), *[each for objects in self._nodes for each in objects])

    def run(self, pods):
        core, until = self.core, self.pods + pods
        while self.pods < until:
            self._jobs += 1
            self._replace(self._alive, job(self._jobs), JOBS_ALIVE)
            self.pods += sum(each["kind"] == "Pod" for each in self._alive[-1])
            if self._jobs % 10 == 0:
                self._replace(self._nodes, node(f"node{self._jobs}"), NODES - 1)
            core.now += 1
            if self._standing_by:
                core.scheduler.stand_by(core.now)
            while not self._standing_by and (decision := core.step()):
                for action in decision.actions:
                    self._carry_out(action)
            for notes in (core.messages, core.reasons, core.demands):
                notes.clear()

    def _replace(self, alive, objects, most):
        alive.append(objects)
        self.core.add(*objects)
        for each in alive.popleft() if len(alive) > most else ():
            if (key := (each["kind"], each["metadata"]["name"])) in self.core.objects:
                self.core.delete(*key)

    def _carry_out(self, action):
        if isinstance(action, Bind):
            self.bindings += 1
            self.core.edit("Pod", action.pod.name, spec={"nodeName": action.node})
        elif isinstance(action, Prepare):
            for step in action.steps:
                user = {"resource": "pods", "name": action.pod.name, "uid": action.pod.uid}
                status = {"allocation": msgspec.to_builtins(step.allocation), "reservedFor": [user]}
                self.core.edit("ResourceClaim", action.pod.name, status=status)
            for each in self.core.apply(Prepared(action)):
                self._carry_out(each)
        elif isinstance(action, Evict):
            victims = [each.name for each in action.victims if ("Pod", each.name) in self.core.objects]
            self.core.finish_eviction(action.preemptor.uid, *victims)

    def footprint(self):
        """The bytes of everything that the scheduler can reach."""
        seen, unvisited, total = set(), [self.core.scheduler], 0
        while unvisited:
            each = unvisited.pop()
            if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
                seen.add(id(each))
                total += sys.getsizeof(each)
                unvisited += gc.get_referents(each)
        return total


def node(name):
    return [o.node(name, "8", labels={name: name}), c.resource_slice(name, 1)]
