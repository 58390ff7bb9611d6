"""The dashboard's views, in Chromium, on a generated fleet."""

import http.client
import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from berth.web.dashboard.views import VIEWS
from tests.support import claims as c
from tests.support import objects as o
from tests.support import queues as q
from tests.support.browser import MARKUP, Dashboard, cells
from tests.support.fleet import RACK, fleet, gpu_node, job

LONG = "a-name-" + "x" * 200
#: Each view, with a query under which it has something to show.
PATHS = {
    **dict.fromkeys(VIEWS, ""),
    "/gang": "name=lab/pair",
    "/node": "name=shared",
    "/pod": "name=lab/wide",
    "/queue": "name=root.lab",
    "/search": "q=a",
}


def lab():
    """One of each thing that the fleet lacks, in a queue and on a model of their own."""
    spare = {"nodeSelector": {RACK: "rack-lab"}}
    groups = [o.pod_group("pair", 2), o.pod_group("empty", 3), o.pod_group("halved", 2)]
    for group in groups:
        group["metadata"]["namespace"] = "lab"
    shares = [
        (c.device_claim(name, c.wanting(capacity={"requests": {"memory": size}})), c.claiming(name, name))
        for name, size in (("quarter", "20Gi"), ("half", "40Gi"))
    ]
    device = c.device("gpu-0", fields={"allowMultipleAllocations": True}, productName="L40")
    return [
        *(
            gpu_node(name, "B200", "rack-lab", taints=[o.taint("lab")])
            for name in ("starved", "held", "spare")
        ),
        gpu_node("drained", "B200", "rack-lab", unschedulable=True),
        job("hog", "lab", 2, "96", nodeName="starved", user="tuner", app="sweep"),
        job("tenant", "lab", 3, "53200m", nodeName="held", user="trainer", activeDeadlineSeconds=3600),
        job(
            "stays",
            "lab",
            1,
            nodeName="spare",
            labels={o.GANG: "halved"},
            user="trainer",
            tolerations=[{"key": "lab"}],
        ),
        job(
            "wide",
            "lab",
            8,
            priority=7,
            tolerations=[{"key": "lab"}],
            activeDeadlineSeconds=60,
            preemptionPolicy="Never",
            **spare,
        ),
        job(LONG, "lab", 9),
        *groups,
        *(
            job(
                f"pair-{n}",
                "lab",
                8,
                labels={o.GANG: "pair"},
                priority=3,
                preemptionPolicy="Never",
                nodeSelector={RACK: "none"},
            )
            for n in range(2)
        ),
        job("done", "lab", 1, nodeName="spare") | {"status": {"phase": "Succeeded"}},
        o.node("shared"),
        c.device_class(),
        c.resource_slice("shared", devices=[device]),
        *(each for pair in shares for each in pair),
    ]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, (objects, queues) = tmp_path_factory.mktemp("fleet"), fleet(nodes=40, waiting=240, teams=4)
    root = queues["partitions"][0]["queues"][0]
    root["queues"] = [
        *root["queues"],
        q.queue("default"),
        q.queue("lab", guaranteed={o.GPU: 4}, most={o.GPU: 40}),
    ]
    root["properties"] = {"berth.fairshare.halflife": "168h"}
    (folder / "fleet.json").write_text(json.dumps([*objects, *lab()]))
    (folder / "queues.json").write_text(json.dumps(queues))
    flags = "-f", folder / "fleet.json", "--queues", folder / "queues.json", "--backfill"
    with Dashboard(folder / "log", *flags) as dashboard:
        yield dashboard.url.rstrip("/")
        assert "Traceback" not in dashboard.log.read_text()


def test_every_view_has_its_own_title_says_that_it_is_simulated_and_fits_a_phone(tab, served):
    page, titles = tab.page, set()
    page.set_viewport_size({"width": 390, "height": 800})
    for path, query in PATHS.items():
        assert page.goto(f"{served}{path}?{query}").status == 200
        titles.add(page.title())
        expect(page.locator("#simulated")).to_contain_text("simulated outcome")
        if page.locator("#explanation").count():
            page.wait_for_selector(".summary")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
    assert (len(titles), tab.faults) == (len(PATHS), [])
    assert all(each.startswith(served) for each in tab.requests)


