import contextlib

import pytest

from berth.sandbox.plane import ControlPlane
from tests.support import objects as o
from tests.support.authority import Authority
from tests.support.browser import Tab, chromium
from tests.support.generate import NAMESPACES
from tests.support.live import SCHEDULER_USER, Api
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority") / "clients.crt")


@pytest.fixture(scope="session")
def plane(authority):
    with ControlPlane(
        [SCHEDULER_USER], [f"--client-ca-file={authority.path}", "--feature-gates=DRAExtendedResource=true"]
    ) as started:
        Api(started).create(*(o.namespace(name, **labels) for name, labels in NAMESPACES.items() if labels))
        yield started


@pytest.fixture
def api(plane):
    api = Api(plane)
    yield api
    api.clean_up()
    for scheduler in api.schedulers:
        log = scheduler.log.read_text()
        print(log[-3000:])
        assert "Traceback" not in log


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser):
    opened = Tab(browser)
    yield opened
    opened.page.context.close()


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as started:
        yield started


@pytest.fixture
def own_api():
    """For a test that needs other flags, or leaves objects that cannot be removed."""
    with contextlib.ExitStack() as stack:

        def start(*flags):
            api = Api(stack.enter_context(ControlPlane([SCHEDULER_USER], flags)))
            stack.enter_context(api.children)
            return api

        yield start
