"""Write a .und file in a form that needs no Undula. The output's extension picks the form."""

import argparse
from collections.abc import Callable
from pathlib import Path

from undula.cli.console import add_force_flag, emit
from undula.cli.view import add_page_flags
from undula.errors import UndulaError
from undula.files import claiming


def _write_html(args: argparse.Namespace) -> None:
    from undula.evaluation.viewing import export_html

    export_html(args.file, args.output, args.variable, reference=args.reference, model=args.model)


def _write_onnx(args: argparse.Namespace) -> None:
    from undula.export.onnx import export_onnx

    if args.reference:
        raise UndulaError("Only a page shows a reference; leave out --reference, or use .html.")
    export_onnx(args.file, args.output, args.variable)


EXPORTERS: dict[str, Callable[[argparse.Namespace], None]] = {
    ".html": _write_html,
    ".onnx": _write_onnx,
}
"""By suffix. Each reads `args.file` and writes `args.output`."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    parser.add_argument("-o", "--output", type=Path, required=True, help=" or ".join(EXPORTERS))
    add_page_flags(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    if (write := EXPORTERS.get(args.output.suffix.lower())) is None:
        raise UndulaError(
            f"{args.output} is no form that export writes; use {' or '.join(EXPORTERS)}, "
            "or `undula render` for samples."
        )
    inputs = filter(None, [args.file, args.reference])
    with claiming(args.output, inputs=inputs, force=args.force):
        write(args)
    size = args.output.stat().st_size
    result = {"input": str(args.file), "output": str(args.output), "bytes": size}
    emit(result, f"{args.output}: {size:,} bytes", as_json=args.json)
    return 0
