"""Training batches as a pure function of the seed and the step.

Crop number n of a run is the same whichever process or worker makes it, and whenever. Nothing
about the data has to be saved in a checkpoint.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from undula.errors import UndulaError
from undula.waves.config import TrainingConfig
from undula.waves.photos import Photos
from undula.waves.pixels import resized
from undula.waves.training.graphics import graphic


def split(photos: Photos, held_out: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the training and validation photos. Every seed gets the same split."""
    order = np.random.default_rng(0).permutation(len(photos))
    wanted = min(held_out, max(1, len(photos) // 10))
    validation: list[int] = []
    for taken, index in enumerate(order[:-1], start=1):
        if photos.get(int(index)) is not None:
            validation.append(index)
        if len(validation) == wanted:
            return np.sort(order[taken:]), np.sort(validation)
    raise _too_few(photos)


def _too_few(photos: Photos) -> UndulaError:
    return UndulaError(
        f"Found {len(photos)} images, {len(photos.skipped)} of them unreadable, which leaves too "
        "few to train on and validate with; add more."
    )


class Batch(NamedTuple):
    crops: torch.Tensor
    """8-bit RGB: (crops, side, side, 3)."""
    skipped: dict[int, str]
    """The unreadable photos that were passed over to make it."""


class Batches(Dataset[Batch]):
    """Item s is this process's share of step s."""

    def __init__(
        self, photos: Photos, indices: np.ndarray, config: TrainingConfig, side: int, share: range
    ) -> None:
        self.photos, self.indices, self.config = photos, indices, config
        self.side, self.share = side, share
        self._epoch, self._order = -1, indices

    def __getitem__(self, step: int) -> Batch:
        cut = _CUTS[self.config.augmentation]
        crops, skipped = [], dict[int, str]()
        for place in self.share:
            number = step * self.config.batch_size + place
            random = np.random.default_rng([self.config.seed, 1, number])
            crop = cut(self._photo(number, skipped), self.side, random)
            crops.append(graphic(crop, random) if random.random() < self.config.graphics else crop)
        return Batch(torch.from_numpy(np.stack(crops)), skipped)

    def _photo(self, number: int, skipped: dict[int, str]) -> np.ndarray:
        """Each epoch visits the photos in a new order. An unreadable one yields to the next."""
        epoch, place = divmod(number, len(self.indices))
        if epoch != self._epoch:
            random = np.random.default_rng([self.config.seed, 0, epoch])
            self._epoch, self._order = epoch, random.permutation(self.indices)
        for attempt in range(len(self._order)):
            index = int(self._order[(place + attempt) % len(self._order)])
            if (photo := self.photos.get(index)) is not None:
                return photo
            skipped[index] = self.photos.skipped[index]
        raise _too_few(self.photos)


def _plain_crop(photo: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """A square at the photo's own scale, mirrored half of the time."""
    if min(photo.shape[:2]) < side:
        missing = [(0, max(side - length, 0)) for length in photo.shape[:2]]
        photo = np.pad(photo, [*missing, (0, 0)], mode="symmetric")
    top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
    crop = photo[top : top + side, left : left + side]
    return crop[:, ::-1] if random.random() < 0.5 else crop


def _varied_crop(photo: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """It makes a small set of photos seem large, and hides the blocks of their JPEG files."""
    taken = side if random.random() < 0.5 else round(side * 2 ** random.uniform(-0.5, 0.6))
    # A margin of mirrored pixels lets even a crop of the whole photo fall on other patches.
    margins = [max(taken + 16 - length, 0) for length in photo.shape[:2]]
    if any(margins):
        photo = np.pad(photo, [*((n // 2, n - n // 2) for n in margins), (0, 0)], mode="symmetric")
    top, left = (random.integers(length - taken + 1) for length in photo.shape[:2])
    crop = Image.fromarray(photo[top : top + taken, left : left + taken])
    crop = crop.resize((side, side), Image.Resampling.LANCZOS)
    if turn := int(random.integers(8)):
        crop = crop.transpose(Image.Transpose(turn - 1))
    if random.random() < 0.5:
        grey = np.full((3, 3), 1 / 3)
        colours = np.eye(3)[random.permutation(3) if random.random() < 0.3 else ...] - grey
        mixing = (grey + random.uniform(0.5, 1.4) * colours) * random.uniform(0.9, 1.1, (3, 1))
        if random.random() < 0.15:  # A strong tint gives colour the detail that JPEG took from it.
            mixing *= random.uniform(0.1, 1.2, (3, 1))
        mixing *= (contrast := random.uniform(0.6, 1.25))
        lift = np.full((3, 1), 255 * (1 - contrast) * random.random())
        crop = crop.convert("RGB", tuple(np.hstack([mixing, lift]).ravel()))
    return np.asarray(crop)


def _resized_crop(photo: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """RandomResizedCrop: 8% to 100% of the area, at an aspect ratio between 3:4 and 4:3."""
    full_height, full_width = photo.shape[:2]
    for _ in range(10):
        area = full_height * full_width * random.uniform(0.08, 1.0)
        aspect = (4 / 3) ** random.uniform(-1.0, 1.0)
        height, width = math.ceil(math.sqrt(area / aspect)), math.ceil(math.sqrt(area * aspect))
        if height <= full_height and width <= full_width:
            break
    else:
        height = width = min(full_height, full_width)
    top, left = random.integers(full_height - height + 1), random.integers(full_width - width + 1)
    return resized(photo[top : top + height, left : left + width], side, side)


_CUTS = {"crop": _plain_crop, "varied": _varied_crop, "resized-crop": _resized_crop}
