"""What a task gives the runner, and what it gets from it. See docs/architecture.md."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic import Field

from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.metrics import decibels
from inr_cli.settings import Count, Positive, Settings
from inr_cli.solvers.loop import Learner, Limits, Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RunSettings(Settings):
    """The settings that every task has."""

    seed: int = Field(0, ge=0, lt=2**32)
    steps: Count | None = None
    time: Positive | None = None  # seconds
    backend: Literal["auto", "reference"] = "auto"

    def other_inputs(self) -> list[Path]:
        """Files that settings name. Their contents are part of a run's identity."""
        return []


@dataclass(frozen=True)
class Gauge:
    """How a learner's loss is shown to the user."""

    key: str = "loss"  # the column in history.csv
    label: str = "loss"
    power: float | None = None  # if set, the loss is shown in decibels below this

    def value(self, loss: float) -> float:
        return loss if self.power is None else decibels(self.power, loss)

    def text(self, loss: float) -> str:
        return (
            f"{self.label} {loss:.3g}"
            if self.power is None
            else f"{self.label} {self.value(loss):.1f} dB"
        )


@dataclass
class Stage:
    """One run of the loop. A fit has one or more."""

    name: str
    gauge: Gauge
    outcome: Outcome


class Trainer(Protocol):
    folder: Path  # the run folder, for previews written while training

    def run(
        self,
        learner: Learner,
        limits: Limits,
        name: str = "fit",
        gauge: Gauge = ...,
        watch: Callable[[Outcome], None] | None = None,
    ) -> Outcome:
        """Run the loop, with the progress bar, checkpoints, resuming and Ctrl-C.

        A resumed fit calls `Job.fit` again from the top; a stage that was finished then only loads
        its learner's last state. After Ctrl-C, each remaining stage takes a single step.
        """

    def say(self, text: str) -> None:
        """Tell the user something, on standard error."""


@dataclass
class Result:
    stored: StoredModel
    model: dict[str, Any]  # the report's `model`: name, parameters, networks, parameters_per_value
    shape: list[int]  # of the input
    metrics: dict[str, Any]
    write: Callable[[Path], dict[str, Any]]  # writes into the run folder; returns `written`
    draw: Callable[["Figure", list[Stage]], None]  # sizes and fills summary.png
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None  # why this is no success; it is still saved, and the exit code is 1
    extra: dict[str, Any] = field(default_factory=dict)  # more top-level keys of the report


class Job(Protocol):
    def fit(self, trainer: Trainer) -> None:
        """Train. This call is the report's `seconds.fit`."""

    def result(self) -> Result:
        """Score what was trained."""


@dataclass(frozen=True)
class Task:
    """A task's package exports one of these as `task.TASK`."""

    settings: type[RunSettings]
    # Reads and checks everything, and writes nothing: (input, settings, compute) -> job.
    prepare: Callable[[Path, Any, Compute], Job]
    # What `inr_cli.load` returns for a saved model.
    open: Callable[[StoredModel, Compute], Any]
    # From the header alone: the number of values to fit. A large input gets the `fast` preset.
    count_values: Callable[[Path, Any], int] | None = None
    # Files that the input itself names. Their contents are part of a run's identity.
    linked_files: Callable[[Path], list[Path]] = lambda _: []
