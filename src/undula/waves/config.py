"""What a model is and how it is trained. Each field is also a flag of `undula waves train`."""

import math
from dataclasses import dataclass, replace
from typing import Any

from undula.config import DEVICES
from undula.config.options import Options, option
from undula.errors import UndulaError

START_OFFSETS = {"centre": 0.0, "inner": 1 / 8, "scattered": 1 / 4, "outer": 3 / 8, "corners": 0.5}
"""Table 12: how far four starts lie from the centre on each axis, as a share of the map."""
LEAST_BUDGET = 3
"""A lone patch's length, its first initial condition and the level."""


def _option(default: Any, help: str, *, choices: tuple[str, ...] = (), least: int = 1) -> Any:
    metavar = {int: "N", float: "X"}.get(type(default))
    return option(type(default), metavar, help, default, choices=choices, least=least)


@dataclass(frozen=True)
class ModelConfig(Options):
    """The architecture, as stored in config.json.

    Released models must keep their meaning and their hash: never change a default here, and give a
    new field the default that means what its absence did. Presets are free to change.
    """

    channels: int = _option(16, "C, the number of wave equations", least=2)
    paths: int = _option(2, "M, the number of initial conditions of a patch")
    patch: int = _option(16, "side in pixels of the square that one set of waves covers")
    map_size: int = _option(4, "side in cells of a patch's feature map", least=2)
    starts: str = _option("scattered", "where the paths start", choices=tuple(START_OFFSETS))
    speeds: str = _option("complex", "kind of wave speeds", choices=("complex", "real", "ones"))
    generator: str = _option(
        "waves",
        "what makes the feature map: waves, their diagonal form, or one of the paper's controls",
        choices=("waves", "plane-waves", "convolution", "repetition"),
    )
    position_embedding: bool = _option(
        False, "add a learned vector to each cell; all-one speeds and repetition always do"
    )
    encoder: str = _option("small", "the encoder", choices=("small", "pyramid", "mobile-former"))
    pooling: str = _option(
        "linear", "how features become initial conditions", choices=("linear", "attention")
    )
    decoder: str = _option("small", "the decoder", choices=("small", "pyramid", "paper"))
    width: int = _option(64, "channels of a small or pyramid network at its finest cells")
    blocks: int = _option(4, "residual blocks in the main stage of such a decoder")
    codec: bool = _option(False, "learn an entropy model too, for --size and --psnr")
    budget: int = _option(
        0, "numbers a patch on average, which busy patches get more of; 0 for M x C each", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patch % self.encoder_stride:
            raise UndulaError(
                f"The {self.encoder} encoder cannot take a patch of {self.patch} pixels; "
                f"give a multiple of {self.encoder_stride}."
            )
        if self.patch % self.map_size:
            raise UndulaError(
                f"A map of {self.map_size} cells does not divide a patch of {self.patch} pixels; "
                "choose a map size that does."
            )
        if self.decoder == "paper" and self.cell not in (2, 4, 8, 16):
            raise UndulaError(
                f"The paper has no decoder that enlarges {self.cell} times; "
                "make the patch 2, 4, 8 or 16 times the map size."
            )
        if self.decoder == "pyramid" and (16 % self.cell or self.patch % 16):
            raise UndulaError(
                f"The pyramid decoder cannot enlarge {self.cell} times to {self.patch} pixels; "
                "make the patch a multiple of 16, and 1, 2, 4, 8 or 16 times the map size."
            )
        if self.generator == "plane-waves" and (
            self.paths > 1
            or self.cell != self.encoder_stride
            or self.channels % (2 * self.map_size**2)
        ):
            raise UndulaError(
                f"Plane waves take one path, a map with a cell for every {self.encoder_stride} "
                "pixels, and channels that are a multiple of twice its cells; give those."
            )
        needed = "pyramid", "linear", "waves", "pyramid", 1
        parts = self.encoder, self.pooling, self.generator, self.decoder, self.paths
        if self.has_levels and (parts != needed or self.channels < 96):
            raise UndulaError(
                "A codec or a budget takes the pyramid, linear pooling and one path of at least "
                "96 waves; give those."
            )
        if self.budget and (self.codec or not LEAST_BUDGET <= self.budget < self.channels):
            raise UndulaError(
                f"Got a budget of {self.budget} numbers a patch; give {LEAST_BUDGET} to "
                f"{self.channels - 1}, and none to a codec."
            )
        if self.generator == "convolution" and (
            self.map_size.bit_count() > 1 or self.paths * self.channels % 4
        ):
            raise UndulaError(
                "The convolutional control doubles a 2x2 map; give a map size that is a power of "
                "two, and paths times channels that is a multiple of 4."
            )

    @property
    def has_levels(self) -> bool:
        """Whether one set of weights serves many rates or latent sizes."""
        return self.codec or self.budget > 0

    @property
    def cell(self) -> int:
        """Pixels along the side of one cell of the map."""
        return self.patch // self.map_size

    @property
    def encoder_stride(self) -> int:
        return 8 if self.encoder == "small" else 16

    @property
    def image_side(self) -> int:
        """Side of the squares that it is evaluated on: the paper's 256 pixels, or one patch."""
        return max(256, self.patch)

    def latent_shape(self, height: int, width: int) -> tuple[int, int, int, int]:
        """(rows, columns, M, C) for an image of this size, with a budget in place of C."""
        rows, columns = math.ceil(height / self.patch), math.ceil(width / self.patch)
        return rows, columns, self.paths, self.budget or self.channels

    def latent_size(self, height: int, width: int) -> int:
        """How many numbers stand for an image of this size."""
        return math.prod(self.latent_shape(height, width))


@dataclass(frozen=True)
class TrainingConfig(Options):
    """Everything that decides the trained weights, beside the model and the images."""

    steps: int = _option(30_000, "optimiser steps", least=0)
    epochs: int = _option(0, "passes over the images, in place of --steps", least=0)
    time: float = _option(0.0, "seconds of training, in place of --steps", least=0)
    batch_size: int = _option(16, "crops in a step, over all processes")
    crop: int = _option(4, "side of a training crop, in patches")
    augmentation: str = _option(
        "crop",
        "crop: at the image's own scale, and mirrored; varied: also turned, rescaled and "
        "recoloured; resized-crop: the paper's",
        choices=("crop", "varied", "resized-crop"),
    )
    graphics: float = _option(0.0, "share of the crops that are drawn text and patterns", least=0)
    noise: float = _option(0.0, "added to the latent, as a share of its deviation", least=0)
    loss: str = _option(
        "psnr", "mse, or psnr: the logarithm of each crop's mse", choices=("mse", "psnr")
    )
    floor: float = _option(3e-4, "added to the mse under that logarithm", least=0)
    optimiser: str = _option("soap", "the optimiser", choices=("soap", "adamw"))
    learning_rate: float = _option(3e-3, "peak learning rate", least=0)
    weight_decay: float = _option(0.01, "decoupled decay of matrices and kernels", least=0)
    warmup: float = _option(0.02, "share of the steps in which the learning rate rises", least=0)
    schedule: str = _option("linear", "decay to zero after that", choices=("linear", "cosine"))
    clip: float = _option(1.0, "largest gradient norm; 0 for no limit", least=0)
    precision: str = _option(
        "auto",
        "of the encoder and decoder; auto is mixed on CUDA and on CPUs with bfloat16 arithmetic",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    half: bool = _option(False, "store the model's weights as float16, in half the bytes")
    held_out: int = _option(64, "images kept for validation, at most a tenth of all")
    validations: int = _option(20, "times to validate, evenly spaced")
    seed: int = _option(0, "seed of the first weights and of the crops", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.steps, self.epochs, self.time))) != 1:
            raise UndulaError(
                f"Got {self.steps} steps, {self.epochs} epochs and {self.time:g} seconds; "
                "set exactly one above zero."
            )
        if self.warmup >= 1:
            raise UndulaError(f"Got {self.warmup} for warmup; give a share of the run below 1.")


