"""Berth's core, held against the real kube-scheduler and the real API server's defaults."""

import json

import msgspec
import pytest

from berth.model import api as wire
from berth.model.documents import parse
from berth.model.shape import shape_of
from berth.simulate.admission import Admission
from berth.simulate.manifests import Manifests
from tests.support import objects as o
from tests.support.comparing import compare
from tests.support.core import Core, decode
from tests.support.generate import Generator, profile_for
from tests.support.live import collection


@pytest.mark.parametrize("seed", range(6))
def test_every_score_and_message_equals_kube_schedulers(api, seed):
    dice, profile = Generator(seed), profile_for(seed)
    surroundings = dice.surroundings()
    nodes = api.create(
        *(each for each in surroundings if each["kind"] != "Namespace"),
        *(dice.node(f"n{i}") for i in range(12)),
    )
    core = Core(*surroundings, *nodes, profiles=[profile])
    theirs = api.kube_scheduler("--vmodule=schedule_one=10", profiles=[profile])
    refused = 0
    with theirs.log.open() as log:
        for index in range(70):
            (pod,) = api.create(dice.pod(f"p{index}"))
            if messages := compare(api, core, log, pod):
                assert messages[0] == messages[1], pod
                refused += 1
    assert 0 < refused < 60


def test_simulate_applies_the_defaults_that_the_api_server_does(api):
    limits = {"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"memory": "1Gi"}}
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]}
    settings = [
        o.priority_class("usual", 5, globalDefault=True),
        o.priority_class("polite", 9, preemptionPolicy="Never"),
        o.manifest("v1", "LimitRange", "limits", "red", spec={"limits": [limits]}),
        o.manifest(
            "node.k8s.io/v1",
            "RuntimeClass",
            "vm",
            handler="vm",
            overhead={"podFixed": {"cpu": "1"}},
            scheduling=scheduling,
        ),
    ]
    limited = [{"name": "main", "image": "app", "resources": {"limits": {"cpu": "1500m", o.GPU: 1}}}]
    versioned = o.term(o.HOST, app="a") | {"matchLabelKeys": ["version"], "mismatchLabelKeys": ["team"]}
    pods = [
        o.pod("limits", containers=limited),
        o.pod("class", priorityClassName="polite"),
        o.pod("ranged", None, namespace="red"),
        o.pod("runtime", runtimeClassName="vm"),
        o.pod("host", hostNetwork=True, containers=[o.container(ports=[{"containerPort": 80}])]),
        o.pod("whole", resources={"limits": {"cpu": "4", "memory": "2Gi"}}),
        o.pod("keys", labels={"version": "1", "team": "a"}, affinity=o.apart(versioned)),
    ]
    api.create(*settings)
    manifests = Manifests(parse("input", json.dumps([*settings, *pods])))
    admission = Admission(manifests)

    def fields(pod):
        shape = shape_of(pod)
        return msgspec.structs.asdict(shape) | {
            "identity": shape.identity.labels,
            "tolerations": set(shape.tolerations),
        }

    def stored(manifest):
        return decode(api.call("POST", f"{collection(manifest)}?dryRun=All", manifest))

    for manifest, given in zip(pods, manifests.of(wire.Pod), strict=True):
        source = manifests.find(wire.Pod, given.metadata.key)
        admitted = msgspec.structs.replace(given, spec=admission.admit(given.metadata, given.spec, source))
        assert fields(admitted) == fields(stored(manifest))
