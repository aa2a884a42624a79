"""Write a .und file in a form that needs no Undula. The output's extension picks the form."""

import argparse
from collections.abc import Callable
from pathlib import Path

from undula.cli.console import add_decoder_flag, add_force_flag, add_variable_flag, emit
from undula.errors import UndulaError
from undula.files import claiming


def _write_onnx(args: argparse.Namespace) -> None:
    from undula.export.onnx import export_onnx

    export_onnx(args.file, args.output, args.variable)


EXPORTERS: dict[str, Callable[[argparse.Namespace], None]] = {".onnx": _write_onnx}
"""By suffix. Each reads `args.file` and writes `args.output`."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    parser.add_argument("-o", "--output", type=Path, required=True, help=" or ".join(EXPORTERS))
    add_variable_flag(parser)
    add_decoder_flag(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    if (write := EXPORTERS.get(args.output.suffix.lower())) is None:
        raise UndulaError(
            f"{args.output} is no form that export writes; use {' or '.join(EXPORTERS)}, "
            "or `undula render` for samples."
        )
    with claiming(args.output, inputs=[args.file], force=args.force):
        write(args)
    size = args.output.stat().st_size
    result = {"input": str(args.file), "output": str(args.output), "bytes": size}
    emit(result, f"{args.output}: {size:,} bytes", as_json=args.json)
    return 0
