import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import objects as o
from tests.support import queues as q
from tests.support.browser import MARKUP

EXAMPLES = Path(__file__).parents[2] / "examples"
QUEUES = "--queues", EXAMPLES / "queues.yaml"


def spiteful():
    """Every name that a page shows."""
    node = o.node(MARKUP, labels={o.HOST: "n"}, extra={f"a.b/{MARKUP}": "1"})
    timed = {"berth/runs-for": "1m"}
    return [
        node,
        o.pod("fits", extra={f"a.b/{MARKUP}": "1"}, annotations=timed),
        o.pod(f"{MARKUP}&#", nodeSelector={"disk": MARKUP}),
        o.member(MARKUP, "member"),
    ]


def test_the_report_is_one_page_with_its_charts(tab, simulate, tmp_path):
    page, report = tab.page, tmp_path / "report.html"
    simulate.command(EXAMPLES / "cluster/nodes.yaml", EXAMPLES / "day.yaml", *QUEUES, "--report", report)
    page.goto(report.as_uri())
    expect(page.locator("section:has(svg) h2")).to_have_text(
        ["Use over time", "Waiting pods", "Waits", "Queues"]
    )
    lines = page.locator("section:has-text('Use over time') path.line.reactive").all()
    assert [line.bounding_box()["width"] > 400 for line in lines] == [True] * 3
    expect(page.locator("tr:has-text('Evictions')")).to_contain_text("6")
    assert (tab.requests, tab.faults) == ([report.as_uri()], [])


@pytest.mark.parametrize("timed", [True, False])
def test_the_report_shows_users_text_as_text(tab, simulate, tmp_path, timed):
    report, queues = tmp_path / "report.html", tmp_path / "<img src=x>.json"
    queues.write_text(json.dumps(q.tree(q.queue("default"))))
    given = json.dumps(spiteful()).replace("berth/runs-for", "berth/runs-for" if timed else "other")
    assert simulate.text(given, "--compare", queues, "--report", report).status == 0
    tab.page.goto(report.as_uri())
    expect(tab.page.locator("table.figures")).to_contain_text(f"Use of a.b/{MARKUP}")
    assert (tab.page.locator("img, script").count(), tab.faults) == (0, [])


def test_the_report_stays_light_at_5000_nodes(simulate, tmp_path):
    pods = [o.pod(f"p{n}", annotations={"berth/arrives-after": f"{n}s"}) for n in range(2000)]
    given = json.dumps([*(o.node(f"node-{n}") for n in range(5000)), *pods])
    assert simulate.text(given, "--report", tmp_path / "report.html").status == 0
    assert (tmp_path / "report.html").stat().st_size < 500_000
