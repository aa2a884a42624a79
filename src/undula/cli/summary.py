"""What a .und file holds, as data and in words."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from undula.fields.grids import format_shape
from undula.signals import Description
from undula.signals.datasets import listed
from undula.storage.container import Container
from undula.storage.shares import shares
from undula.waves.header import latent_report

FREE_MEMORY, MEMORY_PER_BYTE = 1 << 26, 256
"""In bytes: what expanding a version 1 file may take, only to count its parameters."""


def summarise(container: Container, path: Path) -> dict[str, Any]:
    """From the header, so that it is quick for a file of any size."""
    header, size = container.header, path.stat().st_size
    if container.kind == "dataset":
        return _of_dataset(header) | {"bytes": size}
    if container.kind == "scene":
        held = {name: header["scene"][name] for name in ("views", "shape", "tiles")}
        held |= {"kind": "scene", "parameters": header["parameters"], "bytes": size}
        return header["report"] | held
    if container.kind == "waves":
        description = Description.from_json(header["signal"])
        shape = header.get("shape") or container.outline("initial_conditions").shape
        report = latent_report(shape, header["encoding"], header["model_hash"])
    else:
        description = Description.from_json(header["description"])
        report = header["report"] | {
            "tiles": header["tiling"]["counts"]
            if "tiling" in header
            else [1] * len(description.shape),
            "parameters": header.get("parameters") or _counted(container, path, description),
            "shares": {part: round(share, 4) for part, share in shares(container, size).items()},
        }
    return report | _of_signal(description) | {"bytes": size}


def _of_signal(description: Description) -> dict[str, Any]:
    names = "kind", "shape", "channels", "channel_axis", "dtype"
    return {name: getattr(description, name) for name in names}


def _of_dataset(header: dict[str, Any]) -> dict[str, Any]:
    variables, exact = {}, []
    for entry in header["variables"]:
        if own := entry.get("field", {}).get("header"):
            signal = _of_signal(Description.from_json(own["description"]))
            variables[entry["path"]] = own["report"] | signal | {"dimensions": entry["dimensions"]}
        else:
            exact.append(entry["path"])
    held = {"variables": variables, "exact": exact, "parameters": header["parameters"]}
    return header["report"] | {"kind": "dataset"} | held


def _counted(container: Container, path: Path, description: Description) -> int | None:
    """None if the file would expand to far more than its size, as a sparse volume honestly can."""
    from undula.fields.loading import open_field

    header, components = container.header, description.components
    memory = 2 * sum(container.outline(name).nbytes for name in container.arrays)
    memory += math.prod(map(int, header["tiling"]["counts"])) * (200 + 8 * components)
    if container.kind == "corrected":
        memory += math.prod(description.shape) * components * np.dtype(header["counts"]).itemsize
    heavy = memory > FREE_MEMORY + MEMORY_PER_BYTE * path.stat().st_size
    return None if heavy else open_field(path, container).parameter_count


def describe_signal(summary: dict[str, Any]) -> str:
    if summary["kind"] == "dataset":
        return f"dataset of {listed(summary['variables'] or summary['exact'])}"
    if summary["kind"] == "scene":
        return f"scene from {summary['views']} photographs of {format_shape(summary['shape'])}"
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


def describe_solve(solved: dict[str, Any]) -> str:
    axis = f" about detector {solved['center']:.2f}" if solved.get("center") is not None else ""
    steps = f"{solved['steps']} step{'s' * (solved['steps'] != 1)}"
    return (
        f"solved through {solved['operator']}{axis} in {steps}, "
        f"noise {solved['noise']:.3g}, residual {solved['residual']:.3g}"
    )


def describe_quality(scores: dict[str, Any]) -> str:
    forms = {"psnr": "PSNR {:.2f} dB", "ssim": "SSIM {:.4f}", "iou": "IoU {:.5f}"}
    forms["coverage"] = "coverage {:.5f}"
    forms["max_error"] = "largest error {:.4g}"
    forms |= {"gradient_error": "gradient {:.3%} off", "hessian_error": "Hessian {:.3%} off"}
    forms["chamfer"] = "Chamfer distance {:.3g}"
    parts = [form.format(scores[key]) for key, form in forms.items() if scores.get(key) is not None]
    if scores.get("modified"):
        return "not measured, as the weights changed after the fit"
    if scores.get("kind") == "scene":
        return f"{parts[0] if parts else 'exact'} on the training views"
    parts = ["exact"] if scores.get("psnr", 0) is None else parts
    if changed := scores.get("extremes_changed"):
        return f"{', '.join(parts)} but for {changed:,} extreme values, which differ"
    return ", ".join(parts)
