"""Levenberg-Marquardt in float64 on one dense Jacobian, with corrections for curvature.

`marquardt.py` serves thousands of tiny float32 problems whose Jacobians are never formed. Here
there is one problem, and JᵀJ costs so much more than a residual that each factorisation is used
several times.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.kernels.compute import Compute, even_slices
from inr_cli.loop import Progress, State
from inr_cli.solvers.marquardt import scale_vector
from inr_cli.solvers.settings import SolverSettings

DAMPING_RANGE = (1e-16, 1e6)  # relative to the mean curvature
_ROUNDING = 1e-14  # of a diagonal entry: with less added, the factorisation can fail
_STRIP = 128  # columns of J in one job of the Gram product
_LARGEST_BEND = 0.5  # a step is shortened until its correction is at most this share of it
_RELAX = 0.5  # the damping's factor after a full step downhill
_UPHILL = 30.0  # the factor by which a step may raise the loss
_SETTLING = 10.0  # a settling step is damped this much more, to end on the valley's floor


class LeastSquares(Protocol):
    def residuals(self, theta: Tensor) -> Tensor:
        """[rows], for θ [1, parameters]."""

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals and their Jacobian [rows, parameters]."""


class Stacked:
    """Several problems as one, whose squared residuals sum to a mean over `values`."""

    def __init__(self, parts: Sequence[LeastSquares], values: int = 1) -> None:
        self.parts, self.factor = parts, values**-0.5

    def residuals(self, theta: Tensor) -> Tensor:
        return torch.cat([part.residuals(theta) for part in self.parts]) * self.factor

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        residuals, jacobians = zip(*(part.linearize(theta) for part in self.parts), strict=True)
        return torch.cat(residuals) * self.factor, torch.cat(jacobians).mul_(self.factor)


class DenseLearner:
    """Trains one network, and any `scalars` of size 1, which follow its weights in θ.

    Its owner may change `problem` or `bank`, and then clears `linear`.
    """

    def __init__(
        self, bank: Bank, settings: SolverSettings, compute: Compute, problem: LeastSquares | None
    ) -> None:
        self.bank, self.problem, self.compute = bank, problem, compute
        self.scales, self.damping = settings.scales, settings.damping
        self.linear: Linearized | None = None
        self.scalars = bank.theta.new_zeros(1, 0)
        self.steps, self.holds_scalars = 0, False

    @property
    def theta(self) -> Tensor:
        return torch.cat([self.bank.theta, self.scalars], 1)

    @property
    def step_scale(self) -> Tensor:
        scale = scale_vector(self.bank.network, self.scales, self.bank.theta).clamp(min=1e-30)
        return torch.cat(
            [scale, torch.full_like(self.scalars[0], 1e-30 if self.holds_scalars else 1)]
        )

    def step(
        self, corrections: int = 2, settling: bool = False, allow_uphill: bool = False
    ) -> float:
        """Returns the loss of the weights that it keeps. See `trials` and `accept_step`."""
        assert self.problem is not None
        network, theta = self.bank.network, self.theta
        self.linear = self.linear or linearize(self.problem, theta, self.compute)
        damping = self.damping * (_SETTLING if settling else 1)
        thetas, on_device = trials(self.problem, self.linear, damping, self.step_scale, corrections)
        outcome = on_device.tolist()  # the step's one wait for the device
        kept, damping = accept_step(outcome, self.damping, allow_uphill)
        self.damping = max(damping, self.damping) if settling else damping
        self.steps += 1
        if kept:
            weights, self.scalars = thetas[kept].tensor_split([network.size], 1)
            self.bank, self.linear = Bank(network, weights), None
        return outcome[kept]

    def advance(self, spent: float) -> Progress:
        loss = self.step()
        return Progress(self.steps, loss, "converged" if self.damping == DAMPING_RANGE[1] else None)

    def state_dict(self) -> State:
        numbers = torch.tensor([self.steps, self.damping], dtype=torch.float64)
        return {"theta": self.theta, "numbers": numbers}

    def load_state_dict(self, state: State) -> None:
        network, theta = self.bank.network, state["theta"].to(self.compute.device)
        weights, self.scalars = theta.tensor_split([network.size], 1)
        self.bank = Bank(network, weights)
        steps, self.damping = state["numbers"].tolist()
        self.steps = int(steps)


