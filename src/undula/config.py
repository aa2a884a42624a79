"""What a user may ask of a fit. One dataclass feeds the API, the flags and the file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from undula.errors import UndulaError
from undula.nn.registry import MODELS
from undula.sizes import parse_size

DEVICES = ("auto", "cpu", "cuda", "mps")
PRESETS = ("tiled", "paper")
DEFAULT_PSNR = 40.0
DEFAULT_SNR = 30.0
"""In each channel of data deeper than 8 bits, where 40 dB of the range can still be coarse."""


def _option(kind: Any, metavar: str | None, help: str, default: Any = None, **rules: Any) -> Any:
    return field(default=default, metadata={"type": kind, "metavar": metavar, "help": help} | rules)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    psnr: float | None = _option(
        float, "DB", "quality to reach (40 if there is no budget)", above=0, most=300
    )
    iou: float | None = _option(
        float, "X", "quality to reach on a shape (0.999 if there is no budget)", above=0, most=1
    )
    max_error: float | None = _option(
        float, "E", "no sample is off by more than this", least=0, most=1e300
    )
    size: int | None = _option(parse_size, "SIZE", "the most bytes to store, such as 50kB")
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
    labels: bool | None = _option(bool, None, "whether the values are classes (default: detect)")
    full_precision: bool = _option(bool, None, "keep the weights as floats", False)
    seed: int = _option(int, "N", "of the random initial weights", 0, above=-1, most=2**63 - 1)
    threads: int | None = _option(int, "N", "CPU threads (default: all)", above=0, most=1024)
    device: str = _option(str, None, "where to train", "auto", choices=DEVICES)

    def __post_init__(self) -> None:
        for option in fields(self):
            name, value, rules = option.name, getattr(self, option.name), option.metadata
            if value is None and option.default is None:
                continue
            object.__setattr__(self, name, _checked(name, value, rules))
        if self.size and (self.full_precision or not self.fused):
            raise UndulaError(
                "size needs the rounded weights of the default model; give params instead."
            )
        if self.labels and (self.wants_network or self.iou):
            raise UndulaError(
                "Labels are kept with no network; leave out psnr, iou, params and the model."
            )

    @property
    def wants_network(self) -> bool:
        """Whether they ask for a lossy field even of a label map."""
        return bool(self.psnr or self.params or not self.fused)

    @property
    def fused(self) -> bool:
        """Whether the model is the tiled FKAN."""
        return (self.model, self.preset, self.activation) == ("fkan", "tiled", None)

    @property
    def rounds_weights(self) -> bool:
        return self.preset == "tiled" and not self.full_precision

    @property
    def default_goal(self) -> bool:
        """Whether the default goal applies: nothing else says when to stop."""
        given = self.psnr, self.iou, self.max_error, self.size, self.params, self.time, self.epochs
        return self.preset == "tiled" and all(value is None for value in given)

    def identity(self) -> dict[str, Any]:
        """What a field's report says of them."""
        return {"model": self.model, "preset": self.preset, "options": self.recipe()}

    def recipe(self) -> dict[str, Any]:
        """The options that decide the result and differ from their defaults."""
        return {
            option.name: getattr(self, option.name)
            for option in fields(self)
            if option.name != "threads" and getattr(self, option.name) != option.default
        }


def _checked(name: str, value: Any, rules: Mapping[str, Any]) -> Any:
    kind = rules["type"]
    if choices := (True, False) if kind is bool else rules.get("choices"):
        if value not in choices:
            raise UndulaError(f"{name} is {value!r}; choose one of {', '.join(map(str, choices))}.")
    elif kind in (int, float):
        above, most = rules.get("above", -math.inf), rules.get("most", math.inf)
        number = isinstance(value, Integral if kind is int else Real) and not isinstance(
            value, bool
        )
        if not number or not above < value <= most or value < rules.get("least", above):
            wanted = "a whole number" if kind is int else "a number"
            lower = f"from {above + 1} to" if kind is int else f"above {above} and at most"
            wanted += f" {lower} {most:,}" if "above" in rules else ""
            wanted += f" of at least {rules['least']}" if "least" in rules else ""
            raise UndulaError(f"{name} is {value!r}; give {wanted}.")
    return kind(value)
