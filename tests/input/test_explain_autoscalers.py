"""`berth explain` says when the mark that asks for nodes will bring none."""

import json

import pytest

from berth.cli.main import main
from berth.model.gangs import TOPOLOGY_REQUIRED
from berth.model.provisioning import CONSUMES
from tests.support import objects as o
from tests.support import queues as q

ZONES = [o.node(name, labels={o.ZONE: name}) for name in "ab"]


@pytest.fixture
def remark(tmp_path, capsys):
    def run(name, *objects):
        (tmp_path / "input.json").write_text(json.dumps(objects))
        assert main(["explain", name, "-f", str(tmp_path / "input.json"), "-o", "json"]) == 0
        return json.loads(capsys.readouterr().out)["autoscalers"]

    return run


def in_one_zone(size, **fields):
    return [o.pod_group("g", size, {TOPOLOGY_REQUIRED: o.ZONE}), *o.members("g", size, "3", **fields)]


def test_a_gang_that_only_its_topology_blocks_gets_no_node(remark):
    assert remark("g-0", *ZONES, *in_one_zone(2)) == (
        "No node will come by itself. Cluster Autoscaler and Karpenter see room for all its gang, since they "
        "know nothing of its required topology. Add nodes yourself, or run Berth with "
        "--provisioning-requests to ask Cluster Autoscaler for them."
    )


def test_nor_does_a_pod_that_only_placeholders_block(remark):
    said = remark("p", o.node("a", "7"), q.driver(), o.pod("p", "3"))
    assert said.endswith("see room for it, since they know nothing of placeholders. Add nodes yourself.")


def test_nothing_is_said_where_an_autoscaler_sees_the_lack_too(remark):
    assert remark("g-0", *ZONES, *in_one_zone(3)) is None
    assert remark("p", *ZONES, o.pod("p", "5")) is None


def test_a_request_that_has_been_made_is_named(remark):
    assert "ProvisioningRequest asked," in remark(
        "g-0", *ZONES, *in_one_zone(2, annotations={CONSUMES: "asked"})
    )
