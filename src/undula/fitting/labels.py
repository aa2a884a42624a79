"""Label maps: signals whose values are classes, where one that is off by one is wrong."""

import time
from typing import Any, Literal

import numpy as np

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.kept import MASKED, MISSING
from undula.fields.labels import LabelField, Labels
from undula.fitting.driver import Progress
from undula.fitting.statistics import Statistics
from undula.signals.labels import few_values, probe, structure_of
from undula.signals.windows import blocks

Exactness = Literal["labels", "lossless", None]


def exactness(statistics: Statistics, options: FitOptions) -> Exactness:
    """How a signal is kept exact unasked, if it is. A lossless one still scales smoothly."""
    description, samples, present = statistics.description, statistics.samples, statistics.present
    if options.labels and samples.dtype.kind == "c":
        raise UndulaError("Complex values cannot be labels; leave out the labels option.")
    if options.labels is not None:
        return "labels" if options.labels else None
    if options.wants_network or description.kind == "sound" or samples.dtype.kind == "c":
        return None
    if description.metadata.get("labels"):
        return "labels"
    values, rows = few_values(samples, present), probe(samples, present)
    whole = not ((rows if values is None else values.astype(float)) % 1).any()
    if values is None:
        regions = whole and structure_of(rows).has_regions(few=False)
        return "labels" if regions and not _is_cutout(statistics, rows) else None
    if samples.dtype.kind == "f" and not 1 < len(values) <= statistics.count / 4:
        return None
    if whole and description.kind != "image" and description.channels == 1:
        return "labels"
    structure = structure_of(rows)
    # A mask's few marked pixels can escape every probe.
    regions = structure.has_regions(few=True) or (not structure.busy and len(values) > 1)
    if regions and not _is_cutout(statistics, rows):
        return "labels"
    return "lossless" if whole else None


def _is_cutout(statistics: Statistics, rows: np.ndarray) -> bool:
    """Whether it is a picture of one colour, whose alpha is an outline to be scaled smoothly."""
    shown = rows[rows[..., -1] > 0][:, :-1] if statistics.description.alpha else None
    return shown is not None and bool((shown == shown[:1]).all())


class LabelFit:
    """It has nothing to train or to get wrong. Under a gap lies the nearest label."""

    epochs, rounded = 0.0, True

    def __init__(self, statistics: Statistics) -> None:
        self.start, self.statistics = time.perf_counter(), statistics
        description, samples, kept = statistics.description, statistics.samples, statistics.kept
        runs = [_runs(samples[block]) for block in blocks(samples.shape)]
        heads = np.concatenate([heads for heads, _ in runs])
        axis = 0 if description.channels > 1 else None
        labels, numbers = np.unique(heads, return_inverse=True, axis=axis)
        numbers = numbers.ravel().astype(np.min_scalar_type(len(labels) - 1))
        choices, first = np.empty(description.shape, numbers.dtype), 0
        for block, (_, lengths) in zip(blocks(samples.shape), runs, strict=True):
            own = numbers[first : (first := first + len(lengths))]
            choices[block] = own.repeat(lengths).reshape(choices[block].shape)
        if statistics.present is not None:
            from scipy.ndimage import distance_transform_edt  # SciPy is slow to import.

            gaps = ~np.asarray(statistics.present).any(-1)
            choices = choices[*distance_transform_edt(gaps, None, False, True)]
        zeros, markers = np.zeros(description.channels), kept and kept.only(MASKED, MISSING)
        frame = Frame(description, zeros, zeros + 1, kept=markers)
        self._field = LabelField(frame, Labels(labels, choices))

    def run(self, progress: Progress) -> None:
        """There are no rounds."""

    def field(self) -> LabelField:
        return self._field

    def excess(self, field: Field) -> float:
        return 0

    def correct(self, field: Field) -> Field:
        return field

    def assess(self, field: Field) -> dict[str, Any]:
        figures, _ = self.statistics.score(self.statistics.samples)
        return figures | {"reached": True, "filled": self.statistics.filled}


def _runs(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first sample and the length of each run of equal ones. They are few to sort."""
    flat = part.reshape(-1, part.shape[-1])
    starts = np.flatnonzero(np.r_[True, (flat[1:] != flat[:-1]).any(1)])
    return flat[starts], np.diff(starts, append=len(flat))
