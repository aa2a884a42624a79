"""What the page needs to show a picture, a volume, a variable or a sound, and its reference."""

import math

import numpy as np

from undula.errors import UndulaError
from undula.export.viewer import functions
from undula.export.viewer.axes import layout_of
from undula.export.viewer.channels import is_picture, views_of
from undula.export.viewer.functions import Units, marks_table, table
from undula.export.viewer.page import Spec
from undula.fields.alpha import opaque
from undula.fields.field import Field
from undula.fields.grids import format_shape
from undula.fields.labels import Labels
from undula.signals import Description, Grid, Signal, to_values
from undula.signals.datasets import Tree


def count_values(description: Description, with_reference: bool) -> int:
    """That a page holds of a field. A reference brings its own, and the errors."""
    return math.prod(description.shape) * description.components * (3 if with_reference else 1)


def describe(
    field: Field, reference: Signal | None, tree: Tree | None = None, path: str = ""
) -> Spec:
    """With a `tree`, the field is its variable at `path`."""
    description, frame = field.description, field.frame
    if reference:
        _check_alike(description, reference)
    labels, grid = isinstance(field.model, Labels), Grid.of(description.shape)
    if isinstance(field.model, Labels):
        outputs = values = to_values(field.model.labels).reshape(-1, description.components)[
            field.model.choices
        ]
    else:
        outputs = functions.on_grid(field.model, grid)
        values = frame.scale * outputs
        values += frame.offset
        values.clip(*functions.limits_of(description), out=values)
    ranges = functions.ranges_of(values)
    if description.unit:
        ranges = to_values(description.cast(ranges))
    picture = is_picture(description, ranges)
    units = Units.of(description, ranges, picture or labels or field.dtype.kind == "c")
    if labels:
        units = units._replace(unit=np.full_like(units.unit, description.unit or 1))
    long = [axis for axis, size in enumerate(description.shape) if size > 1]
    curve = len(description.shape) == 1 or (len(long) == 1 and description.kind != "image")
    spec = layout_of(description, tree, path)
    spacing = [
        0 if own["time"] else own.get("spacing", 1) if spec["per"] != "sample" else 1
        for own in spec["axes"]
    ]
    marks, extremes = functions.kept_marks(field)
    alpha = picture and description.channels != 3 and "cmyk" not in description.metadata
    classes = isinstance(field.model, Labels) and not (to_values(field.model.labels) % 1).any()
    spec |= {
        "view": "curve" if curve else "slices",
        "origin": units.origin.tolist(),
        "unit": units.unit.tolist(),
        "whole": units.whole,
        "spacing": spacing,
        "alpha": [description.channels - 1, opaque(field.dtype)] if alpha else None,
        "channels": views_of(description, values, ranges, spacing, classes),
        "field": functions.function_of(field, outputs, units, one_table=curve)
        | {"marks": marks_table(marks, extremes, units)},
    }
    if curve and (rate := description.metadata.get("rate")):
        limits = functions.limits_of(description) if field.dtype.kind in "iu" else [-1, 1]
        spec["sound"] = {"rate": rate, "limits": list(limits)}
    if error := max(term.get("error", 0) for term in spec["field"]["terms"]):
        spec["notice"] = (
            f"Between the samples, this page is up to {error:.1%} of the range from the model, "
            "whose finer detail would not fit in it."
        )
    if reference:
        spec |= _comparison(field, reference, values, units, marks, extremes)
    return spec


def _check_alike(description: Description, reference: Signal) -> None:
    ours, theirs = (*description.shape, description.channels), reference.samples.shape
    dtypes = np.dtype(description.dtype), reference.samples.dtype
    depths = {dtype.itemsize for dtype in dtypes if dtype.kind in "iu"}
    if ours != theirs or len({dtype.kind == "c" for dtype in dtypes}) > 1 or len(depths) > 1:
        raise UndulaError(
            f"The reference is {format_shape(theirs)} {dtypes[1]} and the field is "
            f"{format_shape(ours)} {dtypes[0]}; give the source that it was fitted to."
        )


def _comparison(
    field: Field,
    reference: Signal,
    smooth: np.ndarray,
    units: Units,
    marks: np.ndarray,
    extremes: np.ndarray,
) -> Spec:
    """Two more tables: the reference's samples, and the field's errors there."""
    samples, description = np.ma.getdata(reference.samples), field.description
    rendered = np.asarray(field.windows(Grid.of(description.shape)))
    missing = np.ma.getmaskarray(reference.samples) | ~np.isfinite(samples)
    if (fill := reference.description.fill_value) is not None:
        missing |= samples == fill
    own = np.where(missing, 1, marks * (samples == rendered)).astype(marks.dtype)
    unknown = missing | (marks == 1)
    pairs = description.components // description.channels
    # Gaps and extreme values stay out of the table, since scaling down would spread them.
    counts = units.counts(np.where((own > 0).repeat(pairs, -1), smooth, to_values(samples)))
    errors = to_values(np.where(unknown, 0, rendered)) - to_values(np.where(unknown, 0, samples))
    if isinstance(field.model, Labels):
        errors = (errors != 0) * units.unit
    whole = units.whole and reference.description.unit == description.unit
    largest = np.abs(errors).reshape(-1, description.components).max(0)
    errors = units._replace(origin=0 * units.origin).counts(errors)
    return {
        "reference": {
            "terms": [table(counts.round() if whole else counts, whole, exact=True)],
            "marks": marks_table(own, extremes, units),
            "nearest": isinstance(field.model, Labels),
        },
        "error": {
            "terms": [table(errors.round() if whole else errors, whole)],
            "marks": marks_table(unknown.astype(np.uint8), extremes[:0], units),
            "nearest": True,
            "largest": largest.tolist(),
        },
    }
