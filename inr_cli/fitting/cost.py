"""The memory and the time that a fit of samples takes, told before they are spent."""

from collections.abc import Callable

from inr_cli.errors import InputError
from inr_cli.loop import Outcome
from inr_cli.process import memory_limit
from inr_cli.solvers.tiles import TileLearner

# Measured on a 12-megapixel photograph. At the peak a weight is there five times: being trained,
# at its best, both again for the checkpoint, and in the field.
_LIBRARY_BYTES, _VALUE_BYTES, _PARAMETER_BYTES = 450e6, 16, 20
_RESIDUAL_BYTES = 8  # it is in the checkpoint too
# A whole fit takes as long as so many first steps, with networks that can be exact or are tight.
_EXACT_STEPS, _TIGHT_STEPS = 7, 16
_MEASURED_SECONDS, _LONG_SECONDS = 2.0, 60.0


def _peak_bytes(values: int, parameters: float) -> float:
    return _LIBRARY_BYTES + _VALUE_BYTES * values + _PARAMETER_BYTES * parameters


def require_memory(values: int, parameters: float, blended: int = 0) -> None:
    """`values` counts those that are held as floats, and `blended` those with a residual."""
    if (needed := _peak_bytes(values, parameters) + _RESIDUAL_BYTES * blended) > (
        limit := memory_limit()
    ):
        fewer = "Use --preset fast or fewer --params, or fit"
        remedy = fewer if _peak_bytes(values, 0) < limit else "Fit"
        raise InputError(
            f"This fit needs about {needed / 1e9:.1f} GB of memory, and there are "
            f"{limit / 1e9:.1f} GB. {remedy} a smaller part of the input."
        )


class Forecast:
    """Watches the first seconds of a fit on tiles. If it will be long, it says so, once."""

    def __init__(self, learner: TileLearner, values: int, say: Callable[[str], None]) -> None:
        self.learner, self.values, self.say = learner, values, say
        self.due = True

    def __call__(self, outcome: Outcome) -> None:
        if not self.due or outcome.seconds < _MEASURED_SECONDS or outcome.reason:
            return
        self.due, scheduler = False, self.learner.scheduler
        done = self.learner.steps + self.learner.partial
        exact = scheduler.ladder.exact[scheduler.rung[scheduler.rung > 0]].all()  # planes aside
        steps = min(done / max(outcome.fraction, 1e-9), _EXACT_STEPS if exact else _TIGHT_STEPS)
        if not done or (seconds := outcome.seconds * steps / done) < _LONG_SECONDS:
            return
        memory, size = _peak_bytes(self.values, scheduler.parameters), 4 * scheduler.parameters
        text = f"This fit takes roughly {seconds / 60:.0f} min and {memory / 1e9:.1f} GB of memory"
        advice = " --preset fast is lossy, but quicker and smaller." if exact else ""
        self.say(f"{text}, for a model of {size / 1e6:,.0f} MB.{advice}")
