"""Each model against its formula, written out in NumPy for one sample at a time."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermeval
from scipy.interpolate import BSpline

from inr_cli.fields.budget import largest, smallest
from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.models import MODELS
from inr_cli.fields.models.lrnn import Product
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE, backend
from inr_cli.runs.resolve import resolve

WAVES = {
    "sine": np.sin,
    "tanh": np.tanh,
    "relu": lambda u: u.clip(0),
    "spder": lambda u: np.sin(u) * np.sqrt(np.abs(u)),
    "arctan": lambda u: np.sin(u) * np.arctan(u),
}


def lrnn(z, p, m):
    z = z.reshape(m.width, m.factors, 1)
    g = (p["v"] * WAVES[m.aperiodic or m.wave](p.get("a", 1) * z + p.get("b", 0))).sum(2)
    h = np.prod(1 + g / math.sqrt(m.factors), 1)
    if m.layer_norm and m.depth > 1:
        h = (h - h.mean()) / np.sqrt(h.var() + 1e-5) * p.get("gain", 1) + p.get("bias", 0)
    return h


def factorials(degree):
    return np.array([math.factorial(k) for k in range(degree + 1)])


def fourier(z, p, m):
    terms = np.cos(np.outer(z, p["frequency"]) - p["phase"])
    return p["a"][0] + terms @ (p["a"] / factorials(m.degree))[1:]


def tropical(z, p, m):
    value = (p["a"] + np.outer(z, p.get("a_slope", np.arange(m.degree + 1)))).max(1)
    if m.rational:
        value -= (p["b"] + np.outer(z, p["b_slope"])).max(1)
    return math.sqrt(2) / m.degree * value


FORMULAS = {
    "lrnn": lrnn,
    "siren": lambda z, p, m: np.sin(z),
    "spder": lambda z, p, m: WAVES[m.wave](z),
    "hermite": lambda z, p, m: hermeval(z, p["a"] / factorials(m.degree)),
    "fourier": fourier,
    "tropical": tropical,
    "wire": lambda z, p, m: np.cos(z) * np.exp(-((m.spread * z) ** 2)),
    "finer": lambda z, p, m: np.sin(30 * (np.abs(z / 30) + 1) * z / 30),
    "hosc": lambda z, p, m: np.tanh(m.beta * np.sin(z)),
    "gauss": lambda z, p, m: np.exp(-((m.spread * z) ** 2)),
}
CASES = [{"name": name} for name in FORMULAS] + [
    {"wave": "spder", "factors": 3, "affine": True},
    {"wave": "arctan", "units": 3},
    {"shared": True, "affine": True},
    {"shared": True, "units": 2, "layer_norm": False},
    {"depth": 1, "factors": 4},
    {"aperiodic": "tanh"},
    {"aperiodic": "relu", "affine": True},
    {"name": "spder", "wave": "spder"},
    {"name": "spder", "wave": "arctan"},
    {"name": "tropical", "rational": True},
]


def random_bank(**settings):
    torch.manual_seed(0)
    network = Network(ModelSettings(**{"width": 4, "depth": 3} | settings), 2, 2)
    theta = 0.7 * torch.randn(2, network.size, dtype=torch.float64)
    weights = {name: w[1].numpy() for name, w in network.unpack(theta).items()}
    return network, theta, weights, torch.rand(1, 2, 5, dtype=torch.float64) * 2 - 1


def linear(weight, h):
    return h @ weight[:-1] + weight[-1]


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_model_is_its_formula(settings):
    network, theta, weights, x = random_bank(**settings)
    model, wanted = network.settings, []
    for h in x[0].T.numpy():
        for k in range(model.depth):
            p = {n.split(".")[1]: w[..., 0] for n, w in weights.items() if f"layer{k}." in n}
            sine_first = k == 0 and model.name in ("hermite", "fourier", "tropical")
            h = FORMULAS["siren" if sine_first else model.name](
                linear(weights[f"layer{k}"], h), p, model
            )
        wanted.append(linear(weights["out"], h))
    np.testing.assert_allclose(network(theta, x, REFERENCE)[1].T, wanted, rtol=1e-7, atol=1e-9)
    fused = network(theta.float(), x.float(), backend("numba"))
    np.testing.assert_allclose(fused[1].T, wanted, rtol=1e-3, atol=1e-3)


def test_complex_wire_is_its_formula():
    network, theta, weights, x = random_bank(name="wire", complex=True, depth=2)
    gabor = lambda z: np.exp(1j * z - np.abs(network.settings.spread * z) ** 2)  # noqa: E731
    h = gabor(linear(weights["layer0"], x[0].T.numpy()))
    h = gabor(linear(weights["layer1"][:, :4] + 1j * weights["layer1"][:, 4:], h))
    wanted = linear(weights["out"], np.hstack([h.real, h.imag]))
    np.testing.assert_allclose(network(theta, x, REFERENCE)[1].T, wanted, atol=1e-9)


def test_relu_is_its_formula():
    network, theta, weights, x = random_bank(name="relu", depth=1, octaves=3, resolution=4)
    points = x[0].T.numpy()
    angles = (points[:, :, None] * np.pi * np.array([0.5, 1, 2])).reshape(5, 6)
    h = linear(weights["layer0"], np.hstack([points, np.sin(angles), np.cos(angles)])).clip(0)
    np.testing.assert_allclose(network(theta, x, REFERENCE)[1].T, linear(weights["out"], h))


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_kan_is_its_formula(degree):
    network, theta, weights, x = random_bank(name="kan", depth=1, grid=4, degree=degree)
    knots = np.arange(-2 - degree, 3 + degree) / 2
    splines = [BSpline.basis_element(knots[i : i + degree + 2], False) for i in range(4 + degree)]

    def expand(z):
        edges = [z / (1 + np.exp(-z)), *(np.nan_to_num(spline(z)) for spline in splines)]
        return np.stack(edges, 2).reshape(len(z), -1)

    wanted = linear(weights["out"], expand(linear(weights["layer0"], expand(x[0].T.numpy()))))
    np.testing.assert_allclose(network(theta, x, REFERENCE)[1].T, wanted, atol=1e-9)


def test_a_hash_grid_level_that_fits_its_table_is_bilinear_interpolation():
    network, theta, weights, x = random_bank(name="hashgrid", depth=1, octaves=1, resolution=6)
    grid = torch.tensor(weights["encoding.table"]).view(1, 2, 7, 7)
    features = torch.nn.functional.grid_sample(grid, x.mT.flip(2)[None], align_corners=True)
    h = linear(weights["layer0"], features[0, :, 0].T.numpy()).clip(0)
    np.testing.assert_allclose(network(theta, x, REFERENCE)[1].T, linear(weights["out"], h))


@pytest.mark.parametrize(("name", "count"), [("lrnn", 197_267), ("siren", 198_401)])
def test_the_paper_presets_have_the_published_sizes(name, count):
    assert Network(resolve("image", "paper", {"model": name}).model, 2, 1).size == count


@pytest.mark.parametrize("factors", [1, 2, 16, 128])
def test_a_neurons_variance_is_bounded_whatever_its_factors(factors):
    torch.manual_seed(0)
    product = Product(ModelSettings(factors=factors, depth=1, amplitude=1))
    p = {name: v[..., None] for name, v in product.init(4, Draws(0, torch.arange(1))).items()}
    variance = product(math.pi * (2 * torch.rand(1, 4 * factors, 8000) - 1), p, REFERENCE).var()
    component = 0.5  # the variance of ±sin(z)
    assert variance == pytest.approx((1 + component / factors) ** factors - 1, rel=0.08)
    assert variance < 1.08 * (math.exp(component) - 1)


@given(
    name=st.sampled_from(sorted(MODELS)), budget=st.integers(1, 300_000), depth=st.integers(1, 4)
)
def test_a_budget_is_never_exceeded(name, budget, depth):
    model = ModelSettings(name=name, depth=depth)
    assert largest(model, 2, 1, budget).size <= max(budget, smallest(model, 2, 1).size)


@pytest.mark.parametrize("name", sorted(MODELS))
def test_twelve_layers_stay_finite_at_the_start(name):
    model = resolve("image", None, {"model": name, "single": True}).model
    network = Network(model.model_copy(update={"depth": 12, "width": 48}), 2, 1)
    theta = initialize(network, Draws(0, torch.arange(1)), torch.tensor([[100.0]])).requires_grad_()
    out = network(theta, torch.rand(1, 2, 2000) * 2 - 1, REFERENCE)
    assert out.abs().max() < 100
    assert torch.autograd.grad(out.square().mean(), theta)[0].isfinite().all()


def test_a_networks_start_depends_only_on_the_seed_and_its_index():
    network, omega = Network(ModelSettings(width=5), 2, 1), torch.tensor([[10.0]])
    every = initialize(network, Draws(3, torch.arange(9)), omega)
    assert torch.equal(initialize(network, Draws(3, torch.tensor([7, 2])), omega), every[[7, 2]])
    assert not torch.equal(initialize(network, Draws(4, torch.arange(9)), omega), every)
    values = Draws(0, torch.arange(300)).uniform(300)
    assert values.mean().abs() < 0.01 and values.var() == pytest.approx(1 / 3, rel=0.02)
    assert (values[1:] * values[:-1]).mean().abs() < 0.01
