import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from berth.sandbox.plane import LOOPBACK
from tests.support import objects as o
from tests.support.live import Api, address, eventually

FPGA = "example.com/fpga"


class Extender(ThreadingHTTPServer):
    """Its verbs are functions from a request to a reply, or to an HTTP status."""

    def __init__(self, verbs):
        self.calls = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):  # noqa: N805
                verb = handler.path.rpartition("/")[2]
                self.calls.append(
                    (verb, body := json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
                )
                reply = verbs[verb](body)
                handler.send_response(reply if isinstance(reply, int) else 200)
                handler.end_headers()
                handler.wfile.write(json.dumps(reply).encode())

        super().__init__((LOOPBACK, 0), Handler)
        self.verbs = {f"{verb}Verb": verb for verb in verbs}

    def config(self, scheme="http", **fields):
        return {
            "urlPrefix": f"{scheme}://{LOOPBACK}:{self.server_port}/api/",
            "weight": 9,
            **self.verbs,
            **fields,
        }


@pytest.fixture
def extender():
    servers = []

    def start(tls=None, **verbs):
        servers.append(server := Extender(verbs))
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()


@pytest.fixture
def extended(api, tmp_path):
    def start(*extenders, flags=()):
        (tmp_path / "config").write_text(json.dumps(o.configuration(extenders=extenders)))
        return api.berth(f"--config={tmp_path / 'config'}", *flags)

    return start


def test_filter_prioritize_and_bind_with_whole_objects(api, extender, extended):
    def only_allowed(body):
        allowed = body["Pod"]["metadata"]["annotations"]["allowed"]
        kept = [each for each in body["Nodes"]["items"] if each["metadata"]["name"] in allowed]
        return {"nodes": {"items": kept}, "failedNodes": dict.fromkeys("abc", "node(s) were not allowed")}

    def bind(body):
        binding = {
            "metadata": {"name": body["PodName"], "uid": body["PodUID"]},
            "target": {"name": body["Node"]},
        }
        Api(api.plane).call("POST", f"{address(o.pod(body['PodName']))}/binding", binding)
        return {"Error": ""}

    server = extender(filter=only_allowed, prioritize=lambda _: [{"host": "b", "score": 10}], bind=bind)
    api.create(o.node("a", "99"), o.node("b", "2"), o.node("c", "99"))
    api.create(
        *[
            o.pod(name, annotations={"allowed": nodes})
            for name, nodes in (("no", "x"), ("p", "ab"), ("q", "c"))
        ]
    )
    extended(server.config())
    eventually(lambda: api.bound() == {"p": "b", "q": "c"} and api.events("p"))
    assert "0/3 nodes are available: 3 node(s) were not allowed." in api.condition("no")["message"]
    assert [verb for verb, _ in server.calls].count("bind") == 2
    api.create(o.node("x"))
    eventually(lambda: api.bound().get("no") == "x")


def test_a_slow_extender_holds_up_only_its_own_pods_and_its_resource_is_left_to_it(api, extender, extended):
    release = threading.Event()
    server = extender(filter=lambda body: release.wait() and {"NodeNames": body["NodeNames"]})
    managed = [{"name": FPGA, "ignoredByScheduler": True}]
    api.create(
        o.node("n", "9"), *[o.pod(f"f{index}", extra={FPGA: "1"}) for index in range(3)], o.pod("plain")
    )
    extended(server.config(nodeCacheCapable=True, managedResources=managed, httpTimeout="1m"))
    eventually(lambda: server.calls and api.bound() == {"plain": "n"})
    assert len(server.calls) == 1
    release.set()
    eventually(lambda: len(api.bound()) == 4)
    assert len(server.calls) == 3


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda _: 500, "code 500"),
        (lambda _: {"Error": "out of order"}, "out of order"),
        (lambda _: {"NodeNames": 7}, "Expected `array | null`"),
        (lambda _: threading.Event().wait(1), "timed out"),
    ],
)
def test_a_failure_is_the_pods_error_unless_the_extender_is_ignorable(
    api, extender, extended, answer, message
):
    server = extender(filter=answer, prioritize=answer)
    api.create(o.node("a"), o.node("b"), o.pod("p"))
    strict = extended(server.config(httpTimeout="200ms"))
    condition = eventually(lambda: api.condition("p"))
    assert (condition["reason"], message in condition["message"]) == ("SchedulerError", True)
    strict.kill()
    extended(server.config(httpTimeout="200ms", ignorable=True))
    eventually(api.bound)


def test_a_binder_that_refuses_frees_the_room(api, extender, extended):
    server = extender(bind=lambda _: {"error": "no licence"})
    api.create(o.node("n", "1"), o.pod("f", extra={FPGA: "1"}))
    extended(server.config(managedResources=[{"name": FPGA, "ignoredByScheduler": True}]))
    assert "no licence" in eventually(lambda: api.condition("f"))["message"]
    api.create(o.pod("plain"))
    eventually(lambda: api.bound() == {"plain": "n"})


@pytest.mark.parametrize("knows_nodes", [True, False])
def test_preempt_chooses_among_the_candidates(api, extender, extended, knows_nodes):
    def only_b(body):
        victims = body["NodeNameToMetaVictims" if knows_nodes else "NodeNameToVictims"]
        assert victims.keys() == {"a", "b"}
        uids = [
            {"UID": each["UID"] if knows_nodes else each["metadata"]["uid"]} for each in victims["b"]["Pods"]
        ]
        return {"NodeNameToMetaVictims": {"b": {"Pods": uids}}}

    api.create(o.priority_class("high", 9), o.priority_class("middle", 5), o.node("a", "1"), o.node("b", "1"))
    api.create(o.pod("cheap", nodeName="a"), o.pod("dear", nodeName="b", priorityClassName="middle"))
    api.create(o.pod("p", priorityClassName="high"))
    extended(extender(preempt=only_b).config(nodeCacheCapable=knows_nodes))
    eventually(lambda: api.bound() == {"cheap": "a", "p": "b"})


def test_tls_is_verified_both_ways(api, extender, extended, authority, tmp_path):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.path)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(api.plane.authority, api.plane.authority.with_suffix(".key"))
    server = extender(tls, filter=lambda body: body)
    certificate, key = (base64.b64encode(each.encode()).decode() for each in authority.issue("berth"))
    api.create(o.node("n"), o.pod("p"))
    identity = {"certData": certificate, "keyData": key}
    misled = extended(server.config("https", tlsConfig={**identity, "caFile": str(authority.path)}))
    assert "certificate verify failed" in eventually(lambda: api.condition("p"))["message"]
    misled.kill()
    config = server.config(
        "https", enableHTTPS=True, tlsConfig={**identity, "caFile": str(api.plane.authority)}
    )
    berth = extended(config, flags=["--authorization-always-allow-paths=/configz"])
    eventually(api.bound)
    shown = berth.get("/configz")[1]
    assert (certificate in shown, key in shown) == (True, False)
