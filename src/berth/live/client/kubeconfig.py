"""Finds the cluster as kubectl does: a named file, `$KUBECONFIG`, `~/.kube/config`, the pod's own account."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from lightkube.config import models

from berth.model.base import InputError, at
from berth.model.documents import read_file

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Extension(msgspec.Struct):
    name: str = ""
    extension: object = None


class Cluster(models.Cluster):
    tls_server_name: str | None = msgspec.field(name="tls-server-name", default=None)
    proxy_url: str | None = msgspec.field(name="proxy-url", default=None)
    extensions: tuple[_Extension, ...] = ()


class ExecPlugin(models.UserExec):
    interactive_mode: str = msgspec.field(name="interactiveMode", default="IfAvailable")
    provide_cluster_info: bool = msgspec.field(name="provideClusterInfo", default=False)


class User(models.User):
    exec: ExecPlugin | None = None
    impersonate: str | None = msgspec.field(name="as", default=None)
    impersonate_groups: tuple[str, ...] = msgspec.field(name="as-groups", default=())
    impersonate_uid: str | None = msgspec.field(name="as-uid", default=None)
    impersonate_extra: dict[str, tuple[str, ...]] = msgspec.field(name="as-user-extra", default={})


class _Entry(msgspec.Struct):
    name: str
    cluster: Cluster | None = None
    user: User | None = None
    context: models.Context | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True)
class Target:
    """Its file paths are absolute."""

    cluster: Cluster
    user: User
    namespace: str = "default"


def find_target(kubeconfig: str = "", server: str = "", context: str = "") -> Target:
    listed = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    paths = (
        [Path(kubeconfig)] if kubeconfig else [p for p in map(Path, listed.split(os.pathsep)) if p.is_file()]
    )
    if paths:
        target = _from_files(paths, context)
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        target = from_service_account()
    elif server:
        target = Target(Cluster(), User())
    else:
        raise InputError(f"no cluster is configured: {listed} does not exist; set KUBECONFIG or --kubeconfig")
    address = server or target.cluster.server
    target.cluster.server = (address if "://" in address else f"https://{address}").rstrip("/")
    return target


def from_service_account() -> Target:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://{f'[{host}]' if ':' in host else host}:{port}"
    cluster = Cluster(server=server, certificate_auth=str(SERVICE_ACCOUNT / "ca.crt"))
    return Target(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")))


def _from_files(paths: list[Path], context_name: str) -> Target:
    """The first file to give a name or a current context wins."""
    files = [(path, document.decode(_File)) for path in paths for document in read_file(path, 64 << 20)]
    where = ", ".join(map(str, paths))

    def named(what: str, name: str, options: list[tuple[Path, str, T | None]]) -> tuple[Path, T]:
        for path, option, value in options:
            if option == name and value is not None:
                return path.absolute().parent, value
        raise InputError(f"{where}: there is no {what} named {name!r}")

    context_name = context_name or next(
        (file.current_context for _, file in files if file.current_context), ""
    )
    if not context_name:
        raise InputError(f"{where}: current-context is not set")
    _, context = named(
        "context", context_name, [(p, e.name, e.context) for p, f in files for e in f.contexts]
    )
    folder, cluster = named(
        "cluster", context.cluster, [(p, e.name, e.cluster) for p, f in files for e in f.clusters]
    )
    cluster.certificate_auth = _within(folder, cluster.certificate_auth)
    user = User()
    if context.user:
        folder, user = named("user", context.user, [(p, e.name, e.user) for p, f in files for e in f.users])
        user.client_cert, user.client_key = (
            _within(folder, user.client_cert),
            _within(folder, user.client_key),
        )
        user.token_file = _within(folder, user.token_file)
        if user.exec and os.sep in user.exec.command:
            user.exec.command = str(folder / user.exec.command)
        if user.auth_provider:
            with at(f"{where}: user {context.user!r}"):
                user.token = _id_token(user.auth_provider)
    return Target(cluster, user, context.namespace or "default")


def _id_token(provider: dict[str, object]) -> str:
    """It is not refreshed: that may spend the refresh token, and Berth does not write to a kubeconfig."""
    config = provider.get("config")
    if provider.get("name") != "oidc":
        raise InputError("no auth-provider but oidc is supported, as in kubectl; use an exec plugin")
    if not (isinstance(config, dict) and isinstance(token := config.get("id-token"), str) and token):
        raise InputError("auth-provider has no id-token; run kubectl once to get one, or use an exec plugin")
    return token


def _within(folder: Path, path: str | None) -> str | None:
    return str(folder / path) if path else None
