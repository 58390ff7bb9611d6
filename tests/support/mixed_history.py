"""Random histories that mix every feature, with the checks that must pass after each of their steps."""

from collections import Counter

from berth.engine.actions import Bind, Evict, Fail, Prepare
from berth.engine.changes import EvictionEnded
from berth.engine.inspect import SubQueue
from berth.quota.limits import headroom
from tests.support.claim_history import ClaimHistory
from tests.support.core import Core
from tests.support.generate_claims import NODES
from tests.support.generate_mixed import MixedGenerator
from tests.support.history import PREEMPTED
from tests.support.invariants import check_invariants


def unit_of(pod):
    return pod.shape.gang or pod.uid


class MixedHistory(ClaimHistory):
    generator = MixedGenerator
    #: How often a pod ends, where a job comes 4 times.
    endings = 3

    def __init__(self, seed):
        dice = self.generator(seed)
        super().__init__(dice, Core(seed=seed, **dice.options))
        #: Each pod that was given a node or a nomination, in order, and whether victims were evicted for it.
        self.moves = []
        self.evictions = 0
        self._leaving = []

    def take(self, actions):
        self.unwritten += [each for each in actions if isinstance(each, Bind | Prepare | Evict | Fail)]

    def hear(self):
        if self.unheard and isinstance(self.unheard[0], EvictionEnded):
            self.take(self.core.apply(self.unheard.popleft()))
        else:
            super().hear()

    def decide(self):
        cluster = self.core.cluster
        placed, held, evicting = set(cluster.placed), dict(cluster.holds), set(cluster.evicting)
        decision = super().decide()
        arrivals = [cluster.placed[uid].pods[uid] for uid in cluster.placed if uid not in placed]
        rooms = [
            room for uid, room in cluster.holds.items() if uid not in held or held[uid].hold is not room.hold
        ]
        nominees = [room.pod for room in rooms if room.is_nomination]
        evicted = bool(cluster.evicting - evicting)
        self.evictions += evicted
        self.moves += [(pod, evicted) for pod in arrivals + nominees]
        self._check_not_overcommitted(arrivals)
        return decision

    def write_action(self, action, fails):
        if isinstance(action, Fail):
            self.delete_pod(action.pod.name)
        elif isinstance(action, Evict):
            victims = [each.name for each in action.victims if ("Pod", each.name) in self.truth]
            for name in () if fails else victims:
                pod = self.truth["Pod", name]
                pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
                self.write(pod | {"status": pod.get("status", {}) | PREEMPTED})
                self._leaving.append(name)
            self.unheard.append(EvictionEnded(action.preemptor.uid, tuple(victims) * fails, "denied"))
        else:
            super().write_action(action, fails)

    def let_a_victim_leave(self):
        if self._leaving:
            self.delete_pod(self._leaving.pop(self.dice.randrange(len(self._leaving))))

    def change_node(self):
        name = self.dice.choice(NODES)
        if ("Node", name) not in self.truth:
            self.write(self.dice.node(name))
        elif len(self.of("Node")) > 3:
            self.remove("Node", name)

    def play(self):
        """One step: something happens, and the core hears of some of what has happened."""
        moves = {
            lambda: self.write(*self.dice.job()): 4,
            self.delete_pod: self.endings,
            self.change_node: 0.7,
            lambda: self.write(self.dice.supply()): 0.5,
            self.run_volume_controller: 1,
            self.let_a_victim_leave: 2,
            lambda: [self.carry_out() for _ in range(4)]: 6,
        }
        self.dice.choices(list(moves), list(moves.values()))[0]()
        self.core.now += self.dice.choices([0.1, 6, 320], [20, 4, 1])[0]
        for _ in range(self.dice.choice([1, 3, 100])):
            self.hear()
        self.rest()

    def rest(self):
        for _ in range(1000):
            if not self.decide():
                check_invariants(self.core)
                self._check_no_wake_up_was_missed()
                return
        raise AssertionError("the core does not come to rest")

    def settle(self):
        """With no further failures. Victims leave one by one, and queues wait out their delays."""
        for _ in range(3):
            self.core.now += 11
            self.rest()
            while (
                self.unheard or self.unwritten or self._leaving or self.run_volume_controller(may_fail=False)
            ):
                while self.unheard:
                    self.hear()
                self.rest()
                self.carry_out(may_fail=False) if self.unwritten else self.let_a_victim_leave()

    def started(self):
        """The pods that are placed, and their gangs."""
        placed = self.core.cluster.placed
        return placed.keys() | {unit_of(host.pods[uid]) for uid, host in placed.items()}

    def check_equals_rebuilt(self):
        core = self.core
        placed = {uid: host.name for uid, host in core.cluster.placed.items()}
        objects = [
            {**each, "spec": {**each["spec"], "nodeName": placed[name]}} if name in placed else each
            for (_, name), each in core.objects.items()
        ]
        live, rebuilt = _state(core), _state(Core(*objects, **self.dice.options))
        for part in live:
            assert live[part] == rebuilt[part], part

    def check_nobody_is_evicted_in_vain(self):
        """Some jobs arrive on a quiet cluster. Each that evicts starts, unless a stronger one steps in."""
        self.settle()
        self.moves.clear()
        for _ in range(3):
            self.write(*self.dice.job())
        self.settle()
        first_moves = {}
        for position, (pod, _) in enumerate(self.moves):
            first_moves.setdefault(unit_of(pod), position)
        started = self.started()
        for position, (pod, evicted) in enumerate(self.moves):
            later = [each for each, _ in self.moves[position + 1 :]]
            stronger = [each for each in later if each.shape.priority > pod.shape.priority]
            stepped_in = any(first_moves[unit_of(each)] > position for each in stronger)
            # As in kube-scheduler, a lone nominee takes a weaker one's room if that comes before its own.
            as_upstream = not (self.core.ledger or pod.shape.gang) and any(not e.shape.gang for e in stronger)
            if evicted and not (stepped_in or as_upstream):
                chose_again = any(each.uid == pod.uid for each in later)
                assert unit_of(pod) in started, pod.name
                assert pod.uid in started or pod.placeholder or chose_again, pod.name

    def check_nothing_would_move_if_tried(self):
        pending, moves = self.core.pending, len(self.moves)
        for entry in list(pending.unschedulable.class_of):
            if entry.sub_queue is SubQueue.UNSCHEDULABLE:
                pending.retry(entry, self.core.now)
        self.rest()
        assert not self.moves[moves:], self.moves[moves][0].name

    def _check_not_overcommitted(self, arrivals):
        """No device or volume is given twice either, which every write checks."""
        cluster, ledger = self.core.cluster, self.core.ledger
        for pod in arrivals:
            host, app = cluster.placed[pod.uid], ledger and ledger.application_of[pod.uid]
            for name, _ in pod.shape.requests.amounts:
                assert host.free(name) >= 0 or not host.allocatable(name)
            for name, _ in ledger.bill_of(pod).amounts if app else ():
                assert all(headroom(each, name, False) >= 0 for each in app.limited), (pod.name, name)
            if gang := pod.shape.gang:
                assert min(cluster.gangs.surplus(gang, cluster.evicting).values()) >= 0 or pod.shape.role

    def _check_no_wake_up_was_missed(self):
        # A gang that has evicted waits for its victims, rather than try again as each one goes.
        awaiting = self.core.pending.awaiting_victims
        assert [
            each.pod.name for each in self.core.overlooked() if not (each.is_gang and each in awaiting)
        ] == []


