"""The spacing of a TIFF's samples, in OME's XML, ImageJ's description or the resolution tags."""

import math
import re
from typing import Any
from xml.etree import ElementTree

from undula.formats import pictures
from undula.signals.metadata import MILLIMETRES
from undula.signals.signal import Description, Grid

_PREFIXES = {
    **{prefix: 1000.0 ** (at - 8) for at, prefix in enumerate("yzafpnum kMGTPEZY")},
    **{"": 1.0, "c": 1e-2, "d": 1e-1, "da": 1e1, "h": 1e2, "\u00b5": 1e-6, "\u03bc": 1e-6},
    **{"pico": 1e-12, "nano": 1e-9, "micro": 1e-6, "milli": 1e-3, "centi": 1e-2, "kilo": 1e3},
}


def _prefixed(names: str, size: float) -> dict[str, float]:
    return {p + name: factor * size for p, factor in _PREFIXES.items() for name in names.split()}


_MILLIMETRES = {
    **_prefixed("m meter meters metre metres", 1e3),
    **dict.fromkeys(("micron", "microns"), 1e-3),
    **dict.fromkeys(("\u00c5", "\u212b", "A", "angstrom", "angstroms"), 1e-7),
    **dict.fromkeys(("in", "inch", "inches"), 25.4),
    **{"thou": 0.0254, "li": 25.4 / 12, "pt": 25.4 / 72, "ft": 304.8, "yd": 914.4, "mi": 1609344.0},
    **{"ua": 1.495978707e14, "ly": 9.4607304725808e18, "pc": 3.0856775814914e19},
}
_SECONDS = {
    **_prefixed("s sec secs second seconds", 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_NIFTI_SECONDS = {16: 1e-3, 24: 1e-6}  # By the time bits of xyzt_units.


def metadata_of(file: Any, page: Any, letters: str) -> dict[str, Any]:
    """The spacing along `letters`: lengths in one unit, and time in seconds."""
    ome = file.is_ome and ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    given = ome.attrib if isinstance(ome, ElementTree.Element) else {}
    imagej = file.imagej_metadata or {}
    units: dict[str, Any]
    if "PhysicalSizeX" in given:
        sizes = {a: float(given.get(f"PhysicalSize{a}", given["PhysicalSizeX"])) for a in "XYZ"}
        own = {a: a if f"PhysicalSize{a}" in given else "X" for a in "XYZ"}
        units = {a: given.get(f"PhysicalSize{own[a]}Unit", "um") for a in "XYZ"}
    else:
        x, y = (1 / pixels if 0 < pixels < math.inf else 1.0 for pixels in page.resolution)
        tagged = "XResolution" in page.tags and {2: "inch", 3: "cm"}.get(page.resolutionunit)
        unit = imagej.get("unit", tagged)
        sizes = {"X": x, "Y": y, "Z": abs(imagej.get("spacing", 1.0)) if imagej else x}
        units = {"X": unit, "Y": imagej.get("yunit", unit), "Z": imagej.get("zunit", unit)}
    interval = float(given.get("TimeIncrement", imagej.get("finterval", 0)))
    interval *= _size(given.get("TimeIncrementUnit", imagej.get("tunit")), _SECONDS) or 1.0

    metadata: dict[str, Any] = {}
    if across := _size(units["X"], _MILLIMETRES):
        unit = min(MILLIMETRES, key=lambda name: _distance(name, across))
        metadata["unit"] = unit
        for axis in sizes:
            sizes[axis] *= (_size(units[axis], _MILLIMETRES) or across) / MILLIMETRES[unit]
    stated = "PhysicalSizeX" in given or "spacing" in imagej or sizes["X"] != sizes["Y"]
    if len(letters) < 2 or not (metadata or interval or stated):
        return {}
    outer = [(sizes | {"T": interval}).get(letter, sizes["X"]) for letter in letters[:-2]]
    inner = letters[-2:] if set(letters[-2:]) <= set(sizes) else "YX"
    return metadata | {"spacing": [float(size) for size in (*outer, *(sizes[a] for a in inner))]}


def _size(unit: object, known: dict[str, float]) -> float | None:
    # ImageJ escapes what is not ASCII as Java does.
    name = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), str(unit)).strip()
    return known.get(name) or known.get(name.lower())


def _distance(unit: str, millimetres: float) -> float:
    return abs(math.log(MILLIMETRES[unit] / millimetres))


def options_for(description: Description, grid: Grid, letters: str, flavour: str) -> dict[str, Any]:
    """The options of `tifffile.imwrite` that store the spacing of `grid`."""
    spacing = description.spacing_on(grid)
    if spacing is None or len(letters) - 1 in description.time_axes:
        return {"metadata": {}}
    sizes, unit = dict(zip(letters, spacing, strict=True)), description.metadata.get("unit")
    if "T" in sizes:
        sizes["T"] *= _NIFTI_SECONDS.get(
            int(description.metadata.get("nifti", {}).get("xyzt_units", 0)) & 0x38, 1.0
        )
    resolution: tuple[float, float] | None = (1 / spacing[-1], 1 / spacing[-2])
    tag_unit = {"inch": "INCH", "cm": "CENTIMETER"}.get(unit or "", "NONE")
    entries: dict[str, Any] = {}
    if flavour == "imagej":
        entries = {"unit": unit, "spacing": sizes.get("Z"), "finterval": sizes.get("T")}
    elif unit and tag_unit == "NONE":
        resolution, tag_unit = pictures.resolution_of(description, grid, "cm"), "CENTIMETER"
    if flavour == "ome":
        micrometres = MILLIMETRES[unit or "um"] / MILLIMETRES["um"]
        entries = {f"PhysicalSize{axis}": sizes.get(axis, 0) * micrometres for axis in "XYZ"}
        entries |= {f"{name}Unit": "pixel" for name in entries if entries[name] and not unit}
        entries["TimeIncrement"] = sizes.get("T")
    metadata = {name: value for name, value in entries.items() if value}
    return {"resolution": resolution, "resolutionunit": tag_unit, "metadata": metadata}
