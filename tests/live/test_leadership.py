import asyncio
import signal
import time
from collections import Counter

import pytest

from berth.engine.changes import Listed, Updated
from berth.live.client.kubeconfig import find_target
from berth.live.client.requests import Client, RateLimit
from berth.live.client.watches import Watcher
from berth.model.kinds import PODS
from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, address, eventually

LEASE = o.manifest("coordination.k8s.io/v1", "Lease", "kube-scheduler", "kube-system")
QUICK = [
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
]
LEADS = "Successfully acquired lease"


@pytest.fixture(autouse=True)
def no_lease(api):
    api.delete(LEASE)


def holder(api):
    return "" if api.refusal("GET", address(LEASE)) else api.get(LEASE)["spec"].get("holderIdentity", "")


def leading(scheduler):
    eventually(lambda: scheduler.logged(LEADS))
    return scheduler


def test_the_lease_passes_from_kube_scheduler_to_berth_and_back_under_load(api):
    created = 0

    def load(until):
        nonlocal created
        while not until():
            api.create(*[o.pod(f"p{created + index}", "10m") for index in range(5)])
            created += 5
            assert created < 3000
            time.sleep(0.1)

    def kube():
        connection = {"kubeconfig": str(api.plane.kubeconfig(SCHEDULER_USER)), "qps": 5000, "burst": 5000}
        return api.kube_scheduler(*QUICK, clientConnection=connection, leaderElection={"leaderElect": True})

    api.create(*[o.node(f"n{index}", "1") for index in range(30)])
    first = kube()
    load(lambda: len(api.bound()) > 20)
    berth = api.berth(*QUICK, "-v=2").ready()
    assert berth.logged("Standing by")
    first.process.terminate()
    load(lambda: berth.log.read_text().count("Successfully bound") > 20)
    second, ours = kube(), holder(api)
    load(lambda: second.logged("ttempting to acquire"))
    berth.process.terminate()
    load(lambda: holder(api) not in ("", ours))
    assert berth.process.wait(30) == 0
    eventually(lambda: len(api.bound()) == created)
    assert max(Counter(api.bound().values()).values()) <= 100
    assert api.get(LEASE)["spec"]["leaseTransitions"] == 2


def test_sigterm_releases_the_lease_at_once_and_keeps_what_others_put_on_it(api):
    berth = leading(api.berth("--leader-elect"))
    api.call("PATCH", address(LEASE), {"metadata": {"labels": {"kept": "yes"}}})
    berth.process.terminate()
    assert (berth.process.wait(30), holder(api)) == (0, "")
    assert api.get(LEASE)["metadata"]["labels"] == {"kept": "yes"}


def test_a_standby_with_silent_watches_reads_afresh_before_it_decides(api, proxy):
    api.create(o.node("n", "1"))
    leader = leading(api.berth(*QUICK))
    api.create(o.pod("rival", "1", nodeSelector={"open": "yes"}))
    flag = "--authorization-always-allow-paths=*"
    standby = api.berth(*QUICK, flag, kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url)).ready()
    assert 'leader_election_master_status{name="kube-scheduler"} 0.0' in standby.get("/metrics")[1]
    assert standby.get("/metrics/resources") == (200, "")
    leader.process.send_signal(signal.SIGSTOP)
    api.call("PATCH", "/api/v1/nodes/n", {"metadata": {"labels": {"open": "yes"}}})
    proxy.muted = True
    api.create(o.pod("unseen", "1", nodeName="n"))
    eventually(lambda: "Insufficient cpu" in api.condition("rival").get("message", ""))
    api.delete(o.pod("unseen"))
    leader.process.send_signal(signal.SIGCONT)
    assert (leader.process.wait(30), api.bound()) == (1, {})


def test_a_leader_that_cannot_renew_stops_writing_and_exits_1(api, proxy):
    berth = leading(api.berth(*QUICK, kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url)))
    proxy.meddle = lambda _, path: 60.0 if "/leases" in path else None
    assert berth.process.wait(30) == 1
    assert berth.logged("Leaderelection lost")


