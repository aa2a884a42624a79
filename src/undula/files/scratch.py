"""Private folders for unfinished outputs, which last only as long as the process that holds them.

An unnamed file would vanish by itself, but several encoders need a real name with an extension.
"""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_LOCK = ".lock"
_CLEAN_UP = ("/bin/sh", "-c", 'read -r _; rm -rf -- "$0"')
"""Its input ends when this process does, so it removes the folder even after SIGKILL."""


class Taken(Exception):
    """A living process or thread holds the folder."""


@contextmanager
def holding(output: Path, purpose: str) -> Iterator[Path]:
    """A hidden folder beside `output`. One that a power cut left behind is swept away."""
    digest = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:12]
    folder = output.with_name(f".undula-{digest}.{purpose}")
    while (lock := _acquire(folder)) is None:
        pass
    with ExitStack() as stack:
        with suppress(OSError, ValueError):  # Without a shell, the next write sweeps up.
            # It shares the lock, so nobody takes the folder while it is being removed.
            watcher = subprocess.Popen(
                [*_CLEAN_UP, folder], stdin=subprocess.PIPE, pass_fds=[lock], start_new_session=True
            )
            stack.enter_context(watcher)
            stack.callback(watcher.kill)
        stack.callback(_release, folder, lock)
        yield folder


def _acquire(folder: Path) -> int | None:
    """The lock of a folder that this call made, or None if it is worth trying again."""
    try:
        folder.mkdir(0o700)
        made = True
    except FileExistsError:
        made = False
    try:
        if not (made or _is_ours(folder)):
            raise Taken(folder)
        lock = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
    except FileNotFoundError:
        return None
    except OSError:
        if made:
            folder.rmdir()
        raise
    with ExitStack() as stack, suppress(FileNotFoundError):
        stack.callback(os.close, lock)
        _lock(lock, folder, made)
        if not os.path.samestat(os.fstat(lock), (folder / _LOCK).stat()):
            return None
        stack.pop_all()
        if made:
            return lock
        _release(folder, lock)
        if folder.exists():
            raise Taken(folder)
    return None


def _is_ours(folder: Path) -> bool:
    """Another user could turn theirs into a link to any folder, so it is never swept."""
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and (sys.platform == "win32" or found.st_uid == os.getuid())


def _lock(descriptor: int, folder: Path, made: bool) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some network file systems have no locks. There, a folder belongs to whoever made it.
        if not made or isinstance(error, BlockingIOError | PermissionError):
            raise Taken(folder) from error


def _release(folder: Path, lock: int) -> None:
    """The lock goes last, so a folder that has none is empty."""
    for file in folder.iterdir() if folder.exists() else ():
        if file.is_dir():
            shutil.rmtree(file, ignore_errors=True)
        elif file.name != _LOCK:
            with suppress(OSError):
                file.unlink()
    with suppress(OSError):
        (folder / _LOCK).unlink()
    os.close(lock)
    with suppress(OSError):
        if sys.platform == "win32":  # It removes no open file.
            (folder / _LOCK).unlink(missing_ok=True)
        folder.rmdir()
