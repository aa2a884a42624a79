"""Finding the level at which a codec just meets a size or a PSNR, and refining for that level."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.fields.metrics import psnr
from undula.signals import Signal
from undula.waves.codec import LARGEST_INPUT, LEVEL_ONE, LEVELS, Bitstream, Coder, as_levels
from undula.waves.nn.entropy_model import distortion_weight
from undula.waves.windows import decode_samples, error_gradient

SIZE_SLOPE, PSNR_SLOPE = 3.2, 15.0
"""About what a photo's log of bytes, and its decibels, gain from level 0 to level 1."""
CLOSE = 6
"""In parts of `LEVEL_ONE`: half a percent of the size, or a fiftieth of a decibel."""
REFINING_RATE = 0.03
"""In steps of the quantiser."""


class RateControl:
    def __init__(self, coder: Coder, latent: Tensor, image: Signal) -> None:
        self.coder, self.model, self.image = coder, coder.model, image
        self.latent = latent.to(self.model.device)

    @torch.no_grad()
    def counts(self, level: int) -> Tensor:
        values = self.model.unrounded(self.latent[None], as_levels(level).to(self.latent))
        return values[0].nan_to_num().round().clamp(-LARGEST_INPUT, LARGEST_INPUT).cpu()

    def for_size(self, size: int, file_size: Callable[[Bitstream], int], start: int) -> int:
        def room(level: int) -> float:
            return math.log(size / file_size(self.coder.encode(self.counts(level), level)))

        level, spare = _nearest_with_room(room, -SIZE_SLOPE, start)
        if spare < 0:
            least = round(size / math.exp(spare))
            raise UndulaError(f"size is {size:,} bytes; this image needs at least {least}.")
        return level

    def for_psnr(self, wanted: float, start: int) -> int:
        def room(level: int) -> float:
            latent = self.coder.latent(self.counts(level), level)
            found = psnr(
                self.image.samples, decode_samples(self.model, latent, self.image.description)
            )
            return PSNR_SLOPE if found is None else found - wanted

        level, spare = _nearest_with_room(room, PSNR_SLOPE, start)
        if spare < 0:
            raise UndulaError(
                f"psnr is {wanted:g}, and this codec gives this image at most "
                f"{math.floor(100 * (wanted + spare)) / 100} dB; ask for less, or use `undula fit`."
            )
        return level

    def refine(self, level: int, steps: int, progress: Callable[[float], None] | None) -> None:
        """Move the initial conditions to lower their bits plus lambda times their error.

        Noise stands in for rounding, whose gradient would make values dither between two counts.
        """
        model, levels = self.model, as_levels(level).to(self.latent)
        step_sizes = 1 / model.quantiser.gains(levels).detach().view(self.latent.shape[2:])
        moves = torch.zeros_like(self.latent, requires_grad=True)
        # A large epsilon, in bits a step, leaves alone the many values that hardly matter.
        optimiser = torch.optim.Adam([moves], betas=(0.8, 0.99), eps=0.3)
        generator = torch.Generator().manual_seed(0)
        for step in range(steps):
            values = model.unrounded((self.latent + moves * step_sizes)[None], levels)
            noise = torch.rand(values.shape, generator=generator).to(values) - 0.5
            restored = model.restored(values + noise, levels)[0]
            _, gradient = error_gradient(model, restored.detach(), self.image)
            error = distortion_weight(levels) * (restored * gradient).sum()
            (moves.grad,) = torch.autograd.grad(
                model.entropy_model.cost(values, levels) + error, moves
            )
            optimiser.param_groups[0]["lr"] = REFINING_RATE * (1 - step / steps)
            optimiser.step()
            if progress:
                progress((step + 1) / steps)
        self.latent = self.latent + moves.detach() * step_sizes


def _nearest_with_room(room: Callable[[int], float], slope: float, level: int) -> tuple[int, float]:
    """The level with the least `room` that is not negative, or else the end that comes nearest.

    `room` changes by about `slope` from level 0 to level 1. It is a bracketed secant search.
    """
    low, high, tried = LEVELS[0], LEVELS[-1], dict[int, float]()
    aim, slope = abs(slope) * CLOSE / LEVEL_ONE / 2, slope / LEVEL_ONE
    while low <= high:
        found = room(level)
        if tried and (secant := (found - tried[last := [*tried][-1]]) / (level - last)) * slope > 0:
            slope = secant
        tried[level] = found
        if 0 <= found <= 2 * aim:
            break
        low, high = (level + 1, high) if (found < aim) == (slope > 0) else (low, level - 1)
        guess = round(level + (aim - found) / slope) if len(tried) < 6 else (low + high) // 2
        level = min(max(guess, low), high)
    met = [level for level in tried if tried[level] >= 0]
    level = (min if slope > 0 else max)(met) if met else max(tried, key=tried.__getitem__)
    return level, tried[level]
