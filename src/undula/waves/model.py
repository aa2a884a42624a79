"""The autoencoder: image -> initial conditions -> waves -> image.

An image is cut into square patches, and each patch has its own M initial conditions of C numbers.
In the paper a patch is the whole image. The decoder runs over the patches' maps joined together,
so their borders are not edges to it. A *latent* is (batch, rows, columns, M, C), or for a
model with a budget, the same packed into fewer numbers: see `nn.allocation`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from undula.errors import UndulaError
from undula.waves import pretrained
from undula.waves.config import ModelConfig
from undula.waves.nn.allocation import Allocation
from undula.waves.nn.entropy_model import EntropyModel
from undula.waves.nn.levels import levels_of, with_levels
from undula.waves.nn.mobile_former import MobileFormer
from undula.waves.nn.paper_decoder import PaperDecoder, Repetition, Upsampling
from undula.waves.nn.plane_waves import PlaneWaves, WavePooling
from undula.waves.nn.pooling import AttentionPooling, LinearPooling, join_patches, split_patches
from undula.waves.nn.propagation import Finola
from undula.waves.nn.pyramid import PyramidDecoder, PyramidEncoder
from undula.waves.nn.quantiser import Quantiser, rounded
from undula.waves.nn.small import SmallDecoder, SmallEncoder
from undula.waves.nn.weights import normal

# The networks see pixels with roughly zero mean and unit deviation.
PIXEL_MEAN, PIXEL_DEVIATION = 0.5, 0.25
LEVEL_ROUNDS = 2
"""Times that an image is encoded, each at the level that its budget called for the time before."""
TOLERANCE = 0.02
"""How far outside [0, 1] an input may lie, as it does after rounding or a gentle filter."""

Find = Callable[[Tensor | None], Tensor]
"""From some images' levels to their initial conditions."""


