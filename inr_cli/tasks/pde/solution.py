"""What a solve found, on tiles or on one network, and the evidence for it."""

import dataclasses
import math
from collections.abc import Callable

from torch import Tensor

from inr_cli.equations.window import Solved
from inr_cli.fields.field import Field
from inr_cli.fitting.adaptive.uncertainty import Constants
from inr_cli.loop import Limits, LossDisplay, Outcome
from inr_cli.tasks.pde.settings import PdeSettings

FAILED = 1e-2  # the relative residual above which a solve fails
ROUGH = 1e-3  # and above which it gets a warning. Both hold for its estimated error too.
DEFAULT_SECONDS = 300.0  # for a hard problem that keeps gaining
_DESCENT_STEPS = 5000
DISPLAY = LossDisplay("residual", "relative residual")


@dataclasses.dataclass
class Solution:
    field: Field  # in the unknowns' own units
    solved: list[Solved]  # the same with its derivatives, window by window
    outcomes: list[Outcome]
    windows: int
    residuals: dict[str, float]  # of each equation and condition, over the size of its terms
    sizes: dict[str, float]  # of those terms
    # For an equation's label: points [axes, count], and how much of its residual lies at each.
    spread: Callable[[str], tuple[Tensor, Tensor] | None]
    undefined: str | None = None  # the label of an equation whose residual was not finite
    is_lost: bool = False  # an evolution broke off
    cause: str | None = None  # of that, or of an ODE's large residual, with its remedy
    other: str | None = None  # how another solution, from a second start, differs
    # The start of each window, and the estimated relative error by its end.
    errors: list[tuple[float, float]] = dataclasses.field(default_factory=list)
    constants: Constants = dataclasses.field(default_factory=lambda: Constants([], [], []))
    # The constants after each round, and the unknowns that the data leave open.
    trace: list[list[float]] = dataclasses.field(default_factory=list)
    undetermined: list[int] = dataclasses.field(default_factory=list)

    @property
    def is_tiled(self) -> bool:
        return self.field.banks[0].hidden is not None

    @property
    def error(self) -> float:
        """As estimated; 0 if it was not."""
        return max((error for _, error in self.errors), default=0.0)

    @property
    def residual(self) -> float:
        return math.hypot(*self.residuals.values())


def is_complete(outcomes: list[Outcome]) -> bool:
    """Whether every stage ended of its own accord."""
    return all(outcome.reason in ("target", "converged") for outcome in outcomes)


def limits(settings: PdeSettings, earlier: list[Outcome], left: int = 1) -> Limits:
    """The share of what the earlier stages have left, for one of `left` more."""
    most_steps, most_seconds = settings.steps, settings.time
    steps, seconds = sum(o.steps for o in earlier), sum(o.seconds for o in earlier)
    if most_steps is None and most_seconds is None:
        dense = settings.solver.name == "lm"
        most_steps, most_seconds = (None, DEFAULT_SECONDS) if dense else (_DESCENT_STEPS, None)
    return Limits(
        most_steps and max(1, (most_steps - steps) // left),
        most_seconds and max(1e-9, (most_seconds - seconds) / left),
    )
