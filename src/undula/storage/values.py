"""Attributes and arrays of any type, kept exactly as JSON and bytes. Nothing is pickled."""

import json
import math
from ast import literal_eval
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr


def to_json(value: Any) -> Any:
    """What JSON lacks becomes an object with one key, which names its type."""
    match value:
        case np.ndarray() | np.generic():
            array = np.asarray(value)
            items = b64encode(array_to_bytes(array)).decode() if not array.dtype.hasobject else None
            entry = [dtype_to_json(array.dtype), array.shape, items or to_json(list(array.flat))]
            return {"array" if isinstance(value, np.ndarray) else "scalar": entry}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case bytes():
            return {"bytes": b64encode(value).decode()}
        case list():
            return [to_json(item) for item in value]
        case tuple():
            return {"tuple": to_json(list(value))}
        case dict():  # As pairs, which keep their order.
            return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
    raise TypeError(f"a {type(value).__name__} is not text, a number, a list or an array")


def from_json(stored: Any) -> Any:
    if isinstance(stored, list):
        return [from_json(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    ((kind, entry),) = stored.items()
    if kind in ("array", "scalar"):
        dtype, shape, items = dtype_from_json(entry[0]), entry[1], entry[2]
        if isinstance(items, str):
            array = array_from_bytes(b64decode(items), dtype, shape)
        else:
            array = _objects(from_json(items)).astype(dtype).reshape(shape)
        return array if kind == "array" else array[()]
    parse: Any = {"float": float, "bytes": b64decode, "tuple": tuple, "dict": dict}[kind]
    return parse(from_json(entry))


def dtype_to_json(dtype: np.dtype) -> str:
    """As the header of an .npy file has it."""
    described = dtype_to_descr(drop_metadata(dtype))
    return described if isinstance(described, str) else repr(described)


def dtype_from_json(stored: str) -> np.dtype:
    return descr_to_dtype(literal_eval(stored)) if stored.startswith("[") else np.dtype(stored)


def array_to_bytes(array: np.ndarray) -> bytes:
    """Every item's first byte, then every second byte, and so on. Objects are a JSON list."""
    if array.dtype.hasobject:
        return json.dumps(to_json(array.ravel().tolist())).encode()
    data = np.frombuffer(array.tobytes(), np.uint8)
    return data.reshape(array.size, array.itemsize).T.tobytes()


def array_from_bytes(data: bytes, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    if dtype.hasobject:
        return _objects(from_json(json.loads(data))).astype(dtype).reshape(shape)
    planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, math.prod(shape))
    return np.frombuffer(bytearray(planes.T.tobytes()), dtype).reshape(shape)


def _objects(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
