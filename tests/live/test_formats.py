"""Each format against a real API server, with the rights and the flags that the chart gives it."""

import json

import yaml

from berth.cli.main import main
from berth.dialects.elastic_quota import ELASTIC_QUOTAS
from berth.dialects.inferred.parents import PARENTS
from berth.dialects.volcano.objects import HYPER_NODES, POD_GROUPS, QUEUES
from berth.model.gangs import GANG
from tests.support import chart
from tests.support import formats as f
from tests.support import objects as o
from tests.support.formats import gpus
from tests.support.live import eventually, granted

ACCOUNT = "system:serviceaccount:default:formats"
(JOB_SETS,) = [each for each in PARENTS if each.name == "JobSet"]


def definition(kind, has_status=True):
    group, name = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": name, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": group,
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [version | ({"subresources": {"status": {}}} if has_status else {})],
    }
    return o.manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.plural}.{group}", spec=spec
    )


def path(manifest):
    return f.kind_of(manifest).path(manifest["metadata"].get("namespace", ""))


def create(api, *manifests):
    """They go with their definition."""
    return [api.call("POST", path(each), each) for each in manifests]


def status(api, manifest):
    return api.call("GET", f"{path(manifest)}/{manifest['metadata']['name']}").get("status", {})


class Release:
    def __init__(self, api, folder, **values):
        self.api = api
        manifests = list(filter(None, yaml.safe_load_all(chart.rendered(**values))))
        by_name = {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        self.rules = {name: each["rules"] for (kind, name), each in by_name.items() if kind == "ClusterRole"}
        self.config = folder / "config.yaml"
        self.config.write_text(by_name["ConfigMap", "berth"]["data"]["config.yaml"])
        _, *given = by_name["Deployment", "berth"]["spec"]["template"]["spec"]["containers"][0]["args"]
        self.flags = [
            each.replace("/etc/berth", str(folder)) for each in given if "--leader-elect" not in each
        ]
        api.create(o.manifest("v1", "ServiceAccount", "formats", "default"))
        self.kubeconfig = api.plane.kubeconfig(token=api.token("default", "formats"))

    def grant(self, *roles):
        for name in roles or ("berth", "berth-formats"):
            self.api.create(*granted(f"{name}-of-chart", self.rules[name], ACCOUNT))
        return self

    def start(self):
        return self.api.berth(*self.flags, "-v=2", kubeconfig=self.kubeconfig)


def test_berth_stands_in_for_vc_scheduler(api, tmp_path, capsys):
    def group(name, **spec):
        return f.volcano_group(name, 2, queue="team", minResources=gpus(16), **spec)

    first, second = group("a", networkTopology={"highestTierAllowed": 1}), group("b")
    queue = f.volcano_queue("team", capability=gpus(16))
    api.create(definition(POD_GROUPS, has_status=False), definition(QUEUES), definition(HYPER_NODES))
    api.create(*f.gpu_nodes(3), o.pod("busy", extra=gpus(8), nodeName="n1"))
    create(api, queue, first, f.hyper_node("x", 1, "n0", "n1"), f.hyper_node("y", 1, "n2"))
    release = Release(api, tmp_path, schedulerNames=["volcano"], formats={"volcanoQueues": True}).grant()
    berth = release.start()
    eventually(lambda: status(api, first).get("phase") == "Inqueue")
    create(api, second)
    eventually(lambda: status(api, second).get("conditions"))
    pods = f.volcano_pods("a", 2, extra=gpus(8), schedulerName="volcano")
    api.create(*pods)
    eventually(lambda: "1 of 2 members fit" in json.dumps(status(api, first)))

    looking = [f"--kubeconfig={api.plane.kubeconfig()}", "--queues-from=volcano", "-o", "json"]
    assert main(["explain", "a-0", *looking]) == 0
    assert "Set networkTopology.mode: soft" in capsys.readouterr().out

    api.delete(o.pod("busy"))
    eventually(lambda: status(api, first)["phase"] == "Running")
    assert sorted(api.bound().values()) == ["n0", "n1"]
    eventually(lambda: status(api, queue).get("allocated", {}).get(o.GPU) == "16")
    eventually(lambda: not api.refusal("GET", f"{QUEUES.path()}/default"))
    assert status(api, second)["phase"] == "Pending"
    berth.kill()
    for pod in pods:
        api.call(
            "PATCH",
            f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}/status",
            {"status": {"phase": "Succeeded"}},
        )
    release.start()
    eventually(lambda: status(api, second)["phase"] == "Inqueue")
    eventually(lambda: (status(api, first)["phase"], status(api, first)["succeeded"]) == ("Completed", 2))
    eventually(lambda: o.GPU not in status(api, queue)["allocated"])


