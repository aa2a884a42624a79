"""Each page's `sh` and `python` blocks run in order, in a folder of small inputs.

An input is made when an example first names it, and budgets are cut as `SMALLER` says. A block
fenced as `sh long` or `python long` is not run, and only its syntax, flags and scripts are checked.
"""

import json
import re
import shlex
import shutil
import tempfile
import webbrowser
from functools import cache
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import soundfile
import tifffile
import torch
import trimesh
import xarray
from markdown_it import MarkdownIt
from PIL import Image

import undula
from undula import cli
from undula.config import models
from undula.geometry.cameras import look_at
from undula.signals import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALLER = {
    r"(--epochs |epochs=)\d+": r"\g<1>1",
    r"time( |=)300": r"epochs\g<1>60",  # Of a scene, which then has a surface.
    r"--time \d+": "--epochs 1",
    r", time=60": "",
    r"(--params |params=)[\d_]+": r"\g<1>3000",
    r"(--resolution |resolution=)\d+": r"\g<1>24",
    r"range\(1000\)": "range(2)",
    r"-o orbit.mp4": r"\g<0> --frames 2",
    r"-o lego.ply": r"\g<0> --resolution 24",
    r"resized\(800, 800\)": "resized(8, 8)",
    r"w=640, h=480": "w=8, h=6",
}
NOT_RUN = re.compile(r"^(pip|make|torchrun|python) |waves train|\btrain\(")
"""Installing, benchmarks, several machines, and training Hidden Waves, which has its own tests."""


def picture(path, shape=(64, 96)):
    y, x = np.indices(shape)
    pixels = np.stack([127 + 100 * np.sin(y / 9 + k) * np.cos(x / 13) for k in range(3)], -1)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def photos(path):
    for folder in ("train", "val"):
        (path / folder).mkdir(parents=True)
        picture(path / folder / f"{folder}.png", (32, 32))


def waves(*shape):
    return np.sin(np.indices(shape) / 5).sum(0).astype(np.float32)


def disc(side=16):
    return np.float32(np.hypot(*np.indices((side, side)) - side // 2) < side / 4)


def netcdf(path, shape, names):
    places = {"lat": np.linspace(-88, 88, shape[1]), "lon": np.linspace(0, 350, shape[2])}
    variables = {name: (("time", "lat", "lon"), 280 + waves(*shape)) for name in names}
    xarray.Dataset(variables, places).to_netcdf(path)


def dicom(path):
    path.mkdir()
    for z, pixels in enumerate(np.int16(300 * waves(4, 16, 16))):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        file.set_pixel_data(pixels, "MONOCHROME2", 16)
        file.ImagePositionPatient, file.ImageOrientationPatient = [0, 0, z], [1, 0, 0, 0, 1, 0]
        file.PixelSpacing = [1, 1]
        file.save_as(path / f"{z}.dcm", enforce_file_format=True)


def table(path, header, rows=300):
    points = np.random.default_rng(0).random((rows, 3))
    columns = np.c_[points[:, :2], 50 * np.sin(points[:, :2])][:, : header.count(",") + 1]
    np.savetxt(path, columns, delimiter=",", header=header, comments="")


def sinogram():
    return 0.1 * undula.operators.Radon(np.arange(0, 180, 6))(disc())


def projections(path):
    counts = np.exp(-sinogram()).T[:, None]
    with h5py.File(path, "w") as file:
        file["exchange/data"], file["exchange/data_white"] = counts, np.ones_like(counts[:1])
        file["exchange/theta"] = np.arange(0, 180, 6.0)


def statue(path):
    """It is long and thin, so that its grid is small."""
    mesh = trimesh.creation.box((1, 0.03, 0.03))
    mesh.visual.vertex_colors = [200, 80, 40]
    mesh.export(path)


def scene(path):
    """A red ball, which looks the same from every side."""
    (path / "views").mkdir(parents=True)
    for split, turns in {"train": np.arange(8), "test": [0.5]}.items():
        frames = []
        for n, turn in enumerate(np.multiply(turns, np.pi / 4)):
            name = f"views/{split}_{n}.png"
            Image.fromarray(np.uint8(disc()[..., None] * [200, 30, 30, 255])).save(path / name)
            pose = look_at(np.r_[np.cos(turn), np.sin(turn), n % 2 / 2], np.zeros(3), np.eye(3)[2])
            frames.append({"file_path": name, "transform_matrix": pose.tolist()})
        document = {"camera_angle_x": 0.8, "frames": frames}
        (path / f"transforms_{split}.json").write_text(json.dumps(document))


def fitted(source):
    return lambda path: undula.fit(made(source, path.parent), output=path)


INPUTS = {
    **dict.fromkeys(("photo.png", "photo.jpg"), picture),
    **dict.fromkeys(("shaken.png", "small.png", "noisy.tif"), lambda p: picture(p, (16, 16))),
    **dict.fromkeys(("statue.obj", "scan.ply"), statue),
    **dict.fromkeys(("dicom_folder", "ct_head_ge"), dicom),
    **dict.fromkeys(("scene_folder", "lego"), scene),
    **dict.fromkeys(("flow.nc", "climate.nc"), lambda p: netcdf(p, (3, 24, 32), "TU")),
    "TREFHT.nc": lambda p: netcdf(p, (110, 60, 26), ["TREFHT"]),
    "photos": photos,
    "measured.png": lambda p: Image.fromarray(np.indices((64, 96))[1] % 20 > 3).save(p),
    "kernel.png": lambda p: Image.fromarray(np.full((3, 3), 255, np.uint8)).save(p),
    "depth.tif": lambda p: tifffile.imwrite(p, np.where(disc(32), np.nan, waves(32, 32))),
    "note.wav": lambda p: soundfile.write(p, waves(800) / 2, 8000),
    "head.nii.gz": lambda p: nibabel.save(nibabel.Nifti1Image(waves(12, 12, 8), np.eye(4)), p),
    "flow.npy": lambda p: np.save(p, waves(24, 32)),
    "volume.npy": lambda p: np.save(p, waves(24, 32, 8)),
    "sinogram.npy": lambda p: np.save(p, sinogram()),
    "kspace.npy": lambda p: np.save(p, np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(disc())))),
    "scan.h5": projections,
    "wells.csv": lambda p: table(p, "x,y,level"),
    "flights.csv": lambda p: table(p, "longitude,latitude,anomaly,height"),
    "places.csv": lambda p: table(p, "longitude,latitude", 3),
    "probes.csv": lambda p: table(p, "y,x", 3),
    "points.csv": lambda p: table(p, "x,y,z", 3),
    "photo.und": fitted("photo.png"),
    "flow.und": fitted("flow.npy"),
    "climate.und": fitted("climate.nc"),
}


