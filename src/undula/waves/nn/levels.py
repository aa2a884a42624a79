"""The *level* at which a model trades numbers or bits for error: 0 is coarse, and 1 is fine.

A model with levels sees features in units of its level's step size, so one set of weights serves
every rate. The last initial condition of each patch holds the level, to tell it to the decoder.
"""

import math

import torch
from torch import Tensor

WEIGHTS = 25.0, 32_000.0
"""Lambda at the levels 0 and 1: the bits a pixel that are worth a mean squared error of 1."""
LOG_GAIN = 3.5625
"""Step sizes go as lambda^-1/2, so this is half the logarithm of its range."""
STEP_BITS = 6 / math.log(2)
"""The bits that a squared error of one step is worth, where the step is the best for lambda."""


def distortion_weight(levels: Tensor) -> Tensor:
    return WEIGHTS[0] * (WEIGHTS[1] / WEIGHTS[0]) ** levels


def step_size(level: float) -> float:
    """For an orthonormal transform of RGB pixels in [0, 1]."""
    return math.sqrt(3 * STEP_BITS / WEIGHTS[0]) * math.exp(-LOG_GAIN * level)


def with_levels(latent: Tensor, levels: Tensor) -> Tensor:
    """(batch, rows, columns, 1, C), with each image's level in place of its last channel."""
    last = levels.clamp(0, 1).to(latent).view(-1, 1, 1, 1, 1).expand(*latent.shape[:-1], 1)
    return torch.cat([latent[..., :-1], last], -1)


def levels_of(latent: Tensor) -> Tensor:
    return latent[..., -1].detach().flatten(1).mean(1).clamp(0, 1)
