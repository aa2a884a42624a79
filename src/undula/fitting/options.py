"""What a user may ask of a fit. One dataclass feeds the API, the flags and the file."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from undula.errors import UndulaError
from undula.nn.registry import MODELS

PRESETS = ("tiled", "paper")
DEFAULT_PSNR = 40.0
DEFAULT_SNR = 30.0
"""In each channel of data deeper than 8 bits, where 40 dB of the range can still be coarse."""


def _option(kind: type, metavar: str | None, help: str, default: Any = None, **rules: Any) -> Any:
    return field(default=default, metadata={"type": kind, "metavar": metavar, "help": help} | rules)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    psnr: float | None = _option(
        float, "DB", "quality to reach (40 if there is no budget)", above=0, most=300
    )
    iou: float | None = _option(
        float, "X", "quality to reach on a shape (0.999 if there is no budget)", above=0, most=1
    )
    params: int | None = _option(int, "N", "the most numbers to store", above=0, most=10**12)
    time: float | None = _option(float, "SECONDS", "the longest to train", above=0, most=10**6)
    epochs: int | None = _option(int, "N", "the most visits to each sample", above=0, most=10**9)
    model: str = _option(str, None, "the network", "fkan", choices=tuple(MODELS))
    preset: str = _option(
        str, None, "tiled is fast; paper is one network, as published", "tiled", choices=PRESETS
    )
    activation: str | None = _option(
        str,
        None,
        "a variant of the model",
        choices=("gated", "tanh", "sine", "complex", "gaussian"),
    )
    resolution: int | None = _option(
        int, "N", "cells along a mesh's longest side (default 512)", above=7, most=4096
    )
    channel_axis: int | None = _option(int, "N", "the axis of an array that holds its channels")
    seed: int = _option(int, "N", "of the random initial weights", 0, above=-1, most=2**63 - 1)
    threads: int | None = _option(int, "N", "CPU threads (default: all)", above=0, most=1024)
    device: str = _option(
        str, None, "where to train", "auto", choices=("auto", "cpu", "cuda", "mps")
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            name, value, rules = option.name, getattr(self, option.name), option.metadata
            if value is None and option.default is None:
                continue
            if "choices" in rules:
                if value not in rules["choices"]:
                    raise UndulaError(
                        f"{name} is {value!r}; choose one of {', '.join(rules['choices'])}."
                    )
                continue
            whole = rules["type"] is int
            above, most = rules.get("above", -math.inf), rules.get("most", math.inf)
            number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
            if not number or not above < value <= most:
                kind = "a whole number" if whole else "a number"
                lower = f"from {above + 1} to" if whole else f"above {above} and at most"
                limits = f" {lower} {most:,}" if "above" in rules else ""
                raise UndulaError(f"{name} is {value!r}; give {kind}{limits}.")
            object.__setattr__(self, name, rules["type"](value))

    @property
    def default_goal(self) -> bool:
        """Whether the default goal applies: nothing else says when to stop."""
        given = self.psnr, self.iou, self.params, self.time, self.epochs
        return self.preset == "tiled" and all(value is None for value in given)

    def recipe(self) -> dict[str, Any]:
        """The options that decide the result and differ from their defaults."""
        return {
            option.name: getattr(self, option.name)
            for option in fields(self)
            if option.name != "threads" and getattr(self, option.name) != option.default
        }
