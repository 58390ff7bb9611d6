"""Shared, partitioned, tainted and attached devices, on an API server with their feature gates on."""

import json
import re

import pytest

from berth.cli.main import main
from berth.model.features import Features
from berth.model.quantity import parse_quantity
from berth.sandbox.binaries import release
from berth.sandbox.plane import ControlPlane
from tests.support import claims as c
from tests.support import objects as o
from tests.support.claim_recount import overdrafts
from tests.support.core import Core, relative
from tests.support.generate_claims import SharingGenerator
from tests.support.live import SCHEDULER_USER, address, eventually, granted


@pytest.fixture(scope="module")
def plane():
    with ControlPlane([SCHEDULER_USER], release().device_flags) as started:
        yield started


def essence(results):
    amounts = [
        {k: parse_quantity(v) for k, v in each.get("consumedCapacity", {}).items()} for each in results
    ]
    return [(e["request"], e["pool"], e["device"], "shareID" in e) for e in results], amounts


def with_spares(cluster):
    """For a request's nth device, 1.34's kube-scheduler also checks the capacity of the slice's nth.

    So each slice begins with devices that have room for anything, and that no class selects.
    """
    for each in cluster:
        spec = each.get("spec", {})
        if each["kind"] == "DeviceClass":
            spec["selectors"] = c.selectors(f"has({c.attribute('kind')})") + spec["selectors"]
        elif each["kind"] == "ResourceSlice":
            fields = {"capacity": c.counters(memory="1Ti", compute=100)}
            fields |= {"allNodes": True} if spec.get("perDeviceNodeSelection") else {}
            spec["devices"][:0] = [c.device(f"spare{i}", fields=fields) for i in range(4)]
    return cluster


@pytest.mark.parametrize("seed", range(3))
def test_nodes_scores_and_devices_equal_kube_schedulers(api, seed):
    minor = release().minor
    dice, features = SharingGenerator(seed, minor), Features.of(minor)
    workload = [dice.pod() for _ in range(45)]
    cluster = with_spares(dice.cluster()) if minor == 34 else dice.cluster()
    stored = api.create(*cluster, *(each for *needed, _ in workload for each in needed))
    state = {(each["kind"], each["metadata"]["name"]): each for each in stored}
    theirs = api.kube_scheduler("--vmodule=schedule_one=10", release().device_flags[0]).ready()
    # Once it schedules, it has applied the rules to the slices.
    api.create(o.pod("first", "10m"))
    eventually(api.bound)
    state["Pod", "first"] = api.get(o.pod("first"))
    compared = refused = 0
    with theirs.log.open() as log:
        for *_, pod in workload:
            name, claim = pod["metadata"]["name"], pod["spec"]["resourceClaims"][0]["resourceClaimName"]
            core, (pod,) = Core(*state.values(), features=features), api.create(pod)
            condition = eventually(lambda name=name: api.condition(name))
            if condition["status"] == "False":
                api.delete(pod)
                core.add(pod)
                core.run()
                assert core.messages.get(name) == condition["message"], json.dumps(
                    state["ResourceClaim", claim]["spec"]
                )
                refused += 1
                continue
            placed = state["Pod", name] = api.get(pod)
            node = placed["spec"]["nodeName"]
            logged = re.findall(rf'final score for pod" .*/{name}" node="(\w+)" score=(\d+)', log.read())
            # A sole feasible node is not scored.
            scores = {each: int(score) for each, score in logged} or {node: 0}
            assert relative(core.scores(pod)) == relative(scores), json.dumps(
                state["ResourceClaim", claim]["spec"]
            )
            allocated = state["ResourceClaim", claim] = api.claims()[claim]
            core.add(pod | {"spec": pod["spec"] | {"nodeSelector": {o.HOST: node}}})
            ours = c.plain(core.preparations()[pod["metadata"]["name"]].steps[0].allocation.devices.results)
            # Before 1.36 kube-scheduler tries pools in any order.
            given = c.results_of(allocated)
            if features.ordered_pools or len({e["pool"] for e in ours + given}) == 1:
                assert essence(ours) == essence(given), json.dumps(allocated["spec"])
                compared += 1
    assert compared > 10
    assert refused > 0


