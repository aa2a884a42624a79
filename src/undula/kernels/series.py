"""The series' entry points. Each takes one chunk (components, *four axes) and releases the GIL."""

from typing import Any, NamedTuple

import numpy as np

from undula.kernels import coefficients, cosines, range_coder, trellis
from undula.kernels.blocks import AXES, SPLIT_CONTEXTS, code_partition, padded_size
from undula.kernels.context_model import FEATURES, WEIGHTS
from undula.kernels.simd import DOUBLE_LANES

NO_SPLITS, NO_TRACE = np.zeros((0, 0), np.uint8), np.zeros((0, 0), np.int32)


class Fold(NamedTuple):
    pairs: np.ndarray
    """int64 (steps, 2): two samples, counted from the edge."""
    mixes: np.ndarray
    """(steps, 2, 2)"""


def partition(
    stream: np.ndarray, shape: np.ndarray, roots: np.ndarray, depths: np.ndarray, splits: np.ndarray
) -> np.ndarray:
    """Code how the root blocks are split, and return the blocks. A reader takes NO_SPLITS."""
    blocks = np.empty((min(len(roots) << int(depths.sum()), shape.prod()) + 1, 2 * AXES), np.int64)
    counts, stack = np.zeros(2 * SPLIT_CONTEXTS, np.int64), np.empty((64, AXES), np.int64)
    return blocks[
        : code_partition(stream, counts, shape, roots, depths, splits, blocks, stack)
    ].copy()


def code(
    stream: np.ndarray,
    mode: int,
    slopes: np.ndarray,
    blocks: np.ndarray,
    levels: np.ndarray,
    numbers: np.ndarray,
    trace: np.ndarray = NO_TRACE,
) -> None:
    """A writer takes int32 `numbers` and int8 `levels`, and a reader fills them in."""
    state: Any = np.zeros(1, coefficients.STATE)[0]
    state["mode"], state["weights"] = (
        mode,
        np.r_[WEIGHTS[:FEATURES], WEIGHTS[FEATURES:] << 10].ravel(),
    )
    size = padded_size(blocks)
    owners, scans = np.empty(numbers.shape[1:], np.int32), np.empty((3, size), np.int64)
    rows = np.zeros((coefficients.BUFFERS, size), np.int32)
    coefficients.code_blocks(
        stream, state, slopes, blocks, levels, numbers, (owners, scans, rows, trace)
    )


def encode_plain(numbers: np.ndarray, blocks: np.ndarray) -> bytes:
    """Any whole numbers of up to 30 bits, each block in row-major order. Zeros take no bytes."""
    if not numbers.any():
        return b""
    _code_plain(
        stream := range_coder.writer(numbers.size),
        np.require(numbers, np.int32, ["C", "W"]),
        blocks,
    )
    return range_coder.written(stream) or b"\0"


def decode_plain(data: bytes, shape: tuple[int, ...], blocks: np.ndarray) -> np.ndarray:
    numbers = np.zeros(shape, np.int32)
    if data:
        _code_plain(range_coder.reader(data), numbers, blocks)
    return numbers


def _code_plain(stream: np.ndarray, numbers: np.ndarray, blocks: np.ndarray) -> None:
    slopes, levels = np.zeros(AXES, np.int64), np.zeros((0, 0), np.int8)
    code(stream, coefficients.PLAIN, slopes, blocks, levels, numbers)


def quantise(
    chunk: np.ndarray, blocks: np.ndarray, slopes: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Whole numbers of `steps` (blocks, components)."""
    size, numbers = padded_size(blocks), np.empty(chunk.shape, np.int32)
    space = np.empty((3, size), np.int64), np.empty((5, size)), *np.empty((2, 4 * size), np.int32)
    trellis.quantise(chunk, blocks, slopes, steps, numbers, space)
    return numbers


def fold(chunk: np.ndarray, blocks: np.ndarray, axis: int, steps: Fold) -> None:
    cosines.fold(chunk, blocks, axis, *steps)


def multiply(
    chunk: np.ndarray,
    blocks: np.ndarray,
    matrices: list[np.ndarray],
    picks: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Each block times its `gains` (blocks, components), and the matrix it `picks` on each axis.

    A matrix is (inputs, outputs), with its rows padded to whole vectors.
    """
    starts = np.cumsum([0, *(matrix.size for matrix in matrices)])[picks]
    buffers = np.empty((2, blocks[:, AXES:].prod(1).max() + DOUBLE_LANES))
    cosines.multiply(chunk, blocks, np.concatenate(matrices, None), starts, gains, buffers)
