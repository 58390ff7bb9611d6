"""Volumes and devices, with the real controllers."""

import re

import pytest

from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core
from tests.support.generate_claims import ClaimGenerator
from tests.support.live import SCHEDULER_USER, address, collection, eventually

BINDER, CLAIM_CONTROLLER = "persistentvolume-binder-controller", "resourceclaim-controller"
FINALIZER = "resource.kubernetes.io/delete-protection"
GPU_CLUSTER = [o.node("a"), c.device_class(extendedResourceName=o.GPU), c.resource_slice("a", 2)]


def gpu_pod(name):
    return o.pod(name, extra={o.GPU: "1"})


def test_binds_a_static_volume_and_retries_when_a_provisioner_gives_up(api):
    api.controllers(BINDER, "ephemeral-volume-controller")
    scratch = {
        "name": "tmp",
        "ephemeral": {"volumeClaimTemplate": {"spec": c.volume_claim("", "local")["spec"]}},
    }
    api.create(o.node("a"), o.node("b"), c.storage_class("local", c.STATIC), c.storage_class("dynamic"))
    api.create(
        local := c.volume("local", "local", where=(o.HOST, "In", "b")),
        claim := c.volume_claim("data", "dynamic"),
    )
    api.create(c.mounting("dynamic", "data"), o.pod("static", volumes=[scratch]))
    api.created.append(c.volume_claim("static-tmp", ""))
    api.berth()
    eventually(lambda: api.bound() == {"static": "b"})
    assert api.get(local)["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] == "yes"

    def selected():
        return api.get(claim)["metadata"].get("annotations", {}).get(c.SELECTED_NODE)

    eventually(selected)
    api.call("PATCH", address(claim), {"metadata": {"annotations": {c.SELECTED_NODE: None}}})
    assert "provisioning failed" in eventually(lambda: api.condition("dynamic"))["message"]
    node = eventually(selected)
    reference = {"namespace": "default", "name": "data", "uid": api.get(claim)["metadata"]["uid"]}
    api.create(c.volume("made", "dynamic", where=(o.HOST, "In", node), claimRef=reference))
    eventually(lambda: api.bound().get("dynamic") == node)


def test_allocates_shared_and_templated_claims_and_reuses_freed_devices(own_api):
    api = own_api()
    api.controllers(CLAIM_CONTROLLER)
    setting = {"opaque": {"driver": c.GPUS, "parameters": {"mode": "shared"}}}
    api.create(*GPU_CLUSTER, c.device_claim("shared", config=[setting]), c.claim_template("own"))
    api.create(
        *(c.claiming(f"s{i}", "shared") for i in range(20)),
        first := c.claiming("first", "own", field="resourceClaimTemplateName"),
    )
    api.berth()
    eventually(lambda: len(api.bound()) == 21)
    shared = api.claims()["shared"]
    assert (shared["metadata"]["finalizers"], len(shared["status"]["reservedFor"])) == ([FINALIZER], 20)
    assert shared["status"]["allocation"]["devices"]["config"] == [setting | {"source": "FromClaim"}]
    api.create(c.claiming("second", "own", field="resourceClaimTemplateName"))
    eventually(lambda: "cannot allocate all claims" in api.condition("second").get("message", ""))
    api.call("PATCH", f"{address(first)}/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: "second" in api.bound())


def test_joins_a_claim_that_kube_scheduler_allocated_with_oddly_formatted_parameters(own_api):
    api = own_api()
    setting = {"opaque": {"driver": c.GPUS, "parameters": {"z": "long" * 100, "a": 1}}}
    api.create(*GPU_CLUSTER, c.device_claim("x", config=[setting]), c.claiming("theirs", "x"))
    api.create(c.claiming("ours", "x", schedulerName="berth"))
    api.kube_scheduler()
    eventually(api.bound)
    api.berth("--scheduler-name=berth")
    eventually(lambda: len(api.bound()) == 2)
    assert [each["name"] for each in api.claims()["x"]["status"]["reservedFor"]] == ["theirs", "ours"]


def test_deallocates_a_claim_that_blocks_its_only_pod(api):
    api.create(*GPU_CLUSTER, claim := c.device_claim("x"))
    results = [{"request": "r0", "driver": c.GPUS, "pool": "gone", "device": "d0"}]
    allocation = {"devices": {"results": results}, "nodeSelector": o.on_nodes((o.HOST, "In", "gone"))}
    api.call("PATCH", f"{address(claim)}/status", {"status": {"allocation": allocation}})
    api.create(c.claiming("p", "x"))
    api.berth()
    eventually(api.bound)
    assert api.get(claim)["status"]["allocation"]["devices"]["results"][0]["pool"] == "a"


@pytest.mark.parametrize("fault", ["none", "lost replies", "denied binding", "crash"])
def test_an_extended_resource_ends_with_exactly_one_claim(api, proxy, fault):
    api.create(*GPU_CLUSTER[:2], c.resource_slice("a", 1), gpu_pod("p"))
    seen = set()

    def meddle(method, path):
        first = method != "GET" and (method, path) not in seen
        seen.add((method, path))
        if path.endswith("/binding") and (fault == "crash" or (fault == "denied binding" and first)):
            return 403 if fault == "denied binding" else 429
        return "lose" if fault == "lost replies" and first else None

    proxy.meddle = meddle
    berth = api.berth(kubeconfig=api.plane.kubeconfig(SCHEDULER_USER, proxy.url))
    if fault == "crash":
        eventually(lambda: any(path.endswith("/binding") for _, path in proxy.requests))
        berth.kill()
        api.berth()
    eventually(api.bound)
    ((name, claim),) = api.claims().items()
    pod = api.pods()["p"]
    mapping = {"containerName": "main", "resourceName": o.GPU, "requestName": "container-0-request-1"}
    assert pod["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": name,
        "requestMappings": [mapping],
    }
    assert name.startswith("p-extended-resources-")
    assert (
        claim["metadata"]["ownerReferences"][0]["uid"]
        == claim["status"]["reservedFor"][0]["uid"]
        == pod["metadata"]["uid"]
    )


@pytest.mark.parametrize("served", [True, False], ids=["gate off", "no device API"])
def test_a_cluster_that_lacks_a_feature_is_still_scheduled(own_api, served):
    flags = [] if served else ["--runtime-config=resource.k8s.io/v1=false"]
    api = own_api(*flags)
    implicit = o.pod("gpu", extra={"deviceclass.resource.kubernetes.io/gpu": "1"})
    api.create(*(GPU_CLUSTER if served else GPU_CLUSTER[:1]), implicit, o.pod("plain"))
    berth = api.berth().ready()
    message = eventually(lambda: api.condition("gpu"))["message"]
    assert ("enable the feature gate DRAExtendedResource" if served else "Insufficient") in message
    eventually(lambda: api.bound() == {"plain": "a"})
    assert berth.log.read_text().count("does not serve resource") == (0 if served else 2)
    assert not api.claims()


def stored_state(api, kinds):
    return [
        {**item, "kind": kind, "apiVersion": version}
        for version, kind in kinds
        for item in api.call("GET", collection(o.manifest(version, kind, "")))["items"]
    ]


def feasible_for_kube_scheduler(api, log, pod):
    """Its choice is carried out, so the cluster fills as the test goes on."""
    name = pod["metadata"]["name"]
    text = ""

    def verdict():
        nonlocal text
        text += log.read()
        return re.search(
            rf'(Attempting to bind|AssumePodVolumes|Unable to sched|Error sched).*"default/{name}"',
            text,
        )

    eventually(verdict)
    scored = set(re.findall(rf'final score for pod" .*"default/{name}" node="(\w+)"', text))
    chosen = re.findall(rf'(?:Attempting to bind|AssumePodVolumes)[^\n]*"default/{name}" node="(\w+)"', text)
    return scored or set(chosen)


@pytest.mark.parametrize("seed", range(4))
def test_feasible_nodes_equal_kube_schedulers(api, seed):
    dice = ClaimGenerator(seed)
    api.controllers(BINDER, CLAIM_CONTROLLER)
    api.create(*(cluster := dice.cluster()))
    kinds = {
        (each["apiVersion"], each["kind"])
        for each in (*cluster, o.pod(""), c.volume_claim("", ""), c.device_claim(""))
    }
    workload = [dice.pod() for _ in range(40)]
    api.create(*(each for *needed, _ in workload for each in needed))
    eventually(
        lambda: all(
            each["status"]["phase"] != "Pending" for each in stored_state(api, [("v1", "PersistentVolume")])
        )
    )
    theirs = api.kube_scheduler(
        "--vmodule=schedule_one=10,binder=4,default_binder=3", "--feature-gates=DRAExtendedResource=true"
    ).ready()
    sizes = []
    with theirs.log.open() as log:
        for *_, pod in workload:
            core = Core(*stored_state(api, kinds))
            (pod,) = api.create(pod)
            feasible = feasible_for_kube_scheduler(api, log, pod)
            assert core.feasible(pod) == feasible, pod
            sizes.append(len(feasible))
            if feasible:
                eventually(lambda pod=pod: provision(api) or api.get(pod)["spec"].get("nodeName"))
            else:
                api.delete(pod)
    assert 0 in sizes
    assert len(set(sizes)) > 3


def provision(api):
    """A provisioner's part. The real controller then completes the binding."""
    for claim in stored_state(api, [("v1", "PersistentVolumeClaim")]):
        metadata, spec = claim["metadata"], claim["spec"]
        if (node := metadata.get("annotations", {}).get(c.SELECTED_NODE)) and "volumeName" not in spec:
            reference = {key: metadata[key] for key in ("namespace", "name", "uid")}
            volume = c.volume(
                f"for-{metadata['name']}",
                spec["storageClassName"],
                "2Gi",
                (o.HOST, "In", node),
                claimRef=reference,
            )
            if volume not in api.created:
                api.create(volume)
