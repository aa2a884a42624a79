"""Fitting a dataset: which variables become fields, and each one's share of the options."""

import hashlib
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undula.config import FitOptions
from undula.config.bounds import split_bounds
from undula.config.sizes import SLACK
from undula.errors import UndulaError, explaining
from undula.fields.dataset import Dataset
from undula.fields.field import Field
from undula.files import reserve, writing
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.driver import Interrupted, Progress, Status, choose_threads
from undula.fitting.inputs import SignalInput, Source, read_signal, spread_mask
from undula.fitting.sizing import bare_field, file_size
from undula.formats.datasets import open_dataset
from undula.signals.conventions import Packing, variable_signal
from undula.signals.datasets import Tree, Variable, named
from undula.signals.limits import MAX_AXES
from undula.signals.signal import DTYPES
from undula.signals.windows import Block, Windowed, is_large, lengths_of
from undula.storage.container import to_bytes
from undula.storage.values import array_to_bytes, to_json

SMALL = 1024
"""Values up to which a variable is exact: a fit would save next to nothing."""
SERIES_HEADER = 96
"""Bytes by which a series without terms may be larger than a constant."""
MAPPED_BYTES = 1 << 26
"""Of a file that are mapped at once. The system counts whole pages, which may be of megabytes."""


class DatasetInput:
    """A dataset, read through once. Its variables are then fitted one after another."""

    def __init__(self, source: Source, mask: Source | None, options: FitOptions) -> None:
        for name in ("iou", "resolution", "coordinates"):
            if getattr(options, name) is not None:
                raise UndulaError(f"{name} does not apply to a dataset; leave it out.")
        self.source, self.mask, self.options = source, mask, options
        self.sizes: dict[str, int] = {}
        """The values of each variable that becomes a field."""
        self.infinite: set[str] = set()
        with open_dataset(source, options.variable) as tree:
            if not tree.variables:
                raise UndulaError("The dataset holds no arrays; give one that has some.")
            self.fingerprint = self._scan(tree)
            self.bounds = _bounds(tree, options)

    def _scan(self, tree: Tree) -> str:
        digest = hashlib.sha256()
        about = [[vars(group) for group in tree.groups.values()], list(tree.groups), tree.encoding]
        about += [
            [p, v.values.shape, v.dimensions, v.attributes] for p, v in tree.variables.items()
        ]
        with explaining("The dataset has an attribute that cannot be stored", "make it text"):
            digest.update(json.dumps(to_json(about)).encode())
        if self.mask is not None:
            digest.update(np.ascontiguousarray(read_signal(self.mask).samples).data)
        most = max((tree.variables[path].values.ndim for path in tree.data), default=0)
        for path, variable in tree.variables.items():
            values, packing, measured = variable.values, Packing(variable), False
            # Beside arrays with more axes, a list is most often of positions, times or names.
            wanted = path in tree.data and min(most, 2) <= values.ndim <= MAX_AXES
            wanted &= values.dtype.name in DTYPES
            for slab in variable.slabs():
                part = values[slab]
                with explaining(f"{path} cannot be stored", "leave it out with --variable"):
                    digest.update(array_to_bytes(part) if part.dtype.hasobject else part.tobytes())
                if wanted and part.dtype.kind in "fc" and np.isinf(part).any():
                    self.infinite.add(path)
                if wanted and not measured:
                    measured = bool(packing.measured(part).any())
            if measured and not (path in self.infinite and values.dtype.kind == "c"):
                self.sizes[path] = values.size
        return digest.hexdigest()[:24]

    def fit(
        self, progress: Progress | None, checkpoint: Checkpoint | None = None, processes: Any = None
    ) -> Dataset:
        """One process does it all. Ctrl-C gives a dataset only once every variable has a field."""
        self._start, self._progress, self._checkpoint = time.perf_counter(), progress, checkpoint
        self._checkpoints: list[Checkpoint] = []
        self._masked = False
        fields: dict[str, Field] = {}
        with open_dataset(self.source, self.options.variable) as tree:
            exact = {
                p: replace(v, values=v.whole())
                for p, v in tree.variables.items()
                if p not in self.sizes
            }
            self._tree = replace(tree, variables=tree.variables | exact)
            try:
                for path in self.sizes:
                    fields[path] = self._fit(path, self._options(path))
                if self.mask is not None and not self._masked:
                    raise UndulaError("No variable has the mask's size; give a mask of their size.")
                if self.options.size:
                    self._keep_size(fields, self.options.size)
            except Interrupted as interruption:
                fields.setdefault(path, interruption.fitted)
                if len(fields) < len(self.sizes) or self.options.size:
                    raise KeyboardInterrupt from None
                raise Interrupted(self._dataset(fields)) from None
        for each in self._checkpoints:
            each.discard()
        return self._dataset(fields)

    def _options(self, path: str) -> FitOptions:
        options, variables = self.options, self._tree.variables
        if self.sizes[path] <= SMALL and not (options.params or not options.fused):
            return FitOptions(max_error=0, threads=options.threads)
        share = self.sizes[path] / sum(self.sizes.values())
        whole = [each for each in self.sizes if Packing(variables[each]).dtype.kind in "biu"]
        return replace(
            options,
            variable=None,
            size=None,
            max_error=self.bounds.get(path),
            labels=None if options.labels and whole and path not in whole else options.labels,
            params=options.params and max(int(options.params * share), 1),
            time=options.time and options.time * share,
        )

    def _fit(self, path: str, options: FitOptions) -> Field:
        paths, tree = list(self.sizes), self._tree
        before = sum(self.sizes[each] for each in paths[: paths.index(path)])

        def progress(status: Status) -> None:
            done = (before + status.done * self.sizes[path]) / sum(self.sizes.values())
            if self._progress:
                self._progress(
                    status._replace(done=done, seconds=time.perf_counter() - self._start)
                )

        with _spooled(tree.variables[path]) as variable:
            tree = replace(tree, variables=tree.variables | {path: variable})
            signal, mask, checkpoint = (
                variable_signal(tree, path, self.options.channel_axis),
                None,
                None,
            )
            if path in self.infinite:
                most = float(np.finfo(signal.description.dtype).max)
                signal.description.metadata.setdefault("valid_range", [-most, most])
            if self.mask is not None:
                mask = spread_mask(self.mask, signal.description.shape)
                self._masked |= mask is not None
            opened = SignalInput(signal, mask, options)
            if (outer := self._checkpoint) and is_large(variable.values.shape):
                place = outer.path.with_name(f"{len(self._checkpoints)}{outer.path.name}")
                checkpoint = Checkpoint(place, opened.fingerprint, options, choose_threads(options))
                self._checkpoints.append(checkpoint)
            return opened.fit(progress, checkpoint)

    def _keep_size(self, fields: dict[str, Field], size: int) -> None:
        """Share the bytes in proportion to what each variable needed for the same quality."""
        options = self.options

        def total() -> int:
            dataset = self._dataset(fields)
            return len(to_bytes(dataset.to_container(dataset.report)))

        def above_floor(path: str) -> int:
            return file_size(fields[path], options) - floors[path]

        if (options.psnr or options.max_error is not None) and total() <= size:
            return
        floors = {
            path: file_size(bare_field(field.frame), options) + SERIES_HEADER
            for path, field in fields.items()
            if self.sizes[path] > SMALL and field.kind != "labels"
        }
        needs = {path: max(above_floor(path), 1) for path in floors}
        waiting = sorted(needs, key=needs.__getitem__)
        least, margin = total() - sum(map(above_floor, waiting)), SLACK
        while waiting and least <= size:
            spare = size - margin - total() + sum(map(above_floor, waiting))
            share = needs[path := waiting[0]] / sum(needs[each] for each in waiting)
            own = replace(self._options(path), psnr=None, max_error=None)
            fields[path] = self._fit(
                path, replace(own, size=floors[path] + max(int(spare * share), 0))
            )
            if fields[path].report["reached"] is None and (options.psnr or path in self.bounds):
                fields[path].report["reached"] = False
            if len(waiting) > 1 or total() <= size or spare <= 0:
                del waiting[0]
            margin *= 1 if len(waiting) > 1 else 2
        if (used := total()) > size:
            least = least if least > size else used
            raise UndulaError(
                f"size is {size:,} bytes; this dataset needs at least {least + SLACK}."
            )

    def _dataset(self, fields: dict[str, Field]) -> Dataset:
        dataset, reports = Dataset(self._tree, fields), [field.report for field in fields.values()]
        lossy = [field.report for path, field in fields.items() if self.sizes[path] > SMALL]
        reached = [report["reached"] for report in lossy if report["reached"] is not None]
        dataset.seconds = time.perf_counter() - self._start
        dataset.report = self.options.identity() | {
            "psnr": min(
                (each["psnr"] for each in reports if each["psnr"] is not None), default=None
            ),
            "reached": all(reached) if reached or not lossy else None,
            "epochs": max((report["epochs"] for report in reports), default=0),
            "interrupted": any(report["interrupted"] for report in reports),
            "fingerprint": self.fingerprint,
        }
        return dataset


