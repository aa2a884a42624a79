"""A dataset: a field for each of its variables, and all else that its file held, kept exactly."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from undula.errors import UndulaError, explaining
from undula.fields import resampling
from undula.fields.field import Field, without_torch
from undula.fields.grids import View
from undula.formats.datasets import FORMATS, NPZ, XARRAY, write_dataset
from undula.signals import Grid, check_output_size
from undula.signals.conventions import Packing
from undula.signals.datasets import Group, Tree, Variable, listed, named
from undula.signals.windows import Block, Windowed
from undula.storage import values as coding
from undula.storage.container import Container, read_next, to_bytes, write_container


class Dataset(Mapping[str, Any]):
    """A mapping from names to fields. Coordinates, text and the like are in `arrays`.

    With one field it stands for that field too: `dataset(points)`, `dataset[0]`, `dataset.shape`.
    """

    kind = "dataset"

    def __init__(self, tree: Tree, fields: Mapping[str, Any]) -> None:
        """Of a variable that has a field, the tree need give only the shape and the stored type."""
        self._fields = dict(fields)
        variables = {
            path: replace(each, values=_stand_in(each.values.shape, each.values.dtype))
            if path in fields
            else replace(each, values=each.whole())
            for path, each in tree.variables.items()
        }
        self.tree = replace(tree, variables=variables)
        self.report: dict[str, Any] = {}
        """How it was made, and its worst field's PSNR. Each field has a report too."""
        self.seconds: float | None = None

    @classmethod
    def of(cls, stored: "Field | Self") -> Self:
        """A lone field becomes a variable named "data"."""
        if not isinstance(stored, Field):
            return stored
        fill = stored.description.fill_value
        values = _stand_in(stored.shape, stored.dtype)
        variable = Variable(values, None, {} if fill is None else {"_FillValue": fill})
        return cls(Tree({"": Group()}, {"data": variable}), {"data": stored})

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __getitem__(self, key: Any) -> Any:
        """A field or an exact array by its name, or else part of the only field."""
        if not isinstance(key, str):
            return without_torch(self.only)[key]
        return self._fields[key] if key in self._fields else self.arrays[key]

    def __call__(self, points: Any) -> Any:
        return self.only(points)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return without_torch(self.only).__array__(dtype, copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or len(self) != 1:
            raise AttributeError(f"A dataset has no {name}; pick one of its fields by name.")
        return getattr(self.only, name)

    def __repr__(self) -> str:
        return f"<undula.Dataset: {listed(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (to_bytes(self.to_container(self.report)),)

    @property
    def only(self) -> Any:
        if len(self) != 1:
            raise UndulaError(
                f"The dataset has {len(self)} fields ({listed(self)}); pick one by its name, "
                "as with --variable."
            )
        return next(iter(self.values()))

    @property
    def fields(self) -> dict[str, Field]:
        """With NumPy in and out."""
        return {path: without_torch(field) for path, field in self.items()}

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The variables that are no fields, as the source stored them."""
        return {path: v.values for path, v in self.tree.variables.items() if path not in self}

    @property
    def attributes(self) -> dict[str, Any]:
        return self.tree.groups[""].attributes

    @property
    def parameter_count(self) -> int:
        counts = [field.parameter_count for field in self.fields.values()]
        return sum(counts) + sum(array.size for array in self.arrays.values())

    def pick(self, names: Sequence[str] | None) -> Self:
        """With only these variables or groups, and their coordinates."""
        tree = self.tree.pick(names)
        return self._with(tree, {path: self[path] for path in self if path in tree.variables})

    def map(self, function: Callable[[Any], Any]) -> Self:
        return self._with(self.tree, {path: function(field) for path, field in self.items()})

    def _with(self, tree: Tree, fields: Mapping[str, Any]) -> Self:
        changed = type(self)(tree, fields)
        changed.report, changed.seconds = self.report, self.seconds
        return changed

    def render(self, *view: Any, **named_view: Any) -> Any:
        """As `Field.render`: the only field's array, or else each field's, by name."""
        tree = self.rendered(_view(*view, **named_view), packed=False)
        for path in self:
            check_output_size(tree.variables[path].values.shape, 1)
        arrays = {path: np.asarray(tree.variables[path].values) for path in self}
        return arrays.popitem()[1] if len(arrays) == 1 else arrays

    def to_xarray(self, *view: Any, group: str = "", **named_view: Any) -> Any:
        """One group as a lazy `xarray.Dataset`. It takes the arguments of `render`."""
        (path,) = named(self.tree.groups, group, "group")[:1]
        tree = self.rendered(_view(*view, **named_view))
        return XARRAY.function("to_xarray")(tree, path)

    def rendered(self, view: View, packed: bool = True) -> Tree:
        """The source's tree on a view. A field's values are rendered where they are read."""
        tree, fields, variables = self.tree, self.fields, {}
        descriptions = {path: field.description for path, field in fields.items()}
        cuts = resampling.plan(tree, descriptions, view)
        for path, variable in tree.variables.items():
            own = resampling.cuts_of(cuts, tree.axes[path], variable.values.shape)
            shape, packing = tuple(cut.samples for cut in own), Packing(variable)
            if all(shape) and shape:
                check_output_size(shape, 1, variable.values.shape)
            if path in fields:
                if (axis := descriptions[path].channel_axis) is None:
                    channels = None
                elif (cut := own.pop(axis)).step == 1:
                    channels = slice(cut.start, cut.stop)
                else:
                    raise UndulaError(
                        f"The channels of {path} cannot be scaled; keep their number."
                    )
                grid = resampling.grid_of(own)
                read = partial(self._read, path, grid, channels, view.fill_gaps, packed)
                dtype = packing.stored if packed else packing.dtype
                variables[path] = replace(variable, values=Windowed(shape, dtype, len(shape), read))
            else:
                variable = resampling.resampled(tree, path, cuts)
                if not packed:
                    variable = replace(variable, values=Packing(variable).unpack(variable.values))
                variables[path] = variable
        groups = {path: resampling.resampled_group(tree, path, cuts) for path in tree.groups}
        return replace(tree, groups=groups, variables=variables)

    def _read(
        self,
        path: str,
        grid: Grid,
        channels: slice | None,
        fill_gaps: bool,
        packed: bool,
        block: Block,
    ) -> np.ndarray:
        field, cuts = without_torch(self[path]), list(block)
        own = slice(None) if channels is None else cuts.pop(field.description.channel_axis)
        origin = [
            at + step * cut.start
            for at, step, cut in zip(grid.origin, grid.step, cuts, strict=True)
        ]
        part = Grid(tuple(cut.stop - cut.start for cut in cuts), tuple(origin), grid.step)
        samples = field.sample(part, fill_gaps=fill_gaps)[..., channels or slice(None)][..., own]
        samples = np.ma.filled(samples, np.nan if samples.dtype.kind in "fc" else None)
        values = field.description.arrange(samples)
        return Packing(self.tree.variables[path]).pack(values) if packed else values

    def export(self, path: Path, view: View) -> dict[str, Any]:
        """As `Field.export`. Only a dataset with one field suits the formats of other signals."""
        described = any(group.attributes for group in self.tree.groups.values())
        described |= any(variable.attributes for variable in self.tree.variables.values())
        if (format := FORMATS.get(path.suffix.lower())) is None:
            if len(self) != 1:
                raise UndulaError(
                    f"{path} cannot hold the variables {listed(self or self.arrays)}; "
                    "use .nc, .h5, .zarr or .npz, or pick one with --variable."
                )
            lost = f"{path.name} does not keep the source's coordinates or attributes."
            facts = without_torch(self.only).export(path, view)
            return facts | ({"notice": lost} if described or self.arrays else {})
        write_dataset(path, tree := self.rendered(view, packed=format is not NPZ))
        shapes = [tree.variables[each].values.shape for each in self.tree.data]
        notice = (
            "NPZ does not keep the source's attributes." if described and format is NPZ else None
        )
        return {"shape": [*shapes, ()][0], "notice": notice}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.und` file atomically, replacing any file at `path`."""
        write_container(Path(path), self.to_container(self.report))

    def to_container(self, report: dict[str, Any]) -> Container:
        tree, fields, entries, exact = self.tree, self.fields, [], []
        arrays: dict[str, np.ndarray] = {}
        for number, (path, each) in enumerate(tree.variables.items()):
            entry = {"path": path, "dimensions": each.dimensions, "shape": each.values.shape}
            entry["dtype"] = coding.dtype_to_json(each.values.dtype)
            entry |= {key: coding.to_json(getattr(each, key)) for key in ("attributes", "encoding")}
            if field := fields.get(path):
                inner = field.to_container(field.report)
                entry["field"] = {"kind": inner.kind, "header": inner.header}
                arrays |= {f"{name}/{number}": array for name, array in inner.arrays.items()}
            else:
                exact.append(coding.array_to_bytes(each.values))
                entry["bytes"] = len(exact[-1])
            entries.append(entry)
        arrays["exact"] = np.frombuffer(b"".join(exact), np.uint8)
        groups = [[path, *vars(group).values()] for path, group in tree.groups.items()]
        header = {"groups": coding.to_json(groups), "encoding": coding.to_json(tree.encoding)}
        header |= {"variables": entries, "report": report, "parameters": self.parameter_count}
        return Container(self.kind, header, arrays)

    @classmethod
    def from_container(cls, container: Container) -> Self:
        header, owned = container.header, defaultdict[str, dict[str, np.ndarray]](dict)
        for key, array in container.arrays.items():
            name, _, owner = key.rpartition("/")
            owned[owner][name] = array
        variables, fields, exact = {}, {}, io.BytesIO(container.arrays["exact"].data)
        for number, entry in enumerate(header["variables"]):
            path, shape = str(entry["path"]), entry["shape"]
            dtype = coding.dtype_from_json(entry["dtype"])
            if inner := entry.get("field"):
                own = Container(inner["kind"], inner["header"], owned[str(number)])
                fields[path] = Field.from_container(own)
                values = _stand_in(fields[path].shape, dtype)
            else:
                values = coding.array_from_bytes(exact.read(entry["bytes"]), dtype, shape)
            names = None if entry["dimensions"] is None else tuple(entry["dimensions"])
            if list(values.shape) != list(shape) or len(names or shape) != len(shape):
                raise ValueError(f"its variable {path} does not match its shape")
            about = (dict(coding.from_json(entry[key])) for key in ("attributes", "encoding"))
            variables[path] = Variable(values, names, *about)
        groups = {str(path): Group(*rest) for path, *rest in coding.from_json(header["groups"])}
        dataset = cls(Tree(groups, variables, dict(coding.from_json(header["encoding"]))), fields)
        dataset.report = dict(header["report"])
        return dataset


def _stand_in(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """For a field's values in a tree. It takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def from_bytes(data: bytes, name: str = "The dataset") -> Dataset:
    with explaining(f"{name} cannot be read", "check that it is whole and undamaged"):
        return Dataset.from_container(read_next(io.BytesIO(data), name))


def _view(
    scale: float | None = None,
    shape: Sequence[int] | None = None,
    region: Any = None,
    resolution: int | None = None,
    fill_gaps: bool = False,
) -> View:
    return View(scale, shape, resolution, region, fill_gaps)
