"""Random histories of volumes and devices, in which writes fail and the watch lags behind them."""

import copy
from collections import deque

from berth.engine.actions import Bind, Prepare
from berth.engine.changes import BindFailed, Prepared
from berth.state import steps
from tests.support import claims as c
from tests.support import objects as o
from tests.support.claim_recount import overdrafts
from tests.support.generate_claims import NODES

PVC, PV, CLAIM = "PersistentVolumeClaim", "PersistentVolume", "ResourceClaim"


class ClaimHistory:
    """`truth` is what has been written. The core hears of it later, in order."""

    def __init__(self, dice, core):
        self.dice, self.core = dice, core
        self.truth, self.unheard, self.unwritten = {}, deque(), []
        self.bindings = 0
        self.write(*self.dice.cluster())

    def write(self, *objects):
        for each in objects:
            self.truth[each["kind"], each["metadata"]["name"]] = each
            self.unheard.append(copy.deepcopy(each))
        if any(each["kind"] == CLAIM for each in objects):
            assert not overdrafts(self.of("ResourceSlice"), self.of(CLAIM))

    def remove(self, kind, name):
        if self.truth.pop((kind, name), None):
            self.unheard.append((kind, name))

    def of(self, kind):
        return [each for (found, _), each in self.truth.items() if found == kind]

    def hear(self):
        core = self.core
        match self.unheard.popleft() if self.unheard else None:
            case dict() as manifest:
                self.take(core.add(manifest))
            case (kind, name):
                self.take(core.delete(kind, name))
            case Prepared() | BindFailed() as outcome:
                self.take(core.apply(outcome))

    def take(self, actions):
        self.unwritten += [each for each in actions if isinstance(each, Bind | Prepare)]

    def decide(self):
        if decision := self.core.step():
            self.take(decision.actions)
        return decision

    def carry_out(self, may_fail=True):
        if not self.unwritten:
            return
        action = self.unwritten.pop(self.dice.randrange(len(self.unwritten)))
        self.write_action(action, may_fail and self.dice.random() < 0.15)

    def write_action(self, action, fails):
        pod = self.truth.get(("Pod", action.pod.name))
        if isinstance(action, Prepare):
            attempted = action.steps[: self.dice.randrange(len(action.steps))] if fails else action.steps
            done = all(self.write_step(action.pod, step) for step in attempted)
            self.unheard.append(Prepared(action, "refused" if fails or not done else ""))
        elif fails:
            self.unheard.append(BindFailed(action.pod.uid, "denied"))
        elif pod:
            for name in action.pod.shape.claims.devices:
                assert action.pod.uid in [
                    each["uid"] for each in self.truth[CLAIM, name.name]["status"]["reservedFor"]
                ]
                assert not self.unready(self.truth[CLAIM, name.name])
            assert all(
                self.truth[PVC, name.name]["spec"].get("volumeName")
                for name in action.pod.shape.claims.volumes
            )
            pod["spec"]["nodeName"] = action.node
            self.bindings += 1
            self.write(pod)

    def write_step(self, pod, step):
        consumer = {"resource": "pods", "name": pod.name, "uid": pod.uid}
        match step:
            case steps.BindVolume(volume, claim):
                stored = self.truth[PV, volume.key]
                assert (
                    stored["spec"].setdefault(
                        "claimRef", {"namespace": "default", "name": claim.metadata.name}
                    )["name"]
                    == claim.metadata.name
                )
            case steps.SelectNode(claim, node):
                stored = self.truth[PVC, claim.metadata.name]
                if stored["metadata"].setdefault("annotations", {}).setdefault(c.SELECTED_NODE, node) != node:
                    return False
            case steps.ReserveClaim(claim, _, allocation, allocates):
                stored = self.truth[CLAIM, claim.metadata.name]
                status = stored.setdefault("status", {})
                if status.get("allocation", c.plain(allocation) if allocates else None) != c.plain(
                    allocation
                ):
                    return False
                status |= {
                    "allocation": c.plain(allocation),
                    "reservedFor": [*status.get("reservedFor", []), consumer],
                }
            case steps.CreateClaim(_, _, allocation):
                stored = c.device_claim(self.dice.name("made")) | {
                    "status": {"allocation": c.plain(allocation), "reservedFor": [consumer]}
                }
                stored["metadata"] |= c.made_for(pod.uid)
            case steps.ReleaseClaim(claim, deallocates):
                stored = self.release(self.truth[CLAIM, claim.metadata.name], pod.uid, deallocates)
            case steps.DeleteClaim(claim):
                self.remove(CLAIM, claim.metadata.name)
                return True
            case _:
                return True
        self.write(stored)
        return True

    def unready(self, claim):
        said = [e["type"] for each in claim.get("status", {}).get("devices", ()) for e in each["conditions"]]
        return [] if "Attached" in said else [e for e in c.results_of(claim) if "bindingConditions" in e]

    def release(self, claim, uid, deallocates=True):
        status = claim.get("status", {})
        status["reservedFor"] = [each for each in status.get("reservedFor", []) if each["uid"] != uid]
        return claim | {"status": status if status["reservedFor"] or not deallocates else {}}

    def run_volume_controller(self, may_fail=True):
        """Returns whether it had anything to do."""
        promised = {
            each["spec"]["claimRef"]["name"]: each["metadata"]["name"]
            for each in self.of(PV)
            if "claimRef" in each["spec"]
        }
        for claim in self.of(PVC):
            name, notes = claim["metadata"]["name"], claim["metadata"].setdefault("annotations", {})
            if "volumeName" in claim["spec"] or not (name in promised or c.SELECTED_NODE in notes):
                continue
            if name not in promised and may_fail and self.dice.random() < 0.3:
                del notes[c.SELECTED_NODE]
            else:
                if name not in promised:
                    self.write(
                        c.volume(
                            f"for-{name}",
                            "",
                            where=(o.HOST, "In", notes[c.SELECTED_NODE]),
                            claimRef={"namespace": "default", "name": name},
                        )
                    )
                claim["spec"]["volumeName"], notes["pv.kubernetes.io/bind-completed"] = (
                    promised.get(name, f"for-{name}"),
                    "yes",
                )
            self.write(claim)
            return True
        return False

    def delete_pod(self, name=None):
        if pods := self.of("Pod"):
            name = name or self.dice.choice(pods)["metadata"]["name"]
            self.remove("Pod", name)
            for claim in self.of(CLAIM):
                if any(each["uid"] == name for each in claim.get("status", {}).get("reservedFor", [])):
                    self.write(self.release(claim, name))

    def change_supply(self):
        dice, node = self.dice, self.dice.choice(NODES)
        changes = [
            dice.volume(),
            dice.node(node),
            dice.resource_slice(node),
            c.csi_node(node, dice.randint(1, 5)),
            c.capacity(node, "pooled", "9Gi"),
        ]
        self.write(dice.choice(changes))

    def play(self):
        moves = [
            lambda: self.write(*self.dice.pod()),
            self.delete_pod,
            self.change_supply,
            self.run_volume_controller,
            self.carry_out,
            self.decide,
            self.hear,
        ]
        self.dice.choices(moves, [3, 1.5, 1, 2, 6, 8, 22])[0]()
        self.core.now += self.dice.random() / 10

    def settle(self):
        for _ in range(5000):
            self.hear()
            self.carry_out(may_fail=False)
            if not (
                self.decide() or self.run_volume_controller(may_fail=False) or self.unheard or self.unwritten
            ):
                return
        raise AssertionError("the core does not come to rest")


