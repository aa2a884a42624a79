"""The `.und` container: a JSON header and named arrays under one checksum.

It knows nothing of what it holds; `kind` names that. The layout is in docs/format.md.
"""

import io
import json
import lzma
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from undula.errors import UndulaError, reading
from undula.files import replacing

MAGIC = b"\x89UND"
VERSION = 2
MAX_HEADER_BYTES = 64 << 20
MAX_ARRAY_BYTES = 1 << 33

_PREFIX = struct.Struct("<4sHIQ")  # magic, version, header bytes, array bytes
_CHECKSUM = struct.Struct("<I")
_LZMA: dict[str, Any] = {
    "format": lzma.FORMAT_RAW,
    "filters": [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 1 << 23, "pb": 0}],
}
_PHRASES = (
    b'"encoding":{"refine_steps":"model_hash":"signal":"waves""initial_conditions""labels"'
    b'"modules""siren""sound""rate":"intercept":"slope":"high":"low":"placement""alpha runs"'
    b'"nifti":{"cal_max":0.0,"cal_min":0.0,"datatype":"dim_info":0,"intent_code":0,"intent_p1":0.0,'
    b'"qform":[["qform_code":1,"sform":[[]],"sform_code":1,"slice_code":0,"slice_duration":0.0,'
    b'"slice_end":0,"slice_start":0,"toffset":0.0,"version":1,"xyzt_units":},"spacing":["unit":"mm"'
    b'"interrupted":true,"max_error":"reached":false,"ssim":0."reached":null,"ssim":0."counts":"int8"'
    b'"volume""array""float32""float64""int16""bool""iou":0.99"corrected""inner":"tiled",'
    b'["corrections","|u1",["correction steps","<f8",["weights","<f4",["constants","<f4",['
    b'{"arrays":[["offset","<f8",[3]],["scale","<f8",[3]],["tile networks","|u1",['
    b']],["packed weights","|u1",[]]],"header":{"description":{"alpha":false,"channel_axis":null,'
    b'"channels":1,"dtype":"uint8","kind":"image","levels":null,"metadata":{},"shape":['
    b'],"time_axes":[]},"networks":[[[0,0],[]],[[]]],"report":{"epochs":,"filled":0,'
    b'"fingerprint":"","interrupted":false,"max_error":,"model":"fkan","options":{"size":"time":'
    b'"params":},"preset":"tiled","psnr":,"reached":true,"ssim":0.9},"tiling":{"counts":['
    b'],"overlaps":[1.0,1.0]}},"kind":"tiled"}'
)
"""zlib's preset dictionary for the header. It is part of the format, and must never change."""


@dataclass(frozen=True)
class Container:
    kind: str
    """Registered name of what is stored, such as "tiled"."""
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int = VERSION
    """Of the format, as the file states it."""


def write_container(path: Path, container: Container) -> None:
    """Write atomically."""
    data = to_bytes(container, path)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def to_bytes(container: Container, name: object = "The field") -> bytes:
    """Equal containers give equal bytes."""
    table, parts = [], []
    for key, array in container.arrays.items():
        if array.dtype.kind in "fc" and not np.isfinite(array).all():
            raise UndulaError(f"{name} was not saved, as its {key} are not all finite; fit again.")
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        entry: list[Any] = [key, array.dtype.str, array.shape]
        data = array.tobytes()
        # Weights are noise to LZMA, which would take long to find that out.
        if "weights" not in key and len(small := lzma.compress(data, **_LZMA)) + 4 < len(data):
            entry, data = [*entry, len(small)], small
        table.append(entry)
        parts.append(data)
    document = {"kind": container.kind, "header": container.header, "arrays": table}
    text = json.dumps(document, separators=(",", ":"), sort_keys=True, allow_nan=False).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise UndulaError(
            f"{name} was not saved, as its metadata exceeds {MAX_HEADER_BYTES >> 20} MiB; "
            "strip it from the source."
        )
    coder = zlib.compressobj(9, zdict=_PHRASES)
    header, payload = coder.compress(text) + coder.flush(), b"".join(parts)
    body = _PREFIX.pack(MAGIC, container.version, len(header), len(payload)) + header + payload
    return body + _CHECKSUM.pack(zlib.crc32(body))


def read_container(path: Path) -> Container:
    """Read and verify."""
    with reading(path, "a .und file"), path.open("rb") as file:
        container = read_next(file, path)
        if file.read(1):
            raise UndulaError(f"{path} is damaged (it goes on past its end); copy it again.")
        return container


def read_next(file: BinaryIO, name: object) -> Container:
    """The container that starts where `file` stands."""
    prefix = file.read(_PREFIX.size)
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise UndulaError(f"{name} is not a .und file; make one with `undula fit`.")
    if len(prefix) < _PREFIX.size:
        raise UndulaError(f"{name} is cut off; copy it again.")
    _, version, header_bytes, array_bytes = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise UndulaError(
            f"{name} has format version {version} and this release reads up to {VERSION}; "
            "upgrade Undula."
        )
    start = file.tell()
    if file.seek(0, io.SEEK_END) - start < header_bytes + array_bytes + _CHECKSUM.size:
        raise UndulaError(f"{name} is cut off; copy it again.")
    file.seek(start)
    header, payload = file.read(header_bytes), file.read(array_bytes)
    checksum = zlib.crc32(payload, zlib.crc32(prefix + header))
    if file.read(_CHECKSUM.size) != _CHECKSUM.pack(checksum):
        raise UndulaError(f"{name} is damaged (its checksum does not match); copy it again.")
    document = json.loads(zlib.decompressobj(zdict=_PHRASES).decompress(header, MAX_HEADER_BYTES))
    arrays = _split(memoryview(payload), document["arrays"])
    return Container(str(document["kind"]), dict(document["header"]), arrays, version)


def _split(payload: memoryview, table: list[list[Any]]) -> dict[str, np.ndarray]:
    arrays, offset, claimed = {}, 0, 0
    for name, code, shape, *compressed in table:
        dtype = np.dtype(code)
        if dtype.kind not in "biufc" or min([0, *shape, *compressed]) < 0:
            raise ValueError(f"its {name} are not an array of numbers")
        size = math.prod(shape) * dtype.itemsize
        if (claimed := claimed + size) > MAX_ARRAY_BYTES:
            raise ValueError(f"its arrays claim more than {MAX_ARRAY_BYTES >> 30} GiB")
        data: Any = payload[offset : (offset := offset + (*compressed, size)[0])]
        if compressed:
            data = lzma.LZMADecompressor(**_LZMA).decompress(data, size)
        array = np.frombuffer(data, dtype).reshape(shape)
        if dtype.kind in "fc" and not np.isfinite(array).all():
            raise ValueError(f"its {name} are not all finite")
        arrays[name] = array.astype(dtype.newbyteorder("="))
    return arrays
