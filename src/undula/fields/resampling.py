"""A scale or a region of a dataset: where each dimension is sampled, and its coordinates there."""

import copy
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from undula.errors import UndulaError
from undula.fields.grids import View
from undula.fields.kept import nearest
from undula.signals import Description, Grid
from undula.signals.conventions import Packing, is_unscaled, ome_attributes
from undula.signals.datasets import Group, Tree, Variable, listed

_OF_PACKING = "scale_factor", "add_offset", "_Unsigned", "valid_range", "valid_min", "valid_max"


class Cut(NamedTuple):
    """So many `samples`, spread evenly from `start` to `stop` of a dimension that has `size`."""

    size: int
    start: int
    stop: int
    samples: int

    @property
    def step(self) -> float:
        return (self.stop - self.start) / self.samples if self.samples else 1

    @property
    def origin(self) -> float:
        return self.start - 0.5 + self.step / 2

    @property
    def positions(self) -> np.ndarray:
        return self.origin + self.step * np.arange(self.samples)

    def of(self, size: int) -> "Cut":
        """The same part of a dimension of another size, as a level of a pyramid has."""
        if size == self.size or not size:
            return self if size else Cut(0, 0, 0, 0)
        start, stop = self.start * size // self.size, -(-self.stop * size // self.size)
        return Cut(size, start, stop, max(int((stop - start) / self.step + 0.5), 1))


Cuts = Mapping[str, Cut]


def cuts_of(cuts: Cuts, names: tuple[str, ...], shape: tuple[int, ...]) -> list[Cut]:
    return [
        cuts[name].of(size) if name in cuts else Cut(size, 0, size, size)
        for name, size in zip(names, shape, strict=True)
    ]


def grid_of(cuts: list[Cut]) -> Grid:
    return Grid(*zip(*((cut.samples, cut.origin, cut.step) for cut in cuts), strict=True))


def plan(tree: Tree, descriptions: Mapping[str, Description], view: View) -> Cuts:
    """A shape or a listed region goes by the largest variable's axes, without its channels."""
    if view[:4] == View()[:4]:
        return {}
    sizes, fixed, main = dict[str, int](), set[str](), list[str]()
    for path in tree.data:
        names, shape = list(tree.axes[path]), tree.variables[path].values.shape
        if main and len(shape) < 2 and path not in descriptions and tree.variables[path].dimensions:
            continue
        for name, size in zip(names, shape, strict=True):
            beside = main and path not in descriptions and size not in sizes.values()
            if size == 1 or beside or is_unscaled(tree, path, name):
                fixed |= {name} - sizes.keys()
            if size:
                sizes.setdefault(name, size)
        if description := descriptions.get(path):
            if description.channel_axis is not None:
                fixed.add(names.pop(description.channel_axis))
            fixed |= {names[axis] for axis in description.time_axes}
        main = main or [name for name in names if name in sizes]
    if not main:
        raise UndulaError("The dataset has no array to scale or crop; render it whole.")
    ranges: Any = view.region if isinstance(view.region, Mapping) else None
    if unknown := (ranges or {}).keys() - sizes.keys():
        raise UndulaError(f"There is no dimension {min(unknown)}; choose from {listed(sizes)}.")

    def cut(names: list[str], view: View) -> dict[str, Cut]:
        if ranges is not None:
            view = view._replace(region=[ranges.get(name, (None, None)) for name in names])
        shape = tuple(sizes[name] for name in names)
        still = tuple(axis for axis, name in enumerate(names) if name in fixed)
        grid = view.grid(Description("array", shape, 1, None, "bool", time_axes=still))
        return {
            name: Cut(size, start := round(at + 0.5 - step / 2), start + round(step * n), n)
            for name, size, n, at, step in zip(
                names, shape, grid.shape, grid.origin, grid.step, strict=True
            )
        }

    return cut([name for name in sizes if name not in main], View(view.scale)) | cut(main, view)


