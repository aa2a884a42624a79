"""`undula.score`: how near one signal or shape is to another, in memory or in files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undula.config.options import parse_names
from undula.errors import UndulaError
from undula.evaluation.stored import as_signal, open_stored
from undula.fields.dataset import Dataset
from undula.fields.field import without_torch
from undula.fields.grids import View
from undula.fields.kept import FILL, OUTLIER
from undula.fitting.inputs import Source, read_mask, read_signal, spread_mask
from undula.fitting.statistics import Statistics
from undula.formats.datasets import format_of, open_dataset
from undula.formats.meshes import is_mesh, is_shape
from undula.formats.scenes import is_scene
from undula.shapes import score as score_shapes
from undula.signals import Description, Signal
from undula.signals.conventions import Packing, variable_signal


def score(
    reference: Source,
    other: Source,
    *,
    mask: Source | None = None,
    channel_axis: int | None = None,
    model: str | os.PathLike[str] | None = None,
    variable: str | Sequence[str] | None = None,
) -> dict[str, Any]:
    """As `undula score`: `psnr` and `ssim`, or for shapes `iou`, `coverage` and `chamfer`.

    >>> undula.score("photo.png", field)["psnr"]

    Each is an array, a tensor, a mesh, a field or a Hidden Waves image, or a file of one. Only what
    `mask` leaves counts. `model` is the folder of the Hidden Waves model, if it is not bundled.
    Two datasets give the worst of their `variables`, and each one's own scores under that key.
    A scene is scored on the held-out views of a folder, or on those of a transforms file.
    """
    folder = Path(model) if model else None
    reference, other = without_torch(reference), without_torch(other)
    names = _name(reference, "The reference"), _name(other, "the other")
    if _suffix(reference) == ".und":
        reference = open_stored(Path(reference))
    if _suffix(other) == ".und":
        other = open_stored(Path(other), folder)
    if is_scene(reference) or "scene" in (
        getattr(each, "kind", None) for each in (reference, other)
    ):
        if not is_scene(reference) or getattr(other, "kind", None) != "scene":
            raise UndulaError("A scene is scored on its photographs; give their folder, then it.")
        if any(each is not None for each in (mask, channel_axis, variable)):
            raise UndulaError("A scene takes no mask, channel axis or variable; leave it out.")
        from undula.evaluation.scenes import score_scene

        return score_scene(Path(reference), other)
    picked = None if variable is None else parse_names(variable)
    datasets = [isinstance(each, Dataset) or format_of(each, picked) for each in (reference, other)]
    if all(datasets):
        return _score_datasets(reference, other, picked, mask, channel_axis)
    if picked and not any(datasets):
        raise UndulaError("Neither is a dataset; leave out --variable.")
    reference, other = (_only(each, picked, channel_axis) for each in (reference, other))
    stored = [each for each in (reference, other) if _is_stored(each)]
    shapes = is_mesh(reference) or is_mesh(other)
    shapes |= any(each.description.kind == "shape" for each in stored)
    if not shapes and not _is_stored(reference) and is_shape(reference, channel_axis):
        shapes = not stored or (mask is None and other.description.dtype == "bool")
    if shapes:
        if mask is not None or channel_axis is not None:
            raise UndulaError("A mask or a channel axis does not apply to shapes; leave it out.")
        return score_shapes(reference, other)

    def read(source: Any, masked: bool) -> Signal:
        if _is_stored(source):
            return as_signal(source, folder)
        bare = stored and channel_axis is None and _suffix(source) in (None, ".npy", ".npz")
        axis = stored[-1].description.channel_axis if bare else channel_axis
        return read_signal(source, axis, masked)

    scored, source = read(other, False), read(reference, mask is not None)
    wanted = None if mask is None else read_mask(mask, source.description.shape)
    return _score_samples(source, scored, wanted, names)


def _only(source: Source, names: list[str] | None, channel_axis: int | None) -> Source:
    """A dataset's one variable. Anything else stays as it is."""
    if isinstance(source, Dataset):
        return without_torch(source.pick(names).only)
    if not format_of(source, names):
        return source
    with open_dataset(source, names) as tree:
        signal = read_signal(tree, channel_axis)
    samples = (
        np.ma.masked_equal(signal.samples, fill)
        if (fill := signal.description.fill_value)
        else signal.samples
    )
    return signal.description.arrange(samples)


def _score_datasets(
    reference: Source,
    other: Source,
    names: list[str] | None,
    mask: Source | None,
    channel_axis: int | None,
) -> dict[str, Any]:
    trees = (
        each.rendered(View()) if isinstance(each, Dataset) else each for each in (reference, other)
    )
    fitted, found = other if isinstance(other, Dataset) else {}, {}
    with open_dataset(next(trees), names) as ours, open_dataset(next(trees), names) as theirs:
        for path in (
            each for each in ours.variables if each in ours.data and each in theirs.variables
        ):
            variable = ours.variables[path]
            if not any(
                Packing(variable).measured(variable.values[s]).any() for s in variable.slabs()
            ):
                continue
            axis = fitted[path].description.channel_axis if path in fitted else None
            source = variable_signal(ours, path, axis if channel_axis is None else channel_axis)
            # The same names for its axes give it the same layout.
            alike = replace(theirs.variables[path], dimensions=variable.dimensions)
            if alike.values.shape != variable.values.shape:
                raise UndulaError(
                    f"{path} differs in shape between the two; give two of one shape."
                )
            scored = variable_signal(
                replace(theirs, variables={path: alike}), path, source.description.channel_axis
            )
            pair = (Signal(np.asarray(each.samples), each.description) for each in (source, scored))
            wanted = None if mask is None else spread_mask(mask, source.description.shape)
            found[path] = _score_samples(
                next(pair), next(pair), wanted, (path, f"the other's {path}")
            )
    if not found:
        raise UndulaError("The two datasets have no variable in common; give two that do.")
    worst = {
        key: min((score for own in found.values() if (score := own[key]) is not None), default=None)
        for key in ("psnr", "ssim")
    }
    return worst | {"variables": found}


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
