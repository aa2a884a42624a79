"""Keeping the samples as they are, or rounded, in the arrangement that compresses best."""

import zlib
from dataclasses import replace

import numpy as np

from undula.fields.exact import ExactSamples, Filter, described
from undula.fields.field import Field
from undula.fields.sampled import Interpolation
from undula.fitting.problem import Problem
from undula.fitting.series.excerpts import boxes_in
from undula.signals.windows import Samples

EXCERPT_VALUES = 1 << 13
MOST_ENTRIES = 1 << 16
"""Of a palette."""


def _excerpts(samples: Samples) -> list[np.ndarray]:
    return [samples[box] for box in boxes_in(samples.shape, 4 * EXCERPT_VALUES, EXCERPT_VALUES)]


def _best_filter(parts: list[np.ndarray]) -> tuple[int, Filter]:
    moving = np.flatnonzero(np.array(parts[0].shape[:-1]) > 1)[-3:].tolist()
    choices = [(), *((axis,) for axis in moving)]
    if parts[0].dtype.kind in "iu":
        choices += [tuple(moving[start:]) for start in range(len(moving) - 1)]
    filters = [
        Filter(axes, planes) for axes in choices for planes in (False, True)[: parts[0].itemsize]
    ]
    sizes = [len(zlib.compress(b"".join(f.apply(part).data for part in parts), 3)) for f in filters]
    return min(sizes), filters[np.argmin(sizes)]


def may_be_smaller(problem: Problem, size: float) -> bool:
    """Whether the exact samples could take fewer bytes, estimated quickly from excerpts."""
    parts = _excerpts(problem.samples)
    flat = np.concatenate(parts, None).reshape(-1, parts[0].shape[-1])
    raw = problem.samples.size * flat.itemsize
    repeats = (flat[1:] == flat[:-1]).all(1).sum() / len(flat)
    if size < (1 - repeats) ** 2 * raw / 16:
        return False
    return _best_filter(parts)[0] / flat.nbytes * raw < (1.5 + 4 * repeats**4) * size


def _palette(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct samples, and each sample's place among them."""
    flat = np.ascontiguousarray(samples).reshape(-1, samples.shape[-1])
    keys = flat[:, 0] if flat.shape[1] == 1 else flat.view(f"V{flat[0].nbytes}")[:, 0]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return flat[firsts], places.astype(np.min_scalar_type(len(firsts) - 1)).reshape(
        *samples.shape[:-1], 1
    )


def exact_field(problem: Problem, interpolation: Interpolation) -> Field:
    """Under a gap or an extreme value lies the smooth fill."""
    frame, samples, parts = problem.frame, np.asarray(problem.samples), _excerpts(problem.samples)
    if problem.ordinary is not None:
        fill = frame.description.cast(frame.offset + frame.scale * np.asarray(problem.targets))
        samples = np.where(problem.ordinary, samples, fill)
    palette, width = None, samples.itemsize * samples.shape[-1]
    some = np.concatenate(parts, None).reshape(-1, samples.shape[-1])
    if width > 1 and len(_palette(some)[0]) <= min(
        len(some) // 8, MOST_ENTRIES if width > 3 else 256
    ):
        entries, places = _palette(samples)
        if len(entries) <= MOST_ENTRIES and places.itemsize <= width / 2:
            palette, samples = entries, places
            parts = _excerpts(places)
    _, filter = _best_filter(parts)
    model = ExactSamples(frame.description, filter.apply(samples), filter, palette)
    model.interpolation = interpolation
    return Field(replace(frame, offset=0 * frame.offset, scale=np.ones_like(frame.scale)), model)


def _entropy(numbers: list[np.ndarray], axes: tuple[int, ...]) -> float:
    """In bytes a value, of the differences along these axes."""
    for axis in axes:
        numbers = [np.diff(part, axis=axis) for part in numbers]
    counts = np.unique(np.concatenate(numbers, None), return_counts=True)[1]
    return float(counts @ np.log2(counts.sum() / counts)) / counts.sum() / 8


def rounded_field(problem: Problem, steps: np.ndarray, size: float) -> Field | None:
    """At most these steps of the outputs apart. None unless that may well take fewer bytes.

    A jump between smooth parts costs a series many terms, but only one large difference.
    """
    frame, low, high = problem.frame, problem.statistics.low, problem.statistics.high
    levels = np.ceil(problem.in_outputs(high - low) / steps).clip(1)
    if levels.max() >= 2**32:
        return None
    scale, dtype = (high - low) / levels, np.min_scalar_type(int(levels.max()))

    def numbers(targets: np.ndarray) -> np.ndarray:
        values = frame.offset - low + frame.scale * targets
        return np.rint(values / np.where(scale, scale, np.inf)).clip(0, levels)

    parts = [numbers(part) for part in _excerpts(problem.targets)]
    moving = tuple(np.flatnonzero(np.array(parts[0].shape[:-1]) > 1)[-2:].tolist())
    if min(_entropy(parts, moving), _entropy(parts, moving[1:])) * problem.targets.size > size:
        return None
    _, filter = _best_filter([part.astype(dtype) for part in parts])
    data = filter.apply(numbers(np.asarray(problem.targets)).astype(dtype))
    model = ExactSamples(described(frame.description, dtype.name), data, filter)
    return Field(replace(frame, offset=low, scale=scale), model)
