"""One HTML file: what to show as JSON, its arrays, and the scripts and shaders that draw it."""

import base64
import re
import zlib
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from undula.errors import UndulaError
from undula.fields.exact import Filter

MAX_VALUES, MAX_BYTES = 100_000_000, 256_000_000
"""Of a page. A browser's tab holds several times as much while it unpacks them."""
Spec = dict[str, Any]
"""JSON for the scripts. Arrays may stand anywhere in it."""
TRIAL = 1 << 16
"""Numbers on which the filters are tried. Differences suit samples, and not rounded weights."""
_FILTERS = Filter((0,), planes=True), Filter((), planes=False)
_FILES = files(__package__)
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.*)";\n', re.MULTILINE)


def check_size(amount: int, most: int = MAX_VALUES, what: str = "values") -> None:
    if amount > most:
        raise UndulaError(
            f"The page would hold {amount:,} {what}, over the limit of {most:,}; leave out the "
            "reference, pick fewer variables, or render a region or a smaller scale and fit that."
        )


def assemble(contents: Spec) -> str:
    arrays: list[str] = []

    def packed(array: np.ndarray) -> Spec:
        """Unsigned numbers or float32, as `unpack` in arrays.js reads them."""
        flat = array.ravel()
        best = min(_FILTERS, key=lambda each: len(_deflated(each, flat[len(flat) // 2 :][:TRIAL])))
        arrays.append(base64.b64encode(_deflated(best, flat)).decode())
        check_size(sum(map(len, arrays)), MAX_BYTES, "bytes")
        return {"array": len(arrays) - 1, "dtype": array.dtype.name, "filtered": best.planes}

    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"default": packed, "allow_nan": False}
    shaders = {file.name: file.read_text("utf-8") for file in (_FILES / "shaders").iterdir()}
    return environment.from_string((_FILES / "page.html").read_text("utf-8")).render(
        contents=contents,
        arrays=arrays,  # The template writes the contents first, which fills this.
        shaders=dict(sorted(shaders.items())),
        style=(_FILES / "style.css").read_text("utf-8"),
        script="\n".join(_with_imports("main.js", {}).values()),
    )


def _deflated(filter: Filter, numbers: np.ndarray) -> bytes:
    return zlib.compress(filter.apply(numbers).data, 3)


def _with_imports(name: str, found: dict[str, str]) -> dict[str, str]:
    """Each module after those that it imports. They share one scope in the page."""
    text = (_FILES / "scripts" / name).read_text("utf-8")
    for imported in _IMPORT.findall(text):
        if imported not in found:
            _with_imports(imported, found)
    found[name] = _IMPORT.sub("", text)
    return found
