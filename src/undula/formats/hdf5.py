"""HDF5 files. Nothing that points out of the file is followed."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from undula.errors import UndulaError
from undula.signals.datasets import Group, Tree, Variable
from undula.signals.windows import Block, Windowed

_OF_SCALES = "DIMENSION_LIST", "REFERENCE_LIST"


def _walk(group: h5py.Group, path: str, seen: dict[Any, str]) -> Iterator[tuple[str, Any]]:
    """Each path's group or array, or else its link: an `ExternalLink`, or (target, is hard)."""
    for name in group:
        inner, link = posixpath.join(path, name), group.get(name, getlink=True)
        if not isinstance(link, h5py.HardLink):
            yield inner, (link.path, False) if isinstance(link, h5py.SoftLink) else link
        elif (first := seen.setdefault((item := group[name]).id, inner)) != inner:
            yield inner, (f"/{first}", True)
        else:
            yield inner, item
            if isinstance(item, h5py.Group):
                yield from _walk(item, inner, seen)


def _leaves(item: Any) -> bool:
    elsewhere = isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)
    return bool(elsewhere) or isinstance(item, h5py.ExternalLink)


def check_contained(path: Path) -> None:
    """For a library that would follow such links itself."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            for name, item in _walk(file, "", {file["/"].id: ""}):
                if _leaves(item):
                    raise UndulaError(
                        f"{path} keeps {name} in another file, which is not opened; copy it in."
                    )


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with h5py.File(path) as file:
        groups, variables, links = {"": Group(_attributes(file))}, {}, {}
        for name, item in _walk(file, "", {file["/"].id: ""}):
            if _leaves(item):
                variables[name] = _refused(
                    f"{path} keeps {name} in another file, which is not opened"
                )
            elif isinstance(item, tuple):
                links[name] = item
            elif isinstance(item, h5py.Group):
                groups[name] = Group(_attributes(item))
            elif isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype):
                variables[name] = _refused(f"{path} holds references in {name}, which are not kept")
            elif isinstance(item, h5py.Dataset):
                variables[name] = _variable(item)
        yield Tree(groups, variables, {"hdf5": True, "links": links})


def _refused(cause: str) -> Variable:
    def read(block: Block) -> np.ndarray:
        raise UndulaError(f"{cause}; pick the other arrays with --variable.")

    return Variable(Windowed((), np.dtype(float), 0, read))


def _attributes(item: Any) -> dict[str, Any]:
    found = {name: item.attrs[name] for name in item.attrs if name not in _OF_SCALES}
    return {k: np.empty(0, v.dtype) if isinstance(v, h5py.Empty) else v for k, v in found.items()}


def _variable(array: h5py.Dataset) -> Variable:
    if array.shape is None:
        return Variable(np.empty(0, array.dtype), None, _attributes(array))
    encoding: dict[str, Any] = {"chunks": array.chunks, "enum": h5py.check_enum_dtype(array.dtype)}
    values, text = array, h5py.check_string_dtype(array.dtype)
    if text and text.length is None:
        strings = array.asstr("utf-8", "surrogateescape")
        values = Windowed(array.shape, np.dtype(object), array.ndim, strings.__getitem__)
    elif array.dtype.kind in "iuf":
        encoding["fill"] = array.fillvalue.item()
    elif ragged := h5py.check_vlen_dtype(array.dtype):
        encoding["ragged"] = np.dtype(ragged).str
    if array.maxshape != array.shape:
        encoding["unlimited"] = [n for n, most in enumerate(array.maxshape) if most is None]
    scales = [[scale.name for scale in axis.values()] for axis in array.dims]
    encoding["scales"] = any(scales) and scales
    names = [
        posixpath.basename([*own, array.name if array.is_scale else axis.label][0])
        for own, axis in zip(scales, array.dims, strict=True)
    ]
    encoding = {key: value for key, value in encoding.items() if value}
    return Variable(values, tuple(names) if all(names) else None, _attributes(array), encoding)


def write_tree(path: Path, tree: Tree) -> None:
    with h5py.File(path, "w", track_order=True) as file:
        for name, group in tree.groups.items():
            made = file.create_group(name, track_order=True) if name else file
            made.attrs.update({key: _plain(value) for key, value in group.attributes.items()})
        for name, variable in tree.variables.items():
            _write_variable(file, name, variable)
        for name, variable in tree.variables.items():
            scales = variable.encoding.get("scales", [])
            if "hdf5" not in tree.encoding:
                for axis, dimension in enumerate(variable.dimensions or ()):
                    file[name].dims[axis].label = dimension
                    scale = tree.find(dimension, name)
                    along = scale and tree.variables[scale].dimensions == (dimension,)
                    scales = [*scales, [scale] if along and scale != name else []]
            for axis, own in enumerate(scales):
                for scale in filter(file.__contains__, own):
                    file[name].dims[axis].attach_scale(file[scale])
        for name, (target, hard) in tree.encoding.get("links", {}).items():
            file[name] = file[target] if hard else h5py.SoftLink(target)


def _plain(value: Any) -> Any:
    """HDF5 has neither NumPy's text nor nested attributes."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "UO":
        return np.array(value.tolist(), h5py.string_dtype())
    return as_attribute(value)


def as_attribute(value: Any) -> Any:
    """Text, numbers or a flat list of either. Anything else becomes JSON."""
    items = value if isinstance(value, list | tuple) else [value]
    flat = isinstance(value, np.ndarray | np.generic | bytes) or any(
        all(isinstance(item, kinds) for item in items) for kinds in (str, int | float | np.number)
    )
    return value if flat else json.dumps(value, default=lambda each: each.tolist())


def _write_variable(file: h5py.File, name: str, variable: Variable) -> None:
    values, encoding = variable.values, variable.encoding
    dtype, text = values.dtype, values.dtype.kind in "UO" and "ragged" not in encoding
    if "enum" in encoding:
        dtype = h5py.enum_dtype(encoding["enum"], dtype)
    elif "ragged" in encoding:
        dtype = h5py.vlen_dtype(encoding["ragged"])
    options: dict[str, Any] = {"fillvalue": encoding.get("fill") if dtype.kind in "iuf" else None}
    if unlimited := encoding.get("unlimited"):
        options["maxshape"] = [None if n in unlimited else s for n, s in enumerate(values.shape)]
    if (chunks := encoding.get("chunks")) and values.size:
        options |= {"chunks": tuple(map(min, chunks, values.shape)), "compression": "gzip"}
    array = file.create_dataset(
        name, values.shape, h5py.string_dtype() if text else dtype, track_order=True, **options
    )
    array.attrs.update({key: _plain(value) for key, value in variable.attributes.items()})
    encode = np.frompyfunc(lambda item: item.encode("utf-8", "surrogateescape"), 1, 1)
    for slab in variable.slabs():
        array[slab] = encode(values[slab]) if text else values[slab]
