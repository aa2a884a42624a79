"""Between the samples of an image file and the RGB values in [0, 1] that the model knows."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from undula.errors import UndulaError
from undula.fields.metrics import psnr
from undula.signals import Description, Signal

_WHITE = {"bool": 1, "uint8": 255, "uint16": 65535}
EXACT_PSNR = 100.0


def check_image(description: Description, name: str) -> None:
    """Refuse what is not a grey or RGB picture with a known white level."""
    colours = description.channels - description.alpha
    if len(description.shape) != 2 or description.kind not in ("image", "array"):
        found = f"is a {len(description.shape)}-D {description.kind}"
    elif colours not in (1, 3):
        found = f"has {colours} colour channels"
    elif description.dtype not in _WHITE:
        found = f"holds {description.dtype} samples"
    else:
        return
    raise UndulaError(
        f"{name} {found}, and Hidden Waves takes grey or RGB images of up to 16 bits; "
        "use `undula fit` for it."
    )


def is_transparent(signal: Signal) -> bool:
    description = signal.description
    return description.alpha and bool((signal.samples[..., -1] != _WHITE[description.dtype]).any())


def to_rgb(samples: np.ndarray, description: Description) -> Tensor:
    """Samples (height, width, channels) -> (3, height, width) in [0, 1]. Opacity is left out."""
    colours = samples[..., : description.channels - description.alpha].astype(np.float32)
    return torch.from_numpy(colours / _WHITE[description.dtype]).permute(2, 0, 1).expand(3, -1, -1)


def to_samples(rgb: Tensor, description: Description) -> np.ndarray:
    """The inverse of `to_rgb`, for an opaque image."""
    values = rgb.detach().cpu().clamp(0, 1).permute(1, 2, 0).numpy()
    if description.channels - description.alpha == 1:
        values = values.mean(-1, keepdims=True)
    if description.alpha:
        values = np.concatenate([values, np.ones_like(values[..., :1])], axis=-1)
    return description.cast(values * _WHITE[description.dtype])


def to_bytes(images: Tensor) -> np.ndarray:
    """(..., 3, height, width) in [0, 1] -> 8-bit (..., height, width, 3)."""
    return (images.detach().clamp(0, 1) * 255).round().byte().movedim(-3, -1).cpu().numpy()


def from_bytes(images: np.ndarray) -> Tensor:
    """The inverse of `to_bytes`."""
    return torch.tensor(images).movedim(-1, -3).float() / 255


def centre_square(photo: np.ndarray, side: int) -> np.ndarray:
    """The largest centred square of an 8-bit RGB photo, resized: how the paper evaluates."""
    height, width = photo.shape[:2]
    short = min(height, width)
    top, left = (height - short) // 2, (width - short) // 2
    return resized(photo[top : top + short, left : left + short], side, side)


def resized(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BICUBIC))


def capped_psnr(original: np.ndarray, other: np.ndarray) -> float:
    """PSNR for a mean over photos, in which an exact match counts as `EXACT_PSNR`."""
    value = psnr(original, other)
    return EXACT_PSNR if value is None else min(value, EXACT_PSNR)
