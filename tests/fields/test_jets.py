import pytest
import torch

from inr_cli.fields.activation import Activation
from inr_cli.fields.derivatives import Linearization, taylor_forward
from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.jets import closure
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE

SECOND, FOURTH = [(0, 0), (0, 2), (1,), (2, 2)], [(0, 0, 1, 2), (1, 1, 1, 1)]
MODELS = {
    "lrnn": {"layer_norm": False},
    "lrnn-normalized": {},
    "lrnn-affine": {"affine": True, "factors": 3, "wave": "arctan"},
    "lrnn-shared": {"units": 2, "shared": True, "factors": 1},
    "siren": {},
    "spder": {"wave": "arctan"},
    "hermite": {"degree": 4},
    "hermite-linear": {"degree": 1},
    "fourier": {},
    "wire": {},
    "gauss": {},
    "hosc": {},
    "kan": {},
}


@pytest.fixture(params=MODELS)
def case(request):
    model = ModelSettings(name=request.param.split("-")[0], width=4, **MODELS[request.param])
    network, random = Network(model, 3, 2), torch.Generator().manual_seed(0)
    theta = initialize(network, Draws(0, torch.arange(1)), torch.full((1, 1), 3.0)).double()
    theta += 0.1 * torch.randn(theta.shape, generator=random)
    return network, theta, torch.rand(1, 3, 5, generator=random).double() * 2 - 1


def by_autograd(network, theta, x, stream):
    """[outputs, samples], from the ordinary forward pass."""
    x = x.clone().requires_grad_()
    rows = list(network(theta, x, REFERENCE)[0])
    for axis in stream:
        rows = [torch.autograd.grad(row.sum(), x, create_graph=True)[0][0, axis] for row in rows]
    return torch.stack(rows)


def test_a_second_derivative_brings_its_first_ones():
    assert closure([(0, 2)]) == [(), (0,), (2,), (0, 2)]


@pytest.mark.parametrize("wanted", [SECOND, FOURTH], ids=["second", "fourth"])
def test_carried_derivatives_equal_autograd(case, wanted):
    network, theta, x = case
    assert network.smooth
    jet = taylor_forward(network, network.unpack(theta), x, wanted)
    for stream in closure(wanted):
        expected = by_autograd(network, theta, x, stream)
        torch.testing.assert_close(jet.streams[stream][0], expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("wanted", [SECOND, [(0, 0, 0)]], ids=["second", "third"])
def test_jacobian_rows_equal_autograd(case, wanted):
    network, theta, x = case
    streams, random = closure(wanted), torch.Generator().manual_seed(1)
    seeds = torch.randn(len(streams), 2, 5, generator=random).double()
    rows = theta.new_empty(5, network.size)
    Linearization(network, theta, x, wanted).rows(seeds, rows)

    theta.requires_grad_()
    outputs = torch.stack([by_autograd(network, theta, x, stream) for stream in streams])
    totals = (seeds * outputs).sum((0, 1))
    expected = torch.cat([torch.autograd.grad(t, theta, retain_graph=True)[0] for t in totals])
    torch.testing.assert_close(rows, expected, rtol=1e-9, atol=1e-10)


def test_an_activation_without_formulas_gets_its_derivatives_by_autograd():
    class Square(Activation):
        def __call__(self, z, p, kernels):
            return p["a"] * z * z

    z, a = torch.tensor([1.0, -2.0]), torch.tensor(3.0)
    terms = Square().derivatives(z, {"a": a}, 4)
    assert torch.stack(terms).tolist() == [[3, 12], [6, -12], [6, 6], [0, 0], [0, 0]]
    slope = Square().derivatives(z, {"a": a.requires_grad_()}, 1)[1]
    assert torch.autograd.grad(slope.sum(), a)[0] == -2
