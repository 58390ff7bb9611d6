import itertools
import json

import pytest

from berth.cli.main import main
from berth.sandbox.plane import ControlPlane
from tests.support import objects as o
from tests.support.applying_fixes import completed, new_nodes, patched, with_limit
from tests.support.live import Api, address, eventually, granted, shipped
from tests.support.stuck import QUEUES, STUCK, STUCK_LIVE, queue_map

READ = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]
EDITIONS = itertools.count()
IN_FORCE = "Queue configuration is in force"


@pytest.fixture(scope="module")
def served():
    """One Berth and one volume binder for the whole table."""
    with ControlPlane(["reader"], ["--feature-gates=DRAExtendedResource=true"]) as plane:
        api = Api(plane)
        api.create(*shipped("podgroup-crd.yaml"), *granted("reader", READ, "reader"), queue_map())
        with api.children:
            api.controllers("persistentvolume-binder-controller")
            yield plane, api.berth(f"--queues-configmap={QUEUES}", kubeconfig=plane.kubeconfig()).ready()


@pytest.fixture
def command(capsys):
    def run(*argv):
        status, (out, err) = main(list(map(str, argv))), capsys.readouterr()
        return status, out, err

    return run


@pytest.fixture
def explain(command):
    def run(kubeconfig, *argv):
        status, out, err = command("explain", "-o", "json", "--kubeconfig", kubeconfig, *argv)
        assert status == 0, err
        return json.loads(out)

    return run


def replace(api, manifest):
    api.call("PUT", address(manifest), manifest)


def set_up(api, berth, objects):
    given = {each["kind"]: each for each in [queue_map(), o.namespace("default"), *objects]}
    replace(api, given["Namespace"])
    # Each edition has a queue of its own, so that Berth says when it has read it.
    tree, loads = json.loads(given["ConfigMap"]["data"]["queues.yaml"]), berth.log.read_text().count(IN_FORCE)
    tree["partitions"][0]["queues"][0]["queues"].append({"name": f"edition-{next(EDITIONS)}"})
    replace(api, given["ConfigMap"] | {"data": {"queues.yaml": json.dumps(tree)}})
    eventually(lambda: berth.log.read_text().count(IN_FORCE) > loads)
    for each in objects:
        if each["kind"] not in ("ConfigMap", "Namespace"):
            api.create(each)
            if "volumeName" in each.get("spec", {}):
                eventually(lambda claim=each: api.get(claim)["status"]["phase"] == "Bound")
            if each["kind"] == "Pod" and not each["spec"].keys() & {"nodeName", "schedulerName"}:
                eventually(lambda name=each["metadata"]["name"]: api.condition(name))


def apply(api, objects, edit):
    target = "kind" in edit and o.manifest(edit["apiVersion"], edit["kind"], edit["name"], edit["namespace"])
    match edit["action"]:
        case "addNodes":
            api.create(*new_nodes(objects, edit))
        case "raiseLimit":
            replace(api, with_limit(api.get(queue_map()), edit))
        case "create":
            api.create(completed(edit["object"]))
        case "delete":
            api.delete(target)
        case "patch":
            api.call("PATCH", address(target), edit["patch"])
        case "recreate":
            again = patched(api.get(target), edit["patch"], api.plane.kubeconfig())
            api.delete(target)
            again["metadata"] = {k: v for k, v in again["metadata"].items() if k in ("name", "labels")}
            api.create(again)


@pytest.mark.parametrize("name", STUCK | STUCK_LIVE)
def test_a_stuck_pod_gets_its_true_cause_and_every_fix_gets_it_bound(served, explain, name):
    (plane, berth), stuck = served, (STUCK | STUCK_LIVE)[name]
    for number in range(len(stuck.fixes)):
        api = Api(plane)
        try:
            set_up(api, berth, stuck.objects)
            if name in STUCK_LIVE:
                eventually(lambda api=api: "deletionTimestamp" in api.pods()["victim"]["metadata"])
                eventually(lambda api=api: "nominatedNodeName" in json.dumps(api.pods()))
            found = explain(plane.kubeconfig("reader"), "p", "--queues-configmap", QUEUES)
            stuck.check(found)
            assert "p" not in api.bound()
            for edit in found["fixes"][number]["edits"]:
                apply(api, stuck.objects, edit)
            eventually(lambda api=api: "p" in api.bound())
        finally:
            api.clean_up()
    assert "Traceback" not in berth.log.read_text()


