"""The paper's Table I: each model's means and deviations over the inputs."""

import statistics
from collections.abc import Sequence
from typing import Any

from undula.evaluation.trials import Record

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


def summarise(records: Sequence[Record]) -> list[dict[str, Any]]:
    """For each model, the `mean` and sample `deviation` of each column.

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
