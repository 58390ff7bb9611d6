"""Charts as inline SVG, with no script."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pygal
from markupsafe import Markup
from pygal.style import Style

from berth.state.columns import Floats

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#666666", "#b8a900")
MAX_SERIES = len(_COLOURS)
_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground="#444c56",
    foreground_strong="#1f2328",
    foreground_subtle="#c8cfd6",
    guide_stroke_color="#dde2e7",
    major_guide_stroke_color="#dde2e7",
    colors=_COLOURS,
    font_family="system-ui, sans-serif",
    label_font_size=12,
    major_label_font_size=12,
    value_font_size=12,
    title_font_size=12,
    opacity=0.9,
    stroke_width=1.6,
)
# An axis that reaches so far has only whole numbers.
_FEWEST_COUNTED = 5
_TIME_UNITS = ((86400, "days"), (3600, "hours"), (60, "minutes"))


@dataclass(frozen=True)
class Chart:
    svg: Markup
    #: Names and colours. It is drawn in HTML, which can wrap it.
    legend: list[tuple[str, str]]


def over_time(series: Mapping[str, Floats], horizon: float, unit: str = "") -> Chart:
    """Each series has a value for each of some equal parts of the time. With no unit, they are counts."""
    size, name = next((each for each in _TIME_UNITS if horizon >= 3 * each[0]), (1, "seconds"))
    highest = max(float(each.max()) for each in series.values())
    top = (highest or 1) if unit else max(highest, _FEWEST_COUNTED)
    steps = {}
    for label, values in series.items():
        edges = np.linspace(0, horizon / size, len(values) + 1).repeat(2)[1:-1]
        steps[label] = list(zip(edges.tolist(), values.repeat(2).tolist(), strict=True))
    return _draw(pygal.XY, steps, 250, unit, show_dots=False, x_title=name, range=(0, top))


def columns(labels: Sequence[str], series: Mapping[str, Sequence[int]]) -> Chart:
    top = max(_FEWEST_COUNTED, *map(sum, zip(*series.values(), strict=True)))
    return _draw(pygal.StackedBar, series, 250, "", x_labels=labels, range=(0, top))


def shares(labels: Sequence[str], series: Mapping[str, Sequence[float]]) -> Chart:
    """A bar of up to 100% for each label."""
    upwards = {name: values[::-1] for name, values in series.items()}
    height = 40 + 30 * len(labels)
    return _draw(pygal.HorizontalStackedBar, upwards, height, "%", x_labels=labels[::-1], range=(0, 100))


def _draw(
    kind: Callable[..., pygal.Graph], series: Mapping[str, object], height: int, unit: str, **options: object
) -> Chart:
    chart = kind(
        style=_STYLE,
        width=560,
        height=height,
        margin=8,
        js=[],
        show_legend=False,
        truncate_label=28,
        max_scale=8,
        # The same chart then has the same text, and all can share their styles.
        no_prefix=True,
        value_formatter=lambda value: f"{value:,g}{unit}",
        **options,
    )
    for label, values in series.items():
        chart.add(label, values)
    tree = chart.render_tree()
    del tree.attrib["id"]
    for parent in list(tree.iter()):
        # Scripts, comments, and the data that only the scripts read.
        parent[:] = [
            each for each in parent if isinstance(each.tag, str) and each.tag not in ("script", "desc")
        ]
    legend = list(zip(series, _COLOURS, strict=False)) if len(series) > 1 else []
    return Chart(Markup(ElementTree.tostring(tree, encoding="unicode")), legend)
