"""Recover a signal from indirect measurements, and save it as a .und file."""

import argparse
from pathlib import Path

from undula.cli.console import add_force_flag, emit, progress_bar, say
from undula.cli.options import add_flags, given
from undula.config.solving import OperatorOptions, SolveOptions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="MEASUREMENTS")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.und")
    add_flags(parser, OperatorOptions)
    add_flags(parser, SolveOptions)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    flags = OperatorOptions(**given(args, OperatorOptions))
    options = SolveOptions(**given(args, SolveOptions))
    from undula.cli.summary import describe_signal, describe_solve, summarise
    from undula.fitting.inverse.files import solve_file
    from undula.storage.container import read_container

    with progress_bar(args.input.name) as update:
        field = solve_file(
            args.input, args.output, flags, options, args.force, lambda at: update(at.done, "")
        )
    result = {"input": str(args.input), "output": str(args.output)}
    summary = summarise(read_container(args.output), args.output)
    summary["seconds"] = round(field.seconds or 0, 3)
    text = (
        f"{args.output}: {describe_signal(summary)}; {describe_solve(summary['solved'])}, "
        f"{summary['bytes']:,} bytes, {summary['seconds']:.1f} s"
    )
    emit(result | summary, text, as_json=args.json)
    if summary["interrupted"]:
        say(f"undula: Interrupted; saved the best field so far to {args.output}.")
    return 130 if summary["interrupted"] else 0
