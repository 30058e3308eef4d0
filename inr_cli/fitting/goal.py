"""From a target for the whole signal to what each tile must reach."""

import math

from inr_cli.fields.layout import Layout
from inr_cli.solvers.scheduler import Goal

_EXACT_PSNR = 120  # a target from here up asks for the signal itself, in its faint parts too
# Of its own variance, the most that a tile keeps in such a fit; and in one without a target, the
# most at which it may be left alone for being faint.
EXACT_SHARE, _LEAST_EFFORT = 1e-6, 1e-2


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
