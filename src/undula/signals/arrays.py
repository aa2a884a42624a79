"""Bare arrays as signals."""

import numpy as np

from undula.errors import UndulaError
from undula.signals.limits import check_input_size
from undula.signals.signal import Description, Signal, check_dtype, check_samples
from undula.signals.windows import is_large


def from_array(
    array: np.ndarray, channel_axis: int | None = None, *, masked: bool = False
) -> Signal:
    """Take the last of three or more axes as channels if it has length 1 to 4, unless told.

    Of the other axes, those after the third count as time. `masked` is as for `read`.
    """
    mapped = isinstance(array, np.memmap)
    signal = signal_of(array, describe(array.shape, array.dtype, channel_axis, "The array", mapped))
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


def signal_of(array: np.ndarray, description: Description) -> Signal:
    return Signal(channels_last(array, description.channel_axis), description)
