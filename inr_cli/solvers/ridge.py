"""Ridge regression in float64, and its reading as a Gaussian process.

In y = Φc + e, each weight has the prior variance s. Row i is the mean of mᵢ readings, and its error
has the variance s·(floorᵢ + λ/mᵢ). So y has the covariance s·K, with K = ΦΦᵀ + diag(floor + λ/m).
"""

import copy
from typing import Self

import torch
from torch import Tensor

PENALTIES = torch.logspace(-12, 3, 121, dtype=torch.float64)  # for rows of Φ with a norm near 1
_ROUNDING = 2e-12  # of the mean of K's diagonal. With less, its factorisation can fail.


class Ridge:
    def __init__(self, phi: Tensor, counts: Tensor, floor: Tensor) -> None:
        """Φ is [rows, features]."""
        self.phi, self.counts, self.gram = phi, counts, phi @ phi.T
        self.floor = floor + _ROUNDING * self.gram.diagonal().mean()
        self.gram.diagonal().add_(self.floor)

    def of_rows(self, rows: Tensor, counts: Tensor) -> Self:
        """That of some of its rows, without forming ΦΦᵀ again."""
        part = copy.copy(self)
        part.phi, part.gram = self.phi[rows], self.gram[rows][:, rows]
        part.counts, part.floor = counts, self.floor[rows]
        return part

    def replace_rows(self, rows: Tensor, phi: Tensor) -> None:
        self.phi[rows] = phi
        self.gram[rows] = products = phi @ self.phi.T
        self.gram[:, rows] = products.T
        self.gram[rows, rows] += self.floor[rows]

    def evidence(self, y: Tensor) -> Tensor:
        """[2, penalties]: yᵀK⁻¹y and log det K, which make up the marginal likelihood."""
        root = self.counts.sqrt()
        values, vectors = torch.linalg.eigh(root[:, None] * self.gram * root)
        shifted = values.maximum(self.floor.min()) + PENALTIES.to(values)[:, None]
        misfit = ((root * y @ vectors).square() / shifted).sum(1)
        return torch.stack([misfit, shifted.log().sum(1) - self.counts.log().sum()])

    def solve(self, y: Tensor, penalty: float) -> Tensor:
        """The posterior mean of c [features, columns], for y [rows, columns]."""
        covariance = self.gram.clone()
        covariance.diagonal().add_(penalty / self.counts)
        return self.phi.T @ torch.cholesky_solve(y, torch.linalg.cholesky_ex(covariance).L)

    def simulated(self, weights: Tensor, noise: Tensor, penalty: float) -> Tensor:
        """y for s = 1, from standard normal draws [features, columns] and [rows, columns]. What
        `solve` then misses of those weights is a draw of its error (Matheron's rule)."""
        return self.phi @ weights + (self.floor + penalty / self.counts).sqrt()[:, None] * noise


def by_normal_equations(
    gram: Tensor, right: Tensor, penalty: float, draws: Tensor
) -> tuple[Tensor, Tensor]:
    """With no floor, from ΦᵀMΦ and ΦᵀMy, where M = diag(m): the posterior mean of c, and its errors
    for standard normal draws. Their covariance is λ·(ΦᵀMΦ + λ)⁻¹."""
    shifted, penalty = gram.clone(), max(penalty, 1e-15 * float(gram.trace()))
    shifted.diagonal().add_(penalty)
    lower = torch.linalg.cholesky_ex(shifted).L
    errors = torch.linalg.solve_triangular(lower.T, draws, upper=True) * penalty**0.5
    return torch.cholesky_solve(right, lower), errors


def damped_solve(design: Tensor, y: Tensor, root_penalty: float) -> Tensor:
    """c for one λ = root_penalty², by QR, which keeps the digits that a Gram matrix would lose."""
    count = design.shape[1]
    ridge = root_penalty * torch.eye(count, dtype=design.dtype, device=design.device)
    q, r = torch.linalg.qr(torch.cat([design, ridge]))
    return torch.linalg.solve_triangular(r, q[: len(design)].T @ y, upper=True)
