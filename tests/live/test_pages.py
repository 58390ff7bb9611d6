import http.client
import json
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import objects as o
from tests.support import queues as q
from tests.support.browser import Dashboard, Tab, chromium

EXAMPLES = Path(__file__).parents[2] / "examples"
QUEUES = "--queues", EXAMPLES / "queues.yaml"
MARKUP = "<img src=x onerror=alert(1)>\"'</svg><script>alert(2)</script>"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser):
    opened = Tab(browser)
    yield opened
    opened.page.close()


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


def test_the_dashboard_shows_the_example_and_opens_explanations(tab, tmp_path):
    page = tab.page
    with Dashboard(tmp_path / "log", "-f", EXAMPLES / "cluster", *QUEUES) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#nodes .map i")).to_have_count(6)
        expect(page.locator("#use svg .bar")).to_have_count(3)
        expect(page.locator("#gangs tbody tr")).to_have_text(["research/train 4 4 0"], use_inner_text=True)
        expect(page.locator("#queues")).to_contain_text("research")
        expect(page.locator(".cause")).to_have_count(2)

        page.get_by_role("link", name="research/notebook").click()
        expect(page.locator("#panel li")).to_contain_text(["Raise the max of queue root.research to 9"])
        page.get_by_label("Explain a pod").fill("shop/db-0")
        page.keyboard.press("Enter")
        expect(page.locator("#panel")).to_contain_text("NodeResourcesFit")
        page.keyboard.press("Escape")
        expect(page.locator("#panel")).to_be_hidden()
        assert not tab.faults
        assert all(each.startswith(dashboard.url) for each in tab.requests)

        dashboard.process.send_signal(signal.SIGINT)
        assert dashboard.process.wait(20) == 0
        expect(page.get_by_role("alert")).to_contain_text("berth ui does not answer")
        assert "Traceback" not in dashboard.log.read_text()


def test_the_dashboard_follows_a_cluster(api, tab, tmp_path):
    page = tab.page
    api.create(o.node("a"))
    api.berth()
    with Dashboard(tmp_path / "log", "--kubeconfig", api.plane.kubeconfig()) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#waiting")).to_contain_text("No pod is waiting.")
        api.create(o.pod("big", "6"))
        page.get_by_role("link", name="default/big").click()
        expect(page.locator("#panel")).to_contain_text("Lower its request to 4 cpu.")
        api.create(o.node("b", "8"))
        expect(page.locator("#panel")).to_contain_text("It is bound to b.")
        expect(page.locator("#nodes .map i")).to_have_count(2)
        api.delete(o.pod("big"))
        expect(page.locator("#panel")).to_contain_text("There is no such pod now.")


def test_the_dashboard_follows_files_and_shows_users_text_as_text(tab, tmp_path):
    page, given = tab.page, tmp_path / "input.json"
    given.write_text(json.dumps(o.node("n")))
    with Dashboard(tmp_path / "log", "-f", given) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#waiting")).to_contain_text("No pod is waiting.")
        given.write_text(json.dumps({"kind": MARKUP}))
        expect(page.get_by_role("alert")).to_contain_text("input.json: not a Kubernetes object")
        given.write_text(json.dumps(spiteful()))
        page.get_by_role("link", name=f"default/{MARKUP}&#").click()
        expect(page.locator("#panel .summary")).to_contain_text(f"it selects disk={MARKUP}")
        expect(page.get_by_role("alert")).to_be_hidden()
        assert page.locator("#nodes .map i").get_attribute("title").startswith(MARKUP)
        assert (page.locator("img, body script").count(), tab.faults) == (0, [])


def test_the_dashboard_answers_only_to_local_names_and_only_to_reads(tmp_path):
    with Dashboard(tmp_path / "log", "-f", EXAMPLES / "cluster") as dashboard:
        address = urlsplit(dashboard.url)

        def status(host, method="GET"):
            link = http.client.HTTPConnection(address.hostname, address.port)
            link.request(method, "/board", headers={"Host": host})
            return link.getresponse().status

        assert {status(host) for host in (address.netloc, "localhost", "LOCALHOST:9000", "[::1]:80")} == {200}
        others = ("example.com", f"localhost.example.com:{address.port}", "localhost:1@example.com", "")
        assert {status(host) for host in others} == {403}
        assert status(address.netloc, "POST") == 405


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
