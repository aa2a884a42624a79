"""Text that is a block of numbers, under any titles and header."""

import json
import re

import numpy as np

_NUMBER = re.compile(r"[-+]?(\.?\d[\d.e+-]*|nan|inf)")


def read_rows(data: bytes, least: int = 1) -> tuple[list[str], np.ndarray]:
    """In lower case, the lines above the first row of at least so many numbers; and the rows."""

    def is_row(line: str) -> bool:
        """One with a bad cell still is, and so is reported."""
        cells = re.findall(r"[^\s,;]+", line.partition("#")[0])
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > max(len(cells) / 2, least - 1)

    text = data.decode(json.detect_encoding(data), "replace").lower()
    text = re.sub(r"#(?=n/a|[\w/]+[!?])", "", text)  # A spreadsheet's error is no comment.
    lines = text.replace('"', "").replace("\u2212", "-").splitlines()
    if (first := next((n for n, line in enumerate(lines) if is_row(line)), None)) is None:
        raise ValueError("it has no row of numbers")
    body = "\n".join(lines[first:])
    if re.search(r"\d[ \t;]+[-+]?\d+,\d|\d,\d[\de+-]*[ \t;]+[-+]?\d", body[: 1 << 16]):
        body = body.replace(",", ".")  # Something else parts the columns.
    table = np.loadtxt(body.translate(str.maketrans(",;", "  ")).splitlines(), ndmin=2)
    return lines[:first], table
