"""A field as the page evaluates it: a sum of terms, which are tables or networks.

The graphics card has only float32, so it works in *counts*: value = origin + unit * count. Where
the source holds whole numbers or levels, its values are the whole counts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from undula.export.viewer.page import Spec
from undula.fields.corrected import Corrected
from undula.fields.exact import ExactSamples, Filter
from undula.fields.field import Field
from undula.fields.kept import FILL
from undula.fields.labels import Labels
from undula.fields.light import Light
from undula.fields.model import Model
from undula.fields.orders import of_degree
from undula.fields.rendering import default_threads
from undula.fields.sampled import SampledModel
from undula.fields.summed import Sum
from undula.fields.tiled import TiledFKAN
from undula.kernels.interpolation import polynomials
from undula.kernels.network import ARC
from undula.signals import Description, Grid, to_values
from undula.signals.limits import MAX_AXES
from undula.signals.windows import Block, Windowed, blocks, lengths_of

GAP, MOST, LEAST = 3e38, 1e30, 1e-30
"""In counts. GAP marks a missing value, as in common.glsl, and 0 an ordinary one."""
STEPS = 1 << 20
"""Across the range of a table of floats."""
TOLERANCE, MOST_TABULATED, PROBES = 1 / 1024, 1 << 25, 4096
"""For a model that no shader has: its table's error as a share of the range, the values that it
may take to get there, and the points that measure it."""
FADE = {"weights": [[1, 0, 0, -10, 15, -6], [0, 0, 0, 10, -15, 6]], "beyond": [[[1]]] * MAX_AXES}
"""The kernel of corrections: `tiling.rise` from each sample to the next."""


class Units(NamedTuple):
    origin: np.ndarray
    unit: np.ndarray
    """Of each component."""
    whole: bool

    @classmethod
    def of(cls, description: Description, ranges: np.ndarray, joint: bool) -> Self:
        """`ranges` is (2, components). `joint` components are combined, so they count alike."""
        origin = np.clip(0, *ranges) * (not joint)
        if unit := description.unit:
            intercept = description.levels.intercept if description.levels else 0
            origin = intercept + unit * (1 << 16) * np.trunc((origin - intercept) / unit / 2**16)
            return cls(origin, np.full_like(origin, unit), True)
        reach = np.abs(ranges - origin).max(None if joint else 0) + 0 * origin
        return cls(origin, np.where(reach > 0, reach, 1), False)

    def counts(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return ((values - self.origin) / self.unit).clip(-MOST, MOST)


def on_grid(model: Model, grid: Grid) -> np.ndarray:
    """Its outputs (*grid.shape, components), as float64."""

    def read(block: Block) -> np.ndarray:
        out = np.zeros((*lengths_of(block), model.components), model.precision)
        model.add_to(out, grid, block, default_threads())
        return out

    shape = (*grid.shape, model.components)
    return np.asarray(Windowed(shape, np.dtype(float), len(grid.shape), read))


def function_of(field: Field, outputs: np.ndarray, units: Units, one_table: bool) -> Spec:
    """`outputs` are the model's at the source's samples, and may be overwritten."""
    model, frame, description = field.model, field.frame, field.description
    gain, bias = frame.scale / units.unit, units.counts(frame.offset)
    spec = {"limits": units.counts(limits_of(description)[:, None]).T.tolist()}
    if isinstance(model, Labels):
        values, places = np.unique(model.labels, return_inverse=True)
        numbers = _narrowed(places.reshape(len(model.labels), -1))[model.choices]
        return spec | {"terms": [_palette(numbers, values, units)], "nearest": True}
    if isinstance(model, Light):  # Its table holds the sinh's argument.
        spec["light"] = {"gain": gain.tolist(), "bias": bias.tolist()}
        terms = [table(np.arcsinh(outputs), False) | _kernel(model.series)]
    else:
        terms = list(_terms(description, model, outputs, (gain, bias), units.whole, one_table))
    if frame.pins:
        runs = frame.pins.runs
        states = np.repeat(np.array([1, 0, 2], np.uint8)[runs % 4], (runs // 4).astype(int))
        pins = _placed(states.reshape(*description.shape, 1))
        spec["pins"] = pins | {"low": [-1], "step": [1], "kernel": FADE}
    return spec | {"terms": terms}


def limits_of(description: Description) -> np.ndarray:
    """The least and the greatest value that a rendering can have."""
    ends = np.array(description.metadata.get("valid_range", [-np.inf, np.inf]), float)
    return to_values(description.cast(ends.repeat(2)))[1:3]


def _terms(
    description: Description,
    model: Model,
    outputs: np.ndarray | None,
    line: tuple[np.ndarray, np.ndarray],
    whole: bool,
    one_table: bool,
) -> Iterator[Spec]:
    """Their sum is gain * model + bias. Networks come first."""
    (gain, bias), grid = line, Grid.of(description.shape)
    if isinstance(model, TiledFKAN) and not one_table:
        yield _networks(model, gain, bias)
    elif isinstance(model, Sum) and not one_table:
        yield from _terms(description, model.networks, None, line, whole, False)
        yield from _terms(description, model.series, None, (gain, 0 * bias), False, False)
    elif isinstance(model, Corrected) and not one_table:
        yield from _terms(description, model.inner, None, line, whole, False)
        steps = {"step": (gain * model.steps).tolist(), "kernel": FADE}
        low = int(model.counts.min())
        counts = _placed(_narrowed(model.counts.astype(np.int64) - low))
        yield counts | steps | {"low": (low * gain * model.steps).tolist()}
    else:
        outputs = on_grid(model, grid) if outputs is None else outputs
        exact, placed = isinstance(model, ExactSamples), Spec()
        if not isinstance(model, SampledModel):
            model, outputs, placed = _tabulated(description, model, outputs)
        outputs *= gain
        outputs += bias
        yield table(outputs, whole, exact) | _kernel(model) | placed


def _tabulated(
    description: Description, model: Model, outputs: np.ndarray
) -> tuple[SampledModel, np.ndarray, Spec]:
    """On the coarsest lattice between whose points interpolation gives the model itself."""
    shape, axes = np.array(description.shape), len(description.shape)
    refined = (shape > 1) & ~np.isin(range(axes), description.time_axes)
    points = np.random.default_rng(0).uniform(-0.5, shape - 0.5, (PROBES, axes))
    points, value = np.where(refined, points, points.round()), of_degree(axes, 0)
    expected, span = model.derivatives(points, value), np.ptp(outputs) or 1
    grid, plain = Grid.of(description.shape), Filter((), False)
    for density in (2, 4, 8, 16, math.inf):
        held = Description("array", grid.shape, model.components, None, "float64")
        sampled = ExactSamples(held, plain.apply(outputs), plain)
        found = sampled.derivatives((points - grid.origin) / grid.step, value)
        error, sizes = np.abs(found - expected).max() / span, shape * density + 1
        sizes = np.where(refined, sizes, shape)
        if error <= TOLERANCE or sizes.prod() * model.components > MOST_TABULATED:
            break
        origin, step = -0.5 * refined, np.where(refined, 1 / density, 1)
        grid = Grid(tuple(sizes.tolist()), tuple(origin.tolist()), tuple(step.tolist()))
        outputs = on_grid(model, grid)
    placed = {"origin": grid.origin, "spacing": grid.step}
    return sampled, outputs, placed | ({"error": float(error)} if error > TOLERANCE else {})


def table(counts: np.ndarray, whole: bool, exact: bool = False) -> Spec:
    """Of counts (*axes, components), which it overwrites. With no kernel, the page takes the
    nearest sample."""
    step, (low, high) = np.ones(counts.shape[-1]), ranges_of(counts)
    if (high - low).max() > STEPS if whole else exact:
        return _placed(counts.astype(np.float32)) | {"low": [0] * len(low), "step": step.tolist()}
    if not whole:
        step = np.where(high > low, high - low, 1) / STEPS
    elif any((counts[block] % 1).any() for block in blocks(counts.shape)):
        # In an odd number of parts, each count still rounds to the same whole one.
        low, step = np.floor(low), 1 / (2 * np.maximum(7, 2048 // (high - low + 1)) + 1)
    counts -= low
    counts /= step
    numbers = _narrowed(counts.round(out=counts))
    return _placed(numbers) | {"low": low.tolist(), "step": step.tolist()}


def ranges_of(values: np.ndarray) -> np.ndarray:
    """(2, components). NumPy is slow to reduce all of them at once."""
    return np.array([(own.min(), own.max()) for own in np.moveaxis(values, -1, 0)]).T


def kept_marks(field: Field) -> tuple[np.ndarray, np.ndarray]:
    """For each value (*axes, channels): 0 if it is ordinary, 1 in a gap, or else 2 more than its
    place among the extreme values, which come second."""
    shape, kept = (*field.description.shape, field.description.channels), field.frame.kept
    if not kept:
        return np.zeros(shape, np.uint8), np.empty(0, field.dtype)
    kinds, values = kept.on_lattice([np.arange(size) for size in shape[:-1]])
    extremes, places = np.unique(values[kinds >= FILL], return_inverse=True)
    marks = (kinds > 0).astype(np.min_scalar_type(len(extremes) + 1))
    marks[kinds >= FILL] = places + 2
    return marks, extremes


def marks_table(marks: np.ndarray, extremes: np.ndarray, units: Units) -> Spec | None:
    if not marks.any():
        return None
    spec = _palette(marks, np.r_[np.zeros(2, extremes.dtype), extremes], units)
    spec["palette"][spec["palette"] == 0] = LEAST
    spec["palette"][:, :2], spec["texts"][:2] = (0, GAP), (None, None)
    return spec | {"gaps": bool((marks == 1).any())}


def _palette(numbers: np.ndarray, values: np.ndarray, units: Units) -> Spec:
    """A table of places (*axes, channels) among `values`, which the page quotes to every digit."""
    parts = to_values(values[:, None])
    counts = units.counts(np.tile(parts, numbers.shape[-1])).T.astype(np.float32)
    texts = [str(int(value) if values.dtype == bool else value) for value in values]
    return _placed(numbers.repeat(parts.shape[1], -1)) | {"palette": counts, "texts": texts}


def _placed(numbers: np.ndarray) -> Spec:
    return {"shape": numbers.shape[:-1], "numbers": np.moveaxis(numbers, -1, 0)}


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(int(numbers.max())))


def _kernel(model: SampledModel) -> Spec:
    """Each tap's weight as a polynomial, and on each axis the samples beyond an end."""
    interpolation, reach = model.interpolation, model.taps // 2
    lines = (np.empty(min(size, interpolation.support) + reach) for size in model.shape)
    beyond = [next(interpolation.ends(line, 0, (reach, 0)))[2].tolist() for line in lines]
    weights = polynomials(model.taps)[0, :, : model.taps].T.tolist()
    return {"kernel": {"weights": weights, "beyond": beyond}}