def test_devices_are_not_overdrawn_through_lost_replies_and_a_crash(api, proxy):
    minor = release().minor
    shared = c.resource_slice(
        "a",
        [
            c.shared_device(f"d{i}", default="10Gi", validRange={"min": "10Gi", "step": "10Gi"})
            for i in range(2)
        ],
    )
    parts = [c.partition("whole", 80), c.partition("left", 40), c.partition("right", 40)]
    slices = [shared, *c.partitioned("b", parts, apart=minor > 34)]
    partitions = c.device_class("part", f"has({c.attribute('size')})")
    wants = [c.share("15Gi", "device.allowMultipleAllocations")] * 12 + [
        c.wanting(deviceClassName="part")
    ] * 3
    api.create(o.node("a"), o.node("b"), c.device_class(), partitions, *slices)
    api.create(
        *(e for i, w in enumerate(wants) for e in (c.device_claim(f"p{i}", w), c.claiming(f"p{i}", f"p{i}")))
    )
    seen = set()

    def meddle(method, path):
        first = method != "GET" and path not in seen
        seen.add(path)
        return 429 if path.endswith("/binding") else "lose" if first and "/resourceclaims/" in path else None

    proxy.meddle = meddle
    berth = api.berth(kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url))
    eventually(lambda: sum(bool(c.results_of(each)) for each in api.claims().values()) > 2)
    berth.kill()
    proxy.meddle = lambda *_: 503
    api.berth()
    eventually(lambda: len(api.bound()) == 9 and all(map(api.condition, api.pods())))
    assert not overdrafts(slices, api.claims().values())
    consumed = [e.get("consumedCapacity") for claim in api.claims().values() for e in c.results_of(claim)]
    assert sorted(consumed, key=bool) == [None, *[{"memory": "20Gi"}] * 8]


def test_a_taint_rule_is_followed_and_tolerations_are_copied(api):
    rule = SharingGenerator(0, release().minor).rule()
    rule["spec"]["deviceSelector"] = {}
    rights = [
        {"apiGroups": ["resource.k8s.io"], "resources": ["devicetaintrules"], "verbs": ["list", "watch"]}
    ]
    tolerations = [{"key": "drain", "operator": "Exists", "effect": "NoSchedule"}]
    api.create(
        *granted("rules", rights, SCHEDULER_USER), o.node("a"), c.device_class(), c.resource_slice("a"), rule
    )
    api.create(c.device_claim("plain"), c.device_claim("probe", c.wanting(tolerations=tolerations)))
    api.create(c.claiming("plain", "plain"), c.claiming("probe", "probe"))
    api.berth()
    eventually(lambda: "probe" in api.bound() and api.condition("plain"))
    assert "cannot allocate all claims" in api.condition("plain")["message"]
    assert c.results_of(api.claims()["probe"])[0]["tolerations"] == tolerations
    api.delete(rule)
    eventually(lambda: "plain" in api.bound())


def test_a_pod_waits_for_its_device_through_a_failure(api, capsys):
    attached = c.resource_slice("a", [c.device("d", fields=c.ATTACHED)])
    api.create(o.node("a"), c.device_class(), attached, claim := c.device_claim("x"), c.claiming("p", "x"))
    api.berth()

    def driver_says(condition):
        def fresh():
            found = api.get(claim)
            return not found["status"].get("devices") and c.results_of(found)

        statuses = c.device_statuses(eventually(fresh), condition)
        api.call("PATCH", f"{address(claim)}/status", {"status": {"devices": statuses}})

    eventually(lambda: [each for each in api.events("p") if each["reason"] == "BindingConditionsPending"])
    assert api.get(claim)["status"]["allocation"]["allocationTimestamp"]
    assert (
        main(["explain", "p", "-n", "default", "-o", "json", f"--kubeconfig={api.plane.kubeconfig()}"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["cause"] == "DeviceNotReady"
    driver_says("Broken")
    eventually(lambda: "device binding failed" in api.condition("p").get("message", ""))
    assert not api.bound()
    driver_says("Attached")
    eventually(api.bound)
