"""Solve one time window with Levenberg-Marquardt, in rounds.

A round is a few steps on one set of points. It ends with the residual on fresh validation points,
which judges the weights, chooses the next points, and decides whether the network should grow.
"""

import math

import torch

from inr_cli.equations.collocation import Collocation
from inr_cli.equations.problem import Equation
from inr_cli.equations.sampling import Validation, counts, weighted
from inr_cli.equations.window import Solved, Window
from inr_cli.fields.field import Bank
from inr_cli.loop import Progress, Reason, State
from inr_cli.solvers.dense import DenseLearner
from inr_cli.tasks.pde import growth
from inr_cli.tasks.pde.plan import PdePlan

_POOL = 6  # fresh points validated on, for each one that is trained on
_CAUSAL, _CAUSAL_RESIDUAL = 0.125, 2e-2  # the reach grows by the first once the second is met

# Stalls: so many rounds have lowered the residual by less than this factor.
_CAUSAL_STALL = (2, 3.0)
_GROW_STALL = (3, 2.5)
_FINAL_STALL = (4, 1.6)
_PATIENT_STALL = (20, 1.1)


class CollocationLearner(DenseLearner):
    def __init__(self, window: Window, plan: PdePlan, first: Bank, seed: int) -> None:
        super().__init__(first, plan.settings.solver, window.compute, None)
        self.window, self.plan, self.settings, self.seed = window, plan, plan.settings, seed
        self.best = self._validated = Solved.start(window, first)  # the latter chose the points
        self.scalars = self.best.scalars
        self.best_residual = math.inf
        self.reach = _CAUSAL if plan.causal else 1.0  # the share of the time range in training
        self.undefined: Equation | None = None  # an equation whose residual was not finite
        self._record: list[float] = []  # the residual after each round at this size and reach

    @property
    def current(self) -> Solved:
        return Solved(self.window, self.bank, self.scalars)

    def weights(self) -> dict[str, float]:
        """For each kind of constraint."""
        return {"written": self.settings.condition_weight}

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

    def _validate(self, solved: Solved, ahead: int = 0) -> Validation:
        """The points depend only on the seed and the round, so there is no random state."""
        seed = self.seed * 100_003 + self.steps // self.settings.resample + ahead
        sizes = [_POOL * size for size in self._sizes()]
        return Validation.of(solved, sizes, seed, self.reach)

    def _train_on(self, validation: Validation) -> None:
        samples = weighted(self.window.problem, validation.thinned(self._sizes()), self.weights())
        self.problem, self.linear = Collocation(self.window, self.bank.network, samples), None

    def _judge(self, validation: Validation) -> None:
        """Keep the weights if they are the best so far."""
        if self.reach == 1 and validation.residual < self.best_residual:
            self.best, self.best_residual = self.current, validation.residual

    def _is_done(self, residual: float) -> bool:
        return residual <= self.settings.tolerance

    def _end_round(self, spent: float) -> Reason | None:
        validation, wider = self._validate(self.current), self.plan.wider(self.bank.network)
        self.undefined, residual = validation.undefined(), validation.residual
        self._judge(validation)
        self.problem = None
        self._record.append(residual)
        if self.undefined:
            return "converged"
        if self.reach < 1:
            hurried = spent > self.reach / 2  # half of a limit is kept for the whole range
            if residual < _CAUSAL_RESIDUAL or self._stalled(*_CAUSAL_STALL) or hurried:
                # An ODE's windows are short already, so its reach doubles.
                stride = self.reach if self.window.problem.is_marched_ode else _CAUSAL
                self.reach = min(1.0, max(self.reach + stride, 2 * spent))
                self._record = [residual]
        elif self._is_done(residual):
            return "target" if residual <= self.settings.tolerance else "converged"
        elif wider and self._stalled(*_GROW_STALL):
            self.bank = growth.widened(self.bank, self.plan.initialized(wider, self.seed))
            self._record = [residual]
        elif not wider and self._stalled(*self._patience()):
            return "converged"
        else:
            self._train_on(validation)
        self._validated = self.current
        return None

    def _patience(self) -> tuple[int, float]:
        """Whoever sets a limit is ready to wait for it, as long as there is any gain. An ODE's
        time is better spent on shorter windows."""
        has_time = self.settings.time and not self.window.problem.is_marched_ode
        return _PATIENT_STALL if self.settings.steps or has_time else _FINAL_STALL

    def _stalled(self, rounds: int, factor: float) -> bool:
        record = self._record
        return len(record) > rounds and min(record[:-rounds]) < factor * min(record[-rounds:])

    def solved(self) -> Solved:
        """The best weights on fresh points, the last ones having had their chance."""
        if self.steps % self.settings.resample or self.best_residual == math.inf:
            self.reach = 1.0
            validation = self._validate(self.current, ahead=1)
            self.undefined = self.undefined or validation.undefined()
            self._judge(validation)
        self.problem = self.linear = None
        return self.best

    def state_dict(self) -> State:
        numbers = [self.steps, self.damping, self.reach, self.best_residual, *self._record]
        return {
            "theta": self.theta,
            "best": self.best.theta,
            "surveyed": self._validated.theta,
            "numbers": torch.tensor(numbers, dtype=torch.float64),
        }

    def load_state_dict(self, state: State) -> None:
        current, self.best, self._validated = (
            self._unpacked(state[key]) for key in ("theta", "best", "surveyed")
        )
        self.bank, self.scalars = current.bank, current.scalars
        steps, self.damping, self.reach, *residuals = state["numbers"].tolist()
        self.best_residual, *self._record = residuals
        self.steps = int(steps)
        self.problem = self.linear = None

    def _unpacked(self, theta: torch.Tensor) -> Solved:
        size = theta.shape[1] - self.scalars.shape[1]
        network = next(network for network in self.plan.networks if network.size == size)
        weights, scalars = theta.to(self.compute.device).tensor_split([size], 1)
        return Solved(self.window, Bank(network, weights), scalars)
