"""Open a .und file in a browser."""

import argparse
from pathlib import Path

from undula.cli.console import add_decoder_flag, add_variable_flag, emit, say


def add_page_flags(parser: argparse.ArgumentParser) -> None:
    text = "what was fitted: a page then has a wipe and an error map"
    parser.add_argument("--reference", type=Path, metavar="SOURCE", help=text)
    add_variable_flag(parser)
    add_decoder_flag(parser)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    add_page_flags(parser)


def run(args: argparse.Namespace) -> int:
    import webbrowser

    from undula.evaluation.viewing import write_temporary

    options = {name: getattr(args, name) for name in ("reference", "variable", "model")}
    page = write_temporary(args.file, **options)
    if not (opened := webbrowser.open(page.as_uri())):
        say("undula: No browser could be started here; open the page below in one.")
    result = {"input": str(args.file), "output": str(page), "opened": opened}
    emit(result, str(page), as_json=args.json)
    return 0
