"""Fit several models to the inputs under one budget, and write a report."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from undula.cli.console import add_force_flag, emit, progress_bar, say
from undula.cli.options import add_flags, given
from undula.config import MODELS, NOT_COMPARED, FitOptions

if TYPE_CHECKING:
    from undula.fitting.driver import Progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    text = "the folder for index.html, results.json and the fitted fields"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help=text)
    text = "each a model, or model:activation as in wire:complex (default: %(default)s)"
    parser.add_argument("--models", default=",".join(MODELS), metavar="A,B", help=text)
    add_flags(parser, FitOptions, leave_out=NOT_COMPARED)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.evaluation.comparison import PAGE, compare, markdown

    page = str(args.output / PAGE)

    def show(entry: dict[str, Any], number: int, count: int) -> None:
        reused = sum(record.get("reused", False) for record in entry["results"])
        say(f"{number}/{count} {entry['input']}" + f", {reused} already fitted" * (reused > 0))
        if args.json:
            emit(entry | {"output": page}, "", as_json=True)

    options = given(args, FitOptions) | {"output": args.output, "force": args.force}
    try:
        results = compare(args.inputs, args.models, watch=_watch, done=show, **options)
    except KeyboardInterrupt:
        say("undula: Interrupted; the same command resumes after the fits that ended.")
        return 130
    if not args.json:
        emit({}, "\n\n".join([*map(markdown, results["tables"].values()), page]), as_json=False)
    return 0


@contextmanager
def _watch(label: str) -> Iterator["Progress"]:
    with progress_bar(label) as update:
        yield lambda status: update(status.done, f"epoch {status.epochs:,.0f}")
