"""Tables of figures and ratios, and the machine that they were taken on."""

import os
import platform
import re
import subprocess
import textwrap
from pathlib import Path

from benchmarks.live.contestants import BASELINE, BERTH, CONTROL, FLOOR, KUBE, LIMITS
from berth import __version__
from berth.sandbox.binaries import binary

_NAME_WIDTH, _WIDTH = 24, 12
_NOISY_CORES = 0.2


def machine():
    def version_of(program):
        output = subprocess.run([binary(program), "--version"], capture_output=True, text=True, check=True)
        return output.stdout.splitlines()[0].split()[-1]

    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return {
        "cores": len(os.sched_getaffinity(0)),
        "cpu": model[1] if model else platform.machine(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "system": platform.platform(),
        "versions": {
            "berth": __version__,
            "python": platform.python_version(),
            **{program: version_of(program) for program in (KUBE, "kube-apiserver", "etcd")},
        },
    }


def heading(facts):
    versions = ", ".join(f"{program} {version}" for program, version in facts["versions"].items())
    limits = (
        f"Every client may send {LIMITS['qps']:,} requests a second, with a burst of {LIMITS['burst']:,}."
    )
    return f"{facts['cores']} cores of {facts['cpu']}, {facts['memory_gib']} GiB\n{versions}\n{limits}"


def _line(name, cells):
    return name.ljust(_NAME_WIDTH) + "".join(cell.rjust(_WIDTH) for cell in cells)


def table(title, columns, results):
    """`columns` has the title and decimals of each figure, and `results` each contestant's figures."""
    lines = ["", textwrap.fill(title, 110), _line("", [name for name, _ in columns.values()])]
    for contestant, figures in results.items():
        if "unfinished" in figures:
            lines.append(f"{contestant:{_NAME_WIDTH}}DID NOT FINISH: {figures['unfinished']}")
            continue
        cells = ["-" if figures[key] is None else f"{figures[key]:,.{n}f}" for key, (_, n) in columns.items()]
        lines.append(_line(contestant, cells) + _doubts(figures))
    finished = {contestant: each for contestant, each in results.items() if "unfinished" not in each}
    for other in (KUBE, CONTROL, BASELINE):
        if {BERTH, other} <= finished.keys():
            cells = [_ratio(finished[BERTH][key], finished[other][key], ".2f") for key in columns]
            lines.append(_line(f"berth / {other}", cells))
    if {BERTH, FLOOR} <= finished.keys() and "p99_ms" not in columns:
        share = _ratio(finished[BERTH]["pods_a_second"], finished[FLOOR]["pods_a_second"], ".0%")
        lines.append(_line("share of the floor", [share]))
    return "\n".join(lines)


def _doubts(figures):
    lost = figures["cores_lost_to_others"]
    # The readings are in hundredths of a second, which is too coarse for a short run.
    noisy = lost > _NOISY_CORES and figures["seconds_with_events"] > 0.5
    restless = figures.get("began_at_rest") is False
    return f"  (other work took {lost:.1f} cores)" * noisy + "  (did not begin at rest)" * restless


def _ratio(figure, baseline, form):
    return format(figure / baseline, form) if figure is not None and baseline else "-"
