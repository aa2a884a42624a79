"""Measure a file, or a .und file's field, against its reference."""

import argparse
from pathlib import Path

from undula.cli.console import add_decoder_flag, add_variable_flag, emit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REFERENCE")
    parser.add_argument("other", type=Path, metavar="OTHER")
    parser.add_argument("--mask", type=Path, metavar="FILE", help="score only where it is not zero")
    parser.add_argument("--channel-axis", type=int, metavar="N", help="as for `undula fit`")
    add_variable_flag(parser)
    add_decoder_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.cli.summary import describe_quality
    from undula.evaluation.scoring import score

    scores = score(
        args.reference,
        args.other,
        mask=args.mask,
        channel_axis=args.channel_axis,
        model=args.model,
        variable=args.variable,
    )
    lines = [
        f"{name}: {describe_quality(own)}" for name, own in scores.get("variables", {}).items()
    ]
    text = "\n".join(lines) or describe_quality(scores)
    emit({"input": str(args.other)} | scores, text, as_json=args.json)
    return 0
