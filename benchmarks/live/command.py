"""The flags and the course of a run, which the two commands share."""

import argparse
import json
import statistics
from pathlib import Path

import uvloop

from benchmarks.live import report
from benchmarks.live.contestants import BASELINE, BERTH, CONTROL, LIMITS, takes_part
from benchmarks.live.heat import measure
from benchmarks.live.workloads import Workload
from berth.sandbox.plane import ControlPlane


def count(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def one_of(choices):
    def check(name):
        if name not in choices:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return name

    return check


def parser(module, description, pods, contestants):
    flags = argparse.ArgumentParser(
        f"python -m {module}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flags.add_argument("--nodes", type=count, default=5000, help="default: %(default)s")
    flags.add_argument("--pods", type=count, default=pods, help="default: %(default)s")
    flags.add_argument(
        "--contestants",
        type=lambda text: [*map(one_of(contestants), text.split(","))],
        default=",".join(contestants),
        help="in the order that they run; default: %(default)s",
    )
    flags.add_argument(
        "--baseline", metavar="PROGRAM", help="another `berth` to race, such as the last release"
    )
    flags.add_argument("--rounds", type=count, default=1, help="take the medians of so many; default: 1")
    flags.add_argument("--timeout", type=count, default=600, help="seconds for a stage; default: %(default)s")
    flags.add_argument("--json", type=Path, metavar="FILE", help="where to write every figure")
    return flags


def medians(rounds):
    """Of each figure, with the rounds themselves. A contestant that did not finish one has no figures."""
    unfinished = [each for each in rounds if "unfinished" in each]
    if unfinished or len(rounds) == 1:
        return (unfinished or rounds)[0]
    figures = {"rounds": rounds}
    for key, first in rounds[0].items():
        values = [each[key] for each in rounds]
        if isinstance(first, bool):
            figures[key] = all(values)
        elif not isinstance(first, list):
            figures[key] = None if None in values else statistics.median(values)
    return figures


class Run:
    def __init__(self, options):
        self.options, self.workloads = options, {}
        self.machine = report.machine()
        # A file that cannot be written shows now, and not after the first workload.
        self.write()
        print(report.heading(self.machine), flush=True)

    def race(self, name, plane: ControlPlane, workload: Workload, columns):
        """Gives what the control plane has stored to each contestant in turn."""
        plane.save()
        options = self.options
        others = [CONTROL] * (BERTH in options.contestants) + [BASELINE] * bool(options.baseline)
        rounds = {each: [] for each in options.contestants + others if takes_part(each, workload)}
        # Taking turns spreads the machine's noise over all.
        for _ in range(options.rounds):
            for contestant, figures in rounds.items():
                plane.restore()
                given = workload.control if contestant == CONTROL else workload
                figures.append(
                    uvloop.run(measure(plane, given, contestant, options.timeout, options.baseline))
                )
        results = {contestant: medians(figures) for contestant, figures in rounds.items()}
        nodes = sum(each["kind"] == "Node" for each in workload.cluster)
        self.workloads[name] = {"about": workload.about, "nodes": nodes, "results": results}
        pods = len(workload.arrivals or workload.waiting)
        print(
            report.table(f"{name}: {pods:,} to place on {nodes:,} nodes. {workload.about}", columns, results),
            flush=True,
        )
        self.write()

    def write(self):
        if self.options.json:
            settings = {
                "nodes": self.options.nodes,
                "pods": self.options.pods,
                "rounds": self.options.rounds,
                **LIMITS,
            }
            settings["baseline"] = self.options.baseline
            document = {"machine": self.machine, "settings": settings, "workloads": self.workloads}
            self.options.json.write_text(json.dumps(document, indent=1) + "\n")

    def exit_status(self):
        results = [figures for each in self.workloads.values() for figures in each["results"].values()]
        return int(any("unfinished" in figures for figures in results))
