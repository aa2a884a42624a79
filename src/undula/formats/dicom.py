"""A DICOM series, from its folder or from any one of its files.

Only pixels and geometry are read into the signal. Identifiers serve to tell series apart.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undula.errors import UndulaError, reading
from undula.formats import scans
from undula.formats.extras import require
from undula.signals.format import Format
from undula.signals.limits import check_input_size
from undula.signals.registry import is_dicom
from undula.signals.signal import Signal

TOLERANCE = 0.02
"""In millimetres: positions are written with few digits."""
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    **dict.fromkeys(("PixelSpacing", "SliceThickness"), "PixelMeasuresSequence"),
    **dict.fromkeys(("RescaleSlope", "RescaleIntercept"), "PixelValueTransformationSequence"),
    "TemporalPositionIndex": "FrameContentSequence",
}
"""Where an enhanced multi-frame file has what a classic one has at its top."""
_ORDER = (
    *("TemporalPositionIndex", "TemporalPositionIdentifier", "EchoNumbers"),
    *("AcquisitionNumber", "InstanceNumber"),
)
"""Of the frames that share a position."""


class _Frame(NamedTuple):
    path: Path
    header: Any
    number: int

    def get(self, name: str, default: Any = None) -> Any:
        groups = [
            *self.header.get("PerFrameFunctionalGroupsSequence", [])[self.number : self.number + 1],
            *self.header.get("SharedFunctionalGroupsSequence", []),
        ]
        holders = [item for group in groups for item in group.get(_GROUPS.get(name, name), [])]
        values = (holder.get(name) for holder in (*holders, self.header))
        return next((value for value in values if value not in (None, "")), default)

    @property
    def plane(self) -> np.ndarray:
        """The steps to the next column and to the next row, in LPS."""
        directions = np.array(self.get("ImageOrientationPatient", [1, 0, 0, 0, 1, 0]), float)
        sizes = self.get("PixelSpacing") or self.get("ImagerPixelSpacing", [1, 1])
        return directions.reshape(2, 3) * np.array(sizes, float)[::-1, None]

    @property
    def normal(self) -> np.ndarray:
        return (normal := np.cross(*self.plane)) / np.linalg.norm(normal)

    @property
    def position(self) -> np.ndarray:
        first = np.array(self.get("ImagePositionPatient", [0, 0, 0]), float)
        if not self.number or "PerFrameFunctionalGroupsSequence" in self.header:
            return first
        if offsets := self.get("GridFrameOffsetVector"):
            return first + self.normal * (offsets[self.number] - offsets[0])
        return first + self.normal * self.number * float(self.get("SpacingBetweenSlices", 0))

    @property
    def scaling(self) -> tuple[float, float]:
        slope = self.get("RescaleSlope") or self.get("DoseGridScaling", 1)
        return float(slope), float(self.get("RescaleIntercept", 0))


def series_of(path: Path) -> str:
    """Equal for the files of a folder that are read as one series."""
    try:
        return _key(_header(path))
    except UndulaError:  # Reading it will say why.
        return str(path)


def _header(path: Path) -> Any:
    pydicom = require("pydicom", "dicom", path)
    with reading(path, "DICOM"):
        header = pydicom.dcmread(path, defer_size=4096)
        kind = header.file_meta.get("MediaStorageSOPClassUID")
        if not _has_image(header) and (kind is None or "Image Storage" in kind.name):
            raise ValueError("it ends before its image")
        return header


def _has_image(header: Any) -> bool:
    return any(f"{kind}PixelData" in header for kind in ("", "Float", "DoubleFloat"))


def _frames(path: Path) -> list[_Frame]:
    folder = path if path.is_dir() else path.parent
    own = None if path.is_dir() else _header(path)
    files = filter(is_dicom, filter(Path.is_file, sorted(folder.iterdir())))
    if own is not None and _stands_alone(own):
        files = filter(None, [path])
    series: dict[str, dict[str, tuple[Path, Any]]] = {}
    for file in files:
        if _has_image(header := _header(file)):  # A report or a plan holds no image.
            instance = f"{header.get('SOPInstanceUID')} {header.get('InstanceNumber')}"
            instance += str(header.get("ImagePositionPatient"))
            series.setdefault(_key(header), {}).setdefault(instance, (file, header))
    if own is not None:
        series = {key: each for key, each in series.items() if key == _key(own)}
    if not series:
        raise UndulaError(f"{path} holds no DICOM image; give a series of images.")
    if len(series) > 1:
        listed = [f"{min(each.values())[0].name} (of {len(each)})" for each in series.values()]
        raise UndulaError(
            f"{path} holds {len(series)} DICOM series; give one file of the series to fit, "
            f"such as {', '.join(listed[:8])}."
        )
    (instances,) = series.values()
    return [
        _Frame(file, header, number)
        for file, header in instances.values()
        for number in range(_frame_count(header))
    ]


def _frame_count(header: Any) -> int:
    count = int(header.get("NumberOfFrames") or 1)
    check_input_size((header.get("Columns", 1), header.get("Rows", 1), count), 1, header.filename)
    return count


def _stands_alone(header: Any) -> bool:
    """As a radiograph or a clip does, which has no place in a stack."""
    return "ImagePositionPatient" not in header and "SharedFunctionalGroupsSequence" not in header


def _key(header: Any) -> str:
    """A localiser may share its series' identifier, but not its plane."""
    if _stands_alone(header):
        return str(header.filename)
    localiser = "LOCALIZER" in header.get("ImageType", [])
    return f"{header.get('SeriesInstanceUID')} {localiser}"