def made(name, folder):
    if not (folder / name).exists():
        INPUTS[name](folder / name)
    return folder / name


@cache
def examples(page):
    """Each Python block and shell command, with its language and whether it is run."""
    found = []
    for token in MarkdownIt().enable("table").parse(page.read_text("utf-8")):
        language, *marks = token.info.split() or [""]
        if token.type == "fence" and language == "python":
            found.append((language, token.content, marks))
        elif token.type == "fence" and language == "sh":
            lines = token.content.replace("\\\n", " ").splitlines()
            found += [(language, line, marks) for line in lines if line]
        elif page.name == "README.md" and re.fullmatch(r"`undula [^`]*`", token.content):
            found.append(("sh", token.content.strip("`"), []))  # A table's cell.
    return [(kind, text, not (marks or NOT_RUN.search(text))) for kind, text, marks in found]


each_page = pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs")


@pytest.fixture
def _apart(tmp_path, monkeypatch):
    """Examples change nothing outside their folder, and open no browser."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", lambda url: True)
    monkeypatch.setattr(registry, "_FORMATS", dict(registry._FORMATS))
    monkeypatch.setattr(models, "_registered", {})


@each_page
@pytest.mark.usefixtures("_apart")
def test_examples_run(page, inputs, capsys):
    names = {"undula": undula, "np": np, "torch": torch}
    for language, text, _ in filter(lambda example: example[2], examples(page)):
        for pattern, smaller in SMALLER.items():
            text = re.sub(pattern, smaller, text)
        read = re.sub(r"#.*|-o \S+", "", text)
        for name in INPUTS.keys() & re.findall(r"[\w.]+", read):
            if not Path(name).exists():
                source = made(name, inputs)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, name)
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
            continue
        program, *arguments = shlex.split(text, comments=True)
        assert (program, cli.main(arguments)) == ("undula", 0), text + capsys.readouterr().err
        assert "-o" not in arguments or Path(arguments[arguments.index("-o") + 1]).exists()


@each_page
def test_examples_are_well_formed_as_written(page, monkeypatch, capsys):
    actions = [f"waves.{module}" for module in cli.ACTIONS.values()]
    for module in {*cli.COMMANDS, *actions} - {"waves"}:
        monkeypatch.setattr(f"undula.cli.{module}.run", lambda args: 0)
    for language, text, _ in examples(page):
        if language == "python":
            compile(text, page.name, "exec")
        elif "undula" in (words := shlex.split(text, comments=True)):
            assert cli.main(words[words.index("undula") + 1 :]) == 0, capsys.readouterr().err
        elif words[0] == "python":
            assert (ROOT / words[1]).is_file()
        else:
            assert words[0] in ("pip", "make")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_says_what_it_is(page):
    """So that no example goes untested by accident."""
    blocks = [t for t in MarkdownIt().parse(page.read_text("utf-8")) if t.type == "fence"]
    known = {"sh", "sh long", "python", "python long", "text", "toml"}
    assert {block.info for block in blocks} <= known
