"""Several models on the same inputs under one budget, written out as JSON and as one page."""

import json
import os
import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

import undula
from undula.config import MODELS, NOT_COMPARED, FitOptions
from undula.errors import UndulaError
from undula.evaluation import charts, table
from undula.evaluation.pictures import Gallery, encode, section
from undula.evaluation.trials import Contender, Record, dct_trial, digest, run_trial
from undula.export.reports import PAGE, RESULTS, claiming_report, write_page
from undula.fields.field import Field
from undula.fields.shape_metrics import preview
from undula.files import check_output, make_folder
from undula.fitting.batch import Paths, find_inputs
from undula.fitting.driver import Progress, choose_threads
from undula.fitting.inputs import SignalInput, open_input
from undula.fitting.problem import Problem

Watch = Callable[[str], AbstractContextManager[Progress | None]]
"""From a trial's label to a context in which it reports its progress."""
VIEW = 384


def compare(
    inputs: Paths,
    models: str | Sequence[str] | None = None,
    *,
    output: str | os.PathLike[str],
    force: bool = False,
    watch: Watch = lambda _: nullcontext(),
    done: Callable[[dict[str, Any], int, int], None] = lambda *_: None,
    **options: Any,
) -> dict[str, Any]:
    """As `undula compare`: fit each model (by default all) to each file, and write a report.

    >>> undula.compare("photos", models=["fkan", "wire:complex"], output="report", params=20_000)

    Returns what results.json holds. The same call resumes after the fits that ended. `done` gets
    each input's entry, its number and the count of inputs.
    """
    if misplaced := options.keys() & NOT_COMPARED:
        raise UndulaError(f"{min(misplaced)} does not apply to a comparison; leave it out.")
    parsed, paths = FitOptions.parse(options), list(find_inputs(inputs))
    names = models.split(",") if isinstance(models, str) else models or MODELS
    comparison = Comparison(paths, [n.strip() for n in names], parsed, Path(output), force=force)
    with claiming_report(Path(output), force=comparison.replaces):
        for number, path in enumerate(paths, 1):
            done(comparison.add(path, watch), number, len(paths))
        return comparison.write()


class Comparison:
    """Making one reads every input and checks the folder, so that mistakes show before any fit."""

    def __init__(
        self,
        inputs: Sequence[Path],
        models: Sequence[str],
        options: FitOptions,
        folder: Path,
        *,
        force: bool = False,
    ) -> None:
        self.options = options
        self.entries: list[dict[str, Any]] = []
        self._views: list[dict[str, Any]] = []
        self.contenders = [Contender.parse(name, options) for name in dict.fromkeys(models)]
        self.page, self.results, self._fits = folder / PAGE, folder / RESULTS, folder / "fits"
        prints = [open_input(path, None, options).fingerprint for path in inputs]
        keys = [[contender.key(each) for contender in self.contenders] for each in prints]
        self.key = digest([[str(path) for path in inputs], keys])
        self.replaces = force or self._wrote_results()
        for output in (self.results, self.page) if folder.is_dir() else ():
            check_output(output, inputs=inputs, force=self.replaces)
        make_folder(self._fits)

    def add(self, path: Path, watch: Watch) -> dict[str, Any]:
        """Run every trial on one input. Returns its entry in results.json."""
        opened, records, shown = open_input(path, None, self.options), [], {}
        sampled = opened if isinstance(opened, SignalInput) else None
        problem = sampled and Problem.pose(sampled.statistics, self.options).whole()
        for contender in self.contenders:
            with watch(f"{path.name}, {contender.name}") as progress:
                own = open_input(path, None, contender.options)
                if isinstance(own, SignalInput):
                    own.exact = None  # It is the networks that are compared.
                record, field = run_trial(contender, own, self._fits, progress)
            records.append(record)
            shown[contender.name] = (
                section(np.asarray(problem.render(field))) if problem else _shade(field, field)
            )
        if problem:
            record, rendered = dct_trial(problem, self.options, records)
            records.append(record)
            view = _signal_view(Gallery(problem, shown | {"dct": section(rendered)}))
        else:
            shown = {"source": _shade(path, field)} | shown
            view = {"solids": {name: encode(picture) for name, picture in shown.items()}}
        self.entries.append(
            {"input": str(path), "fingerprint": opened.fingerprint, "results": records}
        )
        rows = table.cells(table.summarise(records))
        self._views.append(
            view | {"name": _as_text(path), "rows": rows, "chart": charts.convergence(records)}
        )
        return self.entries[-1]

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """One for signals and one for shapes, where there are any."""
        groups: dict[str, list[Record]] = {}
        for entry in self.entries:
            for record in entry["results"]:
                groups.setdefault("shapes" if "iou" in record else "signals", []).append(record)
        return {name: table.summarise(records) for name, records in groups.items()}

    def write(self) -> dict[str, Any]:
        document = {
            "key": self.key,
            "options": self.options.recipe(),
            "machine": {
                "undula": undula.__version__,
                "torch": torch.__version__,
                "system": f"{platform.system()} {platform.machine()}",
                "threads": choose_threads(self.options),
            },
            "tables": self.tables(),
            "inputs": self.entries,
        }
        write_page(
            self.page.parent,
            "comparison.html",
            document,
            tables={name: table.cells(rows) for name, rows in self.tables().items()},
            views=self._views,
            default_goal=self.options.default_goal,
        )
        return document

    def _wrote_results(self) -> bool:
        """Whether the folder's report is of this very comparison, so that nothing would be lost."""
        try:
            return json.loads(self.results.read_text("utf-8"))["key"] == self.key
        except (OSError, ValueError, KeyError, TypeError):
            return False


def _signal_view(gallery: Gallery) -> dict[str, Any]:
    return (
        gallery.planes() if gallery.source.ndim == 3 else {"waveforms": charts.waveforms(gallery)}
    )


def _shade(shape: Any, framing: Field) -> np.ndarray:
    """A shaded view that frames a field's whole box, so that all views of one input match."""
    assert framing.frame.placement is not None
    origin, step = framing.frame.placement
    bounds = np.stack([origin, origin + step * (np.array(framing.description.shape) - 1)])
    return preview(shape, VIEW, bounds=bounds)


def _as_text(path: Path) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="replace")
