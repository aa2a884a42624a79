"""PyTorch's global state during a fit: borrowed, and given back as it was."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

IMAGES = 16
"""PyTorch hands a 1x1 convolution to oneDNN from this batch size on, whatever the threads."""


@contextmanager
def seeded(*keys: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
        yield


@contextmanager
def workers(threads: int, most: int) -> Iterator[ThreadPoolExecutor]:
    """A pool of at most `most` workers. Only the threads left over go to PyTorch's operators.

    These operators are small, so whole pieces of work side by side scale better than each
    operator split. And an operator that is not split sums in one order, whatever the threads.
    """
    before, count = torch.get_num_threads(), min(threads, most)
    torch.set_num_threads(threads // count)
    try:
        # A new thread would otherwise run its first products with the libraries' own defaults.
        pool = ThreadPoolExecutor(count, "", torch.set_num_threads, (threads // count,))
        with torch.enable_grad(), pool:
            yield pool
    finally:
        torch.set_num_threads(before)


class LinearAsConvolution(TorchFunctionMode):
    """Runs wide linear layers on the CPU as 1x1 convolutions, forwards and backwards.

    The arithmetic is the same. But PyTorch gives matrix products to MKL, which leaves AVX-512
    unused on AMD processors, and convolutions to oneDNN, which is twice as fast there.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_linear if func is functional.linear else func)(*args, **(kwargs or {}))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not x.is_cpu or x.ndim != 2 or len(x) % IMAGES or min(weight.shape) < 64:
        return functional.linear(x, weight, bias)
    pixels = x.reshape(IMAGES, 1, -1, x.shape[1]).permute(0, 3, 1, 2)  # Channels last: no copy.
    result = functional.conv2d(pixels, weight[:, :, None, None], bias)
    return result.permute(0, 2, 3, 1).reshape(len(x), -1)
