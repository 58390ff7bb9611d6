"""The `berth` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from berth import __version__
from berth.cli.terminal import Parser, printable
from berth.model.base import InputError

BAD_INPUT = 2
_COMMANDS = ("run", "explain", "simulate", "record", "queues", "ui", "sandbox")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        argv = sys.argv[1:] if argv is None else argv
        args = _parser([each for each in argv[:1] if each in _COMMANDS] or _COMMANDS).parse_args(argv)
        args.argv = argv
        status: int = args.execute(args)
        sys.stdout.flush()
    except InputError as error:
        print(f"berth: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


def _parser(names: Sequence[str]) -> Parser:
    parser = Parser(
        prog="berth",
        description="A Kubernetes scheduler that says why a pod waits.",
        epilog="examples:\n  berth explain my-pod\n  berth simulate cluster/\n  berth sandbox",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"berth {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        # Imported here, so that one command does not load the others, and Ctrl-C is caught from the start.
        module = importlib.import_module(f"berth.cli.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=about.splitlines()[0],
            description=about,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(execute=module.execute)
        module.add_arguments(command)
    return parser
