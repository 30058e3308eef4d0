"""What the data can say: the fitted constants' standard errors, and whether the misfit is noise."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from inr_cli.solvers.dense import lower_gram
from inr_cli.tasks.pde.collocation import Collocation
from inr_cli.tasks.pde.sampling import Validation, counts, weighted
from inr_cli.tasks.pde.tree import Symbol
from inr_cli.tasks.pde.units import rms
from inr_cli.tasks.pde.window import Solved, size_of

_RIDGE = 1e-13  # of each diagonal entry of JᵀJ, which is singular in the network's weights
_ENTANGLED = 1e4  # a constant's variance, against what it would be if the others were known
_VISIBLE_MISFIT = 1e-3  # of an unknown's size: a pattern in a smaller misfit is not reported
_PATTERN, _SIGNIFICANCE = 0.4, 3.0  # neighbours' correlation, and that in its standard errors


@dataclass
class Constants:
    values: dict[str, float]
    errors: dict[str, float]
    entangled: list[str]  # only a combination of these is determined

    def report(self) -> dict[str, dict[str, float]]:
        return {name: {"value": v, "std": self.errors[name]} for name, v in self.values.items()}

    def warnings(self) -> list[str]:
        warnings = [
            f"The data say little about {name}: its standard error is {self.errors[name]:.2g}, "
            f"for a value of {value:.2g}. Unless it is near 0, add data where it has an effect."
            for name, value in self.values.items()
            if not self.errors[name] < abs(value) / 2 and name not in self.entangled
        ]
        if self.entangled:
            warnings.append(
                f"The data cannot tell {' and '.join(self.entangled)} apart: other values fit "
                "them as well. Fix one under 'constants', or measure something more."
            )
        return warnings


def constants(solved: Solved, weights: dict[str, float], points: int, seed: int) -> Constants:
    """The constants are linear in the residuals near the optimum: δp = G·δr with G = (JᵀJ)⁻¹Jᵀ.
    Noise in the data passes through G, and so does what remains of the equations' residual."""
    window, problem, size = solved.window, solved.window.problem, solved.bank.network.size
    sizes = counts(problem, points)
    samples = Validation.of(solved, [4 * count for count in sizes], seed).thinned(sizes)
    system = Collocation(window, solved.bank.network, weighted(problem, samples, weights))
    residuals, jacobian = system.linearize(solved.theta)
    lower = _factorized(lower_gram(jacobian, window.compute))
    picks = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)[:, size:]
    inverse = torch.cholesky_solve(picks, lower)  # the constants' columns of (JᵀJ)⁻¹
    influence = jacobian @ inverse

    variance, explained = inverse.new_zeros(inverse.shape[1]), inverse.new_zeros(inverse.shape[1])
    rows = system.by_constraint(torch.arange(len(residuals), device=residuals.device))
    noises, unmet = [], residuals.new_zeros(())
    for part, own in zip(problem.constraints, map(torch.flatten, rows), strict=True):
        if part.kind == "data":
            leverage = torch.linalg.solve_triangular(lower, jacobian[own].T, upper=False)
            freedom = (len(own) - leverage.square().sum()).clamp(min=1)
            noises.append(residuals[own].square().sum() / freedom)
            variance += noises[-1] * influence[own].square().sum(0)
            explained += influence[own].square().sum(0)
        elif part.kind != "smoothness":
            unmet += residuals[own].square().sum() / max(len(own), 1) ** 0.5
    # What the data do not explain rests on the equations, or on nothing but the ridge.
    variance += (inverse[size:].diagonal() - explained).clamp(min=0) * max([unmet, *noises])

    names, values = list(problem.parameters), window.parameters(solved.scalars).values()
    errors = [
        math.sqrt(v) * size_of(g)
        for v, g in zip(variance.tolist(), problem.parameters.values(), strict=True)
    ]
    # The last block of the factor gives the information about the constants alone.
    inflation = inverse[size:].diagonal() * lower[size:, size:].square().sum(1)
    entangled = [name for name, k in zip(names, inflation.tolist(), strict=True) if k > _ENTANGLED]
    return Constants(
        dict(zip(names, map(float, values), strict=True)),
        dict(zip(names, errors, strict=True)),
        entangled,
    )


def _factorized(gram: Tensor) -> Tensor:
    diagonal = gram.diagonal()
    diagonal += _RIDGE * (diagonal + 1e-3 * diagonal.mean())
    return torch.linalg.cholesky_ex(gram).L


def misfits(solved: Solved) -> dict[int, Tensor]:
    """For each measured unknown, the fit less the data."""
    observed = ((Symbol("unknown", k), p) for k, p in solved.window.problem.observations.items())
    return {s.which: solved.values(p.x, [s])[s] - p.measured[0] for s, p in observed}


def data_warnings(solved: Solved) -> list[str]:
    problem, scale = solved.window.problem, solved.window.units.scale
    noisy = any(rms(misfit) > _VISIBLE_MISFIT * scale[k] for k, misfit in misfits(solved).items())
    smoothed = [
        f"The data are noisy, so {problem.unknowns[k]} was smoothed. It has no error bar, and "
        "detail that the data cannot show is missing from it."
        for k in problem.free_functions
        if noisy
    ]
    return _pattern_warnings(solved) + smoothed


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
