"""One network's outputs and gradients on samples of a grid.

A batch goes through in chunks that stay in the cache. What its chunks have in common is computed
once, and differentiated once: FKAN's Fourier layer on the grid's lines, or INCODE's modulation.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import float32, njit
from torch import Tensor, nn
from torch.nn import functional

from undula.fields.tiling import Tiling
from undula.kernels.compiling import compile_kernel
from undula.nn import FKAN, INCODE
from undula.nn.blueprint import as_components
from undula.nn.fkan import gated
from undula.runtime.threads import LinearAsConvolution

CPU_CHUNK, DEVICE_CHUNK = 1024, 1 << 16
"""Points at once."""
MAX_LINES = 4096
"""With more lines than a batch has points, tables of them would cost more than they save."""
MAX_GUIDE, LEAST_GUIDE_SIDE = 1 << 19, 8
"""The size in samples of what a harmoniser reads. A Kodak image is within it."""
ONE, LOG_2, LOG2_E = np.float32(1), np.float32(math.log(2)), np.float32(math.log2(math.e))
SATURATED = np.float32(30)
"""A sigmoid is within 1e-13 of its limit beyond it."""
TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in reversed(range(7)))
FAST = {"contract"}


def grid_lines(shape: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """The samples' coordinates along each axis."""
    lines = [span.local(np.arange(span.stop)) for span in Tiling.whole(tuple(shape))[0]]
    return [torch.tensor(line, dtype=torch.float32, device=device) for line in lines]


def guide_of(targets: np.ndarray, shift: np.ndarray, device: torch.device) -> Tensor:
    """What INCODE's harmoniser reads."""
    while math.prod(shape := targets.shape[:-1]) > MAX_GUIDE:
        longest = int(np.argmax(shape))
        targets = targets[(slice(None),) * longest + (slice(None, None, 2),)]
    targets = targets.repeat(-(-LEAST_GUIDE_SIDE // shape[-1]), axis=-2)
    return torch.tensor(targets + shift, dtype=torch.float32, device=device)


class GridNetwork:
    """A network that is given the flat indices of samples in place of their coordinates."""

    most_workers = 4
    """The chunks in a batch of the paper's size."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...]) -> None:
        self.network, self.shape = network, shape
        self.device = next(network.parameters()).device
        self.chunk = CPU_CHUNK if self.device.type == "cpu" else DEVICE_CHUNK
        self.lines = grid_lines(shape, self.device)

    def shared(self, pool: Executor) -> list[Tensor]:
        return []

    def outputs(self, indices: list[Tensor], shared: list[Tensor]) -> Tensor:
        points = torch.stack([line[i] for line, i in zip(self.lines, indices, strict=True)], 1)
        return self.network(points, *shared)

    def penalty(self, shared: list[Tensor]) -> Tensor | None:
        return None

    @torch.no_grad()
    def predict(self, samples: np.ndarray, pool: Executor) -> np.ndarray:
        shared = self.shared(pool)

        def chunk_outputs(indices: list[Tensor]) -> Tensor:
            with torch.no_grad(), LinearAsConvolution():
                return as_components(self.outputs(indices, shared))

        return torch.cat(list(pool.map(chunk_outputs, self._chunks(samples)))).cpu().numpy()

    def backward(self, samples: np.ndarray, targets: np.ndarray, pool: Executor) -> None:
        """Add the gradient of the mean squared error, and of any penalty, to the weights'."""
        shared = self.shared(pool)
        leaves = [tensor.detach().requires_grad_() for tensor in shared]
        inputs = [*leaves, *(each for each in self.network.parameters() if each.requires_grad)]

        def chunk_gradients(indices: list[Tensor], values: Tensor) -> tuple[Tensor, ...]:
            with LinearAsConvolution():
                outputs = as_components(self.outputs(indices, leaves))
            loss = (outputs - values).square().sum() / targets.size
            return torch.autograd.grad(loss, inputs, allow_unused=True)

        wanted = torch.from_numpy(targets).to(self.device).split(self.chunk)
        for gradients in pool.map(chunk_gradients, self._chunks(samples), wanted):
            for tensor, gradient in zip(inputs, gradients, strict=True):
                if tensor.grad is not None:
                    tensor.grad += gradient
                elif gradient is not None:
                    tensor.grad = gradient.contiguous()
        if (penalty := self.penalty(leaves)) is not None:
            penalty.backward()
        # No two of these share a weight, so their order cannot change a sum.
        list(pool.map(Tensor.backward, shared, [leaf.grad for leaf in leaves]))

    def _chunks(self, samples: np.ndarray) -> list[list[Tensor]]:
        indices = torch.from_numpy(np.stack(np.unravel_index(samples, self.shape))).to(self.device)
        return [list(chunk) for chunk in indices.split(self.chunk, 1)]


class WholeBatches(GridNetwork):
    """For a network that may have dropout, statistics of the batch, or state that threads spoil."""

    most_workers = 1

    def __init__(self, network: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__(network, shape)
        self.chunk = DEVICE_CHUNK

    def predict(self, samples: np.ndarray, pool: Executor) -> np.ndarray:
        self.network.eval()
        return super().predict(samples, pool)

    def backward(self, samples: np.ndarray, targets: np.ndarray, pool: Executor) -> None:
        self.network.train(len(samples) % self.chunk != 1)  # One point has no statistics.
        super().backward(samples, targets, pool)


class TabledFKAN(GridNetwork):
    network: FKAN

    def __init__(self, network: FKAN, shape: tuple[int, ...]) -> None:
        super().__init__(network, shape)
        self.bases = [network.fourier.basis(line) for line in self.lines]

    def shared(self, pool: Executor) -> list[Tensor]:
        def table(axis: int) -> Tensor:
            with LinearAsConvolution():
                return self.network.fourier.term(axis, self.bases[axis])

        return list(pool.map(table, range(len(self.bases))))

    def outputs(self, indices: list[Tensor], shared: list[Tensor]) -> Tensor:
        first, *others = map(functional.embedding, indices, shared)
        return self.network.decode(sum(others, first))


class GuidedINCODE(GridNetwork):
    network: INCODE
    most_workers = 1
    """Most of its work is the harmoniser's, on the whole signal at once."""

    def __init__(self, network: INCODE, targets: np.ndarray, shift: np.ndarray) -> None:
        super().__init__(network, targets.shape[:-1])
        self.guide = guide_of(targets, shift, self.device)

    def shared(self, pool: Executor) -> list[Tensor]:
        return [self.network.harmonise(self.guide)]

    def penalty(self, shared: list[Tensor]) -> Tensor:
        return self.network.penalty(*shared)


def on_grid(network: nn.Module, targets: np.ndarray, shift: np.ndarray) -> GridNetwork:
    """The fastest way to train this network towards `targets + shift`."""
    shape = targets.shape[:-1]
    if isinstance(network, INCODE):
        return GuidedINCODE(network, targets, shift)
    if isinstance(network, FKAN) and network.activation is gated and network.fourier.a.is_cpu:
        network.activation = fused_gated()
    if isinstance(network, FKAN) and sum(shape) <= MAX_LINES:
        return TabledFKAN(network, shape)
    return GridNetwork(network, shape)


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
    """Compile `gated` and its slope as one pass over memory, where PyTorch takes a dozen.

    It takes float32, may overwrite it, and has first derivatives.
    """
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
