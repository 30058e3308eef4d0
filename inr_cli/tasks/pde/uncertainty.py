"""What to tell the user about fitted constants, and about a misfit that is not noise."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from inr_cli.equations.tree import Symbol
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved
from inr_cli.tasks.pde.solution import Solution, is_complete
from inr_cli.terms.outliers import outliers

_ENTANGLED = 1e4  # a constant's variance, against what it would be if the others were known
_VISIBLE_MISFIT = 1e-3  # of an unknown's size: a pattern in a smaller misfit is not reported
_WORSE, _FEW_VALUES = 1.2, 5  # times the misfit of a constant; and too few values to tell that
_PATTERN, _SIGNIFICANCE = 0.4, 3.0  # neighbours' correlation, and that in its standard errors


def constants(solution: Solution) -> dict[str, dict[str, float]]:
    """As in the report."""
    named = zip(solution.solved[0].window.problem.parameters, *solution.constants[:2], strict=False)
    return {name: {"value": value, "std": std} for name, value, std in named}


class Misfit(NamedTuple):
    """Of one unknown, at its data's points."""

    x: Tensor  # [axes, points], in shares
    values: Tensor  # the fit less the data
    weighted: Tensor  # times each value's relative precision
    is_outlier: Tensor

    def kept(self) -> "Misfit":
        return Misfit(*(own[..., ~self.is_outlier] for own in self))


def misfits(solved: Solved) -> dict[int, Misfit]:
    window, found = solved.window, {}
    for k, points in window.problem.observations.items():
        (values,) = solved.values(points.x, [Symbol("unknown", k)]).values()
        x, misfit = window.problem.domain.to_unit(points.x), values - points.measured[0]
        weighted = misfit * points.measured[1]
        found[k] = Misfit(x, misfit, weighted, outliers(x, weighted, window.units.scale[k]))
    return found


def outlier_count(solved: Solved) -> int:
    """The rows that have one."""
    return len({tuple(x) for m in misfits(solved).values() for x in m.x.T[m.is_outlier].tolist()})


def failure(solution: Solution) -> str | None:
    """Any solution worth having fits the data at least as well as their mean does."""
    solved = solution.solved[0]
    problem = solved.window.problem
    for k, misfit in misfits(solved).items():
        values, precision = problem.observations[k].measured[:, ~misfit.is_outlier]
        mean = values @ precision.square() / precision.square().sum()
        own, of_mean = rms(misfit.kept().weighted), rms((values - mean) * precision)
        if len(values) >= _FEW_VALUES and own > _WORSE * of_mean > 0:
            return (
                f"The fit misses the data for {problem.unknowns[k]} by {own:.2g} (RMS), and a "
                f"constant only by {of_mean:.2g}. Try other first guesses, and check that the "
                "equations and conditions describe these data."
            )
    if not solution.constants.have_settled and is_complete(solution.outcomes):
        return "The constants had not settled. Start again with their values as first guesses."
    return None


def warnings(solution: Solution) -> list[str]:
    (solved,) = solution.solved
    problem, scale = solved.window.problem, solved.window.units.scale
    found = _pattern_warnings(solved)
    if count := outlier_count(solved):
        found.append(
            f"{count:,} row(s) of the data have an outlier, which was left out. "
            "They lie far from the fit, and their neighbours do not."
        )
    if loose := [problem.unknowns[k] for k in solution.undetermined]:
        found.append(
            f"The data and conditions do not determine {' and '.join(loose)}: quite different "
            "solutions fit as well as this one. Add conditions, or data where there are none."
        )
    if any(rms(m.kept().values) > _VISIBLE_MISFIT * scale[k] for k, m in misfits(solved).items()):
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
        if own["std"] >= abs(own["value"]) / 2 and name not in entangled
    ]
    if unknown := [name for name, own in fitted.items() if math.isnan(own["std"])]:
        found.append(
            f"There is no error bar for {' and '.join(unknown)}: the fit has as many free numbers "
            "as the data has values, so the noise cannot show. Add rows, or a column NAME_std."
        )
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
        x, values = misfit.kept().x.T.numpy(), misfit.kept().weighted.numpy()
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
