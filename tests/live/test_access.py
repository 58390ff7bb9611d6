import json
import shutil
import socket
import ssl

import pytest

from berth.cli.main import main
from berth.live.client import kubeconfig
from berth.sandbox.plane import LOOPBACK
from tests.support import objects as o
from tests.support.authority import Authority
from tests.support.live import SCHEDULER_USER, eventually, granted

GUARDED = ("/metrics", "/metrics/slis", "/metrics/resources", "/configz")


@pytest.fixture
def delegating(api):
    path = api.plane.kubeconfig(SCHEDULER_USER)
    return [f"--authentication-kubeconfig={path}", f"--authorization-kubeconfig={path}"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def presenting(authority, folder, *who):
    (folder / "client.pem").write_text("".join(authority.issue(*who)))
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(folder / "client.pem")
    return context


def test_tokens_and_rights_are_reviewed_and_remembered(api, proxy):
    path = api.plane.kubeconfig(SCHEDULER_USER, proxy.url)
    flags = [f"--authentication-kubeconfig={path}", f"--authorization-kubeconfig={path}"]
    berth = api.berth(*flags, "--authorization-webhook-cache-unauthorized-ttl=0s").ready()
    api.create(o.manifest("v1", "ServiceAccount", "prometheus", "default"))
    token = bearer(api.token("default", "prometheus"))
    for page in GUARDED:
        replies = [berth.get(page, headers=each) for each in ({}, bearer("forged"), token)]
        assert [(status, len(text) < 100) for status, text in replies] == [
            (403, True),
            (401, True),
            (403, True),
        ]
    rule = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
    api.create(*granted("scrape", [rule], "system:serviceaccount:default:prometheus"))
    eventually(lambda: berth.get("/metrics", headers=token)[0] == 200)
    asked = len([path for _, path in proxy.requests if "reviews" in path])
    assert berth.get("/metrics", headers=token)[0] == 200
    assert len([path for _, path in proxy.requests if "reviews" in path]) == asked
    proxy.meddle = lambda _, path: 500 if "reviews" in path else None
    assert [berth.get("/configz", headers=each)[0] for each in (bearer("new"), token)] == [401, 500]


def test_client_certificates_are_checked_against_the_clusters_authority(api, delegating, authority, tmp_path):
    berth = api.berth(*delegating).ready()

    def status(*who, signer=authority):
        try:
            return berth.get("/metrics", presenting(signer, tmp_path, *who))[0]
        except OSError:
            return "refused"

    eventually(lambda: status("ann", "system:masters") == 200)
    assert [status("ann", "system:monitoring"), status("ann", "dev")] == [200, 403]
    assert status("ann", "system:masters", signer=Authority(tmp_path / "stranger.crt")) == "refused"


def test_certificates_and_the_client_authority_reload(api, tmp_path):
    authority, served = Authority(tmp_path / "ca.crt"), tmp_path / "served.pem"
    (tmp_path / "named.pem").write_text(named := "".join(authority.issue("named")))

    def seen(name):
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with context.wrap_socket(
            socket.create_connection((LOOPBACK, berth.port)), server_hostname=name
        ) as link:
            return ssl.DER_cert_to_PEM_cert(link.getpeercert(binary_form=True))

    served.write_text("".join(authority.issue("first")))
    files = [
        f"--tls-cert-file={served}",
        f"--tls-private-key-file={served}",
        f"--client-ca-file={authority.path}",
    ]
    berth = api.berth(
        *files, f"--tls-sni-cert-key={tmp_path}/named.pem,{tmp_path}/named.pem:*.example"
    ).ready()
    assert (seen("a.example") in named, seen(None) in served.read_text()) == (True, True)
    served.write_text("half a file")
    eventually(lambda: berth.logged("Keeping the certificates"))
    old = presenting(authority, tmp_path, "ann", "system:masters")
    assert berth.get("/configz", old)[0] == 200
    authority = Authority(tmp_path / "ca.crt")
    served.write_text("".join(authority.issue("second")))
    eventually(lambda: seen(None) in served.read_text())
    assert berth.get("/configz", presenting(authority, tmp_path, "ann", "system:masters"))[0] == 200
    with pytest.raises(OSError, match=r"(?i)ssl|reset|closed"):
        berth.get("/configz", old)


def test_a_lookup_that_must_succeed_and_cannot_stops_the_start(api, tmp_path):
    api.create(o.manifest("v1", "ServiceAccount", "powerless", "default"))
    path = api.plane.kubeconfig(token=api.token("default", "powerless"))
    berth = api.berth(f"--authentication-kubeconfig={path}", "--authentication-tolerate-lookup-failure=false")
    assert berth.process.wait(30) == 2
    assert berth.logged("cannot read ConfigMap kube-system/extension-apiserver-authentication")


def test_a_production_command_line_starts_and_serves_the_other_pages(api, delegating, tmp_path):
    limited = o.container(requests={"cpu": "500m"}) | {"resources": {"limits": {"cpu": "2", "memory": "1Ki"}}}
    api.create(o.node("n"), o.pod("p", containers=[limited]), o.pod("large", "9"))
    connection = {"kubeconfig": str(api.plane.kubeconfig(SCHEDULER_USER))}
    (tmp_path / "config").write_text(json.dumps(o.configuration(clientConnection=connection)))
    flags = [
        "--authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics",
        f"--config={tmp_path / 'config'}",
        "--contention-profiling=true",
        "--kube-api-burst=500",
        "--kube-api-qps=500",
        "--leader-elect=true",
        "--profiling=true",
        f"--tls-cert-file={api.plane.authority}",
        f"--tls-private-key-file={api.plane.authority.with_suffix('.key')}",
        "--v=2",
    ]
    api.delete(o.manifest("coordination.k8s.io/v1", "Lease", "kube-scheduler", "kube-system"))
    berth, admin = api.berth(*delegating, *flags).ready(), bearer(api.plane.tokens["admin"])
    config = json.loads(berth.get("/configz", headers=admin)[1])["componentconfig"]
    assert (config["leaderElection"]["leaseDuration"], len(config["profiles"])) == ("15s", 1)
    assert (
        'kubernetes_healthcheck{name="watches",type="readyz"} 1.0'
        in berth.get("/metrics/slis", headers=admin)[1]
    )
    series = 'kube_pod_resource_{}{{namespace="default",node="{}",pod="{}",priority="0",resource="{}",{}'
    tail = 'scheduler="default-scheduler",unit="{}"}} {}'
    expected = {
        series.format("limit", "n", "p", "memory", tail.format("bytes", 1024)),
        series.format("request", "", "large", "cpu", tail.format("cores", 9.0)),
    }
    eventually(lambda: expected <= set(berth.get("/metrics/resources", headers=admin)[1].splitlines()))
    eventually(lambda: berth.logged("gangs: watch podgroups, patch podgroups/status"))
    assert berth.log.read_text().count("would need more rights") == 1


def test_in_a_pod_the_service_account_is_used(api, monkeypatch, tmp_path, capsys):
    shutil.copy(api.plane.authority, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(api.plane.tokens[SCHEDULER_USER])
    (tmp_path / "queues").write_text("partitions: [{queues: [{name: a}]}]")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    variables = {
        "KUBERNETES_SERVICE_HOST": LOOPBACK,
        "KUBERNETES_SERVICE_PORT": api.plane.port,
        "KUBECONFIG": "none",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    api.create(o.pod("p"))
    assert main(["queues", f"--queues={tmp_path / 'queues'}", "-o", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["queues"][0]["waitingPods"] == 1
