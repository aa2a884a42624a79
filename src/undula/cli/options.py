"""Flags made from `FitOptions`, and the parsing of sizes and regions."""

import argparse
from dataclasses import fields

from undula.config import FitOptions
from undula.sizes import parse_size


def add_fit_flags(parser: argparse.ArgumentParser, leave_out: tuple[str, ...] = ()) -> None:
    for option in fields(FitOptions):
        if option.name not in leave_out:
            shown = {
                key: option.metadata.get(key) for key in ("type", "metavar", "help", "choices")
            }
            if shown["type"] is bool:
                action = argparse.BooleanOptionalAction if option.default is None else "store_true"
                shown = {"action": action, "help": shown["help"]}
            elif shown["type"] is parse_size:
                shown["type"] = str  # `FitOptions` has the better message.
            flag = "--" + option.name.replace("_", "-")
            parser.add_argument(flag, default=option.default, **shown)  # type: ignore[arg-type]


def fit_options(args: argparse.Namespace) -> FitOptions:
    return FitOptions(
        **{o.name: getattr(args, o.name) for o in fields(FitOptions) if o.name in args}
    )


def shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.lower().split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not sizes such as 1024x1536") from None


def region(text: str) -> list[tuple[int | None, int | None]]:
    try:
        ranges = [part.split(":") for part in text.split(",")]
        return [(_bound(start), _bound(stop)) for start, stop in ranges]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not ranges such as 100:200,300:400"
        ) from None


def _bound(text: str) -> int | None:
    return int(text) if text.strip() else None
