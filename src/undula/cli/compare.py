"""Fit several models to the inputs under one budget, and write a report."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from undula.cli.console import add_force_flag, add_json_flag, emit, progress_bar, say
from undula.cli.options import add_fit_flags, fit_options
from undula.files import claiming
from undula.nn.registry import MODELS

if TYPE_CHECKING:
    from undula.fitting.driver import Progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for index.html, results.json and the fitted fields",
    )
    parser.add_argument(
        "--models",
        default=",".join(MODELS),
        metavar="A,B",
        help="each a model, or model:activation as in wire:complex (default: %(default)s)",
    )
    add_fit_flags(parser, leave_out=("model", "activation", "size", "max_error"))
    add_force_flag(parser)
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.cli.batch import find_inputs
    from undula.evaluation.comparison import Comparison
    from undula.evaluation.table import markdown

    options, inputs = fit_options(args), list(find_inputs(args.inputs))
    models = [name.strip() for name in args.models.split(",")]
    comparison = Comparison(inputs, models, options, args.output, force=args.force)
    with (
        claiming(comparison.page, force=comparison.replaces),
        claiming(comparison.results, force=comparison.replaces),
    ):
        try:
            for number, path in enumerate(inputs, 1):
                entry = comparison.add(path, _watch)
                reused = sum(record.get("reused", False) for record in entry["results"])
                say(f"{number}/{len(inputs)} {path}" + f", {reused} already fitted" * (reused > 0))
                if args.json:
                    emit(entry | {"output": str(comparison.page)}, "", as_json=True)
        except KeyboardInterrupt:
            say("undula: Interrupted; the same command resumes after the fits that ended.")
            return 130
        comparison.write()
    if not args.json:
        tables = map(markdown, comparison.tables().values())
        emit({}, "\n\n".join([*tables, str(comparison.page)]), as_json=False)
    return 0


@contextmanager
def _watch(label: str) -> Iterator["Progress"]:
    with progress_bar(label) as update:
        yield lambda status: update(status.done, f"epoch {status.epochs:,.0f}")
