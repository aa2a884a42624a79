"""Point clouds as rows of text, whose columns no standard fixes."""

import re

import numpy as np

from undula.formats.rows import read_rows

POSITIONS, NORMALS = ("x y z",), ("nx ny nz", "normal_x normal_y normal_z")
COLOURS = "red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b", "rf gf bf"
"""The names that PLY files and headers give them."""


def read_columns(data: bytes) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Points, and any normals and colours: by a header's names, or else by their values."""
    head, table = read_rows(data, 3)
    for line in reversed(head):
        names = re.findall(r"\w+", re.sub(r"\(.*?\)|\[.*?\]", "", line))
        names = [""] * line.startswith((",", ";")) + names  # An index, as pandas writes it.
        named = dict(zip(names, table.T, strict=False))
        if len(names) == table.shape[1] and (points := pick(named, POSITIONS)) is not None:
            if (normals := pick(named, NORMALS)) is not None:
                return points, normals, pick(named, COLOURS)
            rest = [n for n, name in enumerate(names) if name not in ("", "x", "y", "z")]
            return points, *_normals_and_colours(table[:, rest])
    return table[:, :3], *_normals_and_colours(table[:, 3:])


def pick(columns: dict[str, np.ndarray], spellings: tuple[str, ...]) -> np.ndarray | None:
    """The first of these groups of columns that is there, side by side."""
    for names in map(str.split, spellings):
        if all(name in columns for name in names):
            return np.column_stack([columns[name] for name in names])
    return None


def _normals_and_colours(rest: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Normals have negative parts, or unit length, or mostly both. Three other columns colour."""

    def likeness(first: int) -> tuple[float, int]:
        triple = rest[:, first : first + 3]
        unit = np.mean(abs(np.linalg.norm(triple, axis=1) - 1) < 0.1)
        return (triple < 0).any(0).sum() + 1.5 * unit, first

    score, first = max(map(likeness, range(rest.shape[1] - 2)), default=(0, 0))
    if score < (1 if rest.shape[1] == 3 else 1.25):  # An intensity may be negative too.
        return None, None
    others = np.delete(rest, np.s_[first : first + 3], 1)
    return rest[:, first : first + 3], others if others.shape[1] == 3 else None
