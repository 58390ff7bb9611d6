"""Replaying a recording, beside what really happened."""

import json

import pytest

from berth.cli.main import main
from berth.recording.playback import Playback
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.busy_week import BusyWeek
from tests.support.tape import EPOCH, Tape

HOUR = 3600


@pytest.fixture
def record(tmp_path):
    return lambda *first, **options: Tape(tmp_path / "week.berth", *first, **options)


@pytest.fixture
def replay(simulate):
    def replay(tape, *flags):
        result = simulate.command(tape.save(), *flags, "-o", "json")
        assert result.status == 0, result.err
        found = json.loads(result.out)
        assert "Left out" not in " ".join(found["recording"]["caveats"])
        return found

    return replay


def node(name, gpus=2, **fields):
    return o.node(name, "16", extra={o.GPU: str(gpus)}, **fields)


def pod(name, gpus=1, owner="", **fields):
    made = o.pod(name, extra={o.GPU: str(gpus)}, **fields)
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": owner, "uid": owner, "controller": True}
    made["metadata"]["ownerReferences"] = [reference] if owner else []
    return made


def lives(run, *fields):
    fields = fields or ("started", "ended")
    return {pod["name"]: [tuple(map(each.get, fields)) for each in pod["runs"]] for pod in run["pods"]}


def test_a_pod_runs_as_long_as_it_did_from_whenever_the_replay_starts_it(record, replay):
    tape = record(node("n"), pod("old", nodeName="n")).at(HOUR).create(pod("slow"), pod("big", 2))
    tape.at(2 * HOUR).bind("n", "slow").finish("old").at(4 * HOUR).finish("slow", phase="Failed").bind(
        "n", "big"
    )
    found = replay(tape.at(5 * HOUR).finish("big").at(6 * HOUR))
    assert lives(found["recorded"]) == {"old": [(0, 7200)], "slow": [(7200, 14400)], "big": [(14400, 18000)]}
    assert lives(found) == {"old": [(0, 7200)], "slow": [(3600, 10800)], "big": [(10800, 14400)]}
    real, replayed = found["recorded"]["scorecard"], found["scorecard"]
    assert real["gpuHours"] == replayed["gpuHours"] == {"used": 6, "idle": 6, "lost": 0}
    assert (real["waits"]["mean"], replayed["waits"]["mean"]) == (2 * HOUR, HOUR)
    assert {size: each["mean"] for size, each in replayed["waitsBySize"].items()} == {
        "1 GPU": 0,
        "2 to 4 GPUs": 2 * HOUR,
    }
    assert [each["job"] for each in replayed["failed"]] == ["default/slow"]


def test_a_pod_of_unknown_length_runs_to_its_limit_its_deletion_or_the_end(record, replay):
    pods = pod("limited", activeDeadlineSeconds=30), pod("withdrawn"), pod("stuck"), pod("endless")
    found = replay(
        record(node("n", 4)).at(10).create(*pods).bind("n", "endless").at(50).delete("withdrawn").at(90)
    )
    assert lives(found) == {
        "limited": [(10, 40)],
        "withdrawn": [(10, 50)],
        "stuck": [(10, None)],
        "endless": [(10, None)],
    }
    waits = found["recorded"]["scorecard"]["waits"]
    assert (waits["neverStarted"], waits["mean"], waits["longest"]) == (3, 50, 80)
    said = " ".join(found["recording"]["caveats"])
    assert "never started would have run is not known (3 pods)" in said
    assert "Such pods account for 0.0417 of the GPU-hours used" in said
    assert not found["scorecard"]["failed"]
    assert "never ended would have run is not known (1 pod)" in said


def preempted(record, owner):
    tape = record(node("n", 1)).create(pod("low", owner=owner)).at(2).bind("n", "low")
    tape.at(HOUR).create(pod("high", priority=9)).evict("low").at(HOUR + 1).delete("low").bind("n", "high")
    tape.create(*[pod("again", owner=owner)] * bool(owner)).at(2 * HOUR + 1).finish("high")
    return tape.bind("n", "again").at(5 * HOUR + 1).finish("again").at(6 * HOUR) if owner else tape


