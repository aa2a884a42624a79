"""A report: one self-contained HTML page, and its numbers as JSON."""

import base64
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from undula.files import claiming, write_together

PAGE, RESULTS = "index.html", "results.json"


def data_uri(picture: np.ndarray | Image.Image | Figure, kind: str = "png") -> str:
    """Pixels in the format `kind`, or a chart as SVG."""
    file = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(file, format="svg", metadata={"Date": None})
        kind = "svg+xml"
    else:
        Image.fromarray(np.asarray(picture)).save(file, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@contextmanager
def claiming_report(folder: Path, *, force: bool) -> Iterator[None]:
    with claiming(folder / PAGE, force=force), claiming(folder / RESULTS, force=force):
        yield


def write_page(folder: Path, template: str, results: dict[str, Any], **shown: Any) -> None:
    loader = PackageLoader("undula.export")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = environment.get_template(template).render(shown, results=results, data_uri=data_uri)
    texts = {RESULTS: json.dumps(results, allow_nan=False), PAGE: page}
    # A file's name may hold bytes that are not UTF-8.
    write_together({folder / name: f"{t}\n".encode(errors="replace") for name, t in texts.items()})
