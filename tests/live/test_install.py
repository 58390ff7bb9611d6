"""The chart and the manifests, against a real API server."""

import http.client
import json
import os
import ssl
from contextlib import closing
from itertools import islice
from random import Random

import pytest
import yaml

from berth import __version__
from berth.sandbox.binaries import release
from berth.sandbox.plane import LOOPBACK
from tests.chaos import workload
from tests.chaos.rule import Picture
from tests.support import chart
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.live import DEPLOY, SCHEDULER_USER, collection, eventually, granted, shipped


def objects(**values):
    return list(filter(None, yaml.safe_load_all(chart.rendered(**values))))


def named(manifests, kind, name="berth"):
    return next(each for each in manifests if (each["kind"], each["metadata"]["name"]) == (kind, name))


def test_the_plain_manifest_is_the_chart_with_its_defaults_and_names_this_version():
    assert (DEPLOY / "berth.yaml").read_text() == chart.HEADER + chart.rendered()
    deployment, (static,) = named(shipped("berth.yaml"), "Deployment"), shipped("static-pod.yaml")
    images = {pod["spec"]["containers"][0]["image"] for pod in (deployment["spec"]["template"], static)}
    assert images == {f"berth:{__version__}"}


@pytest.mark.parametrize(
    ("values", "lease"),
    [
        ({}, ("berth", "team")),
        ({"schedulerNames": [], "config": {"profiles": [{"schedulerName": "x"}]}}, ("berth", "team")),
        ({"schedulerNames": ["yunikorn", "default-scheduler"]}, ("kube-scheduler", "kube-system")),
        (
            {"config": {"leaderElection": {"resourceName": "mine"}}, "queuesConfigMap": "a/b"},
            ("mine", "team"),
        ),
    ],
)
def test_the_lease_is_the_charts_own_unless_it_replaces_kube_scheduler(values, lease):
    manifests = objects(namespace="team", serviceMonitor={"enabled": True}, **values)
    role = named(manifests, "Role", "berth-lease")
    assert (role["rules"][1]["resourceNames"][0], role["metadata"]["namespace"]) == lease
    assert (
        named(manifests, "ServiceMonitor")["spec"]["selector"]["matchLabels"]
        == (named(manifests, "Service")["metadata"]["labels"])
    )


def test_the_values_of_the_first_release_still_render_as_with_helms_reuse_values():
    later = ("preset", "formats", "provisioningRequests", "alerts", "grafanaDashboard")
    assert chart.rendered(**dict.fromkeys(later)) == chart.rendered()


def test_with_every_switch_on_the_api_server_accepts_the_chart(api):
    formats = dict.fromkeys(yaml.safe_load((DEPLOY / "chart/values.yaml").read_text())["formats"], True)
    manifests = objects(
        formats=formats, provisioningRequests=True, preset="gpu", grafanaDashboard={"enabled": True}
    )
    for each in manifests:
        api.call("POST", f"{collection(each)}?dryRun=All&fieldValidation=Strict", each)
    arguments = named(manifests, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--provisioning-requests", "--infer-gangs", "--queues-from=volcano", "--preset=gpu"} < set(
        arguments
    )


def test_outside_kube_system_the_lease_keeps_its_priority_at_the_api_server(api):
    manifests = [
        each for each in objects(namespace="default") if each["kind"] in ("ServiceAccount", "FlowSchema")
    ]
    stored = {each["kind"]: each for each in api.create(*manifests)}
    trust = ssl.create_default_context(cafile=api.plane.authority)
    headers = {"Authorization": f"Bearer {api.token('default', 'berth')}"}

    def is_prioritized(path):
        with closing(http.client.HTTPSConnection(LOOPBACK, api.plane.port, context=trust)) as link:
            link.request("GET", path, headers=headers)
            return (
                link.getresponse().getheader("X-Kubernetes-PF-FlowSchema-UID")
                == stored["FlowSchema"]["metadata"]["uid"]
            )

    leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
    api.create(
        *granted(
            "leases",
            [{"apiGroups": ["*"], "resources": ["leases", "pods"], "verbs": ["get"]}],
            "system:serviceaccount:default:berth",
        )
    )
    eventually(lambda: is_prioritized(f"{leases}/berth"))
    assert not is_prioritized("/api/v1/namespaces/default/pods/p")


