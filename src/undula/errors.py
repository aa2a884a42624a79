"""The one exception for mistakes that a user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UndulaError(ValueError):
    """Bad input or a senseless option. The message is one sentence: the cause and the remedy."""


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a decoder raises on `path` into an `UndulaError` that names the file.

    `what` completes "cannot be read as ...", such as "an image".
    """
    if not path.exists():
        raise UndulaError(f"{path} does not exist; check the path.")
    if path.is_dir():
        raise UndulaError(f"{path} is a folder; give a file.")
    if path.stat().st_size == 0:
        raise UndulaError(f"{path} is empty; save or copy it again.")
    with explaining(f"{path} cannot be read as {what}", "check that it is whole and undamaged"):
        try:
            yield
        except PermissionError as error:
            raise UndulaError(f"{path} may not be read; check its permissions.") from error


@contextmanager
def explaining(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UndulaError:
        raise
    except Exception as error:  # Libraries share no base class for what they refuse.
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise UndulaError(f"{problem} ({cause}); {remedy}.") from error
