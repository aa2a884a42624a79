"""xarray's objects: encoded as xarray would save them, and decoded as it would open them."""

import itertools
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import xarray
from xarray import conventions
from xarray.backends import BackendArray
from xarray.core import indexing

from undula.signals.datasets import Group, Tree, Variable
from undula.signals.windows import Block, Windowed

_UNNAMED = "__xarray_dataarray_variable__"
"""What xarray calls an array without a name, and `open_dataarray` understands."""
_GAP = 32
"""Indices further apart than this are read apart."""


@contextmanager
def open_tree(source: Any) -> Iterator[Tree]:
    if isinstance(source, xarray.DataArray):
        usable = source.name is not None and source.name not in (*source.coords, *source.dims)
        source = source.to_dataset(name=source.name if usable else _UNNAMED)
    nodes = {"": source}
    if isinstance(source, xarray.DataTree):
        nodes = {
            "" if node is source else node.relative_to(source): node.to_dataset(
                inherit=node is source
            )
            for node in source.subtree
        }
    groups, variables = {}, dict[str, Variable]()
    for home, node in nodes.items():
        own, attributes = conventions.encode_dataset_coordinates(node)
        for each in own.values():
            each.encoding.setdefault("_FillValue", None)
        times = {name: each for name, each in own.items() if _holds_times(each)}
        own |= conventions.cf_encoder(times, {})[0]
        unlimited = tuple(
            name for name in node.dims if name in node.encoding.get("unlimited_dims", ())
        )
        groups[home] = Group(dict(attributes), dict(node.sizes), unlimited)
        variables |= {posixpath.join(home, str(name)): _encoded(own[name]) for name in own}
    yield Tree(groups, variables)


def _holds_times(variable: Any) -> bool:
    first = variable.values.flat[0] if variable.dtype == object and variable.size else None
    return variable.dtype.kind in "mM" or hasattr(first, "calendar")


def _encoded(variable: Any) -> Variable:
    """Packed as its encoding says, unless that would change a value."""
    names = tuple(map(str, variable.dims))
    chunks = [max(*sizes, 1) for sizes in variable.chunks] if variable.chunks else None
    encoding = {
        "chunks": chunks or variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
    }
    if len(encoding["chunks"] or ()) != variable.ndim:
        encoding = {}
    dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
    dtype = np.dtype(object) if dtype.kind == "T" else dtype
    values = Windowed(variable.shape, dtype, variable.ndim, lambda block: variable[block].values)
    plain = Variable(values, names, dict(variable.attrs), encoding)
    keys = "_FillValue", "missing_value", "scale_factor", "add_offset"
    if dtype.kind != "f" or all(variable.encoding.get(key) is None for key in keys):
        return plain

    def encode(block: Block) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return conventions.encode_cf_variable(variable[block].compute())

    def survives(block: Block) -> bool:
        (stored := encode(block)).encoding = {}
        back = conventions.decode_cf_variable("", stored, decode_times=False)
        return np.array_equal(back.values, values[block], equal_nan=True)

    with suppress(ValueError):  # As when its two markers differ.
        first = encode((slice(0, 1),) * variable.ndim)
        same = first.dtype == dtype and not variable.encoding.keys() & keys[2:]
        if same or all(map(survives, plain.slabs())):
            packed = Windowed(
                variable.shape, first.dtype, variable.ndim, lambda b: encode(b).values
            )
            return Variable(packed, names, dict(first.attrs), encoding)
    return plain


class _Lazy(BackendArray):
    def __init__(self, values: Windowed) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chosen = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape, lines = [line.size for line in chosen if line.ndim], list(map(np.ravel, chosen))
        if all(len(line) and (np.diff(line) == 1).all() for line in lines):
            return self.values[tuple(slice(at[0], at[-1] + 1) for at in lines)].reshape(shape)
        out = np.empty(list(map(len, lines)), self.dtype)
        runs = [
            np.split(np.arange(len(line)), np.flatnonzero(abs(np.diff(line)) > _GAP) + 1)
            for line in lines
        ]
        for places in itertools.product(*runs) if out.size else ():
            indices = [line[at] for line, at in zip(lines, places, strict=True)]
            box = self.values[tuple(slice(at.min(), at.max() + 1) for at in indices)]
            out[np.ix_(*places)] = box[np.ix_(*(at - at.min() for at in indices))]
        return out.reshape(shape)


def to_xarray(tree: Tree, group: str = "", **decoding: Any) -> Any:
    """One group, as a Dataset that reads values when they are used."""
    variables, sizes = {}, dict[str, int]()
    for path, variable in tree.variables.items():
        if posixpath.dirname(path) == group:
            values = variable.values
            names = [  # The levels of an OME pyramid give one name to several sizes.
                name if sizes.setdefault(name, size) == size else f"{name}_{size}"
                for name, size in zip(tree.axes[path], values.shape, strict=True)
            ]
            lazy = isinstance(values, Windowed)
            data = indexing.LazilyIndexedArray(_Lazy(values)) if lazy else values.copy()
            variables[posixpath.basename(path)] = xarray.Variable(names, data, variable.attributes)
    stored = xarray.Dataset(variables, attrs=tree.groups[group].attributes)
    dataset = xarray.decode_cf(stored, **decoding)
    dataset.encoding["unlimited_dims"] = set(tree.groups[group].unlimited) & set(dataset.dims)
    return dataset
