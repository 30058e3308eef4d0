"""What the data can say about fitted constants and fields."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.derivatives import Linearization
from inr_cli.fitting.adaptive.readouts import ReadoutFit
from inr_cli.solvers.dense import lower_gram
from inr_cli.terms.collocation import Collocation, Trained

_LEAST_RESIDUAL = 1e-6  # a fit that is closer by luck determines nothing more
_SETTLED = 1e-3  # of a constant: a change that matters to nobody, however exact the data
_RIDGE = 1e-13  # of each diagonal entry of JᵀJ, which is singular in a network's weights


class Constants(NamedTuple):
    values: list[float]
    errors: list[float]  # standard errors
    inflation: list[float]  # of each variance, against what it would be if the others were known
    have_settled: bool = True  # whether another step would move them by less than their errors


def _factorized(gram: Tensor) -> Tensor:
    ridge = _RIDGE * (gram.diagonal() + 1e-3 * gram.diagonal().mean())
    return torch.linalg.cholesky_ex(gram + ridge.diag()).L


def _inflation(lower: Tensor) -> list[float]:
    return (torch.cholesky_inverse(lower).diagonal() * lower.square().sum(1)).tolist()


def on_tiles(fit: ReadoutFit, fitted: int) -> Constants:
    """The equations are as good as exact, and the data are weighed by their noise, so this is
    σ²(JᵀJ)⁻¹ of an ordinary regression. The data must fix `fitted` numbers."""
    system, fit.damping, fit.holds_constants = fit.system(), 0.0, False
    step, values = fit.linear_solution(system), fit.estimates.constants
    lower, loss = _factorized(step.information), system.first_loss()
    data = {term: factor for term, factor in system.factors.items() if term.kind == "data"}
    stated = max((float(w.max()) * term.term.term.noise for term, w in data.items()), default=0)
    freedom = sum(int(factor.count_nonzero()) for factor in data.values()) - fitted
    variance = _noise(loss.data, freedom, stated) if data else 0.0
    errors = (torch.cholesky_inverse(lower).diagonal() * (variance + loss.exact)).sqrt()
    errors = (errors * system.constant_units).where(system.constant_units > 0, math.inf)
    is_moving = (step.constants * system.constant_units).abs() > errors + _SETTLED * values.abs()
    return Constants(values.tolist(), errors.tolist(), _inflation(lower), not is_moving.any())


def _noise(loss: float, freedom: float, stated: float) -> float:
    """The variance of a row of data: what the misfit shows, but no less than was stated. It is NaN
    if the fit has used up all the rows, and nothing was stated."""
    if freedom < 0.5:
        return stated**2 or math.nan
    return max(loss / freedom, stated**2)


class Sensitivity:
    """Of one network. Near the optimum, any quantity q with gradient g is linear in the residuals:
    δq = gᵀ(JᵀJ)⁻¹Jᵀ·δr. The data's noise passes through this, and so does what remains of the
    equations' residual."""

    def __init__(self, rows: Collocation, trained: Trained) -> None:
        self.frame, self.trained = rows.frame, trained
        residuals, jacobian = rows.linearize(trained.theta)
        self._lower = _factorized(lower_gram(jacobian, rows.compute))
        self._data: list[tuple[Tensor, float]] = []  # for each unknown: J's rows, and a variance
        self._unmet = 0.0  # the same for the equations, whose residuals are not independent
        numbers = rows.by_term(torch.arange(len(residuals), device=residuals.device))
        for term, own in zip(rows.terms, map(torch.flatten, numbers), strict=True):
            loss = float(residuals[own].square().sum())
            if term.kind == "data":
                leverage = torch.linalg.solve_triangular(self._lower, jacobian[own].T, upper=False)
                freedom = int(term.share.count_nonzero()) - float(leverage.square().sum())
                stated = term.noise * float(term.share.max()) ** 0.5 / term.sizes[0]
                self._data.append((jacobian[own], _noise(loss, freedom, stated)))
            elif term.kind != "smoothness":
                self._unmet += loss / math.sqrt(len(own) or 1)

    def _variances(self, gradients: Tensor, least_unmet: float, unknown_noise: float) -> Tensor:
        """For gradients [quantities, θ]."""
        solved = torch.cholesky_solve(gradients.T, self._lower)
        rest, variance = (gradients.T * solved).sum(0), torch.zeros_like(solved[0])
        data = [(rows, unknown_noise if math.isnan(own) else own) for rows, own in self._data]
        for rows, noise in data:
            gain = (rows @ solved).square().sum(0)
            variance += noise * gain
            rest -= gain
        # What the data do not explain rests on the equations, or on nothing but the ridge.
        largest = max(self._unmet, least_unmet, *(noise for _, noise in data))
        return variance + rest.clamp(min=0) * largest

    def constants(self) -> Constants:
        size, lower = self.trained.bank.network.size, self._lower
        picks = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)[size:]
        errors = self._variances(picks, 0, math.nan).sqrt() * lower.new_tensor(
            self.frame.constant_sizes
        )
        values = self.frame.constants(self.trained.scalars).tolist()
        # The last block of the factor is the information about the constants alone.
        return Constants(values, errors.tolist(), _inflation(lower[size:, size:]))

    def field_errors(self, x: Tensor) -> list[float]:
        """Each channel's median standard error at x [axes, points], over its scale."""
        bank = self.trained.bank
        inputs = 2 * x.to(bank.theta.device)[None] - 1
        linear, errors = Linearization(bank.network, bank.theta, inputs, [()]), []
        gradients = inputs.new_zeros(x.shape[1], len(self._lower))
        for channel in range(bank.network.outputs):
            seeds = inputs.new_zeros(1, bank.network.outputs, x.shape[1])
            seeds[0, channel] = 1
            linear.rows(seeds, gradients[:, : bank.network.size])
            errors.append(float(self._variances(gradients, _LEAST_RESIDUAL**2, 0).median().sqrt()))
        return errors
