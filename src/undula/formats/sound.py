"""WAV and FLAC.

Integer sound fills int16 or int32 from the top bit, as soundfile and SciPy give it, so 24-bit
samples are multiples of 256. A scale changes the rate and keeps the duration.
"""

import io
import re
import struct
from pathlib import Path
from typing import IO, Any

import numpy as np

from undula.signals.format import Format, layout_of
from undula.signals.limits import check_input_size
from undula.signals.signal import Description, Grid, Levels, Signal

# Each subtype's dtype and bits. The others are telephone codecs, which decode to 16 bits.
_SUBTYPES = {
    "PCM_U8": ("int16", 8),
    "PCM_S8": ("int16", 8),
    "PCM_16": ("int16", 16),
    "PCM_24": ("int32", 24),
    "PCM_32": ("int32", 32),
    "FLOAT": ("float32", 32),
    "DOUBLE": ("float64", 64),
}
_UNKNOWN_LENGTH = 0x7FFF0000  # A recorder that writes to a pipe claims about 2 or 4 GiB.
_RIFF_BYTES = 2**32 - 2**14
_NO_COUNT = 2**63 - 1  # The frames that libsndfile reports for a streamed FLAC.
# FFmpeg's names for the bits of a channel mask.
_SPEAKERS = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR"
_USUAL_MASKS = {1: (0, 0x4), 2: (0, 0x3)}  # Of mono and stereo.


def _read(path: Path, channel_axis: int | None) -> Signal:
    import soundfile

    with path.open("rb") as stream:
        try:
            file = soundfile.SoundFile(stream)
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string) from error
        with file:
            dtype, bits = _SUBTYPES.get(file.subtype, ("int16", 16))
            if file.frames in (0, _NO_COUNT):
                samples = _decode_stream(path, file.channels, dtype)
            else:
                check_input_size((file.frames,), file.channels, path)
                samples = file.read(file.frames, dtype, always_2d=True)
                if len(samples) < file.frames or _is_cut(file.extra_info):
                    raise EOFError("it ends early")
            metadata, levels = {"rate": file.samplerate}, None
            mask = _flac_mask(stream) if file.format == "FLAC" else _wav_mask(file.extra_info)
    if mask is not None and mask not in _USUAL_MASKS.get(samples.shape[1], ()):
        metadata["channel_mask"] = mask
    if spare := 8 * samples.itemsize - bits:
        metadata["bits"] = bits
        levels = Levels(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 2.0**spare)
    frames, channels = samples.shape
    channel_axis = 1 if channels > 1 else None
    return Signal(
        samples,
        Description(
            "sound", (frames,), channels, channel_axis, dtype, metadata=metadata, levels=levels
        ),
    )


def _decode_stream(path: Path, channels: int, dtype: str) -> np.ndarray:
    """Read to the end of a file whose header has no length, which libsndfile cannot do."""
    import av

    sample_format = {"int16": "s16", "int32": "s32", "float32": "flt", "float64": "dbl"}[dtype]
    resampler, parts, count = av.AudioResampler(sample_format), [], 0
    with (
        path.open("rb") as stream,
        av.open(stream, "r", options={"ignore_length": "1"}, metadata_errors="ignore") as file,
    ):
        file.streams.audio[0].codec_context.options = {"err_detect": "crccheck+explode"}
        for frame in file.decode(audio=0):
            count += frame.samples
            check_input_size((count,), channels, path)
            parts += [part.to_ndarray().reshape(-1, channels) for part in resampler.resample(frame)]
    check_input_size((count,), channels, path)
    return np.concatenate(parts)


def _wav_mask(log: str) -> int | None:
    found = re.search(r"^  Channel Mask +: 0x([0-9A-F]+)", log, re.MULTILINE)
    return int(found[1], 16) if found else None


def _flac_mask(stream: IO[bytes]) -> int:
    import av

    stream.seek(0)
    with av.open(stream, "r", "flac", metadata_errors="ignore") as file:
        names = {channel.name for channel in file.streams.audio[0].layout.channels}
    return sum(1 << bit for bit, name in enumerate(_SPEAKERS.split()) if name in names)


def _is_cut(log: str) -> bool:
    """libsndfile reads what is left of a cut-off WAV, and tells only its log."""
    claim = re.search(r"^data : (\d+) \(should be", log, re.MULTILINE)
    return int(claim[1]) < _UNKNOWN_LENGTH if claim else "does not match value from 'ds64'" in log


def _rate(description: Description, grid: Grid) -> int:
    return round(description.metadata["rate"] / grid.step[0])


def _depth(description: Description) -> int:
    return description.metadata.get("bits", 8 * np.dtype(description.dtype).itemsize)


def _encode(
    container: str, samples: np.ndarray, description: Description, grid: Grid
) -> io.BytesIO:
    import soundfile

    stored = (description.dtype, _depth(description))
    subtype = next(
        name
        for name, holds in _SUBTYPES.items()
        if holds == stored and soundfile.check_format(container, name)
    )
    encoded = io.BytesIO()  # libsndfile can miss a full disk when it closes a file.
    soundfile.write(encoded, samples, _rate(description, grid), subtype, format=container)
    return encoded


def _write_wav(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    mask = description.metadata.get("channel_mask")
    large = samples.size * _depth(description) // 8 > _RIFF_BYTES
    container = "RF64" if large else "WAV" if mask is None else "WAVEX"
    data = _encode(container, samples, description, grid).getbuffer()
    if mask is not None:  # soundfile has no way to set it.
        struct.pack_into("<I", data, bytes(data[:256]).index(b"fmt ") + 28, mask)
    path.write_bytes(data)


def _write_flac(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    if not (mask := description.metadata.get("channel_mask")):
        path.write_bytes(_encode("FLAC", samples, description, grid).getbuffer())
        return
    import av

    encoded, sample_format = io.BytesIO(), f"s{8 * samples.itemsize}"
    interleaved: Any = np.ascontiguousarray(samples).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved, sample_format, hex(mask))
    frame.sample_rate = _rate(description, grid)
    with av.open(encoded, "w", "flac") as file:
        stream = file.add_stream("flac", frame.sample_rate, layout=hex(mask), format=sample_format)
        file.mux(stream.encode(frame) + stream.encode(None))
    path.write_bytes(encoded.getbuffer())


def _not_sound(description: Description, grid: Grid) -> str | None:
    if len(grid.shape) != 1:
        return layout_of(description)
    if "rate" not in description.metadata:
        return "a signal that has no sample rate"
    if not 1 <= _rate(description, grid) < 2**31:
        return f"a rate of {_rate(description, grid):,} Hz"
    return None


def _flac_obstacle(description: Description, grid: Grid) -> str | None:
    if obstacle := _not_sound(description, grid):
        return obstacle
    if _depth(description) > 24:
        return f"{description.dtype} samples"
    if description.channels > 8:
        return "more than 8 channels"
    mask = description.metadata.get("channel_mask")
    if mask and (mask.bit_count() != description.channels or mask >> len(_SPEAKERS.split())):
        return "a channel mask that does not name one speaker for each channel"
    rate = _rate(description, grid)
    if rate > 655_350 or (rate > 65_535 and rate % 10):  # A frame gives it in Hz or tens of Hz.
        return f"a rate of {rate:,} Hz"
    return None


WAV = Format("WAV", _read, _write_wav, _not_sound, ("rate", "channel_mask"))
FLAC = Format("FLAC", _read, _write_flac, _flac_obstacle, ("rate", "channel_mask"))
