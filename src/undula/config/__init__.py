"""What a user may ask of a fit. One dataclass feeds the API, the flags and the file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from undula.config.bounds import parse_bounds, resolve_bounds
from undula.config.models import MODELS as MODELS
from undula.config.models import parse_model
from undula.config.options import Options, option, parse_names
from undula.config.sizes import parse_size
from undula.errors import UndulaError

DEVICES = ("auto", "cpu", "cuda", "mps")
PRESETS = ("tiled", "paper")
NOT_COMPARED = (
    "model",
    "activation",
    "size",
    "max_error",
    "derivatives",
    "series",
    "variable",
    "coordinates",
)
"""The options of a fit that a comparison does not take."""
DEFAULT_PSNR = 40.0
DEFAULT_SNR = 30.0
"""In each channel of data deeper than 8 bits, where 40 dB of the range can still be coarse."""


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    psnr: float | None = option(
        float, "DB", "quality to reach (40 if there is no budget)", above=0, most=300
    )
    iou: float | None = option(
        float, "X", "quality to reach on a shape (0.999 if there is no budget)", above=0, most=1
    )
    max_error: float | str | None = option(
        parse_bounds, "E", "no sample is off by more: 0.5, 0.1% of the range, or 0=0.5,1=2%"
    )
    derivatives: int | None = option(
        int, "1|2", "the goal also holds for derivatives up to this order", least=1, most=2
    )
    size: int | None = option(parse_size, "SIZE", "the most bytes to store, such as 50kB")
    params: int | None = option(int, "N", "the most numbers to store", above=0, most=10**12)
    time: float | None = option(float, "SECONDS", "the longest to train", above=0, most=10**6)
    epochs: int | None = option(int, "N", "the most visits to each sample", above=0, most=10**9)
    model: str = option(
        parse_model, "NAME", f"the network: {', '.join(MODELS)}, or an installed one", "fkan"
    )
    preset: str = option(
        str, None, "tiled is fast; paper is one network, as published", "tiled", choices=PRESETS
    )
    activation: str | None = option(
        str,
        None,
        "a variant of the model",
        choices=("gated", "tanh", "sine", "tuned", "complex", "gaussian"),
    )
    resolution: int | None = option(
        int, "N", "cells along a mesh's longest side (default 512)", least=8, most=4096
    )
    channel_axis: int | None = option(int, "N", "the axis of an array that holds its channels")
    variable: list[str] | None = option(
        parse_names, "NAME", "a dataset's arrays (default: all), or a table's value columns"
    )
    coordinates: list[str] | None = option(
        parse_names, "NAME", "the columns of a table that place a point"
    )
    labels: bool | None = option(bool, None, "whether the values are classes (default: detect)")
    series: bool | None = option(bool, None, "whether a cosine series joins the networks")
    full_precision: bool = option(bool, None, "keep the weights as floats", False)
    seed: int = option(int, "N", "of the random initial weights", 0, least=0, most=2**63 - 1)
    threads: int | None = option(int, "N", "CPU threads (default: all)", above=0, most=1024)
    device: str = option(str, None, "where to train", "auto", choices=DEVICES)

    def __post_init__(self) -> None:
        if isinstance(self.model, str) and ":" in self.model and not self.activation:
            model, _, activation = self.model.partition(":")
            vars(self).update(model=model, activation=activation or None)
        super().__post_init__()
        if not self.uses_series and (self.series or self.derivatives):
            raise UndulaError(
                f"{'series' if self.series else 'derivatives'} needs the default model with its "
                "series; leave it out, or leave out params, full_precision and the model."
            )
        if self.size and (self.full_precision or not self.fused):
            raise UndulaError(
                "size needs the rounded weights of the default model; give params instead."
            )
        if self.labels and (self.wants_network or self.iou):
            raise UndulaError(
                "Labels are kept with no network; leave out psnr, iou, params and the model."
            )

    def error_bounds(self, ranges: Sequence[float], names: Sequence[str] = ()) -> list[float]:
        """`max_error` for each channel, given their ranges and any names. Without it, infinity."""
        return resolve_bounds("inf" if self.max_error is None else self.max_error, ranges, names)

    @property
    def uses_series(self) -> bool:
        """Whether the field may have a cosine series: no option asks for networks alone."""
        return self.series is not False and self.fused and not (self.params or self.full_precision)

    @property
    def wants_network(self) -> bool:
        """Whether they ask for a lossy field even of a label map."""
        return bool(self.psnr or self.derivatives or self.params or not self.fused)

    @property
    def variant(self) -> str:
        """The model with any activation, as in "wire:complex"."""
        return f"{self.model}:{self.activation}" if self.activation else self.model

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
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.name != "threads" and getattr(self, each.name) != each.default
        }
