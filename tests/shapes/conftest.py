import numpy as np
import pytest
import trimesh

import undula


@pytest.fixture(scope="session")
def ball():
    """Radius 2, about (5, -3, 1)."""
    return trimesh.creation.icosphere(4, 2).apply_translation([5, -3, 1])


@pytest.fixture(scope="session")
def ball_field(ball):
    return undula.fit(ball, resolution=48)


@pytest.fixture(scope="session")
def box():
    return trimesh.creation.box([3, 2, 1])


@pytest.fixture(scope="session")
def ball_grid():
    return np.linalg.norm(np.indices((30, 26, 28)).T - [14.2, 12.6, 13.4], axis=-1).T < 10
