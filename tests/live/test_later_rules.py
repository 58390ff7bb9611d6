"""The rules that came after 1.34, held against the real kube-scheduler as far as its release has them.

1.34 has only the storage score, behind its gate. `BERTH_KUBERNETES_BINARIES` names another release.
"""

import json
from random import Random

from berth.live.client.discovery import minor_in
from berth.model.features import Features
from tests.support import claims as c
from tests.support import objects as o
from tests.support.comparing import compare
from tests.support.core import Core
from tests.support.live import address

RESTART_ALL = "RestartAllContainersOnContainerExits"
LATER_GATES = (
    "TaintTolerationComparisonOperators",
    "VolumeLimitScaling",
    "NodeDeclaredFeatures",
    RESTART_ALL,
)
# With nothing written to volumes or claims, each pod finds them as the one before did.
PROFILE = {"plugins": {point: {"disabled": [{"name": "VolumeBinding"}]} for point in ("reserve", "preBind")}}


def switched_on(gates):
    return f"--feature-gates={','.join(f'{gate}=true' for gate in gates)}"


def cluster(dice, later):
    driver = {"storageCapacity": True} | ({"preventPodSchedulingIfMissing": True} if later else {})
    yield from (
        c.storage_class("s"),
        c.storage_class("t"),
        o.manifest(c.STORAGE, "CSIDriver", c.CSI, spec=driver),
    )
    yield from (c.volume_claim(f"{kind}{size}", kind, f"{size}Gi") for kind in "st" for size in (3, 7, 20))
    for name in (f"n{index}" for index in range(10)):
        effect = dice.choice(["NoSchedule", "PreferNoSchedule"])
        taints = [o.taint("sla", effect) | {"value": dice.choice(["800", "950", "high"])}] * (
            dice.random() < 0.4
        )
        node = o.node(name, dice.choice(["16", "24"]), dice.choice(["16Gi", "50G"]), taints=taints)
        node["status"]["images"] = [{"names": ["model:1"], "sizeBytes": 900 << 20}] * dice.randint(0, 1)
        node["status"]["declaredFeatures"] = [RESTART_ALL] * dice.randint(0, 1)
        yield node
        yield from [c.csi_node(name, 100)] * (dice.random() < 0.8)
        yield from (c.capacity(name, kind, f"{dice.choice([5, 19, 27, 64])}Gi") for kind in "st")
        if dice.random() < 0.3:
            yield c.volume(name, dice.choice("st"), f"{dice.choice([4, 9, 30])}Gi", (o.HOST, "In", name))


def pod(dice, name, later):
    claims = dice.sample([f"{kind}{size}" for kind in "st" for size in (3, 7, 20)], dice.randint(0, 3))
    made = c.mounting(
        name, *claims, cpu=dice.choice(["100m", "1", "99"] + ["2"] * 4), memory=dice.choice(["1Gi", "3G"])
    )
    spec = made["spec"]
    if later and dice.random() < 0.5:
        spec["tolerations"] = [{"key": "sla", "operator": dice.choice(["Gt", "Lt"]), "value": "900"}]
    if later and dice.random() < 0.4:
        spec["volumes"].append({"name": "model", "image": {"reference": "model:1"}})
    if later and dice.random() < 0.2:
        rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}
        spec["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
    return made


def test_every_score_and_refusal_equals_kube_schedulers(api, own_api):
    minor, dice = minor_in(json.dumps(api.call("GET", "/version")).encode()), Random(1)
    later = minor > 34
    gates = ["StorageCapacityScoring", *(LATER_GATES if later else ())]
    api = own_api(switched_on(gates)) if later else api
    given = list(cluster(dice, later))
    stored = api.create(*given)
    for index, volume in enumerate(given):
        if volume["kind"] == "PersistentVolume":
            stored[index] = api.call("PATCH", f"{address(volume)}/status", {"status": volume["status"]})
    resizing = o.pod("resizing", None, nodeName="n0", resources={"requests": {"cpu": "1", "memory": "9Gi"}})
    api.create(resizing)
    status = {"allocatedResources": {"cpu": "9"}, "resources": {"requests": {"cpu": "5", "memory": "1Gi"}}}
    stored.append(api.call("PATCH", f"{address(resizing)}/status", {"status": status}))
    core = Core(*stored, features=Features.of(minor, dict.fromkeys(gates, True)), profiles=[PROFILE])
    theirs = api.kube_scheduler(switched_on(gates), "--vmodule=schedule_one=10", profiles=[PROFILE])
    with theirs.log.open() as log:
        for name in (f"p{index}" for index in range(60)):
            (made,) = api.create(pod(dice, name, later))
            if messages := compare(api, core, log, made):
                assert messages[0].split(". ")[0] == messages[1].split(". ")[0], made
    assert 0 < len(core.messages) < 40
