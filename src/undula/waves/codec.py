"""A codec's initial conditions as bytes, which decode alike on any machine.

The entropy model runs in fixed point: a convolution's inputs are whole multiples of 2^-10 and its
weights of 2^-14. They are held in float64, whose matrix products are fast, and bounded so that
every sum is a whole number of 2^-24 below 2^53. So no sum is ever rounded, in whatever order a
library adds it. All else is a single operation that IEEE 754 defines to the last bit, or a table.
"""

import copy
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.kernels import range_coder
from undula.waves.model import HiddenWaves
from undula.waves.nn.entropy_model import EntropyModel
from undula.waves.nn.trellis import Trellis

LEVEL_ONE = 1 << 12
"""A file's level is in parts of this."""
LEVELS = range(-LEVEL_ONE, LEVEL_ONE * 5 // 4 + 1)
"""Beyond 0 and 1, where the model was not trained, only the step sizes go on changing."""
TILE = 64
"""Patches a side of the squares that are predicted apart, in bounded memory."""
LARGEST_INPUT, LARGEST_WEIGHT = 1 << 12, 1 << 4


class Bitstream(NamedTuple):
    shape: tuple[int, ...]
    """Of the initial conditions: (rows, columns, M, C)."""
    level: int
    data: bytes


def as_levels(level: int) -> Tensor:
    return torch.tensor([level / LEVEL_ONE], dtype=torch.float32)


def fixed_point(model: EntropyModel) -> EntropyModel:
    def multiples(values: Tensor, places: int, largest: int) -> Tensor:
        return (values * 2**places).round_().div_(2**places).clamp_(-largest, largest)

    model = copy.deepcopy(model).to("cpu", torch.float64).requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(multiples(weight, 14, LARGEST_WEIGHT))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, x: multiples(x[0], 10, LARGEST_INPUT))
            if layer.groups > 1:
                layer.forward = partial(_depthwise, layer)  # type: ignore[method-assign]
    return model


def _depthwise(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    """In float64, PyTorch's own takes one channel at a time, which is slow."""
    (rows, columns), side = inputs.shape[2:], layer.kernel_size[0]
    padded = functional.pad(inputs.contiguous(), [side // 2] * 4)
    sums = layer.get_parameter("bias")[:, None, None].repeat(len(inputs), 1, rows, columns)
    for y, x in product(range(side), repeat=2):
        sums.addcmul_(padded[..., y : y + rows, x : x + columns], layer.weight[:, :, y, x, None])
    return sums


class Coder:
    """Both directions give the initial conditions as they are decoded: (rows, columns, 1, C)."""

    def __init__(self, model: HiddenWaves) -> None:
        self.model, self.exact = model, fixed_point(model.entropy_model)

    @torch.no_grad()
    def encode(self, latent: Tensor, level: int) -> tuple[Bitstream, Tensor]:
        device, stream = self.model.device, range_coder.writer(2 * latent.numel())
        values = self.model.in_steps(latent[None].to(device), as_levels(level).to(device))
        values = values.cpu().nan_to_num().clamp(-LARGEST_INPUT, LARGEST_INPUT)
        restored = self._code(stream, latent.shape, level, values)
        return Bitstream(tuple(latent.shape), level, range_coder.written(stream)), restored

    @torch.no_grad()
    def decode(self, stored: Bitstream) -> Tensor:
        return self._code(range_coder.reader(stored.data), stored.shape, stored.level, None)

    def _code(
        self, stream: np.ndarray, shape: tuple[int, ...], level: int, values: Tensor | None
    ) -> Tensor:
        """Write `values`, which are in steps, or without them read."""
        model, levels = self.model, as_levels(level)

        def reveal(channels: slice, mask: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
            trellis, numbers = Trellis(log_scales.numpy()), np.zeros(means.shape, np.int64)
            if values is not None:
                distances = values[:, channels, *tile][..., mask] - means
                numbers, _ = trellis.quantise(distances.numpy())
            return torch.from_numpy(trellis.distances(trellis.code(stream, numbers)))

        latent = torch.empty(shape, dtype=torch.float32)
        for corner in product(*(range(0, length, TILE) for length in shape[:2])):
            tile = tuple(slice(start, start + TILE) for start in corner)
            decoded = self.exact(levels.double(), latent[tile].shape[:2], reveal)
            decoded = decoded.to(model.device, torch.float32)
            latent[tile] = model.restored(decoded, levels.to(model.device))[0]
        return latent
