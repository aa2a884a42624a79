"""Adaptive zonal coding: a busy patch keeps many of its initial conditions, and a plain one few.

A *zone* is a set of channels. Each patch keeps those of one zone, and an image's patches share one
budget. They choose so that one more number would mend the same error anywhere. See Chen and Smith,
"Adaptive Coding of Monochrome and Color Images".

*Values* are initial conditions less their offset: (batch, patches, C). *Packed*, they are (batch,
patches, budget). There the first number of each patch names its zone. The others are one sequence:
the first channel of each patch that keeps it, then the second, and so on. The very last is the
level. So each number holds one thing, and all of them count towards the latent size.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.waves.nn.levels import LOG_GAIN, STEP_BITS

ZONES = 96
NUMBER_BITS = 6.0
"""What a number costs, on the scale of a codec's levels."""
THRESHOLD = NUMBER_BITS / STEP_BITS
"""The squared error, in steps, that a number must mend."""
TEMPERATURE = 0.5
SPACING, CENTRE = 4.0, 20
"""Packed zones lie this far apart at a budget of 1, around this one. With more numbers a patch,
those are smaller, and so is the spacing. It is wide enough that a little noise changes no zone."""
LEVEL_SCALE = 8.0


class Allocation(nn.Module):
    zones: Tensor
    """Ones where a zone keeps a channel, smallest zone first: (ZONES, C). None keeps the level."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        sizes = np.linspace(0, 1, ZONES) ** 2 * (channels - 2) + 1
        nested = np.arange(channels) + 0.5 < sizes[:, None]
        self.register_buffer("zones", torch.tensor(nested, dtype=torch.float32))
        self.log_gains = nn.Parameter(torch.zeros(channels))
        """What turns each value into steps, at the level 0."""
        self.fill = nn.Parameter(torch.zeros(ZONES, channels))
        """For each zone, in steps: what stands in for the values outside it."""

    def forward(self, values: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """For training: what is left of the values at each image's level, and its cost in bits.

        The choice of zone gets the gradient of a softmax.
        """
        worth = (self.energies(values, levels) - THRESHOLD) @ self.zones.T
        soft = (worth / TEMPERATURE).softmax(-1)
        hard = functional.one_hot(worth.argmax(-1), ZONES).to(soft)
        kept = (hard + (soft - soft.detach())) @ self.zones
        return self._fills(hard, levels).lerp(values, kept), NUMBER_BITS * kept.sum((1, 2))

    def energies(self, values: Tensor, levels: Tensor) -> Tensor:
        """The error that dropping each value would add, in squared steps."""
        return (values * self._gains(levels)).square()

    @torch.no_grad()
    def choose(self, values: Tensor, levels: Tensor, budget: int) -> tuple[Tensor, Tensor]:
        """Each patch's zone, and the level at which those would just fill `budget`."""
        sizes, patches = self.zones.sum(1), values.shape[1]
        energies = self.energies(values, levels).float().nan_to_num(0, 0, 0)[..., :-1]
        # Patches that are alike must not all change at one threshold.
        ties = torch.linspace(1, 1.01, patches, device=values.device)[:, None]
        with torch.autocast(values.device.type, enabled=False):
            errors = energies @ (1 - self.zones[:, :-1].float()).T * ties

        def choices(rise: Tensor) -> Tensor:
            threshold = THRESHOLD * (-2 * LOG_GAIN * rise).exp()
            return errors.addcmul(threshold[:, None, None], sizes).argmin(-1)

        rise = torch.full_like(levels, -4.0)
        for halvings in range(18):
            higher = rise + 3 / 2**halvings
            fits = sizes.long()[choices(higher)].sum(1) <= _room(patches, budget)
            rise = torch.where(fits, higher, rise)
        return choices(rise), (levels + rise).clamp(0, 1)

    def pack(self, values: Tensor, choices: Tensor, levels: Tensor, budget: int) -> Tensor:
        room = _room(patches := values.shape[1], budget)
        scaled = (values * self._scales()).mT.flatten(1)
        sequence = scaled.new_zeros(len(values), room + 1)
        parts = [
            (choices - CENTRE) * SPACING / budget**0.5,
            sequence.scatter(1, self._places(choices, room), scaled)[:, :room],
            LEVEL_SCALE * (levels[:, None] - 0.5),
        ]
        return torch.cat([part.to(values) for part in parts], 1).unflatten(1, (budget, patches)).mT

    def unpack(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        """The values and the levels. Any numbers will do: a sequence too short ends in zeros."""
        (_, patches, budget), numbers = packed.shape, packed.mT.flatten(1)
        choices = numbers[:, :patches].nan_to_num() * budget**0.5 / SPACING + CENTRE
        choices = choices.round().clamp(0, ZONES - 1).long()
        levels = (numbers[:, -1].detach() / LEVEL_SCALE + 0.5).clamp(0, 1)
        sequence = functional.pad(numbers[:, patches:-1], (0, 1))
        values = sequence.gather(1, self._places(choices, _room(patches, budget)))
        values = values.unflatten(1, (self.zones.shape[1], patches)).mT / self._scales()
        fills = self._fills(functional.one_hot(choices, ZONES).to(values), levels)
        return torch.where(self.zones.bool()[choices], values, fills), levels

    def _gains(self, levels: Tensor) -> Tensor:
        return (self.log_gains + LOG_GAIN * levels[:, None, None]).exp()

    def _scales(self) -> Tensor:
        """Strong channels are stored larger, but by the root: noise then does the least harm."""
        return ((self.log_gains - self.log_gains.median()) / 2).exp()

    def _fills(self, one_hot: Tensor, levels: Tensor) -> Tensor:
        return one_hot @ self.fill / self._gains(levels).detach()

    def _places(self, choices: Tensor, room: int) -> Tensor:
        """Each value's place in the sequence, or `room` if it has none: (batch, C * patches)."""
        kept = self.zones.bool()[choices].mT.flatten(1)
        return torch.where(kept, kept.cumsum(1) - 1, room).clamp_(max=room)


def _room(patches: int, budget: int) -> int:
    """How many values fit beside the zones and the level."""
    return patches * (budget - 1) - 1