def _stacked(frames: list[_Frame], path: Path) -> list[list[_Frame]]:
    """By position along the normal, and at each position by time."""
    first = frames[0]
    if "MOSAIC" in first.get("ImageType", []):
        raise UndulaError(f"{path} holds mosaics of slices; convert it to NIfTI with dcm2niix.")
    plane, normal = first.plane, first.normal
    for frame in frames:
        sized = all(frame.get(n) == first.get(n) for n in ("Rows", "Columns", "SamplesPerPixel"))
        if not sized or not np.allclose(frame.plane, plane, atol=2e-4 * np.abs(plane).max()):
            raise UndulaError(
                f"{frame.path} and {first.path} differ in size or orientation; "
                "put each stack of parallel slices in a folder of its own."
            )
    depths = np.array([frame.position @ normal for frame in frames])
    order = depths.argsort(kind="stable")
    stack = [
        sorted(
            (frames[at] for at in group),
            key=lambda frame: [*(int(frame.get(name, 0)) for name in _ORDER), frame.number],
        )
        for group in np.split(order, np.flatnonzero(np.diff(depths[order]) > 1e-3) + 1)
    ]
    if len(fullest := max(stack, key=len)) > len(min(stack, key=len)):
        raise UndulaError(
            f"{fullest[0].path} and {fullest[1].path} share a position, and other positions have "
            "fewer images; remove the repeats or add the missing files."
        )
    return stack


def _geometry(stack: list[list[_Frame]], path: Path) -> tuple[np.ndarray, dict[str, Any]]:
    """The affine to LPS, which a tilted gantry shears, and any uneven positions."""
    first, count = stack[0][0], len(stack)
    offsets = np.array([frames[0].position for frames in stack]) - first.position
    step = first.normal * (float(first.get("SliceThickness", 1)) or 1)
    step = offsets[-1] / (count - 1) if count > 1 else step
    places = offsets @ first.normal / (step @ first.normal)
    aside = np.abs(offsets - places[:, None] * step).max()
    if aside > max(TOLERANCE, 0.25 * np.abs(first.plane).max()):
        raise UndulaError(
            f"The slices of {path} do not lie along one line; put each stack in its own folder."
        )
    affine = np.eye(4)
    affine[:3] = np.stack([*first.plane, step, first.position], 1)
    uneven = np.abs(places - np.arange(count)).max() > min(TOLERANCE / np.linalg.norm(step), 0.1)
    return affine, {"slices": places.round(7).tolist()} if uneven else {}


