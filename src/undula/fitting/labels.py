"""Label maps: whole numbers of few values, where one that is off by one is wrong."""

import time

import numpy as np
from scipy.ndimage import distance_transform_edt

from undula.config import FitOptions
from undula.fields.labels import LabelField
from undula.fitting.driver import Progress
from undula.fitting.statistics import Statistics
from undula.signals.windows import Windowed


def wants_exact(statistics: Statistics, options: FitOptions) -> bool:
    """Whether the signal has few whole values, and no option asks for a lossy field of it."""
    description = statistics.description
    # Tools often save a segmentation as a NIfTI of floats. Other floats are never labels.
    whole = statistics.samples.dtype.kind in "biu" or "nifti" in description.metadata
    lossy = options.psnr or options.params or not options.fused
    return statistics.labels is not None and whole and description.kind != "sound" and not lossy


def is_label_map(statistics: Statistics) -> bool:
    """As opposed to a picture of few colours, which should still scale smoothly."""
    description = statistics.description
    return description.kind != "image" and description.channels == 1 and not description.alpha


class LabelFit:
    """It has nothing to train. A sample that was not measured takes the nearest label."""

    epochs, priced = 0.0, True

    def __init__(self, statistics: Statistics) -> None:
        self.start, labels, shape = (
            time.perf_counter(),
            statistics.labels,
            statistics.description.shape,
        )
        assert labels is not None
        places = Windowed(
            shape,
            np.dtype(np.uint8),
            len(shape),
            lambda b: labels.searchsorted(statistics.samples[b][..., 0]),
        )
        choices = np.asarray(places)
        if statistics.measured is not None:
            gaps = ~np.asarray(statistics.measured)
            choices = choices[
                *distance_transform_edt(gaps, return_distances=False, return_indices=True)
            ]
        self._field = LabelField(statistics.description, labels, choices)

    def run(self, progress: Progress) -> None:
        """There are no rounds."""

    def field(self) -> LabelField:
        return self._field
