"""WAV and FLAC.

Integer sound fills int16 or int32 from the top bit, as soundfile and SciPy give it, so 24-bit
samples are multiples of 256. A scale changes the rate and keeps the duration.
"""

import io
import math
import re
from functools import partial
from pathlib import Path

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


def _read(path: Path, channel_axis: int | None) -> Signal:
    import soundfile

    with path.open("rb") as stream:
        try:
            file = soundfile.SoundFile(stream)
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string) from error
        with file:
            check_input_size((file.frames,), file.channels, path)
            dtype, bits = _SUBTYPES.get(file.subtype, ("int16", 16))
            samples = file.read(file.frames, dtype, always_2d=True)
            if len(samples) < file.frames or _is_cut(file.extra_info):
                raise EOFError("it ends early")
            metadata, levels = {"rate": file.samplerate}, None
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


def _is_cut(log: str) -> bool:
    """libsndfile reads what is left of a cut-off WAV, and tells only its log."""
    claim = re.search(r"^data : (\d+) \(should be", log, re.MULTILINE)
    return int(claim[1]) < _UNKNOWN_LENGTH if claim else "does not match value from 'ds64'" in log


def _rate(description: Description, grid: Grid) -> int:
    return round(description.metadata["rate"] / grid.step[0])


def _depth(description: Description) -> int:
    return description.metadata.get("bits", 8 * np.dtype(description.dtype).itemsize)


def _write(
    container: str, path: Path, samples: np.ndarray, description: Description, grid: Grid
) -> None:
    import soundfile

    stored = (description.dtype, _depth(description))
    subtype = next(
        name
        for name, holds in _SUBTYPES.items()
        if holds == stored and soundfile.check_format(container, name)
    )
    encoded = io.BytesIO()  # libsndfile can miss a full disk when it closes a file.
    soundfile.write(encoded, samples, _rate(description, grid), subtype, format=container)
    path.write_bytes(encoded.getbuffer())


def _not_sound(description: Description, grid: Grid) -> str | None:
    if len(grid.shape) != 1:
        return layout_of(description)
    if "rate" not in description.metadata:
        return "a signal that has no sample rate"
    if not 1 <= _rate(description, grid) < 2**31:
        return f"a rate of {_rate(description, grid):,} Hz"
    return None


def _wav_obstacle(description: Description, grid: Grid) -> str | None:
    size = math.prod(grid.shape) * description.channels * _depth(description) // 8
    return _not_sound(description, grid) or ("over 4 GiB" if size > 2**32 - 2**14 else None)


def _flac_obstacle(description: Description, grid: Grid) -> str | None:
    if obstacle := _not_sound(description, grid):
        return obstacle
    if _depth(description) > 24:
        return f"{description.dtype} samples"
    if description.channels > 8:
        return "more than 8 channels"
    rate = _rate(description, grid)
    if rate > 655_350 or (rate > 65_535 and rate % 10):  # A frame gives it in Hz or tens of Hz.
        return f"a rate of {rate:,} Hz"
    return None


WAV = Format("WAV", (".wav",), _read, partial(_write, "WAV"), _wav_obstacle, ("rate",))
FLAC = Format("FLAC", (".flac",), _read, partial(_write, "FLAC"), _flac_obstacle, ("rate",))
