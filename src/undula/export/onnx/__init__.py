"""A field as an ONNX graph of standard operators. docs/onnx.md says what the graph holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from undula.errors import UndulaError
from undula.fields import loading
from undula.fields.dataset import Dataset
from undula.fields.field import Field, without_torch
from undula.files import check_output, replacing
from undula.formats.extras import require


def export_onnx(
    source: Any, path: str | os.PathLike[str], variable: str | Sequence[str] | None = None
) -> None:
    """Write a graph from `points` (n, axes) to `values` (n, channels), replacing any file there.

    >>> undula.export_onnx("photo.und", "photo.onnx")

    `source` is a field, a dataset or a `.und` file. `variable` picks one of a dataset's fields.
    """
    require("onnx", "onnx", "An ONNX file")
    from undula.export.onnx.fields import model_of

    saved = isinstance(source, str | os.PathLike)
    if saved:
        check_output(Path(path), inputs=[Path(source)], force=True)
    field = loading.open(source) if saved else source
    if isinstance(field, Dataset):
        field = field.pick([variable] if isinstance(variable, str) else variable).only
    elif variable:
        raise UndulaError("variable is for datasets, and this is one field; leave it out.")
    if not isinstance(field := without_torch(field), Field):
        raise UndulaError(f"A {type(field).__name__} is no field; give one, or a .und file.")
    data = model_of(field).SerializeToString()
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(data)
