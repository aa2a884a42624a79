"""Show what a .und file holds, how it was made, and its measured quality."""

import argparse
from pathlib import Path

from undula.cli.console import add_json_flag, emit
from undula.errors import reading


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.cli.summary import describe_quality, describe_signal, summarise
    from undula.fields.grids import format_shape
    from undula.fields.loading import read_field

    field = read_field(args.file)
    with reading(args.file, "a .und file"):
        summary = summarise(field, args.file)
        flags = [f"--{key.replace('_', '-')} {value}" for key, value in summary["options"].items()]
        ending = {True: "goal reached", False: "goal not reached", None: "no goal"}
        tiles = format_shape(summary["tiles"])
        rows = {
            "signal": describe_signal(summary),
            "model": f"{summary['model']}, {summary['preset']}, {tiles} tiles",
            "size": f"{summary['parameters']:,} parameters, {summary['bytes']:,} bytes",
            "quality": f"{describe_quality(summary)} ({ending[summary['reached']]})",
            "fit": f"{' '.join(flags) or 'default options'}, {summary['epochs']:g} epochs"
            + ", interrupted" * summary["interrupted"],
        }
        text = "\n".join(f"{name:<8} {value}" for name, value in rows.items())
    emit({"input": str(args.file)} | summary, text, as_json=args.json)
    return 0