def _bounds(tree: Tree, options: FitOptions) -> dict[str, float | str]:
    """Each variable's `max_error`. A bare name holds in every group, and a path overrides it."""
    if options.max_error is None:
        return {}
    found: dict[str, float | str] = {}
    for name, text in sorted(split_bounds(options.max_error), key=lambda pair: len(pair[0])):
        for path in named(tree.variables, name, "max_error") if name else tree.data:
            packing = Packing(tree.variables[path])  # Only whole numbers are unpacked.
            unit = 1 if packing.levels else abs(packing.slope)
            found[path] = text if text.endswith("%") else float(text) / unit
    return found


@contextmanager
def _spooled(variable: Variable) -> Iterator[Variable]:
    """A large variable is decoded once, to a nameless file, as a fit reads it often and across
    its chunks. Each read maps that file anew, so that its pages do not pile up in memory."""
    values = variable.values
    if not is_large(values.shape):
        yield replace(variable, values=variable.whole())
        return
    size = values.size * values.dtype.itemsize

    def mapped(mode: Any) -> np.ndarray:
        with lock:  # NumPy seeks in the file.
            return np.memmap(file, values.dtype, mode, shape=values.shape)

    def read(block: Block) -> np.ndarray:
        (first, *rest), planes = block, max(MAPPED_BYTES * values.shape[0] // size, 1)
        out = np.empty(lengths_of(block), values.dtype)
        for start in range(0, len(out), planes):
            part = out[start : start + planes]
            part[:] = mapped("r")[first][start : start + planes, *rest]
        return out

    with ExitStack() as stack:
        with writing(Path(tempfile.gettempdir())):
            file, lock = stack.enter_context(tempfile.TemporaryFile()), threading.Lock()
            reserve(file, size)
        for slab in variable.slabs():
            mapped("r+")[slab] = values[slab]
        yield replace(variable, values=Windowed(values.shape, values.dtype, values.ndim, read))
