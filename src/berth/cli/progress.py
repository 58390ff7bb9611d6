"""A line on standard error, rewritten in place on a terminal and printed a few times elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Fewer pods than this are done before the line could be read.
_LONG_RUN = 5000

#: To be called with the number of pods done.
Advance = Callable[[int], None]


def progress(verb: str, pods: int) -> AbstractContextManager[Advance]:
    every = pods // (100 if sys.stderr.isatty() else 10) if pods >= _LONG_RUN else 0
    return _shown(every, lambda done: f"{verb}: {min(done, pods):,} of {pods:,} pods")


def counting(verb: str) -> AbstractContextManager[Advance]:
    """For when it is not known how many there are."""
    return _shown(_LONG_RUN * (1 if sys.stderr.isatty() else 50), lambda done: f"{verb}: {done:,} pods")


@contextmanager
def _shown(every: int, line: Callable[[int], str]) -> Iterator[Advance]:
    on_terminal, shown, last = sys.stderr.isatty(), 0, ""

    def advance(done: int) -> None:
        nonlocal shown, last
        if every and shown < done // every:
            shown = done // every
            if last != (last := line(done)):
                print(last, end="\r" if on_terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if last and on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
