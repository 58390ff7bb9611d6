"""Chromium, and `berth ui` to point it at."""

import contextlib
import os
import re
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

from berth.sandbox.plane import Child
from tests.support.live import eventually

MARKUP = "<img src=x onerror=alert(1)>\"'</svg><script>alert(2)</script>"

expect.set_options(timeout=45_000)


@contextlib.contextmanager
def chromium():
    """The system's, or else the one that `make test` has Playwright install."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Tab:
    def __init__(self, browser):
        self.page = browser.new_context(viewport={"width": 1400, "height": 900}).new_page()
        self.faults, self.requests = [], []
        self.page.on("console", lambda message: self.faults.append(message.text))
        self.page.on("pageerror", self.faults.append)
        self.page.on("request", lambda request: self.requests.append(request.url))


def cells(page, table):
    """By the first cell of each row, its cells by their headings."""
    read = "table => [...table.rows].map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    headings, *rows = page.locator(table).evaluate(read)
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


class Dashboard(Child):
    def __init__(self, log, *flags):
        super().__init__([sys.executable, "-m", "berth", "ui", "--port=0", *flags], log)

    @property
    def url(self):
        return self.await_url(120)

    def await_url(self, seconds):
        eventually(lambda: "http://" in self.log.read_text() or self.process.poll() is not None, seconds)
        found = re.search(r"Serving (\S+)", self.log.read_text())
        assert found, self.log.read_text()
        return found[1]