def resampled(tree: Tree, path: str, cuts: Cuts) -> Variable:
    """An exact variable. Coordinates and bounds are interpolated, and the rest is the nearest."""
    variable = tree.variables[path]
    values, own = variable.values, cuts_of(cuts, tree.axes[path], variable.values.shape)
    scaled = any(cut.step != 1 for cut in own)
    packing = Packing(variable)
    floats = values.dtype.kind == "f"
    smooth = (
        scaled and values.size and (floats or (values.dtype.kind in "iu" and path not in tree.data))
    )
    if not smooth or np.isin(values.view(packing.numbers), packing.markers).any():
        for axis, cut in enumerate(own):
            if cut != (cut.size, 0, cut.size, cut.size):
                values = values.take(nearest(cut.positions, cut.size), axis)
        return replace(variable, values=values)
    out = packing.unpack(values).astype(float)
    if cells := _cells(tree, path):
        cut, (centres, edges) = own[0], cells
        flipped = (edges[0, 1] - edges[0, 0]) * (centres[-1] - centres[0]) < 0
        order = slice(None, None, -1 if flipped else 1)
        # A cell's two edges and its centre are the knots, so that centres stay within bounds.
        knots = (np.arange(cut.size)[:, None] + [-0.5 + 1e-9, 0, 0.5 - 1e-9]).ravel()
        known = np.insert(edges[:, order], 1, centres, 1).ravel()
        reach = np.array([-1, 1])[order] * (cut.step / 2 - 1e-10) if out.ndim == 2 else 0
        out = np.interp(np.add.outer(cut.positions, reach), knots, known)
    else:
        angle = variable.text("units").endswith("_east")
        for axis, cut in enumerate(own):
            out = _linear(out, axis, cut, angle and out.ndim > 1)
        if out.ndim == 3 and any(
            tree.find(v.text("bounds"), p) == path for p, v in tree.variables.items()
        ):
            middle = out.mean(-1, keepdims=True)  # The corners of a curvilinear grid's cells.
            out = middle + (out - middle) * (own[0].step * own[1].step) ** 0.5
    if floats:
        return replace(variable, values=out.astype(values.dtype))
    dropped = (*_OF_PACKING, "_FillValue", "missing_value")
    attributes = {key: value for key, value in variable.attributes.items() if key not in dropped}
    return replace(variable, values=out, attributes=attributes)


def _cells(tree: Tree, path: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Centres (n) and edges (n, 2), if the variable is one of such a pair."""
    for name, centres in tree.variables.items():
        found = centres.text("bounds") and tree.find(centres.text("bounds"), name)
        if found and path in (name, found):
            pair = centres, tree.variables[found]
            if pair[1].values.shape == (*centres.values.shape, 2) and centres.values.ndim == 1:
                middle, edges = (Packing(each).unpack(each.whole()).astype(float) for each in pair)
                return middle, edges
    return None


def _linear(values: np.ndarray, axis: int, cut: Cut, wraps: bool) -> np.ndarray:
    """It goes on beyond the ends. Longitudes that wrap go the short way round."""
    if cut.step == 1 or cut.size == 1:
        return values.take(nearest(cut.positions, cut.size), axis)
    below = np.floor(cut.positions).clip(0, cut.size - 2).astype(int)
    rises = np.diff(values, axis=axis).take(below, axis)
    shares = (cut.positions - below).reshape(-1, *[1] * (values.ndim - 1 - axis))
    return values.take(below, axis) + shares * ((rises + 180) % 360 - 180 if wraps else rises)


def resampled_group(tree: Tree, path: str, cuts: Cuts) -> Group:
    """With its dimensions' new sizes, and each OME image's new spacing and origin."""
    group = tree.groups[path]
    own = cuts_of(cuts, tuple(group.dimensions), tuple(group.dimensions.values()))
    attributes = copy.deepcopy(group.attributes)
    images = ome_attributes(attributes).get("multiscales", ()) if "zarr" in tree.encoding else ()
    for image in (each for each in images if isinstance(each, dict) and "datasets" in each):
        levels = {posixpath.join(path, level["path"]): level for level in image["datasets"]}
        image["datasets"] = [level for name, level in levels.items() if name in tree.variables]
        for name in levels.keys() & tree.variables.keys() if cuts else ():
            grid = grid_of(cuts_of(cuts, tree.axes[name], tree.variables[name].values.shape))
            given = {
                t["type"]: t.get(t["type"])
                for t in levels[name].get("coordinateTransformations", ())
            }
            scale = np.array(given.get("scale") or 1.0)
            origin = np.add(given.get("translation") or 0.0, scale * grid.origin)
            levels[name]["coordinateTransformations"] = [
                {"type": "scale", "scale": (scale * grid.step).tolist()},
                {"type": "translation", "translation": origin.tolist()},
            ]
    sizes = {name: cut.samples for name, cut in zip(group.dimensions, own, strict=True)}
    return replace(group, attributes=attributes, dimensions=sizes)
