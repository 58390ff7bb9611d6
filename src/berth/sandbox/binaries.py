"""The control plane's programs: from a folder that the user names, or else from conda-forge."""

import asyncio
import fcntl
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from berth.model.base import InputError

KUBERNETES_VERSION = "1.34.3"
#: Names a folder with another release's programs.
FOLDER_VARIABLE = "BERTH_KUBERNETES_BINARIES"


@dataclass(frozen=True)
class Release:
    """How releases differ in what their API servers accept. For scheduling, see `model.features`."""

    #: Such as v1.34.3.
    version: str

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    @property
    def keeps_counters_apart(self) -> bool:
        """A slice holds counters or devices, but not both."""
        return self.minor >= 35

    @property
    def device_flags(self) -> list[str]:
        """For kube-apiserver, to turn on every device feature that Berth has."""
        gates = ["ConsumableCapacity", "DeviceBindingConditions", "DeviceTaints", "ExtendedResource"]
        gates += ["PartitionableDevices", *(["DeviceTaintRules"] if self.minor >= 35 else [])]
        rules_in = {34: "v1alpha3", 35: "v1alpha3", 36: "v1beta2"}.get(self.minor, "v1")
        return [
            f"--feature-gates={','.join(f'DRA{gate}=true' for gate in gates)}",
            f"--runtime-config=resource.k8s.io/{rules_in}=true",
        ]


def binary(name: str, say: Callable[[str], None] = lambda _: None) -> Path:
    """etcd, kubectl, kube-apiserver, kube-controller-manager or kube-scheduler."""
    if given := os.environ.get(FOLDER_VARIABLE):
        for folder in (Path(given), Path(given, "bin")):
            if (folder / name).is_file():
                return (folder / name).absolute()
        # The other two work with any release.
        if name.startswith("kube-"):
            raise InputError(f"{given} has no {name}")
    return programs(say) / name


def release() -> Release:
    if not os.environ.get(FOLDER_VARIABLE):
        return Release(f"v{KUBERNETES_VERSION}")
    program = binary("kube-apiserver")
    try:
        said = subprocess.run([program, "--version"], capture_output=True, timeout=60, check=False).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot run {program}: {error}") from None
    if not (version := re.search(rb"v1\.\d+\.\d+", said)):
        raise InputError(f"{program} --version names no release of Kubernetes")
    return Release(version[0].decode())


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
