"""FKAN's gated activation and its slope in one pass over memory, for training on the CPU.

Its twin is `undula.nn.fkan.gated`, which with its backward takes a dozen passes.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import float32, njit
from torch import Tensor

from undula.kernels.compiling import compile_kernel

ONE, LOG_2, LOG2_E = np.float32(1), np.float32(math.log(2)), np.float32(math.log2(math.e))
SATURATED = np.float32(30)
"""A sigmoid is within 1e-13 of its limit beyond it."""
TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in reversed(range(7)))
FAST = {"contract"}


@njit(inline="always", error_model="numpy", fastmath=FAST)
def _sigmoid(x: Any) -> Any:
    """A call to exp would stop the loop from vectorising, so exp(-x) is 2^n times a polynomial."""
    x = -min(max(x, -SATURATED), SATURATED)
    n = np.rint(x * LOG2_E)
    rest = x - n * LOG_2
    a, b, c, d, e, f, g = TAYLOR
    polynomial = g + rest * (f + rest * (e + rest * (d + rest * (c + rest * (b + rest * a)))))
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return ONE / (ONE + power * polynomial)


def _gate(values: np.ndarray, slopes: np.ndarray, frequency: Any) -> None:
    """Replace `values` with their activations."""
    for i in range(len(values)):
        h = values[i]
        gate, rise = _sigmoid(h), _sigmoid((frequency + frequency) * h)
        tanh = rise + rise - ONE
        values[i] = (h + tanh) * gate
        slopes[i] = gate * (ONE + frequency * (ONE - tanh * tanh) + (h + tanh) * (ONE - gate))


@cache
def fused_gated() -> Callable[[Tensor, float], Tensor]:
    """Compile the activation. It takes float32, may overwrite it, and has first derivatives."""
    kernel = compile_kernel("gate", _gate, float32[::1], float32[::1], float32, fastmath=FAST)

    class Gated(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, h: Tensor, frequency: float) -> Tensor:
            # A linear layer's backward needs its input and not its output, so that may go.
            values = h.detach().contiguous()
            context.slopes = torch.empty_like(values)
            kernel(values.numpy().ravel(), context.slopes.numpy().ravel(), frequency)
            return values

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
            return context.slopes.mul_(gradient), None

    return Gated.apply
