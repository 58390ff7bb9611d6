"""Following the server's release. Only 1.34 can be installed, so a proxy speaks for the others."""

import asyncio
import json
from dataclasses import replace

import pytest
import uvloop
from aiohttp import web

from berth.cli.main import main
from berth.engine.changes import Listed
from berth.live.client import watches
from berth.live.client.discovery import minor_in
from berth.live.client.kubeconfig import find_target
from berth.live.client.requests import Client, RateLimit
from berth.model.base import ApiObject
from berth.model.kinds import Kind
from tests.support import claims as c
from tests.support import objects as o
from tests.support.live import address, eventually


@pytest.mark.parametrize(
    ("reply", "minor"),
    [
        ({"minor": "35+", "gitVersion": "v1.35.2-eks-1"}, 35),
        ({"minor": "36", "emulationMinor": "35", "gitVersion": "v1.36.0"}, 35),
        ({"minor": "36+", "gitVersion": "v0.0.0-master"}, 36),
        ({}, None),
    ],
)
def test_the_release_is_read_from_any_providers_version(reply, minor):
    assert minor_in(json.dumps(reply).encode()) == minor


def pretend(proxy, minor):
    proxy.meddle = lambda _, path: (
        web.json_response({"gitVersion": f"v1.{minor}.0"}) if path == "/version" else None
    )


def test_an_upgrade_is_noticed_and_running_pods_are_counted_anew(api, proxy, capsys):
    # Two containers trade sizes, which takes 6 cpus of the node until 1.37, and 4 from then on.
    containers = [o.container("a", {"cpu": "1"}), o.container("b", {"cpu": "3"})]
    resizing = o.pod("resizing", containers=containers, nodeName="n")
    api.create(o.node("n", "6"), resizing, o.pod("p", "2"))
    statuses = [
        {"name": name, "image": "app:1", "resources": {"requests": {"cpu": cpu}}}
        for name, cpu in (("a", "3"), ("b", "1"))
    ]
    api.call("PATCH", f"{address(resizing)}/status", {"status": {"containerStatuses": statuses}})
    kubeconfig = api.plane.kubeconfig(server=proxy.url)

    def simulated(*flags):
        assert main(["simulate", "--from-cluster", "-o", "json", f"--kubeconfig={kubeconfig}", *flags]) == 0
        return {each["name"]: each["node"] for each in json.loads(capsys.readouterr().out)["pods"]}["p"]

    pretend(proxy, 37)
    assert (simulated(), simulated("--emulated-version=1.36")) == ("n", None)
    pretend(proxy, 36)
    berth = api.berth(kubeconfig=kubeconfig)
    eventually(lambda: "Insufficient cpu" in api.condition("p").get("message", ""))
    assert not berth.logged("not supported")
    pretend(proxy, 38)
    eventually(lambda: "p" in api.bound())
    assert berth.logged("Kubernetes 1.38 is newer than any that Berth supports; it decides as 1.37")


def test_a_server_that_hides_its_version_is_served_all_the_same(api, proxy):
    proxy.meddle = lambda _, path: 403 if path == "/version" else None
    api.create(o.node("n"), o.pod("p"))
    berth = api.berth(kubeconfig=api.plane.kubeconfig(server=proxy.url))
    eventually(api.bound)
    assert berth.logged("Cannot read the server's version")


def test_a_pod_that_waits_for_its_volume_shows_its_node_until_it_is_preempted(api):
    waiting = c.mounting("p", "data", cpu="3")
    api.create(
        o.priority_class("urgent", 9), o.node("n"), c.storage_class("s"), c.volume_claim("data", "s"), waiting
    )
    api.berth("--emulated-version=1.36")
    eventually(lambda: api.get(waiting)["status"].get("nominatedNodeName") == "n")
    api.create(o.pod("urgent", "3", priorityClassName="urgent"))
    eventually(lambda: api.bound() == {"urgent": "n"})
    eventually(lambda: "nominatedNodeName" not in api.get(waiting)["status"])
    assert "deletionTimestamp" not in api.get(waiting)["metadata"]


def test_a_kind_is_followed_in_the_best_version_that_is_served_as_versions_come_and_go(api, monkeypatch):
    monkeypatch.setattr(watches, "POLL_SECONDS", 0.1)
    kind = Kind(
        ApiObject, "example.com/v2", "widgets", False, optional=True, other_versions=("example.com/v1",)
    )
    spec = {"group": "example.com", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"}}

    def serving(version):
        schema = {"openAPIV3Schema": {"type": "object"}}
        versions = [
            {"name": e, "served": e == version, "storage": e == "v1", "schema": schema} for e in ("v1", "v2")
        ]
        return o.manifest(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "widgets.example.com",
            spec=spec | {"versions": versions},
        )

    def change_and_wait(watcher, changes):
        def listed_in(version):
            return any(
                isinstance(each, Listed) and not each.unreadable for each in changes
            ) and watcher.served == replace(kind, api_version=f"example.com/{version}")

        def absent():
            return (
                changes
                and getattr(changes[-1], "unreadable", "")
                == "the cluster does not serve widgets in example.com"
            )

        eventually(absent)
        api.create(serving("v1"))
        eventually(lambda: listed_in("v1"))
        api.call("PATCH", address(serving("v2")), serving("v2"))
        eventually(lambda: listed_in("v2"), 90)
        api.delete(serving("v2"))
        eventually(absent, 90)

    async def follow():
        async with Client(find_target(str(api.plane.kubeconfig())), RateLimit()) as client:
            watcher, changes = watches.Watcher(client, kind), []
            following = asyncio.create_task(watcher.follow(changes.append))
            await asyncio.to_thread(change_and_wait, watcher, changes)
            following.cancel()

    monkeypatch.setattr(watches, "_WATCH_SECONDS", (1, 1))
    uvloop.run(follow())
