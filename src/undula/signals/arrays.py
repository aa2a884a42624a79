"""Bare arrays as signals."""

import sys
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.signals.limits import check_input_size
from undula.signals.signal import Description, Signal, check_dtype, check_samples
from undula.signals.windows import is_large

MOST_BANDS, UNLIKE = 16, 8
"""Two neighbours are unlike if together they spread this many times as far as one of them."""


def as_array(source: Any) -> np.ndarray:
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if torch and isinstance(source, torch.Tensor):
        return (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    return source if isinstance(source, np.memmap | np.ma.MaskedArray) else np.asarray(source)


def from_array(
    array: np.ndarray, channel_axis: int | None = None, *, masked: bool = False
) -> Signal:
    """Take the last of three or more axes as channels if it has length 1 to 4, unless told.

    So too a short first or last axis whose entries differ far in size, as a table's columns do.
    Of the other axes, those after the third count as time. `masked` is as for `read`.
    """
    mapped = isinstance(array, np.memmap)
    signal = signal_of(array, channel_axis, "The array", mapped)
    if np.ma.is_masked(array):
        signal.description.metadata["masked"] = True
    if not masked:
        check_samples(signal.samples, "The array")
    return signal


def channels_last(array: np.ndarray, channel_axis: int | None) -> np.ndarray:
    """The inverse of `Description.arrange`, in this machine's byte order unless it is mapped."""
    if np.ma.is_masked(array):
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    elif not (isinstance(array, np.memmap) and is_large(array.shape)):
        array = np.asarray(array, array.dtype.newbyteorder("="))
    return array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)


def split_shape(shape: tuple[int, ...], channel_axis: int | None) -> tuple[tuple[int, ...], int]:
    """An array's shape without its channels, and their number."""
    if channel_axis is None:
        return shape, 1
    return shape[:channel_axis] + shape[channel_axis + 1 :], shape[channel_axis]


def describe(
    shape: tuple[int, ...], dtype: np.dtype, channel_axis: int | None, name: object, mapped: bool
) -> Description:
    check_dtype(dtype, name)
    if channel_axis is None and len(shape) >= 3 and shape[-1] <= 4:
        channel_axis = -1
    if channel_axis is not None:
        if not -len(shape) <= channel_axis < len(shape):
            raise UndulaError(
                f"{name} has shape {shape}, so no axis {channel_axis}; choose another channel axis."
            )
        channel_axis = int(channel_axis) % len(shape)
    shape, channels = split_shape(shape, channel_axis)
    check_input_size(shape, channels, name, mapped)
    time_axes = tuple(range(3, len(shape)))
    return Description("array", shape, channels, channel_axis, dtype.name, time_axes=time_axes)


def _bands_axis(array: np.ndarray) -> int | None:
    """The last or the first axis, if it is short and its entries are quantities of unlike size."""
    if array.ndim < 2 or array.dtype.kind not in "iuf" or array.itemsize == 1:
        return None
    for axis in (array.ndim - 1, 0):
        bands = np.moveaxis(array, axis, 0)
        if 1 < len(bands) <= MOST_BANDS and bands[0].size >= 16 * len(bands):
            at = np.unravel_index(
                np.random.default_rng(0).integers(bands[0].size, size=512), bands.shape[1:]
            )
            some = np.ma.filled(np.moveaxis(bands, 0, -1)[at].T.astype(float), np.nan)
            if not np.isfinite(some).any(1).all():
                continue
            low, high = np.nanquantile(np.where(np.isinf(some), np.nan, some), [0.25, 0.75], axis=1)
            narrower = np.minimum((high - low)[:-1], (high - low)[1:])
            both = np.maximum(high[:-1], high[1:]) - np.minimum(low[:-1], low[1:])
            unlike = (narrower > 0) & (both > UNLIKE * narrower)
            if unlike.any() and not (
                array.ndim > 2 and _are_slices(some, ~unlike & (narrower > 0))
            ):
                return axis
    return None


@np.errstate(all="ignore")
def _are_slices(some: np.ndarray, alike: np.ndarray) -> bool:
    """Whether most neighbours show much the same, as slices between walls or air do."""
    pairs = (some[at : at + 2] for at in np.flatnonzero(alike))
    similar = sum(np.corrcoef(pair[:, np.isfinite(pair).all(0)])[0, 1] > 0.5 for pair in pairs)
    return len(some) > 4 and similar > len(alike) / 2


def signal_of(array: np.ndarray, channel_axis: int | None, name: object, mapped: bool) -> Signal:
    description = describe(array.shape, array.dtype, channel_axis, name, mapped)
    if description.channel_axis is None and (axis := _bands_axis(array)) is not None:
        description = describe(array.shape, array.dtype, axis, name, mapped)
    return Signal(channels_last(array, description.channel_axis), description)
