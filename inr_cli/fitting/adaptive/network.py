"""Local terms on one network, all of whose weights Levenberg-Marquardt trains, in rounds.

A round is a few steps on one set of points. It ends with the residual on fresh points, which judges
the weights, chooses the next points, and decides whether the network should grow.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.fitting.adaptive.growth import Growth, widened
from inr_cli.fitting.driver import Driver, Errors, Step
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Reason, State
from inr_cli.solvers.dense import DenseLearner
from inr_cli.solvers.settings import SolverSettings
from inr_cli.terms.collocation import Collocation, Frame, Trained
from inr_cli.terms.local import Kind, LocalTerm, Side, Values

_POOL = 6  # fresh points validated on, for each one that is trained on
_CAUSAL, _CAUSAL_RESIDUAL = 0.125, 2e-2  # the reach grows by the first once the second is met
_PROJECTION_STEPS = 40

# Stalls: so many rounds have lowered the residual by less than this factor.
_CAUSAL_STALL = (2, 3.0)
_GROW_STALL = (3, 2.5)
_FINAL_STALL = (4, 1.6)
_PATIENT_STALL = (20, 1.1)


class Validation(Protocol):
    """A network's residuals on points that it has not seen."""

    @property
    def residual(self) -> float:
        """Of all that holds exactly."""

    def rms(self, kind: Kind) -> float: ...

    def undefined(self) -> str | None:
        """The name of the first equation whose residual is not finite."""

    def thinned(self, points: int, weights: Mapping[Kind, float]) -> Collocation:
        """Fewer of the points, to train on."""


class Sampled(Protocol):
    """A problem of local terms, at random points. `points` counts those inside the domain."""

    @property
    def compute(self) -> Compute: ...

    @property
    def frame(self) -> Frame: ...

    def draw(
        self, network: Network, points: int, seed: int, weights: Mapping[Kind, float]
    ) -> Collocation: ...

    def validate(self, trained: Trained, points: int, seed: int, reach: float = 1) -> Validation:
        """Within the first share `reach` of the time range."""

    def is_misjudged(self, constants: Tensor) -> bool:
        """Whether they call for other units than their first guesses did."""


@dataclass(frozen=True)
class Schedule:
    growth: Growth
    points: Callable[[Network], int]
    solver: SolverSettings
    tolerance: float
    round_steps: int
    corrections: int
    condition_weight: float
    # A nonlinear evolution has false solutions that ignore the start. To stay clear of them, the
    # first steps see only early times, and the range then grows (causal training).
    causal: bool
    doubling: bool  # that range doubles, as it may in a window that is short already
    patient: bool  # whoever sets a limit is ready to wait for it, as long as there is any gain


