"""A line on standard error, rewritten in place on a terminal and printed ten times elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Fewer pods than this are done before the line could be read.
_LONG_RUN = 5000


@contextmanager
def progress(verb: str, pods: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number of pods done."""
    on_terminal, shown = sys.stderr.isatty(), 0
    every = pods // (100 if on_terminal else 10) if pods >= _LONG_RUN else 0

    def advance(done: int) -> None:
        nonlocal shown
        if every and shown < done // every and done <= pods:
            shown = done // every
            line = f"{verb}: {done:,} of {pods:,} pods"
            print(line, end="\r" if on_terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if every and on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
