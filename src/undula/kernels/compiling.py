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
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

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


class _Cache(FunctionCache):
    """Loads machine code without first setting up the compiler, which imports much of SciPy.

    That code needs only the runtime. The compiler sets itself up if the cache has no answer.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compile_kernel(what: str, function: Any, *arguments: Any, **options: Any) -> Any:
    """Compile for these argument types, and keep the result if Numba has a folder for it.

    A shared temporary folder is no stand-in: whoever can write to a cache can run code here.
    """
    function.__qualname__ = f"{function.__qualname__}_{_source_digest()}"
    kernel = njit(nogil=True, error_model="numpy", **options)(function)
    how_often = "this is done once"
    try:
        kernel._cache = _Cache(function)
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
def _source_digest() -> str:
    """Numba's cache watches an entry point's own file, but not what it calls.

    So this digest of all the kernels goes into the entry point's name, which names its cache.
    """
    sources = sorted(Path(__file__).parent.glob("*.*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def entry_point(function: Any, what: str = "series") -> Callable[..., Any]:
    """A routine that Python can call, compiled for the types of its first call."""
    lock, kernels = threading.Lock(), list[Any]()

    def call(*arguments: Any) -> Any:
        if not kernels:
            with lock:
                if not kernels:
                    types = map(typeof, arguments)
                    kernels.append(compile_kernel(what, function, *types, _nrt=False))
        return kernels[0](*arguments)

    return call