@pytest.mark.parametrize(("scheme", "is_dark"), [("dark", True), ("light", False)])
def test_it_follows_the_systems_colours(tab, served, scheme, is_dark):
    tab.page.emulate_media(color_scheme=scheme)
    tab.page.goto(served)
    style = tab.page.evaluate(
        "(({color, backgroundColor}) => [backgroundColor, color])(getComputedStyle(document.body))"
    )
    ground, ink = (sum(map(int, re.findall(r"\d+", each))) for each in style)
    assert (ground < 150, ink > 600) == (is_dark, is_dark)


@pytest.mark.parametrize(
    ("text", "table", "name"),
    [
        ("ENAN", "pods", "lab/tenant"),
        ("lab done", "pods", "lab/done"),
        ("b/pai", "gangs", "lab/pair"),
        ("tarv", "nodes", "starved"),
        ("t.la", "queues", "root.lab"),
        ("tune", "users", "tuner"),
    ],
)
def test_search_finds_part_of_any_name(tab, served, text, table, name):
    tab.page.goto(served)
    tab.page.get_by_label("Search").fill(text)
    tab.page.keyboard.press("Enter")
    tab.page.locator(f"#{table}").get_by_role("link", name=name, exact=True).click()
    assert any("/search?q=" in each for each in tab.requests)
    expect(tab.page.locator("main")).to_contain_text(name if table != "users" else "lab/hog")


def test_running_and_finished_pods_are_shown_and_old_links_work(tab, served):
    page = tab.page
    page.goto(f"{served}/#pod=lab%2Ftenant")
    expect(page.locator(".summary")).to_contain_text("It is bound to held")
    expect(page.locator("#facts")).to_contain_text("3 GPU, 53.2 CPU, 64Gi memory")
    page.goto(f"{served}/pod?name=lab/done")
    expect(page.locator("#facts")).to_contain_text("Succeeded")
    assert page.goto(f"{served}/pod?name=lab/none").status == 404


def test_lists_are_filtered_sorted_and_paged(tab, served):
    page = tab.page
    page.goto(f"{served}/waiting")
    expect(page.locator(".pages")).to_contain_text("1 to 50 of 222")
    page.get_by_role("link", name="Last").click()
    expect(page.locator("#units tbody tr")).to_have_count(22)
    for field, value in (("Queue", "root.lab"), ("Namespace", "lab")):
        page.goto(f"{served}/waiting")
        page.get_by_role("combobox", name=field).select_option(value)
        page.get_by_role("button", name="Filter").click()
        page.locator("thead").get_by_role("link", name="GPUs").click()
        expect(page.locator("[aria-sort=ascending]")).to_have_text("GPUs")
        assert [row["GPUs"] for row in cells(page, "#units").values()] == ["8", "9", "16"]
    page.locator("thead").get_by_role("link", name="GPUs").click()
    expect(page.locator("#units tbody th").first).to_have_text("lab/pair")
    page.get_by_role("combobox", name="Cause").select_option(cells(page, "#units")[f"lab/{LONG}"]["Cause"])
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#units tbody th")).to_have_text([f"lab/{LONG}"])
    assert page.goto(f"{served}/pods?page=-1&sort=__class__&q=%00").status == 200


def test_waiting_work_is_in_order_with_its_size_and_start(tab, served):
    tab.page.goto(f"{served}/waiting")
    units = cells(tab.page, "#units")
    first, *others = units.values()
    assert (next(iter(units)), first["Turn"], first["Expected start"]) == ("lab/wide room kept", "1", "in 1h")
    assert {each["Priority"] for each in others} <= {"3", "0"}
    assert any(each["Expected start"].startswith("in ") for each in others)
    tab.page.goto(f"{served}/gangs?namespace=lab")
    gangs = cells(tab.page, "#gangs")
    assert [gangs["lab/pair"][each] for each in ("Minimum", "Waiting", "GPUs", "Priority")] == [
        "2",
        "2",
        "16",
        "3",
    ]
    assert gangs["lab/empty"]["Waits for"].startswith("It has no pods: waiting until 3 of its pods exist")
    broken = "It is broken: it needs 2 members and runs with 1; it holds 1 GPU idle."
    assert gangs["lab/halved"]["Waits for"] == broken
    tab.page.goto(f"{served}/pod?name=lab/wide")
    expect(tab.page.locator(".start")).to_contain_text("expected to start in 1h,")
    expect(tab.page.locator("#explanation ol")).to_contain_text("It then starts on")


