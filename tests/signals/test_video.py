from fractions import Fraction

import av
import numpy as np
import pytest

from undula import signals
from undula.errors import UndulaError
from undula.formats import video
from undula.signals import Grid

RATE = Fraction(24000, 1001)
ROWS, COLUMNS = np.mgrid[:32, :48]
FRAMES = np.array(
    [np.dstack([ROWS * 6 + 20, COLUMNS * 4 + 20, ROWS * 0 + 10 * n]) for n in range(24)], np.uint8
)


def record(path, levels=1, matrix=1, turn=0, ticks=range(24)):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "0"})
        stream.width, stream.height, stream.pix_fmt = 48, 32, "yuv444p"
        stream.codec_context.color_range, stream.codec_context.colorspace = levels, matrix
        stream.set_display_rotation(turn)
        for tick, pixels in zip(ticks, FRAMES, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format="yuv444p", dst_colorspace=matrix, dst_color_range=levels
            )
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def play(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].guessed_rate, list(container.decode(video=0))


@pytest.mark.parametrize("name", ["b.mp4", "b.mov", "b.mkv", "b.webm", "b.avi"])
@pytest.mark.parametrize(("levels", "matrix"), [(1, 1), (2, 5)])
def test_colours_and_the_rate_come_back(tmp_path, rewrite, name, levels, matrix):
    signal = signals.read(record(tmp_path / "a.mp4", levels, matrix))
    assert signal.description.time_axes == (0,)
    assert np.abs(signal.samples - FRAMES.astype(int)).max() <= 2
    rate, frames = play(path := rewrite(signal, name))
    assert (rate, frames[0].color_range, frames[0].colorspace) == (RATE, levels, matrix)
    assert np.abs(signals.read(path).samples - FRAMES.astype(int)).mean() < 1.5


@pytest.mark.parametrize("turn", [90, 180, -90])
def test_frames_are_turned_upright(tmp_path, turn):
    samples = signals.read(record(tmp_path / "a.mp4", turn=turn)).samples
    assert np.abs(samples - np.rot90(FRAMES.astype(int), turn // 90, (1, 2))).max() <= 2


def test_uneven_frames_keep_their_times(tmp_path, rewrite):
    source = record(tmp_path / "a.mp4", ticks=[*range(12), *range(14, 50, 3)])
    times = [[f.time for f in play(p)[1]] for p in (source, rewrite(signals.read(source), "b.mp4"))]
    np.testing.assert_allclose(*times, atol=1e-3)


def test_more_frames_keep_the_duration_and_odd_sizes_are_written(tmp_path, rewrite):
    grid = Grid((48, 31, 47), (-0.25, 0, 0), (0.5, 1, 1))
    rate, frames = play(rewrite(signals.read(record(tmp_path / "a.mp4")), "b.mp4", grid))
    assert (rate, len(frames), frames[0].width) == (2 * RATE, 48, 47)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_cut_off_video_is_refused(tmp_path, name):
    data = (path := record(tmp_path / name)).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(UndulaError, match="cannot be read as video"):
        signals.read(path)


def test_a_playlist_is_not_followed(tmp_path):
    record(tmp_path / "a.mp4")
    (tmp_path / "b.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(UndulaError, match="cannot be read as video"):
        signals.read(tmp_path / "b.mp4")


def test_a_long_video_is_refused_with_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_INPUT_VALUES", FRAMES[:10].size)
    with pytest.raises(UndulaError, match="limit of 10 frames at 48x32"):
        signals.read(record(tmp_path / "a.mp4"))