class SharingHistory(ClaimHistory):
    """Also gangs, drivers that are slow or fail, taints that come and go, and failover."""

    def __init__(self, dice, make_core):
        self.make_core = make_core
        super().__init__(dice, make_core())
        for each in self.of("ResourceSlice"):
            for device in each["spec"].get("devices", [])[::3]:
                device |= c.ATTACHED
            self.write(each)

    def add_gang(self):
        name, claims = self.dice.name("g"), [self.dice.device_claim() for _ in range(2)]
        uses = [[{"name": "c", "resourceClaimName": each["metadata"]["name"]}] for each in claims]
        members = [o.member(name, self.dice.name("p"), "10m", resourceClaims=each) for each in uses]
        self.write(*claims, o.pod_group(name, 2), *members)

    def run_driver(self, may_fail=True):
        """Returns whether it had anything to do."""
        for claim in self.of(CLAIM):
            if (results := self.unready(claim)) and "devices" not in claim["status"]:
                condition = "Broken" if may_fail and self.dice.random() < 0.25 else "Attached"
                claim["status"]["devices"] = c.device_statuses(results, condition)
                self.write(claim)
                return True
        return False

    def change_supply(self):
        """Nothing shrinks, so that whatever is overdrawn is the scheduler's fault."""
        dice = self.dice
        published = dice.choice([each for each in self.of("ResourceSlice") if "devices" in each["spec"]])
        dice.choice(published["spec"]["devices"])["taints"] = dice.choice([[], [], [o.taint("ecc")]])
        self.write(published, dice.choice([dice.rule(), dice.node(dice.choice(NODES))]))

    def fail_over(self):
        """Some of the old leader's writes arrive, whole or in part, before the new one lists."""
        for action in self.unwritten:
            self.write_action(action, self.dice.random() < 0.5)
        now, self.core = self.core.now, self.make_core()
        self.core.now, self.unwritten = now, []
        self.unheard.clear()
        self.core.add(*self.dice.sample(list(self.truth.values()), len(self.truth)))

    def play(self):
        moves = [super().play, self.add_gang, self.run_driver, self.delete_pod, self.fail_over]
        self.dice.choices(moves, [100, 1, 4, 2, 0.3])[0]()

    def settle(self):
        super().settle()
        while self.run_driver(may_fail=False):
            super().settle()
        if self.core.gangs.placeholders.all:
            # The devices that are kept for a gang's lost member show in no object, and are let go in time.
            self.core.now += 3600
            self.settle()
