"""What a page can show of anything stored: its *variables*, each with its part of the reference."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.evaluation.stored import as_signal, open_stored
from undula.export.viewer import signals
from undula.export.viewer.page import Spec, check_size
from undula.export.viewer.scenes import describe_scene
from undula.export.viewer.shapes import describe_shape
from undula.fields.dataset import Dataset
from undula.fields.exact import ExactSamples, Filter
from undula.fields.field import Field, without_torch
from undula.fields.frame import Frame
from undula.fields.labels import LabelField
from undula.fields.scenes.scene import WHITE, Scene
from undula.fields.shape import ShapeField
from undula.fitting.inputs import Source, read_signal
from undula.formats import scenes
from undula.formats.datasets import format_of, open_dataset
from undula.formats.meshes import read_shape
from undula.geometry.extraction import surface_of_grid
from undula.geometry.mesh import Mesh
from undula.geometry.voxels import Voxels
from undula.signals import Description, Signal
from undula.signals.conventions import variable_signal
from undula.signals.datasets import Variable, listed

PHOTOGRAPHS, PHOTOGRAPHS_VALUES = 12, 10_000_000
"""The most of a scene's reference that a page holds."""
_FIGURES = {"psnr": ("PSNR", "{:.1f} dB"), "ssim": ("SSIM", "{:.4f}"), "iou": ("IoU", "{:.4f}")}
_LONGEST = 2000
"""Characters of an attribute."""


def variables_of(
    stored: Any, reference: Source | None, model: Path | None, facts: dict[str, str]
) -> list[Spec]:
    """`facts` are shown with each. `model` is the folder that decodes a Hidden Waves image."""
    if isinstance(stored, Dataset):
        return _of_dataset(stored, reference, facts)
    if isinstance(stored, Scene):
        size, shown = f"{len(stored.cameras)} photographs", {"Scene": describe_scene(stored)}
        if reference is not None:
            shown["Photographs"] = _of_photographs(stored, reference)
    elif isinstance(stored, ShapeField):
        mesh = None if reference is None else _read_mesh(reference, stored)
        size, shown = f"{_size(stored.shape)} cells", {"Surface": describe_shape(stored, mesh)}
    else:  # A Hidden Waves image has values at its pixels only.
        field = stored if isinstance(stored, Field) else _as_field(as_signal(stored, model))
        check_size(signals.count_values(field.description, reference is not None))
        samples = None if reference is None else _read(reference, field)
        size = f"{_size(field.shape)} {field.dtype}"
        shown = {"Slices": signals.describe(field, samples)}
        if isinstance(field, LabelField) and field.is_solid and field.render().any():
            shown["Surface"] = describe_shape(field, None)
    about = _about(size, stored.report, facts)
    return [spec | {"name": name} | about for name, spec in shown.items()]


def _as_field(signal: Signal) -> Field:
    description, plain = signal.description, Filter((), False)
    frame = Frame(description, np.zeros(description.components), np.ones(description.components))
    return Field(frame, ExactSamples(description, plain.apply(signal.samples), plain))


def _opened(reference: Source) -> Any:
    """A .und file as what it holds. Anything else stays as it is."""
    named = isinstance(reference, str | os.PathLike) and Path(reference).suffix.lower() == ".und"
    return open_stored(Path(reference)) if named else without_torch(reference)


def _read(reference: Source, field: Field) -> Signal:
    if isinstance(getattr(reference := _opened(reference), "description", None), Description):
        return as_signal(reference, None)
    named = isinstance(reference, str | os.PathLike)
    bare = not named or Path(reference).suffix.lower() in (".npy", ".npz")
    return read_signal(reference, field.description.channel_axis if bare else None, masked=True)


