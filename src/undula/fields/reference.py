"""The kernel's forward pass in plain NumPy or PyTorch."""

from collections.abc import Iterable

from undula.fields.arrays import Array, namespace
from undula.kernels.network import Network


def harmonics(angles: Array, count: int) -> Array:
    """(..., points) -> (..., points, 2 count): cos t, sin t, cos 2t, ..."""
    xp = namespace(angles)
    multiples = angles[..., None] * xp.arange(1, count + 1, device=angles.device)
    return xp.stack([xp.cos(multiples), xp.sin(multiples)], -1).reshape(*angles.shape, 2 * count)


def evaluate(network: Network, weights: Array, angles: Iterable[Array]) -> Array:
    """One tile's output (..., components), from each axis's angles (...), which broadcast."""
    if not network.widths:  # The zero keeps derivatives by the points defined.
        return weights + sum(0 * along[..., None] for along in angles)
    axes, matrices = len(network.harmonics), network.matrices(weights)
    values = matrices[axes - 1][-1]
    for along, count, matrix in zip(angles, network.harmonics, matrices, strict=False):
        values = values + harmonics(along, count) @ matrix[: 2 * count]
    for matrix in matrices[axes:]:
        values = namespace(values).sin(values) @ matrix[:-1] + matrix[-1]
    return values
