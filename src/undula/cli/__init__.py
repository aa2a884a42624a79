"""The `undula` command.

Each command is a module with `configure(parser)` and `run(args)`, which returns the exit status.
They import PyTorch and Numba inside `run`, so that `--help` and usage errors answer at once.
"""

import argparse
import atexit
import gc
import os
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from undula import __version__
from undula.cli.console import say
from undula.errors import UndulaError

COMMANDS = (
    "fit",
    "solve",
    "render",
    "sample",
    "export",
    "view",
    "info",
    "score",
    "compare",
    "waves",
)
ACTIONS = {"train": "train", "encode": "encode", "eval": "evaluate", "inspect": "inspect"}
"""Those of `undula waves`, each with its module."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UndulaError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def _add_commands(parser: argparse.ArgumentParser, title: str, modules: dict[str, str]) -> None:
    commands = parser.add_subparsers(metavar=title, required=True)
    for name, place in modules.items():
        module = import_module(f"undula.cli.{place}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        if name == "waves":
            _add_commands(command, "ACTION", {a: f"waves.{file}" for a, file in ACTIONS.items()})
            continue
        module.configure(command)
        command.add_argument(
            "--json", action="store_true", help="print a JSON object for each input"
        )
        command.set_defaults(run=module.run)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would spin against ours.
        gc.set_threshold(100_000)  # Imports make many objects, which live until the end.
        atexit.register(gc.freeze)
    parser = _Parser(
        prog="undula", description="Turn sampled signals into continuous functions made of waves."
    )
    parser.add_argument("--version", action="version", version=f"undula {__version__}")
    _add_commands(parser, "COMMAND", {name: name for name in COMMANDS})
    try:
        args = parser.parse_args(argv)
        return args.run(args)
    except UndulaError as error:
        say(f"undula: {error}")
        return 2
    except OSError as error:
        say(f"undula: {error.filename or 'The output'} cannot be used ({error.strerror or error}).")
        return 2
    except MemoryError:
        say("undula: There is not enough memory for this; try a smaller input, size or region.")
        return 2
    except KeyboardInterrupt:
        say("undula: Interrupted.")
        return 130
