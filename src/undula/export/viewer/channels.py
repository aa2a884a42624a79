"""The ways to show a field's channels, each with the values that it spans."""

import io
from functools import cache
from typing import Any

import numpy as np

from undula.export.viewer.page import Spec
from undula.fields.alpha import opaque
from undula.formats.pictures import has_alpha, icc_of
from undula.signals import Description

PROBES = 20_000
"""The samples from which quantiles are taken."""
MAPS = {
    "Grey": "gray",
    "Viridis": "viridis",
    "Magma": "magma",
    "Turbo": "turbo",
    "Blue to red": "RdBu_r",
    "Cyclic": "twilight",
}
PROFILE_SIDE = 33


def colour_maps() -> dict[str, str]:
    """256 colours each, in hexadecimal. Labels get hues that are far from their neighbours'."""
    from matplotlib import colormaps, colors

    count = np.arange(256)
    maps = {name: colormaps[own](count)[:, :3] for name, own in MAPS.items()}
    hues = count * 0.381966 % 1, 0.45 + count % 2 * 0.25, (0.95 - count % 3 * 0.15) * (count > 0)
    maps["Labels"] = colors.hsv_to_rgb(np.transpose(hues))
    return {name: np.rint(255 * rgb).astype(np.uint8).tobytes().hex() for name, rgb in maps.items()}


def is_picture(description: Description, ranges: np.ndarray) -> bool:
    """Whether its channels make a colour, or a grey with alpha. `ranges` is (2, components)."""
    dtype, channels = np.dtype(description.dtype), description.channels
    if len(description.shape) < 2 or dtype.kind == "c" or not 1 < channels <= 4:
        return False
    if description.kind != "array" or dtype == np.uint8:
        return description.shares_scale and (channels > 2 or has_alpha(description))
    return channels == 3 and ranges.min() > -0.1 and 0.1 < ranges.max() < 1.1


def views_of(
    description: Description,
    values: np.ndarray,
    ranges: np.ndarray,
    spacing: list[float],
    classes: bool,
) -> list[Spec]:
    """Each has the `components` that it shows, how, their `range`, and the `bulk` of that.

    `slope` is the bulk's gradient, by the `spacing` of each axis, which is 0 for time.
    """
    dtype, metadata = np.dtype(description.dtype), description.metadata
    some, slopes = _probes(values, spacing)
    photographic = description.kind in ("image", "video") and (
        dtype.itemsize == 1 or "tiff" not in metadata
    )
    photographic |= dtype.itemsize == 1 and len(description.shape) == 2 and not classes
    colour_map = "Viridis" if description.kind == "array" and not photographic else "Grey"
    if classes and not photographic:
        colour_map = "Grey" if dtype.kind == "b" else "Labels"

    def view(name: str, mode: str, *components: int, **others: Any) -> Spec:
        own, ends = some[:, components], ranges[:, components]
        if mode == "magnitude":
            own, ends = np.hypot(*own.T), np.array([0, np.hypot(*np.abs(ends).max(0))])
            ends[1] = min(ends[1], np.hypot(*np.moveaxis(values[..., components], -1, 0)).max())
        span, bulk = [ends.min(), ends.max()], np.quantile(own, [0.005, 0.995]).tolist()
        if mode == "phase":
            span = bulk = [-np.pi, np.pi]
        elif description.is_light:
            span, others["light"] = [0, np.quantile(own, 0.98)], True
        elif dtype.kind in "bu" and (photographic or mode in ("colour", "inks")):
            full = 1 if dtype.kind == "b" else np.iinfo(dtype).max
            narrow = metadata.get("narrow_range") and name != "Alpha"
            span = [n * (full + 1) / 256 for n in (16, 235)] if narrow else [0, full]
        elif mode == "colour" and description.kind == "array":
            span = [0, 1]
        slope = np.quantile(np.hypot.reduce(slopes[:, components], 1), 0.995)
        found = {"name": name, "mode": mode, "components": components, "map": colour_map}
        return found | {"range": [*map(float, span)], "bulk": bulk, "slope": slope} | others

    count, views = description.channels, []
    names = metadata.get("variables") or metadata.get("exr", {}).get("channels") or ()
    if len(names) != count:
        names = [f"Channel {channel}" if count > 1 else "Value" for channel in range(count)]
    if is_picture(description, ranges):
        if metadata.get("cmyk") and count == 4:
            names = ["Cyan", "Magenta", "Yellow", "Black"]
            views.append(view("Colour", "inks", 0, 1, 2, 3))
        else:
            names = [*(["Red", "Green", "Blue"] if count > 2 else ["Grey"]), "Alpha"][:count]
            first = view("Colour", "colour", 0, 1, 2) if count > 2 else view("Picture", "value", 0)
            first |= {"alpha": count - 1, "opaque": opaque(dtype)} if count != 3 else {}
            views.append(first | ({"profile": _profile(icc_of(description))} if count > 2 else {}))
    for channel, name in enumerate(names):
        if dtype.kind != "c":
            views.append(view(name, "value", channel))
            continue
        real, imaginary, of = 2 * channel, 2 * channel + 1, f" ({name})" * (count > 1)
        views += [
            view(f"Magnitude{of}", "magnitude", real, imaginary),
            view(f"Phase{of}", "phase", real, imaginary, map="Cyclic"),
            view(f"Real{of}", "value", real),
            view(f"Imaginary{of}", "value", imaginary),
        ]
    return views


def _probes(values: np.ndarray, spacing: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Some samples (n, components), and the magnitudes of their gradients."""
    *shape, components = values.shape
    at = np.random.default_rng(0).integers(shape, size=(PROBES, len(shape)))
    some, slopes = values[*at.T], np.zeros((PROBES, components))
    for axis in np.flatnonzero(spacing):
        beside = (at + np.eye(len(shape), dtype=int)[axis]).clip(max=np.subtract(shape, 1))
        slopes = np.hypot(slopes, (values[*beside.T] - some) / spacing[axis])
    return some, slopes


@cache
def _profile(icc: bytes | None) -> np.ndarray | None:
    """The sRGB colours of a cube of a picture's own, by blue, green and red."""
    from PIL import Image, ImageCms

    if not icc:
        return None
    line = np.linspace(0, 255, PROFILE_SIDE).round().astype(np.uint8)
    cube = np.stack(np.meshgrid(line, line, line, indexing="ij")[::-1], -1)
    own, screen = Image.fromarray(cube.reshape(-1, PROFILE_SIDE, 3)), ImageCms.createProfile("sRGB")
    try:
        shown = ImageCms.profileToProfile(own, io.BytesIO(icc), screen, outputMode="RGBA")
    except ImageCms.PyCMSError:  # Browsers ignore a damaged profile too.
        return None
    return np.asarray(shown)
