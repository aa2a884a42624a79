"""Keeping the samples as they are, in the arrangement that compresses best."""

import zlib
from dataclasses import replace

import numpy as np

from undula.fields.exact import ExactSamples, Filter
from undula.fields.field import Field
from undula.fields.sampled import Interpolation
from undula.fitting.problem import Problem
from undula.fitting.series.excerpts import boxes_in

EXCERPT_VALUES = 1 << 13
MOST_ENTRIES = 1 << 16
"""Of a palette."""


def _excerpts(problem: Problem) -> list[np.ndarray]:
    shape = problem.samples.shape
    return [problem.samples[box] for box in boxes_in(shape, 4 * EXCERPT_VALUES, EXCERPT_VALUES)]


def _best_filter(parts: list[np.ndarray]) -> tuple[int, Filter]:
    axes = [None, *np.flatnonzero(np.array(parts[0].shape[:-1]) > 1)[-3:].tolist()]
    filters = [
        Filter(axis, planes) for axis in axes for planes in (False, True)[: parts[0].itemsize]
    ]
    sizes = [len(zlib.compress(b"".join(f.apply(part).data for part in parts), 3)) for f in filters]
    return min(sizes), filters[np.argmin(sizes)]


def may_be_smaller(problem: Problem, size: float) -> bool:
    """Whether the exact samples could take fewer bytes, estimated quickly from excerpts."""
    parts = _excerpts(problem)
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
    frame, samples, parts = problem.frame, np.asarray(problem.samples), _excerpts(problem)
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
            parts = [
                places[box] for box in boxes_in(places.shape, 4 * EXCERPT_VALUES, EXCERPT_VALUES)
            ]
    _, filter = _best_filter(parts)
    model = ExactSamples(frame.description, filter.apply(samples), filter, palette)
    model.interpolation = interpolation
    return Field(replace(frame, offset=0 * frame.offset, scale=np.ones_like(frame.scale)), model)