def _networks(model: TiledFKAN, gain: np.ndarray, bias: np.ndarray) -> Spec:
    """Of gain * model + bias. The fades sum to one, so each tile's last layer can take both."""
    tiles, axes = [], len(model.tiles)
    for tile, network in enumerate(model.networks):
        *matrices, last = network.matrices(model.tile_weights(tile).astype(float))
        last = np.r_[last[:-1] * gain, last[-1:] * gain + bias]
        fourier = [np.concatenate(matrices[:axes])] if matrices else []
        harmonics = network.harmonics if matrices else (0,) * axes
        tiles.append((harmonics, [*fourier, *matrices[axes:], last]))
    spans = [[(span.low, span.high) for span in along] for along in model.tiling.spans]
    return packed_networks(tiles) | {"spans": spans, "arc": ARC}


def packed_networks(tiles: Sequence[tuple[Sequence[int], Sequence[np.ndarray]]]) -> Spec:
    """As network.glsl reads them, from each tile's harmonics and its matrices with their biases."""
    axes, depth = len(tiles[0][0]), max(len(matrices) for _, matrices in tiles)
    sizes = np.zeros((len(tiles), 2 + axes + depth, 4), np.float32)
    start, parts = sizes.size // 4, []
    for own, (harmonics, matrices) in zip(sizes, tiles, strict=True):
        fours = [-(-matrix.shape[1] // 4) for matrix in matrices]
        row = start >> 12, start & 4095, *harmonics, *fours
        own[: len(row), 0], own[0, 1] = row, len(fours)
        inputs = [len(matrices[0]) - 1, *(4 * count for count in fours)]
        for matrix, height, width in zip(matrices, inputs, fours, strict=False):
            padded, (rows, columns) = np.zeros((height + 1, 4 * width), np.float32), matrix.shape
            padded[: rows - 1, :columns], padded[-1, :columns] = matrix[:-1], matrix[-1]
            parts.append(padded.ravel())
            start += padded.size // 4
    defines = {"AXES": axes, "ROW": sizes.shape[1], "FOURS": int(sizes[:, 2 + axes :, 0].max())}
    return {"weights": np.concatenate([sizes.ravel(), *parts]), "defines": defines}
