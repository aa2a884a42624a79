"""`undula.export_html` and `undula.view`: a field in a browser, alone or beside its source."""

import os
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from undula.config.options import parse_names
from undula.errors import UndulaError
from undula.evaluation.stored import open_stored
from undula.evaluation.variables import variables_of
from undula.export.viewer.channels import colour_maps
from undula.export.viewer.page import assemble
from undula.fields.dataset import Dataset
from undula.fields.field import without_torch
from undula.files import check_output, replacing
from undula.fitting.inputs import Source

Location = str | os.PathLike[str]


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

    `source` is a field, a dataset, a scene or a Hidden Waves image, or a .und file of one.
    A `reference` is what was fitted, and adds a wipe and an error map. `variable` and `model` are
    as for `score`.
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
    elif not hasattr(stored, "to_container"):
        raise UndulaError(f"A {type(source).__name__} is no field; give one, or a .und file.")
    elif names:
        raise UndulaError("variable is for datasets, and this is none; leave it out.")
    contents = {
        "title": title,
        "choice": "Variable" if isinstance(stored, Dataset) else "Show",
        "variables": variables_of(stored, reference, folder, facts),
        "maps": colour_maps(),
    }
    return assemble(contents).encode(errors="replace")  # A file's name need not be UTF-8.
