"""Several models on the same inputs under one budget, written out as JSON and as one page."""

import json
import os
import platform
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

import undula
from undula.config import MODELS, NOT_COMPARED, FitOptions
from undula.errors import UndulaError
from undula.evaluation.pictures import Gallery, convergence, encode, section, waveforms
from undula.evaluation.trials import (
    Contender,
    Record,
    dct_trial,
    digest,
    find_stacks,
    open_trial,
    run_stack,
    run_trial,
)
from undula.export.reports import PAGE, RESULTS, claiming_report, write_page
from undula.fields.field import Field
from undula.fields.shape import ShapeField
from undula.files import check_output, make_folder
from undula.fitting.batch import Paths, find_inputs
from undula.fitting.driver import Progress, choose_threads
from undula.fitting.inputs import SignalInput, open_input
from undula.fitting.problem import Problem
from undula.shapes import preview

Watch = Callable[[str], AbstractContextManager[Progress | None]]
"""From a trial's label to a context in which it reports its progress."""
VIEW = 384
COLUMNS = {
    "trained_parameters": ("Trained", ",.0f"),
    "parameters": ("Stored", ",.0f"),
    "psnr": ("PSNR (dB)", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "iou": ("IoU", ".5f"),
    "epochs": ("Epochs", ",.0f"),
    "seconds": ("Time (s)", ",.1f"),
}
SCORES = ("psnr", "ssim", "iou")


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
    parsed, folder = FitOptions.parse(options), Path(output)
    paths = list(find_inputs(inputs, datasets=False))
    names = models.split(",") if isinstance(models, str) else models or MODELS
    contenders = [Contender.parse(name, parsed) for name in dict.fromkeys(map(str.strip, names))]
    # Every input is read and the folder is checked, so that mistakes show before any fit.
    prints = [open_input(path, None, parsed).fingerprint for path in paths]
    keys = [[contender.key(each) for contender in contenders] for each in prints]
    key = digest([[str(path) for path in paths], keys])
    with suppress(OSError, ValueError, KeyError, TypeError):  # Replacing itself loses nothing.
        force = force or json.loads((folder / RESULTS).read_text("utf-8"))["key"] == key
    for name in (RESULTS, PAGE) if folder.is_dir() else ():
        check_output(folder / name, inputs=paths, force=force)
    make_folder(folder / "fits")

    with claiming_report(folder, force=force):
        stacked = []
        for contender in contenders:
            for stack in find_stacks(contender, paths, folder / "fits"):
                with watch(f"{len(stack)} inputs, {contender.name}") as progress:
                    stacked += run_stack(contender, stack, folder / "fits", progress)
        entries, views, groups = [], [], dict[str, list[Record]]()
        for number, (path, fingerprint) in enumerate(zip(paths, prints, strict=True), 1):
            records, view = _run_trials(path, contenders, parsed, folder / "fits", watch)
            for record in records:
                if record.get("output") in stacked:
                    record["reused"] = False
            entries.append({"input": str(path), "fingerprint": fingerprint, "results": records})
            views.append(view)
            groups.setdefault("shapes" if "iou" in records[0] else "signals", []).extend(records)
            done(entries[-1], number, len(paths))
        tables = {name: summarise(records) for name, records in groups.items()}
        results = {
            "key": key,
            "options": parsed.recipe(),
            "machine": {
                "undula": undula.__version__,
                "torch": torch.__version__,
                "system": f"{platform.system()} {platform.machine()}",
                "threads": choose_threads(parsed),
            },
            "tables": tables,
            "inputs": entries,
        }
        texts, goal = {name: cells(t) for name, t in tables.items()}, parsed.default_goal
        write_page(folder, "comparison.html", results, tables=texts, views=views, default_goal=goal)
    return results


def _run_trials(
    path: Path, contenders: Sequence[Contender], options: FitOptions, folder: Path, watch: Watch
) -> tuple[list[Record], dict[str, Any]]:
    """Every trial on one input. Returns their records, and what the page shows of them."""
    opened, records, shown = open_input(path, None, options), [], {}
    sampled = opened if isinstance(opened, SignalInput) else None
    problem = sampled and Problem.pose(sampled.statistics, options).whole()
    for contender in contenders:
        with watch(f"{path.name}, {contender.name}") as progress:
            record, field = run_trial(contender, open_trial(contender, path), folder, progress)
        records.append(record)
        picture = section(np.asarray(problem.render(field))) if problem else _shade(field, field)
        shown[contender.name] = picture
    if problem:
        record, rendered = dct_trial(problem, options, records)
        records.append(record)
        gallery = Gallery(problem, shown | {"dct": section(rendered)})
        view = gallery.planes() if gallery.source.ndim == 3 else {"waveforms": waveforms(gallery)}
    else:
        shown = {"source": _shade(path, field)} | shown
        view = {"solids": {name: encode(picture) for name, picture in shown.items()}}
    name = os.fsencode(path).decode(errors="replace")  # It may hold bytes that are not UTF-8.
    rows = cells(summarise(records))
    return records, view | {"name": name, "rows": rows, "chart": convergence(records)}


def _shade(shape: Any, framing: Field) -> np.ndarray:
    """A shaded view that frames a field's whole box, so that all views of one input match."""
    if isinstance(shape, ShapeField) and not shape.voxels().count():  # The model learned nothing.
        return np.full((VIEW, VIEW, 3), 255, np.uint8)
    assert framing.frame.placement is not None
    origin, step = framing.frame.placement
    bounds = np.stack([origin, origin + step * (np.array(framing.description.shape) - 1)])
    # As a mesh, like its source: a baseline is slow to sample between its cells.
    return preview(shape.mesh() if isinstance(shape, ShapeField) else shape, VIEW, bounds=bounds)


def summarise(records: Sequence[Record]) -> list[dict[str, Any]]:
    """The paper's Table I: for each model, the `mean` and sample `deviation` of each column.

    An exact fit has no PSNR to average, so `exact` counts those.
    """
    rows = []
    for model in dict.fromkeys(record["model"] for record in records):
        own = [record for record in records if record["model"] == model]
        row: dict[str, Any] = {"model": model, "inputs": len(own)}
        row["exact"] = sum(record.get("psnr", 0) is None for record in own)
        row["missed"] = sum(record["reached"] is False for record in own)
        for key in COLUMNS:
            if values := [record[key] for record in own if record.get(key) is not None]:
                deviation = statistics.stdev(values) if len(values) > 1 else None
                row[key] = {"mean": statistics.fmean(values), "deviation": deviation}
        rows.append(row)
    return rows


def cells(rows: Sequence[dict[str, Any]]) -> list[list[str]]:
    """A heading and the rows as text, without the columns that no row has."""
    keys = [k for k in COLUMNS if any(k in row or (k == "psnr" and row["exact"]) for row in rows)]
    lines = [["Model", *(COLUMNS[key][0] for key in keys)]]
    for row in rows:
        missed = f" (missed the goal on {row['missed']})" if row["missed"] else ""
        lines.append([row["model"] + missed, *(_cell(row, key) for key in keys)])
    return lines


def markdown(rows: Sequence[dict[str, Any]]) -> str:
    heading, *body = cells(rows)
    widths = [max(map(len, column)) for column in zip(heading, *body, strict=True)]
    lines = heading, ["-" * width for width in widths], *body
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(row: dict[str, Any], key: str) -> str:
    exact = row["exact"] if key == "psnr" else 0
    if key not in row:
        return "exact" if exact else "-"
    form, deviation = COLUMNS[key][1], row[key]["deviation"]
    text = format(row[key]["mean"], form)
    if key in SCORES and deviation is not None:
        text += f" ± {deviation:{form}}"
    return text + (f", and {exact} exact" if exact else "")
