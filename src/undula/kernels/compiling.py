"""Compiling a kernel's entry point when it is first needed, once for each machine."""

import hashlib
import logging
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit, typeof
from numba.core import event

_log, _given = logging.getLogger("undula"), set[str]()


class _Notice(event.Listener):
    """Says why a call takes long. Numba raises the event only when its cache has no answer."""

    def __init__(self, what: str, how_often: str) -> None:
        self.text = f"Compiling the {what} kernel for this processor; {how_often}."

    def on_start(self, _: Any) -> None:
        if self.text not in _given:
            _given.add(self.text)
            _log.warning(self.text)

    def on_end(self, _: Any) -> None:
        pass


def compile_kernel(what: str, function: Any, *arguments: Any, **options: Any) -> Any:
    """Compile for these argument types, and keep the result if Numba has a folder for it.

    A shared temporary folder is no stand-in: whoever can write to a cache can run code here.
    """
    kernel, how_often = (
        njit(nogil=True, error_model="numpy", **options)(function),
        "this is done once",
    )
    try:
        kernel.enable_caching()
    except RuntimeError:
        how_often = "set NUMBA_CACHE_DIR to a folder that you can write to do this only once"
    with event.install_listener("numba:compile", _Notice(what, how_often)):
        try:
            kernel.compile(arguments)
        except OSError:  # A full disk stops the cache's write, which comes last.
            if not kernel.signatures:
                raise
    kernel.disable_compile()
    return kernel


@cache
def source_digest() -> str:
    """Numba's cache watches an entry point's own file and its closure, but not what it calls.

    So each entry point closes over this digest of the whole kernel.
    """
    sources = sorted(Path(__file__).parent.glob("*.*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def entry_point(function: Any) -> Callable[..., Any]:
    """A routine that Python can call, compiled for the types of its first call."""
    lock, kernels = threading.Lock(), list[Any]()

    def call(*arguments: Any) -> Any:
        if not kernels:
            with lock:
                if not kernels:
                    function.__qualname__ += (
                        f"_{source_digest()[:12]}"  # It names the cache's file.
                    )
                    kernels.append(
                        compile_kernel("series", function, *map(typeof, arguments), _nrt=False)
                    )
        return kernels[0](*arguments)

    return call
