"""Finding the level at which a codec just meets a size or a PSNR, and refining for that level."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.fields.metrics import psnr
from undula.roots import secant
from undula.signals import Signal
from undula.waves.codec import LEVEL_ONE, LEVELS, Bitstream, Coder, as_levels
from undula.waves.nn.levels import LOG_GAIN, STEP_BITS, distortion_weight
from undula.waves.windows import decode_samples, error_gradient, initial_conditions

SIZE_SLOPE, PSNR_SLOPE = 3.8, 17.0
"""About what a photo's log of bytes, and its decibels, gain from level 0 to level 1."""
MIDDLE_RATE, MIDDLE_PSNR = 0.45, 33.0
"""About its bits a pixel and decibels at the level 1/2."""
CLOSE = 6
"""In parts of `LEVEL_ONE`: half a percent of the size, or a fiftieth of a decibel."""
NEAR, ROUGH_TRIES = LEVEL_ONE // 20, 4
"""The encoder runs again for a level that is further than this from its last."""
OWN_STEPS = 1
"""Of refinement, beside those asked for. The first gains the most."""

Found = tuple[Bitstream, Tensor]
"""With the initial conditions that it decodes to."""


@dataclass
class RateControl:
    coder: Coder
    image: Signal
    refine_steps: int = 0
    progress: Callable[[float], None] | None = None

    def for_size(self, size: int, file_size: Callable[[Bitstream], int]) -> Found:
        def room(stream: Bitstream, _: Tensor) -> float:
            return math.log(size / file_size(stream))

        rate = 8 * size / math.prod(self.image.description.shape)
        found, spare = self._meet(room, -SIZE_SLOPE, math.log(rate / MIDDLE_RATE))
        if spare < 0:
            least = round(size / math.exp(spare))
            raise UndulaError(f"size is {size:,} bytes; this image needs at least {least}.")
        return found

    def for_psnr(self, wanted: float) -> Found:
        def room(_: Bitstream, latent: Tensor) -> float:
            decoded = decode_samples(self.coder.model, latent, self.image.description)
            found = psnr(self.image.samples, decoded)
            return PSNR_SLOPE if found is None else found - wanted

        found, spare = self._meet(room, PSNR_SLOPE, MIDDLE_PSNR - wanted)
        if spare < 0:
            raise UndulaError(
                f"psnr is {wanted:g}, and this codec gives this image at most "
                f"{math.floor(100 * (wanted + spare)) / 100} dB; ask for less, or use `undula fit`."
            )
        return found

    def _meet(
        self, room: Callable[[Bitstream, Tensor], float], slope: float, usual: float
    ) -> tuple[Found, float]:
        """Encode near the right level, refine there, and search from there.

        `usual` is the room that a photo has at the level 1/2.
        """
        model, guess = self.coder.model, round(LEVEL_ONE * min(max(0.5 - usual / slope, 0), 1))
        for _ in range(ROUGH_TRIES):
            levels = as_levels(level := guess).to(model.device)
            latent = initial_conditions(model, self.image, levels)[0]
            stream, decoded = self.coder.encode(latent, level)
            guess = round(level - LEVEL_ONE * room(stream, decoded) / slope)
            guess = min(max(guess, LEVELS[0]), LEVELS[-1])
            if abs(guess - level) < NEAR:
                break
        latent, tried = self._refined(latent, decoded, level), dict[int, tuple[Bitstream, float]]()

        def ratio(gain: float) -> float:
            nonlocal decoded
            if (level := _level(gain)) not in tried:
                stream, decoded = self.coder.encode(latent, level)
                tried[level] = stream, room(stream, decoded)
            return math.exp(min(-tried[level][1] / abs(slope), 10) * LOG_GAIN)

        limits, slack = (_gain(LEVELS[0]), _gain(LEVELS[-1])), math.log(_gain(CLOSE))
        secant(ratio, _gain(guess), limits, -math.copysign(1, slope), slack)
        # The trellis's luck makes the room uneven, so an earlier try may have come nearer.
        level = min(tried, key=lambda level: (tried[level][1] < 0, abs(tried[level][1])))
        best, spare = tried[level]
        return (best, decoded if level == [*tried][-1] else self.coder.decode(best)), spare

    @torch.no_grad()
    def _refined(self, latent: Tensor, decoded: Tensor, level: int) -> Tensor:
        """The trellis weighs bits against the squared distance from `latent`. So move that to where
        a Newton step from the decoded values puts the least error of the image, and average."""
        model, levels, steps = self.coder.model, as_levels(level), OWN_STEPS + self.refine_steps
        gains = model.quantiser.gains(levels.to(model.device)).flatten().cpu()
        curvatures = 2 * STEP_BITS * gains.square() / distortion_weight(levels)
        for step in range(steps):
            decoded = self.coder.encode(latent, level)[1] if step else decoded
            _, gradient = error_gradient(model, decoded, self.image)
            latent = latent.lerp(decoded - gradient / curvatures, 2 / (4 + step))
            if self.progress:
                self.progress((step + 1) / steps)
        return latent


def _gain(level: int) -> float:
    """How much finer than at the level 0 the steps are."""
    return math.exp(LOG_GAIN * level / LEVEL_ONE)


def _level(gain: float) -> int:
    return round(LEVEL_ONE * math.log(gain) / LOG_GAIN)
