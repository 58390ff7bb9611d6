"""`berth sandbox` as a user runs it: from a shell, with the lines that it prints and the real kubectl."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from berth.sandbox.binaries import binary
from tests.support import claims as c
from tests.support import gpus as g
from tests.support import objects as o
from tests.support.live import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


class Sandbox:
    def __init__(self, folder, *flags):
        self.output, self.temporary = folder / "output", folder / "it's temporary"
        self.temporary.mkdir()
        with self.output.open("w") as sink:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "berth", "sandbox", *flags],
                stdout=sink,
                stderr=sink,
                env=os.environ | {"TMPDIR": str(self.temporary)},
                process_group=0,
            )

    def wait_for(self, text):
        eventually(lambda: self.process.poll() is not None or text in self.output.read_text(), 90)
        assert text in self.output.read_text()
        return self

    def shell(self, command, *manifests):
        exports = [line for line in self.output.read_text().splitlines() if line.startswith("  export ")]
        assert exports
        # Without its kubeconfig, kubectl would turn to a default address.
        script = "\n".join([*exports, 'test -f "$KUBECONFIG"', command])
        given = "".join(map(json.dumps, manifests))
        return subprocess.check_output(["sh", "-ec", script], input=given, text=True, timeout=60)

    def rows(self, kind):
        lines = self.shell(f"kubectl get {kind} --no-headers -o wide").splitlines()
        return {name: cells for name, *cells in map(str.split, lines)}

    def children(self):
        """Command lines by process ID. Each of them names the sandbox's folder."""
        lines = subprocess.check_output(["ps", "-Aww", "-o", "pid=,args="], text=True).splitlines()
        return {int(line.split()[0]): line for line in lines if str(self.temporary) in line}

    def leftovers(self):
        return [*self.children().values(), *self.temporary.iterdir()]

    def status(self):
        status = self.process.wait(60)
        assert "Traceback" not in self.output.read_text()
        return status


@pytest.fixture
def start(tmp_path_factory):
    binary("kubectl")
    with contextlib.ExitStack() as stack:

        def start(*flags):
            sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"), *flags)
            stack.enter_context(sandbox.process)
            stack.callback(sandbox.process.terminate)
            return sandbox

        yield start


def test_runs_workloads_until_ctrl_c_and_leaves_nothing(start, tmp_path):
    finite = o.pod("", restartPolicy="Never")["spec"]
    manifests = [
        o.pod("misspelt", annotations={"berth/runs-for": "soon\x1b"}),
        o.pod("brief", annotations={"berth/runs-for": "100ms"}),
        o.workload("Job", "job", finite),
        o.workload("Deployment", "web", {"containers": [o.container()]}, replicas=2),
        *o.gang("gang", 2, extra={"nvidia.com/gpu": "4"}, schedulerName="berth"),
    ]
    (tmp_path / "work.json").write_text("".join(map(json.dumps, manifests)))
    sandbox = start("-f", tmp_path / "work.json").wait_for("Ctrl-C")
    assert [cells[0] for cells in sandbox.rows("nodes").values()] == ["Ready"] * 6
    assert sandbox.shell('ls -l "$KUBECONFIG"').startswith("-rw-------")
    sandbox.shell("kubectl rollout status deployment/web; kubectl wait --for=condition=complete job/job")
    pods = sandbox.rows("pods")
    assert [pods[name][:2] for name in ("misspelt", "gang-0", "gang-1", "brief")] == [
        *[["1/1", "Running"]] * 3,
        ["0/1", "Completed"],
    ]
    sandbox.wait_for(r"pod default/misspelt: ignoring berth/runs-for: 'soon\x1b' is not a duration")

    sandbox.shell("kubectl create -f -", o.manifest("v1", "Node", "late"))
    sandbox.shell("kubectl drain --selector topology.kubernetes.io/zone --force")
    sandbox.shell("kubectl rollout status deployment/web")
    assert [(cells[1], cells[5]) for cells in sandbox.rows("pods").values()] == [("Running", "late")] * 2
    assert sandbox.rows("nodes")["late"][0] == "Ready"

    assert len(sandbox.children()) >= 4
    for _ in range(2):
        os.killpg(sandbox.process.pid, signal.SIGINT)
    assert (sandbox.status(), sandbox.leftovers()) == (0, [])


def test_leaves_nothing_however_it_ends(start, tmp_path):
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        sandbox = start().wait_for("starting etcd")
        eventually(lambda sandbox=sandbox: len(sandbox.children()) >= 3)
        sandbox.process.send_signal(number)
        assert sandbox.status() == (-number if number == signal.SIGKILL else 0)
        eventually(lambda sandbox=sandbox: not sandbox.leftovers(), 5 if number == signal.SIGKILL else 0)

    (tmp_path / "typo.json").write_text(json.dumps(o.pod("typo", nodeSelecter={})))
    sandbox = start("-f", tmp_path / "typo.json")
    assert (sandbox.status(), sandbox.leftovers()) == (2, [])
    assert re.search(r'typo.json".*unknown field "spec.nodeSelecter"', sandbox.output.read_text())

    config = tmp_path / "config.json"
    elsewhere = {"kubeconfig": str(tmp_path / "production")}
    config.write_text(json.dumps(o.configuration(clientConnection=elsewhere)))
    sandbox = start("-f", EXAMPLES / "cluster", "--config", config).wait_for("Ctrl-C")
    assert list(sandbox.rows("nodes")) == [f"{pool}-{n}" for pool in ("general", "gpu") for n in (1, 2, 3)]
    (berth,) = [pid for pid, line in sandbox.children().items() if "berth run" in line]
    os.kill(berth, signal.SIGKILL)
    assert (sandbox.status(), sandbox.leftovers()) == (1, [])
    assert re.search(r"Berth was killed by signal 9.*\n  I\d{4} ", sandbox.output.read_text())


def test_runs_the_examples_for_shared_and_partitioned_gpus(start, tmp_path):
    attachable = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    remote = c.resource_slice("fabric", [c.device("far", fields=attachable, profile="far")], allNodes=True)
    waiting = g.claiming("patient", g.profile("far", deviceClassName=c.GPUS))
    (tmp_path / "far.json").write_text("".join(map(json.dumps, [remote, *waiting])))
    flags = [
        "--gpus=shared,partitioned",
        "--preset=gpu",
        "-f",
        EXAMPLES / "devices/work",
        tmp_path / "far.json",
    ]
    sandbox = start(*flags).wait_for("Ctrl-C")
    eventually(lambda: [cells[1] for cells in sandbox.rows("pods").values()] == ["Running"] * 9, 90, 0.5)
    template = "{range .items[*].status.allocation.devices.results[*]}{.pool}/{.device} {end}"
    assert Counter(sandbox.shell(f"kubectl get resourceclaims -o jsonpath='{template}'").split()) == {
        "gpu-1/gpu-0": 3,
        "gpu-1/gpu-1": 2,
        **dict.fromkeys(["gpu-2/gpu-0-half-0", "gpu-2/gpu-0-half-1", "gpu-2/gpu-1-half-0", "fabric/far"], 1),
    }
    assert "cannot write" not in sandbox.output.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpus", "mig"], "'mig' is not a list of counted"),
        (["--binaries", EXAMPLES], "has no kube-apiserver"),
    ],
)
def test_refuses_bad_flags_before_it_starts_anything(start, flags, message):
    sandbox = start(*flags)
    assert (sandbox.status(), sandbox.leftovers()) == (2, [])
    assert message in sandbox.output.read_text()
