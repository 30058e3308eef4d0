"""Solve one time window with Adam or SOAP, for networks too large for Levenberg-Marquardt."""

import math

import torch
from torch import Tensor

from inr_cli.equations.collocation import Collocation
from inr_cli.equations.problem import Equation
from inr_cli.equations.sampling import Validation, counts, draw, weighted
from inr_cli.equations.window import Solved, Window
from inr_cli.fields.field import Bank
from inr_cli.loop import Progress
from inr_cli.solvers.descent import DescentLearner
from inr_cli.tasks.pde.plan import PdePlan

_CHECKED = 4  # points that judge the weights, for each one that is trained on


class _Residuals:
    """Implements `Objective`. The points depend on the step alone, so there is no state to save."""

    batches = 1
    check_every = 50

    def __init__(self, window: Window, plan: PdePlan, first: Bank, seed: int) -> None:
        self.window, self.settings, self.seed = window, plan.settings, seed * 100_003
        self.sizes = counts(window.problem, plan.points(first.network))
        unseen = draw(window, [_CHECKED * size for size in self.sizes], self.seed)
        self._unseen = Collocation(window, first.network, unseen)
        self._round, self._points = -1, self._unseen

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        if step // self.settings.resample != self._round:
            self._round = step // self.settings.resample
            samples = draw(self.window, self.sizes, self.seed + 1 + self._round)
            weights = {"written": self.settings.condition_weight}
            samples = weighted(self.window.problem, samples, weights)
            self._points = Collocation(self.window, banks[0].network, samples)
        loss, gradient = self._points.gradient(banks[0].theta)
        return loss.sqrt(), [gradient]

    def loss(self, banks: list[Bank]) -> Tensor:
        return torch.linalg.vector_norm(self._unseen.residuals(banks[0].theta))


class GradientLearner(DescentLearner):
    """Stops at an equation whose residual is not finite, as `CollocationLearner` does."""

    def __init__(self, window: Window, plan: PdePlan, first: Bank, seed: int) -> None:
        self.window, self._residuals = window, _Residuals(window, plan, first, seed)
        banks, settings = [Bank(first.network, first.theta.clone())], plan.settings
        super().__init__(
            banks, self._residuals, settings.solver, window.compute, settings.tolerance
        )
        self.undefined: Equation | None = None

    def advance(self, spent: float) -> Progress:
        before = Bank(self.banks[0].network, self.banks[0].theta.clone())
        progress = super().advance(spent)
        if not math.isfinite(progress.loss):
            sizes = [_CHECKED * size for size in self._residuals.sizes]
            self.undefined = Validation.of(Solved.start(self.window, before), sizes, 0).undefined()
            if self.undefined:
                return Progress(progress.steps, min(float(self.best_loss), 1.0), "converged")
        return progress

    def solved(self) -> Solved:
        return Solved.start(self.window, self.finish()[0])
