import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import undula
from undula.errors import UndulaError
from undula.signals import (
    SUFFIXES,
    Description,
    Format,
    Signal,
    check_writable,
    from_array,
    read,
    register_format,
    registry,
    stem,
)

pytestmark = pytest.mark.filterwarnings("error")
VIDEOS = ".mp4", ".mov", ".mkv", ".webm", ".avi"


@pytest.fixture(
    params=[s for s in SUFFIXES if s not in (".jpeg", ".jfif", ".heif", ".hif", ".tiff", ".nhdr")]
)
def sample(request, noise, rewrite):
    """A small valid file of each format."""
    if request.param == ".heic":
        pytest.importorskip("pillow_heif")
    signal = from_array(noise((24, 32, 3)))
    if request.param in (".wav", ".flac"):
        description = Description("sound", (9000,), 1, None, "int16", metadata={"rate": 8000})
        signal = Signal(noise((9000, 1), "int16"), description)
    elif request.param in (".exr", ".hdr"):
        signal = from_array(np.abs(noise((24, 32, 3), "float32")))
    elif request.param in VIDEOS:
        signal = from_array(noise((30, 16, 16, 3)))
    return rewrite(signal, f"sample{request.param}")


def test_a_cut_off_file_gives_one_sentence_and_no_other_output(sample, capfd, caplog):
    data = sample.read_bytes()
    trailer = len(data) // 4 if sample.suffix in VIDEOS else 10  # A video's holds no frames.
    for length in (0, 1, 10, 60, len(data) // 2, len(data) - trailer):
        sample.write_bytes(data[:length])
        with pytest.raises(UndulaError, match=rf"^\S*{sample.name} [^\n]*; [^\n]*\.$"):
            read(sample)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


def test_a_corrupt_header_is_refused_or_gives_a_valid_signal(sample, capfd):
    rng, data = np.random.default_rng(0), sample.read_bytes()
    for _ in range(25):
        damaged = bytearray(data)
        damaged[rng.integers(256)] = rng.integers(256)
        sample.write_bytes(damaged)
        try:
            signal = read(sample)
        except UndulaError:
            continue
        description = Description.from_json(signal.description.to_json())
        assert signal.samples.shape == (*description.shape, description.channels)
    assert capfd.readouterr() == ("", "")


def test_a_full_disk_leaves_the_old_file_whole(sample, rewrite, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    signal = read(sample)
    sample.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(UndulaError, match="No space"):
        rewrite(signal, sample.name)
    assert [path.read_bytes() for path in sample.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "metadata", [{}, {"tiff": {"axes": "YXS", "photometric": "rgb", "flavour": "imagej"}}]
)
def test_a_write_that_stops_short_is_noticed(sample, rewrite, metadata):
    resource = pytest.importorskip("resource")
    signal, before = read(sample), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.description.metadata.update(metadata)
    size = rewrite(signal, sample.name).stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 100, before[1]))
    try:
        with pytest.raises(UndulaError, match="cannot be written"):
            rewrite(signal, sample.name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_missing_or_unknown_file_is_named(tmp_path):
    with pytest.raises(UndulaError, match="does not exist"):
        read(tmp_path / "notes.txt")
    (tmp_path / "notes.txt").write_text("text")
    with pytest.raises(UndulaError, match=r"notes\.txt is not a kind.*\.png"):
        read(tmp_path / "notes.txt")


def test_a_channel_axis_may_not_contradict_the_file(noise, rewrite):
    path = rewrite(from_array(noise((4, 5, 3))), "photo.png")
    assert read(path, channel_axis=-1).description.channels == 3
    with pytest.raises(UndulaError, match="--channel-axis"):
        read(path, channel_axis=0)


@pytest.mark.parametrize(
    ("shape", "dtype", "name", "message"),
    [
        ((4, 5, 4), "uint8", "a.jpg", r"alpha channel; use \.png, \.webp"),
        ((4, 5), "uint16", "a.JPG", r"16 bits a sample; use \.png, \.tif"),
        ((4, 5), "complex64", "a.png", r"complex64 samples; use \.tif, \.nii\.gz, \.npy or \.npz"),
        ((4, 5, 6), "int16", "a.wav", r"3-D array; use \.tif"),
        ((4, 5, 6), "uint8", "a.png", r"3-D array; use \.tif"),
        ((9,), "float32", "a.wav", r"no sample rate; use \.npy or \.npz"),
        ((1, 20_000), "uint8", "a.webp", r"16,383 pixels a side; use \.png"),
        ((4, 5), "uint8", "a.xyz", r"no extension that Undula writes; use \.png"),
    ],
)
def test_a_refusal_names_the_formats_that_would_do(shape, dtype, name, message):
    description = from_array(np.zeros(shape, dtype)).description
    with pytest.raises(UndulaError, match=message):
        check_writable(Path(name), description, description.shape)


def test_metadata_without_a_place_is_reported():
    description = Description("sound", (9,), 1, None, "int16", metadata={"rate": 8000})
    assert check_writable(Path("a.flac"), description, (9,)) is None
    assert "sample rate" in check_writable(Path("a.npy"), description, (9,))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Scan.1.NII.GZ", "Scan.1"), ("été 1.Jpeg", "été 1"), ("a.und", "a"), ("plain", "plain")],
)
def test_stem(name, expected):
    assert stem(Path("folder", name)) == expected


