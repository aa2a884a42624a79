"""Running a model over an image of any size, one window of patches at a time.

A window is computed with a margin as wide as the network can see, and the margin is then dropped.
The result is that of the whole image at once, so windows leave no seams.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from undula.signals import Description, Signal
from undula.waves.model import HiddenWaves
from undula.waves.pixels import to_rgb, to_samples

WINDOW = 384
"""Side in pixels, without the margin. It alone sets the working memory."""

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Window:
    """Rows and columns of patches."""

    core: Box
    outer: Box
    """The core with its margin."""

    @property
    def inner(self) -> Box:
        """The core, counted from the corner of `outer`."""
        rows, columns = (
            slice(core.start - outer.start, core.stop - outer.start)
            for core, outer in zip(self.core, self.outer, strict=True)
        )
        return rows, columns


def in_pixels(box: Box, patch: int) -> Box:
    rows, columns = (slice(span.start * patch, span.stop * patch) for span in box)
    return rows, columns


def windows(shape: tuple[int, ...], patch: int, reach: int) -> Iterator[Window]:
    """Cover an image of `shape` pixels, for a network that sees `reach` pixels around a patch."""
    side, margin = max(WINDOW // patch, 1), math.ceil(reach / patch)

    def spans(pixels: int) -> Iterator[tuple[slice, slice]]:
        length = math.ceil(pixels / patch)
        for start in range(0, length, side):
            stop = min(start + side, length)
            yield slice(start, stop), slice(max(start - margin, 0), min(stop + margin, length))

    for rows, outer_rows in spans(shape[0]):
        for columns, outer_columns in spans(shape[1]):
            yield Window((rows, columns), (outer_rows, outer_columns))


@torch.no_grad()
def encode_samples(model: HiddenWaves, image: Signal) -> Tensor:
    """The initial conditions (rows, columns, M, C) of an image, on the CPU."""
    config, description = model.config, image.description
    latent = torch.empty(config.latent_shape(*description.shape), dtype=torch.float32)
    for window in windows(description.shape, config.patch, model.encoder.reach):
        rgb = to_rgb(image.samples[in_pixels(window.outer, config.patch)], description)
        latent[window.core] = model.encode(rgb[None].to(model.device))[0][window.inner].cpu()
    return latent


@torch.no_grad()
def decode_samples(model: HiddenWaves, latent: Tensor, description: Description) -> np.ndarray:
    """Samples (height, width, channels) as `description` gives them."""
    samples = np.empty((*description.shape, description.channels), description.dtype)
    with model.evaluating():
        for box, rgb in decode_windows(model, latent, description.shape):
            samples[box] = to_samples(rgb, description)
    return samples


def decode_windows(
    model: HiddenWaves, latent: Tensor, shape: tuple[int, ...]
) -> Iterator[tuple[Box, Tensor]]:
    """Each window's pixels in the image, and their values (3, height, width)."""
    patch = model.config.patch
    for window in windows(shape, patch, model.decoder.reach):
        rgb = model.decode(latent[window.outer][None].to(model.device))[0]
        rows, columns = in_pixels(window.core, patch)
        core = rgb[:, *in_pixels(window.inner, patch)]
        yield (rows, columns), core[:, : shape[0] - rows.start, : shape[1] - columns.start]
