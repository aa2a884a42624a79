"""Telling a dataset from other inputs, and opening or writing it with its format's library."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from undula.errors import explaining, reading
from undula.files import replacing
from undula.formats.extras import require
from undula.signals.datasets import Tree, Variable
from undula.signals.format import quietly
from undula.signals.windows import Block, Windowed


class DatasetFormat(NamedTuple):
    name: str
    module: str
    """In `undula.formats`. It has `open_tree(path)`, a context, and `write_tree(path, tree)`."""
    extra: str = ""
    libraries: tuple[str, ...] = ()

    def function(self, name: str) -> Any:
        for library in self.libraries:
            require(library, self.extra, self.name)
        return resolve_name(f"undula.formats.{self.module}:{name}")


NETCDF = DatasetFormat("NetCDF", "netcdf", "netcdf", ("netCDF4", "h5py"))
HDF5 = DatasetFormat("HDF5", "hdf5", "hdf5", ("h5py",))
ZARR, NPZ = DatasetFormat("Zarr", "zarr_stores", "zarr", ("zarr",)), DatasetFormat("NPZ", "npy")
XARRAY = DatasetFormat("An xarray object", "xarray_objects", "xarray", ("xarray",))
FORMATS = {
    **dict.fromkeys((".nc", ".nc4", ".cdf"), NETCDF),
    **dict.fromkeys((".h5", ".hdf5", ".he5"), HDF5),
    ".zarr": ZARR,
    ".npz": NPZ,
}
_IN_TURN = threading.RLock()
"""The NetCDF library is not safe on several threads."""


def is_store(path: Path) -> bool:
    """Whether it is a Zarr store, which is a folder but one input."""
    marks = (path / name for name in ("zarr.json", ".zgroup", ".zarray"))
    return path.is_dir() and (path.suffix.lower() == ".zarr" or any(map(Path.exists, marks)))


def format_of(source: Any, names: Sequence[str] | None = None) -> DatasetFormat | None:
    """None unless it is a dataset. An .npz with one array is a plain signal, unless named."""
    if not isinstance(source, str | os.PathLike):
        xarray = sys.modules.get("xarray")  # Whoever has such an object has imported it.
        kinds = (xarray.Dataset, xarray.DataArray, xarray.DataTree) if xarray else ()
        return XARRAY if isinstance(source, kinds) else None
    path = Path(source)
    format = ZARR if is_store(path) else FORMATS.get(path.suffix.lower())
    if format is NPZ and not names:
        try:
            with ZipFile(path) as archive:
                return NPZ if len(archive.namelist()) > 1 else None
        except (OSError, BadZipFile):
            return None
    return format


@contextmanager
def open_dataset(source: Any, names: Sequence[str] | None = None) -> Iterator[Tree]:
    """Its variables, or those named. Their values are read where they are used."""
    if isinstance(source, Tree):
        yield source.pick(names)
        return
    format = format_of(source, names)
    assert format
    open_tree, guard = format.function("open_tree"), _guard(source, format)
    with ExitStack() as stack:
        with guard(), quietly():
            tree = stack.enter_context(open_tree(source if format is XARRAY else Path(source)))
            tree = tree.pick(names)
        variables = {path: _guarded(each, guard) for path, each in tree.variables.items()}
        yield replace(tree, variables=variables)


def write_dataset(path: Path, tree: Tree) -> None:
    """Atomically, and a slab at a time. The extension picks the format."""
    format = FORMATS[path.suffix.lower()]
    write = format.function("write_tree")
    guard = explaining(f"{path} cannot be written as {format.name}", "use another format")
    with guard, replacing(path, folder=format is ZARR) as scratch, quietly():
        write(scratch, tree)


def _guard(source: Any, format: DatasetFormat) -> Callable[[], AbstractContextManager[None]]:
    if format is XARRAY:
        return partial(explaining, "The dataset cannot be read", "check that xarray can save it")
    if format is ZARR and Path(source).is_dir():
        return partial(explaining, f"{source} cannot be read as Zarr", "check that it is whole")
    return partial(reading, Path(source), format.name)


def _guarded(variable: Variable, guard: Callable[[], AbstractContextManager[None]]) -> Variable:
    """In this machine's byte order, and with damage explained."""
    values, dtype = variable.values, np.dtype(variable.values.dtype)
    dtype = dtype.newbyteorder("=") if dtype.kind in "iufc" else dtype

    def read(block: Block) -> np.ndarray:
        with _IN_TURN, guard():
            return np.asarray(values[block], dtype)

    shape = tuple(map(int, values.shape))
    return replace(variable, values=Windowed(shape, dtype, len(shape), read))