@pytest.fixture
def own_formats(monkeypatch):
    monkeypatch.setattr(registry, "_FORMATS", dict(registry._FORMATS))


def read_rows(path, channel_axis):
    return from_array(np.stack([np.loadtxt(row) for row in sorted(path.iterdir())]))


def write_rows(path, samples, description, grid):
    for at, row in enumerate(samples):
        np.savetxt(path / f"{at}.txt", row)
        assert np.isfinite(row).all()


@pytest.mark.usefixtures("own_formats")
def test_a_format_may_be_named_or_only_read(tmp_path, noise, rewrite):
    register_format("undula.formats.npy:NPY", ".Array")
    register_format(Format("text", lambda path, axis: from_array(np.loadtxt(path))), ".txt")
    (tmp_path / "a.txt").write_text("1 2 3")
    signal = read(tmp_path / "a.txt")
    assert np.load(rewrite(signal, "a.array")).tolist() == [1, 2, 3]
    with pytest.raises(UndulaError, match=r"no extension that Undula writes; use \.npy or \.npz"):
        rewrite(signal, "b.txt")


@pytest.mark.usefixtures("own_formats")
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, rewrite):
    register_format(Format("rows", read_rows, write_rows, folder=True), ".rows", "/")
    rewrite(from_array(np.zeros((3, 2))), "a.rows")
    path = rewrite(from_array(np.eye(2)), "a.rows")
    with pytest.raises(UndulaError, match="cannot be written as rows"):
        rewrite(from_array(np.array([[5, 5], [5, np.nan]])), "a.rows")
    assert list(tmp_path.iterdir()) == [path]
    assert read(path.rename(tmp_path / "plain")).samples[..., 0].tolist() == [[1, 0], [0, 1]]


@pytest.mark.usefixtures("own_formats")
def test_a_folder_output_is_guarded_like_a_file(cli, tmp_path):
    register_format(Format("rows", read_rows, write_rows, folder=True), ".rows")
    undula.fit(np.eye(4), output=tmp_path / "a.und", max_error=0, threads=1)
    command = "render", tmp_path / "a.und", "-o", (folder := tmp_path / "a.rows")
    assert cli(*command).status == 0
    assert "already exists" in cli(*command).err
    folder.chmod(0o750)
    assert cli(*command, "--force").status == 0
    assert folder.stat().st_mode & 0o777 == 0o750
    inside = (tmp_path / "a.und").rename(folder / "a.und")
    assert "holds an input" in cli("render", inside, "-o", folder, "--force").err
    assert list(tmp_path.iterdir()) == [folder]


def test_importing_loads_no_heavy_library():
    heavy = {
        "torch",
        "numba",
        "PIL",
        "imagecodecs",
        "tifffile",
        "nibabel",
        "soundfile",
        "undula.formats",
    }
    script = "import sys, undula.signals; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not heavy & set(loaded)
