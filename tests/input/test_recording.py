"""What a recording keeps, and that its file opens whatever befell the recorder."""

import gzip
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from berth.cli.main import main
from berth.model.base import InputError
from berth.recording.anonymize import Names, Pseudonyms
from berth.recording.files import Appender
from berth.recording.recorder import Recorder
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.busy_week import BusyWeek
from tests.support.tape import EPOCH, Tape, lines_in

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "week.berth"


def history(path):
    """Each line about a pod after the start: its time, what happened, and to which."""
    found, names = [], {}
    for line in lines_in(path):
        if pod := line.get("pod"):
            names[pod["metadata"]["uid"]] = pod["metadata"]["name"]
        if line["event"] == "synced":
            found.clear()
        elif pod or "uid" in line:
            uid = line.get("uid") or pod["metadata"]["uid"]
            found.append((round(line["time"] - EPOCH, 3), line.get("how", line["event"]), names[uid]))
    return found


def replayed(simulate, *argv):
    result = simulate.command(*argv, "-o", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_each_event_in_a_pods_life_is_one_line(path):
    tape = Tape(path, o.node("n"), o.pod("old", nodeName="n"))
    tape.at(1.25).create(o.pod("a"), o.pod("b")).at(2).bind("n", "a", "b")
    tape.at(3).change("a", status={"podIP": "10.0.0.1"}).change("n", status={"conditions": []})
    tape.at(4).evict("b").at(5).finish("b", phase="Failed").delete("b").finish("a").at(6).delete("a", "old")
    assert history(tape.save()) == [
        (1.25, "arrived", "a"),
        (1.25, "arrived", "b"),
        (2, "bound", "a"),
        (2, "bound", "b"),
        (4, "evicted", "b"),
        (5, "deleted", "b"),
        (5, "succeeded", "a"),
        (6, "deleted", "old"),
    ]
    assert [each["resource"] for each in lines_in(path) if each["event"] == "stored"] == ["nodes"]


def test_nothing_that_scheduling_does_not_read_is_kept(path):
    secret, notes = "s3cret", {"kubectl.kubernetes.io/last-applied-configuration": "s3cret"}
    pod = o.pod("p", annotations=notes | {"berth/expected-runtime": "1h", f"{q.Y}queue": "root.a"})
    pod["spec"]["containers"][0] |= {"command": [secret], "env": [{"name": "A", "value": secret}]}
    scratch = {"volumeClaimTemplate": {"metadata": {"annotations": notes}}}
    pod["spec"]["volumes"] = [
        {"name": secret, "secret": {"secretName": secret}},
        {"name": "v", "ephemeral": scratch},
    ]
    job = o.workload("Job", "job", pod["spec"], parallelism=4, activeDeadlineSeconds=600)
    job["spec"]["template"]["metadata"]["annotations"] = notes
    config = [{"opaque": {"driver": c.GPUS, "parameters": {"token": secret}}}]
    data = {"queues.yaml": f"# {secret}\n{json.dumps(q.tree(q.queue('a')))}", "ldap.password": secret}
    others = c.device_claim("claim", config=config), c.device_class(config=config)
    settings = o.manifest("v1", "ConfigMap", "settings", annotations=notes, data=data)
    text = json.dumps(lines_in(Tape(path, pod, job, settings, *others).save()))
    assert secret not in text
    for kept in (
        '"berth/expected-runtime": "1h"',
        '"root.a"',
        '"parallelism": 4',
        'Seconds": 600',
        "partitions",
    ):
        assert kept in text


def test_a_second_run_learns_what_it_can_of_the_gap(path):
    tape = Tape(
        path, o.node("n"), o.node("gone"), o.pod("done", nodeName="n") | {"status": {"phase": "Succeeded"}}
    )
    tape.at(10).create(*map(o.pod, ("ends", "lost", "waits", "seen"))).bind("n", "ends", "lost", "seen")
    tape.at(20).finish("seen").kill()
    tape.at(30).finish("ends").bind("n", "waits").create(o.pod("brief"), o.pod("unseen")).delete(
        "lost", "gone"
    )
    tape.at(35).bind("n", "brief").at(40).finish("brief").delete("unseen")
    tape.at(100).resume().at(110).kill().at(120).resume()
    assert sorted(each for each in history(tape.save()) if each[0] > 20) == [
        (30.5, "arrived", "brief"),
        (30.5, "bound", "waits"),
        (30.5, "succeeded", "ends"),
        (35.5, "bound", "brief"),
        (40.5, "succeeded", "brief"),
        (60, "lost", "lost"),
    ]
    others = [(each["event"], each.get("key") or each.get("since")) for each in lines_in(path)]
    assert [each for each in others if each[1]] == [
        ("removed", "gone"),
        ("gap", EPOCH + 20),
        ("gap", EPOCH + 110),
    ]


def test_the_recorder_remembers_only_what_exists(path):
    tape = Tape(path, o.node("n"))

    def remembered_after(numbers):
        for n in numbers:
            tape.at(n).create(o.pod(f"p{n}"), o.pod_group(f"g{n}", 1)).bind("n", f"p{n}").finish(f"p{n}")
            tape.delete(f"g{n}").recorder.drain()
        tables = [*vars(tape.recorder).values(), *tape.recorder._digests.values()]
        return sum(len(each) for each in tables if hasattr(each, "__len__"))

    assert remembered_after(range(20)) == remembered_after(range(20, 200))


def test_a_file_that_is_cut_anywhere_opens_and_goes_on(path, simulate):
    tape = Tape(path, o.node("n"))
    sizes = [tape.save().stat().st_size]
    for n in range(1, 4):
        sizes.append(tape.at(n).create(o.pod(f"p{n}")).save().stat().st_size)
    whole = path.read_bytes()
    for size in (*range(sizes[0], sizes[-1], 61), *sizes):
        path.write_bytes(whole[:size] + b"\0" * (size % 2) * 100)
        written = sum(each <= size for each in sizes) - 1
        assert replayed(simulate, path)["recording"]["pods"] in (written, written + 1)
        with Appender(path) as file:
            assert file.size == sizes[written]
        assert len(history(path)) == written


def test_a_recording_is_found_unpacked_in_a_folder_and_on_standard_input(path, simulate, monkeypatch):
    expected = replayed(simulate, Tape(path, o.node("n")).at(1).create(o.pod("p")).at(9).save())["pods"]
    assert replayed(simulate, path.parent)["pods"] == expected
    for content in (path.read_bytes(), gzip.decompress(path.read_bytes())):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
        assert replayed(simulate, "-")["pods"] == expected


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda text: text.replace(b'"version":1', b'"version":2'),
            "has format version 2, and this Berth reads",
        ),
        (lambda text: text.partition(b'{"event":"synced"')[0], "ends before the cluster had been read whole"),
        (
            lambda text: text + b'{"event":"bound","time":2e9}\n',
            "week.berth:6: Object missing required field",
        ),
        (lambda text: text + b'{"event":"alive","time":5}\n', "week.berth:6: its time is out of order"),
        (lambda text: text + b"x" * (40 << 20), "a line is longer than the limit of 16 MiB"),
    ],
)
def test_a_bad_recording_is_named_with_the_place_and_the_cause(path, simulate, spoil, message):
    text = gzip.decompress(Tape(path, o.node("n")).save().read_bytes())
    path.write_bytes(gzip.compress(spoil(text), 1))
    result = simulate.command(path)
    assert (result.status, message in result.err) == (2, True), result.err


