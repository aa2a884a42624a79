"""Lapped cosine transforms of a chunk's blocks, in place.

Samples are first *folded*: mixed in pairs across each edge between blocks. Then each block is
multiplied by a matrix of cosines along each axis. All of it is float64 in a fixed order, with no
fused operations, so every machine gets the same bits.
"""

from typing import Any

from undula.kernels.blocks import AXES
from undula.kernels.compiling import entry_point
from undula.kernels.simd import DOUBLE_LANES, load, pointer, store


@entry_point
def fold(chunk: Any, blocks: Any, axis: int, pairs: Any, mixes: Any) -> None:
    """Across the first face of each block: samples `pairs[n]` from it times the matrix `mixes[n]`.

    A block at the start of the axis, or too short for the pairs, is passed over.
    """
    flat, reach = pointer(chunk), 0
    c = chunk.shape[4]
    b = c * chunk.shape[3]
    a = b * chunk.shape[2]
    stride = (a, b, c, 1)[axis]
    for n in range(len(pairs)):
        reach = max(reach, pairs[n, 1] + 1)
    for index in range(len(blocks)):
        block = blocks[index]
        if not block[axis] or block[AXES + axis] < reach:
            continue
        for channel in range(len(chunk)):
            first = (
                (channel * chunk.shape[1] + block[0]) * a + block[1] * b + block[2] * c + block[3]
            )
            for i in range(1 if axis == 0 else block[4]):
                for j in range(1 if axis == 1 else block[5]):
                    for k in range(1 if axis == 2 else block[6]):
                        at = first + i * a + j * b + k * c
                        for n in range(len(pairs)):
                            p, q, r, s = (
                                mixes[n, 0, 0],
                                mixes[n, 0, 1],
                                mixes[n, 1, 0],
                                mixes[n, 1, 1],
                            )
                            left, right = at + pairs[n, 0] * stride, at + pairs[n, 1] * stride
                            for m in range(1 if axis == 3 else block[7]):
                                x, y = flat[left + m], flat[right + m]
                                flat[left + m], flat[right + m] = p * x + q * y, r * x + s * y


@entry_point
def multiply(chunk: Any, blocks: Any, matrices: Any, starts: Any, gains: Any, buffers: Any) -> None:
    """`starts` (blocks, axes) says where each (inputs, outputs) matrix lies, with padded rows."""
    for index in range(len(blocks)):
        block = blocks[index]
        volume = block[4] * block[5] * block[6] * block[7]
        for channel in range(len(chunk)):
            gain = gains[index, channel]
            source, target, at = pointer(buffers[0]), pointer(buffers[1]), 0
            for i in range(block[0], block[0] + block[4]):
                for j in range(block[1], block[1] + block[5]):
                    for k in range(block[2], block[2] + block[6]):
                        row = pointer(chunk[channel, i, j, k])
                        for m in range(block[7]):
                            source[at + m] = row[block[3] + m] * gain
                        at += block[7]
            for axis in range(AXES):
                # The first axis becomes the last, so after all four they are in order again.
                length, start = block[AXES + axis], starts[index, axis]
                lines, width = (
                    volume // length,
                    (length + DOUBLE_LANES - 1) // DOUBLE_LANES * DOUBLE_LANES,
                )
                for line in range(lines if length > 1 else 0):
                    used = length
                    while used > 1 and source[(used - 1) * lines + line] == 0:
                        used -= 1
                    for out in range(0, length, DOUBLE_LANES):
                        sums = load(matrices, start + out) * source[line]
                        for n in range(1, used):
                            sums = (
                                sums
                                + load(matrices, start + n * width + out) * source[n * lines + line]
                            )
                        store(target, line * length + out, sums)
                if length > 1:
                    source, target = target, source
            at = 0
            for i in range(block[0], block[0] + block[4]):
                for j in range(block[1], block[1] + block[5]):
                    for k in range(block[2], block[2] + block[6]):
                        row = pointer(chunk[channel, i, j, k])
                        for m in range(block[7]):
                            row[block[3] + m] = source[at + m]
                        at += block[7]
