"""NumPy's .npy and .npz files."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np

from undula.errors import UndulaError
from undula.signals.arrays import describe, signal_of
from undula.signals.datasets import Group, Tree, Variable, lineage
from undula.signals.format import Format
from undula.signals.limits import check_input_size
from undula.signals.metadata import FORMS, matches
from undula.signals.signal import Description, Grid, Signal
from undula.signals.windows import Block, Windowed, is_large


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)[::2]
    return np.lib.format.read_array_header_2_0(stream)[::2]


def _read_stream(stream: IO[bytes], channel_axis: int | None, path: Path, mappable: bool) -> Signal:
    shape, dtype = _read_header(stream)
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
                f"{path} holds {len(members)} arrays {names[:8]}; give a file with one."
            )
        with archive.open(members[0]) as stream:
            signal = _read_stream(stream, channel_axis, path, mappable=False)
    metadata = {"name": names[0]} if matches(names[0], FORMS["name"]) else {}
    return Signal(signal.samples, replace(signal.description, metadata=metadata))


def _write_npy(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    with path.open("wb") as stream:  # Given the file itself, NumPy can miss a full disk.
        np.save(SimpleNamespace(write=stream.write), description.arrange(samples))


def _write_npz(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    name = description.metadata.get("name", "arr_0")
    write_tree(path, Tree({}, {name: Variable(description.arrange(samples))}))


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    """An .npz as a dataset. One array at a time is in memory."""
    with zipfile.ZipFile(path) as archive:

        @lru_cache(1)
        def load(member: str) -> np.ndarray:
            with archive.open(member) as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)

        def read(member: str, block: Block) -> np.ndarray:
            return load(member)[block]

        variables = {}
        for member in archive.namelist():
            with archive.open(member) as stream:
                shape, dtype = _read_header(stream)
            if shape and all(shape):
                check_input_size((math.prod(shape),), 1, path)
            values = Windowed(shape, dtype, len(shape), partial(read, member))
            variables[member.removesuffix(".npy")] = Variable(values)
        homes = {home for name in variables for home in lineage(name)[1:]}
        yield Tree({home: Group() for home in sorted(homes)}, variables)


def write_tree(path: Path, tree: Tree) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, variable in tree.variables.items():
            array = variable.whole()
            if array.dtype == object and "ragged" not in variable.encoding:
                array = array.astype(str)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


NPY = Format("NPY", _read_npy, _write_npy)
NPZ = Format("NPZ", _read_npz, _write_npz)
