"""The largest signals that Undula takes and makes, checked before anything is allocated."""

import math

from undula.errors import UndulaError

MAX_INPUT_VALUES = 2**30
"""Samples times channels: a 1024 x 1024 x 1024 scan, or three hours of stereo at 48 kHz."""
MAX_MAPPED_VALUES = 2**32
"""Of a file that is mapped and not read into memory, and so of any field."""
MAX_OUTPUT_VALUES = 2**31
"""Samples times channels: a 44-megapixel colour photo at four times its size."""
MAX_AXES = 6
MAX_CHANNELS = 1024


def check_input_size(
    shape: tuple[int, ...], channels: int, name: object = "The signal", mapped: bool = False
) -> None:
    """Refuse a source of `shape` (without channels) that is empty or beyond the limits."""
    if not 1 <= len(shape) <= MAX_AXES:
        raise UndulaError(
            f"{name} has {len(shape)} axes besides its channels; give 1 to {MAX_AXES}."
        )
    if min(*shape, channels) < 1:
        raise UndulaError(f"{name} holds no samples; give a signal that has some.")
    if channels > MAX_CHANNELS:
        raise UndulaError(f"{name} has {channels:,} channels; give at most {MAX_CHANNELS:,}.")
    most = MAX_MAPPED_VALUES if mapped else MAX_INPUT_VALUES
    if math.prod(shape) * channels > most:
        raise UndulaError(
            f"{name} is {_size(shape, channels)}, over the limit of {most:,} values; "
            "crop it or split it."
        )


def check_output_size(shape: tuple[int, ...], channels: int, source: tuple[int, ...] = ()) -> None:
    """Refuse a rendering of `shape` (without channels) that is empty or beyond the limit.

    A file may always be as large as the `source` was.
    """
    if min(shape) < 1:
        raise UndulaError(f"The output would be {_size(shape, channels)}; ask for a larger one.")
    if math.prod(map(int, shape)) * channels > max(MAX_OUTPUT_VALUES, math.prod(source) * channels):
        raise UndulaError(
            f"The output would be {_size(shape, channels)}, over the limit of "
            f"{MAX_OUTPUT_VALUES:,} values; ask for a smaller scale, shape or region."
        )


def _size(shape: tuple[int, ...], channels: int) -> str:
    return "x".join(map(str, shape)) + (f" with {channels} channels" if channels > 1 else "")
