"""The dashboard while the cluster, its files and its connections change."""

import json
import signal

from playwright.sync_api import expect

from tests.support import objects as o
from tests.support import queues as q
from tests.support.browser import Dashboard
from tests.support.live import address


def test_it_follows_a_cluster_and_the_files_that_it_was_given(api, tab, tmp_path):
    page, queues, config = tab.page, tmp_path / "queues.json", tmp_path / "config.json"
    queues.write_text(json.dumps(q.tree(q.queue("a", most=2))))
    config.write_text(json.dumps(o.configuration()))
    api.create(o.node("n"), q.pod("big", "a", "6"))
    flags = "--kubeconfig", api.plane.kubeconfig(), "--queues", queues, "--config", config
    with Dashboard(tmp_path / "log", *flags) as dashboard:
        page.goto(dashboard.url)
        assert page.locator("#simulated").count() == 0
        page.get_by_role("link", name="default/big").click()
        expect(page.locator(".summary")).to_contain_text("It is held by queue root.a")
        queues.write_text("partitions: [")
        expect(page.get_by_role("alert")).to_contain_text("queues.json")
        queues.write_text(json.dumps(q.tree(q.queue("a"))))
        expect(page.locator("#explanation")).to_contain_text("Lower its request to 4 cpu.")
        lenient = {"plugins": {"multiPoint": {"disabled": [{"name": "NodeResourcesFit"}]}}}
        config.write_text(json.dumps(o.configuration(profiles=[lenient])))
        expect(page.locator(".summary")).to_contain_text("it fits n")
        api.call("PATCH", f"{address(o.pod('big'))}/status", {"status": {"phase": "Failed"}})
        expect(page.locator("#facts")).to_contain_text("Failed")
        api.delete(o.pod("big"))
        expect(page.locator("main")).to_contain_text("There is no pod default/big now.")


def test_it_lists_who_was_evicted_and_for_whom(api, tab, tmp_path):
    api.create(o.priority_class("urgent", 10), o.node("n"), o.pod("low", "4", nodeName="n"))
    api.berth()
    api.create(o.pod("high", "4", priorityClassName="urgent"))
    with Dashboard(tmp_path / "log", "--kubeconfig", api.plane.kubeconfig()) as dashboard:
        for path in ("", "evictions", "pod?name=default/low"):
            tab.page.goto(dashboard.url + path)
            expect(tab.page.locator("#evictions")).to_contain_text("default/high")


def test_focus_and_typed_text_survive_an_update(tab, tmp_path):
    page, given = tab.page, tmp_path / "input.json"

    def update(*names):
        given.write_text(json.dumps([o.node("n"), *(o.pod(name, "9") for name in names)]))

    update("b", "c")
    with Dashboard(tmp_path / "log", "-f", given) as dashboard:
        page.goto(f"{dashboard.url}waiting")
        page.get_by_role("link", name="default/b").focus()
        update("a", "b", "c")
        expect(page.locator("#units tbody tr")).to_have_count(3)
        expect(page.get_by_role("link", name="default/b")).to_be_focused()
        page.get_by_label("Name holds").fill("half typed")
        update("c")
        expect(page.locator("#units tbody tr")).to_have_count(1)
        expect(page.get_by_label("Name holds")).to_be_focused()
        expect(page.get_by_label("Name holds")).to_have_value("half typed")


def test_a_notice_stays_in_view_while_either_server_hangs_or_is_down(own_api, tab, tmp_path):
    api, page, notice = own_api(), tab.page, tab.page.get_by_role("alert")
    api.create_many([o.node(f"n{index}") for index in range(50)])

    def expect_notice(text):
        expect(notice).to_contain_text(f"{text} does not answer. Last updated at ")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert page.evaluate("scrollY") > 500
        expect(notice).to_be_in_viewport(ratio=1)

    with Dashboard(tmp_path / "log", "--kubeconfig", api.plane.kubeconfig()) as dashboard:
        with page.expect_response("**/status"):
            page.goto(f"{dashboard.url}nodes")
        for process, name in (
            (api.plane.servers["kube-apiserver"].process, "The API server"),
            (dashboard.process, "berth ui"),
        ):
            process.send_signal(signal.SIGSTOP)
            try:
                expect_notice(name)
            finally:
                process.send_signal(signal.SIGCONT)
            expect(notice).to_be_hidden()
        api.restart(while_down=lambda: expect_notice("The API server"))
        api.create(o.node("added"))
        expect(page.locator("#nodes")).to_contain_text("added")
        expect(notice).to_be_hidden()
        dashboard.process.send_signal(signal.SIGINT)
        assert dashboard.process.wait(20) == 0
        assert "Traceback" not in dashboard.log.read_text()
