from collections import Counter

from berth.simulate.device_usage import DeviceUsage
from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core


def test_a_stateful_set_gets_a_local_volume_for_each_pod(simulate):
    volumes = [c.volume(node, "local", where=(o.HOST, "In", node)) for node in "ab"]
    for each in volumes:
        del each["status"]
    db = o.workload("StatefulSet", "db", replicas=3, volumeClaimTemplates=[c.volume_claim("data", "local")])
    result = simulate(db, *map(o.node, "abc"), c.storage_class("local", c.STATIC), *volumes)
    assert Counter(result.nodes.values()) == {"a": 1, "b": 1, None: 1}
    assert "didn't find available persistent volumes" in result.pods["db-2"]["reason"]


def test_provisioning_uses_up_capacity_and_the_default_class(simulate):
    default = c.storage_class("pool", annotations={"storageclass.kubernetes.io/is-default-class": "true"})
    scratch = {
        "name": "tmp",
        "ephemeral": {"volumeClaimTemplate": {"spec": c.volume_claim("", None, "2Gi")["spec"]}},
    }
    job = o.workload("Job", "job", o.pod("", "10m", volumes=[scratch])["spec"], parallelism=3)
    result = simulate(
        job, o.node("a"), o.node("b"), default, c.capacity_tracking(), c.capacity("b", "pool", "5Gi")
    )
    assert list(result.nodes.values()) == ["b", "b", None]
    assert "did not have enough free storage" in result.pods["job-2"]["reason"]


def test_an_immediate_claim_is_bound_or_provisioned_before_its_pod(simulate):
    classes = [c.storage_class("now", mode="Immediate"), c.storage_class("static", c.STATIC, "Immediate")]
    claims = [
        c.volume_claim("made", "now"),
        c.volume_claim("found", "static"),
        c.volume_claim("lost", "static"),
    ]
    pods = [c.mounting(name, name) for name in ("made", "found", "lost")]
    result = simulate(*pods, *claims, *classes, o.node("a"), c.volume("v", "static"))
    assert result.nodes == {"made": "a", "found": "a", "lost": None}
    assert "unbound immediate" in result.pods["lost"]["reason"]


def test_claims_are_made_from_templates(simulate):
    spec = c.claiming("", "two", field="resourceClaimTemplateName")["spec"]
    objects = [
        o.node("a"),
        o.node("b"),
        c.device_class(),
        c.resource_slice("b", 5),
        c.claim_template("two", c.wanting(count=2)),
    ]
    assert list(simulate(o.workload("Job", "job", spec, parallelism=3), *objects).nodes.values()) == [
        "b",
        "b",
        None,
    ]


def test_gpus_published_as_slices_serve_extended_resources(simulate):
    nodes = [each for i in range(100) for each in (o.node(f"n{i}"), c.resource_slice(f"n{i}", 8))]
    job = o.workload("Job", "job", o.pod("", None, extra={o.GPU: 1})["spec"], parallelism=801)
    counts = Counter(simulate(*nodes, c.device_class(extendedResourceName=o.GPU), job).nodes.values())
    assert counts == {None: 1} | {f"n{i}": 8 for i in range(100)}


def test_a_bad_size_names_its_object(simulate):
    assert (
        "PersistentVolumeClaim default/data: '1GB' is not a quantity"
        in simulate(c.volume_claim("data", "s", "1GB")).err
    )


def test_drivers_meet_binding_conditions_at_once(simulate):
    attached = c.resource_slice("a", [c.device("d", fields=c.ATTACHED)])
    result = simulate(o.node("a"), c.device_class(), attached, c.device_claim("x"), c.claiming("p", "x"))
    assert result.nodes == {"p": "a"}


def test_shares_and_partitions_count_as_their_fractions_of_devices():
    halves = c.partitioned("b", [c.partition("whole", 80), c.partition("left", 40), c.partition("right", 40)])
    core = Core(
        o.node("a"), o.node("b"), c.device_class(), c.resource_slice("a", [c.shared_device("d")]), *halves
    )
    usage = DeviceUsage(core.cluster)
    assert usage.now() == 0
    core.add(c.device_claim("x", c.share("20Gi", "device.allowMultipleAllocations")), c.claiming("p", "x"))
    core.add(c.device_claim("y", c.share("1", f"has({c.attribute('size')}) && {c.attribute('size')} == 40")))
    core.add(c.claiming("q", "y"))
    core.run()
    assert usage.now() == 0.75
