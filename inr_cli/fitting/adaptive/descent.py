"""Local terms on one network that is too large for Levenberg-Marquardt, with Adam or SOAP."""

import math

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fitting.adaptive.network import Sampled, Schedule
from inr_cli.loop import Progress
from inr_cli.solvers.descent import DescentLearner
from inr_cli.terms.collocation import Trained

_CHECKED = 4  # points that judge the weights, for each one that is trained on


class _Resampled:
    """Implements `Objective`. The points depend on the step alone, so there is no state to save."""

    batches = 1
    check_every = 50

    def __init__(self, problem: Sampled, schedule: Schedule, first: Bank, seed: int) -> None:
        self.problem, self.schedule, self.seed = problem, schedule, seed * 100_003
        self.points = schedule.points(first.network)
        self._unseen = problem.draw(first.network, _CHECKED * self.points, self.seed, {})
        self._round, self._rows = -1, self._unseen

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        if step // self.schedule.round_steps != self._round:
            self._round = step // self.schedule.round_steps
            seed, weight = self.seed + 1 + self._round, self.schedule.condition_weight
            self._rows = self.problem.draw(
                banks[0].network, self.points, seed, {"condition": weight}
            )
        loss, gradient = self._rows.gradient(banks[0].theta)
        return loss.sqrt(), [gradient]

    def loss(self, banks: list[Bank]) -> Tensor:
        return torch.linalg.vector_norm(self._unseen.residuals(banks[0].theta))


class CollocationDescent(DescentLearner):
    """It stops at an equation whose residual is not finite, and names it."""

    def __init__(self, problem: Sampled, schedule: Schedule, first: Trained, seed: int) -> None:
        self.problem, self.first = problem, first
        self._objective = _Resampled(problem, schedule, first.bank, seed)
        banks = [Bank(first.bank.network, first.bank.theta.clone())]
        super().__init__(
            banks, self._objective, schedule.solver, problem.compute, schedule.tolerance
        )
        self.undefined: str | None = None

    def advance(self, spent: float) -> Progress:
        before = self.first._replace(bank=Bank(self.banks[0].network, self.banks[0].theta.clone()))
        progress = super().advance(spent)
        if not math.isfinite(progress.loss):
            self.undefined = self.problem.validate(
                before, _CHECKED * self._objective.points, 0
            ).undefined()
            if self.undefined:
                return Progress(progress.steps, min(float(self.best_loss), 1.0), "converged")
        return progress
