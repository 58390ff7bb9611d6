"""One seed: two replicas behind a proxy that spoils requests, as the shipped ServiceAccount."""

import contextlib
import json
import time
from collections import Counter
from random import Random

from berth.sandbox.binaries import release
from berth.sandbox.plane import ControlPlane
from tests.chaos import workload
from tests.chaos.rule import Picture, name_of, unready
from tests.support import claims as c
from tests.support import objects as o
from tests.support.live import Api, RefusedError, address, eventually, shipped
from tests.support.proxy import Proxy

ELECTION = [
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=3500ms",
    "--leader-elect-retry-period=500ms",
    "--leader-elect-resource-name=berth",
]
_FATES = {409: "409", 429: "429", 500: "5xx", 503: "5xx", "lose": "lost reply", 0.4: "slow"}
# Longer than room is held for a moved pod's replacement that never comes.
_QUIET_SECONDS = 240
_FIGURES = {
    "(pods bound)": "Successfully bound",
    "(pods preempted)": "Preempted pod",
    "(pods moved)": "Moved pod",
    "(pods told of a reservation)": "reserved for",
    "(histories restored)": "Restored the history",
}


class Chaos:
    def __init__(self, api, proxy, seed, strict):
        self.api, self.proxy, self.dice = api, proxy, Random(seed)
        self._strict, self._coming = strict, workload.jobs(self.dice)
        self._flags = ["--volcano-status", "--reserve-after=2s", *([] if seed % 2 else ["--preset=gpu"])]
        self._is_quiet, self._past_use, self._failovers = False, {}, []
        self.faults = Counter()
        self._request_dice, self._driver_dice = Random(-seed), Random(f"driver {seed}")
        self._jobs, self._made, self._replicas = [], 0, []
        self._token_file = api.plane.folder / "token"
        self._forbidden_until = self._muted_until = 0

    def run(self, rounds):
        api = self.api
        api.create(*shipped("berth.yaml"), *workload.cluster(), *workload.extras())
        eventually(lambda: not api.refusal("GET", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"))
        api.controllers(*workload.CONTROLLERS)
        self._token_file.write_text(api.token("kube-system", "berth"))
        (api.plane.folder / "queues").write_text(json.dumps(workload.QUEUES))
        self._forbidden_until, self.proxy.meddle = time.monotonic() + 3, self._meddle
        self._keep_two_replicas()
        eventually(self._leader, 60)
        # Every kind of upset comes at least once, at a seeded moment.
        upsets = [self._kill_leader, self._restart_api_server, self._rotate_token, self._mute, self._cut]
        upsets += self.dice.choices([*upsets[:2], self._mute, self._cut, self._rival], k=rounds // 15)
        plan = dict(
            zip(self.dice.sample(range(rounds), len(upsets) + 1), [*upsets, self._rival], strict=True)
        )
        for index in range(rounds):
            self._churn()
            plan.get(index, lambda: None)()
            self._watch_over(0.15)
        self.proxy.meddle = lambda method, path: None
        self._is_quiet, deadline = True, time.monotonic() + _QUIET_SECONDS
        picture = self._come_to_rest(deadline)
        if self._strict:
            events = api.call("GET", "/apis/events.k8s.io/v1/events")["items"]
            assert not (vain := list(picture.evicted_in_vain(events, self._failovers))), vain
        while fitting := [each for each in picture.units() if picture.fits(each)]:
            said = {each.name: each.waiting[0]["status"] for each in fitting}
            assert time.monotonic() < deadline, f"these fit, but wait: {said}"
            self._withdraw_those_that_room_is_kept_for(picture)
            picture = self._come_to_rest(deadline)
        logs = [each.log.read_text() for each in api.schedulers]
        for log in logs:
            assert "Traceback" not in log, log[log.index("Traceback") :][:3000]
        self.faults += {figure: sum(log.count(text) for log in logs) for figure, text in _FIGURES.items()}

    def _come_to_rest(self, deadline):
        calm, before = 0, None
        while calm < 5:
            picture = self._watch_over(0.5)
            loose_ends, placed = list(picture.loose_ends()), {pod["metadata"]["uid"] for pod in picture.bound}
            calm, before = 0 if loose_ends or placed != before else calm + 1, placed
            assert time.monotonic() < deadline, loose_ends or "pods keep being bound or evicted"
        return picture

    def _withdraw_those_that_room_is_kept_for(self, picture):
        """A unit that does not fit may have room or quota reserved. Its going excuses nobody else.

        First go those that run nothing, since freed room would also wake a pod that was forgotten.
        """
        stuck = [e for e in picture.units() if not picture.fits(e) and not e.name.startswith("web-")]
        for unit in [each for each in stuck if not each.running] or stuck:
            for pod in (*unit.waiting, *unit.running):
                self.api.delete(o.pod(name_of(pod)))

    def _watch_over(self, seconds):
        time.sleep(seconds)
        if self.proxy.muted and time.monotonic() > self._muted_until:
            self.proxy.muted = False
            self.proxy.cut_watches()
        self._keep_two_replicas()
        picture = Picture(self.api)
        assert not (harms := list(picture.harms())), harms
        for queue, used in (picture.past_use or {}).items() if self._strict else ():
            assert used >= self._past_use.get(queue, 0), f"the history of {queue} has lost some of its past"
        self._past_use = picture.past_use or {}
        self._play_kubelet(picture)
        self._play_driver(picture)
        self._play_garbage_collector(picture)
        self._play_volcanos_controller(picture)
        return picture

    def _play_kubelet(self, picture):
        """An API server that stops in the middle of a deletion leaves the pod terminating."""
        for metadata in [pod["metadata"] for pod in picture.bound if "deletionTimestamp" in pod["metadata"]]:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self.api.refusal("DELETE", address(o.pod(metadata["name"])), options)

    def _play_driver(self, picture):
        for claim in picture.claims.values():
            if (results := unready(claim)) and not claim["status"].get("devices"):
                breaks = not self._is_quiet and self._driver_dice.random() < 0.3
                statuses = c.device_statuses(results, "Broken" if breaks else "Attached")
                version = {"resourceVersion": claim["metadata"]["resourceVersion"]}
                patch = {"metadata": version, "status": {"devices": statuses}}
                if not self.api.refusal("PATCH", f"{address(claim)}/status", patch):
                    self.faults["failed device" if breaks else "(devices attached)"] += 1

    def _play_volcanos_controller(self, picture):
        admitted = {
            name_of(e) for e in picture.volcano_groups if e.get("status", {}).get("phase") == "Inqueue"
        }
        for job in self._jobs:
            if len(job) == 1 and name_of(job[0]) in admitted:
                job += workload.volcano_pods(job[0])
                self.api.create(*job[1:])
                self.faults["(Volcano groups admitted)"] += 1

    def _meddle(self, method, path):
        dice = self._request_dice
        if time.monotonic() < self._forbidden_until:
            fault, fate = "403 before RBAC", 403
        elif "watch=" in path and dice.random() < 0.05:
            fault, fate = "expired watch", 410
        elif path.endswith("/binding") and dice.random() < 0.08:
            self._replace(path.split("/")[-2])
            fault, fate = "pod deleted or replaced while binding", None
        elif dice.random() < (0.03 if "/leases" in path or method == "GET" else 0.2):
            fate = dice.choice([each for each in _FATES if each != 409 or method != "GET"])
            fault = _FATES[fate]
        else:
            return None
        self.faults[fault] += 1
        return fate

    def _replace(self, name):
        api = Api(self.api.plane)
        with contextlib.suppress(RefusedError, OSError):
            pod = next(
                (each for job in self._jobs for each in job[::-1] if each["metadata"]["name"] == name), None
            )
            api.delete(o.pod(name))
            if pod and pod["kind"] == "Pod" and self._request_dice.random() < 0.7:
                api.create(pod)

    def _churn(self):
        if len(self._jobs) > self.dice.randint(12, 30):
            for each in self._jobs.pop(self.dice.randrange(len(self._jobs))):
                if each["kind"] == "Pod":
                    self.api.delete(each)
        else:
            self._jobs.append(next(self._coming))
            self.api.create(*self._jobs[-1])

    def _play_garbage_collector(self, picture):
        owners = {pod["metadata"]["uid"] for pod in picture.pods}
        for claim in picture.claims.values():
            owner = claim["metadata"]["ownerReferences"][0]
            if owner["uid"] not in owners and "deletionTimestamp" not in claim["metadata"]:
                # The pod may be newer than the picture.
                pod = self.api.find(address(o.pod(owner["name"])))
                if not pod or pod["metadata"]["uid"] != owner["uid"]:
                    self.api.delete(claim)

    def _keep_two_replicas(self):
        for replica in [each for each in self._replicas if each.process.poll() is not None]:
            assert replica.process.returncode == -9 or replica.logged("Leaderelection lost"), (
                replica.log.read_text()
            )
            self.faults["(leases lost)"] += replica.process.returncode == 1
            self._replicas.remove(replica)
            self._failovers.append(time.time())
        while len(self._replicas) < 2:
            kubeconfig = self.api.plane.kubeconfig(server=self.proxy.url, token_file=self._token_file)
            queues = f"--queues={self.api.plane.folder / 'queues'}"
            self._replicas.append(
                self.api.berth(*ELECTION, queues, "-v=2", *self._flags, kubeconfig=kubeconfig)
            )

    def _leader(self):
        self._keep_two_replicas()
        return next((each for each in self._replicas if each.logged('"Scheduling"')), None)

    def _kill_leader(self):
        self.faults["kill -9 of the leader"] += 1
        leader = eventually(self._leader, 60)
        # With work in flight.
        for _ in range(3):
            self._churn()
        leader.kill()
        eventually(lambda: self._watch_over(0.1) and self._leader(), 60)

    def _restart_api_server(self):
        self.faults["API server restart"] += 1
        self.api.restart()
        eventually(lambda: self._watch_over(0.1) and self._leader(), 60)

    def _rotate_token(self):
        self.faults["token rotation"] += 1
        old, fresh = self._token_file.read_text(), self._token_file.with_suffix(".new")
        fresh.write_text(self.api.token("kube-system", "berth"))
        fresh.replace(self._token_file)
        self.proxy.revoked.add(f"Bearer {old}")

    def _mute(self):
        self.faults["silent watches"] += 1
        self.proxy.muted, self._muted_until = True, time.monotonic() + 3

    def _cut(self):
        self.faults["broken watches"] += 1
        self.proxy.cut_watches()

    def _rival(self):
        """Another scheduler shares a node, and takes a pod that Berth may be binding."""
        self.faults["rival bindings"] += 2
        self._made += 1
        self.api.create(o.pod(f"rival{self._made}", None, nodeName=self.dice.choice(workload.NODES)))
        self.api.create(pod := o.pod(f"contested{self._made}", labels={"queue": "a"}))
        binding = {"metadata": pod["metadata"], "target": {"name": workload.OVERFLOW}}
        self.api.refusal("POST", f"{address(pod)}/binding", binding)


def run_seed(seed, rounds, strict=False):
    """Raises AssertionError if the rule is broken. Returns how many faults of each kind there were.

    A `strict` run also judges evictions and the history, which a race could on a rare day put in the wrong.
    """
    with ControlPlane(flags=release().device_flags) as plane, Proxy(plane) as proxy:
        api = Api(plane)
        with api.children:
            chaos = Chaos(api, proxy, seed, strict)
            try:
                chaos.run(rounds)
            except AssertionError:
                for scheduler in api.schedulers[-3:]:
                    print(scheduler.log.read_text()[-6000:])
                raise
            return chaos.faults
