"""The overlap of two boolean arrays."""

import numpy as np


def iou_of(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union. Two empty sets agree fully."""
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else 1.0
