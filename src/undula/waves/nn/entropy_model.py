"""How likely a codec finds its values, which are (batch, C, rows, columns), in steps.

They are coded in passes, each over a group of channels at some of the patches. A value has a
logistic distribution, whose mean and scale are predicted from the passes before its own.

The predicting network has only sums of products, ReLU and one division, so that a copy of it can
run in fixed point: see `waves.codec`.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from undula.waves.nn.levels import LOG_GAIN

LEAST_SCALE = 0.02
STATE = 96
"""Channels of what the passes so far have shown of a patch."""
GROUPS = {
    1: (0, 1, 2, 4, 8, 16),
    3: (0, 4, 8, 16),
    **dict.fromkeys((6, 12, 21, 33, 50), (0, 8, 16)),
    **dict.fromkeys((72, 96), (0, 16)),
}
"""Where each group of channels ends, in 96ths, and how its passes split the turns of `ORDER`."""
ORDER = ((0, 8, 2, 10), (12, 4, 14, 6), (3, 11, 1, 9), (15, 7, 13, 5))
"""Bayer's matrix: each patch's turn. Every half of what remains is spread evenly."""

Reveal = Callable[[slice, Tensor, Tensor, Tensor], Tensor]
"""From a pass's channels, mask of patches, means and log scales to the rounded distances from
those means. The last three are (batch, channels, patches of the mask)."""


def scales(log_scales: Tensor) -> Tensor:
    return LEAST_SCALE + log_scales.clamp(max=10).exp()


class Pass(nn.Module):
    def __init__(self, channels: int, first: bool, last: bool) -> None:
        super().__init__()
        self.head = nn.Conv2d(STATE, 2 * channels, 1)
        if not first:
            self.neighbours = nn.Conv2d(
                2 * channels, 2 * channels, 5, padding=2, groups=2 * channels
            )
            """Means from a channel's own known values, and scales from how far those were off."""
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
        if not last:
            side = 3 if count <= 24 else 1
            self.embed = nn.Conv2d(2 * count, STATE, side, padding=side // 2)
        self.passes = nn.ModuleList(Pass(count, turn == 0, last) for turn in turns[:-1])


class EntropyModel(nn.Module):
    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.start = nn.Conv2d(17, STATE, 1)
        """From the level and a patch's turn."""
        ends = [numbers * end // 96 for end in GROUPS]
        self.groups = nn.ModuleList(
            Group(slice(*span), turns, span[1] == numbers)
            for span, turns in zip(pairwise([0, *ends]), GROUPS.values(), strict=True)
        )
        self.register_buffer("order", torch.tensor(ORDER, dtype=torch.float32))

    def forward(self, levels: Tensor, grid: tuple[int, ...], reveal: Reveal) -> Tensor:
        """The values as they are decoded, from what `reveal` gives pass by pass."""
        rows, columns = grid
        order = self.get_buffer("order").tile(-(-rows // 4), -(-columns // 4))[:rows, :columns]
        levels = levels.view(-1, 1, 1, 1)
        turns = order == torch.arange(16, device=order.device)[:, None, None]
        inputs = [
            levels.clamp(0, 1).expand(-1, 1, *grid),
            turns.to(levels).expand(len(levels), -1, -1, -1),
        ]
        state, decoded = self.start(torch.cat(inputs, 1)).to(levels), []
        for group in self.groups:
            assert isinstance(group, Group)
            shape = len(levels), group.channels.stop - group.channels.start, *grid
            known = errors = levels.new_zeros(shape)
            for (first, last), step in zip(pairwise(group.turns), group.passes, strict=True):
                assert isinstance(step, Pass)
                mask, predicted = (first <= order) & (order < last), step.head(state).to(state)
                if first:
                    with torch.autocast(state.device.type, enabled=False):  # Values can be large.
                        predicted = predicted + step.neighbours(torch.cat([known, 4 * errors], 1))
                means, log_scales = predicted.chunk(2, dim=1)
                log_scales = log_scales + LOG_GAIN * levels
                found = reveal(group.channels, mask, means[..., mask], log_scales[..., mask])
                distances = means.new_zeros(shape).masked_scatter(mask, found)
                values = distances + means * mask
                known = known + values
                if step.update is not None:
                    off = self.compand(distances.abs())
                    errors = errors + off
                    state = state + group.embed(2 * torch.cat([self.compand(values), off], 1))
                    state = state + step.update(state)
            decoded.append(known)
        return torch.cat(decoded, 1)

    def compand(self, values: Tensor) -> Tensor:
        return values / (4 + values.abs())
