import math

import numpy as np
import pytest
import torch
from torch import nn

from inr_cli.nn import FourierActivation, HermiteActivation, LRNNLayer, TropicalActivation

ACTIVATIONS = [
    HermiteActivation,
    FourierActivation,
    TropicalActivation,
    lambda: TropicalActivation(rational=True),
]


def gains(module, z, weights):
    """E[f²] and E[f′²], by quadrature."""
    z, weights = torch.tensor(z, requires_grad=True), torch.tensor(weights / weights.sum())
    value = module.double()(z)
    (slope,) = torch.autograd.grad(value.sum(), z)
    return (weights @ value**2).item(), (weights @ slope**2).item()


@pytest.mark.parametrize("degree", [1, 2, 3, 8])
def test_hermite_gains_are_equal_for_gaussian_input(degree):
    forward, backward = gains(HermiteActivation(degree), *np.polynomial.hermite_e.hermegauss(40))
    wanted = sum(1 / math.factorial(k) for k in range(degree)) / math.e
    assert (forward, backward) == pytest.approx((wanted, wanted), rel=1e-5)


@pytest.mark.parametrize("degree", [1, 3, 6])
def test_fourier_gains_are_one_for_uniform_input(degree):
    z = np.linspace(-np.pi, np.pi, 500, endpoint=False)
    assert gains(FourierActivation(degree), z, np.ones(500)) == pytest.approx((1, 1), rel=1e-5)


@pytest.mark.parametrize(("degree", "rational"), [(3, False), (16, False), (6, True)])
def test_tropical_gains_tend_to_one(degree, rational):
    z = np.linspace(-8, 8, 20_000)
    found = gains(TropicalActivation(degree, rational), z, np.exp(-z * z / 2))
    forward = 1 + 4 / (degree * math.sqrt(2 * math.pi)) + 2 / degree**2  # E[2(z₊ + 1/p)²]
    assert found == pytest.approx((forward, 1), rel=1e-3)


@pytest.mark.parametrize("make", ACTIVATIONS)
def test_twelve_layers_are_finite_and_every_parameter_gets_a_gradient(make):
    torch.manual_seed(0)
    model = nn.Sequential(*(part for _ in range(12) for part in (nn.Linear(64, 64), make())))
    out = model(torch.randn(4, 50, 64))
    out.square().mean().backward()
    assert out.shape == (4, 50, 64) and out.isfinite().all()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


@pytest.mark.parametrize(
    ("module", "function", "tolerance"),
    [
        (HermiteActivation(10), nn.GELU(), 0.01),
        (FourierActivation(6), nn.GELU(), 0.01),
        (FourierActivation(6), nn.SiLU(inplace=True), 0.01),
        (TropicalActivation(12), nn.Softplus(), 0.03),
        (TropicalActivation(12, rational=True), nn.GELU(), 0.03),
        (TropicalActivation(12, rational=True), torch.tanh, 0.03),
    ],
)
def test_a_start_from_a_given_activation(module, function, tolerance):
    z = torch.linspace(-3, 3, 101)
    assert (module.match(function)(z) - function(z.clone())).abs().max() < tolerance


@pytest.mark.parametrize("options", [{}, {"wave": "spder", "shared": True}, {"units": 3}])
def test_the_lrnn_layer_and_its_twin_share_a_checkpoint(options):
    fused, plain = LRNNLayer(3, 7, **options), LRNNLayer(3, 7, fused=False, **options)
    plain.load_state_dict(fused.state_dict())
    x = torch.randn(2, 11, 3)
    for layer in (fused, plain):
        (layer(x) * torch.arange(7)).sum().backward()
    assert torch.allclose(fused(x), plain(x), atol=1e-4)
    for a, b in zip(fused.parameters(), plain.parameters(), strict=True):
        assert torch.allclose(a.grad, b.grad, atol=1e-3 * b.grad.abs().max().item())


def test_modules_work_with_torchs_own_tools():
    model = nn.Sequential(LRNNLayer(2, 6), nn.Linear(6, 6), HermiteActivation())
    x = torch.randn(2)
    wanted = torch.autograd.functional.jacobian(model, x)
    assert torch.allclose(torch.func.jacrev(model)(x), wanted, atol=1e-4)
    with torch.autocast("cpu"):
        assert torch.allclose(model(x).float(), model.float()(x).float(), atol=0.1)
    with torch.inference_mode():
        assert model(torch.randn(0, 2)).shape == (0, 6)
