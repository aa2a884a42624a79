"""`undula.score`: how near one signal or shape is to another, in memory or in files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.evaluation.stored import as_signal, open_stored
from undula.fields import shape_metrics
from undula.fields.field import without_torch
from undula.fields.kept import FILL, OUTLIER
from undula.fitting.inputs import Source, read_mask, read_signal
from undula.fitting.statistics import Statistics
from undula.formats.meshes import is_mesh, is_shape
from undula.signals import Description, Signal


def score(
    reference: Source,
    other: Source,
    *,
    mask: Source | None = None,
    channel_axis: int | None = None,
    model: str | os.PathLike[str] | None = None,
) -> dict[str, float | None]:
    """As `undula score`: `psnr` and `ssim`, or for shapes `iou`, `coverage` and `chamfer`.

    >>> undula.score("photo.png", field)["psnr"]

    Each is an array, a tensor, a mesh, a field or a Hidden Waves image, or a file of one. Only what
    `mask` leaves counts. `model` is the folder of the Hidden Waves model, if it is not bundled.
    """
    folder = Path(model) if model else None
    reference, other = without_torch(reference), without_torch(other)
    names = _name(reference, "The reference"), _name(other, "the other")
    if _suffix(reference) == ".und":
        reference = open_stored(Path(reference))
    if _suffix(other) == ".und":
        other = open_stored(Path(other), folder)
    stored = [each for each in (reference, other) if _is_stored(each)]
    shapes = is_mesh(reference) or is_mesh(other)
    shapes |= any(each.description.kind == "shape" for each in stored)
    if not shapes and not _is_stored(reference) and is_shape(reference, channel_axis):
        shapes = not stored or (mask is None and other.description.dtype == "bool")
    if shapes:
        if mask is not None or channel_axis is not None:
            raise UndulaError("A mask or a channel axis does not apply to shapes; leave it out.")
        return shape_metrics.score(reference, other)

    def read(source: Any, masked: bool) -> Signal:
        if _is_stored(source):
            return as_signal(source, folder)
        bare = stored and channel_axis is None and _suffix(source) in (None, ".npy", ".npz")
        axis = stored[-1].description.channel_axis if bare else channel_axis
        return read_signal(source, axis, masked)

    scored, source = read(other, False), read(reference, mask is not None)
    wanted = None if mask is None else read_mask(mask, source.description.shape)
    return _score_samples(source, scored, wanted, names)


def _suffix(source: Source) -> str | None:
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else None


def _name(source: Source, otherwise: str) -> str:
    return otherwise if _suffix(source) is None else str(source)


def _is_stored(source: Source) -> bool:
    return isinstance(getattr(source, "description", None), Description)


def _score_samples(
    source: Signal, scored: Signal, mask: np.ndarray | None, names: tuple[str, str]
) -> dict[str, float | None]:
    reference, other = source.samples, scored.samples
    if reference.shape != other.shape or np.iscomplexobj(reference) != np.iscomplexobj(other):
        raise UndulaError(
            f"{names[0]} is {reference.dtype} {reference.shape} and {names[1]} is "
            f"{other.dtype} {other.shape}; give two of the same shape, channels and kind."
        )
    # Integers of two depths differ in scale. So do integer and float sound.
    depths = {samples.itemsize * (samples.dtype.kind != "f") for samples in (reference, other)}
    if len(depths) > 1 and (0 not in depths or scored.description.kind == "sound"):
        raise UndulaError(
            f"{names[0]} is {reference.dtype} and {names[1]} is {other.dtype}, so their "
            "values are on different scales; give two of the same depth."
        )
    if mask is not None and not mask.any():
        raise UndulaError("The mask leaves no sample to score; give another mask.")
    statistics = Statistics.take(source, mask)
    ordinary = True if statistics.ordinary is None else np.asarray(statistics.ordinary)
    if ((~np.isfinite(np.asarray(other)) | np.ma.getmask(other)) & ordinary).any():
        raise UndulaError(
            f"{names[1]} has NaN or a gap where {names[0]} has values; leave them out with --mask."
        )
    figures, _ = statistics.score(np.asarray(other))
    scores = {"psnr": figures["psnr"], "ssim": figures["ssim"]}
    if statistics.kept and (extremes := statistics.kept.only(FILL, OUTLIER)):
        kinds, values = extremes.on_lattice([np.arange(size) for size in other.shape[:-1]])
        scores["extremes_changed"] = int(
            np.count_nonzero((kinds > 0) & (values != np.asarray(other)))
        )
    return scores
