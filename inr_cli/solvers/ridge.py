"""Ridge regression in float64: |y - Φc|² + λ|c|², and the leave-one-out error of every λ.

The Gram matrix is formed on the smaller side of Φ [rows, features]. With more rows than features,
a solution needs Φ only in parts.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# For rows of Φ with a norm near 1. Below 1e-11, rounding spoils the factorisation.
PENALTIES = torch.logspace(-11, 3, 43, dtype=torch.float64)
_ROWS_AT_ONCE = 2048


class Ridge:
    def __init__(self, design: Callable[[slice], Tensor], y: Tensor, features: int) -> None:
        """`design` gives rows of Φ, and y is [rows, channels]."""
        self.design, self.y, self.wide = design, y, len(y) <= features
        if self.wide:
            self.phi = design(slice(None))
            self.gram, self.right = self.phi @ self.phi.T, y
            return
        self.gram, self.right = y.new_zeros(features, features), y.new_zeros(features, y.shape[1])
        for start in range(0, len(y), _ROWS_AT_ONCE):
            phi = design(rows := slice(start, start + _ROWS_AT_ONCE))
            self.gram.addmm_(phi.T, phi)
            self.right.addmm_(phi.T, y[rows])

    def left_out(self) -> Tensor:
        """[penalties, channels]: the summed squared error at rows, each left out in turn. That
        error is the row's residual over 1 - its leverage."""
        values, vectors = torch.linalg.eigh(self.gram)
        penalties = PENALTIES.to(values)[:, None]
        inverse = 1 / (values.clamp(min=0) + penalties)
        solutions = inverse[..., None] * (vectors.T @ self.right)
        if self.wide:  # the factor λ, which both have, cancels
            errors = vectors @ solutions / (inverse @ vectors.square().T)[..., None]
            return errors.square().sum(1)
        projected = self.design(slice(None)) @ vectors
        leverage = (inverse @ projected.square().T).clamp(max=1 - 1e-12)
        return ((self.y - projected @ solutions) / (1 - leverage[..., None])).square().sum(1)

    def solve(self, penalties: list[float]) -> Tensor:
        """c [features, channels], given each channel's λ."""
        columns, rounding = [], 1e-15 * self.gram.trace()
        for penalty, right in zip(penalties, self.right.split(1, 1), strict=True):
            shifted = self.gram.clone()
            shifted.diagonal().add_(penalty + rounding)
            columns.append(torch.cholesky_solve(right, torch.linalg.cholesky_ex(shifted).L))
        return self.phi.T @ torch.cat(columns, 1) if self.wide else torch.cat(columns, 1)


def damped_solve(design: Tensor, y: Tensor, root_penalty: float) -> Tensor:
    """c for one λ = root_penalty², by QR, which keeps the digits that a Gram matrix would lose."""
    count = design.shape[1]
    ridge = root_penalty * torch.eye(count, dtype=design.dtype, device=design.device)
    q, r = torch.linalg.qr(torch.cat([design, ridge]))
    return torch.linalg.solve_triangular(r, q[: len(design)].T @ y, upper=True)
