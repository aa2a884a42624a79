"""Show what a .und file holds, how it was made, and its measured quality."""

import argparse
from pathlib import Path
from typing import Any

from undula.cli.console import add_json_flag, emit
from undula.errors import reading


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.cli.stored import open_stored
    from undula.cli.summary import describe_quality, describe_signal, summarise

    stored = open_stored(args.file)
    with reading(args.file, "a .und file"):
        summary = summarise(stored, args.file)
        rows = {"signal": describe_signal(summary), "quality": describe_quality(summary)}
        rows |= _of_latent(summary) if "latent_size" in summary else _of_field(summary)
        text = "\n".join(f"{name:<8} {value}" for name, value in rows.items())
        emit({"input": str(args.file)} | summary, text, as_json=args.json)
    return 0


def _of_field(summary: dict[str, Any]) -> dict[str, str]:
    flags = [
        f"--{key.replace('_', '-')} {value}".removesuffix(" True")
        for key, value in summary["options"].items()
    ]
    ending = {True: "goal reached", False: "goal not reached", None: "no goal"}[summary["reached"]]
    return {
        "size": f"{summary['parameters']:,} parameters, {summary['bytes']:,} bytes",
        "model": f"{summary['model']}, {summary['preset']} preset, "
        f"{'x'.join(map(str, summary['tiles']))} tiles",
        "fit": f"{' '.join(flags) or 'default options'}, {summary['epochs']:g} epochs, {ending}"
        + ", interrupted" * summary["interrupted"],
    }


def _of_latent(summary: dict[str, Any]) -> dict[str, str]:
    return {
        "size": f"{summary['latent_size']:,} latent numbers, {summary['bytes']:,} bytes",
        "model": f"Hidden Waves {summary['model_hash'][:12]}, {summary['paths']} paths of "
        f"{summary['wave_equations']} wave equations",
        "refined": f"{summary['refine_steps']} steps",
    }
