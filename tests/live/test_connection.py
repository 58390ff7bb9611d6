"""Finding the cluster, and proving who Berth is."""

import base64
import json
import os
import sys
import urllib.request

import pytest

from berth.cli.main import main
from tests.support import objects as o
from tests.support.browser import Dashboard
from tests.support.live import SCHEDULER_USER, address, eventually

#: Prints the token in a file, for two seconds. While there is no such file it waits, and says so.
PLUGIN = """
import datetime, json, pathlib, signal, sys, time
# It may outlive the Berth that started it.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
token = pathlib.Path(sys.argv[1])
while not token.exists():
    token.with_suffix(".awaited").touch()
    time.sleep(0.05)
expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
print(json.dumps({"status": {"token": token.read_text(), "expirationTimestamp": expiry.isoformat()}}))
"""


def with_plugin(api, server, token):
    path = api.plane.kubeconfig(server=server)
    config = json.loads(path.read_text())
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "interactiveMode": "Never",
    }
    config["users"][0]["user"] = {"exec": plugin | {"args": ["-S", "-c", PLUGIN, str(token)]}}
    path.write_text(json.dumps(config))
    return path


@pytest.fixture
def with_user(api, tmp_path):
    """Starts Berth with no flags, on a kubeconfig split over two files."""

    def start(user):
        config = json.loads(api.plane.kubeconfig().read_text())
        (tmp_path / "cluster").write_text(json.dumps(config | {"users": None}))
        (tmp_path / "user").write_text(json.dumps({"users": [{"name": "admin", "user": user}]}))
        api.create(o.node("n"), o.pod("p"))
        paths = os.pathsep.join(str(tmp_path / name) for name in ("absent", "cluster", "user"))
        return api.berth(env=os.environ | {"KUBECONFIG": paths})

    return start


def test_a_token_file_is_read_again_when_it_rotates(api, with_user, tmp_path):
    (tmp_path / "token").write_text("expired")
    berth = with_user({"tokenFile": "token"})
    eventually(lambda: berth.logged("Unauthorized"))
    (tmp_path / "token").write_text(api.plane.tokens[SCHEDULER_USER] + "\n")
    eventually(api.bound)


@pytest.mark.parametrize("proof", ["token", "certificate"])
def test_an_exec_plugin_supplies_the_credentials(api, with_user, authority, proof):
    certificate, key = authority.issue(SCHEDULER_USER)
    status = (
        {"token": api.plane.tokens[SCHEDULER_USER]}
        if proof == "token"
        else {"clientCertificateData": certificate, "clientKeyData": key}
    )
    script = (
        "import json, os; asked = json.loads(os.environ['KUBERNETES_EXEC_INFO']); "
        "print(json.dumps(asked | json.loads(os.environ['REPLY'])))"
    )
    variables = [{"name": "REPLY", "value": json.dumps({"status": status})}]
    with_user(
        {
            "exec": {
                "apiVersion": "client.authentication.k8s.io/v1",
                "command": sys.executable,
                "args": ["-c", script],
                "env": variables,
            }
        }
    )
    eventually(api.bound)


def test_a_slow_plugin_holds_up_neither_the_lease_nor_bindings(api, tmp_path):
    lease, token = o.manifest("coordination.k8s.io/v1", "Lease", "slow", "kube-system"), tmp_path / "token"
    token.write_text(api.plane.tokens["admin"])
    election = "--leader-elect-resource-name=slow", "--leader-elect-retry-period=200ms"
    berth = api.berth(*election, kubeconfig=with_plugin(api, "", token))
    eventually(lambda: berth.logged('"Scheduling"'))
    token.unlink()
    eventually(token.with_suffix(".awaited").exists)
    # Fifteen renewals take longer than any of the plugin's tokens is good for.
    renewals = set()
    eventually(lambda: renewals.add(api.get(lease)["spec"]["renewTime"]) or len(renewals) > 15)
    api.create(o.node("n"), o.pod("p"))
    eventually(api.bound)
    token.write_text(api.plane.tokens["admin"])
    api.call("DELETE", address(lease))


def test_run_and_ui_outlast_an_expired_credential_and_a_restart_of_the_server(api, proxy, tmp_path):
    token, first, second = tmp_path / "token", api.plane.tokens[SCHEDULER_USER], api.plane.tokens["admin"]
    token.write_text(first)
    api.create(o.node("n"))
    config = with_plugin(api, proxy.url, token)
    api.berth(kubeconfig=config)
    with Dashboard(tmp_path / "log", "--kubeconfig", config) as dashboard:
        opener, url = urllib.request.build_opener(urllib.request.ProxyHandler({})), dashboard.url

        def both_see(name):
            api.create(o.pod(name), o.pod(f"{name}-too-large", "99"))
            eventually(lambda: name in api.bound(), 60)
            eventually(
                lambda: f"{name}-too-large".encode() in opener.open(f"{url.rstrip('/')}/waiting").read(),
                60,
                0.2,
            )

        both_see("first")
        (tmp_path / "next").write_text(second)
        (tmp_path / "next").replace(token)
        proxy.revoked.add(f"Bearer {first}")
        api.restart()
        both_see("second")
        assert "Traceback" not in dashboard.log.read_text()


def test_a_plugin_that_is_missing_is_named_with_its_hint(with_user):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./absent",
        "installHint": "Get it.",
    }
    berth = with_user({"exec": plugin})
    assert berth.process.wait(30) == 2
    assert berth.logged("absent was not found. Get it.")


def test_a_simulation_of_a_cluster_is_written_as_a_report(api, tmp_path):
    api.create(o.node("the-node"), o.pod("the-pod", "99"))
    flags = "--from-cluster", f"--kubeconfig={api.plane.kubeconfig()}", f"--report={tmp_path / 'report.html'}"
    assert main(["simulate", *flags]) == 0
    assert all(
        each in (tmp_path / "report.html").read_text() for each in ("the-node", "the-pod", "Insufficient cpu")
    )


def test_a_client_certificate_is_presented(api, with_user, authority, tmp_path):
    certificate, key = authority.issue(SCHEDULER_USER)
    (tmp_path / "key.pem").write_text(key)
    with_user(
        {"client-certificate-data": base64.b64encode(certificate.encode()).decode(), "client-key": "key.pem"}
    )
    eventually(api.bound)


def test_credentials_that_cannot_be_had_stop_the_start(with_user):
    berth = with_user({"tokenFile": "absent"})
    assert berth.process.wait(30) == 2
    assert berth.logged("cannot load the credentials")


def test_no_cluster_at_all_is_explained(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert main(["run", "--secure-port=0"]) == 2
    assert "no cluster is configured" in capsys.readouterr().err


def test_the_client_limit_paces_requests(api):
    api.create(o.node("n", "99"), *(o.pod(f"p{i}") for i in range(20)))
    # The first lists take about 20 of the burst. Events have a limit of their own.
    berth = api.berth("--kube-api-qps=0.001", "--kube-api-burst=30")
    eventually(lambda: len(api.events("p0")))
    assert berth.process.poll() is None
    assert 0 < len(api.bound()) < 20
