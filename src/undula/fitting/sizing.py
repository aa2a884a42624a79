"""Keeping a file within the size that was asked for."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undula.config import FitOptions
from undula.config.sizes import SLACK
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.tiling import Tiling
from undula.fitting.tiles import Tile, joined
from undula.kernels.network import Network
from undula.storage.container import to_bytes

LEAST_SHARE = 0.95
"""Of the size, that a file should use."""


def bare_field(frame: Frame) -> Field:
    """The smallest there is: one constant."""
    shape, components = frame.description.shape, frame.description.components
    weights = np.random.default_rng(0).random(components, np.float32)
    constant = Network((0,) * len(shape), (), components)
    return Field(frame, joined(Tiling.whole(shape), [Tile(constant, weights, 0)]))


def file_size(field: Field, options: FitOptions) -> int:
    """The most bytes that the field takes, once it has its report."""
    draft: dict[str, Any] = {"iou": math.pi / 3.2, "coverage": 0.99873}
    if field.description.kind != "shape":
        draft = {
            "psnr": 10 * math.pi,
            "ssim": 1 / math.sqrt(7),
            "max_error": 123.0 if field.description.dtype.endswith("int8") else math.e * 1e-7,
            "filled": math.prod(field.description.shape) // 3,
        }
    draft |= {"epochs": 1234.56, "reached": False, "interrupted": True}
    draft |= {"fingerprint": "5c0e93a7d1f48b62e07ac951"} | options.identity()
    return len(to_bytes(field.to_container(draft))) + SLACK


def check_size(least: int, options: FitOptions) -> None:
    if options.size and options.size < least:
        raise UndulaError(
            f"size is {options.size:,} bytes; this signal needs at least {least + SLACK}."
        )


def choose_states(
    histories: Sequence[Sequence[Tile]], spare_bits: Callable[[Sequence[Tile]], float]
) -> list[Tile]:
    """Each tile's last state, or earlier ones where that keeps the size or uses it better."""
    tiles = [history[-1] for history in histories]
    while (spare := spare_bits(tiles)) < 0:
        if not _step_back(tiles, histories, -spare):
            return tiles
    for _ in range(8):
        offers = [
            (state.error - tile.error, index, number)
            for index, (tile, history) in enumerate(zip(tiles, histories, strict=True))
            for number, state in enumerate(history)
            if state.error < tile.error and state.bits - tile.bits < spare
        ]
        if not offers:
            break
        _, index, number = min(offers)
        trial = [*tiles[:index], histories[index][number], *tiles[index + 1 :]]
        if (left := spare_bits(trial)) >= 0:
            tiles, spare = trial, left
        else:
            spare = trial[index].bits - tiles[index].bits
    return tiles


def _step_back(tiles: list[Tile], histories: Sequence[Sequence[Tile]], bits: float) -> bool:
    """Save about so many bits at the least cost in error. Returns whether any could be saved."""
    offers = sorted(
        ((state.error - tile.error) / min(tile.bits - state.bits, bits), index, number)
        for index, (tile, history) in enumerate(zip(tiles, histories, strict=True))
        for number, state in enumerate(history)
        if state.bits < tile.bits
    )
    changed = set()
    for _, index, number in offers:
        if bits > 0 and index not in changed:
            bits -= tiles[index].bits - histories[index][number].bits
            tiles[index] = histories[index][number]
            changed.add(index)
    return bool(offers)
