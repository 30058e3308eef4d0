"""Descent that held-out data judge: it keeps the weights that predict them best, and stops when
they have not improved for long."""

from inr_cli.fields.field import Bank
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Progress, State
from inr_cli.solvers.descent import DescentLearner, Objective
from inr_cli.solvers.settings import SolverSettings

_EVERY = 10  # steps between two checks
_MEMORY = 20  # steps in the running mean of the weights
_PATIENCE = 100  # steps, or else as many as it took to find the best


class ValidatedDescent(DescentLearner):
    """A running mean of the weights is judged. Stopping early comes before the rate has decayed,
    when the weights themselves still jitter."""

    def __init__(
        self,
        banks: list[Bank],
        objective: Objective,
        held_out: Objective,
        settings: SolverSettings,
        compute: Compute,
    ) -> None:
        super().__init__(banks, objective, settings, compute)
        self.held_out = held_out
        self.means = [Bank(bank.network, bank.theta.clone()) for bank in banks]

    def advance(self, spent: float) -> Progress:
        loss, grads = self.objective.gradients(self.banks, self.steps)
        self._update(grads, spent)
        stalled = False
        for mean, bank in zip(self.means, self.banks, strict=True):
            mean.theta.lerp_(bank.theta, 1 / min(_MEMORY, 1 + self.steps // 5))
        if self.steps % _EVERY == 0:
            self._consider(self.held_out.loss(self.means), self.means)
            best = int(self.best_step)
            stalled = self.steps - best > max(_PATIENCE, best)
        return Progress(self.steps, float(loss), "converged" if stalled else None)

    def finish(self) -> list[Bank]:
        self._consider(self.held_out.loss(self.means), self.means)
        return self._best_banks()

    def state_dict(self) -> State:
        means = {f"mean{k}": mean.theta for k, mean in enumerate(self.means)}
        return super().state_dict() | means
