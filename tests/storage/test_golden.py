"""Stored files of format 2 decode to the values that they had when they were written.

A round trip cannot tell when the encoder and the decoder change alike. These files can.
"""

from pathlib import Path

import numpy as np
import pytest

import undula
from undula.fields.model import HOMES
from undula.storage.container import read_container

GOLDEN = Path(__file__).parent / "golden" / "format-2"
FILES = sorted(GOLDEN.glob("*.und"))


def readings(stored):
    """A few hundred of a field's samples, evenly spread, and its function along a diagonal."""
    if isinstance(stored, undula.Dataset):
        own = {f"{name} {k}": v for name in stored for k, v in readings(stored[name]).items()}
        return own | dict(stored.arrays)
    samples = stored.render().ravel()
    points = np.linspace(0.13, 0.91, 5)[:, None] * stored.description.shape
    found = {"samples": samples[:: samples.nbytes // 800 | 1]}
    if stored.kind == "shape":  # Occupancy is flat, but for the few cells around the surface.
        points = np.float64([[0.9, 0, 0.1], [0.5, -0.4, 0.3], [-0.2, 0.5, -0.3], [0, 0.1, 0.45]])
        colours = stored.colour(points)
        found = {"samples": np.packbits(samples)} | ({} if colours is None else {"rgb": colours})
    return found | {"values": stored(points)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_decodes_to_its_recorded_values(path):
    found, recorded = readings(undula.open(path)), dict(np.load(path.with_suffix(".npz")))
    assert found.keys() == recorded.keys()
    for name, expected in recorded.items():
        assert (found[name].shape, found[name].dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":  # Processors round the networks' float32 differently.
            tolerance = 1e-4 * np.nanmax(np.abs(expected))
            np.testing.assert_allclose(found[name], expected, 0, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], expected, err_msg=name)


def test_every_kind_of_field_has_a_file():
    stored = {(each.version, each.kind) for each in map(read_container, FILES)}
    assert stored >= {(2, kind) for kind in (*HOMES, "dataset")}
