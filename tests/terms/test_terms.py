import pytest
import torch
from skimage.restoration import denoise_tv_chambolle

from inr_cli.errors import InputError
from inr_cli.fields import render
from inr_cli.fitting.fit import FitOptions, descent_learner, fit
from inr_cli.fitting.init import from_samples
from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.fitting.plan import plan
from inr_cli.fitting.settings import SampledSettings
from inr_cli.operators.base import OneChannel
from inr_cli.operators.sampling import Mask
from inr_cli.runs.resolve import resolve
from inr_cli.terms.isotropic import IsotropicVariation
from inr_cli.terms.linear import Linear
from inr_cli.terms.priors import NonNegative, TotalVariation
from inr_cli.terms.samples import GridSamples, PointSamples

ADAM = {"solver": {"name": "adam", "rate": 0.05}, "steps": 150, "tile": 8}


def centres(*shape):
    return [torch.arange(n).double() + 0.5 for n in shape]


def test_a_picture_with_the_total_variation_prior_loses_its_noise(cpu):
    clean = (torch.arange(24) >= 11).float().expand(1, 24, 24) * 0.6 + 0.2
    noisy = clean + 0.1 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    settings = resolve("image", None, ADAM)

    def error(*prior):
        terms = [GridSamples(noisy), *prior]
        field = fit(plan((24, 24), 1, False, settings), terms, FitOptions(settings, cpu)).field
        return (render.on_grid(field, centres(24, 24), cpu)[..., 0] - clean).square().mean()

    assert error(TotalVariation(0.15)) < 0.25 * min(error(), 0.1**2)


def test_scattered_samples_with_dense_levenberg_marquardt(cpu):
    def heights(p):
        return torch.stack([(3 * p[0]).sin() * p[1] + 5, (p[0] - p[1]).exp()])

    known, fresh = torch.rand(2, 2, 300, generator=torch.Generator().manual_seed(0)).double()
    settings = SampledSettings(single=True, params=200, steps=40, model={"name": "siren"})
    unit_square = plan((1, 1), 2, False, settings)
    field = fit(unit_square, [PointSamples(known, heights(known))], FitOptions(settings, cpu)).field
    assert (field(fresh.T).T - heights(fresh)).square().mean().sqrt() < 1e-4


@pytest.mark.parametrize("layout", [{"tile": 4}, {"single": True, "solver.batch": None}], ids=str)
def test_the_terms_gradient_is_that_of_their_sum(cpu, layout):
    torch.manual_seed(0)
    values, weights = torch.randn(2, 7, 10), torch.rand(7, 10)
    settings = resolve("image", None, {"solver": "adam", "model.width": 3}, layout)
    terms = [GridSamples(values, weights), NonNegative()]
    init = from_samples(plan((7, 10), 2, False, settings), terms[0], 0)
    banks = init.field.banks
    loss, grads = descent_learner(init, terms, FitOptions(settings, cpu)).objective.gradients(
        banks, 0
    )
    thetas = [bank.theta.requires_grad_() for bank in banks]
    grid = init.folded(banks)(torch.cartesian_prod(*centres(7, 10))).T.view(2, 7, 10)
    total = (weights * (grid - values).square()).sum() + grid.clamp(max=0).square().sum()
    assert loss.item() == pytest.approx(total.item() / values.numel(), rel=1e-4)
    for grad, wanted in zip(grads, torch.autograd.grad(total, thetas), strict=True):
        assert torch.allclose(grad, wanted, atol=1e-4 * wanted.abs().max())


def test_a_prior_rules_out_levenberg_marquardt_on_tiles(cpu):
    settings, samples = resolve("image", None), GridSamples(torch.rand(1, 32, 32))
    with pytest.raises(InputError, match="soap or adam"):
        fit(plan((32, 32), 1, False, settings), [samples, NonNegative()], FitOptions(settings, cpu))


@pytest.mark.parametrize("shape", [(40,), (40, 40), (5, 8, 40)])
def test_total_variation_is_an_edges_area_unless_edges_are_spared(shape):
    step = (torch.arange(40) >= 20).float().expand(1, *shape)

    def cost(edges):
        prior = TotalVariation(1, edges, curvature=0)
        return (prior.on_grid(step, None)[0] - prior.on_grid(0 * step, None)[0]).item()

    assert cost(edges=False) == pytest.approx(step.numel() / 40, rel=0.01)
    assert 0 < cost(edges=True) < cost(edges=False) / 8


