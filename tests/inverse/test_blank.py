"""A blank field trains under any loss, and is an ordinary field."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import undula
from undula.operators import Radon


@pytest.mark.parametrize(("shape", "channels"), [((300,), 1), ((8, 40), 3), ((9, 1, 12, 7), 2)])
def test_samples_are_the_function_on_its_grid_with_the_same_gradient(shape, channels):
    field = undula.blank(shape, channels, params=15_000)
    assert 12_000 < field.parameter_count <= 15_000
    assert len(field.numpy().model.tiling) > 1
    points = torch.tensor(np.moveaxis(np.indices(shape), 0, -1), dtype=torch.float32)
    given = torch.randn(*shape, channels, generator=torch.Generator().manual_seed(0))
    found, expected = field.samples().reshape(given.shape), field(points)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)
    gradients = (torch.autograd.grad(each, field.weights, given)[0] for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_series_has_samples_too(picture):
    field = undula.fit(np.float32(picture))
    np.testing.assert_allclose(field.samples().detach(), field.render(), atol=1e-4)


def test_it_trains_through_an_operator_and_saves(phantom, error, cli, tmp_path):
    field, radon = undula.blank(phantom.shape, params=8000), Radon(np.arange(30) * 6)
    optimiser, sinogram = torch.optim.Adam(field.parameters(), 0.01), torch.tensor(radon(phantom))
    for _ in range(200):
        optimiser.zero_grad()
        (radon(field.samples()) - sinogram).square().mean().backward()
        optimiser.step()
    field.save(tmp_path / "slice.und")
    assert error(undula.open(tmp_path / "slice.und").render(), phantom) < 0.5 * phantom.std()
    assert cli("info", tmp_path / "slice.und").status == 0


def test_the_poisson_example_converges():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "poisson.py"))
    assert example["error"](example["solve"](steps=200)) < 0.03


def test_the_seed_alone_decides_it():
    first, again, other = (undula.blank((9, 9), params=500, seed=s).weights for s in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(((8, 0),), "shape is"), (((8, 8), 1.5), "channels is"), (((8, 8), 1, 5), "at least")],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(undula.UndulaError, match=message):
        undula.blank(*arguments)
