"""A dataset as its file holds it: groups of named arrays, still packed, with their attributes.

A *path* names a group or a variable from the root, as in "grp1/T". The root's is "".
"""

import itertools
import math
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from undula.errors import UndulaError
from undula.signals.windows import BLOCK_VALUES, Block, Samples

_COORDINATE_LISTS = "coordinates", "bounds", "climatology", "grid_mapping", "cell_measures"


@dataclass(frozen=True)
class Variable:
    values: Samples
    """An array, or a `Windowed` one that is cut along all its axes. Text is `str`."""
    dimensions: tuple[str, ...] | None = None
    """None if the source names none."""
    attributes: dict[str, Any] = field(default_factory=dict)
    encoding: dict[str, Any] = field(default_factory=dict)
    """How the format stores it: its `chunks`, its own `fill` value, an `enum`, and so on."""

    def text(self, attribute: str) -> str:
        value = self.attributes.get(attribute)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, str) else ""

    def slabs(self) -> Iterator[Block]:
        """Blocks of bounded size that cover it, and split none of its chunks."""
        shape = self.values.shape
        sides = list(self.encoding.get("shards") or self.encoding.get("chunks") or [1] * len(shape))
        for axis in reversed(range(len(shape))):
            sides[axis] *= max(BLOCK_VALUES // max(math.prod(map(min, sides, shape)), 1), 1)
        return itertools.product(
            *(
                [slice(at, min(at + side, size)) for at in range(0, size, side)]
                for side, size in zip(sides, shape, strict=True)
            )
        )

    def whole(self) -> np.ndarray:
        values = self.values
        if isinstance(values, np.ndarray):
            return values
        return values[(slice(None),) * values.ndim]


@dataclass(frozen=True)
class Group:
    attributes: dict[str, Any] = field(default_factory=dict)
    dimensions: dict[str, int] = field(default_factory=dict)
    """Those that it declares, with their sizes."""
    unlimited: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tree:
    groups: dict[str, Group]
    """By path, each after its parent."""
    variables: dict[str, Variable]
    encoding: dict[str, Any] = field(default_factory=dict)
    """The source's variant of its format, and HDF5's `links`."""

    def find(self, name: str, beside: str) -> str | None:
        """The variable that a name means to another: in that one's group, or the nearest above."""
        for group in lineage(posixpath.dirname(beside)):
            path = posixpath.normpath(posixpath.join("/", group, name)).lstrip("/")
            if path in self.variables:
                return path
        return None

    def coordinates_of(self, path: str) -> set[str]:
        """The variables that place its samples."""
        variable = self.variables[path]
        names = [word for key in _COORDINATE_LISTS for word in variable.text(key).split()]
        found = (self.find(name, path) for name in (*(variable.dimensions or ()), *names))
        return {each for each in found if each}

    @cached_property
    def data(self) -> list[str]:
        """The arrays of numbers that are not coordinates or bounds, the largest first."""
        placing = {each for path in self.variables for each in self.coordinates_of(path)}
        for path, group in self.groups.items():
            names = Variable(None, None, group.attributes).text("coordinates").split()
            placing |= {posixpath.join(path, name) for name in names}
        found = {
            path: variable.values
            for path, variable in self.variables.items()
            if path not in placing and variable.values.ndim and _is_measured(variable)
        }
        return sorted(found, key=lambda path: (-found[path].size, -found[path].ndim))

    @cached_property
    def axes(self) -> dict[str, tuple[str, ...]]:
        """Each variable's dimensions. Unnamed axes share a name where their sizes say so."""
        found, seen, numbers = {}, dict[tuple[int, int, int], str](), itertools.count()
        for path in dict.fromkeys([*self.data, *self.variables]):
            variable, names = self.variables[path], list[str]()
            shape = variable.values.shape
            for axis, size in enumerate(shape if variable.dimensions is None else ()):
                alike = {name for key, name in seen.items() if key[0] == size}
                name = seen.get((size, axis, len(shape)))
                name = name or (alike.pop() if len(alike) == 1 else None)
                names.append(name if name and name not in names else f"dim_{next(numbers)}")
                seen.setdefault((size, axis, len(shape)), names[-1])
            found[path] = variable.dimensions or tuple(names)
        return found

    def pick(self, names: Sequence[str] | None) -> Self:
        """With only these variables or groups, and their coordinates."""
        if not names:
            return self
        paths: set[str] = set()
        for name in names:
            wanted = name.strip("/")
            whole = [path for path in self.variables if wanted in lineage(path)]
            paths.update(whole or named(self.variables, name, "variable"))
        while more := {each for path in paths for each in self.coordinates_of(path)} - paths:
            paths |= more
        homes = {group for path in paths for group in lineage(posixpath.dirname(path))}
        return replace(
            self,
            groups={path: group for path, group in self.groups.items() if path in homes},
            variables={path: each for path, each in self.variables.items() if path in paths},
            encoding={key: value for key, value in self.encoding.items() if key != "links"},
        )


def lineage(path: str) -> list[str]:
    """A path, and those of the groups above it."""
    parts = path.split("/") if path else []
    return ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]


def named(paths: Iterable[str], name: str, option: str) -> list[str]:
    """The paths that a user means by a whole path, or by its last part."""
    paths = list(paths)
    if found := [path for path in paths if f"/{path}".endswith("/" + name.lstrip("/"))]:
        return found
    raise UndulaError(f"{option} names {name}, which is not there; choose from {listed(paths)}.")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:20]) + f" and {len(names) - 20:,} more" * (len(names) > 20)


def _is_measured(variable: Variable) -> bool:
    units = variable.text("units")
    places = " since " in units or units.endswith(("_north", "_east"))
    places |= variable.text("standard_name") in ("latitude", "longitude")
    return variable.values.dtype.kind in "biufc" and not places
