"""Finding the cluster, and proving who Berth is."""

import base64
import json
import os
import sys

import pytest

from berth.cli.main import main
from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, eventually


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
