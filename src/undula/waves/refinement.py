"""Improving on the encoder: optimising one image's initial conditions against the frozen model."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from undula.signals import Signal
from undula.waves.model import HiddenWaves
from undula.waves.pixels import to_rgb
from undula.waves.windows import decode_windows


def refine(
    model: HiddenWaves,
    latent: Tensor,
    image: Signal,
    steps: int,
    progress: Callable[[float], None] | None = None,
) -> Tensor:
    """Lower the squared error of `latent` (rows, columns, M, C) in about `steps` passes.

    L-BFGS with a line search needs no learning rate, which would differ from model to model, and
    never ends above where it began. Gradients are summed window by window, in bounded memory.
    """
    description = image.description
    grey = description.channels - description.alpha == 1
    best, latent = (math.inf, latent), latent.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [latent], max_iter=steps, max_eval=steps, history_size=8, line_search_fn="strong_wolfe"
    )
    passes = 0

    def squared_error() -> float:
        nonlocal passes, best
        optimiser.zero_grad()
        total = 0.0
        for box, rgb in decode_windows(model, latent, description.shape):
            difference = rgb - to_rgb(image.samples[box], description).to(rgb.device)
            # A grey image is the mean of the three channels, which leaves the colours free.
            error = (difference.mean(0) if grey else difference).square().sum()
            error.backward(inputs=[latent])
            total += error.item()
        if latent.grad is None or not (math.isfinite(total) and latent.grad.isfinite().all()):
            raise FloatingPointError
        if total < best[0]:
            best = total, latent.detach().clone()
        passes += 1
        if progress:
            progress(min(passes / steps, 1.0))
        return total

    with suppress(FloatingPointError):  # The decoder overflows on some images.
        optimiser.step(squared_error)
    return best[1]