def _pixels(path: Path) -> np.ndarray:
    """As stored: (frames, rows, columns, channels)."""
    import imagecodecs
    from pydicom import dcmread, encaps, pixels, uid

    with reading(path, "DICOM"):
        file = dcmread(path)
        syntax, count = file.file_meta.TransferSyntaxUID, _frame_count(file)
        # pydicom's own plugins for these need libraries under the GPL or a compiler.
        decoders = dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), imagecodecs.jpeg8_decode)
        decode: Any = imagecodecs.jpegls_decode if syntax in uid.JPEGLSTransferSyntaxes else None
        if (decode := decoders.get(syntax, decode)) and file.SamplesPerPixel == 1:
            coded = encaps.generate_frames(file.PixelData, number_of_frames=count)
            dtype, spare = pixels.utils.pixel_dtype(file), file.BitsAllocated - file.BitsStored
            array = np.stack([decode(frame) for frame in coded]).astype(dtype) << spare >> spare
        else:
            array = file.pixel_array
        if file.PhotometricInterpretation == "PALETTE COLOR":
            array = pixels.apply_color_lut(array, file)
        elif file.get("ModalityLUTSequence"):
            array = pixels.apply_modality_lut(array, file)
        return array.reshape(count, file.Rows, file.Columns, -1)


def _in_real_units(
    stored: np.ndarray, frames: list[_Frame], metadata: dict[str, Any]
) -> np.ndarray:
    """From (frames, ...). Whole numbers keep one padding value, and in floats it becomes NaN."""
    scalings = {frame.scaling for frame in frames}
    paddings = {frame.get("PixelPaddingValue") for frame in frames}
    slope, intercept = min(scalings)
    dtype: np.dtype = np.dtype(np.float32)
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        dtype = np.result_type(stored, dtype)
    if (
        stored.dtype.kind != "f"
        and len(scalings) == len(paddings) == 1
        and not (slope % 1 or intercept % 1)
    ):
        ends = [int(end) * slope + intercept for end in (stored.min(), stored.max())]
        wholes = [np.iinfo(name) for name in (stored.dtype.name, "int16", "int32", "int64")]
        dtype = next(
            each.dtype for each in wholes if each.min <= min(ends) <= max(ends) <= each.max
        )
    out = np.empty(stored.shape, dtype)
    for frame, values, target in zip(frames, stored, out, strict=True):
        slope, intercept = frame.scaling
        target[...] = values * slope + intercept
        if (padding := frame.get("PixelPaddingValue")) is not None:
            # Writers confuse signed with unsigned here.
            limits = np.array([padding, frame.get("PixelPaddingRangeLimit", padding)])
            limits = limits.astype(stored.dtype)
            if (padded := (limits.min() <= values) & (values <= limits.max())).any():
                if dtype.kind != "f":
                    metadata.setdefault("fill_value", int(target[padded].min()))
                target[padded] = metadata.get("fill_value", np.nan)
    return out


def _read(path: Path, channel_axis: int | None) -> Signal:
    stack = _stacked(_frames(path), path)
    affine, metadata = _geometry(stack, path)
    first, times = stack[0][0], len(stack[0])
    shape = first.get("Columns"), first.get("Rows"), len(stack), times
    check_input_size(shape, first.get("SamplesPerPixel", 1), path)
    frames = [each[time] for time in range(times) for each in stack]
    planes: list[Any] = [None] * len(frames)
    by_file = sorted(range(len(frames)), key=lambda at: frames[at].path)
    for file, members in itertools.groupby(by_file, lambda at: frames[at].path):
        pixels = _pixels(file)
        for at in members:
            planes[at] = pixels[frames[at].number]
    values = _in_real_units(np.stack(planes), frames, metadata)
    samples = values.reshape(*shape[::-1], -1).transpose(3, 2, 1, 0, 4)
    if times == 1:
        samples = samples[:, :, 0, 0] if len(stack) == 1 else samples[:, :, :, 0]
    return scans.scan(
        samples,
        scans.LPS @ affine,
        metadata,
        interval=float(first.get("FrameTime", 0)) / 1000,
        colour=True,
        millimetres=bool(first.get("PixelSpacing") or first.get("ImagerPixelSpacing")),
    )


DICOM = Format("DICOM", _read, folder=True)
