"""Rounding a scene's weights so that the views change least.

SOAP's two covariances are a Kronecker factorisation of the loss's curvature. They give each matrix
its step size, and they let the weights that are still to be rounded make up for each one that has
been, as in GPTQ (Frantar et al.), here along both rows and columns.
"""

from collections.abc import Sequence

import numpy as np

from undula.fields.weights import Rounded
from undula.storage.packing import nearest_exponents, step_sizes

DAMPING = 0.03
"""Of a covariance's mean eigenvalue. It is of few samples, so its small ones are not trusted."""
FINEST, COARSEST = 2.0**-12, 2.0**-1
"""Step sizes. Beyond the coarsest, a sine layer's error is far from quadratic, so only a
size that leaves no other way gets there."""


class Rounder:
    def __init__(
        self, matrices: Sequence[np.ndarray], covariances: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """Each has a leading axis of tiles."""
        self.matrices, self.feedback, costs = matrices, [], []
        for left, right in covariances:
            (rows, by_row), (columns, by_column) = _factorise(left), _factorise(right)
            self.feedback.append((rows, columns))
            costs.append(by_row * by_column * np.einsum("nii->n", left, dtype=float))
        known = np.array(costs) > 0
        usual = np.median(np.array(costs)[known]) if known.any() else 1
        self.relative_sizes = np.where(known, np.array(costs) / usual, 1) ** -0.5
        """(layers, tiles): step sizes that cost the same for each weight, about 1."""

    def round(self, fineness: float) -> Rounded:
        sizes = (fineness * self.relative_sizes).clip(FINEST, max(COARSEST, fineness))
        exponents = nearest_exponents(sizes)
        layers = zip(self.matrices, step_sizes(exponents), self.feedback, strict=True)
        parts = [_round(matrix / size[:, None, None], *own) for matrix, size, own in layers]
        multiples = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
        return Rounded(multiples.ravel(), exponents.T.ravel())


def _factorise(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much of entry i's error each later entry takes (i, entries, tiles), and the mean
    curvature that is left to an entry then, as a share of the trace."""
    size = covariances.shape[1]
    scaled = covariances / (np.einsum("nii->n", covariances, dtype=float)[:, None, None] + 1e-300)
    factor = np.linalg.cholesky(np.linalg.inv(scaled + DAMPING / size * np.eye(size)))
    diagonal = np.einsum("nii->ni", factor)
    shares = (factor / diagonal[:, None]).transpose(2, 1, 0)
    return np.ascontiguousarray(shares, np.float32), (diagonal**-2).mean(1)


def _round(matrices: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(matrices.transpose(1, 2, 0), np.float32)
    for i, row in enumerate(values):
        wanted = row.copy()
        for j in range(len(row)):
            row[j:] -= by_column[j, j:] * (row[j] - np.rint(row[j]))
        values[i + 1 :] -= by_row[i, i + 1 :, None] * (wanted - row)
    return np.rint(values).astype(np.int32).transpose(2, 0, 1)
