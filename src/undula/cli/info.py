"""Show what a .und file holds, how it was made, and its measured quality."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from undula.cli.console import emit
from undula.errors import reading


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")


def run(args: argparse.Namespace) -> int:
    from undula.cli.summary import describe_quality, describe_signal, describe_solve, summarise
    from undula.fields.loading import check_kind
    from undula.storage.container import read_container

    container = read_container(args.file)
    header, latent = container.header, container.kind == "waves"
    if not latent:
        check_kind(args.file, container.kind)
    with reading(args.file, "a .und file"):
        summary = summarise(container, args.file)
        summary["metadata"] = header.get("signal" if latent else "description", {}).get(
            "metadata", {}
        )
        rows = {"signal": describe_signal(summary), "quality": describe_quality(summary)}
        if container.kind == "dataset":
            rows |= _of_dataset(summary)
        elif container.kind == "scene":
            rows["size"] = _size(summary["parameters"], "parameters", summary)
            rows["model"] = f"fkan, {summary['tiles']:,} tiles in an octree"
            rows["fit"] = _of_fit(summary, header)
        else:
            rows |= _of_latent(summary) if latent else _of_field(summary, header)
        if "solved" in summary:
            rows["quality"] += ", against the solution and not the truth"
            rows["source"] = describe_solve(summary["solved"])
        if summary["metadata"]:
            rows["metadata"] = ", ".join(_entries(summary["metadata"]))
    lines = (f"{name:<8} {value}".replace("\n", "\\n") for name, value in rows.items())
    emit({"input": str(args.file)} | summary, "\n".join(lines), as_json=args.json)
    return 0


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


def _of_fit(summary: dict[str, Any], header: dict[str, Any]) -> str:
    flags = [
        f"--{'no-' * (value is False)}{key.replace('_', '-')}"
        + (
            ""
            if isinstance(value, bool)
            else f" {' '.join(value) if type(value) is list else value}"
        )
        for key, value in summary["options"].items()
    ]
    ending = {True: "goal reached", False: "goal not reached", None: "no goal"}[summary["reached"]]
    fit = [" ".join(flags) or "default options"]
    fit += [f"{summary['epochs']:g} epochs"] * ("networks" in header or "scene" in header)
    return ", ".join([*fit, ending]) + ", interrupted" * summary["interrupted"]


def _of_dataset(summary: dict[str, Any]) -> dict[str, str]:
    from undula.cli.summary import describe_quality, describe_signal

    rows = {
        "size": _size(summary["parameters"], "parameters", summary),
        "fit": _of_fit(summary, {}),
    }
    for name, own in summary["variables"].items():
        axes = f"({', '.join(own['dimensions'])}) " if own["dimensions"] else ""
        rows[f"  {name}"] = f"{axes}{describe_signal(own)}; {describe_quality(own)}"
    return rows | ({"exact": ", ".join(summary["exact"])} if summary["exact"] else {})


def _of_field(summary: dict[str, Any], header: dict[str, Any]) -> dict[str, str]:
    held = sorted(summary["shares"].items(), key=lambda item: (item[0] == "rest", -item[1]))
    return {
        "size": _size(summary["parameters"], "parameters", summary),
        "bytes": ", ".join(f"{share:.1%} {part}" for part, share in held if share),
        "model": ", plus ".join(_models(summary, header)) or "a label for each sample",
        "fit": _of_fit(summary, header),
    }


def _models(summary: dict[str, Any], header: dict[str, Any]) -> Iterator[str]:
    if "networks" in header:
        tiles = "x".join(map(str, summary["tiles"]))
        yield f"{summary['model']}, {summary['preset']} preset, {tiles} tiles"
    if series := header.get("series"):
        yield f"a cosine series of {series['terms']:,} terms"
    if header.get("inner") == "pyramid":
        yield "a pyramid of B-splines"
    if "samples" in header:
        yield "the samples themselves"
    if summary["shares"]["corrections"]:
        yield "corrections"


def _of_latent(summary: dict[str, Any]) -> dict[str, str]:
    return {
        "size": _size(summary["latent_size"], "latent numbers", summary),
        "model": f"Hidden Waves {summary['model_hash'][:12]}, {summary['paths']} paths of "
        f"{summary['wave_equations']} wave equations",
        "refined": f"{summary['refine_steps']} steps",
    }
