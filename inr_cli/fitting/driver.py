"""The outer loop of a fit that adapts: solve, measure on unseen points, refine, stop."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch

from inr_cli.loop import Progress, Reason, State


@dataclass
class Errors:
    """The error on unseen points after each round. `refine` may clear `recent` to start afresh."""

    recent: list[float] = field(default_factory=list)
    best: float = math.inf  # of the weights that were kept

    def stalled(self, rounds: int, gain: float) -> bool:
        """Whether so many rounds have lowered the error by less than this factor."""
        errors = self.recent
        return len(errors) > rounds and min(errors[:-rounds]) < gain * min(errors[-rounds:])


class Step(NamedTuple):
    loss: float  # on the points in training
    ends_round: bool = True


class Adaptive(Protocol):
    """A representation with its terms and its solver."""

    def solve(self) -> Step:
        """One step of the solver."""

    def measure(self) -> float:
        """The error on fresh or held-out points."""

    def keep(self, error: float, best: float) -> bool:
        """Whether the weights just measured replace the best so far, which they then do."""

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        """Split, widen, add a level or resample; or give the reason to stop."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Driver:
    """Implements `Learner`. With a `target` for the error, progress is shown in its digits."""

    def __init__(self, adaptive: Adaptive, target: float | None = None) -> None:
        self.adaptive, self.target = adaptive, target
        self.errors, self.steps = Errors(), 0
        self._measured = False  # the weights as they are now

    def advance(self, spent: float) -> Progress:
        step, finished = self.adaptive.solve(), None
        self.steps, self._measured = self.steps + 1, False
        if step.ends_round:
            self.errors.recent.append(self._measure())
            finished = self.adaptive.refine(self.errors, spent)
        shown = self.errors.recent[-1] if self.errors.recent else step.loss
        if not math.isfinite(shown):  # the loop would call this divergence, and blame the rate
            shown = min(self.errors.best, 1.0)
        return Progress(self.steps, shown, finished, self._fraction(shown))

    def _measure(self) -> float:
        error, self._measured = self.adaptive.measure(), True
        if self.adaptive.keep(error, self.errors.best):
            self.errors.best = error
        return error

    def finish(self) -> None:
        """After a limit has cut a round short, its weights get their chance too."""
        if not self._measured or self.errors.best == math.inf:
            self._measure()

    def _fraction(self, error: float) -> float:
        if self.target is None:
            return 0.0
        digits = math.log(max(error, 1e-300)) / math.log(min(self.target, 0.5))
        return min(max(digits, 0), 1) ** 3

    def state_dict(self) -> State:
        numbers = [self.steps, self._measured, self.errors.best, *self.errors.recent]
        return self.adaptive.state_dict() | {"driver": torch.tensor(numbers, dtype=torch.float64)}

    def load_state_dict(self, state: State) -> None:
        steps, measured, best, *recent = state["driver"].tolist()
        self.steps, self._measured, self.errors = int(steps), bool(measured), Errors(recent, best)
        self.adaptive.load_state_dict(state)
