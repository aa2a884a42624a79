"""With no truth at hand, `solve` beats classical methods that were tuned on it."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import restoration, transform

import undula
from undula import UndulaError
from undula.operators import Blur, Downsample, Fourier, Identity, Operator, Radon

ANGLES = np.arange(16) * 11.25


def solve(*arguments, **options):
    return undula.solve(*arguments, **{"threads": 1} | options)


@pytest.mark.parametrize("deviation", [0.03, 0.15])
def test_denoising_beats_tuned_total_variation(picture, noisy, error, deviation):
    field = solve(Identity(), given := noisy(picture, deviation))
    peers = (restoration.denoise_tv_chambolle(given, deviation * w) for w in (0.3, 0.5, 0.7, 1))
    assert error(field.render(), picture) < min(error(peer, picture) for peer in peers)
    assert field.report["solved"]["noise"] == pytest.approx(deviation, rel=0.2)


def test_tomography_beats_sart_and_the_file_is_ordinary(phantom, noisy, error, tmp_path):
    sinogram = noisy(transform.radon(phantom, ANGLES), 0.1)
    solve(Radon(ANGLES), sinogram, (48, 48), time=600).save(tmp_path / "slice.und")
    found, image, errors = undula.open(tmp_path / "slice.und").render(), None, []
    for _ in range(10):
        image = transform.iradon_sart(sinogram, ANGLES, image)
        errors.append(error(image, phantom))
    assert found.dtype == np.float32
    assert error(found, phantom) < 0.7 * min(errors)


def test_the_uneven_noise_of_counts_is_not_taken_for_detail(phantom, error):
    radon = Radon(np.arange(40) * 4.5)
    counts = np.random.default_rng(0).poisson(2000 * np.exp(-radon(phantom) / 2.5))
    sinogram = -2.5 * np.log(counts / 2000)
    found, *stated = (solve(radon, sinogram, noise=n).render() for n in (None, 0.2, 0.3))
    assert error(found, phantom) < 1.05 * min(error(each, phantom) for each in stated)


def test_an_object_wider_than_the_detector_leaves_no_bright_rim(error):
    angles, disc = np.arange(20) * 9, 1.0 * (np.hypot(*np.indices((48, 48)) - 24) < 21)
    found = solve(Radon(angles), Radon(angles)(disc)[8:40], noise=0.2).render()
    assert error(found[4:-4, 4:-4], 1) < 0.25


@pytest.mark.parametrize("edges", ["wrap", "cropped"])
def test_deblurring_beats_tuned_wiener_whatever_the_edges(picture, noisy, error, edges):
    kernel = np.triu(np.ones((5, 5))) / 15
    inside = np.s_[:, :] if edges == "wrap" else np.s_[6:-6, 6:-6]
    given = noisy(ndimage.convolve(picture, kernel, mode="wrap"), 0.01)
    peers = (restoration.wiener(given, kernel, w)[inside] for w in (0.001, 0.003, 0.01))
    found = solve(Blur(kernel), given[inside]).render()
    assert error(found, picture[inside]) < min(error(p, picture[inside]) for p in peers)


def test_upscaling_beats_cubic_splines(picture, error):
    small = transform.downscale_local_mean(picture, 2)
    peer = transform.rescale(small, 2, order=3)
    assert error(solve(Downsample(2), small).render(), picture) < 0.95 * error(peer, picture)


def test_upscaling_cuts_no_steps_into_a_ramp(noisy, error):
    ramp = np.indices((48, 48))[0] / 48
    assert error(solve(Downsample(2), noisy(Downsample(2)(ramp), 0.001)).render(), ramp) < 0.005


@pytest.mark.parametrize("known", [True, False])
def test_coils_undo_aliasing_with_or_without_their_maps(coils, noisy, error, known):
    image, maps, mask = coils
    kspace = noisy(Fourier(mask, maps)(image), 0.01)
    found = solve(Fourier(mask, maps if known else None), kspace).render()
    filled = np.linalg.norm(np.fft.ifft2(kspace * mask, norm="ortho"), axis=0)
    assert found.dtype == np.complex64
    assert error(abs(found), abs(image)) < 0.4 * error(np.fft.fftshift(filled), abs(image))


def test_any_function_serves_even_a_float64_matrix(picture, noisy, error):
    truth = picture[16:40, 16:40]
    matrix = torch.tensor(np.random.default_rng(1).normal(0, 1 / 24, (300, truth.size)))
    given = noisy(matrix.numpy() @ truth.ravel(), 0.005)
    with torch.no_grad():
        field = solve(lambda x: matrix @ x.flatten(), torch.tensor(given), truth.shape)
    assert error(field.render(), truth) < 0.3 * truth.std()


def test_an_operator_need_not_be_linear(picture, noisy, error):
    given = noisy(np.exp(-2 * picture), 0.03)
    found = solve(lambda x: torch.exp(-2 * x), given, picture.shape).render()
    assert error(found, picture) < 0.6 * error(-np.log(given.clip(0.02)) / 2, picture)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_nonlinear_operator_takes_any_units(picture, noisy, error, unit):
    given = noisy(np.exp(-2 * (truth := picture[:32, :32])), 0.03)
    plain, found = (
        solve(lambda x, unit=each: torch.exp(-2 * x / unit), given, truth.shape).render() / each
        for each in (1, unit)
    )
    assert error(found, truth) == pytest.approx(error(plain, truth), rel=0.05)


def test_a_subclass_of_operator_need_not_be_linear(picture, noisy, error):
    class Saturate(Operator):
        forward = staticmethod(torch.tanh)

    truth = np.dstack([picture[:24, :24], picture[-24:, -24:]])
    assert error(solve(Saturate(), noisy(np.tanh(truth), 0.01)).render(), truth) < 0.02


def test_an_operator_that_is_infinite_at_zero_needs_no_start(picture, noisy, error):
    given = noisy(np.log(truth := picture[:32, :32] + 0.2), 0.1)
    found = solve(torch.log, given, truth.shape).render()
    assert error(found, truth) < 0.7 * error(np.exp(given), truth)


def test_a_mask_of_one_axis_marks_columns(phantom, error):
    mask = (np.arange(48) % 3 > 0) | (abs(np.arange(48) - 24) < 5)
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(phantom), norm="ortho")) * mask
    np.testing.assert_allclose(Fourier(mask)(phantom), kspace, atol=1e-5)
    assert error(abs(solve(Fourier(mask), kspace, noise=0.01).render()), phantom) < 0.02


def test_a_start_leads_off_a_flat_point(picture, error):
    truth = picture[:24, :24] + 0.5
    with pytest.raises(UndulaError, match="give a start"):
        solve(torch.square, truth**2, truth.shape)
    found = solve(torch.square, truth**2, start=-np.ones(truth.shape)).render()
    assert error(found, -truth) < 0.01


def test_gaps_are_filled(picture, error):
    hidden = np.random.default_rng(0).random(picture.shape) < 0.5
    found = solve(Identity(), np.ma.masked_array(picture * ~hidden, hidden)).render()
    assert error(found[hidden], picture[hidden]) < 0.25 * picture.std()


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 300)])
def test_units_do_not_matter(picture, noisy, error, scale, offset):
    given = noisy(truth := picture[:40, :40], 0.05)
    plain = solve(Identity(), given).render()
    found = (solve(Identity(), given * scale + offset).render() - offset) / scale
    assert error(found, truth) == pytest.approx(error(plain, truth), rel=0.08)


@pytest.mark.parametrize(
    ("operator", "options"),
    [(Identity(), {"params": 800}), (Blur(np.ones((2, 2)), "constant"), {})],
)
def test_float64_keeps_detail_far_from_zero(picture, noisy, error, operator, options):
    truth = picture[:32, :32].astype(float)
    near, far = (
        solve(operator, noisy(operator(truth + level), 0.05), **options).render() - level
        for level in (0, 1e8)
    )
    assert error(far, truth) < 1.15 * error(near, truth)


@pytest.mark.parametrize(
    ("value", "kept", "options"),
    [(1e4, True, {}), (-9999, True, {"params": 1500}), (9.97e36, False, {})],
)
def test_an_extreme_value_does_not_set_the_weight(picture, noisy, error, value, kept, options):
    given, rest = noisy(truth := picture[:40, :40], 0.05), np.ones((40, 40), bool)
    plain = solve(Identity(), given).render()
    given[9, 9], rest[9, 9] = value, False
    found = solve(Identity(), given, **options).render()
    assert error(found[rest], truth[rest]) < 1.2 * error(plain, truth)
    assert found[9, 9] == pytest.approx(value if kept else truth[9, 9], abs=0.3)


def test_a_value_that_no_signal_could_give_is_passed_over(phantom, noisy, error):
    for operator in Radon(ANGLES), Blur(np.full((3, 3), 1 / 9)):
        plain = solve(operator, given := noisy(operator(phantom), 0.02), time=1e-9).render()
        given[20, 5] = 3000
        assert error(solve(operator, given, time=1e-9).render(), plain) < 0.05 * phantom.std()


def test_a_bright_speck_is_measured(phantom):
    (speck := np.pad(phantom, 40))[60, 70] = 1e4
    for operator in Radon(ANGLES), Blur(np.outer([1, 6, 1], [1, 6, 1])), Blur([[0, 1, 0]]):
        assert np.all(operator.setup(operator(speck), speck.shape).measured)


def test_each_channel_is_denoised_at_its_own_scale(picture, noisy, error):
    truth, sizes = np.stack([picture, picture.T], -1), np.array([1e4, 1e-2])
    found = solve(Identity(), noisy(truth, 0.1) * sizes).render() / sizes
    alone = error(solve(Identity(), noisy(picture, 0.1)).render(), picture)
    assert max(error(found[..., c], truth[..., c]) for c in (0, 1)) < 1.25 * alone


@pytest.mark.parametrize("shape", [(2000,), (1, 2000), (24, 5, 24)])
def test_any_number_of_axes(shape, noisy, error):
    truth = np.sin(np.indices(shape).sum(0) / 9)
    assert error(solve(Identity(), noisy(truth, 0.2)).render(), truth) < 0.08


@pytest.mark.parametrize("value", [0, 7.5])
@pytest.mark.parametrize("shape", [(1,), (3, 5)])
def test_a_constant_stays(shape, value):
    np.testing.assert_allclose(solve(Identity(), np.full(shape, value)).render(), value, atol=1e-4)


def test_more_stated_noise_is_smoother(picture, noisy):
    given = noisy(picture[:32, :32], 0.05)
    light, heavy = (solve(Identity(), given, noise=n).report["solved"] for n in (0.02, 0.1))
    assert light["residual"] < 0.02 < 0.04 < heavy["residual"]


def test_networks_train_together_within_their_budget(phantom, noisy, error, cli, tmp_path):
    field = solve(Radon(ANGLES), noisy(Radon(ANGLES)(phantom), 0.1), params=1500)
    field.save(tmp_path / "slice.und")
    assert field.kind == "tiled"
    assert field.parameter_count <= 1500
    assert error(undula.open(tmp_path / "slice.und").render(), phantom) < 0.3 * phantom.std()
    assert "solved through Radon" in cli("info", tmp_path / "slice.und").out


def test_training_through_a_users_operator_beats_fitting_the_solution(picture, noisy, error):
    def operator(samples):
        return torch.tanh(2 * (samples - samples.roll(1, 0) / 2))

    given = noisy(operator(torch.tensor(picture)).numpy(), 0.01)
    series, together = (solve(operator, given, picture.shape, params=n) for n in (None, 500))
    apart = undula.fit(series.render(), params=500, threads=1)
    misfits = [error(operator(f.samples()).numpy(force=True), given) for f in (together, apart)]
    assert misfits[0] < 0.98 * misfits[1]


def test_threads_change_nothing_and_time_cuts_the_path_short(picture, noisy):
    given = noisy(np.tile(picture, (3, 2)), 0.1)
    one, two = (solve(Identity(), given, threads=n, time=1e-9) for n in (1, 2))
    assert one.report["solved"]["steps"] == 1
    np.testing.assert_array_equal(one.render(), two.render())


def test_ctrl_c_gives_the_best_so_far(picture, noisy, error):
    def progress(status):
        if status.epochs == 14:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        solve(Identity(), noisy(picture, 0.1), progress=progress)
    assert caught.value.field.report["interrupted"]
    assert error(caught.value.field.render(), picture) < 0.09


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.sin, np.ones(9)), "shape is unknown"),
        ((torch.sin, np.ones(9), (8,)), r"gives shape \(8,\)"),
        ((torch.sin, np.ones(9), (0,)), "above 0"),
        ((torch.sin, np.ones(9), (1 << 14, 1 << 14)), "over the limit"),
        ((torch.sin, np.ones(9, complex), (9,)), "complex"),
        ((torch.Tensor.detach, np.ones(9), (9,)), "no gradient"),
        ((Identity(), np.full(9, np.nan)), "Nothing was measured"),
        ((Identity(), np.full(9, np.inf)), "infinite"),
        ((Identity(), np.full(9, 1e50)), "units nearer to 1"),
        ((Radon(ANGLES), np.ones((16, 20))), "detectors, angles"),
        ((Radon(np.deg2rad(ANGLES)), np.ones((20, 16))), "give degrees"),
        ((Fourier(np.eye(8)), np.ones((2, 8, 8), complex)), "give the maps"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(UndulaError, match=message):
        solve(*arguments)
