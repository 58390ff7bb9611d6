"""What every command shares: argument errors, and text that is safe to print."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from berth.model.documents import suggestion


def printable(text: str) -> str:
    """With control characters escaped, so that a name from a manifest cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def note(text: str) -> None:
    print(f"berth: {printable(text)}", file=sys.stderr)


class Parser(argparse.ArgumentParser):
    """Reads flags as Kubernetes' programs do: never abbreviated, and with `_` the same as `-`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        if args is not None:
            args = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), each) for each in args]
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flag = unknown[0].partition("=")[0]
            self.error(f"unknown argument {flag}{suggestion(flag, list(self._option_string_actions))}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\nRun '{self.prog} --help' for usage.\n")
