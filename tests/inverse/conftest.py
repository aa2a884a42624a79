import numpy as np
import pytest
from skimage import data, transform


@pytest.fixture(scope="session")
def picture():
    return transform.downscale_local_mean(data.camera()[64:256, 160:352], 3) / 255


@pytest.fixture(scope="session")
def phantom():
    inside = np.hypot(*np.indices((48, 48)) - 24) < 24
    return transform.resize(data.shepp_logan_phantom(), (48, 48), anti_aliasing=True) * inside


@pytest.fixture
def noisy():
    def add(clean, deviation):
        parts = np.random.default_rng(0).normal(0, deviation, (2, *clean.shape))
        return clean + parts[0] + (1j * parts[1] if np.iscomplexobj(clean) else 0)

    return add


@pytest.fixture
def error():
    return lambda found, truth: float(np.sqrt(np.mean(abs(np.asarray(found) - truth) ** 2)))


@pytest.fixture(scope="session")
def coils(picture):
    """An image, four coils' maps whose squares sum to one, and a mask of every third row."""
    y, x = np.indices(picture.shape) / 32 - 1
    maps = np.stack([np.exp(1j * k * x / 3 + y * np.cos(k) + x * np.sin(k)) for k in (0, 2, 3, 5)])
    rows = np.arange(64)[:, None]
    mask = np.broadcast_to((rows % 3 == 0) | (abs(rows - 32) < 7), picture.shape)
    image = picture * np.exp(-((x * x + y * y) ** 4) * 4 + 0.5j * x)
    return image, maps / np.linalg.norm(maps, axis=0), mask
