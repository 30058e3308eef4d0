"""What pictures, sound and volumes share: their goal, and the verdict on their fit."""

import math

from inr_cli.fields.layout import Layout
from inr_cli.fitting.fit import Fitted
from inr_cli.solvers.scheduler import Goal

_EXACT_PSNR = 120  # a target from here up asks for the signal itself, in its faint parts too
# Of its own variance, the most that a tile keeps in such a fit; and in one without a target, the
# most at which it may be left alone for being faint.
EXACT_SHARE, _LEAST_EFFORT = 1e-6, 1e-2
_LEAST_GAIN = 0.95  # of the trivial answer's error: a fifth of a decibel


def asks_for_all(target_psnr: float | None) -> bool:
    return (target_psnr or 0) >= _EXACT_PSNR


def goal_for(mse: float, quantum: float | None, layout: Layout, exact: bool) -> Goal:
    """Where the target is fine enough to give back the file's own levels, no tile may fall short.

    That is so from an RMS error of a seventh of half a level. A tile is held to so little that
    even if one value has all of its error, that value is still rounded to the right level.
    """
    if not mse:
        return Goal(share=_LEAST_EFFORT)
    if quantum and mse <= 1.01 * (quantum / 14) ** 2:
        values = min(math.prod(axis.tile for axis in layout.axes), 256)  # float32 allows no more
        return Goal(mse, (quantum / 2) ** 2 / values)
    return Goal(mse, share=EXACT_SHARE if exact else None)


def recheck_target(fitted: Fitted, error: float, target_psnr: float | None) -> None:
    """On a bent scale, the solver's loss only approximates `error`, the MSE over the range²."""
    if fitted.outcome.reason == "target" and target_psnr and error > 10 ** (-target_psnr / 10):
        fitted.outcome.reason = "converged"


def verdict(
    fitted: Fitted, error: float, trivial: float, name: str
) -> tuple[list[str], str | None]:
    """Warnings and the failure, given the MSE of the fit and of the trivial answer `name`."""
    if error < _LEAST_GAIN * trivial or trivial < 1e-24:
        return [], None
    text = f"The fit is no better than {name}."
    if fitted.outcome.reason == "target":
        return [f"{text} The target is met by that already; raise --target-psnr."], None
    if fitted.outcome.reason == "interrupted":
        return [text], None
    rate = ", or lower solver.rate" if "best_step" in fitted.extra else ""  # only descent has one
    return [], f"{text} Give it more --steps, --time or --params{rate}."
