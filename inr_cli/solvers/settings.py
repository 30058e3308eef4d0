"""How a field is trained."""

from typing import Annotated, Literal

from pydantic import Field

from inr_cli.settings import Count, NonNegative, Positive, Settings

Beta = Annotated[float, Field(ge=0, lt=1)]


class Scales(Settings):
    """One for each role that a parameter can have."""

    first: NonNegative = 1.0  # the relative size of the first layer's steps
    second: NonNegative = 1.0  # the same for the layer that reads the first one
    hidden: NonNegative = 1.0  # the same for any later ones
    readout: NonNegative = 1.0  # the same for the output layer
    activation: NonNegative = 1.0  # the same for LRNN's v, and an activation's coefficients
    inner: NonNegative = 1.0  # the same for LRNN's a and b
    norm: NonNegative = 1.0  # the same for LayerNorm's gains and biases
    encoding: NonNegative = 1.0  # the same for an encoding's table


class SolverSettings(Settings):
    name: Literal["lm", "soap", "adam"] = "lm"  # lm is Levenberg-Marquardt
    scales: Scales = Scales()

    damping: Positive = 0.3  # LM: at the start, relative to the mean curvature
    between: NonNegative = 0.0  # LM: the weight of a place between the samples; a sample's is 1
    guide_steps: int = Field(0, ge=0, le=1000)  # LM: an exact fit's mean steps with those places

    rate: Positive = 1e-2  # SOAP and Adam: the learning rate
    batch: Count | None = None  # SOAP and Adam: samples a step; None: all of them
    betas: tuple[Beta, Beta] = (0.9, 0.99)  # SOAP and Adam: the decay of the two moments
    refresh: Count = 20  # SOAP: steps between two updates of its bases
    schedule: Literal["hold", "constant", "stairs", "exponential"] = "hold"  # of the rate
    hold: float = Field(0.3, ge=0, lt=1)  # hold: the share of the run before the linear decay
    decay: Positive = 0.8  # stairs: the factor every `decay_steps`; exponential: over the run
    decay_steps: Count = 100  # stairs: the steps between two decays

    def unread(self) -> dict[str, str]:
        solver = f"the solver {self.name}"
        schedules = {"hold": {"hold"}, "stairs": {"decay", "decay_steps"}, "exponential": {"decay"}}
        of_schedules = set().union(*schedules.values())
        if self.name == "lm":
            descent = {"rate", "batch", "betas", "refresh", "schedule", *of_schedules}
            return dict.fromkeys(descent, solver)
        unread = dict.fromkeys(("damping", "between", "guide_steps"), solver)
        if self.name == "adam":
            unread["refresh"] = solver
        others = of_schedules - schedules.get(self.schedule, set())
        return unread | dict.fromkeys(others, f"the schedule {self.schedule}")