def test_an_elastic_quota_that_is_installed_later_lends_and_takes_back(api, tmp_path):
    def pods(team, count):
        return [o.pod(f"{team}{index}", extra=gpus(1), namespace=f"team-{team}") for index in range(count)]

    def use():
        return sorted(name[0] for name in api.bound())

    for team in "ab":
        api.refusal("POST", "/api/v1/namespaces", o.namespace(f"team-{team}"))
    api.create(*f.gpu_nodes(1, 4), *pods("a", 4))
    config = {"profiles": [f.ELASTIC_PROFILE]}
    values = {"schedulerNames": ["default-scheduler"], "config": config, "formats": {"elasticQuota": True}}
    berth = Release(api, tmp_path, **values).grant().start()
    eventually(lambda: len(use()) == 4)
    api.create(definition(ELASTIC_QUOTAS))
    eventually(lambda: berth.logged('"Listed" kind="ElasticQuota"'))
    create(api, *[f.elastic_quota(f"team-{team}", {"cpu": "9"} | gpus(2)) for team in "ab"])
    api.create(*pods("b", 3))
    eventually(lambda: use() == ["a", "a", "b", "b"])
    (left,) = [name for name in api.pods().keys() - api.bound().keys() if name.startswith("b")]
    eventually(lambda: api.condition(left, namespace="team-b").get("reason") == "WaitingForQuota")


def test_gangs_are_inferred_once_their_parents_can_be_read(api, tmp_path):
    ours = {"schedulerName": "berth"}
    api.create(definition(JOB_SETS), o.node("n", "3"))
    create(api, f.job_set("j", f.replicated("w", 2, 2)))
    api.create(
        *f.job_set_pods("j", "w", 2, 2, **ours),
        o.pod("kai", None, annotations={"gpu-fraction": "0.5"}, **ours),
    )
    release = Release(api, tmp_path, formats={"inferGangs": True}).grant("berth")
    berth = release.start()
    eventually(lambda: "may not list and watch jobsets" in api.condition("w-0-0").get("message", ""))
    eventually(lambda: [each["reason"] for each in api.events("kai")].count("NotHonoured") == 1)
    release.grant("berth-formats")
    eventually(lambda: "3 of 4 members fit" in api.condition("w-0-0")["message"])

    api.call("DELETE", f"{JOB_SETS.path('default')}/j")
    eventually(lambda: "waiting for its JobSet: it does not exist" in api.condition("w-0-0")["message"])
    job = f.job("job", 2, {GANG: "true"})
    (stored,) = api.create(job)
    # Until then its pods would go one by one, as Jobs could not be read.
    eventually(lambda: berth.logged('"Listed" kind="Job"'))
    pods = [f.owned(o.pod(f"p{index}", "2", **ours), job, stored["metadata"]["uid"]) for index in range(2)]
    api.create(*pods)
    eventually(lambda: "1 of 2 members fit" in api.condition("p0").get("message", ""))
    api.create(o.node("m", "2"))
    eventually(lambda: set(api.bound()) == {"kai", "p0", "p1"})
