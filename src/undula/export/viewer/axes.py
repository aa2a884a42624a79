"""A field's axes on the screen: their names and coordinates, and the planes that they make."""

import itertools
from contextlib import suppress
from importlib import import_module

import numpy as np

from undula.export.viewer.page import Spec
from undula.formats.scans import affine_on
from undula.signals import Description, Grid
from undula.signals.conventions import Packing
from undula.signals.datasets import Tree, Variable

MOST_LISTED = 100_000
"""Coordinates along an axis, where they are not evenly spaced."""
_ANATOMY = "LR", "PA", "IS"
_SECTIONS = {(0, 1): "Axial", (0, 2): "Coronal", (1, 2): "Sagittal"}


def layout_of(description: Description, tree: Tree | None = None, path: str = "") -> Spec:
    """Its `axes`, and its `planes`, each with the axis that runs across and the one that runs down.

    An axis that is `up` runs the other way when it is upright, and one that is `left` when level.
    """
    metadata, count = description.metadata, len(description.shape)
    names = [f"axis {axis}" for axis in range(count)]
    if description.kind in ("image", "video", "volume") and count > 1:
        names[-3:] = ["slice", "row", "column"][-count:]
    axes: list[Spec] = [
        {"name": name, "size": size, "time": axis in description.time_axes}
        for axis, (name, size) in enumerate(zip(names, description.shape, strict=True))
    ]
    order, sections, per = list(range(count))[::-1], dict[tuple[int, int], str](), "sample"
    for axis in description.time_axes[:1]:
        axes[axis]["name"] = "time"
    for own, spacing in zip(axes, metadata.get("spacing", ()), strict=False):
        own |= {"spacing": spacing} if spacing > 0 and not own["time"] else {}
    if description.kind == "volume" and "unit" in metadata:
        per = metadata["unit"]
    if rate := metadata.get("rate"):
        axes[0] |= {"name": "time", "start": 0, "step": 1 / rate, "units": "s"}
    if rate := metadata.get("video", {}).get("rate"):
        axes[0] |= {"start": 0, "step": rate[1] / rate[0], "units": "s"}
    if placement := metadata.get("placement"):
        names, order, per = metadata.get("coordinates", names), list(range(count)), "unit"
        for own, name, start, step in zip(axes, names, *placement, strict=False):
            own |= {"name": name, "start": start, "step": step, "spacing": step, "up": True}
    if (affine := affine_on(description, Grid.of(description.shape))) is not None:
        order, sections = _anatomy(axes, affine)
    if tree:
        dimensions = list(tree.axes[path])
        if description.channel_axis is not None:
            del dimensions[description.channel_axis]
        for own, name in zip(axes, dimensions, strict=True):
            found = tree.variables.get(tree.find(name, path) or "")
            listed = found and found.values.shape == (own["size"],)
            own |= {"name": name} | (_coordinates(found) if found and listed else {})
    order.sort(key=lambda axis: (axes[axis]["size"] == 1, axes[axis]["time"]))
    order = order[: max(sum(size > 1 for size in description.shape), 2)]
    pairs = sorted(itertools.combinations(order, 2), key=lambda pair: order.index(pair[1]))
    planes = [
        {"axes": (x, y), "name": sections.get((x, y), f"{axes[x]['name']} \xd7 {axes[y]['name']}")}
        for x, y in pairs
    ]
    return {"axes": axes, "planes": planes, "per": per}


def _anatomy(axes: list[Spec], affine: np.ndarray) -> tuple[list[int], dict[tuple[int, int], str]]:
    """As radiologists look at a scan: the patient's right and front are to the left."""
    from nibabel import io_orientation

    world = {}
    for axis, (direction, sign) in enumerate(io_orientation(affine)[: len(axes)]):
        if not np.isnan(direction):
            world[axis] = int(direction)
            ends = _ANATOMY[world[axis]][:: int(sign)]
            axes[axis] |= {"name": "ijk"[axis], "ends": ends}
            axes[axis] |= dict.fromkeys(("up", "left"), bool(sign > 0))
    pairs = itertools.permutations(world, 2)
    sections = {(x, y): name for x, y in pairs if (name := _SECTIONS.get((world[x], world[y])))}
    return sorted(range(len(axes)), key=lambda axis: world.get(axis, 3)), sections


def _coordinates(variable: Variable) -> Spec:
    values, units = variable.whole(), variable.text("units")
    if values.dtype.kind not in "iuf":
        texts = np.datetime_as_string(values, "auto") if values.dtype.kind == "M" else values
        return {"labels": [str(text) for text in texts]} if len(values) <= MOST_LISTED else {}
    values = Packing(variable).unpack(values).astype(float)
    if not np.isfinite(values).all():
        return {}
    step = (values[-1] - values[0]) / max(len(values) - 1, 1)
    sinks = variable.text("positive") == "down" or units.endswith(("Pa", "bar", "bars", "mb"))
    found = {"start": values[0], "step": step, "units": units, "up": bool(step > 0) != sinks}
    if step and units:
        found |= {"spacing": abs(step), "measure": units.split("_")[0]}
    if len(values) <= MOST_LISTED:
        found["values"] = values.tolist()
        with suppress(ImportError, ValueError, OverflowError):  # The NetCDF extra brings it.
            calendar = variable.text("calendar") or "standard"
            dates = import_module("cftime").num2date(values, units, calendar)
            found["labels"] = [str(date).removesuffix(" 00:00:00") for date in dates]
    return found
