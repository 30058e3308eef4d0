"""One suite for every back end. A test module imports it and supplies the fixture `target`.

A kernel's error against float64 may be a small multiple of its float32 twin's, and no more.
"""

import pytest
import torch

from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.network import Network, linear_network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels import reference
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.reference import WAVES
from inr_cli.solvers import marquardt
from inr_cli.solvers.settings import Scales

SAMPLES = (1, 33, 300)


def draw(*shape, scale=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return scale * torch.randn(shape, generator=generator)


def value_and_gradients(function, inputs, kind):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves, *kind)
    return [out, *torch.autograd.grad(out, leaves, draw(*out.shape, seed=9).to(out))]


def check(target, name, inputs, *kind):
    kernels, device = target
    fused = value_and_gradients(getattr(kernels, name), [t.to(device) for t in inputs], kind)
    twin = value_and_gradients(getattr(reference, name), inputs, kind)
    truth = value_and_gradients(getattr(reference, name), [t.double() for t in inputs], kind)
    assert not kernels.failures
    assert type(fused[0].grad_fn).__name__ in ("_FusedBackward", "_AffineBackward"), "the twin ran"
    for got, plain, exact in zip(fused, twin, truth, strict=True):
        allowed = 4 * (plain - exact).abs().max() + 1e-6 * exact.abs().max()
        assert got.shape == exact.shape
        assert (got.cpu() - exact).abs().max() <= allowed


def spread(parameter, per_sample, samples):
    return parameter.expand(*parameter.shape[:-1], samples if per_sample else 1)


@pytest.mark.parametrize("kind", WAVES)
@pytest.mark.parametrize("scale", [1e-3, 3, 3000])
@pytest.mark.parametrize("samples", SAMPLES)
def test_wave(target, kind, scale, samples):
    check(target, "wave", [draw(2, 3, samples, scale=scale)], kind)


@pytest.mark.parametrize("kind", WAVES)
def test_wave_and_its_slope_at_zero(target, kind):
    kernels, device = target
    u = torch.zeros(1, 1, 5, device=device, requires_grad=True)
    value = kernels.wave(u, kind)
    assert value.abs().max() == 0
    slope = torch.autograd.grad(value.sum(), u)[0].cpu()
    assert torch.allclose(slope, torch.tensor(float(kind == "sine")), atol=1e-6)


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize(
    ("kind", "factors", "samples", "scale"),
    [*((kind, 3, 33, 500) for kind in WAVES), ("arctan", 1, 1, 1), ("spder", 16, 300, 3)],
)
def test_product(target, kind, per_sample, factors, samples, scale):
    v = spread(draw(2, 3, factors, 1, scale=0.3), per_sample, samples)
    check(target, "product", [draw(2, 3, factors, samples, scale=scale), v], kind)


def test_product_with_a_factor_of_zero(target):
    u, v = draw(1, 2, 3, 7), draw(1, 2, 3, 1)
    u[:, :, 1, :4], v[:, :, 1] = torch.pi / 2, -1
    check(target, "product", [u, v], "sine")


@pytest.mark.parametrize(
    ("kind", "inputs", "width", "samples"),
    [*((kind, 2, 3, 1) for kind in WAVES), ("sine", 19, 37, 150)],
)
def test_product_layer(target, kind, inputs, width, samples):
    tensors = [draw(2, inputs, samples), draw(2, inputs + 1, 3 * width), draw(2, width, 3, 1)]
    check(target, "product_layer", tensors, kind)


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize(("degree", "samples", "scale"), [(1, 1, 1), (3, 33, 30), (6, 300, 1)])
def test_hermite(target, per_sample, degree, samples, scale):
    a = spread(draw(2, degree + 1, 1), per_sample, samples)
    check(target, "hermite", [draw(2, 5, samples, scale=scale), a])


@pytest.mark.parametrize("kind", WAVES)
def test_second_derivatives_are_right_too(target, kind):
    kernels, device = target

    def curvature(function, u, v):
        u = u.requires_grad_()
        (slope,) = torch.autograd.grad(function(u, v, kind).sum(), u, create_graph=True)
        return torch.autograd.grad(slope.sum(), u)[0]

    u, v = draw(1, 2, 3, 9), draw(1, 2, 3, 1)
    got = curvature(kernels.product, u.to(device, copy=True), v.to(device)).cpu().double()
    wanted = curvature(reference.product, u.double(), v.double())
    assert torch.allclose(got, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "inputs", "samples", "point_sets"),
    [
        ({"width": 6, "factors": (2, 1), "layer_norm": False}, 2, 40, 1),  # in sample space
        ({"width": 3, "factors": 3, "wave": "arctan", "depth": 1}, 3, 55, 2),  # in parameter space
        ({"width": 3, "wave": "spder"}, 2, 20, 1),
        ({"width": 17, "name": "siren", "depth": 1}, 1, 9, 2),
        ({"width": 4, "name": "hermite"}, 2, 31, 1),
        (None, 2, 5, 1),
    ],
    ids=str,
)
def test_a_chain_and_its_step(target, model, inputs, samples, point_sets):
    kernels, device = target
    network = linear_network(inputs)
    if model:
        network = Network(ModelSettings(readout_scale=1, **model), inputs, 1)
    theta = initialize(network, Draws(0, torch.arange(2)), torch.tensor([[3.0]]))
    x = draw(point_sets, inputs, samples).tanh()
    y = network(theta + draw(*theta.shape, scale=0.02), x, REFERENCE)
    tensors = theta, torch.tensor([0.01, 2]), x, y, draw(2, 1, samples).abs()

    def problem(theta, damping, *rows):
        rest = Scales(first=2, activation=0.3), marquardt.StepRule(solves=2), samples - 2
        return network, theta, damping, marquardt.TileSamples(*rows), *rest

    assert marquardt.is_fused(network, theta.to(device), kernels), kernels.failures
    there = problem(*(tensor.to(device) for tensor in tensors))
    fused, losses = kernels.ops.marquardt_step(*marquardt.fused_arguments(*there))
    exact, wanted = marquardt.plain_step(*problem(*(t.double() for t in tensors)), REFERENCE)
    assert (fused.cpu() - exact).abs().max() < 2e-3 * (exact - theta).abs().max()
    assert (losses.cpu() - wanted).abs().max() < 1e-3 * wanted.max()
    grad = network.gradient(*(t.to(device) for t in (theta, x, y)), kernels).cpu()
    wanted = network.gradient(theta.double(), x.double(), y.double(), REFERENCE)
    assert (grad - wanted).abs().max() < 1e-4 * wanted.abs().max() and not kernels.failures
    values = kernels.ops.evaluate_chain(network.chain, theta.to(device), x.to(device))
    assert (values.cpu() - network(theta.double(), x.double(), REFERENCE)).abs().max() < 2e-5


@pytest.mark.parametrize("shape", [(1, 1), (7, 9), (2, 1, 5), (3, 4, 3)])
def test_variation(target, shape):
    (kernels, device), grid = target, draw(*shape)
    options = (1.5 if len(shape) == 3 else 1.0, 0.5, 0.5)
    assert kernels.usable("variation", None, grid.to(device)), kernels.failures
    error = kernels.variation(grid.to(device), *options).cpu() - reference.variation(
        grid.double(), *options
    )
    assert error.abs().max() < 1e-3
