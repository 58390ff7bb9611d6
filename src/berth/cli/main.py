"""The `berth` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from berth import __version__
from berth.cli import queues, run, sandbox, simulate
from berth.cli.terminal import Parser, printable
from berth.model.base import InputError

BAD_INPUT = 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="berth", description="A Kubernetes scheduler that says why a pod waits.")
    parser.add_argument("--version", action="version", version=f"berth {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in (("run", run), ("simulate", simulate), ("queues", queues), ("sandbox", sandbox)):
        about = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=about.splitlines()[0],
            description=about,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(execute=module.execute)
        module.add_arguments(command)
    args = parser.parse_args(argv)
    try:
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
