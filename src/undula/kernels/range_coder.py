"""A binary range coder in integer arithmetic. One call codes a bit in either direction.

The encoder passes the bit and gets it back; the decoder passes anything and gets the stored one.
So whatever is built on it is written once, and the two directions cannot drift apart.
"""

from typing import Any

import numpy as np

from undula.kernels.simd import inlined, routine

CERTAIN = 1 << 16
"""Probabilities are of a 1, in parts of this."""
LOW, SPAN, AT, END, DECODING, DIGITS = range(6)
"""The entries of a stream: an int64 array, which goes on with one digit for each byte."""
_NARROW = 1 << 32
_SLOWEST = 60


def writer(count: int) -> np.ndarray:
    """With room for so many numbers."""
    stream = np.empty(DIGITS + 8 * count + 1024, np.int64)
    stream[:DIGITS] = 0, _NARROW << 8, DIGITS, len(stream), False
    return stream


def reader(data: bytes) -> np.ndarray:
    """Past the end of the data, it reads zeros."""
    stream = np.empty(DIGITS + len(data), np.int64)
    first = int.from_bytes(data[:5].ljust(5, b"\0"))
    stream[:DIGITS] = first, _NARROW << 8, DIGITS + 5, len(stream), True
    stream[DIGITS:] = np.frombuffer(data, np.uint8)
    return stream


def written(stream: np.ndarray) -> bytes:
    """The bytes of a writer: those of a number in its last interval that ends in many zeros."""
    low, _, at, end = stream[:DECODING].tolist()
    if at >= end:
        raise OverflowError("The coded numbers outgrew their buffer.")
    digits = np.append(stream[DIGITS:at], -(-low // _NARROW))
    own, carried = (
        int.from_bytes(part.astype(np.uint8).tobytes()) for part in (digits, digits >> 8)
    )
    return (own + (carried << 8)).to_bytes(len(digits)).rstrip(b"\0")


@inlined
def code_bit(stream: Any, probability: int, bit: bool) -> bool:
    low, span = stream[LOW], stream[SPAN]
    cut = (span >> 16) * probability
    if stream[DECODING]:
        bit = low < cut
        low -= 0 if bit else cut
    else:
        low += 0 if bit else cut
    span = cut if bit else span - cut
    while span < _NARROW:
        at = stream[AT]
        if stream[DECODING]:
            low = low << 8 | (stream[at] if at < stream[END] else 0)
        else:
            stream[min(at, stream[END] - 1)] = low >> 32  # It may hold a carry for the one before.
            low = (low & _NARROW - 1) << 8
        stream[AT], span = at + 1, span << 8
    stream[LOW], stream[SPAN] = low, span
    return bit


@inlined
def code_raw(stream: Any, count: int, value: int) -> int:
    """The lowest `count` bits, highest first, each as likely as not."""
    found = 0
    for place in range(count - 1, -1, -1):
        found |= code_bit(stream, np.int64(CERTAIN // 2), value >> place & 1 != 0) << place
    return found


@routine
def code_counted(stream: Any, counts: Any, context: int, bit: bool) -> bool:
    """With the probability that the context's earlier bits suggest. `counts` start as zeros."""
    zeros, ones = counts[2 * context], counts[2 * context + 1]
    probability = (CERTAIN - 2) * (4 * ones + 1) // (4 * (zeros + ones) + 2) + 1
    bit = code_bit(stream, probability, bit)
    zeros, ones = zeros + (not bit), ones + bit
    halve = min(zeros, ones) > _SLOWEST
    counts[2 * context], counts[2 * context + 1] = zeros >> halve, ones >> halve
    return bit
