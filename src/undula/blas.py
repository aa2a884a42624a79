"""Keeping NumPy's matrix products to one thread while Undula runs its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_LOCK = threading.Lock()
_LIMITS: list[Any] = []


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Its threads would wait on ours. The limit is the process's, so the last user lifts it."""
    with _LOCK:
        _LIMITS.append(_thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()
