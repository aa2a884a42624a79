"""A field as an ONNX graph of standard operators. docs/onnx.md says what the graph holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from undula.errors import UndulaError
from undula.fields.dataset import Dataset
from undula.fields.field import Field, without_torch
from undula.fields.loading import open_field
from undula.files import check_output, replacing
from undula.formats.extras import require
from undula.storage.container import read_container


def export_onnx(
    source: Any, path: str | os.PathLike[str], variable: str | Sequence[str] | None = None
) -> None:
    """Write a graph from `points` (n, axes) to `values` (n, channels), replacing any file there.

    >>> undula.export_onnx("photo.und", "photo.onnx")

    `source` is a field, a dataset or a `.und` file. `variable` picks one of a dataset's fields.
    """
    require("onnx", "onnx", "An ONNX file")
    from undula.export.onnx.fields import model_of

    field = source
    if isinstance(source, str | os.PathLike):
        check_output(Path(path), inputs=[Path(source)], force=True)
        field = open_field(Path(source), read_container(Path(source)))
    if isinstance(field, Dataset):
        field = field.pick([variable] if isinstance(variable, str) else variable).only
    elif variable:
        raise UndulaError("variable is for datasets, and this is one field; leave it out.")
    if not isinstance(field := without_torch(field), Field):
        raise UndulaError(f"A {type(field).__name__} has no values at points; give a field.")
    data = model_of(field).SerializeToString()
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(data)
