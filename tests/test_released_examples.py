"""The examples in the docs of 0.1.0, word for word, on small inputs with the names that they use.

Left out are the shell examples that install, benchmark, need torchrun or train for minutes.
"""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import soundfile
import torch
import trimesh
from PIL import Image

import undula
from undula import waves
from undula.cli import main


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    y, x = np.mgrid[:208, :400]
    pixels = np.stack([127 + 100 * np.sin(y / 40 + k) * np.cos(x / 60) for k in range(3)], -1)
    picture = Image.fromarray(pixels.astype(np.uint8))
    picture.save(folder / "photo.png")
    picture.crop((0, 0, 48, 32)).save(folder / "photo.jpg")
    Image.fromarray(x % 50 > 3).save(folder / "measured.png")
    (folder / "photos").mkdir()
    for number in range(3):
        picture.crop((64 * number, 0, 64 * number + 64, 64)).save(folder / f"photos/{number}.png")
    trimesh.creation.box((1, 0.03, 0.03)).export(folder / "statue.obj")
    volume = np.sin(np.indices((12, 12, 8)) / 5).sum(0).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), folder / "head.nii.gz")
    np.save(folder / "flow.npy", volume)
    soundfile.write(folder / "note.wav", 0.5 * np.sin(np.arange(800) / 3), 8000)
    return folder


@pytest.fixture(autouse=True)
def _among_the_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


def run(example, **names):
    """Returns the example's variables."""
    names |= {"undula": undula, "torch": torch}
    exec(example, names)
    return names


def commands(example):
    for line in example.strip().splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 0, line


def size_of(picture):
    with Image.open(picture) as opened:
        return opened.size


README_COMMANDS = """
undula fit photo.png                           # photo.und, at 40 dB; or --size 50kB, --max-error 2
undula render photo.und -o large.png --scale 4
undula fit statue.obj                          # also .nii.gz, .tif, .wav, .npy and more
undula render statue.und -o statue.ply --resolution 1024
undula waves encode photo.png -o latent.und
"""
README = """
import undula

field = undula.fit("photo.png", psnr=42)
field.render(scale=2)  # a NumPy array
field([[120.5, 300.25]])  # a differentiable torch.nn.Module
"""


def test_readme():
    commands(README_COMMANDS)
    assert size_of("large.png") == (1600, 832)
    assert trimesh.load("statue.ply").is_watertight
    assert run(README)["field"].report["psnr"] >= 42


FIT = """
field = undula.fit("photo.png", psnr=46)  # a path, a NumPy array or a tensor
field.report["psnr"], field.parameter_count
field.save("photo.und")
"""
LOAD = """
field = undula.load("photo.und")
field.render()  # a NumPy array in the source's dtype, units and layout
field.render(scale=8, region=[(100, 200), (300, 400)])
"""
DIFFERENTIATE = """
points = torch.tensor([[120.5, 300.25]], requires_grad=True)
red = field(points)[:, 0]
(slope,) = torch.autograd.grad(red.sum(), points)  # grey levels a pixel
"""
RENDER_COMMANDS = """
undula render photo.und -o back.png
undula render photo.und -o large.png --scale 4
undula render photo.und -o thumb.png --resolution 256       # along the longest side
undula render photo.und -o detail.png --region 100:200,300:400 --shape 800x800
"""


def test_fitting_and_using_a_field():
    assert run(FIT)["field"].report["psnr"] >= 46
    assert run(DIFFERENTIATE, **run(LOAD))["slope"].abs().sum() > 0
    commands(RENDER_COMMANDS)
    sizes = [size_of(f"{name}.png") for name in ("back", "thumb", "detail")]
    assert sizes == [(400, 208), (256, 133), (800, 800)]


FIT_COMMANDS = """
undula fit photo.png                      # photo.und, at 40 dB
undula fit photo.png --psnr 46
undula fit photo.png --size 50kB
undula fit photos/ -o fields/
"""
SMALL_FILE_COMMANDS = """
undula fit photo.png                      # as small as it can make 40 dB
undula fit photo.png --size 50kB          # as good as it can make 50,000 bytes
undula fit flow.npy --max-error 0.01      # no sample is off by more
undula fit photo.png --full-precision     # float32 weights, sooner
"""


@pytest.mark.parametrize("line", [*filter(None, (FIT_COMMANDS + SMALL_FILE_COMMANDS).splitlines())])
def test_each_way_to_fit(line):
    commands(line)
    fields = [undula.open(path) for path in Path().rglob("*.und")]
    assert fields
    assert all((field.report["psnr"] or np.inf) >= 40 for field in fields)  # None is exact.


SCAN_COMMANDS = """
undula fit head.nii.gz
undula render head.und -o fine.nii.gz --scale 5
"""
SOUND_COMMANDS = """
undula fit note.wav                           # 8 kHz
undula render note.und -o note.flac --scale 6 # 48 kHz, just as long
"""
MASK_COMMANDS = """
undula fit photo.png --mask measured.png
undula score photo.png photo.und --mask measured.png
"""


