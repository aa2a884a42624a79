import numpy as np
import pytest
import torch

from undula.errors import UndulaError
from undula.waves import HiddenWaves, analysis
from undula.waves.analysis import WaveEquations, wave_equations
from undula.waves.report import write_report


def random_latent(model):
    return model.encode(torch.rand(2, 3, 32, 48)).detach()


def test_h_x_times_the_inverse_of_h_y_is_lambda(bundled, random_model):
    for model in (bundled, random_model()):
        for quadrant in wave_equations(model).values():
            assert quadrant.invertible
            assert quadrant.diagonalisable
            product = quadrant.h_x @ np.linalg.inv(quadrant.h_y)
            np.testing.assert_allclose(product, np.diag(quadrant.speeds), atol=1e-8)


def test_real_speeds_are_alpha_over_beta(random_model):
    model = random_model(speeds="real")
    right, left, down, up = model.generator.diagonals.detach().double().numpy()
    ratios = {
        "down-right": right / down,
        "down-left": left / down,
        "up-right": right / up,
        "up-left": left / up,
    }
    for name, quadrant in wave_equations(model).items():
        np.testing.assert_allclose(np.sort(quadrant.speeds), np.sort(ratios[name]), atol=1e-10)


def test_all_one_speeds_are_one(random_model):
    for quadrant in wave_equations(random_model(speeds="ones")).values():
        assert np.array_equal(quadrant.speeds, np.ones(8))
        assert quadrant.eigenvector_condition == 1


def test_only_zero_mean_speeds_are_fixed_by_what_the_model_does(random_model):
    model = random_model().double()
    latent = random_latent(model)
    images, before = model.decode(latent), wave_equations(model)["down-right"]
    with torch.no_grad():
        model.generator.free += torch.randn(4, 8, 1)
    after = wave_equations(model)["down-right"]
    torch.testing.assert_close(model.decode(latent), images)
    np.testing.assert_allclose(after.zero_mean_speeds, before.zero_mean_speeds, atol=1e-9)
    assert np.abs(after.speeds - before.speeds).max() > 0.1


def test_singular_and_defective_matrices_are_recognised():
    singular = WaveEquations.of(np.eye(3), np.diag([1.0, 1.0, 0.0]))
    assert (singular.invertible, singular.diagonalisable) == (False, False)
    assert np.isnan(singular.speeds).all()
    jordan_block = WaveEquations.of(2 * np.eye(3) + np.eye(3, k=1), np.eye(3))
    assert (jordan_block.invertible, jordan_block.diagonalisable) == (True, False)


def test_increments_obey_the_equation_and_maps_do_as_steps_shrink(random_model):
    model = random_model(map_size=8, starts="centre")
    latent, errors = random_latent(model), []
    for _ in range(2):
        found = analysis.residuals(model, latent, wave_equations(model))
        assert found.keys() == analysis.QUADRANTS.keys()
        assert max(residual.increments.max() for residual in found.values()) < 1e-10
        errors.append(np.array([[np.median(r.paths), np.median(r.summed)] for r in found.values()]))
        with torch.no_grad():
            model.generator.free /= 100
    assert (errors[0] > 0.05).all()
    assert (errors[1] < errors[0] / 20).all()


def test_the_start_cells_are_no_part_of_the_residual(random_model):
    """They are all that a 2x2 map has, and would give any matrices a residual of zero."""
    model = random_model(map_size=2, paths=1)
    assert analysis.residuals(model, random_latent(model), wave_equations(model)) == {}


@pytest.mark.parametrize("name", ["sizes-1", "whole-1", "codec-1"])
def test_the_report_sets_other_matrices_beside_the_trained_ones(name, astronaut, tmp_path):
    model = HiddenWaves.from_pretrained(name)
    before = model.fingerprint()
    found = write_report(tmp_path, model, name, (astronaut[:256, 128:384],) * 2)["matrices"]
    assert list(found) == ["trained", "untrained", "shuffled"]
    assert found["trained"]["psnr"] > found["shuffled"]["psnr"] + 1
    assert found["untrained"] != found["trained"]
    assert model.fingerprint() == before


def test_scattered_paths_have_no_joint_residual(random_model):
    model = random_model(starts="corners")
    found = analysis.residuals(model, random_latent(model), wave_equations(model))
    assert [residual.summed for residual in found.values()] == [None] * 4


def test_paths_and_waves_add_up_to_the_map(random_model):
    model = random_model().double()
    latent, quadrant = random_latent(model), wave_equations(model)["up-left"]
    maps = model.feature_maps(latent).detach()
    torch.testing.assert_close(analysis.path_maps(model, latent).sum(0), maps)
    waves = analysis.wave_maps(model, latent, quadrant)
    np.testing.assert_allclose(quadrant.eigenvectors @ waves[1, :, 5, 10], maps[1, 1, 2, 1, 2])


def test_a_single_path_image_depends_on_that_path_alone(random_model):
    model = random_model()
    latent = random_latent(model)
    changed = latent.clone()
    changed[..., 2, :] += torch.randn(8)
    pairs = zip(*(analysis.path_images(model, each) for each in (latent, changed)), strict=True)
    assert [torch.equal(*pair) for pair in pairs] == [True, True, False, True]


def test_interpolation_runs_from_one_image_to_the_other(random_model):
    model = random_model()
    first, second = random_latent(model).split(1)
    expected = [model.decode(latent) for latent in (first, (first + second) / 2, second)]
    torch.testing.assert_close(analysis.interpolate(model, first, second, 3), torch.stack(expected))


def test_a_control_has_no_waves(random_model):
    with pytest.raises(UndulaError, match="repetition control"):
        wave_equations(random_model(generator="repetition"))


def test_the_report_says_when_the_equations_do_not_separate(random_model, astronaut, tmp_path):
    model = random_model()
    with torch.no_grad():
        model.generator.free[2] = 0
    quadrants = write_report(tmp_path, model, "broken", (astronaut, astronaut))["quadrants"]
    assert [quadrant["invertible"] for quadrant in quadrants.values()] == [True, True, False, False]
    assert "do not separate" in (tmp_path / "index.html").read_text(encoding="utf-8")
