"""Each module against its formula, written out with NumPy in float64."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from torch.overrides import TorchFunctionMode

from undula.fields.reference import evaluate
from undula.fitting.modules.recipes import VARIANTS
from undula.kernels.network import ARC, Network
from undula.nn import FFN, FKAN, INCODE, SIREN, WIRE, FourierKANLayer

X = np.random.default_rng(0).uniform(-1, 1, (7, 2))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def run(model, *inputs):
    return model.double()(*map(torch.tensor, inputs or [X])).detach().numpy()


def numbers(tensor):
    return tensor.detach().double().numpy()


def affine(layer, x):
    weight, bias = numbers(layer.weight), numbers(layer.bias)
    if weight.ndim == 3:
        weight, bias = weight @ [1, 1j], bias @ [1, 1j]
    return x @ weight.T + bias


def equation_3(layer, x):
    a, b = numbers(layer.a), numbers(layer.b)
    y = np.zeros((len(x), len(a)))
    for n, j, i, k in itertools.product(range(len(x)), *map(range, a.shape)):
        y[n, j] += a[j, i, k] * np.sin((k + 1) * x[n, i]) + b[j, i, k] * np.cos((k + 1) * x[n, i])
    return y if layer.bias is None else y + numbers(layer.bias)


@pytest.mark.parametrize(
    ("model", "count"),
    [(FKAN, 436_355), (SIREN, 528_387), (WIRE, 528_643), (INCODE, 436_775), (FFN, 466_179)],
)
def test_the_defaults_have_the_published_counts(model, count):
    assert sum(parameter.numel() for parameter in model(2, 3).parameters()) == count


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 9), st.booleans())
def test_the_fourier_layer_is_equation_3(inputs, outputs, harmonics, bias):
    layer = FourierKANLayer(inputs, outputs, harmonics, bias).double()
    if bias:
        torch.nn.init.normal_(layer.bias)
    x = torch.randn(5, inputs, dtype=torch.float64)
    expected = equation_3(layer, x.numpy())
    assert_allclose(numbers(layer(x)), expected, atol=1e-12)
    terms = sum(layer.term(i, layer.basis(x[:, i])) for i in range(inputs))
    assert_allclose(numbers(terms), expected, atol=1e-12)


def test_no_tensor_of_the_fourier_layer_has_both_the_outputs_and_the_batch_of_harmonics():
    sizes = []

    class Record(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            sizes.append(result.numel() if torch.is_tensor(result) else 0)
            return result

    layer, x = FourierKANLayer(2, 128, 270), torch.rand(500, 2)
    with Record():
        layer(x)
    assert max(sizes) == 500 * 2 * 2 * 270


@pytest.mark.parametrize("complex_output", [False, True])
@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("gated", lambda h: (h + np.tanh(30 * h)) * expit(h)),
        ("tanh", lambda h: np.tanh(30 * h)),
        ("sine", lambda h: np.sin(30 * h)),
    ],
)
def test_fkan(name, activation, complex_output):
    sizes = {"harmonics": 3, "latent": 4, "hidden": (5, 6)}
    model = FKAN(2, 3, **sizes, activation=name, complex_output=complex_output)
    z = equation_3(model.fourier, X)
    z = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5)
    for layer in model.hidden:
        z = activation(affine(layer, z))
    assert_allclose(run(model), affine(model.output, z), atol=1e-12)
    assert np.iscomplexobj(run(model)) == complex_output


def test_fkan_sine_is_the_network_of_the_kernel():
    sizes = {"harmonics": 3, "latent": 4, "hidden": (5, 6), "frequency": 1, "fundamental": ARC}
    model = FKAN(2, 3, **sizes, **VARIANTS["sine"][1])
    network, fourier = Network((3, 3), (4, 5, 6), 3), model.fourier
    torch.nn.init.normal_(fourier.bias)
    weights = np.zeros(network.size)
    first, second, *later = network.matrices(weights)
    for axis, matrix in enumerate((first, second)):
        matrix[0:6:2], matrix[1:6:2] = numbers(fourier.b[:, axis]).T, numbers(fourier.a[:, axis]).T
    second[-1] = numbers(fourier.bias)
    for matrix, layer in zip(later, [*model.hidden, model.output], strict=True):
        matrix[:-1], matrix[-1] = numbers(layer.weight).T, numbers(layer.bias)
    assert sum(parameter.numel() for parameter in model.parameters()) == network.size
    assert_allclose(run(model), evaluate(network, weights, ARC * X.T), atol=1e-12)


def test_siren():
    model = SIREN(2, 3, width=8, hidden_layers=1, first_frequency=80)
    first, second = model.layers
    z = np.sin(30 * affine(second, np.sin(80 * affine(first, X))))
    assert_allclose(run(model), affine(model.output, z), atol=1e-12)
    assert 0.3 < first.weight.abs().max() <= 1 / 2
    assert 0.02 < second.weight.abs().max() <= (6 / 8) ** 0.5 / 30


def test_real_wire():
    model, z = WIRE(2, 3, width=8, hidden_layers=2, frequency=5, scale=2), X
    for layer in model.layers:
        z = np.cos(5 * affine(layer.carrier, z)) * np.exp(-((2 * affine(layer.envelope, z)) ** 2))
    assert_allclose(run(model), affine(model.output, z), atol=1e-12)


def test_complex_wire():
    model = WIRE(2, 3, width=8, hidden_layers=2, frequency=5, scale=2, complex_weights=True)
    z = X
    for layer in model.layers:
        z = affine(layer.linear, z)
        z = np.exp(5j * z - np.abs(2 * z) ** 2)
    real, negated = np.split(numbers(model.output.weight), 2, 1)
    expected = (z @ (real - 1j * negated).T).real + numbers(model.output.bias)
    assert_allclose(run(model), expected, atol=1e-12)


def test_incode():
    model, z = INCODE(2, 3, width=8, hidden_layers=2, harmoniser=False), X
    a, b, c, d = modulation = np.array([0.3, -0.2, 0.5, -0.1])
    for layer in model.layers:
        z = np.exp(a) * np.sin(30 * np.exp(b) * affine(layer, z) + c) + d
    assert_allclose(run(model, X, modulation), affine(model.output, z), atol=1e-11)
    penalty = INCODE.penalty(torch.tensor(modulation))
    assert penalty.item() == pytest.approx(0.0196 * 0.2 + 0.0269 * 0.1)


@pytest.mark.parametrize("shape", [(40,), (12, 20), (6, 7, 9), (2, 6, 7, 9)])
def test_incode_remembers_what_its_harmoniser_read(shape):
    model, x = INCODE(len(shape), 2, width=8), torch.rand(5, len(shape))
    outputs = model(x, model.harmonise(torch.rand(*shape, 2)))
    outputs.sum().backward()
    assert all(parameter.grad.any() for parameter in model.harmoniser.head.parameters())
    assert next(model.harmoniser.stem.parameters()).grad.any()
    bare = INCODE(len(shape), 2, width=8, harmoniser=False)
    bare.load_state_dict(model.state_dict(), strict=False)
    assert torch.equal(bare(x), outputs)


@pytest.mark.parametrize("encoding", ["positional", "gaussian"])
def test_ffn(encoding):
    model = FFN(2, 3, width=8, hidden_layers=1, encoding=encoding)
    if encoding == "positional":
        angles = np.stack([2**k * np.pi * x for x in X.T for k in range(4)], 1)
        z = np.hstack([X, np.sin(angles), np.cos(angles)])
        assert z.shape[1] == 18
    else:
        b = numbers(model.state_dict()["encoding.frequencies"])
        z = np.hstack([np.sin(2 * np.pi * X @ b.T), np.cos(2 * np.pi * X @ b.T)])
        assert b.shape == (256, 2)
        assert b.std() == pytest.approx(10, rel=0.1)
    for layer in model.layers:
        z = np.maximum(affine(layer, z), 0)
    assert_allclose(run(model), affine(model.output, z), atol=1e-12)
