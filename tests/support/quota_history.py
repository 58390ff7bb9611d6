"""Mixed histories under the gpu preset, in queues with models, weights, a past and straddling gangs."""

from collections import Counter

from berth.engine.actions import Cause, Evict
from berth.model.base import InputError
from berth.quota.guarantees import is_guaranteed
from berth.quota.limits import headroom
from tests.support import objects as o
from tests.support import queues as q
from tests.support import reference_queues as rq
from tests.support.fleet_history import FleetHistory
from tests.support.generate_mixed import FleetGenerator

IMPLICIT = "deviceclass.resource.kubernetes.io/"
KEYS = [f"{resource}@model={model}" for resource in (rq.CPU, o.GPU) for model in "xy"]


class QuotaGenerator(FleetGenerator):
    def __init__(self, seed):
        super().__init__(seed)
        while not self._is_valid(tree := self._fleet_tree()):
            pass
        self.tree, self.leaves = tree, rq.Quotas(tree).leaves
        self.options |= {"queues": tree}

    def node(self, name):
        node = super().node(name)
        node["metadata"]["labels"]["model"] = self.choice("xxyyz")
        return node

    def _pod(self, name, leaf, priority, cpu, claims, labels=None):
        *made, pod = super()._pod(name, leaf, priority, cpu, claims, labels)
        if self.random() < 0.15:
            pod["spec"]["nodeSelector"] = {"model": self.choice("xy")}
        pod["metadata"].setdefault("annotations", {})[f"{q.Y}user.info"] = f'{{"user": "u{priority % 2}"}}'
        return [*made, pod]

    def _fleet_tree(self):
        tree = rq.random_tree(self)
        for path, queue in rq.Quotas(tree).queues.items():
            queue["properties"] |= self._some({"berth.fairshare.halflife": "10m"}, 0.3)
            if path != "root":
                queue["properties"] |= self._some({"berth.weight": 2, "berth.reclaim.straddling": False}, 0.2)
                bounds, most = queue["resources"], [*KEYS, f"{IMPLICIT}gpu", f"{IMPLICIT}fast"]
                bounds["max"] |= self._some({key: self.randint(1, 4) for key in most}, 0.2)
                bounds["guaranteed"] |= self._some(dict.fromkeys(KEYS, 1 + (not queue["queues"])), 0.12)
        return tree

    def _some(self, entries, chance):
        return {key: value for key, value in entries.items() if self.random() < chance}

    def _is_valid(self, tree):
        try:
            return bool(q.parsed(tree))
        except InputError:
            return False


class StraddlingGenerator(QuotaGenerator):
    """One team's gangs run far beyond its small guarantee, and the others are owed the rest."""

    def job(self):
        name, leaf = self.name("job"), self.choice("aabc")
        return (self._gang if leaf == "a" else self._lone_pods)(name, leaf, 1)

    def _gang(self, name, leaf, priority):
        members = (self._pod(f"{name}-{i}", leaf, priority, "3", False, {o.GANG: name}) for i in range(3))
        return [o.pod_group(name, 3), *[each for made in members for each in made]]

    def _fleet_tree(self):
        teams = {"a": self.randint(2, 5), "b": 9, "c": 6}
        queues = [
            q.queue(name, guaranteed=n, properties={"preemption.delay": "5s"}) for name, n in teams.items()
        ]
        return q.tree(*queues)


class QuotaHistory(FleetHistory):
    generator = QuotaGenerator

    def change_node(self):
        """A node may also become another model under its pods."""
        if self.dice.random() < 0.5:
            super().change_node()
        else:
            node = self.truth["Node", self.dice.choice(self.of("Node"))["metadata"]["name"]]
            node["metadata"]["labels"]["model"] = self.dice.choice("xyz")
            self.write(node)

    def decide(self):
        ledger = self.core.ledger
        accounts = [
            each for queue in ledger.tree.queues.values() for each in (queue, *queue.subaccounts.values())
        ]
        before = {each: ({key: each.staying(key) for key in each.used}, dict(each.held)) for each in accounts}
        decision = super().decide()
        for account, (staying, held) in before.items():
            for key, _ in account.bounds.max:
                # What was held for a nominee is its own, though a node has become another model since.
                grew = account.staying(key) > staying.get(key, 0) + held.get(key, 0)
                assert not grew or headroom(account, key, False) >= 0, (account.title, key)
        for action in decision.actions if decision else ():
            if isinstance(action, Evict) and action.cause in (Cause.PRIORITY, Cause.GUARANTEE):
                self._check_guarantees(action, before)
        return decision

    def check_equals_rebuilt(self):
        super().check_equals_rebuilt()
        self._check_models()

    def _check_guarantees(self, eviction, before):
        """Only a gang's going pushes a queue below its guarantee, and only for one within its own."""
        ledger = self.core.ledger
        app = ledger.application_of[eviction.preemptor.uid]
        held = [app.charges[key].amounts for key in app.charges if key[0] == eviction.preemptor.uid]
        for queue in {each for pod in eviction.victims for each in ledger.leaf_of(pod).lineage}:
            for key, guarantee in () if queue in app.queue.lineage else queue.bounds.guaranteed:
                if queue.staying(key) < guarantee <= before[queue][0].get(key, 0):
                    self.causes["straddling"] += 1
                    assert any(pod.shape.gang for pod in eviction.victims)
                    assert is_guaranteed(app.queue, tuple((name, 0) for name, _ in held[0]))

    def _check_models(self):
        """Recounted from the objects, for the vcores."""
        core, counted = self.core, Counter()
        rooms = [(room.pod, room.host) for room in core.cluster.holds.values() if room.is_nomination]
        for pod, host in [*rooms, *[(host.pods[uid], host) for uid, host in core.cluster.placed.items()]]:
            if node := core.objects.get(("Node", host.name)):
                counted[f"cpu@model={node['metadata']['labels']['model']}"] += pod.shape.requests.amount(
                    "cpu"
                )
        for key in [each for each in core.ledger.tariff.models.keys if each.startswith("cpu@")]:
            assert core.ledger.tree.root.used.get(key, 0) == counted[key]


class StraddlingHistory(QuotaHistory):
    generator = StraddlingGenerator
    endings = 3
