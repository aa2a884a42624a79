"""What commands print: results on stdout, everything else on stderr."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


def add_variable_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--variable", nargs="+", action="extend", metavar="NAME", help="of a dataset (default: all)"
    )


def add_force_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace an existing output")


def add_decoder_flag(parser: argparse.ArgumentParser) -> None:
    text = "for a Hidden Waves image: the model that encoded it, if that is not a bundled one"
    parser.add_argument("--model", type=Path, metavar="MODEL_DIR", help=text)


def say(text: str) -> None:
    print(_printable(text, sys.stderr), file=sys.stderr, flush=True)


def emit(result: dict[str, Any], text: str, *, as_json: bool) -> None:
    line = json.dumps(result, allow_nan=False) if as_json else _printable(text, sys.stdout)
    print(f"{line}\n", end="", flush=True)  # One write, so that processes' lines do not mix.


def _printable(text: str, stream: TextIO) -> str:
    """Spell out what the stream cannot encode, and what could drive a terminal."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float, str], None]]:
    """Yield `update(fraction_done, status)`. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, status: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        TimeRemainingColumn(compact=True),
        TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(_printable(label, sys.stderr), total=1.0, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)