def test_a_slow_api_server_does_not_cost_the_lease(api, proxy):
    berth = leading(api.berth(*QUICK, kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url)))
    proxy.meddle = lambda _, path: 0.9 if "/leases" in path else None
    renewals = set()
    eventually(lambda: renewals.add(api.get(LEASE)["spec"]["renewTime"]) or len(renewals) > 6)
    assert berth.process.poll() is None


def test_a_replica_that_cannot_read_the_cluster_does_not_stand_for_election(api, proxy):
    proxy.meddle = lambda _, path: 403 if "/statefulsets" in path else None
    berth = api.berth(*QUICK, kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url))
    eventually(lambda: berth.logged("times=4"))
    berth.process.terminate()
    assert (berth.process.wait(30), [path for _, path in proxy.requests if "/leases" in path]) == (0, [])


def test_a_backlog_of_statuses_does_not_keep_the_lease_from_a_successor(api, proxy):
    api.create(o.pod("p"))
    proxy.meddle = lambda _, path: 60.0 if path.endswith("/status") else None
    berth = api.berth(*QUICK, kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url))
    eventually(lambda: any(path.endswith("/status") for _, path in proxy.requests))
    berth.process.terminate()
    assert (berth.process.wait(15), holder(api)) == (0, "")


def test_a_pass_that_never_ends_does_not_delay_renewal(api):
    berth = api.berth_whose_step_is("while True: pass", *QUICK)
    eventually(lambda: berth.logged('"Scheduling"'))
    renewals = set()
    eventually(lambda: renewals.add(api.get(LEASE)["spec"]["renewTime"]) or len(renewals) > 10)
    assert berth.process.poll() is None


def test_a_backlog_of_writes_under_a_tight_client_limit_does_not_delay_renewal(api):
    api.create(o.node("n", "99"), *[o.pod(f"p{index}") for index in range(60)])
    berth = leading(api.berth(*QUICK, "--kube-api-qps=0.001", "--kube-api-burst=60"))
    renewals = set()
    eventually(lambda: renewals.add(api.get(LEASE)["spec"]["renewTime"]) or len(renewals) > 10)
    assert (berth.process.poll(), len(api.bound()) < 60) == (None, True)


def test_a_replica_that_may_not_take_its_lease_is_not_ready_and_says_why(api):
    berth = api.berth(*QUICK, "--scheduler-name=berth", "--leader-elect-resource-namespace=default")
    eventually(lambda: berth.logged("default/berth") and berth.logged("is forbidden"))
    assert "[-]leaderElection failed" in berth.get("/readyz")[1]


def test_with_delayed_caches_a_standby_watches_nothing(api, proxy, tmp_path):
    leader = leading(api.berth(*QUICK))
    (tmp_path / "config").write_text(str(o.configuration(delayCacheUntilActive=True)))
    kubeconfig = api.plane.kubeconfig(SCHEDULER_USER, proxy.url)
    api.berth(*QUICK, f"--config={tmp_path / 'config'}", kubeconfig=kubeconfig).ready()
    assert not [path for _, path in proxy.requests if "/pods" in path]
    leader.process.terminate()
    leader.process.wait()
    api.create(o.node("n"), o.pod("p"))
    eventually(api.bound)


def test_a_large_cache_catches_up_without_listing_again(api, proxy):
    async def catch_up():
        changes = []
        async with Client(find_target(str(api.plane.kubeconfig(server=proxy.url))), RateLimit()) as client:
            watcher = Watcher(client, PODS, cheap_to_list=0)
            following = asyncio.create_task(watcher.follow(changes.append))
            await watcher.listed.wait()
            proxy.muted = True
            # The node takes the store's version past every pod's.
            await asyncio.to_thread(api.create, o.pod("missed"), o.node("n"))
            await asyncio.sleep(0.2)
            proxy.muted = False
            await watcher.catch_up()
            following.cancel()
        return changes

    api.create(o.pod("known"))
    assert [type(each) for each in asyncio.run(catch_up())] == [Updated, Listed, Updated]