def test_berth_passes_a_mixed_workload_as_the_charts_account_with_its_arguments(own_api, tmp_path):
    api = own_api(
        *release().device_flags,
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    )
    manifests = objects(
        schedulerNames=["default-scheduler"], queues=workload.QUEUES, tolerations=[{"operator": "Exists"}]
    )
    for each in manifests:
        api.call("POST", f"{collection(each)}?fieldValidation=Strict", each)
    eventually(lambda: not api.refusal("GET", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"))
    api.controllers(*workload.CONTROLLERS)
    is_whole = f'has({c.attribute("kind")}) && {c.attribute("kind")} == "whole"'
    api.create(*workload.cluster(), c.device_class("extended", is_whole, extendedResourceName=o.GPU))
    (tmp_path / "config.yaml").write_text(named(manifests, "ConfigMap")["data"]["config.yaml"])
    _, *arguments = named(manifests, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]
    account = api.plane.kubeconfig(token=api.token("kube-system", "berth"))
    # Inside a pod, these default to its account.
    reviews = [f"--authentication-kubeconfig={account}", f"--authorization-kubeconfig={account}"]
    arguments = [each.replace("/etc/berth", str(tmp_path)) for each in arguments]
    first = {"labels": {"queue": "a"}, "priorityClassName": "high"}
    api.create(o.pod("extended", extra={o.GPU: "1"}, **first), c.volume_claim("mounting", "local"))
    api.create(c.mounting("mounting", "mounting", cpu="1", **first))
    api.create(c.claiming("claiming", "whole", field="resourceClaimTemplateName", cpu="1", **first))
    berth = api.berth(*arguments, *reviews, "-v=2", env=os.environ | {"KUBECONFIG": str(account)}).ready()
    eventually(lambda: api.bound().keys() == {"extended", "mounting", "claiming"})
    for job in islice(workload.jobs(Random(1), without=("volcano", "attached")), 40):
        api.create(*job)
    # Whatever the race has left, this one must evict.
    api.create(o.node("spare", taints=[o.taint("spare")]), q.pod("weak", "b", "4", nodeName="spare"))
    spare = {"nodeSelector": {o.HOST: "spare"}, "tolerations": [{"key": "spare"}]}
    api.create(
        o.pod("strong", "4", namespace="kube-system", priorityClassName="system-node-critical", **spare)
    )
    eventually(lambda: "strong" in api.bound(), 60)
    api.delete(o.node("spare"))
    api.delete(o.pod("strong", namespace="kube-system"))

    def is_at_rest():
        picture = Picture(api)
        return not (list(picture.loose_ends()) or any(map(picture.fits, picture.units())))

    eventually(is_at_rest, 120, every=0.5)
    assert berth.logged("Preempted pod")
    picture = Picture(api)
    assert not list(picture.harms())
    assert all(each["status"]["phase"] for each in picture.groups)
    api.call("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
    groups = [q.group("worker", 2, nodeSelector={"no": "such"})]
    api.create(q.task("lonely", "lonely", "worker", groups=groups))
    eventually(lambda: len(api.pods()) == 2)
    assert berth.get("/metrics", headers={"Authorization": f"Bearer {api.plane.tokens['admin']}"})[0] == 200
    assert not [
        line for line in berth.log.read_text().splitlines() if "forbidden" in line or "rights" in line
    ]


def test_the_static_pod_is_accepted_and_its_arguments_start_berth_with_the_stock_rights(api):
    (pod,) = shipped("static-pod.yaml")
    api.call("POST", f"{collection(pod)}?dryRun=All&fieldValidation=Strict", pod)
    api.delete(o.manifest("coordination.k8s.io/v1", "Lease", "kube-scheduler", "kube-system"))
    kubeconfig, (_, *arguments) = (
        str(api.plane.kubeconfig(SCHEDULER_USER)),
        pod["spec"]["containers"][0]["args"],
    )
    api.create(o.node("n"), o.pod("p"))
    api.berth(
        *json.loads(json.dumps(arguments).replace("/etc/kubernetes/scheduler.conf", kubeconfig))
    ).ready()
    eventually(api.bound)
