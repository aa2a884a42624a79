"""A numbered collection of photos, from folders and from WebDataset shards.

Shards are indexed once and then read by offset, not streamed. Any photo can so be fetched by its
number, which is what lets a run resume exactly and split its batches between processes.
"""

import hashlib
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from undula import signals
from undula.errors import UndulaError, reading
from undula.signals.registry import PICTURE_SUFFIXES
from undula.waves.pixels import check_image, to_bytes, to_rgb

CACHE_BYTES = 1 << 30
"""Each process keeps this much of decoded photos, so that a small set is decoded only once."""


class _Entry(NamedTuple):
    file: Path
    name: str
    """Its path below the folder that was given, or inside its shard."""
    size: int
    offset: int | None = None
    """Where its bytes begin, if `file` is a shard."""


class Photos:
    """The images at `sources`: files, shards, and folders of either, searched to any depth."""

    def __init__(self, sources: Sequence[Path], cache_bytes: int = CACHE_BYTES) -> None:
        self._entries = [entry for source in sources for entry in _find(source)]
        self._cache: dict[int, np.ndarray] = {}
        self._room = cache_bytes
        self.skipped: dict[int, str] = {}
        """The photos found unreadable so far, each with the reason."""
        if not self._entries:
            raise UndulaError(
                f"No images were found in {', '.join(map(str, sources))}; "
                "give a folder of images or of uncompressed .tar shards."
            )

    def __len__(self) -> int:
        return len(self._entries)

    def fingerprint(self) -> str:
        """A hash of the names and sizes, which stays the same when the data is moved."""
        listing = repr([(entry.name, entry.size) for entry in self._entries])
        return hashlib.sha256(listing.encode()).hexdigest()

    def get(self, index: int) -> np.ndarray | None:
        """A photo as 8-bit RGB (height, width, 3), or None if it cannot be read."""
        if index in self._cache or index in self.skipped:
            return self._cache.get(index)
        try:
            photo = _decode(self._entries[index])
        except UndulaError as error:
            self.skipped[index] = str(error)
            return None
        if photo.nbytes <= self._room:
            self._cache[index] = photo
            self._room -= photo.nbytes
        return photo


def read_photo(path: Path) -> np.ndarray:
    """Any picture as 8-bit RGB (height, width, 3). Opacity and colour profile are ignored."""
    signal = signals.read(path)
    samples, description = signal.samples, signal.description
    if description.metadata.get("cmyk"):
        rgb = replace(description, channels=3, alpha=False)
        check_image(rgb, str(path))
        inks = to_rgb(samples, rgb)
        black = to_rgb(samples[..., 3:], replace(rgb, channels=1))
        return np.ascontiguousarray(to_bytes((1 - inks) * (1 - black)))
    check_image(description, str(path))
    if (description.dtype, description.channels) == ("uint8", 3):
        return samples
    return np.ascontiguousarray(to_bytes(to_rgb(samples, description)))


def _is_image(name: PurePosixPath | Path) -> bool:
    return name.suffix.lower() in PICTURE_SUFFIXES and not name.name.startswith(".")


def _find(source: Path) -> Iterator[_Entry]:
    if not source.exists():
        raise UndulaError(f"{source} does not exist; check the path.")
    root, files = (source, _walk(source)) if source.is_dir() else (source.parent, iter([source]))
    for file in files:
        if file.suffix.lower() == ".tar":
            with reading(file, "an uncompressed tar file"), tarfile.open(file, "r:") as archive:
                for member in archive:
                    if member.isfile() and _is_image(PurePosixPath(member.name)):
                        yield _Entry(file, member.name, member.size, member.offset_data)
        elif _is_image(file):
            size = file.stat().st_size if file.exists() else 0  # A link may lead nowhere.
            yield _Entry(file, file.relative_to(root).as_posix(), size)


def _walk(folder: Path) -> Iterator[Path]:
    """Files in name order. Hidden folders are left out, and so are trained models' pictures."""
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            yield path
        elif not (path / "checkpoint.safetensors").exists():
            yield from _walk(path)


def _decode(entry: _Entry) -> np.ndarray:
    if entry.offset is None:
        return read_photo(entry.file)
    with tempfile.TemporaryDirectory() as folder, entry.file.open("rb") as shard:
        copy = Path(folder, "image" + PurePosixPath(entry.name).suffix)
        shard.seek(entry.offset)
        copy.write_bytes(shard.read(entry.size))
        try:
            return read_photo(copy)
        except UndulaError as error:
            place = f"{entry.name} in {entry.file}"
            raise UndulaError(str(error).replace(str(copy), place)) from error
