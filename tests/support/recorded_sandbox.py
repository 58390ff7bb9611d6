"""`berth record`, and a sandbox in which the real kube-scheduler decides."""

import contextlib
import json
import re
import shlex
import signal
import subprocess
import sys
import zlib

from berth.sandbox.binaries import binary
from berth.sandbox.plane import Child
from tests.support import objects as o
from tests.support.live import eventually

GPU = "nvidia.com/gpu"
BERTH = [sys.executable, "-m", "berth"]


class Recorder(Child):
    def __init__(self, path, kubeconfig, *flags, launcher=()):
        self.path, log = path, path.with_suffix(".log")
        log.unlink(missing_ok=True)
        super().__init__([*launcher, *BERTH, "record", path, f"--kubeconfig={kubeconfig}", *flags], log)

    def ready(self):
        eventually(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def lines(self, event):
        """Those that have been written whole."""
        data, text = self.path.read_bytes(), b""
        while (member := zlib.decompressobj(31)) and (part := member.decompress(data)) and member.eof:
            data, text = member.unused_data, text + part
        return [each for each in map(json.loads, text.splitlines()) if each["event"] == event]

    def wait_for(self, event, number=1):
        eventually(lambda: len(self.lines(event)) >= number, 120, 0.2)
        return self

    def status(self):
        status = self.process.wait(120)
        assert "Traceback" not in self.log.read_text()
        return status

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.status() == 0


class UnderKubeScheduler(contextlib.ExitStack):
    """The sandbox's own Berth serves a name that no pod has."""

    def __init__(self, folder, *flags):
        super().__init__()
        self._folder, self._flags = folder, flags

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            config, log = self._folder / "idle.json", self._folder / "sandbox.log"
            config.write_text(json.dumps(o.configuration(profiles=[{"schedulerName": "idle"}])))
            sandbox = stack.enter_context(Child([*BERTH, "sandbox", f"--config={config}", *self._flags], log))
            stack.callback(sandbox.process.wait, 60)
            stack.callback(sandbox.process.terminate)
            eventually(lambda: "Ctrl-C" in log.read_text() or sandbox.process.poll() is not None, 180)
            exported = re.search(r"export KUBECONFIG=(.*)", log.read_text())
            assert exported, log.read_text()
            self.kubeconfig = shlex.split(exported[1])[0]
            flags = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
            stack.enter_context(Child([binary("kube-scheduler"), *flags], self._folder / "scheduler.log"))
            self.kubectl("create -f -", o.pod("probe"))
            self.kubectl("wait --for=condition=Ready pod/probe --timeout=120s")
            self.kubectl("delete pod/probe")
            self.push(stack.pop_all())
        return self

    def kubectl(self, command, *manifests):
        own = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._folder / 'cache'}"
        given = "".join(map(json.dumps, manifests))
        return subprocess.check_output([binary("kubectl"), *own, *command.split()], input=given, text=True)

    def record(self, path, *flags):
        return self.enter_context(Recorder(path, self.kubeconfig, *flags)).ready()


def gpu_pod(name, gpus=1, seconds=None, **fields):
    notes = {"berth/runs-for": f"{seconds:g}s"} if seconds else None
    tolerations = [{"operator": "Exists"}]
    return o.pod(name, extra={GPU: str(gpus)}, annotations=notes, tolerations=tolerations, **fields)
