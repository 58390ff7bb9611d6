"""ProvisioningRequests on a real API server. The tests play the autoscaler."""

import pytest

from berth.model.gangs import TOPOLOGY_REQUIRED
from berth.model.provisioning import ATOMIC_SCALE_UP, CLASS_NAME, CONSUMES
from tests.support import objects as o
from tests.support import queues as q
from tests.support.live import SCHEDULER_USER, eventually, granted, shipped

REQUESTS = "/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests"
TEMPLATES = "/api/v1/namespaces/default/podtemplates"
CRD = o.manifest(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "provisioningrequests.autoscaling.x-k8s.io",
    annotations={"api-approved.kubernetes.io": "unapproved"},
    spec={
        "group": "autoscaling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "provisioningrequests", "kind": "ProvisioningRequest"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
)
#: As the first release that made requests stored one, for a gang that has since gone.
STORED = o.manifest(
    "autoscaling.x-k8s.io/v1",
    "ProvisioningRequest",
    "berth-gang-0123456789ab-1",
    labels={"berth/provisioning-format": "1"},
    annotations={"berth/for-gang": "default/gone", "berth/scheduler-name": "default-scheduler"},
    spec={"podSets": [{"podTemplateRef": {"name": "berth-gang-0123456789ab-1-0"}, "count": 2}]},
)


@pytest.fixture
def growing(api):
    api.create(CRD, *shipped("podgroup-crd.yaml"))
    api.create(*shipped("gang-rights.yaml"), *shipped("provisioning-rights.yaml"))
    # So that it could make pause pods.
    api.create(
        *granted("pause", [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}], SCHEDULER_USER)
    )
    eventually(lambda: not api.refusal("GET", REQUESTS))
    yield api
    api.children.close()
    api.call("DELETE", TEMPLATES)


def stored(api, path):
    return {each["metadata"]["name"]: each for each in api.call("GET", path)["items"]}


def consumed(api):
    notes = {name: pod["metadata"].get("annotations", {}) for name, pod in api.pods().items()}
    return {name: (each[CONSUMES], each[CLASS_NAME]) for name, each in notes.items() if CONSUMES in each}


def test_gangs_ask_for_their_nodes_and_nothing_is_left_once_they_have_them(growing):
    api, foreign = growing, STORED | {"metadata": {"name": "foreign"}}
    api.create(STORED, foreign, *(o.node(name, labels={o.ZONE: name}) for name in "ab"))
    api.create(o.pod_group("g", 2, {TOPOLOGY_REQUIRED: o.ZONE}), *o.members("g", 2, "3"))
    api.create(
        q.task("driver", "spark", "driver", groups=[q.group("driver", 1), q.group("executor", 3, "9")])
    )
    api.berth("--provisioning-requests")
    eventually(lambda: consumed(api).keys() == {"g-0", "g-1", "driver"})
    eventually(lambda: STORED["metadata"]["name"] not in stored(api, REQUESTS))
    requests, templates = stored(api, REQUESTS), stored(api, TEMPLATES)

    def asked(pod):
        name, class_name = consumed(api)[pod]
        assert class_name == requests[name]["spec"]["provisioningClassName"] == ATOMIC_SCALE_UP
        sets = [
            (templates[each["podTemplateRef"]["name"]]["template"], each["count"])
            for each in requests[name]["spec"]["podSets"]
        ]
        return {template["spec"]["containers"][0]["resources"]["requests"]["cpu"]: n for template, n in sets}

    assert (asked("g-0"), asked("driver"), len(requests), len(api.pods())) == (
        {"3": 2},
        {"1": 1, "9": 3},
        3,
        3,
    )
    api.create(o.node("c", "8", labels={o.ZONE: "c"}))
    api.delete(o.pod("driver"))
    eventually(lambda: api.bound() == {"g-0": "c", "g-1": "c"})
    eventually(lambda: (stored(api, REQUESTS).keys(), stored(api, TEMPLATES)) == ({"foreign"}, {}))


def test_a_request_that_ends_in_vain_is_made_three_times_across_a_restart_and_then_the_pods_speak(growing):
    api = growing
    api.create(o.node("a"), *o.gang("g", 2, "3"))
    berth = api.berth("--provisioning-requests", "--provisioning-class=other")
    for number, ending in enumerate(("Failed", "BookingExpired", "CapacityRevoked"), 1):
        name = eventually(
            lambda n=number: next((e for e in stored(api, REQUESTS) if e.endswith(f"-{n}")), None)
        )
        eventually(lambda name=name: set(consumed(api).values()) == {(name, "other")})
        if number == 2:
            berth.kill()
            berth = api.berth("--provisioning-requests", "--provisioning-class=other")
        condition = {"type": ending, "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        api.call("PATCH", f"{REQUESTS}/{name}", {"status": {"conditions": [condition]}})
    eventually(lambda: berth.logged("No longer asking") and not consumed(api))
    assert (list(stored(api, REQUESTS)), list(stored(api, TEMPLATES))) == ([name], [f"{name}-0"])
