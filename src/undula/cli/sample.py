"""Evaluate a field at the points in a table, and write the table with the values added."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from undula.cli.console import add_force_flag, emit, say
from undula.errors import UndulaError
from undula.files import claiming

if TYPE_CHECKING:
    import numpy as np
    from pandas import DataFrame

    from undula.fields.field import Field


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    parser.add_argument("points", type=Path, metavar="POINTS.csv", help="a point in each row")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.csv")
    parser.add_argument("--gradient", action="store_true", help="add the first derivatives")
    parser.add_argument(
        "--coordinates",
        nargs="+",
        metavar="NAME",
        help="the columns that place a point, in axis order (default: those that the field was "
        "fitted on, or else the leading columns of numbers)",
    )
    parser.add_argument("--variable", metavar="NAME", help="of a dataset that has several")
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.fields import loading
    from undula.fields.dataset import Dataset
    from undula.fields.shape import ShapeField
    from undula.formats.tables import TABLE_SUFFIXES, numbers, read_table, write_table

    if args.output.suffix.lower() not in TABLE_SUFFIXES:
        raise UndulaError(f"{args.output} cannot hold a table; use {' or '.join(TABLE_SUFFIXES)}.")
    with claiming(args.output, inputs=[args.file, args.points], force=args.force):
        field, table = loading.open_samples(args.file), read_table(args.points)
        if isinstance(field, Dataset):
            field = field.pick(args.variable and [args.variable]).only
        axes = _coordinates(field, table, args.coordinates)
        points = numbers(table, axes)
        if not table.attrs["header"]:
            table = table.rename(columns={name: f"x{n}" for n, name in enumerate(axes)})
            axes = [f"x{n}" for n in range(len(axes))]
        channels = _channels(field, table)
        added = dict(zip(channels, field(points).T, strict=True))
        if args.gradient:
            names = (f"d({channel})/d({axis})" for channel in channels for axis in axes)
            added |= zip(names, field.gradient(points).reshape(len(points), -1).T, strict=True)
        if isinstance(field, ShapeField):
            (name,), (distances, *slopes) = (
                _free(["distance"], table),
                field.distance_and_gradient(points).T,
            )
            added[name] = distances
            if args.gradient:
                added |= zip((f"d({name})/d({axis})" for axis in axes), slopes, strict=True)
        added = _real(added)
        if taken := [name for name in added if name in table]:
            raise UndulaError(f"{args.points} already has a column {taken[0]}; rename it.")
        write_table(args.output, table.join(type(table)(added, table.index)))
    if outside := int((~field.covers(points)).sum()) * (field.kind != "shape"):
        say(f"undula: {outside:,} of the points lie outside the field, and take its edge's value.")
    result = {"input": str(args.file), "output": str(args.output), "points": len(points)}
    text = f"{args.output}: {len(points):,} points, placed by {', '.join(axes)}"
    emit(result | {"coordinates": axes, "columns": [*added]}, text, as_json=args.json)
    return 0


def _coordinates(field: "Field", table: "DataFrame", given: list[str] | None) -> list[str]:
    """The columns that place a point, in axis order."""
    axes, fitted = len(field.description.shape), field.description.metadata.get("coordinates", ())
    if not given and fitted and all(name in table for name in fitted):
        return list(fitted)
    # One stray word in a column of numbers must be an error, and not pass the column over.
    numeric = (name for name in table if 2 * _count_numbers(table, name) >= len(table))
    # An unnamed first column under a header is an index, as pandas and R write it.
    names = given or [name for name in numeric if name != "0" or not table.attrs["header"]][:axes]
    if len(names) != axes:
        raise UndulaError(
            f"The field has {axes} axes, but {len(names)} columns of {table.attrs['path']} "
            "place a point; give a column of numbers for each axis."
        )
    if not given and any(name in fitted and fitted[n] != name for n, name in enumerate(names)):
        raise UndulaError(
            f"{table.attrs['path']} has only some of the columns {', '.join(fitted)}; "
            "give it all, or name the right ones with --coordinates."
        )
    return names


def _count_numbers(table: "DataFrame", name: str) -> int:
    cells = table[name]
    if cells.dtype.kind in "if":
        return len(cells)
    return int(cells.str.fullmatch(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?").sum())


def _channels(field: "Field", table: "DataFrame") -> list[str]:
    """A name for each channel, which the table does not have yet."""
    description = field.description
    count, names = description.channels, description.metadata.get("variables")
    if field.kind == "shape":
        names = ["occupancy"]
    elif not names or len(names) != count:
        names = ["value"] if count == 1 else [f"value{n}" for n in range(count)]
    return _free(names, table)


def _free(names: list[str], table: "DataFrame") -> list[str]:
    return [f"{name}_field" if name in table else name for name in names]


def _real(columns: dict[str, "np.ndarray"]) -> dict[str, "np.ndarray"]:
    """With each complex column split in two."""
    split: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        parts = {f"{name}_real": values.real, f"{name}_imag": values.imag}
        split |= parts if values.dtype.kind == "c" else {name: values}
    return split
