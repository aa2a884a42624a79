"""Video, through PyAV: upright RGB frames (time, rows, columns), at their dtype's full range."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.formats import pictures
from undula.formats.axes import for_picture
from undula.signals.format import Format, layout_of
from undula.signals.limits import MAX_INPUT_VALUES
from undula.signals.signal import Description, Grid, Signal

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"}
_LIMITED, _FULL = 1, 2
_BT709, _UNSPECIFIED, _BT601 = 1, 2, 5
_MATRICES = {1: 1, 4: 4, 7: 7, 9: 9, 10: 9}
"""From H.273's numbers to those of the converter, which takes any other as BT.601."""
_CLOCK = 90_000
MAX_SIDE = 16_384


def _read(path: Path, channel_axis: int | None) -> Signal:
    import av

    # Only these demuxers, as a playlist under a video's name would open other files and addresses.
    options = {"format_whitelist": ",".join(_CONTAINERS.values()), "protocol_whitelist": "file"}
    with av.open(str(path.resolve()), container_options=options) as container:
        if (stream := container.streams.best("video")) is None:
            raise UndulaError(f"{path} holds no video; give a file that does.")
        assert isinstance(stream, av.VideoStream)
        rate = stream.guessed_rate or stream.average_rate or Fraction(25)
        seconds = (container.duration or 0) / av.time_base
        _check_length(stream.frames or int(seconds * rate), stream, path)
        stream.codec_context.options = {"err_detect": "explode"}
        planes: list[np.ndarray] = []
        times, packets, end = [], 0, 0.0
        for packet in container.demux():
            ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            end = max(end, float(ticks * (packet.time_base or 0)))
            if packet.stream.index != stream.index:
                continue
            packets += packet.size > 0
            for frame in stream.decode(packet):
                if packet.is_corrupt or frame.is_corrupt:
                    raise ValueError(f"frame {len(planes)} is damaged")
                _check_length(len(planes) + 1, stream, path)
                planes.append(_upright(_rgb(frame), frame))
                times.append(frame.time or 0.0)
        counted = stream.frames
        if container.format.name == "avi":  # It counts ticks, not all of which have a frame.
            seconds, counted = float(counted * (stream.time_base or 0)), 0
        if not planes or packets < counted or (not counted and seconds > end + 2 / rate + 0.1):
            raise ValueError("it ends early")
        aspect = stream.sample_aspect_ratio or Fraction(1)
        metadata: dict[str, Any] = {"soundtrack": True} if container.streams.audio else {}
    aspect = 1 / aspect if _matrix(frame)[0, 1] else aspect
    video = {
        "rate": list(rate.as_integer_ratio()),
        "aspect": list(aspect.as_integer_ratio()),
        "matrix": _BT709 if frame.format.is_rgb else int(frame.colorspace),
        "full_range": frame.color_range == _FULL,
        "subsampled": frame.format.chroma_width(2) == 1,
    }
    offsets = np.sort(times) - min(times)
    if (
        np.abs(offsets * float(rate) - np.arange(len(times))).max() > 0.25
        and np.diff(offsets).all()
    ):
        video["times"] = offsets.round(6).tolist()
    if {frame.color_primaries, frame.color_trc} != {_UNSPECIFIED}:
        metadata["cicp"] = [int(frame.color_primaries), int(frame.color_trc)]
    samples = np.stack(planes)
    *shape, channels = samples.shape
    description = Description(
        kind="video",
        shape=tuple(shape),
        channels=channels,
        channel_axis=3,
        dtype=samples.dtype.name,
        alpha=channels == 4,
        time_axes=(0,),
        metadata=metadata | {"video": video},
    )
    return Signal(samples, description)


def _check_length(frames: int, stream: Any, path: Path) -> None:
    most = MAX_INPUT_VALUES // max(3 * stream.width * stream.height, 1)
    if frames > most:
        raise UndulaError(
            f"{path} is over the limit of {most:,} frames at {stream.width}x{stream.height}; "
            "cut it or scale it down."
        )


