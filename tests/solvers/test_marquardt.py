import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.network import Network, linear_network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE, backend
from inr_cli.solvers import marquardt
from inr_cli.solvers.marquardt import StepRule, TileSamples, best_trial, scale_vector
from inr_cli.solvers.settings import Scales

MODELS = [{"name": n} for n in ("lrnn", "siren", "hermite", "fourier", "tropical", "relu")]
MODELS += [{"affine": True, "wave": "spder"}, {"shared": True}, {"units": 2}, {"depth": 1}]
MODELS += [{"factors": [3, 1]}, {"factors": [2, 1], "layer_norm": False}]


@pytest.mark.parametrize("kernels", ["reference", "numba"])
@pytest.mark.parametrize("samples", [13, 200], ids=["sample space", "parameter space"])
@pytest.mark.parametrize("settings", MODELS, ids=str)
def test_the_step_is_the_one_from_autograds_jacobian(settings, samples, kernels):
    torch.manual_seed(0)
    network = Network(ModelSettings(width=3, octaves=2, readout_scale=1, **settings), 2, 1)
    theta = initialize(network, Draws(0, torch.arange(2)), torch.tensor([[4.0]]))
    theta += 0.05 * torch.randn_like(theta)
    x, weight = torch.rand(2, 2, samples) * 2 - 1, torch.rand(2, 1, samples)
    y = network(theta, x, REFERENCE) + 0.01 * torch.randn(2, 1, samples)
    scales, damping = Scales(first=2, activation=0.3), torch.tensor([0.05, 1.0])
    problem = TileSamples(x, y, weight)
    once = StepRule(solves=1)
    new, losses = best_trial(network, theta, damping, problem, scales, once, 9, backend(kernels))
    first, loss, scored = losses.unbind(1)
    for k in range(2):

        def residual(t, k=k):
            return ((y[k] - network(t[None], x[k, None].double(), REFERENCE)[0]) * weight[k])[0]

        before, size = theta[k].double(), scale_vector(network, scales, theta).double()
        jacobian = -torch.func.jacrev(residual)(before) * size
        shift = damping[k] * jacobian.square().sum() / min(jacobian.shape)
        normal = jacobian.T @ jacobian + shift * torch.eye(network.size)
        step = size * torch.linalg.solve(normal, jacobian.T @ residual(before))
        assert (new[k] - before - step).abs().max() < 0.01 * step.abs().max()
        assert loss[k] == pytest.approx(residual(before + step).square().sum().item(), rel=0.01)
        wanted = residual(before + step)[:9].square().sum().item()
        assert scored[k] == pytest.approx(wanted, rel=0.02)
    assert (once.damping(damping, first, loss) < damping).all()


def test_a_step_that_does_harm_is_not_taken():
    network = Network(ModelSettings(name="siren", width=2, depth=1), 1, 1)
    theta, x = torch.full((1, network.size), 0.5), torch.linspace(-1, 1, 30).view(1, 1, -1)
    problem, damping = TileSamples(x, (3 * x).sin(), torch.ones(1, 1, 30)), torch.tensor([1e-6])
    new, losses = best_trial(network, theta, damping, problem, Scales(), StepRule(), 30, REFERENCE)
    before, loss, _ = losses.unbind(1)
    assert torch.equal(new, theta) and StepRule().damping(damping, before, loss) > damping
    assert loss.item() == pytest.approx(problem.loss(network(theta, x, REFERENCE)).item())


@given(
    model=st.sampled_from(
        [
            {"name": "siren"},
            {"name": "spder"},
            {"name": "hermite", "degree": 4},
            {},
            {"factors": [2, 1, 3]},
            {"factors": 3, "wave": "arctan"},
            {"layer_norm": False},
            None,
        ]
    ),
    depth=st.integers(1, 3),
    width=st.integers(3, 7),
    inputs=st.integers(1, 3),
    samples=st.integers(5, 150),
    point_sets=st.sampled_from([1, 3]),  # one for all the tiles, or one each
)
def test_the_fused_step_is_its_twin(model, depth, width, inputs, samples, point_sets):
    torch.manual_seed(0)
    network = linear_network(inputs)
    if model is not None:
        network = Network(
            ModelSettings(depth=depth, width=width, readout_scale=1, **model), inputs, 1
        )
    theta = initialize(network, Draws(0, torch.arange(3)), torch.tensor([[3.0]]))
    x, kernels = torch.rand(point_sets, inputs, samples) * 2 - 1, backend("numba")
    y = network(theta + 0.02 * torch.randn_like(theta), x, REFERENCE)
    data, damping = TileSamples(x, y, torch.rand(3, 1, samples)), torch.tensor([0.3, 1, 5])
    problem = (network, theta, damping, data, Scales(first=2, activation=0.3))
    rest = (StepRule(solves=3), max(1, samples - 9))
    plain, plain_losses = marquardt.plain_step(*problem, *rest, REFERENCE)
    assert marquardt.is_fused(network, theta, kernels)
    fused, losses = kernels.ops.marquardt_step(*marquardt.fused_arguments(*problem, *rest))
    assert (fused - plain).abs().max() < 0.01 * (plain - theta).abs().max()
    assert torch.allclose(losses, plain_losses, rtol=0.02, atol=1e-3 * losses.max())
    once = marquardt.plain_step(*problem, StepRule(solves=1), samples, REFERENCE)[1]
    assert losses[:, 1].sum() < once[:, 1].sum()
    wanted = network(theta.double(), x.double(), REFERENCE)
    assert torch.allclose(network.evaluate(theta, x, kernels).double(), wanted, atol=1e-4)
    assert not kernels.failures
