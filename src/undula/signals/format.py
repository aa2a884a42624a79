"""What a kind of file or folder provides, and the conditions under which its library runs."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from undula.signals.signal import Description, Grid, Signal


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Path, int | None], Signal]
    """Takes the channel axis that the user asked for, which only bare arrays need."""
    write: Callable[[Path, np.ndarray, Description, Grid], None] | None = None
    """None if the format is only read."""
    obstacle: Callable[[Description, Grid], str | None] = lambda description, grid: None
    """Whatever completes "cannot hold ...", or None if the format can hold the samples."""
    keeps: tuple[str, ...] = ()
    """The metadata entries that `write` stores."""
    folder: bool = False
    """Whether the paths are folders. `write` is given an empty one."""


@contextmanager
def logs_of(library: str) -> Iterator[list[logging.LogRecord]]:
    """Collect what a library logs, in place of printing it."""
    records: list[logging.LogRecord] = []

    def collect(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger = logging.getLogger(library)
    logger.addFilter(collect)
    try:
        yield records
    finally:
        logger.removeFilter(collect)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence remarks on harmless oddities. Real damage raises an exception."""
    with (
        warnings.catch_warnings(action="ignore"),
        logs_of("imagecodecs"),
        logs_of("nibabel.global"),
        logs_of("pydicom"),
    ):
        yield


def layout_of(description: Description) -> str:
    """What to call a signal whose axes do not suit a format."""
    names = {"image": "an image", "video": "a video", "volume": "a volume", "sound": "sound"}
    return names.get(description.kind, f"a {len(description.shape)}-D array")