class Matrix:
    def __init__(self, matrix):
        self.matrix = matrix

    def forward(self, grid, rows=slice(None)):
        return self.matrix[rows] @ grid

    def adjoint(self, data, rows=slice(None)):
        return self.matrix[rows].T @ data


@pytest.mark.parametrize("subsets", [1, 2, 4, 6, 10])
def test_a_round_of_subsets_averages_to_the_whole_linear_term(subsets):
    torch.manual_seed(0)
    matrix, data, x = torch.randn(60, 5).double(), torch.randn(60), torch.randn(5).double()
    term, residual = (
        Linear(OneChannel(Matrix(matrix)), data, rows_per_step=60 // subsets),
        matrix @ x - data,
    )
    losses, grads = zip(*(term.on_grid(x[None], step) for step in range(subsets)), strict=True)
    assert torch.allclose(sum(losses) / subsets, residual @ residual)
    assert torch.allclose(sum(grads)[0] / subsets, 2 * matrix.T @ residual)


class Fourier:
    """Each channel's 2-D spectrum, under a complex sensitivity."""

    def __init__(self, sensitivity):
        self.sensitivity = sensitivity

    def forward(self, grid, rows):
        return torch.fft.fft2(self.sensitivity * grid, norm="ortho")

    def adjoint(self, data, rows):
        return self.sensitivity.conj() * torch.fft.ifft2(data, norm="ortho")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("is_complex", [False, True])
def test_a_linear_term_with_channels_and_complex_values_agrees_with_autograd(channels, is_complex):
    torch.manual_seed(0)
    sensitivity, data = torch.randn(2, channels, 5, 6, dtype=torch.complex128)
    grid = torch.randn((1 + is_complex) * channels, 5, 6).double().requires_grad_()
    weights = torch.rand(5, 6).double()
    term = Linear(Fourier(sensitivity), data, weights.mul, complex=is_complex)
    x = grid[:channels] + 1j * grid[channels:] if is_complex else grid
    wanted = (weights * (torch.fft.fft2(sensitivity * x, norm="ortho") - data).abs() ** 2).sum()
    loss, grad = term.on_grid(grid.detach(), None)
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(grad, torch.autograd.grad(wanted, grid)[0])


def test_data_of_another_shape_than_the_operators_is_refused():
    term = Linear(Mask(torch.zeros(3, 4, dtype=torch.bool)), torch.ones(1, 4))
    with pytest.raises(ValueError, match=r"\(3, 4\) for data of \(1, 4\)"):
        term.on_grid(torch.ones(3, 4), None)


def test_a_weight_means_the_same_for_samples_and_for_a_linear_term():
    torch.manual_seed(0)
    (grid, values), missing = torch.randn(2, 2, 5, 6), torch.rand(5, 6) < 0.3
    mask = Mask(missing.expand(2, 5, 6))
    terms = GridSamples(values, (~missing).float()), Linear(mask, mask.forward(values))
    torch.testing.assert_close(*(term.on_grid(grid, None) for term in terms))


def test_isotropic_variation_on_pixels_agrees_with_scikit_image():
    torch.manual_seed(0)
    noisy = (torch.arange(16) > 6) + 0.2 * torch.randn(2, 12, 16)
    data = Linear(Mask(torch.zeros_like(noisy, dtype=torch.bool)), noisy)
    found = fit_pixels(Pixels(noisy), [data, IsotropicVariation(0.3, torch.ones(()))], 300)
    # Its data term has a ½.
    wanted = denoise_tv_chambolle(noisy.double().numpy(), 0.15, 0, 5000, channel_axis=0)
    assert abs(found.numpy() - wanted).max() < 2e-3


def test_each_pass_sees_every_sample_once_in_new_batches(cpu):
    samples = GridSamples(torch.rand(1, 6, 8, generator=torch.Generator().manual_seed(0)))
    settings = resolve("image", None, {"single": True, "model.width": 3})
    init = from_samples(plan((6, 8), 1, False, settings), samples, 0)
    objective, banks = samples.objective(init, 12, 0, cpu), init.field.banks
    passes = torch.stack([objective.gradients(banks, step)[0] for step in range(8)]).view(2, 4)
    assert torch.allclose(passes.mean(1), objective.loss(banks))
    assert not torch.allclose(*passes.sort().values)