def test_other_signals():
    commands(SCAN_COMMANDS + SOUND_COMMANDS.lstrip() + MASK_COMMANDS.lstrip())
    assert nibabel.load("fine.nii.gz").shape == (60, 60, 40)
    assert soundfile.info("note.flac").samplerate == 48_000
    assert undula.open("photo.und").report["filled"] > 0


POINTS = """
field = undula.fit_points(points, values)  # (n, axes), and (n,) or (n, channels)
field(new_points)  # in the same units
"""


def test_scattered_points():
    points = np.random.default_rng(0).random((400, 2))
    field = run(POINTS, points=points, values=points.sum(1), new_points=points[:5])["field"]
    assert field([[0.5, 0.25]]).item() == pytest.approx(0.75, abs=0.03)


SHAPE_COMMANDS = """
undula fit statue.obj                                    # statue.und, at IoU 0.999
undula render statue.und -o smooth.ply --resolution 1024 # a closed mesh
undula render statue.und -o statue.png                   # a shaded view; it needs no display
undula render statue.und -o statue.npy                   # the occupancy grid
undula score statue.obj statue.und                       # IoU and Chamfer distance
"""
SHAPE = """
field = undula.fit("statue.obj")  # or a trimesh mesh or scene, or a boolean 3-D array
occupancy = field(points)  # (..., 3) in the mesh's units -> (..., 1)
vertices, faces = field.mesh(resolution=256)

points.requires_grad_()  # near the surface, the gradient points straight inward
(slope,) = torch.autograd.grad(field(points).sum(), points)
normals = -torch.nn.functional.normalize(slope, dim=-1)
"""


def test_shapes():
    commands(SHAPE_COMMANDS)
    assert trimesh.load("smooth.ply").volume == pytest.approx(0.03**2, rel=0.05)
    assert np.load("statue.npy").dtype == bool
    found = run(SHAPE, points=torch.tensor([[0.1, 0.015, 0.0]]))
    assert found["normals"][0].tolist() == pytest.approx([0, 1, 0], abs=0.1)


MODELS = """
import torch
from undula.nn import FKAN, INCODE, FourierKANLayer

points = torch.rand(4096, 2) * 2 - 1  # coordinates in [-1, 1]
FKAN(2, 3)(points)  # (4096, 3)
FKAN(2, 1, complex_output=True)(points)  # complex64 (4096, 1)
FourierKANLayer(2, 64, harmonics=32)(points)  # equation 3 alone

model, image = INCODE(2, 3), torch.rand(64, 64, 3)
modulation = model.harmonise(image)  # (a, b, c, d); the model remembers it
loss = model(points, modulation).square().mean() + model.penalty(modulation)
"""


def test_models():
    found = run(MODELS)
    assert found["modulation"].shape == (4,)
    assert found["loss"].isfinite()


WAVES = """
import torch
from undula.waves import HiddenWaves

model = HiddenWaves.from_pretrained()  # or a folder, or a bundled model's name: "small-1"
images = torch.rand(4, 3, 250, 300)  # RGB in [0, 1], of any size
latent = model.encode(images)  # (4, 16, 19, 2, 16): batch, rows, columns, M, C
again = model.decode(latent, (250, 300))  # without a size, whole patches: 256x304
model.save_pretrained("copy")  # config.json and model.safetensors
"""
LATENT_IMAGE = """
from pathlib import Path
from undula import signals
from undula.waves.latent import LatentImage

image = LatentImage.encode(signals.read(Path("photo.jpg")), model, refine_steps=20)
image.save("photo.und")
samples = LatentImage.load("photo.und").decode()  # (height, width, channels), in the source's dtype
"""


def test_hidden_waves():
    found = run(LATENT_IMAGE, **run(WAVES))
    assert found["latent"].shape == (4, 16, 19, 1, 32)
    assert found["again"].shape == (4, 3, 250, 300)
    assert found["samples"].shape == (32, 48, 3)
    assert waves.HiddenWaves.from_pretrained("copy").fingerprint() == found["image"].model_hash


WAVES_COMMANDS = """
undula waves encode photo.jpg            # photo.und: one number for every 8 pixels
undula render photo.und -o back.png
undula waves eval photos/                # PSNR and SSIM beside DCT and wavelets
undula waves inspect -o report           # report/index.html
"""


def test_hidden_waves_commands():
    commands(WAVES_COMMANDS)
    assert size_of("back.png") == (48, 32)
    assert Path("report/index.html").is_file()


TRAIN = """
from dataclasses import replace
from pathlib import Path
from undula.waves import PRESETS, train

model, training = PRESETS["small"]
result = train([Path("photos")], Path("my-model"), replace(model, paths=4), training)
"""


def test_training_hidden_waves(monkeypatch):
    model, training = waves.PRESETS["small"]
    short = replace(training, steps=2, batch_size=2, validations=1)
    monkeypatch.setitem(waves.PRESETS, "small", (model, short))
    assert run(TRAIN)["result"].steps == 2
    assert waves.HiddenWaves.from_pretrained("my-model").config.paths == 4
