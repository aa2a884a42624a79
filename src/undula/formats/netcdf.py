"""NetCDF 3 and 4, with every value as the file stores it."""

import mmap
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from undula.errors import UndulaError
from undula.formats.hdf5 import as_attribute, check_contained
from undula.signals.datasets import Group, Tree, Variable, lineage
from undula.signals.windows import Windowed

_ODD_FILL = "_FillV_lue"
"""SciPy writes fill values of another type than their variable's. The NetCDF library reads them
but will not write them, so they go under this name, which is then corrected in the header."""


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    check_contained(path)
    with netCDF4.Dataset(path.resolve()) as file:  # An absolute path is never taken for a URL.
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        groups, variables, waiting = {}, {}, [file]
        for group in waiting:
            waiting += group.groups.values()
            home, dimensions = group.path.lstrip("/"), group.dimensions
            groups[home] = Group(
                _attributes(group),
                {name: len(each) for name, each in dimensions.items()},
                tuple(name for name, each in dimensions.items() if each.isunlimited()),
            )
            for name, array in group.variables.items():
                variables[posixpath.join(home, name)] = _variable(array)
        tree = Tree(groups, variables, {"netcdf": file.data_model})
        if file.disk_format == "NETCDF3" and path.stat().st_size < _classic_size(tree):
            raise UndulaError(f"{path} is cut off; copy it again.")
        yield tree


def _attributes(item: Any) -> dict[str, Any]:
    return {name: item.getncattr(name) for name in item.ncattrs()}


def _variable(array: Any) -> Variable:
    values, kind, encoding = array, array.datatype, dict[str, Any]()
    if isinstance(chunks := array.chunking(), list):
        encoding["chunks"] = chunks
    if isinstance(kind, netCDF4.VLType):
        values = Windowed(array.shape, np.dtype(object), array.ndim, array.__getitem__)
        if kind.dtype is not str:
            encoding["ragged"] = kind.dtype.str
    elif isinstance(kind, netCDF4.EnumType):
        encoding["enum"] = kind.enum_dict
    if not isinstance(kind, np.dtype) and kind.name:
        encoding["type"] = kind.name
    return Variable(values, array.dimensions, _attributes(array), encoding)


def _classic_size(tree: Tree) -> int:
    """The least that a NetCDF 3 file takes. The library reads what is cut off as zeros."""
    model, root = tree.encoding["netcdf"], tree.groups[""]
    word, offset = 8 if model.endswith("DATA") else 4, 4 if model.endswith("CLASSIC") else 8

    def counted(value: Any) -> int:
        size = len(value) if isinstance(value, str) else np.asarray(value).nbytes
        return word + size + -size % 4

    def listing(attributes: dict[str, Any]) -> int:
        return 4 + word + sum(counted(key) + 4 + counted(v) for key, v in attributes.items())

    size = 12 + 3 * word + listing(root.attributes)
    size += sum(counted(name) + word for name in root.dimensions)
    for name, each in tree.variables.items():
        size += counted(name) + word * (2 + each.values.ndim) + 4 + offset
        size += listing(each.attributes) + int(each.values.size) * each.values.dtype.itemsize
    return size


def write_tree(path: Path, tree: Tree) -> None:
    model: Any = tree.encoding.get("netcdf", "NETCDF4")
    with netCDF4.Dataset(path.resolve(), "w", format=model, auto_complex=True) as file:
        if model.startswith("NETCDF3"):
            file.set_fill_off()
        homes = {name: file.createGroup(name) if name else file for name in tree.groups}
        for name, group in tree.groups.items():
            homes[name].setncatts(_plain(group.attributes))
            for dimension, size in group.dimensions.items():
                homes[name].createDimension(dimension, size * (dimension not in group.unlimited))
        arrays = {name: _define(tree, name, homes) for name in tree.variables}
        for name, variable in tree.variables.items():
            for slab in variable.slabs():
                part = np.asarray(variable.values[slab])
                arrays[name][slab or ...] = part.astype(_stored(part.dtype), copy=False)
    if odd := sum(_has_odd_fill(tree, variable) for variable in tree.variables.values()):
        with path.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as data:
            for _ in range(odd):
                at = data.find(_ODD_FILL.encode(), 0)
                data[at : at + len(_ODD_FILL)] = b"_FillValue"


def _has_odd_fill(tree: Tree, variable: Variable) -> bool:
    fill, classic = (
        variable.attributes.get("_FillValue"),
        "NETCDF3" in tree.encoding.get("netcdf", ""),
    )
    return classic and fill is not None and np.asarray(fill).dtype != variable.values.dtype


def _stored(dtype: np.dtype) -> np.dtype:
    """The nearest type that NetCDF has."""
    if dtype.kind == "U" or (dtype.kind == "S" and dtype.itemsize > 1):
        return np.dtype(str)
    return np.dtype({"bool": "int8", "float16": "float32"}.get(dtype.name, dtype))


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in attributes.items():
        array = np.asarray(value := as_attribute(value))
        if array.dtype.kind in "OU":
            value = array.ravel().tolist() if array.ndim else str(value)
        elif array.dtype.kind in "bf" or array.ndim > 1:
            value = array.ravel().astype(_stored(array.dtype))
        plain[name] = value
    return plain


def _define(tree: Tree, path: str, homes: dict[str, Any]) -> Any:
    variable, (home, name) = tree.variables[path], posixpath.split(path)
    values, encoding, group = variable.values, variable.encoding, homes[home]
    dimensions = list(tree.axes[path])
    for axis, size in enumerate(values.shape if "netcdf" not in tree.encoding else ()):
        # Other formats declare no dimensions, and may give one name to several sizes.
        declared = (homes[above].dimensions.get(dimensions[axis]) for above in lineage(home))
        known = next((each for each in declared if each is not None), None)
        if known is None or not (known.isunlimited() or len(known) == size):
            dimensions[axis] += f"_{size}" * (dimensions[axis] in group.dimensions)
            if dimensions[axis] not in group.dimensions:
                group.createDimension(dimensions[axis], size)
    kind, own = _stored(values.dtype), encoding.get("type", f"{name}_t")
    if "enum" in encoding:
        kind = group.enumtypes.get(own) or group.createEnumType(kind, own, encoding["enum"])
    elif "ragged" in encoding:
        kind = group.vltypes.get(own) or group.createVLType(np.dtype(encoding["ragged"]), own)
    elif kind.names:
        kind = group.cmptypes.get(own) or group.createCompoundType(kind, own)
    options: dict[str, Any] = {}
    if (chunks := encoding.get("chunks")) and values.size and values.dtype.kind in "biuf":
        options = {"chunksizes": list(map(min, chunks, values.shape)), "compression": "zlib"}
    attributes = _plain(variable.attributes) | ({"dtype": "bool"} if values.dtype == bool else {})
    fill = attributes.pop("_FillValue", None)
    if _has_odd_fill(tree, variable):
        attributes[_ODD_FILL], fill = fill, None
    elif values.dtype.kind in "iu" and fill is not None and not np.isfinite(fill).all():
        fill = None
    text = values.dtype.kind == "O" and "ragged" not in encoding
    array = group.createVariable(
        name, str if text else kind, dimensions, fill_value=fill, **options
    )
    array.setncatts(attributes)
    array.set_auto_maskandscale(False)
    array.set_auto_chartostring(False)
    return array