def test_it_explains_kube_schedulers_pods_with_few_rights(api, explain, command):
    rules = [{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list"]}]
    account = o.manifest("v1", "ServiceAccount", "looker", "default")
    api.create(account, *granted("looker", rules, "system:serviceaccount:default:looker"))
    kubeconfig = api.plane.kubeconfig(token=api.token("default", "looker"))
    api.create(o.node("a"), o.node("b", "8"), o.pod("small"), o.pod("p", "9"), o.pod("q", "10"))
    assert explain(kubeconfig, "small")["cause"] == "Unseen"

    api.kube_scheduler()
    eventually(lambda: api.bound() and api.condition("p") and api.condition("q"))
    found = explain(kubeconfig, "p")
    assert found["schedulerMessage"].startswith("0/2 nodes are available: 2 Insufficient cpu.")
    assert found["nearest"][0] == {"node": "b", "reasons": ["lacks 2 cpu (it has 8 cpu in all)"]}
    assert [each["pods"] for each in explain(kubeconfig)["groups"]] == [["default/p", "default/q"]]
    assert [each["node"] for each in explain(kubeconfig, "small")["scores"]] == ["b", "a"]
    status, _, err = command("explain", "--kubeconfig", kubeconfig, "smal")
    assert status == 2
    assert "did you mean 'default/small'" in err
    assert "as if there were no namespaces, services" in err


def test_a_starving_gangs_reservation_is_rebuilt_from_what_the_pod_was_told(own_api, explain):
    api = own_api()
    api.create(*shipped("podgroup-crd.yaml"))
    api.create(o.node("a"), o.pod("busy", "2", nodeName="a"), *o.gang("g", 2, "2"))
    api.berth("--reserve-after=1s", kubeconfig=api.plane.kubeconfig())

    def is_kept_out():
        api.delete(o.pod("p"))
        api.create(o.pod("p"))
        return "reserved for gang" in eventually(lambda: api.condition("p")).get("message", "")

    eventually(is_kept_out)
    found = explain(api.plane.kubeconfig(), "p")
    assert (found["cause"], found["fixes"][0]["text"]) == ("Reserved", "Add 1 node like a.")
    assert "for gang default/g, which has starved" in found["summary"]


def test_a_simulation_starts_from_a_cluster_and_writes_nothing(api, command, tmp_path):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": True}
    agent = o.pod("agent", nodeName="a")
    agent["metadata"]["ownerReferences"] = [owner]
    api.create(
        o.priority_class("urgent", 9), o.node("a"), o.node("b", "1"), agent, o.pod("x", "3", nodeName="a")
    )
    job = tmp_path / "job.json"
    job.write_text(json.dumps(o.pod("new", "2", priorityClassName="urgent")))
    before = api.pods()

    def simulate(*argv):
        flags = "--from-cluster", "--fail-on-pending", "-o", "json", "--kubeconfig", api.plane.kubeconfig()
        status, out, _ = command("simulate", *argv, *flags)
        return status, {pod["name"]: pod["node"] or pod["status"] for pod in json.loads(out)["pods"]}

    assert simulate(job) == (0, {"agent": "a", "x": "preempted", "new": "a"})
    assert simulate("--drain", "a") == (1, {"agent": "a", "x": "waiting"})
    moved = {"agent": "a", "agent-a-new-1": "a-new-1", "x": "a-new-1"}
    assert simulate("--drain", "a", "--add-nodes", "a=1") == (0, moved)
    assert api.pods() == before
