"""A codec's step sizes, and its rounding with gradients. Values are (batch, C, rows, columns)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.waves.nn.entropy_model import scales
from undula.waves.nn.levels import LOG_GAIN, STEP_BITS
from undula.waves.nn.trellis import Trellis

DEAD_ZONE = 1 / (4 * math.log(2) * STEP_BITS)
"""Divided by a small scale: how far beyond half a step a value begins to be worth its bits."""


class Quantiser(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_gains = nn.Parameter(torch.zeros(channels))
        self.slopes = nn.Parameter(torch.zeros(channels))

    def gains(self, levels: Tensor) -> Tensor:
        levels = levels[:, None]
        log_gains = self.log_gains + LOG_GAIN * levels + self.slopes * levels.clamp(0, 1)
        return log_gains.exp()[..., None, None]

    def forward(self, centred: Tensor, levels: Tensor) -> Tensor:
        """In steps. The level's channel is zero."""
        return functional.pad(centred[:, :-1], (0, 0, 0, 0, 0, 1)) * self.gains(levels)


def rounded(distances: Tensor, log_scales: Tensor) -> tuple[Tensor, Tensor]:
    """A pass's distances as a file gives them back, and the bits of each.

    Neither has a gradient by the distances. They get that of a dead zone and uniform noise.
    """
    trellis, scale = Trellis(log_scales.numpy(force=True)), scales(log_scales)
    numbers, parities = trellis.quantise(distances.numpy(force=True))
    decoded, edges = (
        torch.from_numpy(each).to(distances)
        for each in (trellis.distances(numbers), trellis.intervals(numbers, parities))
    )
    widths = (DEAD_ZONE / scale.detach()).clamp(max=0.8)
    shrunk = distances - widths * (distances / (0.5 + widths)).clamp(-1, 1)
    with torch.no_grad():
        below, centre, above = ((shrunk + n) / scale.clamp(0.05) for n in (-1, 0, 1))
        slope = _bits(centre, above) - _bits(below, centre)
    through, (inner, outer) = shrunk - shrunk.detach(), edges * (scale.detach() / scale)
    return decoded + through, _bits(inner, outer) + slope * through


def _bits(low: Tensor, high: Tensor) -> Tensor:
    """Of an interval under the standard logistic law, in a form that is finite in the tails."""
    share = -(low - high).clamp(max=-1e-6).expm1()
    return (functional.softplus(low) + functional.softplus(-high) - share.log()) / math.log(2)
