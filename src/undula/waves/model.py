"""The autoencoder: image -> initial conditions -> waves -> image.

An image is cut into square patches, and each patch has its own M initial conditions of C numbers.
In the paper a patch is the whole image. The decoder runs over the patches' maps joined together,
so their borders are not edges to it. A *latent* is (batch, rows, columns, M, C).
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from undula.errors import UndulaError
from undula.waves import pretrained
from undula.waves.config import ModelConfig
from undula.waves.nn.entropy_model import EntropyModel, Quantiser
from undula.waves.nn.mobile_former import MobileFormer
from undula.waves.nn.paper_decoder import PaperDecoder, Repetition, Upsampling
from undula.waves.nn.plane_waves import PlaneWaves, WavePooling
from undula.waves.nn.pooling import AttentionPooling, LinearPooling, join_patches, split_patches
from undula.waves.nn.propagation import Finola
from undula.waves.nn.pyramid import PyramidDecoder, PyramidEncoder
from undula.waves.nn.small import SmallDecoder, SmallEncoder

# The networks see pixels with roughly zero mean and unit deviation.
PIXEL_MEAN, PIXEL_DEVIATION = 0.5, 0.25
TOLERANCE = 0.02
"""How far outside [0, 1] an input may lie, as it does after rounding or a gentle filter."""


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
            self.positions = nn.Parameter(torch.randn(config.map_size, config.map_size, channels))
        self.decoder = _decoder(config, channels)
        if config.codec:
            self.quantiser = Quantiser(config.paths * config.channels)
            self.entropy_model = EntropyModel(config.paths * config.channels)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_pretrained(
        cls, source: str | Path | None = None, *, latent_size: int | None = None
    ) -> Self:
        """Load a bundled model, or the one in a folder, ready for inference on the CPU.

        `latent_size` picks among a model's sizes, by the numbers that stand for 256x256 pixels.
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
        """(batch, 3, height, width) in [0, 1] -> (batch, rows, columns, M, C).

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
        return self.initial_conditions(images)

    def initial_conditions(self, images: Tensor) -> Tensor:
        """`encode` without its checks, which wait for the device."""
        patch, (height, width) = self.config.patch, images.shape[2:]
        images = functional.pad(images, (0, -width % patch, 0, -height % patch), mode="replicate")
        images = (images - PIXEL_MEAN) / PIXEL_DEVIATION
        images = images.to(next(self.parameters()).dtype, memory_format=torch.channels_last)
        # Never recomputed: BatchNorm would count the batch twice in its running statistics.
        patches = split_patches(self.encoder(images), patch // self.config.encoder_stride)
        return self.pooling(patches.flatten(3, 4).flatten(0, 2)).unflatten(0, patches.shape[:3])

    def decode(self, latent: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """(batch, rows, columns, M, C) -> (batch, 3, height, width), near [0, 1] but not clamped.

        The result fills whole patches, unless `size` gives the (height, width) to cut it to.
        """
        images = self.decode_maps(self.feature_maps(latent))
        return images if size is None else images[:, :, : size[0], : size[1]]

    def feature_maps(self, latent: Tensor) -> Tensor:
        """Each patch's solution z: (batch, rows, columns, map_size, map_size, channels)."""
        paths, channels = self.config.paths, self.config.channels
        if latent.ndim != 5 or latent.shape[3:] != (paths, channels):
            raise UndulaError(
                f"Got a latent of shape {tuple(latent.shape)}; give one that this model encoded, "
                f"of shape (batch, rows, columns, {paths}, {channels})."
            )
        return self._run(self.generator, latent.flatten(0, 2)).unflatten(0, latent.shape[:3])

    def decode_maps(self, maps: Tensor) -> Tensor:
        """The images that `feature_maps` stand for."""
        if self.positions is not None:
            maps = maps + self.positions
        pixels = self._run(self.decoder, join_patches(maps))
        pixels = pixels.to(next(self.parameters()).dtype) * PIXEL_DEVIATION + PIXEL_MEAN
        if self.config.decoder == "pyramid":
            # The gradient passes the clamp, so that a pixel beyond it can come back.
            return pixels.detach().clamp(0, 1) + (pixels - pixels.detach())
        # The others can overflow on images unlike those they learned from. Training must see that.
        return pixels if self.training else pixels.nan_to_num(PIXEL_MEAN, 1, 0)

    def unrounded(self, latent: Tensor, levels: Tensor) -> Tensor:
        """What a codec rounds at each image's level: (batch, M * C, rows, columns)."""
        centred = latent - self.pooling.get_parameter("offset")
        return self.quantiser(centred.flatten(3).movedim(3, 1), levels)

    def restored(self, counts: Tensor, levels: Tensor) -> Tensor:
        """The latent that a codec's rounded numbers stand for."""
        offset = self.pooling.get_parameter("offset")
        return (
            self.quantiser.restore(counts, levels).movedim(1, 3).unflatten(3, offset.shape) + offset
        )

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct images."""
        return self.decode(self.encode(images), (images.shape[2], images.shape[3]))

    def _run(self, stage: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        """When recomputing, go one item at a time: only one item's activations are ever held."""
        if not (self.recompute and torch.is_grad_enabled()):
            return stage(batch)
        return torch.cat([checkpoint(stage, item, use_reentrant=False) for item in batch.split(1)])


def _encoder(config: ModelConfig) -> SmallEncoder | PyramidEncoder | MobileFormer:
    if config.encoder == "mobile-former":
        return MobileFormer(config.patch)
    if config.encoder == "pyramid":
        return PyramidEncoder(config.width, config.blocks)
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
    decoder = PyramidDecoder if config.decoder == "pyramid" else SmallDecoder
    return decoder(channels, config.cell, config.width, config.blocks)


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
