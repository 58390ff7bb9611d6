"""One seed: two replicas behind a proxy that spoils requests, as the shipped ServiceAccount."""

import contextlib
import json
import time
from collections import Counter
from random import Random

from berth.sandbox.plane import ControlPlane
from tests.chaos import workload
from tests.chaos.rule import Picture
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
_QUIET_SECONDS = 60


class Chaos:
    def __init__(self, api, proxy, seed):
        self.api, self.proxy, self.dice = api, proxy, Random(seed)
        self.faults = Counter()
        self._request_dice = Random(-seed)
        self._jobs, self._made, self._replicas = [], 0, []
        self._token_file = api.plane.folder / "token"
        self._forbidden_until = self._muted_until = 0

    def run(self, rounds):
        api = self.api
        api.create(*shipped("berth.yaml"), *workload.cluster())
        eventually(lambda: not api.refusal("GET", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"))
        api.controllers(*workload.CONTROLLERS)
        self._token_file.write_text(api.token("kube-system", "berth"))
        (api.plane.folder / "queues").write_text(json.dumps(workload.QUEUES))
        self._forbidden_until, self.proxy.meddle = time.monotonic() + 3, self._meddle
        self._keep_two_replicas()
        eventually(self._leader, 60)
        # Every kind of upset comes at least once, at a seeded moment.
        upsets = [self._kill_leader, self._restart_api_server, self._rotate_token, self._mute, self._cut]
        upsets += self.dice.choices([self._kill_leader, self._mute, self._cut, self._rival], k=rounds // 15)
        plan = dict(
            zip(self.dice.sample(range(rounds), len(upsets) + 1), [*upsets, self._rival], strict=True)
        )
        for index in range(rounds):
            self._churn()
            plan.get(index, lambda: None)()
            self._watch_over(0.15)
        self.proxy.meddle = lambda method, path: None
        deadline, calm = time.monotonic() + _QUIET_SECONDS, 0
        while calm < 5:
            omissions = list(self._watch_over(0.5).omissions())
            calm = 0 if omissions else calm + 1
            assert time.monotonic() < deadline, omissions
        for scheduler in api.schedulers:
            assert "Traceback" not in (log := scheduler.log.read_text()), log[-3000:]
        self.faults["(pods bound)"] = sum(
            each.log.read_text().count("Successfully bound") for each in api.schedulers
        )
        self.faults["(pods preempted)"] = sum(
            each.log.read_text().count("Preempted pod") for each in api.schedulers
        )

    def _watch_over(self, seconds):
        time.sleep(seconds)
        if self.proxy.muted and time.monotonic() > self._muted_until:
            self.proxy.muted = False
            self.proxy.cut_watches()
        self._keep_two_replicas()
        picture = Picture(self.api)
        assert not (harms := list(picture.harms())), harms
        return picture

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
            self._made += 1
            self._jobs.append(workload.job(self.dice, f"job{self._made}"))
            self.api.create(*self._jobs[-1])
        # There is no garbage collector, so this stands in for it.
        owners = (
            {pod["metadata"]["uid"] for pod in self.api.pods().values()}
            if (claims := self.api.claims())
            else ()
        )
        for claim in claims.values():
            if claim["metadata"]["ownerReferences"][0]["uid"] not in owners:
                self.api.delete(claim)

    def _keep_two_replicas(self):
        for replica in [each for each in self._replicas if each.process.poll() is not None]:
            assert replica.process.returncode == -9 or replica.logged("Leaderelection lost"), (
                replica.log.read_text()
            )
            self.faults["(leases lost)"] += replica.process.returncode == 1
            self._replicas.remove(replica)
        while len(self._replicas) < 2:
            kubeconfig = self.api.plane.kubeconfig(server=self.proxy.url, token_file=self._token_file)
            queues = f"--queues={self.api.plane.folder / 'queues'}"
            self._replicas.append(self.api.berth(*ELECTION, queues, "-v=2", kubeconfig=kubeconfig))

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


def run_seed(seed, rounds):
    """Raises AssertionError if the rule is broken. Returns how many faults of each kind there were."""
    with ControlPlane() as plane, Proxy(plane) as proxy:
        api = Api(plane)
        with api.children:
            chaos = Chaos(api, proxy, seed)
            try:
                chaos.run(rounds)
            except AssertionError:
                for scheduler in api.schedulers[-3:]:
                    print(scheduler.log.read_text()[-6000:])
                raise
            return chaos.faults
