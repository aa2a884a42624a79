"""Zarr 2 and 3 stores in a folder, with xarray's and OME's names for their dimensions."""

import base64
import json
import posixpath
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, StorePath

from undula.errors import UndulaError
from undula.signals.conventions import ome_attributes
from undula.signals.datasets import Group, Tree, Variable
from undula.signals.windows import Windowed

_DIMENSIONS = "_ARRAY_DIMENSIONS"
_ROOT_ARRAY = "data"


class _Chunks(LocalStore):
    """Zarr takes an empty shard for an absent one, and Blosc reads on past a chunk's end."""

    blosc = False

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        data = await super().get(key, prototype, byte_range)
        if data is not None:
            stated = int.from_bytes(data[12:16].to_bytes(), "little") if self.blosc else 0
            if len(data) < max(stated, 1):
                raise EOFError(f"its chunk {key} is cut off")
        return data


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    root = zarr.open(LocalStore(path, read_only=True), mode="r", use_consolidated=False)
    encoding: dict[str, Any] = {"zarr": root.metadata.zarr_format}
    if isinstance(root, zarr.Array):
        variable = _variable(path, root, None)
        yield Tree({"": Group()}, {_ROOT_ARRAY: variable}, encoding | {"root array": True})
        return
    members = dict(sorted(root.members(max_depth=None), key=lambda member: member[0]))
    groups, axes = {}, dict[str, tuple[str, ...]]()
    for name, group in ({"": root} | members).items():
        if isinstance(group, zarr.Group):
            groups[name] = Group(group.attrs.asdict())
            for image in ome_attributes(groups[name].attributes).get("multiscales", ()):
                if isinstance(image, dict) and "axes" in image:
                    names = tuple(a if isinstance(a, str) else a["name"] for a in image["axes"])
                    axes |= {posixpath.join(name, d["path"]): names for d in image["datasets"]}
    variables = {
        name: _variable(path, array, axes.get(name))
        for name, array in members.items()
        if isinstance(array, zarr.Array)
    }
    yield Tree(groups, variables, encoding)


def _variable(path: Path, array: Any, axes: tuple[str, ...] | None) -> Variable:
    metadata, attributes = array.metadata, array.attrs.asdict()
    codecs = {key: value for key, value in metadata.to_dict().items() if key != "attributes"}
    if re.search(r"""'(id|name)': '(numcodecs\.)?pickle'|Pickle\(""", repr(codecs)):
        raise UndulaError(f"{path} holds a pickle, which could run code; save it without one.")
    encoding = {"chunks": array.chunks, "shards": array.shards, "fill": array.fill_value}
    if metadata.zarr_format == 2:
        names, encoding["separator"] = (
            attributes.pop(_DIMENSIONS, None),
            metadata.dimension_separator,
        )
        if names is not None and array.fill_value is not None:  # As xarray reads it.
            attributes["_FillValue"] = array.fill_value
    else:
        names, fill = metadata.dimension_names, attributes.get("_FillValue")
        if isinstance(fill, str) and array.dtype.kind == "f" and len(fill) == 12:
            attributes["_FillValue"] = array.dtype.type(
                *struct.unpack("<d", base64.b64decode(fill))
            )
    encoding["named"] = names is not None and all(names)
    dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
    store = _Chunks(path, read_only=True)
    store.blosc = not array.shards and "Blosc" in repr(array.compressors[-1:])
    checked: Any = zarr.Array(zarr.AsyncArray(metadata, StorePath(store, array.path)))
    values = Windowed(array.shape, dtype, array.ndim, checked.__getitem__)
    return Variable(values, tuple(names) if encoding["named"] else axes, attributes, encoding)


def write_tree(path: Path, tree: Tree) -> None:
    store, version = LocalStore(path), tree.encoding.get("zarr", 3)
    bare = tree.encoding.get("root array")
    for name, group in {} if bare else tree.groups.items():
        zarr.create_group(
            store, path=name, zarr_format=version, attributes=_plain(group.attributes)
        )
    for name, variable in tree.variables.items():
        values, encoding, attributes = variable.values, variable.encoding, dict(variable.attributes)
        if "ragged" in encoding:
            raise ValueError(f"the items of {name} differ in length")
        names = tree.axes[name] if encoding.get("named", True) else None
        fill, options = attributes.get("_FillValue"), dict[str, Any]()
        if values.dtype.kind in "iu" and isinstance(fill, float | np.floating) and fill % 1:
            del attributes["_FillValue"]  # It marks no whole number, and xarray cannot read it.
        elif version == 3 and values.dtype.kind == "f" and isinstance(fill, float | np.number):
            attributes["_FillValue"] = base64.b64encode(struct.pack("<d", fill)).decode()
        if version == 2:
            options["chunk_key_encoding"] = {"name": "v2", "separator": encoding["separator"]}
            if names is not None:
                attributes.pop("_FillValue", None)
                attributes[_DIMENSIONS] = names
        else:
            options |= {"dimension_names": names, "shards": encoding.get("shards")}
        array = zarr.create_array(
            store,
            name=None if bare else name,
            shape=values.shape,
            dtype=str if values.dtype == object else values.dtype,
            chunks=tuple(encoding.get("chunks") or ()) or "auto",
            fill_value=encoding.get("fill"),
            attributes=_plain(attributes),
            zarr_format=version,
            **options,
        )
        for slab in Variable(values, encoding={"chunks": array.shards or array.chunks}).slabs():
            array[slab] = values[slab]
    # xarray looks for this summary first. OME-Zarr has no place for it.
    if not bare and not any(
        "multiscales" in ome_attributes(g.attributes) for g in tree.groups.values()
    ):
        zarr.consolidate_metadata(store)


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()

    return dict(json.loads(json.dumps(attributes, default=convert)))
