"""The control plane's programs, installed from conda-forge on first use."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from berth.model.base import InputError

KUBERNETES_VERSION = "1.34.3"


def binary(name: str) -> Path:
    """etcd, kubectl, kube-apiserver, kube-controller-manager or kube-scheduler."""
    return programs() / name


def programs(say: Callable[[str], None] = lambda _: None) -> Path:
    packages = [f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}", "etcd"]
    return installed(f"kubernetes-{KUBERNETES_VERSION}", packages, say)


def installed(name: str, packages: list[str], say: Callable[[str], None] = lambda _: None) -> Path:
    """The folder of the packages' programs. `say` is told if they must be downloaded."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    prefix = cache / name
    complete = prefix / "complete"
    if not complete.exists():
        say(f"downloading {name} from conda-forge into {cache}; this is done once, and may take minutes")
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    asyncio.run(_install(prefix, packages))
                    complete.touch()
        except OSError as error:
            raise InputError(f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME") from None
    return prefix / "bin"


async def _install(prefix: Path, packages: list[str]) -> None:
    try:
        import rattler
    except ImportError:
        raise InputError(
            "a local control plane needs an extra: pip install 'berth-scheduler[sandbox]'"
        ) from None
    try:
        host = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=host)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # Its errors have no base class of their own.
        cause = " ".join(str(error).split())
        raise InputError(f"cannot download {prefix.name} from conda-forge: {cause}") from None
