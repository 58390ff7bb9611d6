"""A private folder and a process group that do not outlive this process, even if it is killed."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

# `read` returns when this process has died. SIGHUP ends the others in the group, and spares the shell.
_SCRIPT = 'trap "" HUP; read -r _; kill -s HUP 0; sleep 1; rm -rf -- "$1"; kill -s KILL 0'


class Janitor:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="berth-"))
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "berth-janitor", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        #: For children to join. A terminal's Ctrl-C does not reach it, so none of them dies unasked.
        self.group = self._shell.pid

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.killpg(self.group, signal.SIGKILL)
        self._shell.communicate()
