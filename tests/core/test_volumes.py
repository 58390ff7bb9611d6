import pytest

from berth.engine.actions import Bind, Report
from berth.engine.changes import Prepared
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core

PVC = "PersistentVolumeClaim"
ON_A = (o.HOST, "In", "a")


def provisioning(**config):
    core = Core(
        o.node("a", "1"),
        c.storage_class("s"),
        c.volume_claim("data", "s"),
        c.mounting("p", "data", cpu="1"),
        **config,
    )
    prepare = core.preparations()["p"]
    core.edit(PVC, "data", metadata={"annotations": {c.SELECTED_NODE: "a"}})
    assert core.apply(Prepared(prepare)) == []
    return core


def test_each_claim_gets_the_smallest_volume_that_no_other_has():
    volumes = [c.volume(f"v{size}", "s", f"{size}Gi", ON_A) for size in (9, 1, 5, 3)]
    claims = [c.volume_claim(name, "s", "2Gi") for name in "wxyz"]
    pods = [c.mounting("p", "w", "x"), c.mounting("q", "y"), c.mounting("r", "z")]
    core = Core(o.node("a"), o.node("b"), c.storage_class("s", c.STATIC), *volumes, *claims, *pods)
    assert {name: [step.volume.key for step in each.steps] for name, each in core.preparations().items()} == {
        "p": ["v3", "v5"],
        "q": ["v9"],
    }
    assert "2 node(s) didn't find available persistent volumes to bind" in core.messages["r"]


def test_a_pod_is_bound_once_its_volume_is_provisioned_and_delays_no_other():
    core = provisioning()
    core.add(o.pod("other", None))
    assert core.bindings() == {"other": "a"}
    volume, claim = c.bound("data", where=ON_A)
    assert core.add(claim) == []
    assert [type(action) for action in core.add(volume)] == [Bind]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda core: core.edit(PVC, "data", metadata={"annotations": {}}),
            'provisioning failed for PVC "data"',
        ),
        (lambda core: core.delete(PVC, "data"), 'PVC "data" was deleted'),
        (lambda core: core.delete("Node", "a"), 'node "a" was deleted'),
        (lambda core: core.add(*c.bound("data", where=(o.HOST, "In", "b"))), "node affinity doesn't match"),
    ],
)
def test_provisioning_that_fails_frees_the_room(change, cause):
    core = provisioning()
    (report,) = change(core)
    assert report.reason == "SchedulerError"
    assert cause in report.message
    assert not core.cluster.placed


def test_provisioning_that_takes_too_long_frees_the_room_and_is_tried_again():
    core = provisioning(profiles=[o.profile(VolumeBinding={"bindTimeoutSeconds": 5})])
    assert core.scheduler.next_due() == core.now + 5
    core.now += 5
    assert [type(action) for action in core.run()] == [Report]
    assert core.feasible(o.pod("other")) == {"a"}
    core.now += 1
    assert list(core.preparations()) == ["p"]


def test_a_read_write_once_pod_claim_can_be_taken_by_preemption():
    core = Core(
        o.node("a"),
        o.node("b"),
        *c.bound("data", "ReadWriteOncePod"),
        c.mounting("user", "data", nodeName="a"),
    )
    assert core.feasible(c.mounting("p", "data")) == set()
    core.add(o.pod("bystander", nodeName="b"), c.mounting("p", "data", priority=1))
    assert core.evictions() == {"p": ["user"]}


def test_a_disk_is_shared_only_when_every_user_only_reads():
    def using(name, read_only, **spec):
        return o.pod(
            name, volumes=[{"name": "v", "gcePersistentDisk": {"pdName": "d", "readOnly": read_only}}], **spec
        )

    core = Core(
        *map(o.node, "abc"), using("reader", True, nodeName="a"), using("writer", False, nodeName="b")
    )
    assert (core.feasible(using("p", True)), core.feasible(using("p", False))) == ({"a", "c"}, {"c"})


def test_limits_count_distinct_volumes_across_pods_and_attachments():
    objects = [each for name in "xyz" for each in c.bound(name)]
    users = [c.mounting(name, "x", nodeName="a") for name in ("one", "two")]
    core = Core(
        o.node("a"), c.csi_node("a", 2), *objects, *users, c.attachment("x", "a"), c.attachment("y", "a")
    )
    assert core.feasible(c.mounting("p", "x", "y")) == {"a"}
    core.add(c.mounting("p", "z"))
    assert core.bindings() == {}
    assert "1 node(s) exceed max volume count" in core.messages["p"]
    core.delete("VolumeAttachment", "y-a")
    assert core.bindings() == {"p": "a"}


def test_preemption_frees_a_volume_by_evicting_all_its_users():
    users = [c.mounting(name, "x", nodeName="a") for name in ("one", "two")]
    core = Core(
        o.node("a"),
        c.csi_node("a", 1),
        *c.bound("x"),
        *c.bound("y"),
        *users,
        o.pod("bystander", nodeName="a"),
    )
    core.add(c.mounting("p", "y", priority=1))
    assert core.evictions() == {"p": ["one", "two"]}


def test_an_in_tree_volume_follows_the_labels_of_the_driver_that_replaced_it():
    migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
    nodes = [
        o.node("old", labels={o.ZONE: "z"}),
        o.node("new", labels={"topology.ebs.csi.aws.com/zone": "z"}),
        o.node("off"),
    ]
    disk = c.bound("data", where=(o.ZONE, "In", "z"), source={"awsElasticBlockStore": {"volumeID": "vol-1"}})
    core = Core(*nodes, *disk, c.csi_node("new", 9, "ebs.csi.aws.com", annotations=migrated))
    assert core.feasible(c.mounting("p", "data")) == {"old", "new"}


def test_an_ephemeral_volume_waits_for_a_claim_of_its_own():
    core = Core(o.node("a"), o.pod("p", volumes=[{"name": "tmp", "ephemeral": {}}]))
    core.run()
    assert (
        'waiting for ephemeral volume controller to create the persistentvolumeclaim "p-tmp"'
        in core.messages["p"]
    )
    core.add(*c.bound("p-tmp"))
    assert core.bindings() == {}
    core.edit(PVC, "p-tmp", metadata={"ownerReferences": c.made_for("p")["ownerReferences"]})
    assert core.bindings() == {"p": "a"}
