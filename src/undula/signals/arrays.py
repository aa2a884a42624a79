"""Bare arrays."""

import numpy as np

from undula.errors import UndulaError
from undula.signals.signal import Description, Signal


def from_array(array: np.ndarray, channel_axis: int | None = None) -> Signal:
    """Take the last of three or more axes as channels if it has length 1 to 4, unless told."""
    if array.dtype.kind not in "biufc" or array.ndim == 0 or array.size == 0:
        raise UndulaError(f"Got {array.dtype} of shape {array.shape}; give an array of numbers.")
    if channel_axis is None and array.ndim >= 3 and array.shape[-1] <= 4:
        channel_axis = -1
    if channel_axis is None:
        samples = array[..., None]
    else:
        channel_axis %= array.ndim
        samples = np.moveaxis(array, channel_axis, -1)
    shape, channels = samples.shape[:-1], samples.shape[-1]
    return Signal(samples, Description("array", shape, channels, channel_axis, array.dtype.name))
