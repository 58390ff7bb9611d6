"""What may stand between Berth and the API server: authorities, proxies, redirects and overload."""

import base64
import ipaddress
import json
import os
from datetime import UTC, datetime, timedelta

import pytest
import uvloop
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from berth.live.client import watches
from berth.live.client.kubeconfig import find_target
from berth.live.client.requests import ApiError, Client, RateLimit
from berth.live.client.snapshot import read_cluster
from berth.model.base import InputError
from berth.model.kinds import NODES
from berth.sandbox.plane import LOOPBACK
from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, eventually
from tests.support.proxy import Proxy
from tests.support.tunnel import Tunnel

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PEM = serialization.Encoding.PEM


def kubeconfig(api, user=None, **cluster):
    path = api.plane.kubeconfig()
    config = json.loads(path.read_text())
    config["clusters"][0]["cluster"] |= {name.replace("_", "-"): value for name, value in cluster.items()}
    config["users"][0]["user"] |= user or {}
    path.write_text(json.dumps(config))
    return path


def who_am_i(path):
    """After a read, and by two writes."""

    async def ask():
        async with Client(find_target(str(path)), RateLimit()) as client:
            assert json.loads(await client.request("GET", NODES.path()))["kind"] == "NodeList"
            await client.request("POST", REVIEWS, {})
            return json.loads(await client.request("POST", REVIEWS, {}))["status"]["userInfo"]

    return uvloop.run(ask())


def chain(*names):
    """Certificates that each sign the next, and the key of the last, which is for loopback."""
    certificates, issuer, now = [], None, datetime.now(UTC)
    for name in names:
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        key = ec.generate_private_key(ec.SECP256R1())
        issuer_name, issuer_key = issuer or (subject, key)
        valid = now - timedelta(hours=1), now + timedelta(days=1)
        builder = (
            x509.CertificateBuilder(
                issuer_name, subject, key.public_key(), x509.random_serial_number(), *valid
            )
            .add_extension(x509.BasicConstraints(name != names[-1], None), critical=True)
            .add_extension(
                x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), False
            )
        )
        certificates.append(builder.sign(issuer_key, hashes.SHA256()).public_bytes(PEM))
        issuer = subject, key
    return certificates, key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def test_an_intermediate_authority_can_be_the_one_that_is_trusted(api, tmp_path):
    (_, intermediate, leaf), key = chain("root", "intermediate", "server")
    (_, stranger, _), _ = chain("root", "intermediate", "server")
    (tmp_path / "served").write_bytes(leaf + intermediate + key)
    with Proxy(api.plane, tmp_path / "served") as proxy:

        def trusting(authority):
            data = base64.b64encode(authority).decode()
            return kubeconfig(
                api, server=proxy.url, certificate_authority=None, certificate_authority_data=data
            )

        assert who_am_i(trusting(intermediate))["username"] == "admin"
        with pytest.raises(ApiError, match="certificate verify failed"):
            who_am_i(trusting(stranger))


def test_a_kubeconfig_can_impersonate_with_every_field(api):
    extra = {"example.com/Scopes": ["a", "b"]}
    found = who_am_i(
        kubeconfig(api, {"as": "ann", "as-uid": "7", "as-groups": ["system:masters"], "as-user-extra": extra})
    )
    assert found == {
        "username": "ann",
        "uid": "7",
        "groups": ["system:masters", "system:authenticated"],
        "extra": {"example.com/scopes": ["a", "b"]},
    }


def test_an_oidc_providers_token_is_used(api):
    provider = {"name": "oidc", "config": {"id-token": api.plane.tokens[SCHEDULER_USER]}}
    assert who_am_i(kubeconfig(api, {"token": None, "auth-provider": provider}))["username"] == SCHEDULER_USER


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_pods_are_bound_through_a_proxy_which_alone_knows_the_servers_name(api, scheme):
    api.create(o.node("n"), o.pod("p"))
    with Tunnel(api.plane.port) as tunnel:
        config = kubeconfig(api, server="https://api.test:6443", tls_server_name="kubernetes")
        proxy = {"HTTPS_PROXY": f"{scheme}://me:se%40cret@{tunnel.address}", "NO_PROXY": "api.test:443"}
        api.berth(env=os.environ | proxy | {"KUBECONFIG": str(config)})
        eventually(api.bound)
        assert set(tunnel.asked) == {("api.test:6443", "me:se@cret")}


def test_redirects_are_followed_but_never_turn_a_write_into_a_read_or_leave_https(api, proxy):
    def redirected(status, to):
        proxy.meddle = lambda _, path: web.Response(status=status, headers={"Location": to + path})
        return who_am_i(kubeconfig(api, server=proxy.url))

    assert redirected(307, api.plane.url)["username"] == "admin"
    with pytest.raises(ApiError, match="HTTP 302"):
        redirected(302, api.plane.url)
    with pytest.raises(ApiError, match="will not follow"):
        redirected(307, proxy.url.replace("https", "http"))
    with pytest.raises(ApiError, match="stopped after 10 redirects"):
        redirected(308, "")


def test_a_reply_may_end_by_closing_the_connection(api, proxy):
    proxy.meddle = lambda *_: "unframed"
    assert who_am_i(kubeconfig(api, server=proxy.url))["username"] == "admin"


def test_a_list_goes_on_from_the_page_that_failed(api, proxy, monkeypatch):
    monkeypatch.setattr(watches, "_PAGE_SIZE", 1)
    api.create(*map(o.node, "abc"))
    fates, target = (
        iter([None, 429, "cut", None, 503]),
        find_target(str(api.plane.kubeconfig(server=proxy.url))),
    )
    proxy.meddle = lambda *_: next(fates, None)
    assert [each.key for each in read_cluster(target, [NODES]).objects] == ["a", "b", "c"]
    assert ["continue=" in path for _, path in proxy.requests if "nodes" in path] == [False, *[True] * 5]
    monkeypatch.setattr(watches, "_PAGE_TRIES", 2)
    proxy.meddle = lambda _, path: 503 if "continue=" in path else None
    with pytest.raises(InputError, match="cannot list nodes: injected"):
        read_cluster(target, [NODES])
