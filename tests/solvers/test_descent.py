import pytest
import torch

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE
from inr_cli.solvers import backprop
from inr_cli.solvers.descent import DescentLearner
from inr_cli.solvers.optimizers import Optimizer, RotatedMoments, scheduled_rate
from inr_cli.solvers.settings import SolverSettings

NETWORK = Network(ModelSettings(width=4, affine=True), 2, 1)


def test_adam_is_torchs(cpu):
    torch.manual_seed(0)
    theta = torch.randn(2, NETWORK.size)
    theirs = torch.nn.Parameter(theta.clone())
    oracle = torch.optim.Adam([theirs], 0.01, (0.9, 0.99), eps=1e-15)
    ours = Optimizer(NETWORK, theta, SolverSettings(name="adam"), cpu)
    for step in range(1, 8):
        theirs.grad = torch.randn_like(theta)
        oracle.step()
        ours.update(theirs.grad, 0.01, step)
    assert torch.allclose(theta, theirs, atol=1e-6)


def test_soap_treats_each_network_of_a_bank_alone(cpu):
    torch.manual_seed(0)
    both = torch.randn(2, NETWORK.size, dtype=torch.float64)
    alone, settings = both[1:].clone(), SolverSettings(name="soap", refresh=3)
    optimizers = Optimizer(NETWORK, both, settings, cpu), Optimizer(NETWORK, alone, settings, cpu)
    for step in range(1, 12):
        grad = torch.randn_like(both)
        optimizers[0].update(grad, 0.01, step)
        optimizers[1].update(grad[1:], 0.01, step)
    assert torch.allclose(both[1:], alone, atol=1e-4)


def test_soaps_bases_become_the_eigenvectors_of_the_gradients_covariance():
    torch.manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(4, 4)).Q
    moments = RotatedMoments(
        (1, 4, 50), rotation, SolverSettings(name="soap", refresh=2), REFERENCE
    )
    for step in range(1, 60):
        moments.direction((rotation * torch.tensor([8, 4, 2, 1]) @ torch.randn(4, 50))[None], step)
    assert torch.allclose((moments.bases[1][0].T @ rotation).abs(), torch.eye(4), atol=0.06)


@pytest.mark.parametrize("networks", [1, 5])
def test_chunks_add_up_to_the_whole_gradient(cpu, networks):
    torch.manual_seed(0)
    theta, x = torch.randn(networks, NETWORK.size).double(), torch.randn(1, 2, 300).double()
    y, whole = torch.randn(networks, 1, 300), theta.clone().requires_grad_()
    wanted = (NETWORK(whole, x, REFERENCE) - y).square().sum()
    cpu.chunk_bytes = 1
    loss, grad = backprop.gradient(
        Bank(NETWORK, theta), x, lambda out, t, s: (out - y[t, :, s]).square().sum(), cpu
    )
    assert torch.allclose(loss, wanted)
    assert torch.allclose(grad, torch.autograd.grad(wanted, whole)[0])


def test_schedules():
    stairs, hold = SolverSettings(rate=1, schedule="stairs"), SolverSettings(rate=1, hold=0.2)
    assert [scheduled_rate(stairs, k, 0) for k in (99, 100, 250)] == pytest.approx([1, 0.8, 0.64])
    assert [scheduled_rate(hold, 50, part) for part in (0.1, 0.6, 1)] == pytest.approx([1, 0.5, 0])


def test_the_best_weights_are_kept_and_not_the_last(cpu):
    class Overshooting:
        """The gradient never turns, so the weights pass their best value, -0.3."""

        batches, check_every = 1, 0

        def loss(self, banks):
            return (banks[0].theta[0, -1] + 0.3).square()

        def gradients(self, banks, step):
            return self.loss(banks), [torch.ones_like(banks[0].theta)]

    settings = SolverSettings(name="adam", rate=0.1, schedule="stairs")
    bank = Bank(NETWORK, torch.zeros(1, NETWORK.size))
    learner = DescentLearner([bank], Overshooting(), settings, cpu)
    for _ in range(8):
        learner.advance(0)
    assert bank.theta[0, -1] == pytest.approx(-0.8, abs=1e-5)
    assert learner.finish()[0].theta[0, -1] == pytest.approx(-0.3, abs=1e-5)
    assert learner.best_step == 3
