"""`fit`, `solve` and `blank`: from files, arrays or tensors to fields and .und files."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from undula.config import FitOptions
from undula.config.solving import SolveOptions
from undula.errors import UndulaError
from undula.fields.dataset import Dataset
from undula.fields.field import Field
from undula.files import SetAside, claiming
from undula.fitting.batch import Paths, check_name, plan_outputs
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.datasets import DatasetInput
from undula.fitting.driver import Interrupted, Progress, choose_threads
from undula.fitting.inputs import Input, SignalInput, Source, finished_field, open_input
from undula.fitting.problem import Problem
from undula.formats.datasets import format_of
from undula.formats.scenes import is_scene

if TYPE_CHECKING:
    from undula.fields.scenes.scene import Scene
    from undula.fitting.scenes.fit import SceneInput
    from undula.nn.field import Field as Module
    from undula.runtime.processes import Processes

Watch = Callable[[Source, float], AbstractContextManager[Progress | None]]
"""From an input, and the seconds of an earlier fit that resumes, to the context of its progress."""


class Saved(NamedTuple):
    field: "Field | Dataset | Scene"
    path: Path
    skipped: bool = False
    """Whether the file held this very fit already."""
    resumed: int = 0
    """The tiles that came from a checkpoint."""
    kept: Path | None = None
    """The output, if a file there was kept from an interrupted fit, and `path` is beside it."""


def fit(
    source: Source,
    *,
    mask: Source | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> "Module | Dataset | Scene":
    """Fit a field to a signal. The options are those of `undula fit`: see `FitOptions`.

    >>> field = undula.fit("photo.png", psnr=42)
    >>> field.report["psnr"], field.parameter_count

    Where `mask` is zero, the field fills in. NaN, masked entries and fill values come back.
    A dataset, in a file or from xarray, gives a `Dataset`: a mapping from names to fields.
    A folder of posed photographs gives a `Scene`.
    Ctrl-C raises `Interrupted`, which carries the best field so far. Given an `output`, the field
    is saved there, a killed fit resumes and a finished one is read back. Only `force` replaces it.
    """
    parsed = FitOptions.parse(options)
    if output is None:
        return _with_torch(_open(source, mask, parsed).fit(progress))
    path = check_name(Path(output))
    field = _fit_file(source, path, mask, parsed, force, lambda *_: nullcontext(progress)).field
    if field.report["interrupted"]:
        raise Interrupted(field)
    return _with_torch(field)


def fit_files(
    inputs: Paths,
    output: str | os.PathLike[str] | None = None,
    *,
    mask: Source | None = None,
    force: bool = False,
    watch: Watch = lambda *_: nullcontext(),
    done: Callable[[Path, Saved | UndulaError], None] = lambda *_: None,
    **options: Any,
) -> dict[Path, Path]:
    """As `undula fit`: save a field for each file, in folders too. Returns each input's output.

    `done` hears how each input ended. Of several, one that fails does not stop the others. Under
    torchrun, the processes share the inputs, or the tiles of a single one.
    """
    parsed = FitOptions.parse(options)
    outputs, failures = plan_outputs(inputs, Path(output) if output else None, mask), []

    def save(source: Path, processes: "Processes | None" = None) -> None:
        saved = _fit_file(source, outputs[source], mask, parsed, force, watch, processes)
        done(source, saved)
        if saved.field.report["interrupted"]:
            raise Interrupted(saved.field)

    def pose(source: Path) -> Problem:
        opened = open_input(source, mask, parsed)
        assert isinstance(opened, SignalInput)
        return opened.pose()

    with _joining(parsed) as processes:
        if len(outputs) == 1:
            (source,) = outputs
            if processes and not processes.leads:
                _assist(processes, choose_threads(parsed), cache(lambda: pose(source)))
                return outputs
            try:
                save(source, processes)
            finally:
                if processes:
                    with suppress(RuntimeError):  # Ctrl-C has ended the others already.
                        processes.from_leader(None)
            return outputs
        share = slice(processes.rank, None, processes.count) if processes else slice(None)
        for source in list(outputs)[share]:
            try:
                save(source)
            except UndulaError as error:
                failures.append(str(source))
                done(source, error)
        if processes:  # All wait here, since torchrun ends the others once one exits with an error.
            failures = [name for each in processes.gather(failures) for name in each]
        if failures and (not processes or processes.leads):
            raise UndulaError(
                f"{len(failures)} of {len(outputs)} inputs failed: {', '.join(failures)}."
            )
    return outputs


def solve(
    operator: Callable[[Any], Any],
    measurements: Any,
    shape: Sequence[int] | None = None,
    *,
    start: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> "Module":
    """The field whose samples, of this shape, explain the measurements. See `SolveOptions`.

    >>> field = undula.solve(undula.operators.Radon(angles), sinogram, (256, 256), time=60)

    The operator is a differentiable function from a tensor of samples to one of measurements.
    Those of `undula.operators` know their `shape`. NaN is not measured. `start` is a first
    estimate, which one that is not linear may need. If that is complex, so is the field.
    """
    from undula.fitting.inverse.solve import solve_field
    from undula.nn.field import with_torch

    parsed = SolveOptions.parse(options)
    field = solve_field(operator, measurements, shape, parsed, start=start, progress=progress)
    return with_torch(field)


def blank(
    shape: Sequence[int], channels: int = 1, params: int = 50_000, *, seed: int = 0
) -> "Module":
    """An untrained tiled FKAN of at most `params` numbers, to train under any loss.

    It starts near zero, and suits values of about 1. Points are index coordinates in `shape`.
    """
    from undula.fitting.blank import blank_field
    from undula.nn.field import with_torch

    return with_torch(blank_field(shape, channels, params, seed))


def _with_torch(fitted: Any) -> Any:
    if fitted.kind == "scene":  # It has no PyTorch face, and need not wait for the import.
        return fitted
    from undula.nn.field import with_torch

    return with_torch(fitted)


def _open(
    source: Source, mask: Source | None, options: FitOptions
) -> "Input | DatasetInput | SceneInput":
    if is_scene(source):
        from undula.fitting.scenes.fit import SceneInput

        return SceneInput(source, mask, options)
    return (DatasetInput if format_of(source, options.variable) else open_input)(
        source, mask, options
    )


def _fit_file(
    source: Source,
    output: Path,
    mask: Source | None,
    options: FitOptions,
    force: bool,
    watch: Watch,
    processes: "Processes | None" = None,
) -> Saved:
    opened = _open(source, mask, options)
    if not force and (field := finished_field(output, opened.fingerprint, options)) is not None:
        return Saved(field, output, skipped=True)
    inputs = [Path(each) for each in (source, mask) if isinstance(each, str | os.PathLike)]
    with claiming(output, inputs=inputs, force=force) as claim:
        workers = choose_threads(options) * (processes.count if processes else 1)
        checkpoint = Checkpoint(output, opened.fingerprint, options, workers)
        with watch(source, checkpoint.seconds) as progress:
            try:
                field = opened.fit(progress, checkpoint, processes)
            except Interrupted as interruption:
                field = interruption.fitted
        ended = not field.report["interrupted"]
        claim.replace &= ended
        try:
            field.save(output)
        except SetAside as aside:
            if ended:
                raise
            return Saved(field, aside.path, resumed=checkpoint.recalled, kept=output)
        if ended:
            checkpoint.discard()
    return Saved(field, output, resumed=checkpoint.recalled)


def _assist(processes: "Processes", threads: int, pose: Callable[[], Problem]) -> None:
    """Carry out the leader's orders, for tiles or for chunks, until it sends none."""
    order: Any
    while order := processes.from_leader(None):
        if order.fingerprint != pose().statistics.fingerprint:
            raise UndulaError("The machines hold different inputs; give each the same file.")
        order.assist(pose(), processes, threads)


@contextmanager
def _joining(options: FitOptions) -> Iterator["Processes | None"]:
    """The processes that torchrun started, if it did. One process on the CPU needs no PyTorch."""
    if os.environ.get("WORLD_SIZE", "1") == "1" and options.device in ("auto", "cpu"):
        yield None
        return
    from undula.runtime.devices import choose_device
    from undula.runtime.processes import joining

    with joining(choose_device(options.device, fused=options.fused)) as processes:
        yield processes if processes.count > 1 else None