class Linearized(NamedTuple):
    """It stays valid after a rejected step."""

    theta: Tensor
    residuals: Tensor
    jacobian: Tensor
    gram: Tensor


def linearize(problem: LeastSquares, theta: Tensor, compute: Compute) -> Linearized:
    residuals, jacobian = problem.linearize(theta)
    return Linearized(theta, residuals, jacobian, lower_gram(jacobian, compute))


def lower_gram(jacobian: Tensor, compute: Compute) -> Tensor:
    """JᵀJ, of which only the lower triangle is sure to be set. That nearly halves a CPU's work."""
    size = jacobian.shape[1]
    if jacobian.device.type != "cpu":
        return jacobian.T @ jacobian
    gram = jacobian.new_zeros(size, size)

    def strip(rows: slice) -> None:
        torch.mm(jacobian[:, rows].T, jacobian[:, : rows.stop], out=gram[rows, : rows.stop])

    compute.each(strip, even_slices(size, -(-size // _STRIP))[::-1])
    return gram


def damped_solver(at: Linearized, damping: float, scale: Tensor) -> Callable[[Tensor], Tensor]:
    """From residuals r to the δ that minimises |r + Jδ|² + λ|δ/scale|². It is NaN on failure."""
    curvature, shifted = at.gram.diagonal(), at.gram.clone()
    shifted.diagonal().add_(damping * curvature.mean() / scale**2 + _ROUNDING * curvature)
    lower, failed = torch.linalg.cholesky_ex(shifted)

    def solve(residuals: Tensor) -> Tensor:
        slope = (residuals @ at.jacobian)[:, None]
        halfway = torch.linalg.solve_triangular(lower, slope, upper=False)
        step = -torch.linalg.solve_triangular(lower.T, halfway, upper=True)[:, 0]
        return step.masked_fill(failed != 0, math.nan)

    return solve


def trials(
    problem: LeastSquares, at: Linearized, damping: float, scale: Tensor, corrections: int
) -> tuple[list[Tensor], Tensor]:
    """Candidates for the next θ, starting with θ itself. Nothing here waits for the device.

    The tensor holds their losses, and last the share of the straight step that was taken.

    The straight step δ is that of `damped_solver`. The valleys of a network's loss are
    curved, so the true residual r(θ + δ) misses r + Jδ. Solving again for what it missed bends the
    step: once is geodesic acceleration, and each repeat lands nearer the valley's floor.
    """
    solve = damped_solver(at, damping, scale)
    straight = step = solve(at.residuals)
    thetas, found = [at.theta, at.theta + step], [at.residuals, problem.residuals(at.theta + step)]
    length = step.new_ones(())
    for count in range(corrections):
        bend = solve(found[-1] - at.residuals - at.jacobian @ step)
        if count == 0:  # the bend grows as the square of the step's length
            length = _LARGEST_BEND * (straight / scale).norm() / (bend / scale).norm()
            length = length.clamp(max=1)
            straight, bend = length * straight, length**2 * bend
        step = straight + bend
        thetas.append(at.theta + step)
        found.append(problem.residuals(thetas[-1]))
    return thetas, torch.cat([torch.stack(found).square().sum(1), length[None]])


def accept_step(outcome: list[float], damping: float, allow_uphill: bool) -> tuple[int, float]:
    """The candidate to keep, and the next damping.

    A step that goes uphill has left the valley's floor, but the next step returns to it
    at no cost, and the ground gained along the valley is kept.
    """
    *losses, length = outcome
    finite = [loss if math.isfinite(loss) else math.inf for loss in losses]
    best = min(range(1, len(finite)), key=finite.__getitem__)
    if finite[best] < finite[0]:
        factor = _RELAX if length == 1 else min(4, 1 / length)
    elif allow_uphill and finite[best] < _UPHILL * finite[0]:
        factor = 1.5
    else:
        best, factor = 0, 4
    return best, min(max(damping * factor, DAMPING_RANGE[0]), DAMPING_RANGE[1])
