"""What a task gives the runner, and what it gets from it. See docs/architecture.md.

A task's `task.py` describes it without torch. Its `job.py` and its model load when they are used.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from inr_cli.settings import RunSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from inr_cli.formats.models import StoredModel
    from inr_cli.kernels.compute import Compute
    from inr_cli.loop import Stage, Trainer


@dataclass
class Result:
    stored: StoredModel
    model: dict[str, Any]  # the report's `model`: name, parameters, networks, parameters_per_value
    shape: list[int]  # of the input
    metrics: dict[str, Any]
    write: Callable[[Path], dict[str, Any]]  # writes into the run folder; returns `written`
    draw: Callable[[Figure, list[Stage]], None]  # sizes and fills summary.png
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None  # why this is no success; it is still saved, and the exit code is 1
    sounds: Callable[[], dict[str, bytes]] = dict  # WAV files for report.html's players, by title
    extra: dict[str, Any] = field(default_factory=dict)  # more top-level keys of the report


class Job(Protocol):
    def fit(self, trainer: Trainer) -> None:
        """Train. This call is the report's `seconds.fit`."""

    def stored(self) -> StoredModel:
        """What was trained. It is saved before it is scored."""

    def result(self) -> Result:
        """Score what was trained."""


@dataclass(frozen=True)
class CompareRules:
    """How `inrfit compare` treats a task."""

    # "module:function". It gets (path, settings, a run's folder, fitted models by their titles),
    # and returns a function for each panel that draws it on given axes.
    panels: str
    budget: Mapping[str, Any] = field(default_factory=dict)  # settings, unless the user gave them
    budget_with_presets: bool = False  # the budget also applies where a preset is named


@dataclass(frozen=True)
class Task:
    """A task's package exports one of these as `task.TASK`."""

    settings: type[RunSettings]
    job: str  # "module:Class". It reads and checks everything, and writes nothing.
    model: str  # "module:Class". Its `open` gives what `inr_cli.load` returns.
    # The names, or glob patterns, of the files that the job itself writes into a run folder.
    outputs: Callable[[Any], list[str]]
    suffixes: tuple[str, ...] = ()  # taken from a folder; with none, a folder is one input
    # Which of a folder's files, and of their folders, are inputs. None: the files with a suffix.
    inputs_among: Callable[[list[Path]], list[Path]] | None = None
    headline: tuple[str, ...] = ()  # the scores that tables of many runs show, the best first
    comparison: CompareRules | None = None
    # From the header alone: the number of values to fit.
    count_values: Callable[[Path, Any], int] | None = None
    # Without torch, and so at once: refuses an input that is over a limit, or cut off.
    check_input: Callable[[Path, Any], None] | None = None
    # Files that the input itself names. Their contents are part of a run's identity.
    linked_files: Callable[[Path], list[Path]] = lambda _: []
    # The settings at which a fit stops as 'target'. One that the user gives replaces the others.
    targets: tuple[str, ...] = ()
    signal: str | None = None  # "module:function" from (path, settings) to the input's values
    array_suffix: str | None = ".npy"  # the kind of file that an array stands for, if it can
    takes_complex: bool = False  # such an array may be complex
    checkpoint: int = 1  # raise it when the learners' saved state changes its meaning

    def prepare(self, path: Path, settings: RunSettings, compute: Compute) -> Job:
        return resolve_name(self.job)(path, settings, compute)

    def open(self, stored: StoredModel, compute: Compute) -> Any:
        return resolve_name(self.model).open(stored, compute)
