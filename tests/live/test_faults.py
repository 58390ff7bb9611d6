import asyncio
import signal

import pytest

from berth.engine.changes import Listed
from berth.live.client import watches
from berth.live.client.kubeconfig import find_target
from berth.live.client.requests import Client, RateLimit
from berth.model.kinds import PODS
from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, eventually, shipped


@pytest.fixture
def start(api, proxy):
    return lambda *flags: api.berth(*flags, kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url))


def on_bindings(*fates):
    """Meddles with the first bindings, one fate each."""
    remaining = list(fates)
    return lambda method, path: remaining.pop(0) if path.endswith("/binding") and remaining else None


def test_decides_nothing_until_every_first_list_is_in(api, proxy, start):
    api.create(o.node("n"), o.pod("p"))
    proxy.meddle = lambda method, path: 403 if "poddisruptionbudgets" in path else None
    berth = start()
    eventually(lambda: sum("poddisruptionbudgets" in path for _, path in proxy.requests) > 3)
    assert (berth.get("/readyz")[0], berth.get("/livez")[0]) == (500, 200)
    assert api.bound() == {}
    proxy.meddle = lambda method, path: None
    eventually(api.bound)


@pytest.mark.parametrize("expired", [False, True], ids=["broken", "expired"])
def test_what_a_watch_missed_is_found_by_listing_again(api, proxy, start, expired):
    api.create(o.node("n", "1"), old := o.pod("same-name", nodeName="n"))
    berth = start().ready()
    eventually(lambda: sum("/pods?watch" in path for _, path in proxy.requests))
    proxy.muted = True
    api.delete(old)
    api.create(o.pod("same-name"))
    berth.process.send_signal(signal.SIGUSR2)
    eventually(lambda: berth.logged("Cache mismatch"))
    proxy.meddle = lambda method, path: 410 if expired and "watch=" in path else None
    proxy.muted = False
    proxy.cut_watches()
    eventually(lambda: api.bound() == {"same-name": "n"})


@pytest.mark.parametrize("fate", ["lose", 429, 500, 504])
def test_a_binding_of_unknown_outcome_keeps_its_room(api, proxy, start, fate):
    api.create(o.node("n", "1"), o.pod("first"), o.pod("second"))
    proxy.meddle = on_bindings(fate, fate)
    start()
    assert [event["reason"] for event in eventually(lambda: api.events("first"))] == ["Scheduled"]
    eventually(lambda: api.condition("second"))
    assert api.bound() == {"first": "n"}


def test_a_pod_replaced_during_its_binding_is_decided_afresh(api, proxy, start):
    api.create(o.node("n"), first := o.pod("p"))
    proxy.meddle = on_bindings(1.5)
    berth = start()
    eventually(lambda: any(path.endswith("/binding") for _, path in proxy.requests))
    api.delete(first)
    api.create(o.pod("p", "9"))
    eventually(lambda: api.condition("p"))
    berth.process.terminate()
    assert berth.process.wait(30) == 0
    assert api.bound() == {}


def test_a_slow_status_write_cannot_land_after_the_binding(api, proxy, start):
    api.create(o.pod("p"))
    proxy.meddle = lambda method, path: 1.0 if path.endswith("/status") else None
    berth = start()
    eventually(lambda: any(path.endswith("/status") for _, path in proxy.requests))
    api.create(o.node("n"))
    eventually(api.bound)
    berth.process.terminate()
    berth.process.wait(30)
    assert api.condition("p")["status"] == "True"


def test_sigterm_finishes_the_writes_in_flight(api, proxy, start):
    api.create(o.node("n"), o.pod("p"))
    proxy.meddle = on_bindings(1.0)
    berth = start()
    eventually(lambda: any(path.endswith("/binding") for _, path in proxy.requests))
    berth.process.terminate()
    assert berth.process.wait(30) == 0
    assert api.bound() == {"p": "n"}
    assert len(api.events("p")) == 1


def test_outlasts_an_api_server_that_starts_late_and_restarts(api):
    api.create(o.node("n"), o.pod("first"))

    def start_early():
        berth = api.berth()
        eventually(lambda: berth.logged("Cannot follow the API server"))

    api.restart(start_early)
    eventually(api.bound)
    api.restart()
    api.create(o.pod("second"))
    eventually(lambda: len(api.bound()) == 2)


def test_a_refused_binding_counts_as_an_error_and_is_logged(api, proxy, start):
    api.create(o.node("n"), o.pod("p"))
    proxy.meddle = on_bindings(403)
    berth = start("--authorization-always-allow-paths=*")
    counted = 'scheduler_schedule_attempts_total{{profile="default-scheduler",result="{}"}} 1.0'.format
    eventually(lambda: counted("scheduled") in berth.get("/metrics")[1] and api.bound())
    assert counted("error") in berth.get("/metrics")[1]
    assert berth.logged("Binding failed")


def test_if_the_loop_dies_the_process_exits(api):
    berth = api.berth_whose_step_is("raise RuntimeError('broken')", "--leader-elect=false")
    # Its traceback is expected.
    api.schedulers.remove(berth)
    assert (berth.process.wait(30), berth.logged("RuntimeError: broken")) == (1, True)


def test_a_watch_that_hangs_in_silence_is_given_up_for_a_list(api, proxy, monkeypatch):
    monkeypatch.setattr(watches, "_WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watches, "_WATCH_GRACE", 0)
    proxy.meddle = lambda method, path: 600.0 if "watch=" in path else None

    async def follow():
        changes = asyncio.Queue()
        async with Client(find_target(str(api.plane.kubeconfig(server=proxy.url))), RateLimit()) as client:
            following = asyncio.create_task(watches.Watcher(client, PODS).follow(changes.put_nowait))
            seen = [await asyncio.wait_for(changes.get(), 30) for _ in range(2)]
            following.cancel()
        return seen

    assert [type(each) for each in asyncio.run(follow())] == [Listed, Listed]


def test_a_pod_is_bound_while_a_large_gangs_evictions_hang(api, proxy, start):
    size = 300
    nodes = [o.node(f"n{index}", "100", labels={"pool": "gang"}) for index in range(size // 100)]
    victims = [o.pod(f"low{index}", nodeName=f"n{index // 100}") for index in range(size)]
    gang = o.gang("g", len(nodes), "100", priorityClassName="high", nodeSelector={"pool": "gang"})
    api.create(*shipped("podgroup-crd.yaml"), *shipped("gang-rights.yaml"), o.priority_class("high", 9))
    api.create_many([*nodes, o.node("other"), *victims, *gang])
    proxy.meddle = lambda method, path: 600.0 if "/pods/low" in path else None
    start()
    eventually(lambda: any("/pods/low" in path for _, path in proxy.requests))
    api.create(o.pod("ordinary"))
    eventually(lambda: api.condition("ordinary").get("status") == "True")
    assert len(api.bound()) == size + 1
