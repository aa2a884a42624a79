import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import undula
from undula.fields.series import layout


@pytest.fixture(scope="session")
def texture():
    """Smooth noise from 0 to 1."""

    def make(shape, blur=2.0, seed=0):
        noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
        return (noise - noise.min()) / (np.ptp(noise) or 1)

    return make


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Fit, save and open. The field also gets its file's bytes, as `data`."""

    def fit(source, **options):
        path = tmp_path_factory.getbasetemp() / "series.und"
        undula.fit(source, **{"threads": 1} | options).save(path)
        field = undula.open(path)
        field.data = path.read_bytes()
        return field

    return fit


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_VALUES", 3000)


@pytest.fixture(scope="session")
def discs(texture):
    """Edges on a faint texture, which call for a sharp series."""

    def make(shape):
        rng, places = np.random.default_rng(0), np.moveaxis(np.indices(shape), 0, -1)
        values = 0.02 * texture(shape, 6)
        for centre in rng.random((6, len(shape))) * shape:
            values += rng.random() * (np.linalg.norm(places - centre, axis=-1) < min(shape) / 4)
        return gaussian_filter(values, 0.7)

    return make
