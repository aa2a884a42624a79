import json

import numpy as np
import pytest

from undula.signals import Description, Grid, to_values, write


@pytest.fixture
def noise():
    """Seeded samples that span an integer dtype, or are standard normal."""
    rng = np.random.default_rng(0)

    def make(shape, dtype="uint8"):
        if np.dtype(dtype).kind not in "iu":
            return rng.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    return make


@pytest.fixture
def rewrite(tmp_path):
    """Write a signal as a perfect fit would, by way of a stored header; zeros on another grid."""

    def run(signal, name, grid=None):
        header = json.dumps(signal.description.to_json(), allow_nan=False)
        description = Description.from_json(json.loads(header))
        values = to_values(signal.samples)
        if grid:
            values = np.zeros((*grid.shape, description.components), np.float32)
        path = tmp_path / name
        write(path, description.cast(values), description, grid or Grid.of(description.shape))
        return path

    return run
