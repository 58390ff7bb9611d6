"""Draws the JSON of a live run: python -m benchmarks.chart bench.json > docs/performance.svg"""

import json
import sys
from pathlib import Path

import pygal
from pygal.style import Style

from benchmarks.live.contestants import BERTH, FLOOR, KUBE

COLOURS = {KUBE: "#e69f00", BERTH: "#0072b2", FLOOR: "#b8c0c8"}


def main(workloads):
    bursts = {
        name: each["results"] for name, each in workloads.items() if not each["results"][BERTH].get("p99_ms")
    }
    style = Style(
        background="white",
        plot_background="white",
        guide_stroke_color="#dde2e7",
        major_guide_stroke_color="#dde2e7",
        opacity=1,
        major_label_font_size=13,
        colors=tuple(COLOURS.values()),
        font_family="sans-serif",
        label_font_size=13,
    )
    chart = pygal.Bar(
        style=style,
        height=340,
        max_scale=8,
        js=[],
        no_prefix=True,
        x_labels=list(bursts),
        truncate_label=-1,
        y_title="pods a second",
    )
    for contestant in COLOURS:
        chart.add(contestant, [round(each[contestant]["pods_a_second"]) for each in bursts.values()])
    print(chart.render(is_unicode=True))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text())["workloads"])