class GrowingNetwork:
    """Implements `Adaptive`."""

    def __init__(self, problem: Sampled, schedule: Schedule, first: Trained, seed: int) -> None:
        self.problem, self.schedule, self.seed = problem, schedule, seed
        self.dense = DenseLearner(first.bank, schedule.solver, problem.compute, None)
        self.dense.scalars = first.scalars
        self.best = self._validated = first  # the latter chose the points
        self.reach = _CAUSAL if schedule.causal else 1.0  # the share of the time range in training
        self.undefined: str | None = None  # an equation whose residual was not finite
        self._ahead = 0

    @property
    def current(self) -> Trained:
        return Trained(self.dense.bank, self.dense.scalars)

    def weights(self) -> dict[Kind, float]:
        return {"condition": self.schedule.condition_weight}

    def solve(self) -> Step:
        settling = (self.dense.steps + 1) % self.schedule.round_steps == 0
        if self.dense.problem is None:
            self._train_on(self._validate(self._validated))
        loss = self.dense.step(self.schedule.corrections, settling, allow_uphill=not settling)
        return Step(math.sqrt(loss), settling or not math.isfinite(loss))

    def _validate(self, trained: Trained) -> Validation:
        """The points depend only on the seed and the round, so there is no random state."""
        seed = self.seed * 100_003 + self.dense.steps // self.schedule.round_steps + self._ahead
        points = _POOL * self.schedule.points(self.dense.bank.network)
        return self.problem.validate(trained, points, seed, self.reach)

    def _train_on(self, validation: Validation) -> None:
        points = self.schedule.points(self.dense.bank.network)
        self.dense.problem, self.dense.linear = validation.thinned(points, self.weights()), None

    def measure(self) -> float:
        self.validation = self._validate(self.current)
        self.undefined = self.undefined or self.validation.undefined()
        return self.validation.residual

    def keep(self, error: float, best: float) -> bool:
        if is_kept := self.reach == 1 and error < best:
            self.best = self.current
        return is_kept

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        residual, wider = errors.recent[-1], self.schedule.growth.wider(self.dense.bank.network)
        self.dense.problem = None
        if self.undefined:
            return "converged"
        if self.reach < 1:
            hurried = spent > self.reach / 2  # half of a limit is kept for the whole range
            if residual < _CAUSAL_RESIDUAL or self.is_stalled(errors, *_CAUSAL_STALL) or hurried:
                stride = self.reach if self.schedule.doubling else _CAUSAL
                self.reach, errors.recent = (
                    min(1.0, max(self.reach + stride, 2 * spent)),
                    [residual],
                )
        elif self.is_done(residual):
            return "target" if residual <= self.schedule.tolerance else "converged"
        elif wider and self.is_stalled(errors, *_GROW_STALL):
            self.dense.bank = widened(
                self.dense.bank, self.schedule.growth.initialized(wider, self.seed)
            )
            errors.recent = [residual]
        elif not wider and self.is_stalled(
            errors, *(_PATIENT_STALL if self.schedule.patient else _FINAL_STALL)
        ):
            return "converged"
        else:
            self._train_on(self.validation)
        self._validated = self.current
        return None

    def is_done(self, residual: float) -> bool:
        return residual <= self.schedule.tolerance

    def is_stalled(self, errors: Errors, rounds: int, gain: float) -> bool:
        return errors.stalled(rounds, gain)

    def finish(self, driver: Driver) -> Trained:
        """The best weights on fresh points of the whole range."""
        self.reach, self._ahead = 1.0, 1
        driver.finish()
        self.dense.problem = self.dense.linear = None
        return self.best

    def state_dict(self) -> State:
        numbers = torch.tensor(
            [self.dense.steps, self.dense.damping, self.reach], dtype=torch.float64
        )
        thetas = {"theta": self.current, "best": self.best, "validated": self._validated}
        return {name: trained.theta for name, trained in thetas.items()} | {"numbers": numbers}

    def load_state_dict(self, state: State) -> None:
        current, self.best, self._validated = (
            self._unpacked(state[key]) for key in ("theta", "best", "validated")
        )
        self.dense.bank, self.dense.scalars = current
        steps, self.dense.damping, self.reach = state["numbers"].tolist()
        self.dense.steps, self.dense.problem, self.dense.linear = int(steps), None, None

    def _unpacked(self, theta: Tensor) -> Trained:
        size = theta.shape[1] - self.dense.scalars.shape[1]
        network = next(network for network in self.schedule.growth.networks if network.size == size)
        weights, scalars = theta.to(self.problem.compute.device).tensor_split([size], 1)
        return Trained(Bank(network, weights), scalars)


def projected(bank: Bank, x: Tensor, targets: Tensor, schedule: Schedule, compute: Compute) -> Bank:
    """The network, fitted to outputs [channels, points] at x [axes, points] in shares of each."""
    channels, x = len(targets), compute.upload(x)
    side = Side(x, x.new_zeros(x.shape[1], dtype=torch.long), Values(compute.upload(targets)))
    term = LocalTerm(
        (side,), torch.full_like(x[0], 1 / x.shape[1]), "data", ("",) * channels, (1.0,) * channels
    )
    frame = Frame([0] * channels, [1] * channels, [1] * len(x), [])
    dense = DenseLearner(
        bank, schedule.solver, compute, Collocation([term], bank.network, frame, compute)
    )
    for _ in range(_PROJECTION_STEPS):
        dense.step(schedule.corrections)
    return dense.bank
