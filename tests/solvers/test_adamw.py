import torch

from inr_cli.solvers.adamw import AdamWLearner, AdamWSetup
from inr_cli.solvers.loop import Limits, run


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
