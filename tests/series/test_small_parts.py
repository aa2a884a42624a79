"""What one mean error would erase: small channels, quiet passages, faint strokes, short bursts."""

import nibabel
import numpy as np
import pytest
import soundfile
import tifffile
from PIL import Image

from undula.signals import from_array

RATE = 8000
TIME = np.arange(RATE) / RATE


def snr(truth, found, axis=None):
    truth = truth.astype(float)
    return 10 * np.log10(truth.var(axis) / (np.square(truth - found).mean(axis) + 1e-300))


def psnr(truth, found, axis=None):
    truth = truth.astype(float)
    return 10 * np.log10(np.ptp(truth, axis) ** 2 / np.square(truth - found).mean(axis))


def tone(hertz):
    return np.sin(2 * np.pi * hertz * TIME)


@pytest.fixture
def bands(texture):
    def make(scales, shape=(96, 96), blur=2):
        planes = [scale * texture(shape, blur, seed) for seed, scale in enumerate(scales)]
        return np.stack(planes, -1).astype(np.float32)

    return make


@pytest.fixture
def heard(saved, tmp_path):
    def fit(wave):
        soundfile.write(tmp_path / "a.wav", samples := np.rint(32767 * wave).astype("i2"), RATE)
        field = saved(tmp_path / "a.wav")
        assert field.report["reached"]
        return samples, field.render().ravel(), len(field.data)

    return fit


def test_a_goal_holds_for_each_channel_at_its_own_scale(bands, saved):
    array = bands([1000, 1, 0.001])
    assert psnr(array, saved(array, psnr=40).render(), (0, 1)).min() >= 40


@pytest.mark.parametrize("budget", [{"size": "4kB"}, {"params": 3000, "epochs": 200}])
def test_channels_share_a_budget(bands, saved, budget):
    array = bands([1000, 1, 0.001])
    found = snr(array, saved(array, **budget).render(), (0, 1))
    assert found.min() > max(found.max() - 4, 8)


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("options", [{}, {"psnr": 40}])
def test_each_of_many_bands_meets_the_goal(bands, saved, axis, options):
    array = np.moveaxis(bands([1000, 100, 10, 1, 0.1, 0.01]), 2, axis)
    rendered, others = saved(array, **options).render(), tuple({0, 1, 2} - {axis})
    assert psnr(array, rendered, others).min() >= 40
    assert options or snr(array, rendered, others).min() >= 30


def test_each_column_of_a_table_meets_the_goal(bands, saved):
    table = bands([1000, 1, 0.001], (2000,), 20)
    assert snr(table, saved(table).render(), 0).min() >= 30