def test_only_one_recorder_writes_and_only_to_a_recording(path):
    for content in (b"apiVersion: v1\n", gzip.compress(b"notes")):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is not a file that berth record wrote"), Appender(path):
            pass
        assert path.read_bytes() == content
    path.unlink()
    with Appender(path), pytest.raises(InputError, match="another berth record is writing"), Appender(path):
        pass


@pytest.mark.parametrize(
    ("name", "pods", "gpu_hours", "mean_wait"),
    [
        ("version-1.berth", {"finished": 25, "preempted": 1}, 0.059125, 10.274),
        ("version-1-kinds.berth", {"failed": 1, "deleted": 1}, 1, 30),
    ],
)
def test_the_samples_of_version_1_open_whole(simulate, tmp_path, name, pods, gpu_hours, mean_wait):
    """Never make them anew. The first is of kube-scheduler; the second has claims, a gang and queues."""
    found = replayed(simulate, SAMPLES / name)
    card = found["recorded"]["scorecard"]
    assert found["recorded"]["summary"]["pods"] == found["summary"]["pods"] == pods
    assert (card["gpuHours"]["used"], card["waits"]["mean"]) == (gpu_hours, mean_wait)
    assert len(found["recording"]["gaps"]) == 1
    assert not re.search("Left out|damaged|were none: (?!services\\.)", json.dumps(found["recording"]))
    recorder = Recorder(Names())
    with Appender(Path(shutil.copy(SAMPLES / name, tmp_path))) as file:
        for line in file.reader.lines():
            recorder.recall(line)
    assert (file.dropped, recorder.arrivals, recorder.pods) == (0, sum(pods.values()), 0)


