from dataclasses import replace

import pytest
import torch

from inr_cli.equations.on_network import OnNetwork, Validation
from inr_cli.equations.scaling import estimate
from inr_cli.equations.window import Window
from inr_cli.fitting.adaptive.descent import CollocationDescent
from inr_cli.fitting.adaptive.growth import widened
from inr_cli.fitting.adaptive.network import GrowingNetwork
from inr_cli.fitting.adaptive.network_data import NetworkWithData
from inr_cli.fitting.driver import Driver
from inr_cli.kernels.backend import REFERENCE
from inr_cli.runs.resolve import resolve
from inr_cli.solvers import dense
from inr_cli.tasks.pde.plan import plan
from inr_cli.tasks.pde.single import untrained

SYSTEM = """\
variables: {x: [0, 3], t: [1, 2]}
unknowns: [u, v]
equations: [u_t + u*v_x = 0.1*u_xx, v_tt = u_xt - sin(v) + x]
conditions:
  t = 1: [u = 5 + cos(x), v = 0, v_t = u]
periodic: x
"""
INVERSE = """\
variables: {x: [0, 3], t: [1, 2]}
parameters: {k: 0.3, b: 0}
unknowns: [u, f(x)]
equations: u_t = diff((1 + k^2*step(x - t))*u_x, x) + f
conditions: {x = 0: u = b*t}
data: data.csv
"""


@pytest.fixture
def setup(problem, cpu, tmp_path):
    (tmp_path / "data.csv").write_text("x,t,u\n1,1.5,2\n2,1,3\n0.5,2,1\n")

    def build(content=SYSTEM, compute=cpu, **settings):
        read = problem(content)
        units = estimate(read)
        chosen = plan(read, units, resolve("pde", None, settings), compute.device)
        window, growth = Window(read, units), chosen.schedule.growth
        first = untrained(window, growth.initialized(growth.networks[0], 0))
        return OnNetwork(window, compute), chosen.schedule, first

    return build


@pytest.mark.parametrize("content", [SYSTEM, INVERSE], ids=["later window", "inverse"])
def test_the_jacobian_and_the_gradient_equal_autograd(setup, content):
    sampled, _, first = setup(content, params=80)
    window, bank = sampled.window, first.bank
    if content == SYSTEM:
        later = Window(window.problem.window(1, 2), window.units, window.solved_by(first))
        sampled = replace(sampled, window=later)
    points, theta = sampled.draw(bank.network, 6, 0, {}), first.theta + 0.1
    residuals, jacobian = points.linearize(theta)

    def plain(theta):
        return torch.cat([lane.residuals(bank.network, theta) for lane in points.lanes])

    torch.testing.assert_close(residuals, plain(theta))
    torch.testing.assert_close(jacobian, torch.autograd.functional.jacobian(plain, theta)[:, 0])
    torch.testing.assert_close(points.gradient(theta)[1][0], 2 * residuals @ jacobian)


def test_the_gram_matrix(cpu):
    jacobian = torch.randn(20, 300, generator=torch.Generator().manual_seed(0)).double()
    torch.testing.assert_close(
        dense.lower_gram(jacobian, cpu).tril(), (jacobian.T @ jacobian).tril()
    )


def test_corrections_follow_a_curved_valley(cpu):
    class Rosenbrock:
        def residuals(self, theta):
            x, y = theta[0]
            return torch.stack([1000 * (y - x * x), 1 - x])

        def linearize(self, theta):
            jacobian = torch.autograd.functional.jacobian(self.residuals, theta)[:, 0]
            return self.residuals(theta), jacobian

    def loss_after_30_steps(corrections):
        theta, damping = torch.tensor([[-1.2, 1.0]], dtype=torch.float64), 1e-3
        for _ in range(30):
            at = dense.linearize(Rosenbrock(), theta, cpu)
            thetas, outcome = dense.trials(Rosenbrock(), at, damping, torch.ones(2), corrections)
            kept, damping = dense.accept_step(outcome.tolist(), damping, allow_uphill=False)
            theta = thetas[kept]
        return outcome[kept]

    assert loss_after_30_steps(3) < 1e-8
    assert loss_after_30_steps(0) > 1


@pytest.mark.parametrize("model", ["lrnn", "siren", "hermite", "fourier"])
def test_widening_keeps_the_function(setup, model):
    _, schedule, (bank, _) = setup(model=model)
    wider = widened(bank, schedule.growth.initialized(schedule.growth.networks[1], 0))
    x = torch.linspace(-1, 1, 20).double().view(1, 2, 10)
    assert wider.network.size > bank.network.size
    torch.testing.assert_close(*(b.network(b.theta, x, REFERENCE) for b in (wider, bank)))


def test_points_gather_where_the_residual_is_large_and_still_estimate_the_mean(setup):
    sampled, _, first = setup()
    samples = sampled.samples(8000, 0)
    residuals = [(sample.points.x[:1] < 0.15).double() for sample in samples]
    validation = Validation(sampled, first.bank.network, samples, residuals, residuals[0][0])
    chosen = validation.thinned(500, {}).terms[0]
    strip = chosen.sides[0].x[0] < 0.05
    assert strip.double().mean() > 0.4
    assert chosen.share[strip].sum() == pytest.approx(0.05, abs=0.01)


def test_scales_follow_the_units(problem):
    rod = """\
variables: {{x: [0, {length}], t: [0, {length}^2]}}
unknowns: u
equations: {factor}*u_t = {factor}*u_xx
conditions: {{t = 0: u = {base} + {size}*sin(3*pi*x/{length}), boundary: u = {base}}}
"""
    plain = estimate(problem(rod.format(length=1, factor=1, base=0, size=1)))
    other = estimate(problem(rod.format(length=1e-3, factor=1e9, base=300, size=0.01)))
    assert other.offset[0] == pytest.approx(300 + 0.01 * plain.offset[0])
    assert other.scale[0] == pytest.approx(0.01 * plain.scale[0])
    assert other.frequency == pytest.approx(plain.frequency)
    ratios = [b / a for a, b in zip(plain.residual.values(), other.residual.values(), strict=True)]
    assert ratios == pytest.approx([1e13, 0.01, 0.01])


@pytest.mark.parametrize(
    ("kind", "solver", "content"),
    [
        (lambda *start: Driver(GrowingNetwork(*start)), "lm", SYSTEM),
        (CollocationDescent, "soap", SYSTEM),
        (lambda *start: Driver(NetworkWithData(*start)), "lm", INVERSE),
    ],
    ids=["lm", "soap", "inverse"],
)
def test_a_resumed_solve_equals_an_uninterrupted_one(setup, kind, solver, content):
    start = setup(content, params=80, points=32, resample=3, solver=solver)
    whole, resumed = (kind(*start, 0) for _ in range(2))
    for _ in range(4):
        whole.advance(0.0)
    resumed.load_state_dict({key: value.clone() for key, value in whole.state_dict().items()})
    for _ in range(3):
        assert whole.advance(0.0) == resumed.advance(0.0)
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("content", [SYSTEM, INVERSE], ids=["forward", "inverse"])
def test_a_step_stays_on_its_device_and_never_waits(setup, meta, content):
    sampled, _, first = setup(content, compute=meta, params=60, corrections=1)
    points = sampled.validate(first, 64, 0).thinned(32, {})
    at = dense.linearize(points, first.theta, meta)
    thetas, outcome = dense.trials(points, at, 1e-3, torch.ones_like(first.theta[0]), 1)
    assert outcome.is_meta
    assert widened(first.bank, first.bank).theta.is_meta
    assert points.gradient(thetas[-1])[1].is_meta
