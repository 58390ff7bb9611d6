import pytest
from yarl import URL

from berth.live.client.proxies import proxy_for
from berth.model.base import InputError

PROXY = URL("http://proxy.test:3128")


@pytest.fixture
def chosen(monkeypatch):
    def choose(server, configured=None, **variables):
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.lower(), raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return proxy_for(URL(server), configured)

    return choose


@pytest.mark.parametrize(
    ("exemptions", "direct", "proxied"),
    [
        ("10.96.0.0/12", ["10.96.0.1", "10.111.0.1:6443"], ["10.112.0.1", "api.test"]),
        ("fd00::/8, 10.0.0.1", ["[fd00::1]", "10.0.0.1"], ["[fe00::1]", "10.0.0.10"]),
        (
            "10.0.0.1:6443,[fd00::1]:443,fd00::2",
            ["10.0.0.1:6443", "[fd00::1]", "[fd00::2]"],
            ["10.0.0.1", "[fd00::1]:6443"],
        ),
        ("Corp.Test", ["corp.test", "api.corp.test:6443"], ["notcorp.test"]),
        (".a.test,*.b.test", ["api.a.test", "api.b.test"], ["a.test", "b.test"]),
        ("api.test:6443", ["api.test:6443"], ["api.test"]),
        ("other.test,*", ["api.test", "10.0.0.1"], []),
        (" ,,nonsense/99,:443", ["localhost", "127.0.0.2", "[::1]"], ["api.test", "10.0.0.1"]),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(chosen, exemptions, direct, proxied):
    found = {
        each: chosen(f"https://{each}", HTTPS_PROXY=str(PROXY), no_proxy=exemptions)
        for each in (*direct, *proxied)
    }
    assert found == dict.fromkeys(direct) | dict.fromkeys(proxied, PROXY)


def test_which_setting_names_the_proxy(chosen):
    assert chosen("https://api.test", HTTPS_PROXY="proxy.test:3128", https_proxy="other.test") == PROXY
    assert chosen("https://api.test", HTTP_PROXY=str(PROXY)) is None
    assert chosen("https://localhost", str(PROXY), HTTPS_PROXY="other.test", NO_PROXY="*") == PROXY


def test_a_bad_proxy_is_named_without_its_password(chosen):
    with pytest.raises(InputError, match=r"^HTTPS_PROXY: must be an http, https or socks5 URL$"):
        chosen("https://api.test", HTTPS_PROXY="socks4://me:secret@proxy.test")
