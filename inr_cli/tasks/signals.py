"""What pictures and sound share: their goal, and the verdict on their fit."""

import math

from inr_cli.fields.layout import Layout
from inr_cli.solvers.loop import Outcome
from inr_cli.solvers.scheduler import Goal


def goal_for(mse: float, quantum: float | None, layout: Layout) -> Goal:
    """Where the target is fine enough to give back the file's own levels, no tile may fall short.

    That is so from an RMS error of a seventh of half a level. A tile is held to so little that
    even if one value has all of its error, that value is still rounded to the right level.
    """
    if quantum and mse <= 1.01 * (quantum / 14) ** 2:
        values = min(math.prod(axis.tile for axis in layout.axes), 256)  # float32 allows no more
        return Goal(mse, (quantum / 2) ** 2 / values)
    return Goal(mse)


def verdict(
    outcome: Outcome, error: float, trivial: float, name: str
) -> tuple[list[str], str | None]:
    """Warnings and the failure, given the MSE of the fit and of the trivial answer `name`."""
    if error < 0.99 * trivial or trivial < 1e-24:
        return [], None
    text = f"The fit is no better than {name}."
    if outcome.reason == "target":
        return [f"{text} The target is met by that already; raise --target-psnr."], None
    if outcome.reason == "interrupted":
        return [text], None
    return [], f"{text} Give it more steps, time or parameters, or lower solver.rate."
