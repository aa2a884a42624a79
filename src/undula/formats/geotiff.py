"""The tags that place a TIFF on the Earth, and GDAL's for its fill value and value scaling.

The names of the coordinate system are kept, since a custom one is defined by them. The rest of
GDAL's metadata is free text, and is not.
"""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from undula.signals.metadata import FORMS, matches
from undula.signals.signal import Description, Grid

# Each tag's code and type.
_TAGS = {
    "scale": (33550, "d"),
    "tiepoints": (33922, "d"),
    "transformation": (34264, "d"),
    "keys": (34735, "H"),
    "doubles": (34736, "d"),
    "names": (34737, "s"),
    "rpc": (50844, "d"),
}
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_PIXEL_IS_POINT = [1025, 0, 1, 2]


def metadata_of(page: Any) -> dict[str, Any]:
    geo: dict[str, Any] = {}
    for name, (code, kind) in _TAGS.items():
        if (tag := page.tags.get(code)) and kind == "s":
            # The keys count bytes into this text, which tifffile would strip and decode.
            page.parent.filehandle.seek(tag.valueoffset)
            geo[name] = page.parent.filehandle.read(tag.count).rstrip(b"\0").decode("latin-1")
        elif tag:
            geo[name] = np.nan_to_num(np.ravel(tag.value)).tolist()
    items = ElementTree.fromstring(page.tags.valueof(_GDAL_METADATA) or "<a/>")
    found = ([item.get("sample"), item.get("role"), item.text] for item in items)
    bands = [entry for entry in found if matches([entry], FORMS["bands"])]
    return {name: value for name, value in (("geo", geo), ("bands", bands)) if value}


def fill_value_of(page: Any, dtype: np.dtype) -> float | None:
    """The declared fill value as `dtype` holds it, unless no sample could have it."""
    text = page.tags.valueof(_GDAL_NODATA, "").replace(",", ".")
    if not text:
        return None
    value = float(text)
    if dtype.kind in "fc":
        largest = float(np.finfo(dtype).max)
        # Writers often give the extreme of the type to fewer digits than it has.
        if abs(abs(value) / largest - 1) < 1e-5:
            return largest if value > 0 else -largest
        return float(dtype.type(value).real)
    whole = int(text) if text.lstrip("-").isdigit() else int(value) if value.is_integer() else None
    limits = np.iinfo(dtype)
    return whole if whole is not None and limits.min <= whole <= limits.max else None


def tags_for(description: Description, grid: Grid) -> list[tuple[int, str, int, Any, bool]]:
    """The `extratags` of tifffile for samples on `grid`."""
    metadata = description.metadata
    tags = {_TAGS[name]: value for name, value in moved(metadata.get("geo", {}), grid).items()}
    if "fill_value" in metadata:
        tags[_GDAL_NODATA, "s"] = str(metadata["fill_value"])
    if "bands" in metadata:
        root = ElementTree.Element("GDALMetadata")
        for band, role, text in metadata["bands"]:
            ElementTree.SubElement(
                root, "Item", name=role.upper(), sample=band, role=role
            ).text = text
        tags[_GDAL_METADATA, "s"] = ElementTree.tostring(root).decode()
    return [
        (code, kind, len(value), value.encode("latin-1") if kind == "s" else value, True)
        for (code, kind), value in tags.items()
    ]


def moved(source: dict[str, Any], grid: Grid) -> dict[str, Any]:
    """The georeferencing under which each sample of `grid` lies where it does in the source."""
    geo = {name: np.array(value, float) for name, value in source.items() if name != "names"}
    origin, step = np.array(grid.origin[:-3:-1]), np.array(grid.step[:-3:-1])  # As (x, y).
    keys = source.get("keys", [])
    is_point = any(keys[at : at + 4] == _PIXEL_IS_POINT for at in range(4, len(keys), 4))
    # Raster coordinates in the source are step * those in the output + shift.
    shift = origin if is_point else origin + (1 - step) / 2
    points = geo.get("tiepoints", np.empty(0)).reshape(-1, 6)
    if "scale" in geo and len(points) == 1:
        points[:, 3:5] += ((step - 1) * points[:, :2] + shift) * geo["scale"][:2] * (1, -1)
    else:
        points[:, :2] = (points[:, :2] - shift) / step
    if "scale" in geo:
        geo["scale"][:2] *= step
    if "transformation" in geo:
        matrix = geo["transformation"].reshape(4, 4)
        matrix[:, 3] += matrix[:, :2] @ shift
        matrix[:, :2] *= step
    if "rpc" in geo:  # The offsets of column and row, and then their scales.
        geo["rpc"][[3, 2]] = (geo["rpc"][[3, 2]] - origin) / step
        geo["rpc"][[8, 7]] /= step
    return source | {name: value.tolist() for name, value in geo.items() if name != "keys"}
