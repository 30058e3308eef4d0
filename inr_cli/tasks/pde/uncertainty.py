"""What to tell the user about fitted constants, and about a misfit that is not noise."""

import math

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from inr_cli.equations.tree import Symbol
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved
from inr_cli.tasks.pde.solution import Solution

_ENTANGLED = 1e4  # a constant's variance, against what it would be if the others were known
_VISIBLE_MISFIT = 1e-3  # of an unknown's size: a pattern in a smaller misfit is not reported
_PATTERN, _SIGNIFICANCE = 0.4, 3.0  # neighbours' correlation, and that in its standard errors


def constants(solution: Solution) -> dict[str, dict[str, float]]:
    """As in the report."""
    named = zip(solution.solved[0].window.problem.parameters, *solution.constants[:2], strict=True)
    return {name: {"value": value, "std": std} for name, value, std in named}


def misfits(solved: Solved) -> dict[int, Tensor]:
    """For each measured unknown, the fit less the data."""
    observed = ((Symbol("unknown", k), p) for k, p in solved.window.problem.observations.items())
    return {s.which: solved.values(p.x, [s])[s] - p.measured[0] for s, p in observed}


def warnings(solution: Solution) -> list[str]:
    (solved,) = solution.solved
    problem, scale = solved.window.problem, solved.window.units.scale
    found = _pattern_warnings(solved)
    if loose := [problem.unknowns[k] for k in solution.undetermined]:
        found.append(
            f"The data and conditions do not determine {' and '.join(loose)}: quite different "
            "solutions fit as well as this one. Add conditions, or data where there are none."
        )
    if any(rms(misfit) > _VISIBLE_MISFIT * scale[k] for k, misfit in misfits(solved).items()):
        found += [
            f"The data are noisy, so {problem.unknowns[k]} was smoothed. It has no error bar, and "
            "detail that the data cannot show is missing from it."
            for k in problem.free_functions
        ]
    return found + _constant_warnings(solution)


def _constant_warnings(solution: Solution) -> list[str]:
    fitted = constants(solution)
    inflation = zip(fitted, solution.constants.inflation, strict=True)
    entangled = [name for name, factor in inflation if factor > _ENTANGLED]
    found = [
        f"The data say little about {name}: its standard error is {own['std']:.2g}, "
        f"for a value of {own['value']:.2g}. Unless it is near 0, add data where it has an effect."
        for name, own in fitted.items()
        if not own["std"] < abs(own["value"]) / 2 and name not in entangled
    ]
    if entangled:
        found.append(
            f"The data cannot tell {' and '.join(entangled)} apart: other values fit "
            "them as well. Fix one under 'constants', or measure something more."
        )
    return found


def _pattern_warnings(solved: Solved) -> list[str]:
    """Noise is unrelated from one point to the next. A wrong equation's misfit is not."""
    problem, warnings = solved.window.problem, []
    for k, misfit in misfits(solved).items():
        x, values = problem.domain.to_local(problem.observations[k].x).T.numpy(), misfit.numpy()
        size = math.sqrt(np.mean(values**2))
        if len(x) < 3 or not size > _VISIBLE_MISFIT * solved.window.units.scale[k]:
            continue
        pairs = KDTree(x).query(x, 2)[1]
        nearest = np.where(pairs[:, 1] == np.arange(len(x)), pairs[:, 0], pairs[:, 1])
        correlation = np.mean(values * values[nearest]) / size**2
        if correlation > min(max(_PATTERN, _SIGNIFICANCE / math.sqrt(len(x))), 0.8):
            warnings.append(
                f"The fit misses the data for {problem.unknowns[k]} by {size:.2g} (RMS), in a "
                "pattern that is not noise. The equations or conditions may not describe these "
                "data, or a first guess is too far off. Do not trust the standard errors."
            )
    return warnings