def test_a_preempted_pod_and_its_replacement_are_one_piece_of_work(record, replay):
    tape = preempted(record, "job")
    found = replay(tape)
    assert lives(found)["low"] == [(0, HOUR), (2 * HOUR, 5 * HOUR)]
    for run in (found, found["recorded"]):
        card = run["scorecard"]
        assert (card["evictions"], card["gpuHours"]["used"]) == (1, pytest.approx(5, 0.001))
        assert (card["evicted"][0]["job"], card["gpuHours"]["lost"]) == (
            "Job default/job",
            pytest.approx(1, 0.001),
        )
    assert lives(replay(tape, "--add-nodes", "n=1")) == {"low": [(0, 3 * HOUR)], "high": [(HOUR, 2 * HOUR)]}


def test_a_preempted_pod_with_no_replacement_is_said_to_flatter_the_replay(record, replay):
    tape = preempted(record, "")
    assert replay(tape)["scorecard"]["evictions"] == 1
    found = replay(tape, "--add-nodes", "n=1")
    assert "flatters a replay: 1 of them then left with no eviction" in " ".join(
        found["recording"]["caveats"]
    )


def test_a_gang_and_its_claims_wait_for_a_replay_that_is_late(record, replay):
    claims = [c.device_claim(f"claim-{n}") for n in range(2)]
    members = [
        o.member("g", f"g-{n}", resourceClaims=[{"name": "gpu", "resourceClaimName": f"claim-{n}"}])
        for n in range(2)
    ]
    tape = record(o.node("n"), c.resource_slice("n", name="slice"), c.device_class()).create(
        o.pod("first", "4")
    )
    tape.at(1).create(o.pod_group("g", 2), *claims, *members).bind("n", "g-0", "g-1")
    for n in range(2):
        result = {"request": "r0", "driver": c.GPUS, "pool": "n", "device": f"d{n}"}
        user = {"resource": "pods", "name": f"g-{n}", "uid": tape.objects[f"g-{n}"]["metadata"]["uid"]}
        tape.change(
            f"claim-{n}", status={"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
        )
    tape.at(1 + HOUR).finish("g-0", "g-1").delete("g", "claim-0", "claim-1").bind("n", "first")
    found = replay(tape.at(1 + 3 * HOUR).finish("first").at(4 * HOUR))
    assert lives(found)["g-0"] == lives(found)["g-1"] == [(2 * HOUR, 3 * HOUR)]
    for run in (found, found["recorded"]):
        assert run["scorecard"]["gpuHours"] == {"used": 2, "idle": 6, "lost": 0}
        assert list(run["scorecard"]["waitsBySize"]) == ["no GPU", "2 to 4 GPUs"]


def test_two_pods_of_one_name_may_run_at_once(record, replay):
    tape = record(
        o.node("n"), c.resource_slice("n", name="slice"), c.device_class(extendedResourceName=o.GPU)
    )
    tape.create(pod("first", 2)).at(1).create(pod("p")).bind("n", "p").at(11).delete("p").create(pod("p"))
    found = replay(tape.bind("n", "p").at(31).delete("p").bind("n", "first").at(71).finish("first").at(99))
    runs = [(e["started"], e["ended"], e["devices"]) for each in found["pods"][1:] for e in each["runs"]]
    assert runs == [(40, 50, [f"{c.GPUS}/n/d0"]), (40, 60, [f"{c.GPUS}/n/d1"])]


def test_a_volume_that_the_replay_made_gives_way_to_the_real_one(record, replay):
    volume, claim = c.bound("data", where=(o.HOST, "In", "b"))
    volume["metadata"]["name"] = "real"
    tape = record(o.node("a"), o.node("b", unschedulable=True), c.storage_class("fast"))
    tape.at(1).create(c.volume_claim("data", "fast"), c.mounting("early", "data"))
    tape.at(5).change("b", spec={"unschedulable": False}).create(volume)
    tape.change("data", metadata=claim["metadata"], spec={"volumeName": "real"}).bind("b", "early")
    found = replay(tape.at(9).create(c.mounting("late", "data")).at(20))
    assert lives(found, "started", "node") == {"early": [(1, "a")], "late": [(9, "b")]}


def test_nodes_come_and_go_but_none_goes_from_under_a_pod(record, replay):
    tape = record(node("a")).create(pod("p", 2)).at(HOUR).create(node("b")).delete("a").bind("b", "p")
    found = replay(tape.at(3 * HOUR).finish("p").create(pod("q", nodeSelector={o.HOST: "a"})).at(4 * HOUR))
    assert lives(found, "ended", "node") == {"p": [(2 * HOUR, "a")], "q": [(None, None)]}
    assert found["recorded"]["scorecard"]["gpuHours"] == {"used": 4, "idle": 4, "lost": 0}
    assert (found["scorecard"]["gpuHours"]["idle"], found["summary"]["nodes"]) == (6, 1)


def test_a_gate_lifts_when_it_did(record, replay):
    tape = record(node("n")).create(pod("p", schedulingGates=[{"name": "example.com/quota"}]))
    tape.at(30).change("p", spec={"schedulingGates": []}).at(40).bind("n", "p").at(50).finish("p")
    assert lives(replay(tape)) == {"p": [(30, 40)]}


def test_berth_stands_in_for_every_scheduler_unless_told_which(record, replay):
    tape = record(node("n")).create(pod("p", schedulerName="other")).at(40).bind("n", "p").at(50).finish("p")
    assert lives(replay(tape)) == {"p": [(0, 10)]}
    found = replay(tape, "--scheduler-name", "berth")
    assert lives(found) == {"p": [(40, 50)]}
    assert "No profile serves other" in " ".join(found["recording"]["caveats"])


def test_recorded_queues_apply_as_they_change_unless_others_are_given(record, replay, tmp_path):
    def most(cpus):
        return {"queues.yaml": json.dumps(q.tree(q.queue("a", most=cpus)))}

    tape = record(o.node("n"), o.manifest("v1", "ConfigMap", "queues", data=most(1))).create(*q.pods("a", 2))
    tape.at(10).change("queues", data={"queues.yaml": "typo"}).at(20).change("queues", data=most(2)).at(30)
    found = replay(tape)
    assert lives(found, "started") == {"a0": [(0,)], "a1": [(20,)]}
    assert found["recorded"]["scorecard"]["queues"]["root.a"]["waits"]["neverStarted"] == 2
    (tmp_path / "other.json").write_text(most(1)["queues.yaml"])
    assert lives(replay(tape, "--compare", tmp_path / "other.json")["compared"], "started")["a1"] == [(None,)]


def test_a_recording_replays_under_its_own_releases_rules(record, replay):
    """From 1.36 a node must declare what a pod needs, even where no node declares anything."""
    tape = record(o.node("n"), minor=36).create(o.pod("p", hostNetwork=True, hostUsers=False)).at(10)
    assert lives(replay(tape), "started") == {"p": [(None,)]}
    assert lives(replay(tape, "--emulated-version", "1.34"), "started") == {"p": [(0,)]}
    tape.recorder.note_release(35, EPOCH + 10)
    assert lives(replay(tape.at(20)), "started") == {"p": [(10,)]}


def test_what_ifs_change_the_replay_and_not_what_happened(record, replay, simulate, tmp_path):
    tape = (
        record(node("a"), node("b"), pod("old", 2, "job", nodeName="a"))
        .at(5)
        .change("a", metadata={"labels": {}})
    )
    tape.at(10).create(pod("p", 2)).bind("b", "p").at(20).finish("old").at(30).finish("p").at(99)
    (extra := tmp_path / "extra.json").write_text(
        json.dumps(pod("new", 2, annotations={"berth/arrives-after": "15s"}))
    )
    found = replay(tape, extra, "--drain", "a", "--compare", "gpu")
    assert lives(found["recorded"], "started", "node") == {"old": [(0, "a")], "p": [(10, "b")]}
    for run in (found, found["compared"]):
        assert lives(run, "started", "node") == {"old": [(0, "b")], "p": [(20, "b")], "new": [(40, "b")]}
    checks = [("--drain", "a"), ("--drain", "a", "--drain", "b")]
    assert [simulate.command(tape.path, "--fail-on-pending", *each).status for each in checks] == [0, 1]


def test_a_pod_that_was_missed_with_its_gang_runs_as_it_did(record, replay):
    tape = (
        record(o.node("n")).kill().at(10).create(*o.gang("g", 1)).at(20).bind("n", "g-0").at(30).finish("g-0")
    )
    found = replay(tape.delete("g").at(40).resume())
    assert lives(found) == lives(found["recorded"]) == {"g-0": [(20.5, 30.5)]}
    assert found["recording"]["gaps"] == [{"start": 0, "end": 40, "why": "the recorder was stopped"}]


def test_a_replay_holds_only_the_pods_that_are_alive(simulate, tmp_path, monkeypatch):
    held, conclude = [], Playback._conclude

    def measured(playback):
        conclude(playback)
        owners = playback, playback._scenery, playback.simulation, playback.tally
        tables = [
            *playback.simulation._objects.values(),
            *[e for each in owners for e in vars(each).values()],
        ]
        held.append(max(len(each) for each in tables if isinstance(each, dict | list | set)))

    monkeypatch.setattr(Playback, "_conclude", measured)
    result = simulate.command(BusyWeek(800, nodes=12, load=0.3).save(tmp_path / "week.berth"))
    assert "What a replay cannot know" in result.out
    assert len(held) == 2
    assert max(held) < 120


def test_volcanos_and_inferred_gangs_replay_alike_when_anonymized(record, replay, simulate):
    """Each gang has two pods, of which only one fits until `first` has ended."""
    volcano = "scheduling.volcano.sh/v1beta1"
    group = {"minMember": 2, "queue": "team", "minTaskMember": {"trainer": 2}}
    notes = {"scheduling.k8s.io/group-name": "group", "volcano.sh/task-spec": "trainer"}
    job = o.workload("Job", "job", parallelism=2, activeDeadlineSeconds=600)
    job["metadata"]["annotations"] = {"berth/gang": "true"}
    queues = [o.manifest(volcano, "Queue", name) for name in ("team", "default")]
    tape = record(node("n", 4), *queues, pod("first", 3, nodeName="n")).at(1)
    tape.create(o.manifest(volcano, "PodGroup", "group", spec=group), job)
    tape.create(*[pod(f"v-{n}", annotations=notes, schedulerName="volcano") for n in range(2)])
    tape.create(*[pod(f"j-{n}", owner="job") for n in range(2)]).at(50).finish("first").at(900)
    flags = "--infer-gangs", "--queues-from=volcano"
    found = replay(tape, *flags)
    assert {name: each[0][0] for name, each in lives(found).items() if name != "first"} == dict.fromkeys(
        ("j-0", "j-1", "v-0", "v-1"), 50
    )
    assert 550 < lives(found)["j-0"][0][1] < 660
    assert found["scorecard"]["queues"]["root.team"]["waits"]["count"] == 2
    copy = tape.path.with_name("copy.berth")
    assert main(["record", str(copy), "--anonymize", "--from", str(tape.path)]) == 0
    again = json.loads(simulate.command(copy, *flags, "-o", "json").out)
    assert list(lives(again).values()) == list(lives(found).values())
