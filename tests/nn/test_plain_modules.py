"""Every model works with the rest of PyTorch."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from undula.nn import FFN, FKAN, INCODE, SIREN, WIRE, FourierKANLayer

SMALL = {"width": 6, "hidden_layers": 1}
SMALL_FKAN = partial(FKAN, harmonics=3, latent=5, hidden=(6,))
BUILDERS = {
    "layer": partial(FourierKANLayer, harmonics=3),
    "fkan": SMALL_FKAN,
    "complex fkan": partial(SMALL_FKAN, complex_output=True),
    "siren": partial(SIREN, **SMALL),
    "wire": partial(WIRE, **SMALL, scale=2),
    "complex wire": partial(WIRE, **SMALL, frequency=3, scale=2, complex_weights=True),
    "incode": partial(INCODE, **SMALL),
    "ffn": partial(FFN, **SMALL),
    "gaussian ffn": partial(FFN, **SMALL, encoding="gaussian", frequencies=4),
}


@pytest.fixture(params=BUILDERS)
def build(request):
    torch.manual_seed(0)
    return BUILDERS[request.param]


def test_a_state_dict_holds_the_whole_function(build):
    first, second, x = build(3, 2), build(3, 2), torch.rand(4, 5, 3)
    assert not torch.equal(first(x), second(x))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(x), second(x))
    assert first(x).shape == (4, 5, 2)


def test_it_moves_between_dtypes_and_devices(build):
    model, x = build(1, 4), torch.rand(5, 1)
    single, double = model(x), model.to(torch.float64)(x.double())
    assert double.real.dtype == torch.float64
    assert_close(single.to(double.dtype), double, atol=1e-4, rtol=0)
    assert model.to("meta")(x.double().to("meta")).shape == (5, 4)


def test_second_derivatives_match_differences_and_torch_func(build):
    model, x = build(2, 1).double(), torch.rand(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(model, x, atol=1e-4)

    def value(point):
        return model(point).real.sum()

    hessians = torch.func.vmap(torch.func.jacrev(torch.func.grad(value)))(x)
    assert_close(hessians[0], torch.autograd.functional.hessian(value, x[0]))


def test_it_compiles_as_one_graph(build):
    model, x = build(2, 3), torch.rand(5, 2)
    torch.compiler.reset()
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
