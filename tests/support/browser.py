"""Chromium, and `berth ui` to point it at."""

import contextlib
import os
import re
import shutil
import sys

from playwright.sync_api import sync_playwright

from berth.sandbox.plane import Child
from tests.support.live import eventually


@contextlib.contextmanager
def chromium():
    """The system's, or else the one that `make test` has Playwright install."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Tab:
    def __init__(self, browser):
        self.page = browser.new_page(viewport={"width": 1400, "height": 900})
        self.faults, self.requests = [], []
        self.page.on("console", lambda message: self.faults.append(message.text))
        self.page.on("pageerror", self.faults.append)
        self.page.on("request", lambda request: self.requests.append(request.url))


class Dashboard(Child):
    def __init__(self, log, *flags):
        super().__init__([sys.executable, "-m", "berth", "ui", "--port=0", *flags], log)

    @property
    def url(self):
        eventually(lambda: "http://" in self.log.read_text() or self.process.poll() is not None)
        found = re.search(r"Serving (\S+)", self.log.read_text())
        assert found, self.log.read_text()
        return found[1]
