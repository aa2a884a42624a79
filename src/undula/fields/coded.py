"""Matrices and arrays of whole numbers as bytes, through the series' coder in its plain mode.

*Matrices* share one stream. One that has more rows than columns is transposed. Each is then cut,
in row-major order, into pieces of at most SIDE x SIDE, and each piece is a block of one channel,
with its rows and columns on the last two axes.

An *array* (*axes, channels) gets four axes, by adding leading ones or by merging the first ones,
and is cut into the blocks of a series' corrections. A number of 2 d bytes is d digits to the base
2^16, lowest first, each from -2^15 to 2^15 - 1. Each digit of each block has its own stream.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from undula.fields.rendering import default_threads, in_parallel
from undula.fields.series.chunks import correction_blocks
from undula.kernels.series import decode_plain, encode_plain

SIDE = 256


def encode_matrices(matrices: Sequence[np.ndarray]) -> bytes:
    """Of numbers of up to 30 bits."""
    sheet, blocks, pairs = _stacked(matrices)
    for piece, place in pairs:
        place[:] = piece
    return encode_plain(sheet, blocks)


def decode_matrices(data: bytes, shapes: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    matrices = [np.empty(shape, np.int64) for shape in shapes]
    sheet, blocks, pairs = _stacked(matrices)
    sheet[:] = decode_plain(data, sheet.shape, blocks)
    for piece, place in pairs:
        piece[:] = place
    return matrices


def _stacked(
    matrices: Sequence[np.ndarray],
) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Zeros with room for the pieces one below another, its blocks, and each piece and its room."""
    pieces = [
        wide[top : top + SIDE, left : left + SIDE]
        for wide in (each.T if len(each) > each.shape[1] else each for each in matrices)
        for top in range(0, len(wide), SIDE)
        for left in range(0, wide.shape[1], SIDE)
    ]
    tops = [0, *itertools.accumulate(map(len, pieces))]
    blocks = [(0, 0, top, 0, 1, 1, *piece.shape) for top, piece in zip(tops, pieces, strict=False)]
    sheet = np.zeros((tops[-1] + 1, max((block[-1] for block in blocks), default=1)), np.int32)
    pairs = [(p, sheet[t : t + len(p), : p.shape[1]]) for t, p in zip(tops, pieces, strict=False)]
    return sheet[None, None, None], np.array(blocks, np.int64).reshape(-1, 8), pairs


def encode_array(numbers: np.ndarray) -> list[bytes]:
    def encode(box: np.ndarray) -> Iterator[bytes]:
        rest = box.astype(np.int64)
        for _ in range(_digits(box)):
            yield encode_plain(digit := rest.astype(np.int16), _whole(box))
            rest = rest - digit >> 16

    streams = in_parallel(lambda box: list(encode(box)), _boxes(numbers), default_threads())
    return list(itertools.chain(*streams))


def count_streams(numbers: np.ndarray) -> int:
    return len(_boxes(numbers)) * _digits(numbers)


def decode_array(streams: Sequence[bytes], out: np.ndarray) -> None:
    """Into contiguous zeros."""
    boxes, digits = _boxes(out), _digits(out)

    def decode(n: int) -> None:
        for digit, data in enumerate(streams[n * digits : (n + 1) * digits]):
            if data:
                found = decode_plain(data, boxes[n].shape, _whole(boxes[n]))
                boxes[n] += found.astype(out.dtype) << 16 * digit

    in_parallel(decode, range(len(boxes)), default_threads())


def _digits(numbers: np.ndarray) -> int:
    return max(numbers.itemsize // 2, 1)


def _boxes(numbers: np.ndarray) -> list[np.ndarray]:
    """Views (channels, *four axes)."""
    planes = np.moveaxis(numbers.reshape(-1, *(1, 1, *numbers.shape)[-4:]), -1, 0)
    blocks = correction_blocks(np.array(planes.shape[1:]))
    return [planes[:, *map(slice, block[:4], block[:4] + block[4:])] for block in blocks]


def _whole(box: np.ndarray) -> np.ndarray:
    return np.array([[0, 0, 0, 0, *box.shape[1:]]], np.int64)