def _rgb(frame: Any) -> np.ndarray:
    deep = frame.format.components[0].bits > 8
    alpha = any(component.is_alpha for component in frame.format.components)
    layout = [["rgb24", "rgba"], ["rgb48le", "rgba64le"]][deep][alpha]
    return frame.to_ndarray(format=layout, interpolation=_exactly())


def _exactly() -> Any:
    """The converter's quick path darkens by a level or so."""
    from av.video.reformatter import Interpolation as Flags

    return Flags.BICUBIC | Flags.ACCURATE_RND | Flags.FULL_CHR_H_INT | Flags.FULL_CHR_H_INP


def _matrix(frame: Any) -> np.ndarray:
    """The turn or mirroring with which the frame is shown."""
    if (data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return np.eye(2)
    return np.rint(np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2] / 2**16)


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    matrix = _matrix(frame)
    across, down = np.where(matrix.sum(0) < 0, -1, 1)
    return (pixels.swapaxes(0, 1) if matrix[0, 1] else pixels)[::down, ::across]


def _write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    import av

    samples, description, grid = for_picture(samples, description, grid)
    video, (count, height, width) = description.metadata.get("video", {}), grid.shape
    steps = [Fraction(step).limit_denominator(10_000) for step in grid.step]
    rate = (Fraction(*video.get("rate", (25, 1))) / steps[0]).limit_denominator(65_535)
    ticks, clock = np.arange(count), 1 / rate
    if times := video.get("times"):
        times = np.pad(times, 1, "reflect", reflect_type="odd")
        at = np.interp(grid.positions(0), np.arange(-1, len(times) - 1), times)
        ticks, clock = np.rint((at - at[0]) * _CLOCK), Fraction(1, _CLOCK)
    deep, suffix = description.dtype == "uint16", path.suffix.lower()
    subsampled = video.get("subsampled", True) and not (width % 2 or height % 2)
    layout = f"yuv{420 if subsampled else 444}p{'10le' * deep}"
    matrix, levels = video.get("matrix", _BT709), _FULL if video.get("full_range") else _LIMITED
    with av.open(str(path.resolve()), "w", _CONTAINERS[suffix]) as container:
        codec = "libvpx-vp9" if suffix == ".webm" else "libx264"
        stream: Any = container.add_stream(codec, rate, {"crf": "10", "b": "0"})
        stream.width, stream.height, stream.pix_fmt = width, height, layout
        coder, aspect = stream.codec_context, Fraction(*video.get("aspect", (1, 1)))
        coder.sample_aspect_ratio = (aspect * steps[2] / steps[1]).limit_denominator(1000)
        coder.time_base, coder.colorspace, coder.color_range = clock, matrix, levels
        coder.color_primaries, coder.color_trc = description.metadata.get("cicp", (2, 2))
        for tick, pixels in zip(ticks, samples, strict=True):
            colours = np.ascontiguousarray(np.broadcast_to(pixels, (height, width, 3)))
            frame = av.VideoFrame.from_ndarray(colours, "rgb48le" if deep else "rgb24").reformat(
                format=layout,
                dst_colorspace=_MATRICES.get(matrix, _BT601),
                src_color_range=_FULL,
                dst_color_range=levels,
                interpolation=_exactly(),
            )
            frame.pts, frame.time_base = int(tick), clock
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _obstacle(description: Description, grid: Grid) -> str | None:
    if len(grid.shape) != 3:
        return layout_of(description)
    if description.dtype not in ("uint8", "uint16"):
        return f"{description.dtype} samples"
    if pictures.has_alpha(description):
        return "an alpha channel"
    if description.channels not in (1, 3):
        return f"{description.channels} channels that are not grey or colour"
    return f"more than {MAX_SIDE:,} pixels a side" if max(grid.shape[1:]) > MAX_SIDE else None


VIDEO = Format("video", _read, _write, _obstacle, ("video", "cicp"))
