"""How a codec rounds initial conditions, and how likely it finds the whole numbers that result.

A *level* from 0 to 1 sets the step sizes, and so the rate. *Counts* are the rounded numbers:
(batch, M * C, rows, columns). They are coded in passes, each over a group of channels at some of
the patches. Every count has a logistic distribution, predicted from the passes before its own.

The predicting network has only sums of products, ReLU and one division, so that a copy of it can
run in fixed point: see `waves.codec`.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

WEIGHTS = 25.0, 32_000.0
"""Lambda at the levels 0 and 1: the bits a pixel that are worth a mean squared error of 1."""
LOG_GAIN = 3.5625
"""Step sizes go as lambda^-1/2, so this is half the logarithm of its range."""
LEAST_SCALE = 0.02
STATE = 96
"""Channels of what the passes so far have shown of a patch."""
GROUPS = {1: (0, 1, 2, 4, 8, 16), 3: (0, 4, 8, 16), 7: (0, 8, 16), 15: (0, 8, 16), 32: (0, 8, 16)}
"""Where each group of channels ends, in 32nds, and how its passes split the turns of `ORDER`."""
ORDER = ((0, 8, 2, 10), (12, 4, 14, 6), (3, 11, 1, 9), (15, 7, 13, 5))
"""Bayer's matrix: each patch's turn. Every half of what remains is spread evenly."""

Reveal = Callable[[slice, Tensor, Tensor, Tensor], Tensor]
"""From a pass's channels, mask of patches, means and log scales to the counts of those channels."""


def distortion_weight(levels: Tensor) -> Tensor:
    return WEIGHTS[0] * (WEIGHTS[1] / WEIGHTS[0]) ** levels


def rounded(values: Tensor) -> Tensor:
    """Whose gradient passes straight through."""
    return values + (values.round() - values).detach()


def bits(values: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
    """The cost of the unit interval around each value, in a form that is finite in the tails."""
    inverse = 1 / (LEAST_SCALE + log_scales.clamp(max=10).exp())
    low, high = (values - means - 0.5) * inverse, (values - means + 0.5) * inverse
    nats = functional.softplus(low) + functional.softplus(-high) - (-(-inverse).expm1()).log()
    return nats / math.log(2)


class Quantiser(nn.Module):
    """Between centred initial conditions and counts, both (batch, M * C, rows, columns)."""

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.log_gains = nn.Parameter(torch.zeros(numbers))
        self.slopes = nn.Parameter(torch.zeros(numbers))
        self.drift = nn.Parameter(torch.zeros(numbers))
        """Added to the initial conditions in proportion to the level, to tell it to the decoder."""
        self.shrink = nn.Sequential(
            nn.Conv2d(2 * numbers, numbers, 1), nn.SiLU(), nn.Conv2d(numbers, numbers, 1)
        )
        """Moves small values to where they cost less, as a dead zone does."""
        for weight in self.shrink[-1].parameters():
            nn.init.zeros_(weight)

    def gains(self, levels: Tensor) -> Tensor:
        levels = levels[:, None]
        log_gains = self.log_gains + LOG_GAIN * levels + self.slopes * levels.clamp(0)
        return log_gains.exp()[..., None, None]

    def forward(self, centred: Tensor, levels: Tensor) -> Tensor:
        """What is rounded to give the counts."""
        values = centred * self.gains(levels)
        small = values.tanh()
        return values + self.shrink(torch.cat([small, small.square()], 1))

    def restore(self, counts: Tensor, levels: Tensor) -> Tensor:
        return (
            counts / self.gains(levels) + (levels.clamp(0)[:, None] * self.drift)[..., None, None]
        )


class Pass(nn.Module):
    def __init__(self, channels: int, last: bool) -> None:
        super().__init__()
        self.head = nn.Conv2d(STATE, 2 * channels, 1)
        self.neighbours = nn.Conv2d(2 * channels, 2 * channels, 5, padding=2, groups=2 * channels)
        """Means from a channel's own known counts, and scales from how far those were off."""
        for weight in self.parameters():
            nn.init.zeros_(weight)
        self.update = None
        if not last:
            hidden = nn.Conv2d(STATE, STATE // 2, 3, padding=1)
            self.update = nn.Sequential(hidden, nn.ReLU(), nn.Conv2d(STATE // 2, STATE, 1))


class Group(nn.Module):
    def __init__(self, channels: slice, turns: tuple[int, ...], last: bool) -> None:
        super().__init__()
        self.channels, self.turns, count = channels, turns, channels.stop - channels.start
        self.embed = nn.Conv2d(2 * count, STATE, 3, padding=1)
        self.passes = nn.ModuleList(Pass(count, last and end == 16) for end in turns[1:])


class EntropyModel(nn.Module):
    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.start = nn.Conv2d(17, STATE, 1)
        """From the level and a patch's turn."""
        ends = [numbers * end // 32 for end in GROUPS]
        self.groups = nn.ModuleList(
            Group(slice(*span), turns, span[1] == numbers)
            for span, turns in zip(pairwise([0, *ends]), GROUPS.values(), strict=True)
        )
        self.register_buffer("order", torch.tensor(ORDER, dtype=torch.float32))

    def forward(self, levels: Tensor, grid: tuple[int, ...], reveal: Reveal) -> list[Tensor]:
        """The means and log scales of all counts. `reveal` is asked for them pass by pass."""
        rows, columns = grid
        order = self.get_buffer("order").tile(-(-rows // 4), -(-columns // 4))[:rows, :columns]
        levels = levels.view(-1, 1, 1, 1)
        turns = order == torch.arange(16, device=order.device)[:, None, None]
        inputs = [
            levels.clamp(0).expand(-1, 1, *grid),
            turns.to(levels).expand(len(levels), -1, -1, -1),
        ]
        state, predictions = self.start(torch.cat(inputs, 1)), []
        for group in self.groups:
            assert isinstance(group, Group)
            shape = len(levels), group.channels.stop - group.channels.start, *grid
            known = errors = levels.new_zeros(shape)
            found = levels.new_zeros(())
            for (first, last), step in zip(pairwise(group.turns), group.passes, strict=True):
                assert isinstance(step, Pass)
                mask, predicted = (first <= order) & (order < last), step.head(state)
                if first:
                    predicted = predicted + step.neighbours(torch.cat([known, 4 * errors], 1))
                means, log_scales = predicted.chunk(2, dim=1)
                log_scales = log_scales + LOG_GAIN * levels
                found = torch.where(mask, torch.stack([means, log_scales]), found)
                counts = reveal(group.channels, mask, means, log_scales) * mask
                if step.update is not None:
                    off = self.compand((counts - means * mask).abs())
                    known, errors = known + counts, errors + off
                    state = state + group.embed(2 * torch.cat([self.compand(counts), off], 1))
                    state = state + step.update(state)
            predictions.append(found)
        return list(torch.cat(predictions, 2))

    def compand(self, values: Tensor) -> Tensor:
        return values / (4 + values.abs())

    def cost(self, values: Tensor, levels: Tensor) -> Tensor:
        """Each item's bits once it is rounded.

        That has no gradient for the values, which get the mean one under uniform noise instead.
        """
        counts = rounded(values)
        means, log_scales = self(levels, values.shape[2:], lambda channels, *_: counts[:, channels])
        with torch.no_grad():
            above, below = (
                bits(values + half, means, log_scales.clamp(-3.5)) for half in (0.5, -0.5)
            )
        through = (above - below) * (values - values.detach())
        return (bits(counts.detach(), means, log_scales) + through).sum((1, 2, 3))
