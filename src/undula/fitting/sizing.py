"""Keeping a file within the size that was asked for."""

import math
from collections.abc import Sequence

from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fitting.options import FitOptions
from undula.fitting.tiles import Tile
from undula.sizes import SLACK
from undula.storage.container import to_bytes

LEAST_SHARE = 0.95
"""Of the size, that a file should use."""
BITS_PER_WEIGHT = 5.0
"""To plan with, before any tile has been trained."""


def file_size(field: Field, options: FitOptions) -> int:
    """The most bytes that the field takes, once it has its report."""
    draft = {
        "psnr": 10 * math.pi,
        "ssim": 1 / math.sqrt(7),
        "max_error": 123.0 if field.description.dtype[0] in "biu" else math.e * 1e-7,
        "filled": math.prod(field.description.shape) // 3,
        "epochs": 12345.67,
        "reached": False,
        "interrupted": True,
        "fingerprint": "5c0e93a7d1f48b62e07ac951",
    } | options.identity()
    return len(to_bytes(field.to_container(draft))) + SLACK


def check_size(least: int, options: FitOptions) -> None:
    if options.size and options.size < least:
        raise UndulaError(
            f"size is {options.size:,} bytes; this signal needs at least {least + SLACK}."
        )


def step_back(tiles: list[Tile], histories: Sequence[Sequence[Tile]], bits: float) -> bool:
    """Save about so many bits by giving tiles earlier states, at the least cost in error.

    Returns whether any tile had a smaller one.
    """
    offers = sorted(
        ((earlier.error - tile.error) / min(tile.bits - earlier.bits, bits), index, number)
        for index, (tile, history) in enumerate(zip(tiles, histories, strict=True))
        for number, earlier in enumerate(history)
        if earlier.bits < tile.bits
    )
    changed = set()
    for _, index, number in offers:
        if bits > 0 and index not in changed:
            bits -= tiles[index].bits - histories[index][number].bits
            tiles[index] = histories[index][number]
            changed.add(index)
    return bool(offers)
