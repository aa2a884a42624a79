"""Decoding the whole numbers of version 1 files, which come in groups, each with its own spread.

A group's *class* says how large its numbers are. All groups of a class share one of zlib's Huffman
codes. The low bits of large numbers are noise and are stored as they are, so the classes from
TABLES on use the codes of the last two below. Decoding takes integer arithmetic alone.
"""

import io
import zlib

import numpy as np

TABLES, LAST_CLASS = 13, 110
"""Each class is half an octave, and 0 is for all zeros."""
_SPARSE = 7
"""Up to this class, four numbers share a symbol, as a Huffman code takes a bit a symbol or more."""
_PLACES = np.array([0, 2, 4, 6], np.uint8)
_ESCAPE = 255


def decode(data: bytes, lengths: np.ndarray) -> np.ndarray:
    """int64 numbers, in groups of these lengths. Raises ValueError or zlib.error if damaged."""
    source = io.BytesIO(data)
    classes = _inflate(source, len(lengths)).astype(np.int64)
    if classes.max() > LAST_CLASS:
        raise ValueError("a group of its numbers has an unknown class")
    tables, shifts = _codes(classes, lengths)
    highs = np.zeros(len(tables), np.int64)
    for table in _used(tables):
        members = np.flatnonzero(tables == table)
        if table <= _SPARSE:
            fours = _inflate(source, -(-len(members) // 4))
            highs[members] = (fours[:, None] >> _PLACES & 3).ravel()[: len(members)]
            members = members[highs[members] == 3]
        if len(members):
            highs[members] = _inflate(source, len(members))
    if len(escaped := np.flatnonzero(highs == _ESCAPE)):
        highs[escaped] = _inflate(source, 8 * len(escaped)).view("<i8")
    folded, lows, at = highs << shifts, np.unpackbits(np.frombuffer(source.read(), np.uint8)), 0
    if len(lows) != -(-shifts.sum() // 8) * 8:
        raise ValueError("its coded numbers have the wrong length")
    for bit in range(shifts.max()):
        members = np.flatnonzero(shifts > bit)
        folded[members] |= lows[at : (at := at + len(members))].astype(np.int64) << bit
    return (folded >> 1) ^ -(folded & 1)


def _codes(classes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's table, and how many of its low bits are stored raw."""
    shifts = np.maximum((classes - TABLES + 2) // 2, 0)
    return np.repeat(classes - 2 * shifts, lengths), np.repeat(shifts, lengths)


def _used(tables: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(tables)[1:]) + 1


def _inflate(source: io.BytesIO, count: int) -> np.ndarray:
    decoder = zlib.decompressobj(-15)
    symbols = decoder.decompress(source.read(), count + 1)
    if len(symbols) != count or not decoder.eof:
        raise ValueError("its coded numbers have the wrong length")
    source.seek(-len(decoder.unused_data), io.SEEK_CUR)
    return np.frombuffer(symbols, np.uint8)