def test_a_key_of_version_1_gives_the_names_that_it_did():
    assert (
        Pseudonyms.load(SAMPLES / "version-1.berth.key").text("alpha-mike-zulu")
        == "b8r77i00-mmutcag6-ycds7di0"
    )


def named_cluster(path):
    """Every name has `acme` in it, and something in scheduling depends on each."""
    rack = "example.com/rack"
    nodes = [
        o.node(
            f"acme-{word}-ip-10-1-2-{n}",
            "8",
            labels={rack: f"acme{n % 2}", "size": str(n)},
            extra={o.GPU: "2"},
        )
        for n, word in enumerate(("zulu", "alpha", "mike", "default", "echo"))
    ]
    slices = [
        c.resource_slice(each["metadata"]["name"], name=f"acme-slice{n}") for n, each in enumerate(nodes)
    ]
    limit = {"limit": "acme", "users": ["ann@acme.example"], "maxresources": {"vcore": 2}}
    tree = q.tree(
        q.queue("Acme-a", most=6, limits=[limit]), q.queue("acme-b", most={f"{o.GPU}@{rack}=acme1": 1})
    )
    settings = o.manifest("v1", "ConfigMap", "acme-queues", data={"queues.yaml": json.dumps(tree)})
    tape = Tape(
        path,
        *nodes,
        *slices,
        settings,
        c.device_class(),
        c.device_claim("acme-claim"),
        *c.bound("acme-v")[:1],
    )
    larger = {"nodeAffinity": {o.REQUIRED: o.on_nodes(("size", "Gt", "2"))}}
    pods = [
        *q.pods("acme-a", 4, user="ann@acme.example", prefix="acme-ann"),
        *q.pods("acme-b", 6, extra={o.GPU: "1"}, nodeSelector={rack: "acme1"}, prefix="acme-rack"),
        *q.pods("acme-b", 3, labels={"driver": "acme"}, affinity=o.apart(o.term(rack, driver="acme"))),
        *[
            q.pod(f"acme-{word}", "acme-b", extra={o.GPU: "1"}, affinity=larger)
            for word in ("x", "kilo", "bravo")
        ],
        q.pod("acme-dra", "acme-b", resourceClaims=[{"name": "acme", "resourceClaimName": "acme-claim"}]),
        q.driver("acme-spark", 1, leaf="acme-b", parameters="placeholderTimeoutInSeconds=86400"),
        o.pod_group("acme-gang", 3, {"berth/topology-required": rack}),
        *o.members("acme-gang", 3, "3", labels={"queue": "root.acme-b"}),
    ]
    return tape.at(1).create(*pods).at(60).save()


@pytest.mark.parametrize("flags", [(), ("--preset", "gpu")])
@pytest.mark.parametrize("make", [named_cluster, lambda path: BusyWeek(150, nodes=6).save(path)])
def test_an_anonymized_copy_has_no_names_and_gives_the_same_decisions(path, simulate, make, flags):
    copy = path.with_name("copy.berth")
    assert main(["record", str(copy), "--anonymize", "--from", str(make(path))]) == 0
    text = gzip.decompress(copy.read_bytes()).decode().lower()
    assert [each for each in ("acme", "10-1-2", "zulu", "vision", "notebook") if each in text] == []

    def decisions(path):
        nodes = [
            each["object"]["metadata"]["name"] for each in lines_in(path) if each.get("resource") == "nodes"
        ]
        runs = [pod["runs"] for pod in replayed(simulate, path, *flags)["pods"]]
        return [
            [(e["started"], e["ended"], e["node"] and nodes.index(e["node"])) for e in each] for each in runs
        ]

    expected = decisions(path)
    assert {each[0][0] is None for each in expected} == {True, False}
    assert decisions(copy) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--from", "other"], "--from needs --anonymize"),
        (["--anonymize", "--from", "missing.berth"], "missing.berth: No such file"),
        (["--anonymize", "--from", __file__], "is not a file that berth record wrote"),
    ],
)
def test_bad_flags_are_named(path, capsys, flags, message):
    assert (main(["record", str(path), *flags]), message in capsys.readouterr().err) == (2, True)
    assert not path.exists()


@pytest.mark.parametrize("text", ["7", "0d", "-1h", "d", "1d1w"])
def test_a_bad_length_is_refused(path, capsys, text):
    with pytest.raises(SystemExit):
        main(["record", str(path), f"--for={text}", "--from", "unused"])
    assert "is not a duration above 0, such as 7d" in capsys.readouterr().err
