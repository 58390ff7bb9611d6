"""Applies manifests with the real kubectl."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from berth.model.base import InputError
from berth.model.documents import Document
from berth.sandbox.binaries import binary
from berth.sandbox.plane import ControlPlane

_SUCCESS = re.compile(r"\S+ (created|configured|unchanged)|Warning: .*")
_MAX_MESSAGE = 1000


def cache_folder(plane: ControlPlane) -> Path:
    """By default kubectl would leave a folder under ~/.kube for each sandbox."""
    return plane.folder / "kubectl-cache"


async def apply(plane: ControlPlane, kubeconfig: Path, documents: Sequence[Document]) -> None:
    # A pipe cannot be read twice, so kubectl gets copies. One for each document lets errors name its line.
    folder = plane.folder / "manifests"
    folder.mkdir()
    for index, document in enumerate(documents):
        (folder / f"{index:09}.json").write_bytes(document.json)
    flags = [f"--kubeconfig={kubeconfig}", f"--cache-dir={cache_folder(plane)}", f"--filename={folder}"]
    with plane.child("kubectl", [binary("kubectl"), "apply", *flags]) as kubectl:
        while (status := kubectl.process.poll()) is None:
            await asyncio.sleep(0.05)
    if status:
        lines = kubectl.log.read_text(errors="replace").splitlines()
        errors = " ".join(line for line in lines if not _SUCCESS.fullmatch(line))
        copy = re.escape(str(folder)) + r"/(\d{9})\.json"
        message = re.sub(copy, lambda found: documents[int(found[1])].place, errors)
        raise InputError(f"kubectl apply: {message[:_MAX_MESSAGE]}")
