"""Entropy coding of whole numbers that come in groups, each group with a spread of its own.

A group's *class* says how large its numbers are. All groups of a class share one of zlib's Huffman
codes. The low bits of large numbers are noise and are stored as they are, so the classes from
TABLES on use the codes of the last two below. Decoding takes integer arithmetic alone.
"""

import io
import zlib

import numpy as np

LARGEST = 2**50
TABLES, LAST_CLASS = 13, 110
_UNIT_CLASS = 8
"""Of a group whose mean magnitude is 1. Each class is half an octave, and 0 is for all zeros."""
_SPARSE = 7
"""Up to this class, four numbers share a symbol, as a Huffman code takes a bit a symbol or more."""
_PLACES = np.array([0, 2, 4, 6], np.uint8)
_ESCAPE = 255
_STRATEGIES = zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE


def encode(numbers: np.ndarray, lengths: np.ndarray) -> bytes:
    """int64 numbers, in groups of these lengths."""
    classes = _classes(numbers, lengths)
    tables, shifts = _codes(classes, lengths)
    folded = (numbers << 1) ^ (numbers >> 63)  # 0, -1, 1, -2, ... become 0, 1, 2, 3, ...
    highs = folded >> shifts
    symbols = np.minimum(highs, _ESCAPE).astype(np.uint8)
    streams = [
        classes.astype(np.uint8),
    ]
    for table in _used(tables):
        own = symbols[tables == table]
        streams += [_in_fours(own), own[own >= 3]] if table <= _SPARSE else [own]
    lows = [(folded[shifts > bit] >> bit & 1).astype(np.uint8) for bit in range(shifts.max())]
    escapes = highs[symbols == _ESCAPE].astype("<i8").view(np.uint8)
    coded = b"".join(_deflate(stream.tobytes()) for stream in (*streams, escapes) if len(stream))
    return coded + np.packbits(np.concatenate([np.empty(0, np.uint8), *lows])).tobytes()


def decode(data: bytes, lengths: np.ndarray) -> np.ndarray:
    """The inverse of `encode`. Raises ValueError or zlib.error on anything else."""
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


def estimate_bits(numbers: np.ndarray, lengths: np.ndarray) -> float:
    """About what `encode` needs: the entropy of a two-sided geometric law for each group."""
    means = _mean_magnitudes(numbers, lengths) + 1e-9
    # The law with mean m has the ratio exp(-asinh(1 / m)).
    decay = np.arcsinh(1 / means)
    return float(lengths @ (means * decay - np.log(np.tanh(decay / 2)))) / np.log(2)


def _mean_magnitudes(numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    groups = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(groups, np.abs(numbers), len(lengths)) / np.maximum(lengths, 1)


def _classes(numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    means = _mean_magnitudes(numbers, lengths)
    classes = np.rint(2 * np.log2(np.maximum(means, 1e-9))).astype(np.int64) + _UNIT_CLASS
    return classes.clip(1) * (means > 0)


def _codes(classes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's table, and how many of its low bits are stored raw."""
    shifts = np.maximum((classes - TABLES + 2) // 2, 0)
    return np.repeat(classes - 2 * shifts, lengths), np.repeat(shifts, lengths)


def _used(tables: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(tables)[1:]) + 1


def _in_fours(symbols: np.ndarray) -> np.ndarray:
    """Two bits of a byte for each symbol, where 3 stands for 3 or more."""
    digits = np.pad(np.minimum(symbols, 3), (0, -len(symbols) % 4))
    return (digits.reshape(-1, 4) << _PLACES).sum(1, np.uint8)


def _deflate(symbols: bytes) -> bytes:
    coders = (zlib.compressobj(9, wbits=-15, memLevel=9, strategy=s) for s in _STRATEGIES)
    return min((coder.compress(symbols) + coder.flush() for coder in coders), key=len)


def _inflate(source: io.BytesIO, count: int) -> np.ndarray:
    decoder = zlib.decompressobj(-15)
    symbols = decoder.decompress(source.read(), count + 1)
    if len(symbols) != count or not decoder.eof:
        raise ValueError("its coded numbers have the wrong length")
    source.seek(-len(decoder.unused_data), io.SEEK_CUR)
    return np.frombuffer(symbols, np.uint8)
