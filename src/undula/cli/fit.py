"""Fit a field to each input, and save it as a .und file."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from undula.cli.console import add_force_flag, emit, progress_bar, say
from undula.cli.options import add_flags, given
from undula.config import FitOptions
from undula.errors import UndulaError

if TYPE_CHECKING:
    from undula.api import Saved
    from undula.fitting.driver import Progress, Status


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a .und file, or a folder for several inputs (default: beside each input)",
    )
    add_flags(parser, FitOptions)
    parser.add_argument("--mask", type=Path, metavar="FILE", help="fit only where it is not zero")
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    FitOptions(**(options := given(args, FitOptions)))  # A mistake shows before the slow imports.
    from undula.api import fit_files
    from undula.fitting.driver import Interrupted

    options |= {"mask": args.mask, "force": args.force}
    try:
        fit_files(args.inputs, args.output, watch=_watch, done=partial(_show, args.json), **options)
    except Interrupted:
        return 130
    return 0


@contextmanager
def _watch(source: Path, earlier: float) -> Iterator["Progress"]:
    if earlier:
        say(f"undula: Resuming {source} after {earlier:.0f} s of an earlier fit.")
    with progress_bar(source.name) as update:

        def progress(status: "Status") -> None:
            quality = f"IoU {status.iou:.4f}" if status.iou else ""
            update(status.done, f"{status.psnr:.1f} dB" if status.psnr else quality)

        yield progress


def _show(as_json: bool, source: Path, saved: "Saved | UndulaError") -> None:
    from undula.cli.summary import describe_quality, describe_signal, summarise
    from undula.storage.container import read_container

    if isinstance(saved, UndulaError):
        say(f"undula: {saved}")
        if as_json:
            emit({"input": str(source), "error": str(saved)}, "", as_json=True)
        return
    output, seconds = saved.path, saved.field.seconds or 0
    result = summarise(read_container(output), output) | {"parameters": saved.field.parameter_count}
    result = {"input": str(source), "output": str(output)} | result
    result |= {"seconds": round(seconds, 3), "skipped": saved.skipped, "resumed": saved.resumed}
    how = "already fitted" if saved.skipped else f"{seconds:.1f} s"
    text = (
        f"{output}: {describe_signal(result)}; {describe_quality(result)}, "
        f"{result['parameters']:,} parameters, {result['bytes']:,} bytes, {how}"
    )
    emit(result, text, as_json=as_json)
    if saved.kept:
        say(f"undula: {saved.kept} is kept, as this fit did not end.")
    if result["interrupted"]:
        say(f"undula: Interrupted; saved the best field so far to {output}.")
    elif result["reached"] is False:
        say(f"undula: {source} did not reach the goal; {output} holds the best result.")
