"""Measure a file, or a .und file's field, against its reference."""

import argparse
from pathlib import Path

from undula.cli.console import add_decoder_flag, add_json_flag, emit
from undula.errors import UndulaError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REFERENCE")
    parser.add_argument("other", type=Path, metavar="OTHER")
    parser.add_argument("--mask", type=Path, metavar="FILE", help="score only where it is not zero")
    parser.add_argument("--channel-axis", type=int, metavar="N", help="as for `undula fit`")
    add_decoder_flag(parser)
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula import shapes
    from undula.cli.summary import describe_quality

    if not _are_shapes(args):
        scores = _score_samples(args)
    elif args.mask or args.channel_axis is not None:
        raise UndulaError("A mask or a channel axis does not apply to shapes; leave it out.")
    else:
        scores = shapes.score(args.reference, args.other)
    emit({"input": str(args.other)} | scores, describe_quality(scores), as_json=args.json)
    return 0


def _are_shapes(args: argparse.Namespace) -> bool:
    from undula.formats.meshes import MESH_SUFFIXES, is_shape
    from undula.storage.container import read_container

    if args.other.suffix.lower() in MESH_SUFFIXES:
        return True
    if args.other.suffix.lower() == ".und":
        kind = read_container(args.other).kind
        solid = kind == "labels" and not args.mask and is_shape(args.reference, args.channel_axis)
        fitted = kind == "shape" or solid
        return fitted or args.reference.suffix.lower() in MESH_SUFFIXES
    return is_shape(args.reference, args.channel_axis)


def _score_samples(args: argparse.Namespace) -> dict[str, float | None]:
    import numpy as np

    from undula import signals
    from undula.api import read_mask
    from undula.cli.stored import as_signal, open_stored
    from undula.fields.kept import FILL, OUTLIER
    from undula.fitting.statistics import Statistics

    channel_axis = args.channel_axis
    if args.other.suffix.lower() == ".und":
        scored = as_signal(open_stored(args.other, args.model), args.model)
        if channel_axis is None and args.reference.suffix.lower() in (".npy", ".npz"):
            channel_axis = scored.description.channel_axis
    else:
        scored = signals.read(args.other, channel_axis)
    source = signals.read(args.reference, channel_axis, masked=bool(args.mask))
    reference, other = source.samples, scored.samples
    if reference.shape != other.shape or np.iscomplexobj(reference) != np.iscomplexobj(other):
        raise UndulaError(
            f"{args.reference} is {reference.dtype} {reference.shape} and {args.other} is "
            f"{other.dtype} {other.shape}; give two of the same shape, channels and kind."
        )
    # Integers of two depths differ in scale. So do integer and float sound.
    depths = {samples.itemsize * (samples.dtype.kind != "f") for samples in (reference, other)}
    if len(depths) > 1 and (0 not in depths or scored.description.kind == "sound"):
        raise UndulaError(
            f"{args.reference} is {reference.dtype} and {args.other} is {other.dtype}, so their "
            "values are on different scales; give two of the same depth."
        )
    mask = read_mask(args.mask, source.description.shape) if args.mask else None
    if mask is not None and not mask.any():
        raise UndulaError(f"{args.mask} leaves no sample to score; give another mask.")
    statistics = Statistics.take(source, mask)
    ordinary = True if statistics.ordinary is None else np.asarray(statistics.ordinary)
    if ((~np.isfinite(np.asarray(other)) | np.ma.getmask(other)) & ordinary).any():
        raise UndulaError(
            f"{args.other} has NaN or a gap where {args.reference} has values; "
            "leave them out with --mask."
        )
    figures, _ = statistics.score(np.asarray(other))
    scores = {"psnr": figures["psnr"], "ssim": figures["ssim"]}
    if statistics.kept and (extremes := statistics.kept.only(FILL, OUTLIER)):
        kinds, values = extremes.on_lattice([np.arange(size) for size in other.shape[:-1]])
        scores["extremes_changed"] = int(
            np.count_nonzero((kinds > 0) & (values != np.asarray(other)))
        )
    return scores