@pytest.mark.parametrize(
    ("scales", "offsets"),
    [([1, 30], 0), ([1] * 5, [0, 0, 300, 0, 0]), (np.geomspace(1, 1e-8, 9), 0)],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_columns_of_unlike_size_are_channels(bands, scales, offsets, axis):
    table = np.moveaxis(bands(scales, (500,)) + offsets, 1, axis)
    assert from_array(table).description.channel_axis == axis


def test_a_stack_of_variables_has_channels_though_most_are_alike(bands):
    flow = np.moveaxis(bands([0.01, 30, 30, 30, 500]) + np.array([1, 0, 0, 0, 1e5]), 2, 0)
    assert from_array(flow).description.channel_axis == 0


@pytest.mark.parametrize("name", ["slab", "noise", "ramp", "decay", "masked", "ball", "wall"])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_thin_volume_has_no_channels(texture, name, axis):
    slab, depth = texture((40, 40, 8)), np.arange(8)
    radius = np.sqrt(np.square(np.mgrid[-1:1:40j, -1:1:40j, -1:1:8j]).sum(0))
    volume = {
        "slab": slab,
        "noise": texture(slab.shape, 0),
        "ramp": slab + 0.1 * depth,
        "decay": slab * 0.6**depth,
        "masked": slab * (depth > 1),
        "ball": (radius < 0.95) * (500 + 300 * slab) + 5 * texture(slab.shape, 0),
        "wall": (slab - 0.5) * np.sin(np.pi * depth / 7),
    }[name]
    assert from_array(np.moveaxis(volume, 2, axis)).description.channel_axis is None


@pytest.mark.parametrize("quiet", [0.01, 0.002])
def test_a_quiet_passage_is_kept(heard, quiet):
    chord = sum(tone(hertz) for hertz in (220, 277, 330, 440, 660)) / 6
    samples, rendered, _ = heard(chord * np.where(TIME < 0.5, 1, quiet))
    assert snr(samples.reshape(2, -1), rendered.reshape(2, -1), 1).min() > 20


def test_a_burst_in_silence_is_kept(heard):
    samples, rendered, size = heard(0.5 * tone(3000) * np.exp(-(((TIME - 0.4) / 0.005) ** 2)))
    assert snr(samples, rendered) >= 30
    assert size < 1000


def test_a_high_tone_takes_a_small_file(heard):
    samples, rendered, size = heard(0.5 * tone(3011))
    assert psnr(samples, rendered) >= 40
    assert size < 1000


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_dim_stroke_is_kept(saved, tmp_path, noise):
    y, x = np.mgrid[:128, :128]
    stroke, grain = abs(y - 70 - 20 * np.cos(x / 11)) < 1.5, np.random.default_rng(0).normal
    pixels = np.where(y < 8, 60 + x, 120 + stroke * (3 + x // 32) + grain(0, noise, y.shape))
    Image.fromarray(pixels.round().astype(np.uint8)).save(tmp_path / "a.png")
    rendered = saved(tmp_path / "a.png").render()
    assert (
        rendered[stroke].mean() - rendered[~stroke & (y > 8)].mean() > (0.7 if noise else 0.9) * 4.5
    )


def test_a_small_change_over_time_is_kept(texture, saved, tmp_path):
    z, y, x = np.mgrid[:24, :24, :24] - 11.5
    head = (600 + 400 * texture(x.shape)) * (x**2 + y**2 + z**2 < 11**2)
    spot, active = (x - 3) ** 2 + y**2 + z**2 < 16, np.arange(8) % 4 > 1
    frames = (head[..., None] * (1 + 0.01 * spot[..., None] * active)).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(frames, np.eye(4)), tmp_path / "a.nii.gz")
    truth, found = (
        each[spot][:, active].mean() - each[spot][:, ~active].mean()
        for each in (frames, saved(tmp_path / "a.nii.gz").render())
    )
    assert found == pytest.approx(truth, rel=0.1)


def test_a_wave_packet_is_kept(saved):
    y, x = np.mgrid[:128, :128] - 50
    packet = (np.exp(-(x**2 + y**2) / 30) * np.cos(2 * x + y)).astype(np.float32)
    rendered = saved(packet).render()
    assert snr(packet, rendered) >= 30
    assert rendered.max() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("shape", [(8, 8, 3), (64, 64)])
def test_noise_meets_the_goal_in_no_more_than_its_samples(saved, shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    field = saved(noise)
    assert np.square(field.render() - noise.astype(float)).mean() <= 255**2 / 1e4
    assert len(field.data) < noise.size + 450


@pytest.mark.parametrize("flat_sun", [True, False])
def test_a_scene_survives_beside_the_sun(bands, saved, tmp_path, flat_sun):
    scene, radius = bands([1, 1, 1]) ** 2, np.hypot(*np.ogrid[-30:66, -70:26])
    scene += 1e4 * (radius < 4 if flat_sun else np.exp(-(radius**2) / 8))[..., None]
    tifffile.imwrite(tmp_path / "a.tif", scene, photometric="rgb")
    rendered = saved(tmp_path / "a.tif").render()
    assert rendered.min() >= 0
    assert psnr(*((each / (1 + each)) ** (1 / 2.2) for each in (scene, rendered))) > 33


def test_the_default_lets_no_error_gather_at_an_end(saved):
    wave = np.sin(np.arange(5000) / 20)
    assert abs(saved(wave).render() - wave).max() < 0.081
