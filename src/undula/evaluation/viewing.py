"""`undula.export_html` and `undula.view`: a field in a browser, alone or beside its source."""

import os
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from undula.config.options import parse_names
from undula.errors import UndulaError
from undula.evaluation.stored import as_signal, open_stored
from undula.export.viewer import signals
from undula.export.viewer.channels import colour_maps
from undula.export.viewer.page import Spec, assemble, check_size
from undula.fields.dataset import Dataset
from undula.fields.exact import ExactSamples, Filter
from undula.fields.field import Field, without_torch
from undula.fields.frame import Frame
from undula.fields.grids import format_shape
from undula.files import check_output, replacing
from undula.fitting.inputs import Source, read_signal
from undula.formats.datasets import format_of, open_dataset
from undula.signals import Description, Signal
from undula.signals.conventions import variable_signal
from undula.signals.datasets import Variable, listed

Location = str | os.PathLike[str]
_FIGURES = {"psnr": ("PSNR", "{:.1f} dB"), "ssim": ("SSIM", "{:.4f}"), "iou": ("IoU", "{:.4f}")}
_LONGEST = 2000
"""Characters of an attribute."""


def export_html(
    source: Source,
    path: Location,
    variable: str | Sequence[str] | None = None,
    *,
    reference: Source | None = None,
    model: Location | None = None,
) -> None:
    """Write one page that shows a field in a browser, replacing any file at `path`.

    >>> undula.export_html("photo.und", "photo.html", reference="photo.png")

    `source` is a field, a dataset or a Hidden Waves image, or a .und file of one. A `reference`
    is what was fitted, and adds a wipe and an error map. `variable` and `model` are as for `score`.
    """
    inputs = [Path(each) for each in (source, reference) if isinstance(each, str | os.PathLike)]
    check_output(Path(path), inputs=inputs, force=True)
    page = _page(source, reference, variable, model)
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(page)


def view(source: Source, **options: Any) -> Path:
    """Open the page of `export_html`, with its options, in a browser. Returns its file."""
    path = write_temporary(source, **options)
    webbrowser.open(path.as_uri())
    return path


def write_temporary(source: Source, **options: Any) -> Path:
    """In a folder that only this user can read. The browser needs it after this process ends."""
    page = _page(source, **options)
    (path := Path(tempfile.mkdtemp(prefix="undula-")) / "field.html").write_bytes(page)
    return path


def _page(
    source: Source,
    reference: Source | None = None,
    variable: str | Sequence[str] | None = None,
    model: Location | None = None,
) -> bytes:
    folder = Path(model) if model else None
    names = list(parse_names(variable)) if variable else None
    stored, title, facts = without_torch(source), "Field", {}
    if isinstance(source, str | os.PathLike):
        stored, title = open_stored(Path(source), folder, names), Path(source).name
        facts["File"] = f"{Path(source).stat().st_size:,} bytes"
    elif isinstance(stored, Dataset):
        stored = stored.pick(names)
    elif not isinstance(getattr(stored, "description", None), Description):
        raise UndulaError(f"A {type(source).__name__} is no field; give one, or a .und file.")
    if isinstance(stored, Dataset):
        variables = _of_dataset(stored, reference, facts)
    else:
        field = stored if isinstance(stored, Field) else _decoded(stored, folder)
        variables = [
            _of_field(field, reference)
            | {"summary": _summary(field, facts), "facts": _facts(field, facts)}
        ]
    choice = "Variable" if isinstance(stored, Dataset) else "Show"
    contents = {"title": title, "choice": choice, "variables": variables, "maps": colour_maps()}
    return assemble(contents).encode(errors="replace")  # A file's name need not be UTF-8.


def _decoded(image: Any, folder: Path | None) -> Field:
    """A Hidden Waves image has values at its pixels only."""
    signal, plain = as_signal(image, folder), Filter((), False)
    description = signal.description
    frame = Frame(description, np.zeros(description.components), np.ones(description.components))
    field = Field(frame, ExactSamples(description, plain.apply(signal.samples), plain))
    field.report = image.report
    return field


def _of_field(field: Field, reference: Source | None) -> Spec:
    check_size(signals.count_values(field.description, reference is not None))
    return signals.describe(field, None if reference is None else _read(reference, field))


def _read(reference: Source, field: Field) -> Signal:
    suffix = Path(reference).suffix.lower() if isinstance(reference, str | os.PathLike) else None
    reference = open_stored(Path(reference)) if suffix == ".und" else without_torch(reference)
    if isinstance(getattr(reference, "description", None), Description):
        return as_signal(reference, None)
    bare = suffix in (None, ".npy", ".npz")
    return read_signal(reference, field.description.channel_axis if bare else None, masked=True)


def _of_dataset(dataset: Dataset, reference: Source | None, facts: dict[str, str]) -> list[Spec]:
    fields, tree, references = dataset.fields, dataset.tree, {}
    if not fields:
        raise UndulaError("The dataset has no field to show; pick a variable that has one.")
    compared = reference is not None
    check_size(sum(signals.count_values(f.description, compared) for f in fields.values()))
    if compared and format_of(reference):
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
    shared = _attributes(dataset.attributes)
    return [
        signals.describe(field, references.get(path), tree, path)
        | {"name": path, "units": tree.variables[path].text("units")}
        | {"summary": _summary(field, {"": tree.variables[path].text("long_name")})}
        | {"facts": _facts(field, facts) + _attributes(tree.variables[path].attributes) + shared}
        for path, field in fields.items()
    ]


def _facts(field: Field, others: dict[str, str]) -> list[tuple[str, str]]:
    facts = {
        "Size": f"{format_shape(field.shape)} {field.dtype}".replace("x", " \xd7 ", field.ndim - 1)
    }
    for key, (name, form) in _FIGURES.items():
        if isinstance(figure := field.report.get(key), int | float):
            facts[name] = form.format(figure)
    return [*(facts | others).items()]


def _summary(field: Field, others: dict[str, str]) -> list[str]:
    facts = dict(_facts(field, others))
    return [
        f"{key} {text}" if key in ("PSNR", "IoU") else text
        for key, text in facts.items()
        if text and key != "SSIM"
    ]


def _attributes(attributes: dict[str, Any]) -> list[tuple[str, str]]:
    own = Variable(None, None, attributes)
    return [
        (str(key), (own.text(key) or str(value))[:_LONGEST]) for key, value in attributes.items()
    ]
