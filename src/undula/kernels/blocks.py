"""The blocks of a chunk: how they are split, and the order of each one's coefficients.

Here a chunk has four axes, and any may have length 1. A *block* is a row of eight whole numbers:
its first sample and its length on each axis. Its coefficients lie where its samples did.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from undula.kernels.compiling import entry_point
from undula.kernels.range_coder import code_counted
from undula.kernels.simd import pointer, routine

AXES = 4
MARGIN = 3
"""A block is copied into a *padded* buffer with this many zeros between its rows."""
MOST_SLOPE = 256
SPLIT_CONTEXTS = 512


@routine
def log2(value: int) -> int:
    """16 log2 of a positive number, in straight lines between the powers of two."""
    zeros = leading_zeros(np.int64(value))
    return 16 * (62 - zeros) + np.int64(np.uint64(value << zeros) >> np.uint64(59))


@entry_point
def code_partition(
    stream: Any, counts: Any, shape: Any, roots: Any, depths: Any, splits: Any, out: Any, stack: Any
) -> int:
    """Halve each root block as `splits` says, and write the blocks to `out`. Returns how many.

    An axis may be halved `depths` times. `splits` (roots, nodes) has 0 to stop, or 1 plus an axis.
    Along an axis the root is node 1, and the halves of node n are 2n and 2n + 1.
    """
    count = before = 0
    for root in range(len(roots)):
        top = 1
        for axis in range(AXES):
            stack[0, axis] = 1
        while top:
            top -= 1
            node, volume, halvings, options = 0, 1, 0, 0
            for axis in range(AXES):
                at = stack[top, axis]
                level = log2(at) >> 4
                length = roots[root, AXES + axis] >> level
                start = roots[root, axis] + (at - (1 << level)) * length
                out[count, axis], out[count, AXES + axis] = start, min(length, shape[axis] - start)
                node = node << depths[axis] + 1 | at
                volume *= max(out[count, AXES + axis], 0)
                halvings, options = halvings + level, options + (level < depths[axis])
            if not volume:
                continue
            wanted = splits[root, node] if len(splits) else 0
            context = 7 * halvings + min(max(before - halvings, -3), 3) + 3
            if not (options and code_counted(stream, counts, context, wanted > 0)):
                count, before = count + 1, halvings
                continue
            for axis in range(AXES):
                level = log2(stack[top, axis]) >> 4
                if level < depths[axis]:
                    options -= 1
                    context = 256 + 64 * axis + 8 * level + min(halvings - level, 7)
                    if not options or code_counted(stream, counts, context, wanted == axis + 1):
                        for other in range(AXES):
                            stack[top + 1, other] = stack[top, other]
                        stack[top + 1, axis] *= 2
                        stack[top, axis] = stack[top + 1, axis] + 1
                        top += 2
                        break
    return count


@routine
def volume_of(block: Any) -> int:
    return block[4] * block[5] * block[6] * block[7]


@routine
def pad(block: Any) -> tuple[int, int, int, int, int]:
    """The padded buffer's strides on the first three axes, its first entry, and its length."""
    c = block[7] + MARGIN * (block[7] > 1)
    b = c * (block[6] + MARGIN * (block[6] > 1))
    a = b * (block[5] + MARGIN * (block[5] > 1))
    first = MARGIN * (a * (block[4] > 1) + b * (block[5] > 1) + c * (block[6] > 1) + 1)
    return a, b, c, first, 2 * first + (block[4] - 1) * a + (block[5] - 1) * b + block[6] * c


def padded_size(blocks: np.ndarray) -> int:
    """Room for any of the blocks, and for the keys of `fill_scan`."""
    lengths = blocks[:, AXES:]
    padded = (lengths + 3 * MARGIN * (lengths > 1)).prod(1)
    return max(int(padded.max()) + 2 * MARGIN, AXES * MOST_SLOPE + 2)


@routine
def clear(buffer: Any, length: int) -> None:
    for n in range(length):
        buffer[n] = 0


@routine
def fill_scan(block: Any, slopes: Any, scans: Any) -> None:
    """The coefficients from low frequencies to high: by *key*, and then in row-major order.

    Frequency k of n on an axis adds slope * k // n to the key. An entry of `scans[0]` is the index
    in the padded buffer << 16 | key << 4 | a bit for each axis on which the frequency is not 0.
    """
    scan, spare, starts = pointer(scans[0]), pointer(scans[1]), pointer(scans[2])
    a, b, c, first, _ = pad(block)
    top, count = 1, 0
    for axis in range(AXES):
        top += slopes[axis] * (block[AXES + axis] > 1)
    clear(starts, top + 1)
    for m in range(block[7]):
        scan[m] = m << 16 | slopes[3] * m // block[7] << 4 | (m > 0) << 3
    for i in range(block[4]):
        for j in range(block[5]):
            for k in range(block[6]):
                key = slopes[0] * i // block[4] + slopes[1] * j // block[5]
                key += slopes[2] * k // block[6]
                row = first + i * a + j * b + k * c << 16 | key << 4
                row |= (i > 0) | (j > 0) << 1 | (k > 0) << 2
                for m in range(block[7]):
                    spare[count + m] = entry = row + scan[m]
                    starts[(entry >> 4 & 0xFFF) + 1] += 1
                count += block[7]
    for key in range(top):
        starts[key + 1] += starts[key]
    for n in range(count):
        key = spare[n] >> 4 & 0xFFF
        scan[starts[key]] = spare[n]
        starts[key] += 1


@routine
def exchange(chunk: Any, block: Any, padded: Any, inward: bool) -> None:
    """Copy a block of a chunk's channel into the padded buffer, or back."""
    a, b, c, first, _ = pad(block)
    for i in range(block[4]):
        for j in range(block[5]):
            for k in range(block[6]):
                row = pointer(chunk[block[0] + i, block[1] + j, block[2] + k])
                at = first + i * a + j * b + k * c
                if inward:
                    for m in range(block[7]):
                        padded[at + m] = row[block[3] + m]
                else:
                    for m in range(block[7]):
                        row[block[3] + m] = padded[at + m]


@routine
def same_shape(blocks: Any, first: int, second: int) -> bool:
    same = first >= 0
    for axis in range(AXES, 2 * AXES):
        same &= blocks[first, axis] == blocks[second, axis]
    return same


@entry_point
def least_in_boxes(cells: Any, boxes: Any, out: Any) -> None:
    """Of `cells` (channels, *axes), into (boxes, channels). A box is starts, then stops."""
    for index in range(len(boxes)):
        box = boxes[index]
        for channel in range(len(cells)):
            least = np.inf
            for i in range(box[0], box[4]):
                for j in range(box[1], box[5]):
                    for k in range(box[2], box[6]):
                        for m in range(box[3], box[7]):
                            least = min(least, cells[channel, i, j, k, m])
            out[index, channel] = least
