"""The fast paths against plain autograd on the plain module."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from undula.fitting.modules.gradients import fused_gated, on_grid
from undula.nn import FKAN, INCODE, SIREN
from undula.nn.fkan import gated
from undula.runtime.threads import workers


def test_the_fused_activation_matches_its_twin():
    h = torch.cat([torch.linspace(-0.3, 0.3, 1001), torch.linspace(-200, 200, 1001)])
    single, double = h.clone().requires_grad_(), h.double().requires_grad_()
    fast, plain = fused_gated()(single.clone(), 30.0), gated(double, 30.0)
    (fast.sum() + plain.sum()).backward()
    assert_close(fast.double(), plain, atol=1e-6, rtol=1e-6)
    assert_close(single.grad.double(), double.grad, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: FKAN(2, 3, harmonics=40, latent=64, hidden=(64, 80)),
        lambda: SIREN(2, 3, width=64),
        lambda: INCODE(2, 3, width=64),
    ],
    ids=["fkan", "siren", "incode"],
)
def test_chunked_gradients_are_those_of_the_mean_squared_error(build):
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), build()
    plain, targets = copy.deepcopy(network), rng.random((32, 48, 3), np.float32)
    samples = rng.integers(32 * 48, size=2500)
    wanted = targets.reshape(-1, 3)[samples]
    with workers(2, 4) as pool:
        on_grid(network, targets, np.zeros(3)).backward(samples, wanted, pool)

    points = (np.stack(divmod(samples, 48), 1) + 0.5) / [16, 24] - 1
    shared = [plain.harmonise(torch.tensor(targets))] if isinstance(plain, INCODE) else []
    (plain(torch.tensor(points).float(), *shared) - torch.tensor(wanted)).square().mean().backward()
    for found, expected in zip(network.parameters(), plain.parameters(), strict=True):
        assert (found.grad - expected.grad).norm() <= 2e-3 * expected.grad.norm() + 1e-12