class HiddenWaves(nn.Module):
    """Hidden Waves ("On the Hidden Waves of Image"), or one of that paper's controls.

    >>> model = HiddenWaves.from_pretrained()
    >>> latent = model.encode(torch.rand(1, 3, 256, 256))
    >>> model.decode(latent).shape
    torch.Size([1, 3, 256, 256])
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.recompute = False
        """Whether to compute activations again in the backward pass instead of keeping them."""
        self.encoder = _encoder(config)
        self.pooling = _pooling(config, self.encoder.out_channels)
        self.generator, channels = _generator(config)
        self.positions = None
        if config.position_embedding or config.speeds == "ones" or config.generator == "repetition":
            self.positions = normal(config.map_size, config.map_size, channels)
        self.decoder = _decoder(config, channels)
        if config.codec:
            self.quantiser = Quantiser(config.channels)
            self.entropy_model = EntropyModel(config.channels)
        if config.budget:
            self.allocation = Allocation(config.channels)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_pretrained(
        cls, source: str | Path | None = None, *, latent_size: int | None = None
    ) -> Self:
        """Load a bundled model, or the one in a folder, ready for inference on the CPU.

        `latent_size` sets a model's budget, by the numbers that stand for 256x256 pixels.
        """
        return pretrained.load(cls, source, latent_size)

    def save_pretrained(self, folder: str | Path, *, force: bool = False) -> None:
        """Write config.json and model.safetensors. Only `force` replaces a model that is there."""
        pretrained.save(Path(folder), self.config, self.state_dict(), force=force)

    def fingerprint(self) -> str:
        """The hash by which a `.und` file names this model."""
        return pretrained.fingerprint(self.config, self.state_dict())

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def offset(self) -> Tensor:
        """What linear pooling adds to every patch's initial conditions."""
        return self.pooling.get_parameter("offset")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Use BatchNorm's running statistics inside the block, and leave them unchanged."""
        was_training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(was_training)

    def encode(self, images: Tensor) -> Tensor:
        """(batch, 3, height, width) in [0, 1] -> (batch, rows, columns, M, C or the budget).

        The last row and column of pixels are repeated to fill whole patches.
        """
        if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
            raise UndulaError(
                f"Got {images.dtype} of shape {tuple(images.shape)}; "
                "give floats in [0, 1] of shape (batch, 3, height, width)."
            )
        if images.numel() and not images.is_meta and not torch.compiler.is_compiling():
            low, high = map(float, images.detach().aminmax())
            if not -TOLERANCE <= low <= high <= 1 + TOLERANCE:
                found = "NaN" if math.isnan(low) else f"values from {low:.4g} to {high:.4g}"
                raise UndulaError(f"Got images with {found}; scale or clamp them to [0, 1].")
        return self.within_budget(partial(self.initial_conditions, images), len(images))

    def within_budget(self, find: Find, count: int) -> Tensor:
        """The latent of `count` images."""
        if not (budget := self.config.budget):
            return find(None)
        values, choices, levels = self.allocated(find, count, budget)
        packed = self.allocation.pack(_by_patch(values), choices, levels, budget)
        return packed.reshape(*values.shape[:4], budget)

    def allocated(self, find: Find, count: int, budget: int) -> tuple[Tensor, Tensor, Tensor]:
        """Initial conditions less their offset, each patch's zone, and each image's level."""
        better = self.offset.new_full((count,), 0.5)
        for _ in range(LEVEL_ROUNDS):
            values = find(levels := better).to(self.device) - self.offset
            choices, better = self.allocation.choose(_by_patch(values), levels, budget)
        return values, choices, levels

    def unpacked(self, latent: Tensor) -> Tensor:
        """A latent's initial conditions: (batch, rows, columns, M, C). Those pass unchanged."""
        config = self.config
        if latent.ndim == 5 and latent.shape[3:] == (config.paths, config.channels):
            return latent
        # The packing describes itself, so any budget can be read.
        if config.budget and latent.ndim == 5 and latent.shape[3] == 1 < latent.shape[4]:
            values, levels = self.allocation.unpack(_by_patch(latent))
            return with_levels(
                values.reshape(*latent.shape[:4], config.channels) + self.offset, levels
            )
        raise UndulaError(
            f"Got a latent of shape {tuple(latent.shape)}; give one that this model encoded, of "
            f"shape (batch, rows, columns, {config.paths}, {config.budget or config.channels})."
        )

    def initial_conditions(self, images: Tensor, levels: Tensor | None = None) -> Tensor:
        """All M x C of each patch, without the checks of `encode`, which wait for the device.

        A model with levels takes the finest, unless each image's is given.
        """
        patch, (height, width) = self.config.patch, images.shape[2:]
        images = functional.pad(images, (0, -width % patch, 0, -height % patch), mode="replicate")
        images = (images - PIXEL_MEAN) / PIXEL_DEVIATION
        images = images.to(next(self.parameters()).dtype, memory_format=torch.channels_last)
        # Never recomputed: BatchNorm would count the batch twice in its running statistics.
        if self.config.has_levels:
            levels = images.new_ones(len(images)) if levels is None else levels.clamp(0, 1)
        features = self.encoder(images) if levels is None else self.encoder(images, levels)
        patches = split_patches(features, patch // self.config.encoder_stride)
        latent = self.pooling(patches.flatten(3, 4).flatten(0, 2)).unflatten(0, patches.shape[:3])
        return latent if levels is None else with_levels(latent, levels)

    def decode(self, latent: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """A latent -> (batch, 3, height, width), near [0, 1] or, from a pyramid, within it.

        The result fills whole patches, unless `size` gives the (height, width) to cut it to.
        """
        latent = self.unpacked(latent)
        levels = [levels_of(latent)] if self.config.has_levels else []
        images = self.decode_maps(self.feature_maps(latent), *levels)
        return images if size is None else images[:, :, : size[0], : size[1]]

    def feature_maps(self, latent: Tensor) -> Tensor:
        """Each patch's solution z: (batch, rows, columns, map_size, map_size, channels)."""
        latent = self.unpacked(latent)
        return self._run(self.generator, latent.flatten(0, 2)).unflatten(0, latent.shape[:3])

    def decode_maps(self, maps: Tensor, *levels: Tensor) -> Tensor:
        """The images that `feature_maps` stand for, at their levels if the model has any."""
        if self.positions is not None:
            maps = maps + self.positions
        pixels = self._run(self.decoder, join_patches(maps), *levels)
        pixels = pixels.to(next(self.parameters()).dtype) * PIXEL_DEVIATION + PIXEL_MEAN
        if self.config.decoder == "pyramid":
            # The gradient passes the clamp, so that a pixel beyond it can come back.
            return pixels.detach().clamp(0, 1) + (pixels - pixels.detach())
        # The others can overflow on images unlike those they learned from. Training must see that.
        return pixels if self.training else pixels.nan_to_num(PIXEL_MEAN, 1, 0)

    def in_steps(self, latent: Tensor, levels: Tensor) -> Tensor:
        """A codec's initial conditions at each image's level: (batch, C, rows, columns)."""
        return self.quantiser((latent - self.offset).flatten(3).movedim(3, 1), levels)

    def restored(self, values: Tensor, levels: Tensor) -> Tensor:
        """The inverse of `in_steps`."""
        centred = (values / self.quantiser.gains(levels)).movedim(1, 3)[:, :, :, None]
        return with_levels(centred + self.offset, levels)

    def at_levels(self, latent: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """What a codec or a budget leaves of initial conditions, and each image's cost in bits."""
        if self.config.codec:
            values, costs = self.in_steps(latent, levels), []

            def reveal(channels: slice, mask: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
                distances, bits = rounded(values[:, channels][..., mask] - means, log_scales)
                costs.append(bits.sum((1, 2)))
                return distances

            decoded = self.entropy_model(levels, values.shape[2:], reveal)
            return self.restored(decoded, levels), torch.stack(costs).sum(0)
        with torch.autocast(latent.device.type, enabled=False):
            kept, bits = self.allocation(_by_patch(latent - self.offset), levels)
        return with_levels(kept.view_as(latent) + self.offset, levels), bits

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct images."""
        return self.decode(self.encode(images), (images.shape[2], images.shape[3]))

    def _run(self, stage: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """When recomputing, go one item at a time: only one item's activations are ever held."""
        if not (self.recompute and torch.is_grad_enabled()):
            return stage(*batches)
        items = zip(*(batch.split(1) for batch in batches), strict=True)
        return torch.cat([checkpoint(stage, *item, use_reentrant=False) for item in items])


def _by_patch(latent: Tensor) -> Tensor:
    """(batch, patches, numbers)"""
    return latent.flatten(3).flatten(1, 2)


def _encoder(config: ModelConfig) -> SmallEncoder | PyramidEncoder | MobileFormer:
    if config.encoder == "mobile-former":
        return MobileFormer(config.patch)
    if config.encoder == "pyramid":
        return PyramidEncoder(config)
    return SmallEncoder(config.width, config.blocks // 2)


def _pooling(config: ModelConfig, features: int) -> nn.Module:
    if config.generator == "plane-waves":
        return WavePooling(features, config.channels, config.map_size)
    pooling = LinearPooling if config.pooling == "linear" else AttentionPooling
    places = (config.patch // config.encoder_stride) ** 2
    return pooling(features, places, config.paths, config.channels)


def _decoder(config: ModelConfig, channels: int) -> SmallDecoder | PyramidDecoder | PaperDecoder:
    if config.decoder == "paper":
        return PaperDecoder(channels, config.cell)
    if config.decoder == "pyramid":
        return PyramidDecoder(config, channels)
    return SmallDecoder(channels, config.cell, config.width, config.blocks)


def _generator(config: ModelConfig) -> tuple[nn.Module, int]:
    """The module from (patches, M, C) to (patches, map_size, map_size, channels), and channels."""
    size, numbers = config.map_size, config.paths * config.channels
    if config.generator == "repetition":
        return Repetition(size), numbers
    if config.generator == "plane-waves":
        return PlaneWaves(numbers, size), numbers // size**2
    if config.generator == "convolution":
        width = 512 if config.decoder == "paper" else config.width
        return Upsampling(numbers, size, width), width
    waves = Finola(config.channels, config.paths, (size, size), config.starts, config.speeds)
    return waves, config.channels
