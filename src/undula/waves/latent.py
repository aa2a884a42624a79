"""An image as initial conditions, and as a `.und` file of the kind "waves"."""

import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from undula.config.sizes import SLACK, parse_size
from undula.errors import UndulaError
from undula.fields.metrics import psnr, ssim
from undula.signals import Description, Signal
from undula.signals.limits import MAX_INPUT_VALUES
from undula.storage.container import Container, read_container, to_bytes, write_container
from undula.waves.compression import LARGEST, Coded, compress
from undula.waves.model import HiddenWaves
from undula.waves.pixels import check_image, is_transparent
from undula.waves.pretrained import bundled_folders
from undula.waves.windows import decode_samples, encode_samples, refine

KIND = "waves"


@dataclass(frozen=True)
class LatentImage:
    initial_conditions: np.ndarray
    """float16: (rows, columns, M, C)."""
    model_hash: str
    description: Description
    encoding: dict[str, Any]
    """How it was made, and the quality measured then: refine_steps, psnr and ssim."""
    coded: Coded | None = None
    """What the file holds in place of the initial conditions, if it was made to a size."""

    @property
    def report(self) -> dict[str, Any]:
        """What `undula info` shows, as JSON values."""
        _, _, paths, channels = self.initial_conditions.shape
        return self.encoding | {
            "latent_size": self.initial_conditions.size,
            "paths": paths,
            "wave_equations": channels,
            "model_hash": self.model_hash,
        }

    @classmethod
    def encode(
        cls,
        image: Signal,
        model: HiddenWaves,
        *,
        refine_steps: int = 0,
        size: int | str | None = None,
        name: str = "The image",
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Encode an image of any size, and measure what decoding it gives.

        With `size`, the file has at most so many bytes.
        """
        size = None if size is None else parse_size(size)
        check_image(image.description, name)
        if is_transparent(image):
            raise UndulaError(
                f"{name} has transparent pixels, which Hidden Waves cannot hold; "
                "flatten it onto a background, or use `undula fit`."
            )
        latent, coded = stored_latent(model, image, refine_steps, progress), None
        draft = {"refine_steps": refine_steps, "psnr": 10 * math.pi, "ssim": 1 / math.sqrt(7)}
        whole = cls(latent.numpy(), model.fingerprint(), image.description, draft)

        def file_size(coded: Coded | None) -> int:
            return len(to_bytes(replace(whole, coded=coded).to_container())) + SLACK

        if size and file_size(None) > size:
            coded = compress(model, latent, size, file_size)
            latent = torch.from_numpy(coded.latent(latent.shape))
        samples = decode_samples(model, latent.float(), image.description)
        quality = {"psnr": psnr(image.samples, samples), "ssim": ssim(image.samples, samples)}
        encoding = {"refine_steps": refine_steps, **quality}
        return replace(whole, initial_conditions=latent.numpy(), encoding=encoding, coded=coded)

    def decode(
        self, model_dir: Path | None = None, device: torch.device | str = "cpu"
    ) -> np.ndarray:
        """Samples (height, width, channels) in the source's dtype.

        Without a folder, the model is the bundled one that the file names, of whichever release.
        """
        if model_dir is not None:
            return self.decode_with(HiddenWaves.from_pretrained(model_dir).to(device))
        for folder in bundled_folders():
            model = HiddenWaves.from_pretrained(folder)
            if model.fingerprint() == self.model_hash:
                return self.decode_with(model.to(device))
        raise UndulaError(
            f"This image was encoded with the model {self.model_hash[:12]}, which is not in this "
            "release of Undula; give its folder with --model, or upgrade."
        )

    def decode_with(self, model: HiddenWaves) -> np.ndarray:
        """As `decode`, with a model that is already loaded."""
        if (other := model.fingerprint()) != self.model_hash:
            raise UndulaError(
                f"This image was encoded with the model {self.model_hash[:12]}, not {other[:12]}; "
                "give that model's folder with --model, or none for a bundled model."
            )
        if self.initial_conditions.shape != model.config.latent_shape(*self.description.shape):
            raise UndulaError("The initial conditions do not fit the image; encode it again.")
        latent = torch.tensor(self.initial_conditions, dtype=torch.float32)
        return decode_samples(model, latent, self.description)

    def save(self, path: str | Path) -> None:
        write_container(Path(path), self.to_container())

    def to_container(self) -> Container:
        header: dict[str, Any] = {
            "signal": self.description.to_json(),
            "model_hash": self.model_hash,
            "encoding": self.encoding,
        }
        if self.coded:
            header["shape"] = self.initial_conditions.shape
            return Container(KIND, header, self.coded.arrays())
        return Container(KIND, header, {"initial_conditions": self.initial_conditions})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.from_container(read_container(Path(path)))

    @classmethod
    def from_container(cls, container: Container) -> Self:
        header = container.header
        try:
            description = Description.from_json(header["signal"])
            (latent, coded), model_hash = _initial_conditions(container), header["model_hash"]
            encoding = {key: header["encoding"][key] for key in ("refine_steps", "psnr", "ssim")}
            check_image(description, "The image")
            valid = (
                container.kind == KIND
                and (latent.ndim, latent.dtype) == (4, np.float16)
                and re.fullmatch("[0-9a-f]{64}", model_hash)
                and all(value is None or math.isfinite(value) for value in encoding.values())
            )
        except (ArithmeticError, KeyError, TypeError, ValueError, zlib.error):
            valid = False
        if not valid:
            raise UndulaError("The file is not a valid Hidden Waves image; encode it again.")
        return cls(latent, model_hash, description, encoding, coded)


def _initial_conditions(container: Container) -> tuple[np.ndarray, Coded | None]:
    if "initial_conditions" in container.arrays:
        return container.arrays["initial_conditions"], None
    shape = tuple(container.header["shape"])
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise ValueError("it claims too many initial conditions")
    coded = Coded.from_arrays(container.arrays, shape[0] * shape[1], math.prod(shape[2:]))
    return coded.latent(shape), coded


def stored_latent(
    model: HiddenWaves,
    image: Signal,
    refine_steps: int = 0,
    progress: Callable[[float], None] | None = None,
) -> torch.Tensor:
    """The initial conditions as a file holds them: encoded, refined and rounded to float16."""
    if refine_steps < 0:
        raise UndulaError(f"Got {refine_steps} refinement steps; give 0 or more.")
    with model.evaluating():
        latent = encode_samples(model, image)
    if refine_steps:
        latent = refine(model, latent, image, refine_steps, progress)
    return latent.nan_to_num().clamp(-LARGEST, LARGEST).half()
