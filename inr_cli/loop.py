"""The one loop. It advances any learner, checks the limits, and names the outcome."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from torch import Tensor

from inr_cli.metrics import decibels

Reason = Literal["target", "steps", "time", "converged", "diverged", "interrupted"]
State = dict[str, Tensor]


def prefixed(name: str, state: State) -> State:
    """A copy, as a part of another state. A file takes no two names for one tensor."""
    return {f"{name}.{key}": tensor.contiguous().clone() for key, tensor in state.items()}


def within(name: str, state: State) -> State:
    """The part that `prefixed` made."""
    prefix = f"{name}."
    return {key[len(prefix) :]: tensor for key, tensor in state.items() if key.startswith(prefix)}


@dataclass(frozen=True)
class Progress:
    steps: int  # completed so far
    loss: float
    finished: Reason | None = None  # set by a learner that has nothing left to do
    fraction: float = 0.0  # its own estimate of the work done, if it has one
    partial: float = 0.0  # the share of the next step that is done


class Stepper(Protocol):
    def advance(self, spent: float) -> Progress:
        """Work for a moment: one step, or a part of one. `spent`, from 0 to 1, is the share of the
        step or time limit that is used up, for schedules."""


class Learner(Stepper, Protocol):
    """One that can be checkpointed."""

    def state_dict(self) -> State:
        """All that a resumed fit needs to continue exactly: weights, optimiser, random state."""

    def load_state_dict(self, state: State) -> None: ...


@dataclass(frozen=True)
class Limits:
    steps: int | None = None
    seconds: float | None = None

    def spent(self, steps: float, seconds: float) -> float:
        return min(1.0, max(steps / (self.steps or math.inf), seconds / (self.seconds or math.inf)))


@dataclass
class Outcome:
    """Where a fit stands. `reason` is None until it stops."""

    reason: Reason | None = None
    steps: int = 0
    seconds: float = 0.0
    loss: float = math.nan
    fraction: float = 0.0
    history: list[tuple[int, float, float]] = field(default_factory=list)  # steps, seconds, loss


@dataclass(frozen=True)
class LossDisplay:
    """How a learner's loss is shown to the user."""

    key: str = "loss"  # the column in history.csv
    label: str = "loss"
    power: float | None = None  # if set, the loss is shown in decibels below this

    def value(self, loss: float) -> float:
        return loss if self.power is None else decibels(self.power, loss)

    def text(self, loss: float) -> str:
        if self.power is None:
            return f"{self.label} {loss:.3g}"
        return f"{self.label} {self.value(loss):.1f} dB"


@dataclass
class Stage:
    """One run of the loop. A fit has one or more."""

    name: str
    display: LossDisplay
    outcome: Outcome


class Trainer(Protocol):
    folder: Path | None  # the run folder, for previews written while training

    def run(
        self,
        learner: Learner,
        limits: Limits,
        name: str = "fit",
        display: LossDisplay = ...,
        watch: Callable[[Outcome], None] | None = None,
    ) -> Outcome:
        """Run the loop, with the progress bar, checkpoints, resuming and Ctrl-C.

        A resumed fit calls `Job.fit` again from the top; a stage that was finished then only loads
        its learner's last state. After Ctrl-C, each remaining stage takes a single step.
        """

    def aside(self, learner: Stepper, limits: Limits, name: str) -> None:
        """Run the loop with the progress bar and Ctrl-C, for work that is no stage of the fit, such
        as a baseline. It is not checkpointed, so call this within `keep`."""

    def keep(self, name: str, work: Callable[[], State]) -> State:
        """The result of `work`, on the host. Checkpoints hold it in place of the stages that made
        it, and a resumed fit gets it back without the work."""

    def say(self, text: str) -> None:
        """Tell the user something, on standard error."""


def run(
    learner: Stepper,
    limits: Limits,
    outcome: Outcome | None = None,
    observe: Callable[[Outcome], None] = lambda _: None,
    interrupted: Callable[[], bool] = lambda: False,
    clock: Callable[[], float] = time.perf_counter,
) -> Outcome:
    """Advance until a limit is met. Pass the `outcome` of an earlier call to continue it."""
    outcome = outcome or Outcome()
    while outcome.reason is None:
        start = clock()
        progress = learner.advance(limits.spent(outcome.steps, outcome.seconds))
        outcome.seconds += clock() - start
        outcome.steps, outcome.loss = progress.steps, progress.loss
        spent = limits.spent(progress.steps + progress.partial, outcome.seconds)
        outcome.fraction = max(progress.fraction, spent)
        outcome.history.append((outcome.steps, outcome.seconds, outcome.loss))
        outcome.reason = _reason(progress, limits, outcome.seconds)
        if outcome.reason is None and interrupted():
            outcome.reason = "interrupted"
        observe(outcome)
    return outcome


def _reason(progress: Progress, limits: Limits, seconds: float) -> Reason | None:
    if not math.isfinite(progress.loss):
        return "diverged"
    if progress.finished:
        return progress.finished
    if limits.steps is not None and progress.steps >= limits.steps:
        return "steps"
    if limits.seconds is not None and seconds >= limits.seconds:
        return "time"
    return None
