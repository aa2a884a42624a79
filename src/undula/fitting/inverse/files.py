"""`undula solve`: from a file of measurements and an operator's flags to a .und file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undula import operators
from undula.config.solving import OperatorOptions, SolveOptions
from undula.errors import UndulaError, reading
from undula.fields.field import Field
from undula.files import claiming
from undula.fitting.batch import check_name
from undula.fitting.driver import Interrupted, Progress
from undula.fitting.inputs import read_signal
from undula.fitting.inverse.solve import solve_field
from undula.formats.geotiff import moved
from undula.formats.projections import read_projections
from undula.formats.rows import read_rows
from undula.formats.scans import to_source
from undula.operators.radon import find_center
from undula.signals import Description, Grid

TEXT = ".txt", ".csv"


class Posed(NamedTuple):
    operator: operators.Operator
    measurements: np.ndarray
    like: Description | None = None


def solve_file(
    source: Path,
    output: Path,
    flags: OperatorOptions,
    options: SolveOptions,
    force: bool = False,
    progress: Progress | None = None,
) -> Field:
    """After Ctrl-C, it saves the best field so far, and its report says so."""
    named = source, flags.angles, flags.kernel, flags.mask, flags.maps
    inputs = [Path(each) for each in named if each]
    with claiming(check_name(output), inputs=inputs, force=force) as claim:
        pose = {"ct": _tomography, "mri": _kspace}.get(flags.operator, _samples)
        operator, measurements, like = pose(source, flags)
        try:
            field = solve_field(operator, measurements, None, options, progress=progress, like=like)
        except Interrupted as interruption:
            field, claim.replace = interruption.fitted, False
        field.save(output)
    return field


def _array(path: Path) -> np.ndarray:
    """In the file's own layout."""
    if path.suffix.lower() == ".mat":
        raise UndulaError(
            f"{path} is a MATLAB file, which is not read; load it with scipy.io.loadmat, or h5py "
            "from version 7.3 on, and save the array that you mean with numpy.save."
        )
    if path.suffix.lower() in TEXT:
        with reading(path, "rows of numbers"):
            return read_rows(path.read_bytes())[1].squeeze()
    signal = read_signal(path)
    return signal.description.arrange(signal.samples)


def _angles(given: str) -> np.ndarray:
    if given.isdecimal():
        given = f"0:180:{180 / max(int(given), 1)!r}"
    try:
        start, stop, step = map(float, given.split(":"))
    except ValueError:
        if ":" not in given or Path(given).exists():
            return _array(Path(given)).ravel()
    else:
        if step and 0 < (stop - start) / step <= 10**6:
            return start + step * np.arange(np.ceil((stop - start) / step - 1e-6))
    raise UndulaError(f"angles is {given!r}; give a count, START:STOP:STEP or a file.")


def _views_last(sinogram: np.ndarray, count: int) -> np.ndarray:
    """Of as many views as detectors, views are those whose totals differ least."""

    def change(each: np.ndarray) -> float:
        return np.nansum(each, -2, float).std(-1).mean()

    axes = [axis for axis in range(sinogram.ndim)[::-1] if sinogram.shape[axis] == count]
    layouts = [np.moveaxis(sinogram, axis, -1) for axis in axes if sinogram.ndim > 1]
    if len(layouts) > 1 and axes[:2] == [sinogram.ndim - 1, sinogram.ndim - 2]:
        return min(layouts[:2], key=change)
    return layouts[0] if layouts else sinogram


def _tomography(source: Path, flags: OperatorOptions) -> Posed:
    slices = flags.slices or slice(None)
    raw = read_projections(source, slices)
    sinogram, angles = raw or (_array(source), None)
    angles = _angles(flags.angles) if flags.angles else angles
    if angles is None:
        raise UndulaError(f"{source} does not say at which angles it was taken; give --angles.")
    sinogram = sinogram if raw else _views_last(sinogram, len(angles))
    operators.Radon(angles).shape_for(sinogram.shape)
    if flags.slices and not raw:
        sinogram = sinogram.reshape(-1, *sinogram.shape[-2:])[slices]
    if not sinogram.size:
        raise UndulaError(f"{source} has none of those slices; choose others.")
    sinogram = sinogram[0] if sinogram.shape[:-2] == (1,) else sinogram
    center = find_center(sinogram, angles) if flags.center is None else flags.center
    views = slice(None, None, flags.every)
    return Posed(operators.Radon(angles[views], center), sinogram[..., views])


