"""SOAP on one layer: Adam in the eigenbases of the gradient's two covariances.

See "SOAP: Improving and Stabilizing Shampoo using Adam" (Vyas et al.). Both moments are kept in the
rotated basis, which saves two products a step, and the bases follow the covariances by one power
iteration at each refresh.
"""

from typing import Any

import numpy as np

from undula.kernels.matrices import ADD, SET, Matrix, a_b, a_bt, at_b, padded, row, scale
from undula.kernels.network import FRESH_SHARE, MEAN_DECAY, MEMORY, SHIFT, SQUARE_DECAY, TINY
from undula.kernels.simd import LANES, load, routine, splat, sqrt, store


@routine
def start(layer: Any) -> None:
    for basis in (layer.left_basis, layer.right_basis, layer.right_scratch):
        for i in range(basis.rows):
            row(basis, i)[i] = 1.0


@routine
def observe(layer: Any) -> None:
    """Add the gradient to the covariances."""
    a_bt(layer.left_covariance, layer.gradient, layer.gradient, ADD)
    at_b(layer.right_covariance, layer.gradient, layer.gradient, ADD)


@routine
def _rotate(layer: Any, out: Matrix, matrix: Matrix) -> None:
    at_b(layer.scratch, layer.left_basis, matrix, SET)
    a_b(out, layer.scratch, layer.right_basis, SET)


@routine
def _rotate_back(layer: Any, out: Matrix, matrix: Matrix, mode: int) -> None:
    a_b(layer.scratch, layer.left_basis, matrix, SET)
    a_b(out, layer.scratch, layer.right_scratch, mode)


@routine
def step(layer: Any, rate: float, out: Matrix, mode: int) -> None:
    """Set or add the weights' move. `rate` includes Adam's correction for its start at zero."""
    _rotate(layer, layer.rotated, layer.gradient)
    rotated, means, squares = row(layer.rotated, 0), row(layer.mean, 0), row(layer.square, 0)
    for i in range(0, layer.mean.rows * layer.mean.stride, LANES):
        gradient, mean, square = load(rotated, i), load(means, i), load(squares, i)
        mean = mean + (gradient - mean) * (1 - MEAN_DECAY)
        square = square + (gradient * gradient + TINY - square) * (1 - SQUARE_DECAY)
        store(means, i, mean)
        store(squares, i, square)
        store(rotated, i, (mean + (gradient - mean) * FRESH_SHARE) * -rate / sqrt(square))
    _rotate_back(layer, out, layer.rotated, mode)


@routine
def _iterate(covariance: Matrix, basis: Matrix, image: Matrix, order: np.ndarray) -> None:
    """One power iteration. The basis's columns end sorted by eigenvalue, as `order` records."""
    size, count = basis.rows, padded(basis.rows, LANES)
    trace = TINY
    for i in range(size):
        trace += row(covariance, i)[i]
    a_b(image, covariance, basis, SET)
    values = row(basis, 0)
    for j in range(0, count, LANES):
        eigenvalues = splat(0.0)
        for i in range(size):
            old = load(row(basis, i), j)
            new = load(row(image, i), j) * (1 / trace) + old * SHIFT
            store(row(image, i), j, new)
            eigenvalues = eigenvalues + old * new
        store(values, j, eigenvalues)
    for j in range(size):  # An insertion sort: the order seldom changes.
        place = j
        while place > 0 and values[order[place - 1]] < values[j]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = j
    for i in range(size):
        source, out = row(image, i), row(basis, i)
        for j in range(size):
            out[j] = source[order[j]]

    # Modified Gram-Schmidt, taking column j out of all later ones at once.
    column, shares, stride = row(image, 0), row(image, 1), basis.stride
    for j in range(size):
        for i in range(size):
            column[i] = values[i * stride + j]
        first = j // LANES * LANES
        for k in range(first, count, LANES):
            even, odd = splat(0.0), splat(0.0)
            for i in range(0, size, 2):
                even = even + load(values, i * stride + k) * column[i]
                odd = odd + load(values, (i + 1) * stride + k) * column[i + 1]
            store(shares, k, even + odd)
        inverse = 1 / (shares[j] + np.float32(1e-30))
        for k in range(first, j):
            shares[k] = 0.0
        for k in range(first, count, LANES):
            share = load(shares, k) * inverse
            for i in range(size):
                store(values, i * stride + k, load(values, i * stride + k) - share * column[i])
        for i in range(size):
            values[i * stride + j] = column[i] * np.float32(np.sqrt(inverse))


@routine
def refresh(layer: Any, orders: np.ndarray) -> None:
    """Turn the bases towards the covariances' eigenvectors, and carry the moments along."""
    _rotate_back(layer, layer.rotated, layer.mean, SET)
    left, right = orders[0], orders[1]
    _iterate(layer.left_covariance, layer.left_basis, layer.left_scratch, left)
    _iterate(layer.right_covariance, layer.right_basis, layer.right_scratch, right)
    scale(layer.left_covariance, MEMORY)
    scale(layer.right_covariance, MEMORY)
    rows, columns = layer.weight.rows, layer.weight.columns
    for i in range(columns):
        out = row(layer.right_scratch, i)
        for j in range(columns):
            out[j] = row(layer.right_basis, j)[i]
    _rotate(layer, layer.mean, layer.rotated)
    for i in range(rows):
        source, out = row(layer.square, left[i]), row(layer.rotated, i)
        for j in range(columns):
            out[j] = source[right[j]]
    for i in range(rows):
        source, out = row(layer.rotated, i), row(layer.square, i)
        for j in range(columns):
            out[j] = source[j]
