"""etcd and kube-apiserver on loopback. There are no kubelets: a node is only its API object."""

import json
import secrets
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from berth.sandbox.binaries import binary
from berth.sandbox.janitor import Janitor

LOOPBACK = "127.0.0.1"
START_SECONDS = 90
# Without kubelets and their controllers, these would leave nodes tainted and objects undeletable.
_DISABLED_ADMISSION = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)


class Child:
    """A process with its output in a file. Leaving the context kills it."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        group: int | None = None,
    ) -> None:
        self.log = log
        with log.open("ab") as sink:
            self.process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=env, process_group=group
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class ControlPlane:
    def __init__(
        self, users: Sequence[str] = (), flags: Sequence[str] = (), etcd_flags: Sequence[str] = ()
    ) -> None:
        """`users` get tokens, beside an administrator. `flags` go to kube-apiserver."""
        self._janitor = Janitor()
        self.folder = self._janitor.folder
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.authority = self.folder / "certs/apiserver.crt"
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", *users)}
        self._flags = flags
        self._etcd_flags = etcd_flags
        self.etcd_url = f"http://{LOOPBACK}:{free_port()}"
        #: By the name of the program.
        self.servers: dict[str, Child] = {}
        lines = [
            f"{token},{user},{user}{',system:masters' * (user == 'admin')}\n"
            for user, token in self.tokens.items()
        ]
        write_private(self.folder / "tokens.csv", "".join(lines).encode())
        key = ec.generate_private_key(ec.SECP256R1())
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        write_private(self.folder / "accounts.key", pem)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.stop()
        self._janitor.close()

    def kubeconfig(
        self, user: str = "admin", server: str = "", token: str = "", token_file: Path | None = None
    ) -> Path:
        proof = {"tokenFile": str(token_file)} if token_file else {"token": token or self.tokens[user]}
        path = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        cluster = {"server": server or self.url, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": proof}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        }
        write_private(path, json.dumps(config).encode())
        return path

    def start(self) -> None:
        """Also after `stop`, with the objects that were stored."""
        self.launch()
        api_server, deadline = self.servers["kube-apiserver"], time.monotonic() + START_SECONDS
        while not self.is_ready():
            if time.monotonic() > deadline or api_server.process.poll() is not None:
                raise RuntimeError(f"kube-apiserver did not start:\n{api_server.log.read_text()[-2000:]}")
            time.sleep(0.1)

    def launch(self) -> None:
        """Like `start`, but does not wait."""
        peer = f"http://{LOOPBACK}:{free_port()}"
        self.servers["etcd"] = self._launch(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            # As kubeadm has it, but sooner. Without it, watches of a quiet kind get no bookmarks.
            "--experimental-watch-progress-notify-interval=1s",
            *self._etcd_flags,
        )
        self.servers["kube-apiserver"] = self._launch(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.authority.parent}",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.folder}/accounts.key",
            f"--service-account-signing-key-file={self.folder}/accounts.key",
            f"--disable-admission-plugins={_DISABLED_ADMISSION}",
            *self._flags,
        )

    def stop(self) -> None:
        for server in reversed(self.servers.values()):
            server.kill()

    def save(self) -> None:
        """Stops, and keeps a copy of the stored objects."""
        self.stop()
        shutil.copytree(self.folder / "etcd", self.folder / "saved")

    def restore(self) -> None:
        """Starts afresh, with the objects that were saved."""
        self.stop()
        shutil.rmtree(self.folder / "etcd")
        shutil.copytree(self.folder / "saved", self.folder / "etcd")
        self.start()

    def controllers(self, *names: str) -> Child:
        return self._launch(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig()}",
            f"--controllers={','.join(names)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--pvclaimbinder-sync-period=1s",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            *[flag for flag in self._flags if flag.startswith("--feature-gates")],
        )

    def child(self, name: str, argv: Sequence[str | Path]) -> Child:
        """A process that cannot outlive the control plane."""
        return Child(argv, self.folder / f"{name}.log", group=self._janitor.group)

    def _launch(self, program: str, *flags: str) -> Child:
        return self.child(program, [binary(program), *flags])

    def is_ready(self) -> bool:
        try:
            trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.authority))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
            opener.addheaders = [("Authorization", f"Bearer {self.tokens['admin']}")]
            for path in ("/readyz", "/api/v1/namespaces/default"):
                opener.open(self.url + path, timeout=5).close()
        except OSError:
            return False
        return True
