import json

import pytest

from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, address, collection, eventually, shipped

CRD, RIGHTS = shipped("podgroup-crd.yaml"), shipped("gang-rights.yaml")
COSCHEDULING = {
    "schedulerName": "scheduler-plugins-scheduler",
    "plugins": {
        "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
        "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
    },
    **o.profile(Coscheduling={"permitWaitingTimeSeconds": 1, "podGroupBackoffSeconds": 3}),
}


@pytest.fixture
def gangs(api):
    api.create(*CRD, *RIGHTS)
    return api


def test_labelled_pods_wait_for_the_kind_and_the_rights_and_say_so(own_api):
    api = own_api()
    api.create(o.node("n"), *o.members("g", 2), o.pod("lone"))
    api.berth().ready()
    eventually(lambda: "does not serve podgroups" in api.condition("g-0").get("message", ""))
    assert (api.condition("g-0")["reason"], api.bound()) == ("WaitingForGang", {"lone": "n"})
    api.create(*CRD)
    eventually(lambda: "may not list and watch podgroups" in api.condition("g-0")["message"])
    api.create(*RIGHTS)
    eventually(lambda: not api.refusal("POST", collection(o.pod_group("g", 2)), o.pod_group("g", 2)))
    eventually(lambda: len(api.bound()) == 3)


def test_keeps_the_status_and_runs_a_replacement_after_a_restart(gangs):
    api, group, (first, second, replacement) = gangs, o.pod_group("g", 2), o.members("g", 3, "3")

    def status(**expected):
        eventually(lambda: expected.items() <= api.get(group).get("status", {}).items())

    def set_phase(pod, phase):
        api.call("PATCH", f"{address(pod)}/status", {"status": {"phase": phase}})

    api.create(o.node("a"), group, first)
    berth = api.berth()
    status(phase="Pending")
    api.create(second)
    status(phase="Scheduling")
    for name in ("g-0", "g-1"):
        eventually(lambda name=name: api.condition(name).get("reason") == "Unschedulable")
    api.create(o.node("b"))
    eventually(lambda: len(api.bound()) == 2)
    set_phase(first, "Running")
    set_phase(second, "Succeeded")
    status(phase="Running", running=1, succeeded=1)
    berth.kill()
    api.delete(first)
    api.create(replacement)
    api.berth()
    eventually(lambda: "g-2" in api.bound())
    set_phase(replacement, "Succeeded")
    status(phase="Finished", running=0, succeeded=2)


def test_takes_a_coscheduling_configuration_and_gives_up_on_a_denied_member(gangs, proxy, tmp_path):
    api, named = gangs, {"schedulerName": COSCHEDULING["schedulerName"]}
    (config := tmp_path / "config.json").write_text(json.dumps(o.configuration(profiles=[COSCHEDULING])))
    proxy.meddle = lambda _, path: 403 if path.endswith("/g-1/binding") else None
    api.create(o.node("n", "2"), *o.gang("g", 2, **named))
    berth = api.berth(f"--config={config}", kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url))
    eventually(api.bound)
    api.create(o.pod("rival", **named))
    eventually(lambda: set(api.bound()) == {"g-0", "rival"})
    assert any("injected" in each["note"] for each in api.events("g-1"))
    assert berth.logged("podGroupBackoffSeconds")


def test_pod_groups_are_not_forgotten_when_the_api_server_denies_them_for_a_moment(gangs, proxy):
    gangs.create(o.node("n"), o.pod_group("g", 2))
    berth = gangs.berth(kubeconfig=gangs.plane.kubeconfig(SCHEDULER_USER, proxy.url))
    eventually(lambda: any("podgroups?watch" in path for _, path in proxy.requests))
    proxy.meddle = lambda method, path: 403 if "podgroups" in path else None
    eventually(lambda: berth.logged('kind="PodGroup" err="injected"') or proxy.cut_watches(), every=0.5)
    gangs.create(*o.members("g", 2))
    eventually(lambda: len(gangs.bound()) == 2)
    assert not berth.logged("may not list and watch podgroups")


def test_a_gang_that_loses_a_member_keeps_its_room_and_says_that_it_is_broken(gangs):
    first, second, replacement = o.members("g", 3, extra={o.GPU: "4"})
    gangs.create(o.node("n", extra={o.GPU: "8"}), o.pod_group("g", 2), first, second)
    berth = gangs.berth("--lost-member-hold=1h", "--authorization-always-allow-paths=/metrics")
    eventually(lambda: len(gangs.bound()) == 2)
    eventually(lambda: gangs.get(o.pod_group("g", 2)).get("status"))
    gangs.call("PATCH", f"{address(first)}/status", {"status": {"phase": "Failed"}})
    (event,) = eventually(lambda: [each for each in gangs.events("g") if each["reason"] == "GangBroken"])
    assert event["note"].endswith("it needs 2 members and runs with 1; it holds 4 GPUs idle.")
    assert "berth_broken_gang_gpus 4.0" in berth.get("/metrics")[1]
    gangs.create(o.pod("notebook", extra={o.GPU: "4"}))
    eventually(lambda: "kept for missing members" in gangs.condition("notebook").get("message", ""))
    gangs.create(replacement)
    eventually(lambda: "g-2" in gangs.bound())
    eventually(lambda: "berth_broken_gangs 0.0" in berth.get("/metrics")[1])
