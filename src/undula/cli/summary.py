"""What a .und file holds, as data and in words."""

import math
from pathlib import Path
from typing import Any

from undula.evaluation.stored import Stored
from undula.fields.field import Field
from undula.fields.grids import format_shape


def summarise(stored: Stored, path: Path) -> dict[str, Any]:
    description, sizes = stored.description, {}
    if isinstance(stored, Field):
        sizes = {
            "tiles": stored.model.base.tiles or [1] * len(description.shape),
            "parameters": stored.parameter_count,
        }
    return stored.report | {
        "kind": description.kind,
        "shape": description.shape,
        "channels": description.channels,
        "channel_axis": description.channel_axis,
        "dtype": description.dtype,
        **sizes,
        "bytes": path.stat().st_size,
    }


def describe_signal(summary: dict[str, Any]) -> str:
    if summary["kind"] == "shape":
        return f"shape of {format_shape(summary['shape'])} cells"
    text = f"{format_shape(summary['shape'])} {summary['dtype']} {summary['kind']}"
    if summary["channel_axis"] is None:
        text += ", no channel axis" * (summary["kind"] == "array")
    else:
        text += f", {summary['channels']} channel{'s' * (summary['channels'] > 1)}"
        text += f" on axis {summary['channel_axis']}" * (summary["kind"] == "array")
    if filled := summary.get("filled"):
        text += f", {filled:,} samples ({filled / math.prod(summary['shape']):.1%}) not measured"
    return text


def describe_quality(scores: dict[str, Any]) -> str:
    forms = {"psnr": "PSNR {:.2f} dB", "ssim": "SSIM {:.4f}", "iou": "IoU {:.5f}"}
    forms["coverage"] = "coverage {:.5f}"
    forms["max_error"] = "largest error {:.4g}"
    forms |= {"gradient_error": "gradient {:.3%} off", "hessian_error": "Hessian {:.3%} off"}
    forms["chamfer"] = "Chamfer distance {:.3g}"
    parts = [form.format(scores[key]) for key, form in forms.items() if scores.get(key) is not None]
    if scores.get("modified"):
        return "not measured, as the weights changed after the fit"
    parts = ["exact"] if scores.get("psnr", 0) is None else parts
    if changed := scores.get("extremes_changed"):
        return f"{', '.join(parts)} but for {changed:,} extreme values, which differ"
    return ", ".join(parts)
