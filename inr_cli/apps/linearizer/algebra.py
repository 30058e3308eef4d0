"""The linear algebra of f(x) = g_y^-1(A g_x(x)) (Berman, Hallak and Shocher, arXiv 2510.08570).

f is linear between the vector spaces that g_x and g_y induce, so whatever can be done with the
matrix A can be done with the network.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.apps.linearizer.invertible import Invertible


@dataclass(frozen=True, eq=False)
class LowRank:
    """The matrix `left @ right.T`, which is never formed. Vectors are rows."""

    left: Tensor  # (outputs, rank)
    right: Tensor  # (inputs, rank)

    def __call__(self, vectors: Tensor) -> Tensor:
        return vectors @ self.right @ self.left.T

    def __matmul__(self, first: "LowRank") -> "LowRank":
        return LowRank(self.left @ (self.right.T @ first.left), first.right)

    def transpose(self) -> "LowRank":
        return LowRank(self.right, self.left)

    def power(self, exponent: int) -> "LowRank":
        """(L R^T)^n = L (R^T L)^(n-1) R^T."""
        if exponent < 1:
            raise ValueError(f"The exponent must be at least 1, not {exponent}.")
        core = torch.linalg.matrix_power(self.right.T @ self.left, exponent - 1)
        return LowRank(self.left @ core, self.right)

    def svd(self) -> tuple[Tensor, Tensor, Tensor]:
        """U, s, V with A = U diag(s) V^T, less the singular values that are rounding error.

        It is computed on the CPU, since Apple's mps has no QR.
        """
        device = self.left.device
        left, right = torch.linalg.qr(self.left.cpu()), torch.linalg.qr(self.right.cpu())
        u, values, vt = torch.linalg.svd(left.R @ right.R.T, full_matrices=False)
        kept = values > values[0] * len(values) * torch.finfo(values.dtype).eps
        u, v = left.Q @ u[:, kept], right.Q @ vt[kept].T
        return u.to(device), values[kept].to(device), v.to(device)

    def pseudo_inverse(self) -> "LowRank":
        u, values, v = self.svd()
        return LowRank(v / values, u)


@dataclass(frozen=True)
class InducedSpace:
    """The vector space in which g is linear. Every argument is a batch."""

    g: Invertible

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.g.inverse(self.g(x) + self.g(y))

    def scale(self, factor: float, x: Tensor) -> Tensor:
        return self.g.inverse(factor * self.g(x))

    def inner(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.g(x) * self.g(y)).sum(1)


class Decomposition(NamedTuple):
    """f maps inputs[i] to values[i] times outputs[i], in the induced sense."""

    outputs: Tensor
    values: Tensor
    inputs: Tensor


@dataclass(frozen=True)
class Linearizer:
    """f(x) = g_y^-1(A g_x(x))."""

    g_x: Invertible
    matrix: LowRank
    g_y: Invertible

    def __call__(self, x: Tensor) -> Tensor:
        return self.g_y.inverse(self.matrix(self.g_x(x)))

    def __matmul__(self, first: "Linearizer") -> "Linearizer":
        """This network after `first`."""
        if first.g_y is not self.g_x:
            raise ValueError(
                "To compose two Linearizers, the first's g_y must be the second's g_x."
            )
        return Linearizer(first.g_x, self.matrix @ first.matrix, self.g_y)

    def power(self, exponent: int) -> "Linearizer":
        """f applied `exponent` times, at the cost of once."""
        if self.g_x is not self.g_y:
            raise ValueError("A Linearizer has powers only if its g_x is its g_y.")
        return Linearizer(self.g_x, self.matrix.power(exponent), self.g_y)

    def transpose(self) -> "Linearizer":
        return Linearizer(self.g_y, self.matrix.transpose(), self.g_x)

    def pseudo_inverse(self) -> "Linearizer":
        return Linearizer(self.g_y, self.matrix.pseudo_inverse(), self.g_x)

    def svd(self) -> Decomposition:
        u, values, v = self.matrix.svd()
        return Decomposition(self.g_y.inverse(u.T), values, self.g_x.inverse(v.T))
