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
from undula.fields import metrics
from undula.signals import Description, Signal
from undula.signals.limits import MAX_INPUT_VALUES
from undula.storage.container import Container, read_container, to_bytes, write_container
from undula.waves import pretrained
from undula.waves.codec import LEVELS, Bitstream, Coder
from undula.waves.compression import LARGEST, Coded, compress
from undula.waves.config import LEAST_BUDGET
from undula.waves.header import latent_report
from undula.waves.model import HiddenWaves
from undula.waves.pixels import check_image, is_transparent
from undula.waves.rate_control import RateControl
from undula.waves.windows import decode_samples, encode_samples, refine, unpacked

KIND = "waves"


@dataclass(frozen=True)
class LatentImage:
    initial_conditions: np.ndarray | Bitstream
    """float16 (rows, columns, M, C or the budget), or the bytes from which a codec gets them."""
    model_hash: str
    description: Description
    encoding: dict[str, Any]
    """How it was made, and the quality measured then: refine_steps, psnr and ssim. Where the shape
    does not show the model's C, that too, as wave_equations."""
    coded: Coded | None = None
    """What the file holds in place of the initial conditions, if a model that is no codec made it
    to a size."""

    @property
    def report(self) -> dict[str, Any]:
        """What `undula info` shows, as JSON values."""
        return latent_report(self.initial_conditions.shape, self.encoding, self.model_hash)

    @classmethod
    def encode(
        cls,
        image: Signal,
        model: HiddenWaves,
        *,
        refine_steps: int = 0,
        size: int | str | None = None,
        psnr: float | None = None,
        name: str = "The image",
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Encode an image of any size, and measure what decoding it gives.

        With `size`, the file has at most so many bytes. A codec can aim for a `psnr` instead.
        """
        size = None if size is None else parse_size(size)
        check_goal(model, size, psnr, refine_steps)
        check_image(image.description, name)
        if is_transparent(image):
            raise UndulaError(
                f"{name} has transparent pixels, which Hidden Waves cannot hold; "
                "flatten it onto a background, or use `undula fit`."
            )
        draft = {"refine_steps": refine_steps, "psnr": 10 * math.pi, "ssim": 1 / math.sqrt(7)}
        draft |= {"wave_equations": model.config.channels} if model.config.budget else {}
        made = cls(np.empty(0), model.fingerprint(), image.description, draft)

        def file_size(**changes: Any) -> int:
            return len(to_bytes(replace(made, **changes).to_container())) + SLACK

        if model.config.codec and (size or psnr):
            control = RateControl(Coder(model), image, refine_steps, progress)
            stream, latent = (
                control.for_size(size, lambda stream: file_size(initial_conditions=stream))
                if size
                else control.for_psnr(psnr or 0)
            )
            made = replace(made, initial_conditions=stream)
        else:
            latent = stored_latent(model, image, refine_steps, progress)
            made = replace(made, initial_conditions=latent.numpy())
            if size and file_size() > size:
                latent = unpacked(model, latent.float()).detach()
                coded = compress(
                    model,
                    latent,
                    size,
                    lambda coded: file_size(initial_conditions=latent, coded=coded),
                )
                latent = torch.from_numpy(coded.latent(latent.shape))
                made = replace(made, initial_conditions=latent.numpy(), coded=coded)
        pair = image.samples, decode_samples(model, latent.float(), image.description)
        quality = {"psnr": metrics.psnr(*pair), "ssim": metrics.ssim(*pair)}
        return replace(made, encoding=draft | quality)

    def decode(
        self, model_dir: Path | None = None, device: torch.device | str = "cpu"
    ) -> np.ndarray:
        """Samples (height, width, channels) in the source's dtype.

        Without a folder, the model is the bundled one that the file names, of whichever release.
        """
        if model_dir is None and self.model_hash not in pretrained.RELEASED:
            raise UndulaError(
                f"This image was encoded with the model {self.model_hash[:12]}, which is not in "
                "this release of Undula; give its folder with --model, or upgrade."
            )
        source = model_dir or pretrained.BUNDLED / pretrained.RELEASED[self.model_hash]
        return self.decode_with(HiddenWaves.from_pretrained(source).to(device))

    def decode_with(self, model: HiddenWaves) -> np.ndarray:
        """As `decode`, with a model that is already loaded."""
        if (other := model.fingerprint()) != self.model_hash:
            raise UndulaError(
                f"This image was encoded with the model {self.model_hash[:12]}, not {other[:12]}; "
                "give that model's folder with --model, or none for a bundled model."
            )
        stored = self.initial_conditions
        config, grid = model.config, model.config.latent_shape(*self.description.shape)[:3]
        numbers = range(LEAST_BUDGET if config.budget else config.channels, config.channels + 1)
        fits = stored.shape[:3] == grid and stored.shape[3] in numbers
        if not fits or (isinstance(stored, Bitstream) and not config.codec):
            raise UndulaError("The initial conditions do not fit the image; encode it again.")
        if isinstance(stored, Bitstream):
            latent = Coder(model).decode(stored)
        else:
            latent = torch.tensor(stored, dtype=torch.float32)
        return decode_samples(model, latent, self.description)

    def save(self, path: str | Path) -> None:
        write_container(Path(path), self.to_container())

    def to_container(self) -> Container:
        header: dict[str, Any] = {
            "signal": self.description.to_json(),
            "model_hash": self.model_hash,
            "encoding": self.encoding,
        }
        stored = self.initial_conditions
        if isinstance(stored, Bitstream):
            header |= {"shape": stored.shape, "level": stored.level}
            return Container(KIND, header, {"coded counts": np.frombuffer(stored.data, np.uint8)})
        if self.coded:
            return Container(KIND, header | {"shape": stored.shape}, self.coded.arrays())
        return Container(KIND, header, {"initial_conditions": stored})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.from_container(read_container(Path(path)))

    @classmethod
    def from_container(cls, container: Container) -> Self:
        header = container.header
        try:
            description = Description.from_json(header["signal"])
            (latent, coded), model_hash = _initial_conditions(container), header["model_hash"]
            encoding = dict(header["encoding"])
            check_image(description, "The image")
            valid = (
                container.kind == KIND
                and len(latent.shape) == 4
                and encoding.keys() >= {"refine_steps", "psnr", "ssim"}
                and (isinstance(latent, Bitstream) or latent.dtype == np.float16)
                and re.fullmatch("[0-9a-f]{64}", model_hash)
                and all(value is None or math.isfinite(value) for value in encoding.values())
            )
        except (ArithmeticError, KeyError, TypeError, ValueError, zlib.error):
            valid = False
        if not valid:
            raise UndulaError("The file is not a valid Hidden Waves image; encode it again.")
        return cls(latent, model_hash, description, encoding, coded)


def check_goal(model: HiddenWaves, size: int | None, psnr: float | None, steps: int) -> None:
    if steps < 0:
        raise UndulaError(f"Got {steps} refinement steps; give 0 or more.")
    if psnr is None:
        return
    if not 0 < psnr < math.inf:
        raise UndulaError(f"psnr is {psnr!r}; give a number above 0.")
    if size:
        raise UndulaError("Got both a size and a PSNR; give one.")
    if not model.config.codec:
        raise UndulaError(
            "Only a codec can aim for a PSNR; leave out the model or latent size, "
            "or give a model trained with --preset codec."
        )


def _initial_conditions(container: Container) -> tuple[np.ndarray | Bitstream, Coded | None]:
    if "initial_conditions" in container.arrays:
        return container.arrays["initial_conditions"], None
    shape = tuple(container.header["shape"])
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise ValueError("it claims too many initial conditions")
    if "coded counts" in container.arrays:
        level = LEVELS[LEVELS.index(container.header["level"])]
        return Bitstream(shape, level, container.arrays["coded counts"].tobytes()), None
    coded = Coded.from_arrays(container.arrays, shape[0] * shape[1], math.prod(shape[2:]))
    return coded.latent(shape), coded


def stored_latent(
    model: HiddenWaves,
    image: Signal,
    refine_steps: int = 0,
    progress: Callable[[float], None] | None = None,
) -> torch.Tensor:
    """The initial conditions as a file holds them: encoded, refined and rounded to float16."""
    check_goal(model, None, None, refine_steps)
    latent = encode_samples(model, image)
    if refine_steps:
        latent = refine(model, latent, image, refine_steps, progress)
    return latent.nan_to_num().clamp(-LARGEST, LARGEST).half()
