"""A first pass over a signal: its range, its gaps, its labels if it has few, and its name."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from undula.errors import UndulaError
from undula.signals import Description, Signal, to_values
from undula.signals.metrics import peak_of
from undula.signals.signal import check_finite
from undula.signals.windows import Block, Samples, Windowed, blocks

MAX_LABELS = 32


@dataclass(frozen=True)
class Statistics:
    description: Description
    samples: Samples
    """The source's, with zeros where nothing was measured."""
    measured: Samples
    """bool (*axes), or None if every sample was."""
    count: int
    """How many were."""
    low: np.ndarray
    high: np.ndarray
    """Of each component."""
    peak: float
    labels: np.ndarray | None
    """The distinct values, if they are few whole numbers."""
    fingerprint: str
    """Names a fit's input. Values that were not measured have no part in it."""

    @classmethod
    def take(cls, signal: Signal, mask: np.ndarray | None = None) -> Self:
        description, source = signal.description, signal.samples
        dtype, axes = np.dtype(description.dtype), len(description.shape)

        def read_measured(block: Block) -> np.ndarray:
            return ~np.isnan(source[block]).any(-1) & (True if mask is None else mask[block])

        def read_samples(block: Block) -> np.ndarray:
            return np.where(read_measured(block)[..., None], source[block], dtype.type(0))

        digest = hashlib.sha256(json.dumps(description.to_json(), sort_keys=True).encode())
        count, extremes, peaks = 0, [], []
        labels = np.empty(0, dtype) if dtype.kind != "c" else None
        for block in blocks(source.shape):
            known, part = read_measured(block), np.array(source[block], dtype, order="C")
            part[~known] = 0
            check_finite(part, "The signal")
            digest.update(part.data)
            digest.update(np.packbits(known).data)
            part = part.reshape(-1, description.channels) if known.all() else part[known]
            if not len(part):
                continue
            count, labels = count + len(part), _with_labels_of(part, labels)
            planes = np.ascontiguousarray((to_values(part) if dtype.kind == "c" else part).T)
            extremes += [planes.min(1), planes.max(1)]
            peaks += [np.abs(part).max()] if dtype.kind == "c" else []
        if not count:
            raise UndulaError("Every sample is masked or NaN; leave some to fit.")

        samples = Windowed(source.shape, dtype, axes, lambda b: np.asarray(source[b], dtype))
        measured = None
        if count < np.prod(description.shape):
            samples = Windowed(source.shape, dtype, axes, read_samples)
            measured = Windowed(description.shape, np.dtype(bool), axes, read_measured).held()
        peak = float(max(peaks)) if peaks else peak_of(np.array(extremes))
        low, high = (extreme(extremes, 0).astype(np.float64) for extreme in (np.min, np.max))
        name = digest.hexdigest()[:24]
        return cls(description, samples.held(), measured, count, low, high, peak or 1, labels, name)


def _with_labels_of(samples: np.ndarray, labels: np.ndarray | None) -> np.ndarray | None:
    # A few thousand samples show most signals not to be labels, and spare sorting them all.
    for some in (samples[:: len(samples) // 4096 + 1], samples):
        if labels is None:
            break
        labels = np.union1d(labels, some[~np.isin(some, labels)])
        if len(labels) > MAX_LABELS or (labels.dtype.kind == "f" and (labels % 1).any()):
            labels = None
    return labels
