import struct

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from undula.errors import UndulaError
from undula.signals import Grid, check_writable, read

TONE = 0.9 * np.sin(np.arange(2000)[:, None] * [0.05, 0.11])


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    ("suffix", "subtype"),
    [(".WAV", name) for name in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    + [(".flac", name) for name in ("PCM_S8", "PCM_16", "PCM_24")],
)
def test_sound_comes_back(tmp_path, rewrite, suffix, subtype, channels):
    source = tmp_path / f"prélude 1{suffix}"
    soundfile.write(source, TONE[:, :channels], 22_050, subtype)
    with soundfile.SoundFile(rewrite(read(source), f"out{suffix}")) as copy:
        assert (copy.samplerate, copy.subtype) == (22_050, subtype)
        assert_array_equal(copy.read(), soundfile.read(source)[0], strict=True)


def test_cast_gives_what_24_bits_can_hold(tmp_path):
    soundfile.write(tmp_path / "in.wav", TONE, 8000, "PCM_24")
    cast = read(tmp_path / "in.wav").description.cast(np.array([200, 3e9, -3e9], np.float32))
    assert cast.tolist() == [256, 2**31 - 256, -(2**31)]


@pytest.mark.parametrize("subtype", ["ULAW", "GSM610"])
def test_a_telephone_codec_becomes_16_bits(tmp_path, rewrite, subtype):
    soundfile.write(tmp_path / "in.wav", TONE[:, 0], 8000, subtype)
    signal = read(tmp_path / "in.wav")
    copy, _ = soundfile.read(rewrite(signal, "out.flac"), dtype="int16", always_2d=True)
    assert_array_equal(copy, signal.samples, strict=True)


def test_a_scale_keeps_the_duration(tmp_path, rewrite):
    soundfile.write(tmp_path / "in.wav", TONE, 8000)
    copy = rewrite(read(tmp_path / "in.wav"), "out.wav", Grid((3000,), (-1 / 6,), (2 / 3,)))
    assert (soundfile.info(copy).samplerate, soundfile.info(copy).duration) == (12_000, 0.25)


@pytest.mark.parametrize(
    ("subtype", "step", "message"), [("FLOAT", 1, "float32"), ("PCM_16", 8000 / 70_001, "70,001")]
)
def test_what_flac_cannot_hold_is_sent_to_wav(tmp_path, subtype, step, message):
    soundfile.write(tmp_path / "in.wav", TONE, 8000, subtype)
    description = read(tmp_path / "in.wav").description
    with pytest.raises(UndulaError, match=rf"{message}.*use \.wav"):
        check_writable(tmp_path / "out.flac", description, Grid((9,), (0,), (step,)))


def test_a_recording_of_unknown_length_is_read_to_its_end(tmp_path):
    path = tmp_path / "in.wav"
    soundfile.write(path, TONE, 8000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert read(path).samples.shape == TONE.shape


def test_a_cut_off_rf64_is_refused(tmp_path):
    path = tmp_path / "in.wav"
    soundfile.write(path, TONE, 8000, format="RF64")
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(UndulaError, match="ends early"):
        read(path)


@pytest.mark.parametrize(
    ("container", "claim"), [("WAV", 0), ("WAVEX", 0), ("WAVEX", 0xFF), ("RF64", 0)]
)
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_a_streamed_wav_is_read_whole(tmp_path, claim, container, subtype):
    path = tmp_path / "in.wav"
    soundfile.write(path, TONE, 8000, subtype, format=container)
    whole, data = read(path), bytearray(path.read_bytes())
    lengths = [(20, 24)] if container == "RF64" else [(4, 4), (data.index(b"data") + 4, 4)]
    for at, size in lengths:
        data[at : at + size] = bytes([claim]) * size
    path.write_bytes(data)
    assert read(path).description == whole.description
    assert_array_equal(read(path).samples, whole.samples, strict=True)


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_a_streamed_flac_is_read_whole_unless_it_is_cut(tmp_path, subtype):
    path = tmp_path / "in.flac"
    soundfile.write(path, np.tile(TONE, (5, 1)), 8000, subtype)
    whole, data = read(path).samples, bytearray(path.read_bytes())
    data[22:42] = bytes(20)
    path.write_bytes(data)
    assert_array_equal(read(path).samples, whole, strict=True)
    path.write_bytes(data[:-50])
    with pytest.raises(UndulaError, match="cannot be read"):
        read(path)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize(
    ("channels", "mask", "layout"),
    [
        (4, 0x0F, "3.1"),
        (6, 0x60F, "5.1(side)"),
        (1, 0x8, "1 channels (LFE)"),
        (2, 0x9, "2 channels (FL+LFE)"),
        (4, 0x3, None),
        (3, 0, None),
    ],
)
def test_channels_keep_their_speakers(tmp_path, noise, rewrite, subtype, channels, mask, layout):
    path = tmp_path / "in.wav"
    soundfile.write(path, noise((500, channels), "int32"), 8000, subtype, format="WAVEX")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 40, mask)
    path.write_bytes(data)
    if layout:
        path = rewrite(read(path), "between.flac")
        with av.open(path) as file:
            assert file.streams.audio[0].layout.name == layout
    assert rewrite(read(path), "out.wav").read_bytes() == data


def test_a_wav_too_long_for_riff_is_rf64(tmp_path, rewrite, monkeypatch):
    monkeypatch.setattr("undula.formats.sound._RIFF_BYTES", 100)
    soundfile.write(tmp_path / "in.wav", TONE, 8000)
    info = soundfile.info(rewrite(read(tmp_path / "in.wav"), "out.wav"))
    assert (info.format, info.frames) == ("RF64", len(TONE))
