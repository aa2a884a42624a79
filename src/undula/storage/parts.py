"""Strings of coded bytes in a container: end to end in one array, with their lengths in another."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np


def join(name: str, parts: Sequence[bytes]) -> dict[str, np.ndarray]:
    lengths = np.array([len(part) for part in parts[:-1]], np.uint32)
    arrays = {f"coded {name}": np.frombuffer(b"".join(parts), np.uint8)}
    return arrays | {f"{name} lengths": lengths} if len(lengths) else arrays


def split(name: str, arrays: Mapping[str, np.ndarray], count: int) -> list[bytes]:
    data = arrays[f"coded {name}"].tobytes()
    lengths = arrays[f"{name} lengths"] if count > 1 else np.empty(0, np.uint32)
    if (lengths.shape, lengths.dtype) != ((max(count - 1, 0),), np.uint32) or lengths.sum() > len(
        data
    ):
        raise ValueError(f"its {name} do not match their lengths")
    edges = [0, *lengths.cumsum().tolist(), len(data)]
    return [data[start:stop] for start, stop in pairwise(edges)][:count]
