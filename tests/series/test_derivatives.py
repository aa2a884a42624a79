"""With `derivatives`, a field's derivatives are those of the function that was sampled."""

import numpy as np
import pytest

import undula


def waves(points, seed=0):
    """The values, gradients and Laplacians of a sum of plane waves at points (..., axes)."""
    rng = np.random.default_rng(seed)
    numbers, phases = rng.normal(0, 4, (6, points.shape[-1])), rng.uniform(0, 6, 6)
    angles = points @ numbers.T + phases
    return np.sin(angles).sum(-1), np.cos(angles) @ numbers, -np.sin(angles) @ (numbers**2).sum(1)


def relative(found, true):
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize("shape", [(500,), (200, 180), (56, 48, 52)])
def test_derivatives_are_true_up_to_the_borders_from_a_small_file(shape, tmp_path):
    centres = [(np.arange(size) + 0.5) / size * 2 - 1 for size in shape]
    samples = waves(np.stack(np.meshgrid(*centres, indexing="ij"), -1))[0]
    undula.fit(samples, derivatives=2).save(path := tmp_path / "a.und")
    field, points = undula.open(path), np.random.default_rng(1).uniform(-1, 1, (5000, len(shape)))
    _, gradients, laplacians = waves(points)
    rates = np.divide(shape, 2)  # Of the indices, by the function's coordinates.
    indices = (points + 1) * rates - 0.5
    assert field.report["reached"]
    assert relative(field.gradient(indices)[:, 0] * rates, gradients) < 0.003
    assert relative(field.hessian(indices)[:, 0].diagonal(0, 1, 2) @ rates**2, laplacians) < 0.02
    assert path.stat().st_size < max(samples.nbytes / 20, 400)