def _state(core):
    """Without placeholders and assumed steps, which are in no object."""
    cluster, ledger = core.cluster, core.ledger
    pods = [host.pods[uid] for uid, host in cluster.placed.items() if not host.pods[uid].placeholder]
    used = Counter()
    for host in cluster.nodes.by_name.values():
        used.update({(host.name, name): amount for name, amount in host.requested.items()})
    for pod in [host.pods[uid] for uid, host in cluster.placed.items() if host.pods[uid].placeholder]:
        used.subtract({(cluster.placed[pod.uid].name, name): n for name, n in pod.shape.requests.amounts})
    for pod in pods if ledger else ():
        # Until its claims show their devices, no object says what those cost.
        claims = [cluster.devices.claims.get(name.key) for name in pod.shape.claims.devices]
        if all(claim and claim.status.allocation for claim in claims):
            used.update({(ledger.leaf_of(pod).path, name): n for name, n in ledger.bill_of(pod).amounts})
    gangs = {
        each.key: {uid for uid, pod in each.members.items() if not (pod.placeholder or pod.terminating)}
        for each in core.view.gangs()
    }
    return {
        "placed": {pod.uid: cluster.placed[pod.uid].name for pod in pods},
        "waiting": {pod.uid for pod in core.view.pending_pods() if not (pod.placeholder or pod.terminating)},
        "used": {key: amount for key, amount in used.items() if amount},
        "gangs": {key: members for key, members in gangs.items() if members},
        "claims": {key: claim.status.allocation for key, claim in cluster.devices.claims.items()},
    }
