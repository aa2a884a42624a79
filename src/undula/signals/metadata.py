"""What `Description.metadata` may hold, and a check for metadata from an untrusted file.

Readers copy only the entries named here. No EXIF, XMP, comment or patient field is among them, so
none can reach a `.und` file.
"""

import re
import sys
from typing import Any

MILLIMETRES = {"m": 1e3, "inch": 25.4, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6}
"""The length of each `unit`."""

PNG_COLOUR_CHUNKS = ("gAMA", "cHRM", "sRGB", "mDCV", "cLLI")
NIFTI_FIELDS = (
    *("xyzt_units", "toffset", "dim_info", "cal_min", "cal_max"),
    *("intent_code", "intent_p1", "intent_p2", "intent_p3"),
)
NIFTI_SLICE_TIMING = ("slice_code", "slice_start", "slice_end", "slice_duration")

BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
AFFINE = ((float,) * 4,) * 4

# A form is a type, a range or set of values, a pattern for text, a tuple of forms for a list of
# that length, [form] for a list of any length, a dict of forms, each of which is optional, or a
# function that tells.
FORMS: dict[str, Any] = {
    # Distance between samples along each axis. Without a unit, only the ratios mean anything.
    "spacing": [float],
    "unit": set(MILLIMETRES),
    # Samples a second.
    "rate": range(1, 2**31),
    # Bits a sample in the file, where the dtype has more.
    "bits": range(1, 33),
    # The value that marks a sample as not measured, as the dtype holds it.
    "fill_value": lambda value: value == "nan" or matches(value, float),
    # Other such values, and the least and the greatest value that is not one.
    "missing_values": [float],
    "valid_range": (float, float),
    # Whether the source has a mask beside its samples.
    "masked": bool,
    # Whether the source declares that its values are classes.
    "labels": bool,
    "cmyk": bool,
    "icc": BASE64,
    # Colour primaries and transfer function, as ITU-T H.273 numbers them.
    "cicp": (range(256), range(256)),
    # Whether black is 16 and white 235, in 8 bits.
    "narrow_range": bool,
    # The speakers that the channels go to, as WAV's bits.
    "channel_mask": range(2**32),
    # The colours in which a TIFF shows its values: 16-bit red, green and blue tables.
    "colormap": ([range(2**16)],) * 3,
    "png": dict.fromkeys(PNG_COLOUR_CHUNKS, BASE64),
    "tiff": {
        "axes": re.compile("[A-Z]{1,7}"),
        "photometric": {"minisblack", "miniswhite", "palette", "rgb", "separated"},
        "flavour": {"plain", "imagej", "ome"},
        # The depth of packed samples that keep their values, and are not stretched.
        "bits": range(1, 33),
    },
    # GeoTIFF's tags.
    "geo": {
        "scale": lambda value: matches(value, [float]) and len(value) > 1,
        "tiepoints": lambda value: matches(value, [float]) and len(value) % 6 == 0,
        "transformation": (float,) * 16,
        "keys": [range(2**16)],
        "doubles": [float],
        "names": re.compile("[\0-\xff]*"),
        "rpc": (float,) * 92,
    },
    # What GDAL says of the values in each band: its number, a role and a text.
    "bands": [
        (
            re.compile(r"\d{1,4}"),
            {"scale", "offset", "unittype", "colorinterp"},
            re.compile(".{1,40}"),
        )
    ],
    "nifti": {
        "version": {1, 2},
        "datatype": range(2**15),
        "qform": AFFINE,
        "sform": AFFINE,
        **dict.fromkeys(("qform_code", "sform_code"), range(6)),
        **dict.fromkeys(NIFTI_FIELDS + NIFTI_SLICE_TIMING, float),
    },
    # Where a scan's uneven slices lie along axis 2, in steps of its affine.
    "slices": lambda value: (
        matches(value, [float]) and len(value) > 2 and value == sorted(set(value))
    ),
    # Whether the values are linear light, in which none is a fill value, and none is negative.
    "light": bool,
    "nonnegative": bool,
    # Red, green, blue and white, each as CIE x and y.
    "chromaticities": (float,) * 8,
    # Radiance's factor from radiance to the stored values.
    "exposure": float,
    "exr": {
        "channels": [re.compile(".{1,255}")],
        # The first pixel's x and y, and the corners of the display window.
        "origin": (int,) * 2,
        "display": (int,) * 4,
    },
    "video": {
        # Frames a second, and a pixel's width over its height, as fractions.
        **dict.fromkeys(("rate", "aspect"), (range(1, 2**31),) * 2),
        # Each frame's, in seconds, if they are uneven.
        "times": [float],
        # From RGB to YCbCr, as ITU-T H.273 numbers it.
        "matrix": range(256),
        "full_range": bool,
        "subsampled": bool,
    },
    # Whether the source had sound beside its frames.
    "soundtrack": bool,
    # The names of the axes and the channels of a field of points, and the frame's placement.
    "coordinates": [str],
    "variables": [str],
    "placement": ([float], [float]),
    # The name of the array in an .npz file.
    "name": re.compile(r"[^/\\]{1,255}"),
}


def matches(value: Any, form: Any) -> bool:
    """Whether a JSON value has the given form."""
    match form:
        case dict():
            return isinstance(value, dict) and all(
                name in form and matches(item, form[name]) for name, item in value.items()
            )
        case list():
            return isinstance(value, list | tuple) and all(matches(v, form[0]) for v in value)
        case tuple():
            is_list = isinstance(value, list | tuple)
            return is_list and len(value) == len(form) and all(map(matches, value, form))
        case range():
            return type(value) is int and value in form
        case set():
            return isinstance(value, str | int | None) and value in form
        case re.Pattern():
            return isinstance(value, str) and form.fullmatch(value) is not None
    if form is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max  # Not NaN.
    return type(value) is form if isinstance(form, type) else form(value)
