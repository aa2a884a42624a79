"""A field: a model, the frame that gives its outputs the source's units, and a report."""

import copy
import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from undula import signals
from undula.errors import UndulaError
from undula.fields.arrays import Array, clamped, like, namespace, scaled, to_numpy
from undula.fields.frame import Frame
from undula.fields.grids import Region, View, indexed
from undula.fields.kept import FILL
from undula.fields.model import HOMES, Contents, Model, read_model
from undula.fields.orders import Orders, degree_of, of_degree
from undula.fields.rendering import default_threads, reduced_by_alpha
from undula.signals import Description, Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container, read_next, to_bytes, write_container
from undula.storage.shares import shares

DERIVATIVE_FIGURES = "gradient_error", "hessian_error"
FIGURES = "psnr", "ssim", "max_error", "iou", "coverage", "chamfer", *DERIVATIVE_FIGURES
"""The entries of a report that hold only for the weights that they were measured on."""
Outputs = Callable[[Array, Orders], Array]
"""A model's `derivatives`, on arrays or on tensors."""


class Field:
    """A signal as a continuous function: `field(points)` maps (..., axes) to (..., channels).

    Coordinates are the source's array indices and values are in its units. It also reads as the
    source's array does: `field[10:20, :, 5]` renders that part alone.
    """

    subclasses: ClassVar[dict[str, type["Field"]]] = {}
    """By stored kind, for the kinds that are more than a model in a frame."""

    def __init_subclass__(cls, kind: str) -> None:
        cls.subclasses[kind] = cls

    def __init__(self, frame: Frame, model: Model) -> None:
        self.frame, self.model, self.kind = frame, model, model.kind
        self.report: dict[str, Any] = {}
        """How it was made and its measured quality, as `undula info` shows them."""
        self.seconds: float | None = None
        """How long the fit took. It is not saved, so that equal fits give equal bytes."""

    @property
    def description(self) -> Description:
        return self.frame.description

    @property
    def shape(self) -> tuple[int, ...]:
        """In the source's layout."""
        sizes = (*self.description.shape, self.description.channels)
        return self.description.arrange(np.broadcast_to(False, sizes)).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.description.dtype)

    @property
    def parameter_count(self) -> int:
        """Every stored number that depends on the signal."""
        return self.frame.size + self.model.size

    @property
    def shares(self) -> dict[str, float]:
        """What its series, networks, corrections, samples and the rest hold of its file's bytes."""
        data = to_bytes(self.to_container(self.report))
        return shares(read_next(io.BytesIO(data), "The field"), len(data))

    def _with(self, model: Model) -> Self:
        changed = copy.copy(self)
        changed.model = model
        return changed

    def with_weights(self, weights: np.ndarray) -> Self:
        """A copy with other weights, whose report has `modified` in place of the quality."""
        changed = self._with(self.model.with_weights(weights))
        changed.report = {key: value for key, value in self.report.items() if key not in FIGURES}
        changed.report |= {"reached": None, "fingerprint": None, "modified": True}
        return changed

    def rounded(self, fineness: float) -> Self:
        return self._with(self.model.rounded(fineness))

    def to(self, device: str) -> Self:
        """A copy that renders on one of PyTorch's devices."""
        return self._with(self.model.to(device))

    def __call__(self, points: Any) -> np.ndarray:
        return self.query(self._real(points), 0, self.model.derivatives)

    def gradient(self, points: Any) -> np.ndarray:
        """(..., channels, axes): the change in value for each unit of each coordinate."""
        return self.query(self._real(points), 1, self.model.derivatives)

    def hessian(self, points: Any) -> np.ndarray:
        """(..., channels, axes, axes): the second derivatives. Its trace is the Laplacian."""
        return self.query(self._real(points), 2, self.model.derivatives)

    def covers(self, points: Any) -> np.ndarray:
        """(...): whether each point is within the span. Those outside take the edge's value."""
        indices, ends = self._unclipped(self._real(points)), np.array(self.description.shape) - 0.5
        return ((indices >= -0.5) & (indices <= ends)).all(-1)

    def _real(self, points: Any) -> np.ndarray:
        points = np.asarray(points)
        self.check_points(points.shape, points.dtype.kind not in "biuf")
        return points.astype(np.float64, copy=False)

    def check_points(self, shape: Sequence[int], unreal: bool) -> None:
        axes = len(self.description.shape)
        if unreal or not shape or shape[-1] != axes:
            raise UndulaError(
                f"The points have shape {tuple(shape)}; give real ones as (..., {axes})."
            )

    def query(self, points: Array, degree: int, outputs: Outputs) -> Array:
        """All derivatives of a degree, (..., channels, *[axes] * degree), on arrays or tensors."""
        *batch, axes = points.shape
        found = self._derivatives(points.reshape(-1, axes), of_degree(axes, degree), outputs)
        found = found.swapaxes(1, 2)
        if degree == 2:  # Each mixed derivative was computed once.
            upper, places = np.triu_indices(axes), np.zeros((axes, axes), int)
            places[upper] = places.T[upper] = np.arange(found.shape[-1])
            found = found[..., places]
        return found.reshape(*batch, self.description.channels, *[axes] * degree)

    def _derivatives(self, points: Array, orders: Orders, outputs: Outputs) -> Array:
        """(n, orders, channels), in the source's units."""
        unclipped, xp = self._unclipped(points), namespace(points)
        indices = clamped(unclipped, -0.5, [size - 0.5 for size in self.description.shape])
        values, along = self._values(indices, orders, outputs), np.array(orders)
        if degree_of(orders) and self.frame.placement is not None:
            values = values / like((self.frame.placement[1] ** along).prod(1)[:, None], values)
        if degree_of(orders) and indices is not unclipped:
            outside = (to_numpy(abs(unclipped - indices)) > 0) @ (along.T > 0)
            values = values * like(~outside[..., None], values)
        if self.frame.kept:
            kinds, kept = self.frame.kept.at_points(to_numpy(indices))
            kept = np.where(
                along.sum(1, keepdims=True), 0, kept.astype(np.result_type(kept, float))[:, None]
            )
            values = xp.where(like(kinds[:, None], indices) >= FILL, like(kept, values), values)
        return values

    def _unclipped(self, points: Array) -> Array:
        """Points as index coordinates."""
        if self.frame.placement is None:
            return points
        origin, step = like(self.frame.placement, points)
        return (points - origin) / step

    def _values(self, indices: Array, orders: Orders, outputs: Outputs) -> Array:
        """The model's part (n, orders, channels), by index coordinates (n, axes)."""
        offset = np.array([self.frame.offset * (not any(order)) for order in orders])
        values = scaled(
            outputs(indices, orders), np.array([self.frame.scale] * len(orders)), offset
        )
        if self.description.components != self.description.channels:
            return values[..., 0::2] + 1j * values[..., 1::2]
        return values

    def __getitem__(self, key: Any) -> Any:
        """Integers, slices, None and an Ellipsis, as in NumPy."""
        bounds, within = indexed(key, self.shape)
        if any(start == stop for start, stop in bounds):
            return np.empty([stop - start for start, stop in bounds], self.dtype)[within]
        if (axis := self.description.channel_axis) is None:
            return self.render(region=bounds)[within]
        channels = slice(*bounds.pop(axis))
        return self.render(region=bounds)[*[slice(None)] * axis, channels][within]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A field has no array to share; it renders a new one.")
        return np.asarray(self.render(), dtype)

    def render(
        self,
        scale: float | None = None,
        shape: Sequence[int] | None = None,
        region: Region | None = None,
        resolution: int | None = None,
        fill_gaps: bool = False,
    ) -> np.ndarray:
        """Sample the field, in the source's dtype, units and layout.

        `region` is a (start, stop) for each axis, in the source's samples. The size is set by
        `scale`, `shape`, or `resolution` along the longest side. Scaling down filters, so that
        nothing aliases. Missing values come back as they were marked, unless `fill_gaps`.
        """
        grid = View(scale, shape, resolution, region).grid(self.description)
        return self.description.arrange(self.sample(grid, fill_gaps=fill_gaps))

    def export(self, path: Path, view: View) -> dict[str, Any]:
        """Render to a file. Returns its `shape`, and a `notice` of what its format cannot keep."""
        grid = view.grid(self.description)
        notice = signals.check_writable(path, self.description, grid)
        if self.frame.masks and not view.fill_gaps:
            signals.write(path, self.sample(grid), self.description, grid)
        else:
            samples = self.windows(grid, fill_gaps=view.fill_gaps)
            signals.write_windows(path, samples, self.description, grid)
        return {"shape": signals.written_shape(path, self.description, grid), "notice": notice}

    def sample(self, grid: Grid, threads: int | None = None, fill_gaps: bool = False) -> np.ndarray:
        """Samples (*grid.shape, channels). Memory beyond the result's own is bounded."""
        signals.check_output_size(grid.shape, self.description.channels)
        samples = np.asarray(self.windows(grid, threads, fill_gaps))
        if fill_gaps or not self.frame.masks:
            return samples
        mask = Windowed(
            samples.shape, np.dtype(bool), len(grid.shape), partial(self.frame.mask, grid)
        )
        return np.ma.MaskedArray(samples, np.asarray(mask))

    def windows(self, grid: Grid, threads: int | None = None, fill_gaps: bool = False) -> Windowed:
        """The samples, rendered where they are read. They carry markers, but no mask."""
        smooth = self.gapless(grid, threads)
        return self._windowed(grid, lambda b: self.frame.restore(smooth[b], grid, b, fill_gaps))

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        """The samples as the model gives them, without the values that the frame keeps."""
        frame = self.frame
        if self.description.alpha and max(grid.step) > 1:
            fine = partial(self.gapless, threads=threads)
            values = partial(reduced_by_alpha, fine, self.description.shape, grid)
            return self._windowed(grid, lambda block: frame.cast(values(block), grid, block))
        outputs = self.outputs(grid, threads)
        return self._windowed(
            grid, lambda block: frame.cast(frame.offset + frame.scale * outputs[block], grid, block)
        )

    def outputs(self, grid: Grid, threads: int | None = None) -> Windowed:
        """The model's outputs (*grid.shape, components), where they are read."""
        components, dtype = self.description.components, np.dtype(self.model.precision)

        def read(block: Block) -> np.ndarray:
            out = np.zeros((*(cut.stop - cut.start for cut in block), components), dtype)
            self.model.add_to(out, grid, block, threads or default_threads())
            return out

        return Windowed((*grid.shape, components), dtype, len(grid.shape), read)

    def _windowed(self, grid: Grid, read: Callable[[Block], np.ndarray]) -> Windowed:
        return Windowed((*grid.shape, self.description.channels), self.dtype, len(grid.shape), read)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.und` file atomically, replacing any file at `path`."""
        write_container(Path(path), self.to_container(self.report))

    def contents(self) -> Contents:
        return self.model.contents()

    def to_container(self, report: dict[str, Any]) -> Container:
        header, arrays = self.contents()
        header |= {"description": self.description.to_json(), "report": report}
        header["parameters"] = self.parameter_count
        return Container(self.kind, header, self.frame.arrays() | arrays)

    @staticmethod
    def from_container(container: Container) -> "Field":
        import_module(HOMES[container.kind])
        frame = Frame.from_container(container)
        field = Field.subclasses.get(container.kind, Field).read(container, frame)
        field.report = dict(container.header["report"])
        return field

    @classmethod
    def read(cls, container: Container, frame: Frame) -> Self:
        """The inverse of `contents`."""
        return cls(frame, read_model(container.kind, container, frame.description))


def without_torch(source: Any) -> Any:
    """The field inside a torch one. Anything else stays as it is."""
    return source.numpy() if isinstance(getattr(source, "_fitted", None), Field) else source
