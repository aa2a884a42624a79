import numpy as np
import pytest
import torch
from scipy.linalg import helmert

from undula.waves import analysis
from undula.waves.nn.plane_waves import PlaneWaves, WavePooling
from undula.waves.nn.propagation import Matrices, propagate

SIZE, CHANNELS = 4, 64


@pytest.fixture
def waves():
    torch.manual_seed(0)
    waves = PlaneWaves(CHANNELS, SIZE).double().requires_grad_(False)
    waves.shifts.normal_(std=0.3)
    return waves


def test_they_are_the_papers_propagation_with_two_more_channels(waves):
    """One more channel fixes the deviation at 1, and another makes the mean 0."""
    amplitudes = 0.5 * torch.randn(CHANNELS, dtype=torch.float64)
    rest = (CHANNELS + 2 - amplitudes.square().sum()).sqrt()
    basis = torch.from_numpy(helmert(CHANNELS + 2))

    def in_full(diagonal):
        turns = (
            torch.stack([torch.stack([d.real, -d.imag]), torch.stack([d.imag, d.real])])
            for d in diagonal
        )
        return basis.T @ torch.block_diag(*turns, torch.zeros(1, 1)) @ basis

    origin = torch.cat([amplitudes, rest[None]]) @ basis
    matrices = Matrices(*map(in_full, waves.matrices()))
    z = propagate(origin[None, None], matrices, waves.starts, (SIZE, SIZE)) @ basis.T
    apart = torch.view_as_real(waves.apart(amplitudes[None, None])).flatten(3)
    torch.testing.assert_close(z[..., :CHANNELS], SIZE * apart, atol=1e-5, rtol=0)
    summed = apart.unflatten(3, (waves.groups, -1, 2)).sum(4).flatten(3)
    torch.testing.assert_close(waves(amplitudes[None, None]), summed)


def test_untrained_waves_add_up_to_any_map():
    pooling, features = WavePooling(5, CHANNELS, SIZE), torch.randn(3, SIZE**2, 5)
    maps = PlaneWaves(CHANNELS, SIZE)(pooling(features))
    torch.testing.assert_close(maps.flatten(1, 2), pooling.project(features))


def test_their_maps_obey_their_equations_exactly(random_model):
    model = random_model(generator="plane-waves", paths=1, channels=64, patch=32, map_size=4)
    latent, equations = model.encode(torch.rand(1, 3, 64, 32)), analysis.wave_equations(model)
    found = analysis.residuals(model, latent, equations)
    assert max(residual.paths.max() for residual in found.values()) < 1e-6
    quadrant = equations["up-left"]
    np.testing.assert_allclose(quadrant.h_x @ np.linalg.inv(quadrant.h_y), np.diag(quadrant.speeds))
