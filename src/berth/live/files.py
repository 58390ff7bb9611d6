"""Notices when files change."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

_POLL_SECONDS = 0.5


async def changes(paths: Sequence[Path]) -> AsyncIterator[None]:
    """Yields at first, and after each change once the files stand still, so that no half write is read."""
    seen = read = None
    while True:
        before, seen = seen, [_signature(path) for path in paths]
        if seen == before != read:
            read = seen
            yield
        await asyncio.sleep(_POLL_SECONDS)


def _signature(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
