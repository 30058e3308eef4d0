"""How a field is trained."""

from typing import Annotated, Literal

from pydantic import Field

from inr_cli.settings import Count, NonNegative, Positive, Settings

Beta = Annotated[float, Field(ge=0, lt=1)]


class Scales(Settings):
    """The relative size of a step, for each role that a parameter can have."""

    first: NonNegative = 1.0
    second: NonNegative = 1.0  # the layer that reads the first one
    hidden: NonNegative = 1.0  # any later ones
    readout: NonNegative = 1.0
    activation: NonNegative = 1.0  # LRNN's v, and the coefficients of a learnable activation
    inner: NonNegative = 1.0  # LRNN's a and b
    norm: NonNegative = 1.0
    encoding: NonNegative = 1.0


class SolverSettings(Settings):
    name: Literal["lm", "soap", "adam"] = "lm"
    scales: Scales = Scales()

    # Levenberg-Marquardt
    damping: Positive = 0.3  # at the start, relative to the mean curvature
    guide_steps: int = Field(0, ge=0, le=1000)  # first steps, taken between the samples

    # SOAP and Adam
    rate: Positive = 1e-2
    batch: Count | None = None  # samples a step; None: all of them
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    refresh: Count = 20  # SOAP: steps between two updates of its bases
    schedule: Literal["hold", "constant", "stairs", "exponential"] = "hold"
    hold: float = Field(0.3, ge=0, lt=1)  # hold: the share of the run before the linear decay
    decay: Positive = 0.8  # stairs: the factor every `decay_steps`; exponential: over the run
    decay_steps: Count = 100

    def unread(self) -> dict[str, str]:
        solver = f"the solver {self.name}"
        schedules = {"hold": {"hold"}, "stairs": {"decay", "decay_steps"}, "exponential": {"decay"}}
        of_schedules = set().union(*schedules.values())
        if self.name == "lm":
            descent = {"rate", "batch", "betas", "refresh", "schedule", *of_schedules}
            return dict.fromkeys(descent, solver)
        unread = dict.fromkeys(("damping", "guide_steps"), solver)
        if self.name == "adam":
            unread["refresh"] = solver
        others = of_schedules - schedules.get(self.schedule, set())
        return unread | dict.fromkeys(others, f"the schedule {self.schedule}")
