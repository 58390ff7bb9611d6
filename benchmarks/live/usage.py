"""What processes have used, with their descendants, from /proc."""

import asyncio
import contextlib
import os
import re
import time
from pathlib import Path

from berth.sandbox.plane import Child

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
# A tenth of a core is more than the servers take with nothing to do.
_IDLE_CORES = 0.1


def _family(pid):
    folder = Path(f"/proc/{pid}")
    yield folder
    for thread in list((folder / "task").iterdir()):
        # A thread may end meanwhile.
        with contextlib.suppress(OSError):
            for child in (thread / "children").read_text().split():
                yield from _family(child)


def _texts(children, name):
    return [(folder / name).read_text() for child in children for folder in _family(child.process.pid)]


def cpu_seconds(*children: Child):
    # utime, stime, cutime and cstime, counted from after the program's name, which may have spaces.
    ticks = [each for stat in _texts(children, "stat") for each in stat.rpartition(")")[2].split()[11:15]]
    return sum(map(int, ticks)) / _TICKS_A_SECOND


def machine_cpu_seconds():
    """Of every process, and what a hypervisor took."""
    user, nice, system, _, _, *interrupts_and_steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + sum(interrupts_and_steal)) / _TICKS_A_SECOND


def peak_mib(*children: Child):
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", "".join(_texts(children, "status"))))) / 2**10


async def come_to_rest(*children: Child, over=0.3, most_seconds=60):
    """Whether they did. Work left from one stage would otherwise be charged to the next."""
    deadline = time.monotonic() + most_seconds
    while time.monotonic() < deadline:
        before = cpu_seconds(*children)
        await asyncio.sleep(over)
        if cpu_seconds(*children) - before <= _IDLE_CORES * over:
            return True
    return False
