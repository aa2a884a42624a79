"""A codec's counts as bytes, which decode alike on any machine.

The entropy model runs in fixed point: a convolution's inputs are whole multiples of 2^-10 and its
weights of 2^-14. They are held in float64, whose matrix products are fast, and bounded so that
every sum is a whole number of 2^-24 below 2^53. So no sum is ever rounded, in whatever order a
library adds it. All else is a single operation that IEEE 754 defines to the last bit, or a table.
"""

import copy
from decimal import Decimal, localcontext
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from undula.kernels import logistic, range_coder
from undula.waves.model import HiddenWaves
from undula.waves.nn.entropy_model import LEAST_SCALE, EntropyModel

LEVEL_ONE = 1 << 12
"""A file's level is in parts of this."""
LEVELS = range(-LEVEL_ONE, LEVEL_ONE + 1)
"""Below zero, where the model was not trained, the steps go on growing."""
TILE = 64
"""Patches a side of the squares that are predicted apart, in bounded memory."""
LARGEST_INPUT, LARGEST_WEIGHT = 1 << 12, 1 << 4
LOG_SCALES, LOG_SCALE_ONE = range(-8 * 32, 8 * 32 + 1), 32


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
    return model


@cache
def _sharpnesses() -> np.ndarray:
    with localcontext(prec=20):
        scales = (
            Decimal(str(LEAST_SCALE)) + (Decimal(n) / LOG_SCALE_ONE).exp() for n in LOG_SCALES
        )
        return np.array([int(logistic.SHARPNESS_ONE / scale) for scale in scales], np.int64)


class Coder:
    def __init__(self, model: HiddenWaves) -> None:
        self.model, self.exact = model, fixed_point(model.entropy_model)

    def encode(self, counts: Tensor, level: int) -> Bitstream:
        """From whole numbers (M * C, rows, columns), of at most `LARGEST_INPUT`."""
        stream, config = range_coder.writer(2 * counts.numel()), self.model.config
        self._code(stream, counts.long(), level)
        shape = *counts.shape[1:], config.paths, config.channels
        return Bitstream(shape, level, range_coder.written(stream))

    def decode(self, stored: Bitstream) -> Tensor:
        rows, columns, paths, channels = stored.shape
        counts = torch.zeros(paths * channels, rows, columns, dtype=torch.int64)
        self._code(range_coder.reader(stored.data), counts, stored.level)
        return counts.float()

    @torch.no_grad()
    def latent(self, counts: Tensor, level: int) -> Tensor:
        """The initial conditions (rows, columns, M, C) that counts stand for."""
        device = self.model.device
        return self.model.restored(counts[None].to(device), as_levels(level).to(device))[0].cpu()

    def _code(self, stream: np.ndarray, counts: Tensor, level: int) -> None:
        """In either direction: `counts` end as those that the stream holds."""

        def reveal(channels: slice, mask: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
            own, where = tile[channels], mask.numpy()
            numbers = own[:, where].flatten()
            centres = means[0].numpy()[:, where].clip(-LARGEST_INPUT, LARGEST_INPUT) * logistic.ONE
            places = np.rint(log_scales[0].numpy()[:, where] * LOG_SCALE_ONE) - LOG_SCALES.start
            sharpnesses = _sharpnesses().take(places.astype(np.int64).ravel(), mode="clip")
            logistic.code_logistic(
                stream, numbers, np.rint(centres).astype(np.int64).ravel(), sharpnesses
            )
            own[:, where] = numbers.reshape(centres.shape)
            return torch.from_numpy(own[None]).double()

        for top, left in product(*(range(0, length, TILE) for length in counts.shape[1:])):
            tile = counts.numpy()[:, top : top + TILE, left : left + TILE]
            self.exact(as_levels(level).double(), tile.shape[1:], reveal)
