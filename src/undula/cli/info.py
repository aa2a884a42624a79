"""Show what a .und file holds, how it was made, and its measured quality."""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from undula.cli.console import emit
from undula.errors import reading

if TYPE_CHECKING:
    from undula.storage.container import Container

FREE_MEMORY, MEMORY_PER_BYTE = 1 << 26, 256
"""In bytes: what expanding a file may take, only to count its numbers."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")


def run(args: argparse.Namespace) -> int:
    from undula.cli.summary import describe_quality, describe_signal, summarise
    from undula.evaluation.stored import from_container
    from undula.storage.container import read_container

    container = read_container(args.file)
    with reading(args.file, "a .und file"):
        stored: Any = _outline(container, args.file.stat().st_size)
        stored = stored or from_container(args.file, container)
        summary = summarise(stored, args.file) | {"metadata": stored.description.metadata}
        rows = {"signal": describe_signal(summary), "quality": describe_quality(summary)}
        rows |= _of_latent(summary) if container.kind == "waves" else _of_field(summary)
        if summary["metadata"]:
            rows["metadata"] = ", ".join(_entries(summary["metadata"]))
    lines = (f"{name:<8} {value}".replace("\n", "\\n") for name, value in rows.items())
    emit({"input": str(args.file)} | summary, "\n".join(lines), as_json=args.json)
    return 0


def _outline(container: "Container", size: int) -> SimpleNamespace | None:
    """What the header alone says, if the file would expand to far more than its size.

    A sparse volume can do that honestly, so it is not refused. Its numbers are just not counted.
    """
    import numpy as np

    from undula.signals import Description

    header, memory = container.header, 2 * container.array_bytes
    if container.kind == "waves":
        description, shape = Description.from_json(header["signal"]), header.get("shape", [0] * 4)
        memory += 24 * math.prod(map(int, shape))
        report = header["encoding"] | {"model_hash": header["model_hash"]}
        report |= {"latent_size": None, "paths": shape[2], "wave_equations": shape[3]}
    elif "tiling" in header:
        description, counts = (
            Description.from_json(header["description"]),
            header["tiling"]["counts"],
        )
        memory += math.prod(map(int, counts)) * (200 + 8 * description.components)
        if container.kind == "corrected":
            values = math.prod(description.shape) * description.components
            memory += values * np.dtype(header["counts"]).itemsize
        report = header["report"] | {"tiles": counts, "parameters": header.get("parameters")}
    else:
        return None
    heavy = memory > FREE_MEMORY + MEMORY_PER_BYTE * size
    return SimpleNamespace(description=description, report=report) if heavy else None


def _entries(metadata: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Every entry's name, with any text that it holds."""
    for name, value in metadata.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{name}.")
        elif name == "icc":
            yield f"icc ({len(value) * 3 // 4:,} bytes)"
        else:
            text = json.dumps(value, ensure_ascii=False)
            yield prefix + name + f" {text}" * ('"' in text or len(text) <= 40)


def _size(count: int | None, what: str, summary: dict[str, Any]) -> str:
    return ("" if count is None else f"{count:,} {what}, ") + f"{summary['bytes']:,} bytes"


def _of_field(summary: dict[str, Any]) -> dict[str, str]:
    flags = [
        f"--{'no-' * (value is False)}{key.replace('_', '-')}"
        + ("" if isinstance(value, bool) else f" {value}")
        for key, value in summary["options"].items()
    ]
    ending = {True: "goal reached", False: "goal not reached", None: "no goal"}[summary["reached"]]
    return {
        "size": _size(summary["parameters"], "parameters", summary),
        "model": f"{summary['model']}, {summary['preset']} preset, "
        f"{'x'.join(map(str, summary['tiles']))} tiles",
        "fit": f"{' '.join(flags) or 'default options'}, {summary['epochs']:g} epochs, {ending}"
        + ", interrupted" * summary["interrupted"],
    }


def _of_latent(summary: dict[str, Any]) -> dict[str, str]:
    return {
        "size": _size(summary["latent_size"], "latent numbers", summary),
        "model": f"Hidden Waves {summary['model_hash'][:12]}, {summary['paths']} paths of "
        f"{summary['wave_equations']} wave equations",
        "refined": f"{summary['refine_steps']} steps",
    }
