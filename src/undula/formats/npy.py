"""NumPy's .npy and .npz files."""

import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np

from undula.errors import UndulaError
from undula.signals.arrays import describe, signal_of
from undula.signals.format import Format
from undula.signals.metadata import FORMS, matches
from undula.signals.signal import Description, Grid, Signal
from undula.signals.windows import is_large


def _read_stream(stream: IO[bytes], channel_axis: int | None, path: Path, mappable: bool) -> Signal:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    describe(shape, dtype, channel_axis, path, mappable)  # It refuses before anything is read.
    if mappable and is_large(shape):
        return signal_of(np.load(path, mmap_mode="r"), channel_axis, path, mappable)
    stream.seek(0)
    return signal_of(
        np.lib.format.read_array(stream, allow_pickle=False), channel_axis, path, mappable
    )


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


NPY = Format("NPY", _read_npy, _write_npy)
NPZ = Format("NPZ", _read_npz, _write_npz)
