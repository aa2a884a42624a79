"""Text that is a block of numbers, under any titles and header."""

import json
import re

import numpy as np

_NUMBER = r"[-+]?(?:\.?\d[\d.e+-]*+|nan|inf)"


def read_rows(data: bytes, least: int = 1) -> tuple[list[str], np.ndarray]:
    """In lower case, the lines above the first row of at least so many numbers; and the rows."""
    text = data.decode(json.detect_encoding(data), "replace").lower().replace('"', "")
    lines = text.splitlines()
    row = re.compile(rf"\s*(?:{_NUMBER}(?:[\s,;]++|$)){{{least},}}(#.*)?")
    if (first := next((n for n, line in enumerate(lines) if row.fullmatch(line)), None)) is None:
        raise ValueError("it has no row of numbers")
    body = "\n".join(lines[first:])
    if re.search(r"\d[ \t;]+[-+]?\d+,\d|\d,\d[\de+-]*[ \t;]+[-+]?\d", body[: 1 << 16]):
        body = body.replace(",", ".")  # Something else parts the columns.
    table = np.loadtxt(body.translate(str.maketrans(",;", "  ")).splitlines(), ndmin=2)
    return lines[:first], table
