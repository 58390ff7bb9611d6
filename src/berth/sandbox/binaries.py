"""The control plane's programs, installed from conda-forge on first use."""

import asyncio
import fcntl
import os
from pathlib import Path

from berth.model.base import InputError

KUBERNETES_VERSION = "1.34.3"


def binary(name: str) -> Path:
    """etcd, kubectl, kube-apiserver, kube-controller-manager or kube-scheduler."""
    packages = [f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}", "etcd"]
    return installed(f"kubernetes-{KUBERNETES_VERSION}", packages) / name


def installed(name: str, packages: list[str]) -> Path:
    """The folder of the packages' programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    prefix = cache / name
    complete = prefix / "complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                asyncio.run(_install(prefix, packages))
                complete.touch()
    return prefix / "bin"


async def _install(prefix: Path, packages: list[str]) -> None:
    try:
        import rattler
    except ImportError:
        raise InputError(
            "a local control plane needs an extra: pip install 'berth-scheduler[sandbox]'"
        ) from None
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
