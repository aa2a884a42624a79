"""Each kind of field as a graph, step for step as `Field.__call__` evaluates it."""

import numpy as np
import onnx

from undula.errors import UndulaError
from undula.export.onnx import networks, tables
from undula.export.onnx.graph import Graph, Value
from undula.fields.corrected import Corrected, CorrectedField
from undula.fields.exact import ExactSamples
from undula.fields.field import Field
from undula.fields.kept import FILL, OUTLIER
from undula.fields.labels import LabelField, Labels
from undula.fields.light import LARGEST, Light
from undula.fields.model import Model
from undula.fields.networks import Networks
from undula.fields.orders import of_degree
from undula.fields.pyramid import PADDING, Pyramid
from undula.fields.sampled import SampledModel
from undula.fields.shape import SOFTNESS, ShapeField
from undula.fields.summed import Sum
from undula.fields.tiled import TiledFKAN
from undula.signals import to_values
from undula.signals.windows import blocks

MOST_OFFSET = 200
"""In ranges: within it of zero, float32 rounds a value by about 1e-5 of the range at the most."""


def model_of(field: Field) -> onnx.ModelProto:
    if type(field) not in (Field, CorrectedField, LabelField, ShapeField):
        raise _no_graph(field.kind)

    def values(points: Value) -> Value:
        unknown = points.apply("IsNaN", dtype=bool)
        found = _values(points.where(unknown, 0).cast(float), field)
        found = found.where(
            points.like(0) < unknown.cast(np.float32).reduce("Max", 1, True), np.nan
        )
        return found.cast(np.float32 if _fits_float32(field) else np.float64)

    description = field.description
    return Graph().finish(values, len(description.shape), description.components)


def _values(points: Value, field: Field) -> Value:
    frame, model, shape = field.frame, field.model, np.array(field.description.shape)
    points.graph.needs(field.description.components)
    if frame.placement is not None:
        points = (points - frame.placement[0]) / frame.placement[1]
    indices = points.clip(-0.5, shape - 0.5)
    inner = model.inner if isinstance(model, Corrected) else model
    # Not Add, which onnxruntime drops if the offset is zero in float32.
    values = (_outputs(indices, inner) * frame.scale).apply("Sum", indices.like(frame.offset))
    if isinstance(field, CorrectedField):
        values = values + _corrections(indices, field)
    if kept := frame.kept and frame.kept.only(FILL, OUTLIER):
        values = tables.with_kept(values, indices, kept)
    if isinstance(field, ShapeField):
        depth = (points + 0.5).minimum(shape - 0.5 - points).reduce("Min", 1, keep=True)
        odds = (values.minimum(depth) / -SOFTNESS).minimum(40).apply("Exp")
        values = (odds.like(1) / (odds + 1)).where(depth < 0, 0)
    return values


def _outputs(indices: Value, model: Model) -> Value:
    """(n, components)"""
    match model:
        case Light():
            argument = model.line[0] + model.line[1] * _outputs(indices, model.series)
            rising = argument.clip(-LARGEST, LARGEST).apply("Exp")  # Sinh may lack float64.
            return (rising - rising.like(1) / rising) / 2
        case SampledModel():
            return tables.interpolated(indices, model)
        case Sum():
            return _outputs(indices, model.series) + _outputs(indices, model.networks)
        case Labels():
            shape, choices = model.choices.shape, indices.graph.constant(model.choices.ravel())
            chosen = choices.take(tables.flat(tables.nearest(indices, shape), shape))
            labels = indices.like(model.labels.reshape(-1, model.components))
            return labels.take(chosen.cast(np.int64))
        case Pyramid():
            return tables.spline(indices + PADDING, model.bricks)
        case TiledFKAN():
            return networks.blended(indices, model, networks.fkan)
        case Networks(kind="modules"):
            from undula.export.onnx.modules import module  # Nothing else needs PyTorch.

            return networks.blended(indices, model, module)
    raise _no_graph(model.kind)


def _corrections(indices: Value, field: CorrectedField) -> Value:
    """In the source's units, with what each patch adds to its sample."""
    frame, model, (places, patches) = field.frame, field.model, field.patches
    indices.graph.check_room(4 * model.counts.size)
    table = model.counts * (model.steps * frame.scale)
    if len(places):
        shape, rows = table.shape[:-1], np.arange(len(places))
        *at, channel = np.unravel_index(places, (*shape, field.description.channels))
        outputs = model.derivatives(np.stack(at, 1).astype(float), of_degree(len(shape), 0))[:, 0]
        wanted = to_values(patches[:, None])
        found = (frame.offset + frame.scale * outputs).reshape(len(rows), -1, wanted.shape[1])
        table.reshape(-1, wanted.shape[1])[places] += wanted - found[rows, channel]
    units = abs(table).max(tuple(range(table.ndim - 1)))
    table /= np.where(units > 0, units, 1)
    return tables.faded(indices, table.astype(np.float32)) * units


@np.errstate(over="ignore", invalid="ignore")
def _fits_float32(field: Field) -> bool:
    """Whether it holds every label exactly, or else every channel to a small part of its range."""
    frame, model = field.frame, field.model
    if isinstance(model, Labels):
        return bool((model.labels.astype(np.float32) == model.labels).all())
    if isinstance(field, ShapeField):
        return True
    ends = np.array([[-0.5], [0.5]])  # Other models' outputs span about 1.
    if isinstance(model, ExactSamples):
        parts = (model.samples(block, 1) for block in blocks((*model.shape, model.components)))
        planes = (part.reshape(len(part), -1) for part in parts)
        ends = np.concatenate([(plane.min(1), plane.max(1)) for plane in planes])
    values = frame.offset + frame.scale * ends
    spans, largest = np.ptp(values, 0), abs(values).max(0)
    resolved = (largest <= MOST_OFFSET * spans) & (spans > 1e-30) & (spans < 1e37)
    constant = (spans == 0) & (largest.astype(np.float32) == largest)
    kept = to_values(frame.kept.values[:, None]) if frame.kept else np.zeros(0)
    overflows = np.isinf(kept.astype(np.float32)) & np.isfinite(kept)
    return bool((resolved | constant).all() and not overflows.any())


def _no_graph(kind: str) -> UndulaError:
    return UndulaError(f"A field of the kind {kind!r} has no ONNX graph; use `undula render`.")
