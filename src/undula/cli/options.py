"""Flags made from a dataclass of options, and the parsing of shapes and regions."""

import argparse
from argparse import ArgumentTypeError
from collections.abc import Container
from dataclasses import fields
from typing import Any

from undula.config.options import parse_names


def add_flags(
    parser: argparse._ActionsContainer, options: Any, leave_out: Container[str] = (), **presets: Any
) -> None:
    """One flag for each field of `options`. Its help shows its value in each of the `presets`."""
    for option in fields(options):
        if option.name in leave_out:
            continue
        rules, text = option.metadata, option.metadata["help"]
        if values := {name: getattr(preset, option.name) for name, preset in presets.items()}:
            if len(set(values.values())) == 1:
                values = {"default": values.popitem()[1]}
            text += f" ({', '.join(f'{name}: {value}' for name, value in values.items())})"
        form = {"metavar": rules["metavar"], "choices": rules.get("choices") or None}
        if rules["type"] is bool:
            either = option.default is None
            form = {"action": argparse.BooleanOptionalAction if either else "store_true"}
        elif rules["type"] in (int, float):  # Other parsers have better messages than argparse.
            form["type"] = rules["type"]
        elif rules["type"] is parse_names:
            form |= {"nargs": "+", "action": "extend"}
        flag = "--" + option.name.replace("_", "-")
        parser.add_argument(flag, default=None, help=text.replace("%", "%%"), **form)


def given(args: argparse.Namespace, options: Any) -> dict[str, Any]:
    """The fields of `options` that the command line sets."""
    values = {option.name: getattr(args, option.name, None) for option in fields(options)}
    return {name: value for name, value in values.items() if value is not None}


def shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.lower().split("x"))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not sizes such as 1024x1536") from None


def region(text: str) -> list[tuple[int | None, int | None]]:
    try:
        ranges = [part.split(":") for part in text.split(",")]
        return [(_bound(start), _bound(stop)) for start, stop in ranges]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not ranges such as 100:200,300:400") from None


def _bound(text: str) -> int | None:
    return int(text) if text.strip() else None