@dataclass(frozen=True)
class Resources(Options):
    """How a run uses the machine. These may change when it is resumed."""

    device: str = _option("auto", "auto is CUDA if present, else the CPU", choices=DEVICES)
    micro_batch: int = _option(
        0, "crops in one forward pass; 0 for as many as should fit in memory", least=0
    )
    recompute: bool = _option(False, "recompute activations in the backward pass, to save memory")
    compile: bool = _option(False, "fuse operations with torch.compile, which takes a while")
    workers: int = _option(0, "processes that decode images ahead of each trainer", least=0)
    checkpoint_every: int = _option(1000, "steps between checkpoints, beside each validation's")


_PYRAMID = ModelConfig(paths=1, encoder="pyramid", decoder="pyramid")
_BUNDLED = TrainingConfig(
    batch_size=8,
    crop=8,
    augmentation="varied",
    graphics=0.1,
    floor=1e-4,
    weight_decay=0.03,
    warmup=0.01,
    half=True,
    validations=4,
)
PRESETS: dict[str, tuple[ModelConfig, TrainingConfig]] = {
    "small": (
        replace(_PYRAMID, channels=32, width=32),
        TrainingConfig(graphics=0.1, learning_rate=2e-3),
    ),
    "sizes": (replace(_PYRAMID, channels=192, width=48, blocks=6, budget=32), _BUNDLED),
    "whole": (
        replace(
            _PYRAMID,
            channels=4096,
            patch=256,
            map_size=16,
            generator="plane-waves",
            width=32,
            blocks=3,
        ),
        replace(_BUNDLED, crop=1, batch_size=16, noise=0.01, learning_rate=2.5e-3, warmup=0.02),
    ),
    "codec": (
        replace(_PYRAMID, channels=384, map_size=2, width=48, blocks=6, codec=True),
        _BUNDLED,
    ),
    "paper": (
        ModelConfig(
            channels=1024,
            paths=4,
            patch=256,
            map_size=64,
            starts="centre",
            encoder="mobile-former",
            pooling="attention",
            decoder="paper",
        ),
        TrainingConfig(  # Table 9
            steps=0,
            epochs=100,
            batch_size=128,
            crop=1,
            augmentation="resized-crop",
            loss="mse",
            optimiser="adamw",
            learning_rate=1.5e-4 * 128 / 256,
            weight_decay=0.1,
            warmup=0.1,
            schedule="cosine",
            clip=0.0,
            held_out=512,
            validations=100,
        ),
    ),
}


def fine_tuning(model: ModelConfig) -> TrainingConfig:
    """The settings of `train --from`: five minutes, at a rate that keeps what the model knows."""
    crop = math.ceil(96 / model.patch)
    return TrainingConfig(
        steps=0,
        time=300,
        batch_size=max(256**2 // (crop * model.patch) ** 2, 1),
        crop=crop,
        noise=0 if model.has_levels else 0.01,
        floor=1e-5,
        learning_rate=4e-4,
        held_out=16,
        validations=4,
    )
