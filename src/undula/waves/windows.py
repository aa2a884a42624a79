"""Encoding, refining and decoding an image of any size, one window of patches at a time.

A window is computed with a margin as wide as the network can see, and the margin is then dropped.
The result is that of the whole image at once, so windows leave no seams.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from undula.signals import Description, Signal
from undula.waves.model import HiddenWaves
from undula.waves.pixels import to_rgb, to_samples

WINDOW = 768
"""Side in pixels, without the margin. It alone sets the working memory."""

Box = tuple[slice, ...]


def in_pixels(box: Box, patch: int) -> Box:
    return tuple(slice(span.start * patch, span.stop * patch) for span in box)


def windows(shape: tuple[int, ...], patch: int, reach: int) -> Iterator[tuple[Box, ...]]:
    """Cover an image of `shape` pixels, for a network that sees `reach` pixels around a patch.

    Yields, in patches: a window, the same with its margin, and where the first lies in the second.
    """
    side, margin = max(WINDOW // patch, 1), math.ceil(reach / patch)

    def spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
        for start in range(0, length, side):
            stop, low = min(start + side, length), max(start - margin, 0)
            yield slice(start, stop), slice(low, stop + margin), slice(start - low, stop - low)

    for along_axes in product(*(spans(math.ceil(pixels / patch)) for pixels in shape)):
        yield tuple(zip(*along_axes, strict=True))


@torch.no_grad()
def encode_samples(model: HiddenWaves, image: Signal) -> Tensor:
    """An image's latent, without a batch axis, on the CPU."""
    return model.within_budget(partial(initial_conditions, model, image), 1)[0].cpu()


@torch.no_grad()
def initial_conditions(model: HiddenWaves, image: Signal, levels: Tensor | None) -> Tensor:
    """(1, rows, columns, M, C), on the CPU."""
    config, description = model.config, image.description
    grid = config.latent_shape(*description.shape)[:2]
    latent = torch.empty(*grid, config.paths, config.channels, dtype=torch.float32)
    with model.evaluating():
        for core, outer, inner in windows(description.shape, config.patch, model.encoder.reach):
            rgb = to_rgb(image.samples[in_pixels(outer, config.patch)], description)
            found = model.initial_conditions(rgb[None].to(model.device), levels)
            latent[core] = found[0][inner].cpu()
    return latent[None]


def unpacked(model: HiddenWaves, latent: Tensor) -> Tensor:
    """The initial conditions that a latent without a batch axis holds."""
    return model.unpacked(latent[None].to(model.device))[0].to(latent.device)


@torch.no_grad()
def decode_samples(model: HiddenWaves, latent: Tensor, description: Description) -> np.ndarray:
    """Samples (height, width, channels) as `description` gives them."""
    samples = np.empty((*description.shape, description.channels), description.dtype)
    with model.evaluating():
        for box, rgb in decode_windows(model, unpacked(model, latent), description.shape):
            samples[box] = to_samples(rgb, description)
    return samples


def decode_windows(
    model: HiddenWaves, latent: Tensor, shape: tuple[int, ...]
) -> Iterator[tuple[Box, Tensor]]:
    """Each window's pixels in the image, and their values (3, height, width)."""
    patch = model.config.patch
    for core, outer, inner in windows(shape, patch, model.decoder.reach):
        rgb = model.decode(latent[outer][None].to(model.device))[0]
        rows, columns = in_pixels(core, patch)
        rgb = rgb[:, *in_pixels(inner, patch)]
        yield (rows, columns), rgb[:, : shape[0] - rows.start, : shape[1] - columns.start]


def refine(
    model: HiddenWaves,
    latent: Tensor,
    image: Signal,
    steps: int,
    progress: Callable[[float], None] | None = None,
) -> Tensor:
    """Lower the squared error of `latent` in about `steps` passes.

    L-BFGS with a line search needs no learning rate, which would differ from model to model, and
    never ends above where it began.
    """
    best, latent = (math.inf, latent), latent.contiguous().clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [latent], max_iter=steps, max_eval=steps, history_size=8, line_search_fn="strong_wolfe"
    )
    passes = 0

    def squared_error() -> float:
        nonlocal passes, best
        total, latent.grad = error_gradient(model, latent.detach(), image)
        if not (math.isfinite(total) and latent.grad.isfinite().all()):
            raise FloatingPointError
        if total < best[0]:
            best = total, latent.detach().clone()
        passes += 1
        if progress:
            progress(min(passes / steps, 1.0))
        return total

    with suppress(FloatingPointError):  # A small decoder overflows on some images.
        optimiser.step(squared_error)
    return best[1]


@torch.enable_grad()
def error_gradient(model: HiddenWaves, latent: Tensor, image: Signal) -> tuple[float, Tensor]:
    """The sum of the pixels' mean squared errors and its gradient, found in bounded memory."""
    description, latent = image.description, latent.clone().requires_grad_()
    grey = description.channels - description.alpha == 1
    conditions = unpacked(model, latent)
    total, gradient = 0.0, torch.zeros_like(conditions)
    for box, rgb in decode_windows(model, conditions, description.shape):
        difference = rgb - to_rgb(image.samples[box], description).to(rgb.device)
        # A grey image is the mean of the three channels, which leaves the colours free.
        error = difference.mean(0).square().sum() if grey else difference.square().sum() / 3
        gradient += torch.autograd.grad(error, conditions)[0]
        total += error.item()
    return total, torch.autograd.grad((conditions * gradient).sum(), latent)[0].contiguous()
