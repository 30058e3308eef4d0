"""Solve one time window with Levenberg-Marquardt, in rounds.

A round is a few steps on one set of points. It ends with the residual on fresh validation points,
which judges the weights, chooses the next points, and decides whether the network should grow.
"""

import math

import torch

from inr_cli.fields.field import Bank
from inr_cli.solvers.dense import DenseLearner
from inr_cli.solvers.loop import Progress, Reason, State
from inr_cli.tasks.pde import growth
from inr_cli.tasks.pde.collocation import Collocation, Window
from inr_cli.tasks.pde.plan import PdePlan
from inr_cli.tasks.pde.problem import Equation
from inr_cli.tasks.pde.sampling import Validation, counts

_POOL = 6  # fresh points validated on, for each one that is trained on
_CAUSAL, _CAUSAL_RESIDUAL = 0.125, 2e-2  # the reach grows by the first once the second is met

# Stalls: so many rounds have lowered the residual by less than this factor.
_CAUSAL_STALL = (2, 3.0)
_GROW_STALL = (3, 2.5)
_FINAL_STALL = (4, 1.6)


class CollocationLearner(DenseLearner):
    def __init__(self, window: Window, plan: PdePlan, first: Bank, seed: int) -> None:
        super().__init__(first, plan.settings.solver, window.compute, None)
        self.window, self.plan, self.settings, self.seed = window, plan, plan.settings, seed
        self.best, self.best_residual = first, math.inf
        self.reach = _CAUSAL if plan.causal else 1.0  # the share of the time range in training
        self.undefined: Equation | None = None  # an equation whose residual was not finite
        self._record: list[float] = []  # the residual after each round at this size and reach
        self._validated = first.theta  # the weights that chose this round's points

    def advance(self, spent: float) -> Progress:
        settling = (self.steps + 1) % self.settings.resample == 0
        if self.problem is None:
            self._train_on(self._validate(self._validated))
        loss = self.step(self.settings.corrections, settling, bold=not settling)
        finished = self._end_round(spent) if settling or not math.isfinite(loss) else None
        # Until the first validation, the points in training are all there is to show.
        shown = self._record[-1] if self._record else math.sqrt(loss)
        if self.undefined:  # the loop would call this divergence, and blame the learning rate
            return Progress(self.steps, min(self.best_residual, 1.0), finished)
        digits = math.log(max(shown, 1e-300)) / math.log(min(self.settings.tolerance, 0.5))
        return Progress(self.steps, shown, finished, min(max(digits, 0), 1) ** 3 * self.reach)

    def _sizes(self) -> list[int]:
        return counts(self.window.problem, self.plan.points(self.bank.network))

    def _validate(self, theta: torch.Tensor, ahead: int = 0) -> Validation:
        """The points depend only on the seed and the round, so there is no random state."""
        seed = self.seed * 100_003 + self.steps // self.settings.resample + ahead
        sizes = [_POOL * size for size in self._sizes()]
        return Validation.of(self.window, Bank(self.bank.network, theta), sizes, seed, self.reach)

    def _train_on(self, validation: Validation) -> None:
        samples = validation.thinned(self._sizes(), self.settings.condition_weight)
        self.problem, self.linear = Collocation(self.window, self.bank.network, samples), None

    def _judge(self, validation: Validation) -> float:
        self.undefined = self.undefined or validation.undefined()
        residual = math.sqrt(sum(validation.mean_squares.values()))
        if self.reach == 1 and residual < self.best_residual:
            self.best, self.best_residual = self.bank, residual
        return residual

    def _end_round(self, spent: float) -> Reason | None:
        validation, wider = self._validate(self.bank.theta), self.plan.wider(self.bank.network)
        residual, self.problem = self._judge(validation), None
        self._record.append(residual)
        if self.undefined:
            return "converged"
        if self.reach < 1:
            hurried = spent > self.reach / 2  # half of a limit is kept for the whole range
            if residual < _CAUSAL_RESIDUAL or self._stalled(*_CAUSAL_STALL) or hurried:
                self.reach = min(1.0, max(self.reach + _CAUSAL, 2 * spent))
                self._record = [residual]
        elif residual <= self.settings.tolerance:
            return "target"
        elif wider and self._stalled(*_GROW_STALL):
            self.bank = growth.widened(self.bank, self.plan.initialized(wider, self.seed))
            self._record = [residual]
        elif not wider and self._stalled(*self._patience()):
            return "converged"
        else:
            self._train_on(validation)
        self._validated = self.bank.theta
        return None

    def _patience(self) -> tuple[int, float]:
        """Whoever sets a limit is ready to wait for it, as long as there is any gain."""
        return (20, 1.1) if self.settings.steps or self.settings.time else _FINAL_STALL

    def _stalled(self, rounds: int, factor: float) -> bool:
        record = self._record
        return len(record) > rounds and min(record[:-rounds]) < factor * min(record[-rounds:])

    def finish(self) -> list[Bank]:
        """The best weights on fresh points, the last ones having had their chance."""
        if self.steps % self.settings.resample or self.best_residual == math.inf:
            self.reach = 1.0
            self._judge(self._validate(self.bank.theta, ahead=1))
        self.problem = self.linear = None
        return [self.best]

    def state_dict(self) -> State:
        numbers = [self.steps, self.damping, self.reach, self.best_residual, *self._record]
        return {
            "theta": self.bank.theta,
            "best": self.best.theta,
            "surveyed": self._validated,
            "numbers": torch.tensor(numbers, dtype=torch.float64),
        }

    def load_state_dict(self, state: State) -> None:
        device, networks = self.bank.theta.device, {n.size: n for n in self.plan.networks}
        self.bank, self.best = (
            Bank(networks[state[key].shape[1]], state[key].to(device)) for key in ("theta", "best")
        )
        steps, self.damping, self.reach, *residuals = state["numbers"].tolist()
        self.best_residual, *self._record = residuals
        self.steps, self._validated = int(steps), state["surveyed"].to(device)
        self.problem = self.linear = None
