"""The `.und` container: a JSON header and named arrays under one checksum.

It knows nothing of what it holds; `kind` names that. The layout is in docs/format.md.
"""

import io
import json
import lzma
import math
import struct
import zlib
from collections import UserDict
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from undula.errors import UndulaError, reading
from undula.files import replacing

MAGIC = b"\x89UND"
VERSION = 2
MAX_HEADER_BYTES = 64 << 20
MAX_ARRAY_BYTES = 1 << 33
FREE_VALUES, VALUES_PER_BYTE = 1 << 19, 4
"""The JSON values that a header may hold, by its stored size. Each takes some 100 bytes to read."""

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
_MORE_PHRASES = (
    b'"coded latent""changed weights""samples":{"axes":[],"planes":"kind":"sum""kept skips","|u1",['
    b'],["kept lengths","<u2",["kept kinds","|u1",["kept values","|u1",["weights lengths","<u4",['
    b']],["coded weights","|u1",[]],["coded corrections","|u1",[]],["corrections lengths","<u4",['
    b'"corrections":"sharp":false,"slopes":["options":{"max_error":"options":{"psnr":"series":false'
    b']],["basis","<f4",[2,1]],["coded terms","|u1",[]],["terms lengths","<u4",[]],["limits","<f8",'
    b'[1]]],"header":{"description":{"alpha":false,"channel_axis":2,"channels":3,"dtype":"float32",'
    b'"kind":"array","levels":null,"metadata":{},"shape":[],"time_axes":[]},"parameters":'
    b',"report":{"epochs":0.0,"filled":0,"fingerprint":","model":"fkan","options":{},"preset":"'
    b'},"series":{"chunks":[1,1],"lengths":[64,64],"orders":[1,1],"sharp":true,"slopes":[128,128],'
    b'"terms":,"windows":[0,0]}},"kind":"series"}'
)
"""zlib's preset dictionary for the header is _PHRASES, followed from version 2 by these. Both are
part of the format, and must never change."""


@dataclass(frozen=True)
class Container:
    kind: str
    """Registered name of what is stored, such as "tiled"."""
    header: dict[str, Any]
    arrays: MutableMapping[str, np.ndarray]
    version: int = VERSION
    """Of the format, as the file states it."""
    stored_bytes: Mapping[str, int] = field(default_factory=dict)
    """What each array took in the file that it was read from."""

    def outline(self, name: str) -> Any:
        """An array's `shape` and `nbytes`, found without expanding it."""
        return (self.arrays.data if isinstance(self.arrays, _Arrays) else self.arrays)[name]


class _Stored(NamedTuple):
    data: memoryview
    dtype: np.dtype
    shape: list[int]
    nbytes: int
    compressed: bool


class _Arrays(UserDict[str, Any]):
    """A file's arrays, each expanded and checked when it is first used."""

    def __init__(self, name: object) -> None:
        super().__init__()
        self.name = name

    def __getitem__(self, key: str) -> np.ndarray:
        if isinstance(stored := self.data[key], _Stored):
            try:
                self.data[key] = _expand(stored)
            except (ValueError, lzma.LZMAError) as error:
                raise UndulaError(
                    f"{self.name} is damaged (in its {key}: {error}); copy it again."
                ) from error
        return self.data[key]

    def __or__(self, other: Any) -> Any:
        return {**self, **other}

    def __ror__(self, other: Any) -> Any:
        return {**other, **self}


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
        small = _compress(data) if len(data) > 64 and _may_shrink(key) else data
        if len(small) + 4 < len(data):
            entry, data = [*entry, len(small)], small
        table.append(entry)
        parts.append(data)
    document = {"kind": container.kind, "header": container.header, "arrays": table}
    text = json.dumps(document, separators=(",", ":"), sort_keys=True, allow_nan=False).encode()
    coder = zlib.compressobj(9, zdict=_dictionary(container.version))
    header, payload = coder.compress(text) + coder.flush(), b"".join(parts)
    if len(text) > MAX_HEADER_BYTES or _is_inflated(text, header):
        raise UndulaError(f"{name} was not saved, as it has too much metadata; strip the source's.")
    body = _PREFIX.pack(MAGIC, container.version, len(header), len(payload)) + header + payload
    return body + _CHECKSUM.pack(zlib.crc32(body))


def _dictionary(version: int) -> bytes:
    return _PHRASES + _MORE_PHRASES * (version > 1)


def _compress(data: bytes) -> bytes:
    """Seeking the longest matches saves a tenth on labels and gaps, but takes thrice the time."""
    effort = {"nice_len": 273} if len(data) <= 1 << 22 else {}
    return lzma.compress(data, lzma.FORMAT_RAW, filters=[_LZMA["filters"][0] | effort])


def _may_shrink(name: str) -> bool:
    """Weights and coded numbers are noise to LZMA. Their stored size bounds what they may claim."""
    return "weights" not in name and not name.startswith("coded ")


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
    text = zlib.decompressobj(zdict=_dictionary(version)).decompress(header, MAX_HEADER_BYTES)
    if _is_inflated(text, header):
        raise UndulaError(f"{name} is damaged (its header claims too many entries); copy it again.")
    document = json.loads(text)
    arrays = _split(memoryview(payload), document["arrays"], name)
    sizes = {key: len(stored.data) for key, stored in arrays.data.items()}
    return Container(str(document["kind"]), dict(document["header"]), arrays, version, sizes)


def _is_inflated(text: bytes, stored: bytes) -> bool:
    return sum(map(text.count, b",[{")) > FREE_VALUES + VALUES_PER_BYTE * len(stored)


def _split(payload: memoryview, table: list[list[Any]], file: object) -> _Arrays:
    arrays, offset, claimed = _Arrays(file), 0, 0
    for name, code, shape, *compressed in table:
        dtype, counts = np.dtype(code), [*shape, *compressed]
        if dtype.kind not in "biufc" or not all(type(n) is int and n >= 0 for n in counts):
            raise ValueError(f"its {name} are not an array of numbers")
        if compressed and not _may_shrink(name):
            raise ValueError(f"its {name} are compressed twice")
        size = math.prod(shape) * dtype.itemsize
        if (claimed := claimed + size) > MAX_ARRAY_BYTES:
            raise ValueError(f"its arrays claim more than {MAX_ARRAY_BYTES >> 30} GiB")
        data = payload[offset : (offset := offset + (*compressed, size)[0])]
        if offset > len(payload):
            raise ValueError(f"its {name} are cut off")
        arrays[name] = _Stored(data, dtype, shape, size, bool(compressed))
    return arrays


def _expand(stored: _Stored) -> np.ndarray:
    data = bytearray(b"" if stored.compressed else stored.data)
    if stored.compressed:  # In pieces, so that it is never in memory twice.
        decoder, source = lzma.LZMADecompressor(**_LZMA), stored.data
        while not decoder.eof and (room := min(stored.nbytes - len(data), 1 << 22)):
            if not (piece := decoder.decompress(source, room)):
                break
            data += piece
            source = source[:0]
    array = np.frombuffer(data, stored.dtype).reshape(stored.shape)
    if stored.dtype.kind in "fc" and not np.isfinite(array).all():
        raise ValueError("not all are finite")
    return array.astype(stored.dtype.newbyteorder("="), copy=False)