def test_gpus_are_shown_by_model_by_rack_and_on_each_node(tab, served):
    page = tab.page
    page.goto(f"{served}/gpus")
    models, racks = cells(page, "#models"), cells(page, "#racks")
    expected = {"Used": "6", "Reserved": "5", "Stranded": "6", "Cordoned": "8", "Free": "7"}
    expected["Largest job that fits now"] = "7 in a pod, 7 in a gang"
    assert expected.items() <= models["B200"].items()
    assert expected.items() <= racks["rack-lab"].items()
    assert (models.keys(), models["L40"]["Used"]) == ({"A100", "B200", "H100", "L40"}, "0.75")
    page.get_by_role("link", name="rack-lab").click()
    page.get_by_role("link", name="held").click()
    expect(page.locator("#facts")).to_contain_text(re.compile(r"3 used,\s*5 reserved.*lab/wide", re.S))
    assert list(cells(page, "#pods")) == ["lab/tenant"]
    page.goto(f"{served}/node?name=shared")
    expect(page.locator("#devices td div")).to_have_text(
        ["default/half 40Gi memory", "default/quarter 20Gi memory"]
    )


def test_a_queue_shows_who_uses_it_against_its_bounds(tab, served):
    page = tab.page
    page.goto(f"{served}/queues")
    page.get_by_role("link", name="root.lab").click()
    page.wait_for_selector("#limits")
    gpus = cells(page, "#limits")[o.GPU]
    assert [gpus[each] for each in ("Used", "Guaranteed", "Max")] == ["6", "4", "40"]
    assert {name: row["GPUs"] for name, row in cells(page, "#users").items()} == {
        "trainer": "4",
        "tuner": "2",
        "nobody": "0",
    }
    assert cells(page, "#queues")["root.lab"]["Fair share"] == "17%"
    assert cells(page, "#users")["trainer"]["Fair share"] == "33%"
    assert cells(page, "#applications")["sweep"]["CPU"] == "96"


def test_seven_tabs_all_work(tab, served):
    pages = [tab.page.context.new_page() for _ in range(7)]
    for page in pages:
        page.goto(f"{served}/pod?name=lab/tenant")
    for page in pages:
        expect(page.locator(".summary")).to_be_visible()
        with page.expect_response("**/status", timeout=20_000):
            pass


def test_it_answers_only_to_local_names_and_only_to_reads(served):
    address = urlsplit(served)

    def status(host, method="GET"):
        link = http.client.HTTPConnection(address.hostname, address.port)
        link.request(method, "/status", headers={"Host": host})
        return link.getresponse().status

    assert {status(host) for host in (address.netloc, "localhost", "LOCALHOST:9000", "[::1]:80")} == {200}
    others = ("example.com", f"localhost.example.com:{address.port}", "localhost:1@example.com", "")
    assert {status(host) for host in others} == {403}
    assert status(address.netloc, "POST") == 405


def test_it_follows_files_and_shows_users_text_as_text(tab, tmp_path):
    page, given = tab.page, tmp_path / "input.json"
    given.write_text(json.dumps(o.node("n")))
    node = o.node(MARKUP, labels={o.HOST: "n", RACK: MARKUP}, extra={f"a.b/{MARKUP}": "1", o.GPU: "1"})
    spiteful = [
        node,
        o.pod("fits"),
        o.pod(f"{MARKUP}&#", nodeSelector={"disk": MARKUP}),
        o.member(MARKUP, "member"),
    ]
    with Dashboard(tmp_path / "log", "-f", given) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#waiting")).to_contain_text("No pod is waiting.")
        given.write_text(json.dumps({"kind": MARKUP}))
        expect(page.get_by_role("alert")).to_contain_text("input.json: not a Kubernetes object")
        given.write_text(json.dumps(spiteful))
        page.get_by_role("link", name=f"default/{MARKUP}&#").click()
        expect(page.locator(".summary")).to_contain_text(f"it selects disk={MARKUP}")
        expect(page.get_by_role("alert")).to_be_hidden()
        page.locator("#explanation").get_by_role("link", name=MARKUP).click()
        expect(page).to_have_title(f"Node {MARKUP} · Berth")
        for path in ("", "gpus", "gangs", "waiting", "nodes", "search?q=<img"):
            page.goto(dashboard.url + path)
            assert page.locator("img, body script").count() == 0
        assert tab.faults == []
