"""Tables of text, as programs write them and as spreadsheets save them."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from undula.errors import UndulaError, reading
from undula.files import replacing
from undula.formats.extras import require
from undula.signals.format import Format, layout_of
from undula.signals.signal import Description, Grid, Signal

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE_SUFFIXES = (".csv", ".tsv")
MAX_BYTES, MAX_ROWS = 2**28, 2**24
_SAMPLE = 200
"""The rows that decide the separator and the header."""
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_GROUPS = r"[-+\u2212]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"
_CODE = re.compile(r"^(0\d+|\+\d+|\d{19,})$", re.MULTILINE)

Cells = tuple[str, ...]
"""Unlike lists, a million of these cost the garbage collector nothing."""
Row = tuple[int, Cells]
"""A line's number and its cells."""


def is_table(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() in TABLE_SUFFIXES


def read_table(path: Path) -> "DataFrame":
    """A table, indexed by its lines in the file. Without a header, columns are "0", "1", ...

    Columns of numbers become numbers, and all else stays text, codes such as 007 too.
    """
    pandas = require("pandas", "tables", path)
    with reading(path, "a table"):
        text = _text(path)
        separator = max(",;\t| ", key=lambda each: _share_of_numbers(text, each))
        names, rows = _split_header(list(_rows(text, separator)), path)
        lines = [line for line, _ in rows]
        columns = [[cells[at].strip() for _, cells in rows] for at in range(len(names))]
        decimal = _decimal_mark(columns, lines, separator, path)
        named = {}
        for number, (name, column) in enumerate(zip(names, columns, strict=True)):
            if (name or str(number)) in named:
                raise UndulaError(f"{path} has two columns named {name}; rename one.")
            if name or any(column):
                named[name or str(number)] = _typed(column, decimal)
    table = pandas.DataFrame(named, pandas.Index(lines, name="line"))
    table.attrs |= {"path": str(path), "decimal": decimal, "header": any(names)}
    return table


def numbers(table: "DataFrame", names: Sequence[str], *, missing: bool = False) -> np.ndarray:
    """Columns of a `read_table` as float64 (rows, names). Only with `missing` may cells be NaN."""
    path, decimal, columns = table.attrs["path"], table.attrs["decimal"], []
    for name in names:
        alike = [name] if name in table else [n for n in table if n.lower() == name.lower()]
        if len(alike) != 1:
            raise UndulaError(f"{path} has no column {name}; choose from {', '.join(table)}.")
        cells = table[alike[0]]
        if cells.dtype.kind in "if":
            column = cells.to_numpy(float)
        else:
            column = np.array([_number(cell, decimal) for cell in cells])
        if (bad := np.isinf(column) if missing else ~np.isfinite(column)).any():
            at = int(bad.argmax())
            found = "no value" if np.isnan(column[at]) else repr(str(cells.iloc[at])[:40])
            raise UndulaError(
                f"Line {cells.index[at]} of {path} has {found} in column {name}; "
                "give a finite number, or remove the row."
            )
        columns.append(column)
    return np.stack(columns, 1)


def points_in(
    path: Path, coordinates: Sequence[str] | None, variables: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray, dict[str, list[str]]]:
    """Points, values and the names of both. By default, all other numbers are values."""
    table = read_table(path)
    if not coordinates:
        raise UndulaError(
            f"{path} is a table; give the columns that place a point with --coordinates, "
            f"from {', '.join(table)}."
        )
    points, decimal = numbers(table, coordinates), table.attrs["decimal"]

    def holds_numbers(name: str) -> bool:
        """A few cells that are no numbers are mistakes to report, and do not make it text."""
        values = np.array([_number(str(cell), decimal) for cell in table[name][:_SAMPLE]])
        return table[name].dtype.kind in "if" or np.isfinite(values).sum() > np.isinf(values).sum()

    taken = [name if name in table else name.lower() for name in coordinates]
    others = [name for name in table if name not in taken and name.lower() not in taken]
    if not (variables := variables or list(filter(holds_numbers, others))):
        raise UndulaError(f"{path} has no numbers besides its coordinates; add a column of values.")
    if len({*coordinates, *variables}) < len(coordinates) + len(variables):
        raise UndulaError("A column is named twice; give each as one coordinate or one variable.")
    values = numbers(table, variables, missing=True)
    return points, values, {"coordinates": list(coordinates), "variables": list(variables)}


def write_table(path: Path, table: "DataFrame") -> None:
    """Write it atomically. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def inert(cell: object) -> object:
        formula = isinstance(cell, str) and re.match(r"[\t\r]|\s*[-+=@]", cell)
        return f"'{cell}" if formula and not _NUMBER.fullmatch(str(cell)) else cell

    safe = table.apply(lambda cells: cells if cells.dtype.kind in "biuf" else cells.map(inert))
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with replacing(path) as scratch:
        safe.rename(columns=inert).to_csv(
            scratch, sep=separator, index=False, lineterminator="\r\n"
        )


def _refuse(path: Path, channel_axis: int | None) -> Signal:
    raise UndulaError(f"{path} is a table of points and has no grid; fit it with --coordinates.")


def _write_grid(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    """A row for each sample, after its coordinates."""
    metadata, axes = description.metadata, range(len(grid.shape))
    origin, step = metadata["placement"]
    lines = [origin[axis] + step[axis] * grid.positions(axis) for axis in axes]
    columns = [*np.meshgrid(*lines, indexing="ij"), *np.moveaxis(samples, -1, 0)]
    table = require("pandas", "tables", path.name).DataFrame(
        {number: column.ravel() for number, column in enumerate(columns)}
    )
    table.columns = [
        *metadata.get("coordinates", [f"x{axis}" for axis in axes]),
        *metadata.get("variables", [f"value{n}" for n in range(description.channels)]),
    ]
    write_table(path, table)


def _obstacle(description: Description, grid: Grid) -> str | None:
    if "placement" not in description.metadata:
        return layout_of(description)
    return f"more than {MAX_ROWS:,} rows" if math.prod(grid.shape) > MAX_ROWS else None


CSV = Format("CSV", _refuse, _write_grid, _obstacle, ("placement",))


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UndulaError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a table; split it.")
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UndulaError(f"Line {line} of {path} is not UTF-8; save it as CSV UTF-8.") from None


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines: Iterator[str] = io.StringIO(text, newline="")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, tuple(cells)) for cells in reader if "".join(cells).strip())


def _share_of_numbers(text: str, separator: str) -> float:
    rows = [cells for _, cells in islice(_rows(text[: 1 << 16], separator), _SAMPLE)]
    if 2 * sum(len(cells) > 1 for cells in rows) <= len(rows):
        return 0
    filled = [cell.strip() for cells in rows for cell in cells if cell.strip()]
    return (1 + sum(map(_is_number, filled))) / len(filled)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _split_header(rows: list[Row], path: Path) -> tuple[list[str], list[Row]]:
    """The header is the fullest row above the numbers. Titles and comments are passed over."""
    sample = [cells for _, cells in rows[:_SAMPLE]]
    widths = Counter(len(cells) for cells in reversed(sample) if any(map(_is_number, cells)))
    if not widths:
        raise UndulaError(f"{path} has no rows of numbers; give a table that has some.")
    width = widths.most_common(1)[0][0]
    counts = np.sum([list(map(_is_number, cells)) for cells in sample if len(cells) == width], 0)

    def is_data(cells: Cells) -> bool:
        numeric = [cell for cell, n in zip(cells, counts, strict=False) if 2 * n > counts.max()]
        given = [cell for cell in numeric if cell.strip().lower() not in _MISSING]
        return 2 * len(given) > len(numeric) and all(map(_is_number, given))

    def names_in(cells: Cells) -> list[str]:
        if cells[0] == "#" and len(cells) > width:  # As NumPy writes a header.
            cells = cells[1:]
        return [cell.strip() for cell in (cells[0].removeprefix("# "), *cells[1:])]

    def merit(at: int) -> tuple[int, int, int]:
        cells = names_in(sample[at])
        given = sum(map(bool, cells))
        words = sum(cell[:1].isalpha() for cell in cells)  # More than units or a bad row have.
        return given * (given <= width), words, at

    first = next((at for at, cells in enumerate(sample) if is_data(cells)), 1)
    above = [
        at
        for at in range(first)
        if not sample[at][0].startswith(("#", "sep=")) or len(names_in(sample[at])) == width
    ]
    names = [""] * width
    if above:
        at = max(above, key=merit)
        names, first = names_in(sample[at]), at + 1
        if any(names[width:]) or any(any(cells[len(names) :]) for cells in sample[first:][:1]):
            width = len(names)
        names = [*names, *[""] * width][:width]
    if not (rows := [row for row in rows[first:] if not _is_comment(row[1], width)]):
        raise UndulaError(f"{path} has no rows of numbers; give a table that has some.")
    least = max((at + 1 for at, name in enumerate(names) if name), default=width)
    for at, (line, cells) in enumerate(rows):
        if len(cells) != width:
            if len(cells) < least or "".join(cells[width:]).strip():
                raise UndulaError(
                    f"Line {line} of {path} has {len(cells)} cells where the table has {least} "
                    "columns; mend or remove it, and quote any cell that holds the separator."
                )
            rows[at] = line, (*cells, *[""] * width)[:width]
    return names, rows


def _is_comment(cells: Cells, width: int) -> bool:
    return cells[0].startswith("#") and (len(cells) != width or not any(map(_is_number, cells)))


def _decimal_mark(
    columns: list[list[str]], lines: Sequence[int], separator: str, path: Path
) -> str:
    """1,234 and 1.234 do not tell, but any other number in the table may."""
    if separator != ";" and not any("," in "".join(column) for column in columns):
        return "."
    grouped, doubtful = re.compile(_GROUPS.format(".,")), None
    for column in columns:
        if 2 * sum(map(_is_number, column[:_SAMPLE])) < sum(map(bool, column[:_SAMPLE])):
            continue
        for line, cell in zip(lines, column, strict=True):
            if (marks := re.findall("[.,]", cell)) and _is_number(cell):
                if len(set(marks)) == 2 or (len(marks) == 1 and not grouped.fullmatch(cell)):
                    return marks[-1]
                if len(marks) == 1 and marks[0] == ("." if separator == ";" else ","):
                    doubtful = doubtful or (line, cell)
    if doubtful:
        raise UndulaError(
            f"Line {doubtful[0]} of {path} has {doubtful[1]}, which may be a fraction or "
            "thousands; save it with commas between cells, decimal points and no grouping."
        )
    return "," if separator == ";" else "."


def _number(cell: str, decimal: str) -> float:
    """NaN if the cell is missing, and infinity if it is no number."""
    if cell.lower() in _MISSING:
        return np.nan
    whole, mark, fraction = cell.replace("\u2212", "-").partition(decimal)
    group = ".,".replace(decimal, "")
    if group in whole and re.fullmatch(_GROUPS.format(group), whole):
        whole = whole.replace(group, "")
    try:
        return (
            np.inf if group in whole or "_" in cell else float(whole + "." * len(mark) + fraction)
        )
    except ValueError:
        return np.inf


def _typed(column: list[str], decimal: str) -> np.ndarray | list[str]:
    joined = "\n".join(column)
    if _CODE.search(joined) or "_" in joined:
        return column
    for dtype in (np.int64, np.float64) if decimal == "." else (np.int64,):
        try:
            return np.array(column, dtype)
        except (ValueError, OverflowError):
            continue
    values = np.array([_number(cell, decimal) for cell in column])
    return column if np.isinf(values).any() or np.isnan(values).all() else values
