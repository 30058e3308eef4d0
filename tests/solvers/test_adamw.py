import pytest
import torch

from inr_cli.loop import Limits, run
from inr_cli.solvers.adamw import AdamWLearner, AdamWSetup, EarlyStopping


def learner(poison_from=None):
    weights = torch.nn.Parameter(torch.zeros(3))

    def loss(random):
        error = (weights - 1 + 0.1 * torch.randn(3, generator=random)).square().sum()
        return error * torch.nan if made.steps == poison_from else error

    made = AdamWLearner(AdamWSetup([weights], loss, 0.1), seed=3)
    return made, weights


def test_a_resumed_learner_ends_where_an_unbroken_one_does():
    (whole, expected), (resumed, weights) = learner(), learner()
    for step in range(20):
        if step == 8:
            resumed.load_state_dict(whole.state_dict())
        for each in (whole, resumed)[: 1 + (step >= 8)]:
            each.advance(step / 20)
    assert torch.equal(weights, expected)


def test_divergence_leaves_recent_finite_weights():
    poisoned, weights = learner(poison_from=150)
    assert run(poisoned, Limits(steps=200)).reason == "diverged"
    assert (weights - 1).abs().max() < 0.2


def overfitting(held_out_optimum):
    """Training draws the weight to 1, at about 0.002 a step."""
    weight = torch.nn.Parameter(torch.zeros(()))
    setup = AdamWSetup(
        [weight],
        lambda _: (weight - 1).abs(),
        0.002,
        held_out_loss=lambda _: (weight - held_out_optimum).abs(),
    )
    return EarlyStopping(setup, 0), weight


def test_early_stopping_ends_near_the_held_out_optimum():
    stopping, weight = overfitting(0.2)
    outcome = run(stopping, Limits(steps=2000))
    assert (outcome.reason, outcome.steps < 600) == ("converged", True)
    assert weight.item() == pytest.approx(0.2, abs=0.12)


def test_early_stopping_changes_nothing_while_the_held_out_loss_falls():
    (stopping, weight), (other, expected) = overfitting(1), overfitting(1)
    assert run(stopping, Limits(steps=500)).reason == "steps"
    run(AdamWLearner(other.setup, 0), Limits(steps=500))
    assert torch.equal(weight, expected)


@pytest.mark.parametrize("broken_at", [200, 410])  # before the cool-down, and within it
def test_early_stopping_resumes_exactly(broken_at):
    (whole, expected), (resumed, weight) = overfitting(0.2), overfitting(0.2)
    for _ in range(broken_at):
        whole.advance(0.1)
    resumed.load_state_dict(whole.state_dict())
    for each in (whole, resumed):
        while not each.advance(0.1).finished:
            pass
    assert (resumed.steps, weight.item()) == (whole.steps, expected.item())
