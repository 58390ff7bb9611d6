"""The report of `berth simulate`, in Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.browser import MARKUP
from tests.support.report import figures_in

EXAMPLES = Path(__file__).parents[2] / "examples"
LONG = "a-rather-long-name-" * 12


@pytest.fixture
def show(tab, simulate, tmp_path):
    def show(objects, *flags):
        report = tmp_path / "report.html"
        result = simulate.text(json.dumps(objects), *flags, "--report", report)
        assert result.status == 0, result.err
        tab.page.goto(report.as_uri())
        return json.loads(result.out)

    yield show
    assert (tab.faults, [each for each in tab.requests if not each.endswith("/report.html")]) == ([], [])


def gpu_pod(name, gpus, arrives, runs, **fields):
    times = {"berth/arrives-after": arrives, "berth/runs-for": runs}
    return o.pod(name, extra={o.GPU: str(gpus)}, annotations=times, **fields)


def fragmented():
    """By default the small pods are spread, so that the large one waits for them."""
    nodes = [o.node(name, "64", extra={o.GPU: "2"}) for name in "mn"]
    return [*nodes, *[gpu_pod(name, 1, "0s", "2h") for name in "ab"], gpu_pod("large", 2, "30m", "1h")]


def test_two_runs_are_set_side_by_side_with_the_answer_first(show, tab):
    page = tab.page
    show([*fragmented(), gpu_pod("never", 3, "1h", "1h")], "--compare", "gpu", "--seed", "3")
    expect(page.locator("h1")).to_contain_text("With preset gpu, against default: 6 GPU-hours used (same)")
    answer = figures_in(page, "#answer")
    assert answer["GPU-hours idle"] == ["6", "6", "same"]
    assert answer["Mean wait"] == ["≥ 52m 30s", "≥ 30m", "-22m 30s -43%"]
    assert answer["Longest wait"] == ["≥ 2h", "≥ 2h", "same"]
    assert figures_in(page, "#sizes")["2 to 4 GPUs"][0] == "≥ 1h 45m of 2 pods longest ≥ 2h"
    expect(page.locator("#waited .columns > div").first.locator(".job")).to_contain_text(
        ["default/never", "default/large"]
    )
    expect(page.locator("#inputs")).to_contain_text("--compare gpu --seed 3")

    chart = page.locator("#timeline figure").first
    expect(chart.locator("path.line")).to_have_count(2)
    box = chart.locator("svg").bounding_box()
    under_pointer = "([x, y]) => document.elementFromPoint(x, y).textContent"
    tip = page.evaluate(under_pointer, [box["x"] + box["width"] / 4 + 1, box["y"] + box["height"] / 2])
    assert tip == "45m to 45m 56s\ndefault: 2\npreset gpu: 4"


def test_gpus_come_first_and_every_queue_is_in_some_row(show, tab, tmp_path):
    page, queues = tab.page, tmp_path / "queues.json"
    queues.write_text(json.dumps(q.tree(*[q.queue(f"q{n}") for n in range(20)])))
    widgets = {f"hugepages-{n}Mi": "1Gi" for n in range(9)}
    claim = [{"name": "gpu", "resourceClaimName": "claim"}]
    given = [
        *(o.node("cpu", "8", extra=widgets), o.node("dra", "1"), c.resource_slice("dra", 2)),
        *(c.device_class(), c.device_claim("claim")),
        q.pod(
            "few",
            "q19",
            "0",
            resourceClaims=claim,
            annotations={"berth/arrives-after": "1h", "berth/runs-for": "1h"},
        ),
        *[q.pod(f"p{n}", f"q{n % 19}", "10m", annotations={"berth/runs-for": "30m"}) for n in range(57)],
        o.pod("system", "7", extra=widgets, namespace="kube-system", annotations={"berth/runs-for": "30m"}),
    ]
    show(given, "--queues", queues)
    groups = figures_in(page, "#groups")
    assert [*list(groups)[:1], *list(groups)[-2:]] == ["root.q19", "the other 9", "no queue"]
    assert sum(int(each[0].split()[2]) for each in groups.values()) == 59
    assert next(iter(figures_in(page, "#use").items())) == (f"{c.GPUS} (DRA)", ["25%"])
    expect(page.locator("#nodes")).to_contain_text("1h in, when most GPUs were in use")
    assert page.locator("#nodes .few i").first.get_attribute("title") == "dra: 1 of 2 GPUs, 1 pod"


@pytest.mark.parametrize("timed", [True, False])
def test_users_text_stays_text_and_fits_a_phone(show, tab, tmp_path, timed):
    page, queues, resource = tab.page, tmp_path / f"<img src=x>{LONG}.json", f"a.b/{LONG}{MARKUP}"
    queues.write_text(json.dumps(q.tree(q.queue("default"))))
    times = {"berth/runs-for": "1m"} if timed else {}
    given = [
        o.node(MARKUP, labels={o.HOST: "n"}, extra={resource: "1"}),
        o.pod("fits", extra={resource: "1"}, annotations=times, namespace=f"{LONG}{MARKUP}"),
        o.pod(f"{LONG}{MARKUP}&#", nodeSelector={"disk": MARKUP}),
        o.member(MARKUP, "member"),
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    show(given, "--compare", queues)
    expect(page.locator("#use")).to_contain_text(resource)
    expect(page.locator("#waiting")).to_contain_text(f"{LONG}{MARKUP}&#")
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(each.bounding_box()["width"] > 250 for each in page.locator("svg").all())
    assert all(each.bounding_box()["height"] < 25 for each in page.locator("#answer .value").all())


def test_printing_keeps_the_colours_and_the_node_map(show, tab):
    show(fragmented(), "--compare", "gpu")
    tab.page.emulate_media(media="print")
    for each in ("#nodes .few i", "#sizes .bar >> nth=-2", "#answer .run i"):
        drawn = tab.page.locator(each).first
        expect(drawn).to_be_visible()
        expect(drawn).to_have_css("print-color-adjust", "exact")


def test_the_example_names_its_evicted_jobs(simulate, tab, tmp_path):
    given, report = (EXAMPLES / "cluster/nodes.yaml", EXAMPLES / "day.yaml"), tmp_path / "report.html"
    result = simulate.command(*given, "--queues", EXAMPLES / "queues.yaml", "--report", report, "-o", "json")
    tab.page.goto(report.as_uri())
    card = json.loads(result.out)["scorecard"]
    assert figures_in(tab.page, "#answer")["Evictions"] == [str(card["evictions"])]
    expect(tab.page.locator("#evicted")).to_contain_text(card["evicted"][0]["job"])


def test_the_report_stays_light_at_5000_nodes(simulate, tmp_path):
    pods = [o.pod(f"p{n}", annotations={"berth/arrives-after": f"{n}s"}) for n in range(2000)]
    given = json.dumps([*(o.node(f"node-{n}") for n in range(5000)), *pods])
    assert simulate.text(given, "--report", tmp_path / "report.html").status == 0
    assert (tmp_path / "report.html").stat().st_size < 500_000
