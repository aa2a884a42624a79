"""Writing outputs so that nothing is lost: checked before the work, replaced in one step."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from undula.errors import UndulaError


def check_output(path: Path, *, inputs: Iterable[Path] = (), force: bool = False) -> None:
    """Refuse an output that is an input, cannot be written, or exists without `force`."""
    if path.is_dir():
        raise UndulaError(f"{path} is a folder; give a file name for the output.")
    if not path.parent.is_dir():
        raise UndulaError(f"The folder {path.parent} does not exist; create it first.")
    if not os.access(path.parent, os.W_OK):
        raise UndulaError(f"The folder {path.parent} is read-only; choose another with -o.")
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise UndulaError(f"{path} is an input and is never replaced; choose another output.")
    if not force:
        raise UndulaError(f"{path} already exists; pass --force to replace it.")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UndulaError(
            f"The folder {folder} cannot be made ({error.strerror}); choose another with -o."
        ) from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UndulaError(
            f"{path} cannot be written ({error.strerror or error}); check the folder and its space."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block ends well.

    The scratch name ends like `path`, so that writers can pick the format from it.
    """
    scratch = path.with_name(f".{secrets.token_hex(4)}-{path.name[-48:]}")
    try:
        with writing(path):
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
