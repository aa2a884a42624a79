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
    try:
        yield
    except UndulaError:
        raise
    except PermissionError as error:
        raise UndulaError(f"{path} may not be read; check its permissions.") from error
    except Exception as error:  # Decoders share no base class for damaged input.
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise UndulaError(
            f"{path} cannot be read as {what} ({cause}); check that it is whole and undamaged."
        ) from error
