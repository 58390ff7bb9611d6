"""Queue files, good and bad, and the commands that read them."""

import base64
import gzip
import json
from pathlib import Path

import pytest
import yaml

from berth.cli.main import main
from berth.dialects.yunikorn.config import last_good_queues, load_queues, queues_in
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.queues import Policy, Source
from berth.quota import stored_queues
from tests.support import objects as o
from tests.support import queues as q
from tests.support.simulate import Simulator

CLEAN = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: "007"
            maxapplications: 2
            resources:
              max: {vcore: "2", memory: 1Gi}
          - name: "no"
"""
LIMIT = {"users": ["ann"], "maxresources": {"vcore": 2}}

STORED = q.tree(
    q.queue("a", guaranteed=2, most={f"{o.GPU}@model=h100": 4}, properties={"berth.weight": 2}),
    q.queue("b", limits=[{"users": ["*"], "maxresources": {"memory": "1Gi"}}]),
    placementrules=[{"name": "tag", "value": "namespace"}],
)


@pytest.fixture(autouse=True)
def no_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "queues.yaml"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# teams\n---\n{CLEAN}---\n".encode(),
        CLEAN.replace('"', "").encode(),
        CLEAN.replace('"2"', "2000m").replace("1Gi", "1073741824").replace("root", "ROOT").encode(),
        (CLEAN + "            properties:\n            queues:\nchecksum: 12AB\n").encode(),
        json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
        yaml.safe_dump(o.manifest("v1", "ConfigMap", "c", data={"queues.yaml": CLEAN})).encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_queues(path, saved):
    path.write_bytes(saved)
    assert load_queues(path) == q.parsed(CLEAN)
    assert load_queues(path).queues["root.007"].bounds.max == (("cpu", 2000), ("memory", 2**30))


def nested(depth):
    return q.queue("x", *([nested(depth - 1)] if depth else []))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "expected one document with `partitions`, found 0"),
        ("- a", "Expected `object`, got `array`"),
        ({"partitions": [{"name": "gpu"}]}, "expected one named default, found 0"),
        ({"partitions": [{"name": "default"}]}, "the partition has none"),
        (q.tree({"name": "a", "resource": {}}), "queues[0].resource'; did you mean 'resources'"),
        (q.tree(root={"most": 1}), "queue root: resources: the root takes none"),
        (q.tree(q.queue("a.b")), "queue root: a child's name, 'a.b', must be"),
        (q.tree(q.queue("a"), q.queue("A")), "queue root: two children are named 'a'"),
        (q.tree(nested(35)), "nested deeper than the limit of 32"),
        (q.tree(q.queue("a", most=-1)), "queue root.a: max: vcore: '-1' is negative"),
        (q.tree(q.queue("a", most={"memory": "5m"})), "memory: '5m' is not a whole amount"),
        (q.tree(q.queue("a", most={"memory": "5GB"})), "'5GB' is not a quantity"),
        (q.tree(q.queue("a", guaranteed=2, most=1)), "root.a: its guarantee is 2 vcore, above its max of 1"),
        (q.tree(q.queue("p", q.queue("m", q.queue("a", most=3)), most=2)), "root.p.m.a: its max is 3 vcore"),
        (
            q.tree(
                q.queue(
                    "p", q.queue("m", q.queue("a", guaranteed=2)), q.queue("b", guaranteed=2), guaranteed=3
                )
            ),
            "root.p: its children's guarantees add up to 4 vcore, above its own of 3",
        ),
        (
            q.tree(q.queue("p", q.queue("a", guaranteed=2), most=1)),
            "add up to 2 vcore, above root.p's max of 1",
        ),
        (q.tree(q.queue("p", q.queue("a"), maxapplications=2)), "root.p.a: maxapplications: must be set"),
        (q.tree(q.queue("a", maxapplications=-1)), "'-1' is not a whole number"),
        (q.tree(q.queue("a", submitacl="ann, bob")), "submitacl: 'ann, bob' must be users, one space"),
        (q.tree(q.queue("a", properties={"priority.offset": "1.5"})), "properties: priority.offset: '1.5'"),
        (q.tree(q.queue("a", properties={"preemption.delay": 30})), "'30' is not a duration"),
        (
            q.tree(q.queue("a", properties={"preemption.policy": "off"})),
            "not one of default, fence, disabled",
        ),
        (q.tree(q.queue("a", limits=[{"maxapplications": 1}])), "limits[0]: names no user or group"),
        (q.tree(q.queue("a", limits=[{"users": ["x"]}])), "sets neither"),
        (q.tree(q.queue("a", limits=[LIMIT, LIMIT])), "limits[1]: user 'ann' has two limits"),
        (q.tree(q.queue("a", limits=[{**LIMIT, "users": ["*"]}, LIMIT])), "'*', which must be last"),
        (q.tree(q.queue("a", limits=[{**LIMIT, "groups": ["*"]}])), "group '*' needs a named group"),
        (q.tree(q.queue("a", most=1, limits=[LIMIT])), "user ann is 2 vcore, above the queue's max of 1"),
        (
            q.tree(q.queue("a", limits=[LIMIT]), limits=[{"users": ["*"], "maxresources": {"vcore": 1}}]),
            "above the limit at root of 1",
        ),
        (q.tree(placementrules=[{"name": "label"}]), "placementrules[0]: name: 'label' is not one of"),
        (q.tree(placementrules=[{"name": "tag"}]), "a tag rule needs one"),
        (q.tree(placementrules=[{"name": "fixed", "value": "a"}]), "queue root.a does not exist"),
        (q.tree(placementrules=[{"name": "fixed", "value": "root"}]), "queue root is not a leaf"),
        (
            q.tree(placementrules=[{"name": "user", "create": "maybe"}]),
            "create: 'maybe' is not true or false",
        ),
        (q.tree(placementrules=[{"name": "user", "filter": {"users": ["a("]}}]), "not a regular expression"),
        (
            q.tree(nodesortpolicy={"resourceweights": {"vcore": -1}}),
            "vcore: '-1' is not a number of 0 or more",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_rule(path, capsys, config, message):
    path.write_text(config if isinstance(config, str) else json.dumps(config))
    assert main(["queues", "--check", str(path)]) == 2
    error = capsys.readouterr().err
    assert error.startswith(f"berth: {path}")
    assert message in error


def test_settings_without_effect_are_reported(path, capsys):
    properties = {"quota.preemption.delay": "1m", "preemption.dealy": "1s"}
    config = q.tree(
        q.queue("a", most={"cpu": 1}, properties=properties, childtemplate={"maxapplications": 0}),
        placementrules=[{"name": "tag", "value": "team"}],
        usergroupresolver={"type": "ldap"},
    )
    path.write_text(json.dumps({"partitions": [*config["partitions"], {"name": "other"}]}))
    assert main(["queues", "--check", str(path)]) == 0
    out, err = capsys.readouterr()
    assert out == f"{path}: valid, with 2 queues and 1 placement rule\n"
    assert err.count("no effect") == 8
    assert "to admit nothing, set berth.state: paused" in err
    assert "quota.preemption.delay (the partition's quotapreemptionenabled is not true)" in err
    assert "queue root.a: cpu (write vcore)" in err
    assert "did you mean 'preemption.delay'" in err


def test_root_is_inserted_and_properties_are_inherited_but_for_priorities_and_fences():
    properties = {
        "application.sort.policy": "fair",
        "preemption.delay": "1m",
        "preemption.policy": "fence",
        "priority.offset": 5,
    }
    parents = [q.queue("p", q.queue("a"), properties=properties)]
    parents += [q.queue("r", q.queue("a"), properties={"preemption.policy": "disabled"})]
    queues = q.parsed({"partitions": [{"queues": parents}]}).queues
    assert (
        queues["root.p.a"].policy == queues["root.p"].template.leaf_policy == Policy(True, reclaim_delay=60)
    )
    assert queues["root.r.a"].policy.never_victim


def test_a_config_map_may_pack_the_file_rename_it_or_leave_it_out():
    def packed(data):
        return {"other.yaml.gz": base64.b64encode(data).decode()}

    def read(**fields):
        return queues_in(ConfigMap(data={"service.policyGroup": "other", "log.level": "1"}, **fields), "map")

    assert read(binary_data=packed(gzip.compress(CLEAN.encode()))).queues == q.parsed(CLEAN).queues
    assert read().rules[0].source is Source.NAMESPACE
    assert read().no_effect == ("log.level (only other.yaml is read)",)
    for data, message in ((b"plain", "cannot be unpacked"), (gzip.compress(b" " * 2**25), "limit of 16 MiB")):
        with pytest.raises(InputError, match=message):
            read(binary_data=packed(data))


def test_simulate_waits_out_delays_and_shows_the_queues(path, capsys):
    slow = {"preemption.delay": "2h"}
    path.write_text(json.dumps(q.tree(q.queue("a", guaranteed=7, most=8, properties=slow), q.queue("b"))))
    simulate = Simulator(path.parent, capsys)
    objects = o.node("n", "8"), *q.pods("b", 8, nodeName="n"), q.driver(), q.pod("huge", "a", "9")
    result = simulate(*objects, flags=["--queues", path])
    assert [each["status"] for each in result.pods.values()].count("preempted") == 7
    assert result.nodes["spark-driver"] == "n"
    assert "can never fit queue root.a" in result.pods["huge"]["reason"]
    assert json.loads(result.out)["queues"][1] == {
        "name": "root.a",
        "used": {"cpu": 7, "pods": 4},
        "guaranteed": {"cpu": 7},
        "max": {"cpu": 8},
        "runningApplications": 1,
        "maxApplications": None,
        "waitingPods": 1,
        "draining": False,
        "paused": False,
        "overMax": {},
        "weight": 1,
        "gpuHours": None,
        "fairShare": None,
        "recentShare": None,
        "next": "default/huge",
        "users": [],
    }
    assert main(["queues", "--queues", str(path), "-f", str(simulate.path)]) == 0
    assert [line.split() for line in capsys.readouterr().out.splitlines()[2:4]] == [
        ["a", "0", "2", "cpu", "0", "7", "8"],
        ["b", "1", "0", "cpu", "8", "-", "-"],
    ]


def test_check_says_that_an_output_format_has_no_effect(tmp_path, capsys):
    (tmp_path / "queues").write_text("partitions: [{queues: [{name: a}]}]")
    assert main(["queues", f"--check={tmp_path / 'queues'}", "-o", "json"]) == 0
    assert "no effect: -o json" in capsys.readouterr().err


def test_the_first_version_of_the_last_good_queues_is_read_whole():
    text = (Path(__file__).parents[1] / "stored" / "last-good-queues-1.base64").read_text()
    history = ConfigMap(binary_data={stored_queues.KEY: text})
    assert last_good_queues(history, "yunikorn/yunikorn-configs") == q.parsed(STORED)
    with pytest.raises(InputError, match="came from ConfigMap yunikorn/yunikorn-configs"):
        last_good_queues(history, "another/one")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"properties": {"berth.weight": 0}}, "berth.weight: '0' is not a number from 0.001 to 1000000"),
        ({"properties": {"berth.weight": "nan"}}, "berth.weight: 'nan' is not a number"),
        (
            {"properties": {"berth.fairshare.halflife": "7d"}},
            "berth.fairshare.halflife: '7d' is not a duration",
        ),
        ({"properties": {"berth.state": "stopped"}}, "berth.state: 'stopped' is not one of active, paused"),
        ({"most": {"x.io/gpu@h100": 1}}, "max: x.io/gpu@h100: a key with @ must be RESOURCE@LABEL=VALUE"),
        ({"guaranteed": {"vcore@a=b": 2}, "most": 1}, "its guarantee is 2 vcore@a=b, above its max of 1"),
    ],
)
def test_a_bad_property_or_key_of_berths_own_is_refused(fields, message):
    with pytest.raises(InputError, match=f"queue root.a: .*{message}"):
        q.parsed(q.tree(q.queue("a", **fields)))
