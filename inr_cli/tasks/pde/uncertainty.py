"""What the data can say: standard errors, what they leave open, and whether the misfit is noise."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from inr_cli.equations.collocation import Collocation
from inr_cli.equations.places import Place
from inr_cli.equations.sampling import Validation, counts, weighted
from inr_cli.equations.tree import Symbol
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved, size_of
from inr_cli.fields.derivatives import Linearization
from inr_cli.solvers.dense import lower_gram

_POOL, _PROBES = 4, 128  # points to choose from for each one used; points at which to judge a field
_UNDETERMINED = 0.25  # of an unknown's size: its standard error in half of the domain
_LEAST_RESIDUAL = 1e-6  # a fit that is closer by luck determines nothing more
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


class Sensitivity:
    """Near the optimum, any quantity q with gradient g is linear in the residuals:
    δq = gᵀ(JᵀJ)⁻¹Jᵀ·δr. The data's noise passes through this, and so does what remains of the
    equations' residual."""

    def __init__(self, solved: Solved, weights: dict[str, float], points: int, seed: int) -> None:
        self.solved, self.problem = solved, solved.window.problem
        sizes = counts(self.problem, points)
        samples = Validation.of(solved, [_POOL * count for count in sizes], seed).thinned(sizes)
        samples = weighted(self.problem, samples, weights)
        system = Collocation(solved.window, solved.bank.network, samples)
        residuals, jacobian = system.linearize(solved.theta)
        self._lower = _factorized(lower_gram(jacobian, solved.window.compute))
        self._data: list[tuple[Tensor, float]] = []  # for each unknown: J's rows, and a variance
        self._unmet = 0.0  # the same for the equations, whose residuals are not independent
        rows = system.by_constraint(torch.arange(len(residuals), device=residuals.device))
        for part, own in zip(self.problem.constraints, map(torch.flatten, rows), strict=True):
            loss = float(residuals[own].square().sum())
            if part.kind == "data":
                leverage = torch.linalg.solve_triangular(self._lower, jacobian[own].T, upper=False)
                freedom = max(len(own) - float(leverage.square().sum()), 1)
                self._data.append((jacobian[own], loss / freedom))
            elif part.kind != "smoothness":
                self._unmet += loss / math.sqrt(len(own) or 1)

    def _variances(self, gradients: Tensor, least_unmet: float = 0.0) -> Tensor:
        """For gradients [quantities, θ]."""
        solved = torch.cholesky_solve(gradients.T, self._lower)
        rest, variance = (gradients.T * solved).sum(0), torch.zeros_like(solved[0])
        for rows, noise in self._data:
            gain = (rows @ solved).square().sum(0)
            variance += noise * gain
            rest -= gain
        # What the data do not explain rests on the equations, or on nothing but the ridge.
        largest = max(self._unmet, least_unmet, *(noise for _, noise in self._data))
        return variance + rest.clamp(min=0) * largest

    def constants(self) -> Constants:
        guesses, size, lower = self.problem.parameters, self.solved.bank.network.size, self._lower
        picks = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)[size:]
        values = self.solved.window.parameters(self.solved.scalars).values()
        errors = self._variances(picks).sqrt().tolist()
        # The last block of the factor is the information about the constants alone.
        own = lower[size:, size:]
        inflation = (torch.cholesky_inverse(own).diagonal() * own.square().sum(1)).tolist()
        return Constants(
            {name: float(value) for name, value in zip(guesses, values, strict=True)},
            {name: e * size_of(guesses[name]) for name, e in zip(guesses, errors, strict=True)},
            [name for name, factor in zip(guesses, inflation, strict=True) if factor > _ENTANGLED],
        )

    def undetermined(self) -> list[int]:
        """The unknowns that could be far from this solution, and fit as well."""
        bank, domain = self.solved.bank, self.problem.domain
        x = domain.inputs(Place().sample(domain, _PROBES, 0).x).to(bank.theta.device)
        linear, loose = Linearization(bank.network, bank.theta, x[None], [()]), []
        gradients = x.new_zeros(x.shape[1], len(self._lower))
        for k in range(len(self.problem.unknowns)):
            seeds = x.new_zeros(1, bank.network.outputs, x.shape[1])
            seeds[0, k] = 1
            linear.rows(seeds, gradients[:, : bank.network.size])
            if not self._variances(gradients, _LEAST_RESIDUAL**2).median() < _UNDETERMINED**2:
                loose.append(k)
        return loose

    def warnings(self) -> list[str]:
        problem, scale = self.problem, self.solved.window.units.scale
        noisy = any(rms(m) > _VISIBLE_MISFIT * scale[k] for k, m in misfits(self.solved).items())
        warnings = _pattern_warnings(self.solved)
        if loose := [problem.unknowns[k] for k in self.undetermined()]:
            warnings.append(
                f"The data and conditions do not determine {' and '.join(loose)}: quite different "
                "solutions fit as well as this one. Add conditions, or data where there are none."
            )
        return warnings + [
            f"The data are noisy, so {problem.unknowns[k]} was smoothed. It has no error bar, and "
            "detail that the data cannot show is missing from it."
            for k in problem.free_functions
            if noisy
        ]


def _factorized(gram: Tensor) -> Tensor:
    diagonal = gram.diagonal()
    diagonal += _RIDGE * (diagonal + 1e-3 * diagonal.mean())
    return torch.linalg.cholesky_ex(gram).L


def misfits(solved: Solved) -> dict[int, Tensor]:
    """For each measured unknown, the fit less the data."""
    observed = ((Symbol("unknown", k), p) for k, p in solved.window.problem.observations.items())
    return {s.which: solved.values(p.x, [s])[s] - p.measured[0] for s, p in observed}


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
