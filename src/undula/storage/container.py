"""The `.und` container: a JSON header and named arrays under one checksum.

It knows nothing of what it holds; `kind` names that. The layout is in docs/format.md.
"""

import json
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError, reading
from undula.files import replacing

MAGIC = b"\x89UND"
VERSION = 1
MAX_HEADER_BYTES = 64 << 20

_PREFIX = struct.Struct("<4sHIQ")  # magic, version, header bytes, array bytes
_CHECKSUM = struct.Struct("<I")


@dataclass(frozen=True)
class Container:
    kind: str
    """Registered name of what is stored, such as "tiled"."""
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_container(path: Path, container: Container) -> None:
    """Write atomically. Equal containers give equal bytes."""
    arrays = {
        name: array.astype(array.dtype.newbyteorder("<"), copy=False)
        for name, array in container.arrays.items()
    }
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise UndulaError(f"{path} was not saved, as its {name} are not all finite; fit again.")
    table = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    document = {"kind": container.kind, "header": container.header, "arrays": table}
    text = json.dumps(document, separators=(",", ":"), sort_keys=True, allow_nan=False).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise UndulaError(
            f"{path} was not saved, as its metadata exceeds {MAX_HEADER_BYTES >> 20} MiB; "
            "strip it from the source."
        )
    header = zlib.compress(text, 9)
    payload = b"".join(array.tobytes() for array in arrays.values())
    body = _PREFIX.pack(MAGIC, VERSION, len(header), len(payload)) + header + payload
    with replacing(path) as scratch:
        scratch.write_bytes(body + _CHECKSUM.pack(zlib.crc32(body)))


def read_container(path: Path) -> Container:
    """Read and verify. No array can claim more memory than the file has bytes."""
    with reading(path, "a .und file"), path.open("rb") as file:
        prefix = file.read(_PREFIX.size)
        if not MAGIC.startswith(prefix[: len(MAGIC)]):
            raise UndulaError(f"{path} is not a .und file; make one with `undula fit`.")
        if len(prefix) < _PREFIX.size:
            raise UndulaError(f"{path} is cut off; copy it again.")
        _, version, header_bytes, array_bytes = _PREFIX.unpack(prefix)
        if version > VERSION:
            raise UndulaError(
                f"{path} has format version {version} and this release reads up to {VERSION}; "
                "upgrade Undula."
            )
        if path.stat().st_size < _PREFIX.size + header_bytes + array_bytes + _CHECKSUM.size:
            raise UndulaError(f"{path} is cut off; copy it again.")
        header, payload = file.read(header_bytes), file.read(array_bytes)
        checksum = zlib.crc32(payload, zlib.crc32(prefix + header))
        if file.read(_CHECKSUM.size + 1) != _CHECKSUM.pack(checksum):
            raise UndulaError(f"{path} is damaged (its checksum does not match); copy it again.")
        document = json.loads(zlib.decompressobj().decompress(header, MAX_HEADER_BYTES))
        arrays = _split(payload, document["arrays"])
        return Container(str(document["kind"]), dict(document["header"]), arrays)


def _split(payload: bytes, table: list[tuple[str, str, list[int]]]) -> dict[str, np.ndarray]:
    arrays, offset = {}, 0
    for name, code, shape in table:
        dtype = np.dtype(code)
        if dtype.kind not in "biufc" or min(shape, default=0) < 0:
            raise ValueError(f"its {name} are not an array of numbers")
        array = np.frombuffer(payload, dtype, math.prod(shape), offset).reshape(shape)
        if not np.isfinite(array).all():
            raise ValueError(f"its {name} are not all finite")
        arrays[name] = array.astype(dtype.newbyteorder("="))
        offset += array.nbytes
    return arrays
