"""The kernel against its PyTorch twin."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from undula.fields import reference
from undula.kernels import fused
from undula.kernels.network import Job, Network, Points, Rounding, TrainingSet
from undula.kernels.workspace import Workspace
from undula.nn.soap import gram_schmidt

from .twin import Batch, train

GO = np.zeros(1, np.uint8)


def make_job(network, split, steps=1, rate=0.01, seed=0, lanes=32):
    rng, axes = np.random.default_rng(seed), len(network.harmonics)
    rows, batch_rows = (23, 7) if split else (1, 1)

    def uniform(*shape):
        return rng.uniform(-1, 1, shape).astype(np.float32)

    points = Points(2.7 * uniform(split, rows), 2.7 * uniform(axes - split, 150))
    targets = uniform(rows, 150, network.components + 1)
    targets[..., -1] += 1
    batches = rng.integers(rows, size=(5, batch_rows)), rng.integers(150, size=(5, lanes))
    training_set = TrainingSet(points, targets, *(b.astype(np.int32) for b in batches))
    gains = 1 + uniform(axes, max(network.harmonics)) / 2
    layer_rates = rng.uniform(0.5, 2, len(network.shapes))
    return Job(
        network, uniform(network.size) / 2, training_set, gains, np.full(steps, rate), layer_rates
    )


def copy(job):
    rounding = job.rounding and job.rounding._replace(step_sizes=job.rounding.step_sizes.copy())
    return job._replace(weights=job.weights.copy(), rounding=rounding)


def with_rounding(job, noisy_steps, rate_weight=0.05):
    step, layers = np.arange(len(job.rates)), np.ones(len(job.layer_rates))
    units = np.random.default_rng(1).uniform(0.5, 2, job.network.size).astype(np.float32)
    units[-job.network.components :] = 0
    schedule = (
        np.full(len(step), float(rate_weight)),
        0.01 * (step < noisy_steps),
        0.2 * (step >= noisy_steps),
    )
    return job._replace(rounding=Rounding(0.05 * layers, layers, units, *schedule))


@st.composite
def jobs(draw):
    harmonics = draw(st.lists(st.integers(0, 9), min_size=1, max_size=4))
    widths = draw(st.lists(st.integers(1, 37), min_size=1, max_size=4))
    network = Network(tuple(harmonics), tuple(widths), draw(st.integers(1, 5)))
    split, lanes = draw(st.integers(0, len(harmonics) - 1)), draw(st.sampled_from([16, 48, 128]))
    return make_job(network, split, lanes=lanes)


@given(jobs())
def test_values_agree(job):
    rows, lanes = points = job.training_set.points
    pairs = np.vstack([rows.repeat(lanes.shape[1], 1), np.tile(lanes, rows.shape[1])])
    weights, angles = torch.tensor(job.weights).double(), torch.tensor(pairs).double()
    expected = reference.evaluate(job.network, weights, angles)
    values = fused.evaluate(job.network, job.weights, points)
    np.testing.assert_allclose(values.reshape(expected.shape), expected, atol=5e-5)


@given(jobs(), st.booleans())
def test_an_output_gradient_gives_the_weights_gradient(job, constant):
    network = (
        Network(job.network.harmonics, (), job.network.components) if constant else job.network
    )
    rows, lanes = points = job.training_set.points
    pairs = np.vstack([rows.repeat(lanes.shape[1], 1), np.tile(lanes, rows.shape[1])])
    weights, given = job.weights[: network.size], job.training_set.targets[..., :-1]
    twin = torch.tensor(weights).double().requires_grad_()
    values = reference.evaluate(network, twin, torch.tensor(pairs).double())
    values.backward(torch.tensor(given).double().flatten(0, 1))
    found = fused.gradient(network, weights, points, given)
    np.testing.assert_allclose(found, twin.grad, atol=2e-4 * (1 + float(twin.grad.abs().max())))
    with pytest.raises(ValueError, match="shape"):
        fused.gradient(network, weights, points, given[:, 1:])


@given(jobs())
def test_gradients_agree(job):
    points, _, rows, lanes = job.training_set
    space = Workspace(job.network, len(points.rows), rows.shape[1], lanes.shape[1])
    fused.train(copy(job), GO, space)
    batch = Batch([job])
    matrices = [matrix.requires_grad_() for matrix in batch.matrices]
    gradients = torch.autograd.grad(batch.loss(matrices), matrices)
    for layer, (expected,) in zip(space.layers[:-1], gradients, strict=True):
        address, height, columns, stride = layer["gradient"].tolist()
        memory = (ctypes.c_float * (height * stride)).from_address(address)
        gradient = np.frombuffer(memory, np.float32).reshape(height, stride)
        scale = 1 + np.abs(expected.numpy()).max(initial=0)
        np.testing.assert_allclose(gradient[:, :columns], expected, atol=2e-4 * scale)
        assert not gradient[:, columns:].any()


@pytest.mark.parametrize("steps", [1, 5, 30])
@pytest.mark.parametrize("split", [0, 1])
def test_optimiser_steps_agree(split, steps):
    start = make_job(Network((3, 2), (6, 7, 5), 4), split, steps, rate=0.002, lanes=128)
    ours, twin = copy(start), copy(start)
    assert fused.train(ours, GO) == train(twin) == steps
    moved = np.linalg.norm(twin.weights - start.weights)
    assert np.linalg.norm(ours.weights - twin.weights) < 0.02 * moved


@pytest.mark.parametrize(("steps", "noisy_steps"), [(1, 1), (12, 12), (12, 9)])
def test_rounding_agrees(steps, noisy_steps):
    plain = make_job(Network((3, 2), (6, 7, 5), 4), 1, steps, rate=0.002, lanes=128)
    start = with_rounding(plain, noisy_steps)
    ours, twin = copy(start), copy(start)
    fused.train(ours, GO), train(twin)
    np.testing.assert_allclose(ours.rounding.step_sizes, twin.rounding.step_sizes, rtol=0.01)
    assert (ours.rounding.step_sizes != start.rounding.step_sizes).any()
    moved = np.linalg.norm(twin.weights - start.weights)
    assert np.linalg.norm(ours.weights - twin.weights) < 0.05 * moved


def test_frozen_weights_lie_on_their_lattice_and_a_rate_weight_makes_them_small():
    plain, sizes = make_job(Network((3, 2), (6, 7, 5), 4), 1, 200, lanes=128), []
    for rate_weight in (0.01, 10):
        job = with_rounding(copy(plain), 150, rate_weight)
        job.rounding.radii[-1] = 0.51
        fused.train(job, GO)
        step_sizes = np.append(job.rounding.step_sizes, 1).repeat(job.network.groups)
        multiples = job.weights * job.rounding.units / step_sizes
        np.testing.assert_allclose(multiples, multiples.round(), atol=1e-3)
        sizes.append(np.abs(multiples).mean())
    assert sizes[1] < sizes[0] / 4


def test_gram_schmidt_gives_the_basis_that_qr_does():
    matrices = torch.randn(3, 9, 9, generator=torch.manual_seed(0))
    products = gram_schmidt(matrices).mT @ torch.linalg.qr(matrices).Q
    torch.testing.assert_close(products.abs(), torch.eye(9).expand(3, 9, 9), atol=1e-4, rtol=0)


def test_sines_stay_exact_far_from_zero():
    network, points = Network((0,), (1,), 1), Points.scattered(np.zeros((1, 1)))
    for angle in np.linspace(-500, 500, 401, dtype=np.float32):
        value = fused.evaluate(network, np.array([angle, 1, 0], np.float32), points)
        assert abs(value.item() - np.sin(float(angle))) < 1e-6


def test_the_stop_flag_ends_training():
    job = make_job(Network((2,), (4,), 1), 0, steps=100)
    before = job.weights.copy()
    assert fused.train(job, np.ones(1, np.uint8)) == 0
    np.testing.assert_array_equal(job.weights, before)


def test_a_processor_with_narrow_vectors_agrees_too_and_announces_compiling(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "steps_agree or values_agree", "-rP"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "Compiling the training kernel" in result.stdout
