"""Writing outputs so that nothing is lost: checked before the work, replaced in one step."""

import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from undula.errors import UndulaError
from undula.files.scratch import Taken, holding


@dataclass
class Claim:
    replace: bool
    """Whether the result may take the place of a file. If not, `replacing` raises `SetAside`."""


class SetAside(UndulaError):
    """A file was in the result's way, so the result is at `path`."""

    def __init__(self, output: Path, path: Path) -> None:
        super().__init__(
            f"{output} appeared meanwhile and was kept, so the result is in {path}; "
            "rename the one that you want."
        )
        self.path = path


_claims: dict[Path, Claim] = {}


def check_output(
    path: Path, *, inputs: Iterable[Path] = (), force: bool = False, folder: bool = False
) -> None:
    """Refuse an output that is an input, cannot be written, or exists without `force`.

    With `folder`, the output is a folder, which is replaced whole.
    """
    if path.is_dir() and not folder:
        raise UndulaError(f"{path} is a folder; give a file name for the output.")
    parent = (_target(path) if path.is_symlink() else path).parent
    if not parent.is_dir():
        raise UndulaError(f"The folder {parent} does not exist; create it first.")
    if not os.access(parent, os.W_OK):
        raise UndulaError(f"The folder {parent} is read-only; choose another with -o.")
    if not path.exists():
        return
    for source in filter(Path.exists, inputs):
        if any(map(path.samefile, [source, *source.resolve().parents])):
            verb = "is" if path.samefile(source) else "holds"
            raise UndulaError(
                f"{path} {verb} an input and is never replaced; choose another output."
            )
    if not force:
        raise UndulaError(f"{path} already exists; pass --force to replace it.")


@contextmanager
def claiming(
    path: Path, *, inputs: Iterable[Path] = (), force: bool = False, folder: bool = False
) -> Iterator[Claim]:
    """Check an output before the work, and refuse it to other commands until the block ends."""
    with ExitStack() as stack:
        try:
            with writing(path):
                check_output(path, inputs=inputs, force=force, folder=folder)
                stack.enter_context(holding(target := _target(path), "lock"))
        except Taken as taken:
            raise UndulaError(
                f"Another command is writing {path} (it holds {taken}); "
                "wait for it, or choose another output."
            ) from None
        _claims[target] = Claim(force)
        stack.callback(_claims.pop, target)
        yield _claims[target]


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


def reserve(file: IO[bytes], size: int) -> None:
    """Fill a file that is to be mapped. A full disk is an error here, but a crash to the map."""
    file.writelines(bytes(min(size - at, 1 << 24)) for at in range(0, size, 1 << 24))
    file.flush()


@contextmanager
def replacing(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block ends well.

    It has the name of `path`, so that writers can pick the format from it, in a private folder.
    With `folder`, it is an empty folder.
    """
    with writing(path), _scratch(path) as scratch:
        if folder:
            scratch.mkdir()
        yield scratch
        _seal(scratch, path)
        _publish(scratch, path)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write files that only make sense together. Old and new ones are never side by side.

    All are on disk before any moves, and an error while they move brings the old ones back.
    """
    with ExitStack() as stack:
        staged = {}
        for path, data in contents.items():
            with writing(path):
                scratch = stack.enter_context(_scratch(path))
                scratch.write_bytes(data)
                if not (path.is_file() and path.read_bytes() == data):
                    _seal(scratch, path)
                    staged[path] = scratch
        with ExitStack() as undo:
            for path, scratch in staged.items():
                if len(staged) > 1 and path.is_file() and _may_replace(path):
                    with writing(path):
                        old = _target(path).replace(scratch.with_name(".old"))
                    undo.callback(old.replace, _target(path))
            for path, scratch in staged.items():
                new = not path.exists()
                with writing(path):
                    _publish(scratch, path)
                if new:
                    undo.callback(_target(path).unlink)
            undo.pop_all()


def _is_device(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _target(path: Path) -> Path:
    """Where links lead. A device or a pipe has no folder of its own to work in."""
    if _is_device(path):
        return path.absolute()
    return Path(os.path.realpath(path))


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        for number in itertools.count():
            with suppress(Taken):
                folder = stack.enter_context(holding(_target(path), f"part{number}"))
                break
        yield folder / path.name


def _seal(scratch: Path, path: Path) -> None:
    """Flush it to disk, and give it the owner, mode and access list of what it replaces."""
    for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
        with file.open("rb+") as written:
            os.fsync(written.fileno())
    if not (path.is_dir() if scratch.is_dir() else path.is_file()):
        return
    old = path.stat()
    for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(scratch, *owner)
    with suppress(PermissionError):  # As on FAT, which has no modes.
        shutil.copystat(path, scratch)
        os.utime(scratch)
        if scratch.stat().st_gid != old.st_gid:
            scratch.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)


def _may_replace(path: Path) -> bool:
    return _claims.get(_target(path), Claim(True)).replace


def _publish(scratch: Path, path: Path) -> None:
    if not _may_replace(path):
        if _add(scratch, _target(path)):
            return
        suffix = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
        stem = path.name.removesuffix(suffix)
        spares = (path.with_name(f"{stem}.{n}{suffix}") for n in itertools.count(2))
        raise SetAside(path, next(spare for spare in spares if _add(scratch, spare)))
    if scratch.is_dir() and path.exists():
        _swap(scratch, _target(path))
    elif _is_device(path):
        with scratch.open("rb") as source, path.open("wb") as device:
            shutil.copyfileobj(source, device)
    else:
        scratch.replace(_target(path))


def _swap(scratch: Path, target: Path) -> None:
    """A folder cannot be replaced in one step. Between the two, the old one is out of the scratch
    folder, so that a kill does not sweep both away."""
    aside = Path(tempfile.mkdtemp(prefix=f"{target.name[:48]}.old-", dir=target.parent))
    old = aside / target.name
    try:
        target.rename(old)
        scratch.rename(target)
    finally:
        if not target.exists():
            old.rename(target)
        shutil.rmtree(aside, ignore_errors=True)


def _add(scratch: Path, path: Path) -> bool:
    """Give it the name `path` if that is free, which a hard link tests and does in one step."""
    try:
        path.hardlink_to(scratch)
    except OSError:
        if os.path.lexists(path):
            return False
        shutil.move(scratch, path)
    return True
