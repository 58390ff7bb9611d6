"""What `berth explain` says of the refusals that came after 1.34."""

import json

import pytest

from berth.cli.main import main
from tests.support import claims as c
from tests.support import objects as o
from tests.support.stuck import Stuck

_DRIVER = o.manifest(c.STORAGE, "CSIDriver", c.CSI, spec={"preventPodSchedulingIfMissing": True})
_MOUNTING = [o.node("a"), _DRIVER, *c.bound("data"), c.mounting("p", "data")]
_NO_DRIVER = "VolumeDriverMissing", f"{c.CSI} is not installed on a", [f"Run the CSI driver {c.CSI} on a."]
_FEATURE = "UserNamespacesHostNetworkSupport"

STUCK = {
    "feature": Stuck(
        [o.node("a"), o.pod("p", hostNetwork=True, hostUsers=False)],
        "NodeFeatures",
        f"the kubelet of a does not declare {_FEATURE}",
        [f"Run a kubelet that has {_FEATURE} on a."],
    ),
    "no drivers": Stuck(_MOUNTING, *_NO_DRIVER),
    "another driver": Stuck([*_MOUNTING, c.csi_node("a", 1, "other")], *_NO_DRIVER),
    "comparison": Stuck(
        [
            o.node("a", taints=[o.taint("sla") | {"value": "800"}]),
            o.pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": "900"}]),
        ],
        "Taint",
        "sla=800:NoSchedule",
        ["Tolerate sla=800:NoSchedule."],
    ),
}


@pytest.mark.parametrize("name", STUCK)
def test_the_cause_is_named_and_its_fix_holds_in_a_trial(name, tmp_path, capsys):
    (tmp_path / "input.json").write_text(json.dumps(STUCK[name].objects))
    assert (
        main(["explain", "p", "-f", str(tmp_path / "input.json"), "--emulated-version=1.36", "-o", "json"])
        == 0
    )
    STUCK[name].check(json.loads(capsys.readouterr().out))