def _read_mesh(reference: Source, field: ShapeField) -> Mesh:
    if isinstance(reference := _opened(reference), ShapeField):
        return reference.mesh()
    if isinstance(shape := read_shape(reference), Mesh):
        return shape
    if shape.shape != field.shape:
        raise UndulaError(
            f"The reference is {_size(shape.shape)} and the field is {_size(field.shape)}; "
            "give the source that it was fitted to."
        )
    return surface_of_grid(Voxels.from_dense(shape), field.grid).mesh()


def _of_photographs(scene: Scene, reference: Source) -> Spec:
    """Some of the reference's, the held-out ones if it has any, with the scene's views of them."""
    if not scenes.is_scene(reference):
        raise UndulaError("A scene's reference is its folder, or a transforms file; give one.")
    frames = scenes.held_out_frames(Path(reference)) or scenes.training_frames(Path(reference))
    shape, behind = frames[0].photograph().shape[:2], scene.background or WHITE
    count = min(PHOTOGRAPHS, len(frames), max(PHOTOGRAPHS_VALUES // (3 * math.prod(shape)), 1))
    check_size(9 * count * math.prod(shape))
    names, truths, views = [], [], []
    for frame in (frames[n * len(frames) // count] for n in range(count)):
        if (pixels := frame.over(behind)).shape[:2] == shape:
            truths.append(np.rint(pixels))
            views.append(scene.render(camera := frame.camera(shape), behind))
            names.append(camera.name)
    description = Description("image", (len(names), *shape), 3, 3, "uint8", time_axes=(0,))
    rendered, truth = (Signal(np.array(each, np.uint8), description) for each in (views, truths))
    spec = signals.describe(_as_field(rendered), truth)
    spec["axes"][0] |= {"name": "view", "labels": names}
    return spec | {"planes": spec["planes"][:1]}


def _of_dataset(dataset: Dataset, reference: Source | None, facts: dict[str, str]) -> list[Spec]:
    fields, tree, references = dataset.fields, dataset.tree, {}
    if not fields:
        raise UndulaError("The dataset has no field to show; pick a variable that has one.")
    compared = reference is not None
    check_size(sum(signals.count_values(f.description, compared) for f in fields.values()))
    if isinstance(other := _opened(reference), Dataset):
        references = {
            path: as_signal(f, None) for path, f in other.fields.items() if path in fields
        }
    elif compared and format_of(reference):
        with open_dataset(reference) as theirs:
            for path in fields.keys() & theirs.variables.keys():
                signal = variable_signal(theirs, path, fields[path].description.channel_axis)
                references[path] = Signal(np.asarray(signal.samples), signal.description)
    elif compared and len(fields) == 1:
        references = {path: _read(reference, field) for path, field in fields.items()}
    if compared and not references:
        raise UndulaError(
            f"The reference has none of {listed(fields)}; give the dataset that was fitted."
        )
    found = []
    for path, field in fields.items():
        variable, size = tree.variables[path], f"{_size(field.shape)} {field.dtype}"
        about = _about(size, field.report, facts)
        about["summary"][:0] = filter(None, [variable.text("long_name")])
        about["facts"] += _attributes(variable.attributes) + _attributes(dataset.attributes)
        spec = signals.describe(field, references.get(path), tree, path)
        found.append(spec | {"name": path, "units": variable.text("units")} | about)
    return found


def _size(shape: tuple[int, ...]) -> str:
    return " \xd7 ".join(map(str, shape))


def _about(size: str, report: dict[str, Any], others: dict[str, str]) -> Spec:
    """The `summary` goes beside the title, and the `facts` in a list."""
    figures = [
        (name, form.format(report[key]))
        for key, (name, form) in _FIGURES.items()
        if isinstance(report.get(key), int | float)
    ]
    summary = [size, *map(" ".join, figures[:1]), *others.values()]
    return {"summary": summary, "facts": [("Size", size), *figures, *others.items()]}


def _attributes(attributes: dict[str, Any]) -> list[tuple[str, str]]:
    own = Variable(None, None, attributes)
    return [
        (str(key), (own.text(key) or str(value))[:_LONGEST]) for key, value in attributes.items()
    ]
