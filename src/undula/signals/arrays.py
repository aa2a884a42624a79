"""Bare arrays, in memory and in NumPy's files."""

import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np

from undula.errors import UndulaError
from undula.signals.format import Format
from undula.signals.limits import check_input_size
from undula.signals.metadata import FORMS, matches
from undula.signals.signal import Description, Grid, Signal, check_dtype, check_samples
from undula.signals.windows import is_large


def from_array(
    array: np.ndarray, channel_axis: int | None = None, *, masked: bool = False
) -> Signal:
    """Take the last of three or more axes as channels if it has length 1 to 4, unless told.

    Of the other axes, those after the third count as time. `masked` is as for `read`.
    """
    mapped = isinstance(array, np.memmap)
    signal = _signal(array, _describe(array.shape, array.dtype, channel_axis, "The array", mapped))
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


def _describe(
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


def _signal(array: np.ndarray, description: Description) -> Signal:
    return Signal(channels_last(array, description.channel_axis), description)


def _read_stream(stream: IO[bytes], channel_axis: int | None, path: Path, mappable: bool) -> Signal:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    description = _describe(shape, dtype, channel_axis, path, mappable)
    if mappable and is_large(shape):
        return _signal(np.load(path, mmap_mode="r"), description)
    stream.seek(0)
    return _signal(np.lib.format.read_array(stream, allow_pickle=False), description)


def _read_npy(path: Path, channel_axis: int | None) -> Signal:
    with path.open("rb") as stream:
        return _read_stream(stream, channel_axis, path, mappable=True)


def _read_npz(path: Path, channel_axis: int | None) -> Signal:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        names = [member.removesuffix(".npy") for member in members]
        if len(members) != 1:
            raise UndulaError(
                f"{path} holds {len(members)} arrays {names[:8]}; save the one to fit on its own."
            )
        with archive.open(members[0]) as stream:
            signal = _read_stream(stream, channel_axis, path, mappable=False)
    metadata = {"name": names[0]} if matches(names[0], FORMS["name"]) else {}
    return Signal(signal.samples, replace(signal.description, metadata=metadata))


def _write_npy(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    with path.open("wb") as stream:  # Given the file itself, NumPy can miss a full disk.
        np.save(SimpleNamespace(write=stream.write), description.arrange(samples))


def _write_npz(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    member = description.metadata.get("name", "arr_0") + ".npy"
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(member, "w", force_zip64=True) as stream,
    ):
        np.lib.format.write_array(stream, description.arrange(samples))


NPY = Format("NPY", (".npy",), _read_npy, _write_npy, lambda description, grid: None)
NPZ = Format("NPZ", (".npz",), _read_npz, _write_npz, lambda description, grid: None)