def _kspace(source: Path, flags: OperatorOptions) -> Posed:
    kspace = _array(source)
    if not np.iscomplexobj(kspace):
        raise UndulaError(f"{source} holds {kspace.dtype}; give k-space as complex numbers.")
    maps = _array(flags.maps) if flags.maps else None
    mask = _array(flags.mask) if flags.mask else None
    if kspace.ndim > 2 and kspace.shape[-1] < min(kspace.shape[:-1]):  # The coils come last.
        maps = np.moveaxis(maps, -1, 0) if maps is not None and maps.shape == kspace.shape else maps
        kspace = np.moveaxis(kspace, -1, 0)
    image = kspace.shape[kspace.ndim > 2 :]
    power = abs(np.nan_to_num(kspace)).reshape(-1, *image).sum(0)
    mask = power if mask is None else np.expand_dims(mask, tuple(range(len(image) - mask.ndim)))
    peak = np.array(np.unravel_index(power.argmax(), image))
    if (abs(peak - np.array(image) // 2) > np.array(image) * 0.4).all():
        raise UndulaError(
            f"{source} has its peak in a corner; centre k-space with numpy.fft.fftshift."
        )
    return Posed(operators.Fourier(mask, maps), kspace)


def _samples(source: Path, flags: OperatorOptions) -> Posed:
    """Measurements that are a signal themselves, whose description the solution takes on."""
    signal = read_signal(source)
    samples, like = signal.samples, signal.description
    if like.fill_value is not None:
        samples = np.ma.masked_equal(samples, like.fill_value)
    space = [axis for axis in range(len(like.shape)) if axis not in like.time_axes]
    sizes = np.ones(samples.ndim, int)
    if flags.factor:
        sizes[space] = flags.factor
        return Posed(
            operators.Downsample(sizes, flags.filter or "area"), samples, _finer(like, sizes)
        )
    if not flags.kernel:
        return Posed(operators.Identity(), samples, like)
    kernel = _array(flags.kernel).astype(float)
    kernel = (
        kernel[..., :3].mean(-1)
        if kernel.ndim == 3 > len(space) and kernel.shape[2] < 5
        else kernel
    )
    if not 0 < kernel.ndim <= len(space) or not kernel.sum() > 0:
        raise UndulaError(
            f"{flags.kernel} has shape {kernel.shape} and sum {kernel.sum():g}; "
            f"give a kernel with a positive sum and at most {len(space)} axes."
        )
    sizes[space[-kernel.ndim :]] = kernel.shape
    return Posed(operators.Blur(kernel.reshape(sizes) / kernel.sum(), flags.mode), samples, like)


def _finer(coarse: Description, factors: np.ndarray) -> Description:
    """Of the same region, with so many times the samples along each axis."""
    steps = 1 / factors[: len(coarse.shape)]
    shape = tuple(np.multiply(coarse.shape, factors[:-1]).tolist())
    grid, own = Grid(shape, tuple((steps - 1) / 2), tuple(steps)), coarse.metadata
    changed: dict[str, Any] = {"spacing": coarse.spacing_on(grid)}
    changed["rate"] = own.get("rate", 0) * int(factors[0])
    changed["geo"] = moved(own["geo"], grid) if "geo" in own else None
    changed["exr"] = {key: names for key, names in own.get("exr", {}).items() if key == "channels"}
    changed["nifti"] = {
        key: (value @ to_source(grid)).tolist() if key in ("qform", "sform") else value
        for key, value in own.get("nifti", {}).items()
    }
    if "slices" in own:
        raise UndulaError("The scan's slices are unevenly spaced; resample them evenly first.")
    metadata = {key: changed.get(key, value) for key, value in own.items()}
    return replace(coarse, shape=shape, metadata=metadata)
