"""The dense refit: gap filling from a few atoms and the table's covariance together.

A row is x = S g + L c + e. L holds the principal components of the training rows, c is standard
normal and e is white noise. With g = 0 this is ridge regression on the known entries. Each g_i
has a variance of its own, found by sparse Bayesian learning (Tipping, 2001), which tells similar
atoms apart where an L1 penalty cannot. It all runs on the CPU, since it needs float64.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOST_COMPONENTS = 256
MOST_ROWS = 4000
CANDIDATE_ATOMS = 64  # for each row: those with the largest L1 codes
ITERATIONS = 5
INITIAL_NOISE, LEAST_NOISE = 0.1, 1e-4  # as shares of what regression leaves unexplained
CHUNK_VALUES = 2_000_000


def principal_components(rows: Tensor) -> Tensor:
    """L, (rank, width), for which L^T L is the rows' second moment about zero."""
    rows = rows[:MOST_ROWS].cpu().double()
    _, values, vectors = torch.linalg.svd(rows, full_matrices=False)
    return (values[:, None] * vectors / len(rows) ** 0.5)[:MOST_COMPONENTS].float()


def sparse_bayes(gram: Tensor, known: Tensor, initial: Tensor) -> Tensor:
    """The posterior mean of g in x = S g + e, by MacKay's updates of all the variances.

    `gram` is that of [S, x], (N, atoms + 1, atoms + 1). `known` (N, 1) counts the entries of x.
    """
    among, drive, power = gram[:, :-1, :-1], gram[:, :-1, -1], gram[:, -1, -1:].clamp_min(1e-100)
    variances = initial.square()
    noise = INITIAL_NOISE * power / known
    identity = torch.eye(among.shape[1], dtype=gram.dtype)
    for _ in range(ITERATIONS):
        # In terms of D = diag(variances / noise)^(1/2), so that a variance may be zero.
        d = (variances / noise).sqrt()
        inverse = torch.linalg.inv_ex(identity + d[:, :, None] * among * d[:, None]).inverse
        code = d * (inverse @ (d * drive)[..., None])[..., 0]
        determined = (1 - inverse.diagonal(dim1=1, dim2=2)).clamp_min(1e-12)
        variances = code.square() / determined
        misfit = power + (code * ((among @ code[..., None])[..., 0] - 2 * drive)).sum(1, True)
        freedom = (known - determined.sum(1, True)).clamp_min(1)
        noise = torch.maximum(misfit / freedom, LEAST_NOISE * power / known)
    return code.nan_to_num(0, 0, 0)


class DenseRefit:
    """`atoms` is (count, width) and `components` (rank, width).

    If `free`, an estimate may leave the span of the atoms. Otherwise it is `codes @ atoms`.
    """

    def __init__(self, atoms: Tensor, components: Tensor, free: bool) -> None:
        self.atoms = atoms.cpu().double()
        self.components = components.cpu().double()
        self.free = free
        # Directions that the atoms barely span would need huge codes.
        self._component_codes = self.components @ torch.linalg.pinv(self.atoms, rtol=1e-5)

    def solve(
        self, rows: Tensor, mask: Tensor, sparse: Tensor, ridge: float, weights: Sequence[float]
    ) -> list[tuple[Tensor, Tensor]]:
        """The estimate (N, width) and its codes (N, count), for each weight of the term S g.

        `sparse` holds the rows' L1 codes. `ridge` is the variance of e, over that of a column.
        """
        rows, sparse = rows.cpu().double(), sparse.cpu().double()
        mask = mask.cpu().double().expand_as(rows)
        size = max(1, CHUNK_VALUES // ((len(self.components) + CANDIDATE_ATOMS) * rows.shape[1]))
        chunks = zip(rows.split(size), mask.split(size), sparse.split(size), strict=True)
        solved = zip(*(self._solve_chunk(*chunk, ridge) for chunk in chunks), strict=True)
        code, for_rows, for_code = (torch.cat(parts) for parts in solved)
        results = []
        for weight in weights:
            dense = for_rows - weight * for_code  # c, for x - weight S g
            codes = weight * code + dense @ self._component_codes
            estimate = weight * code @ self.atoms + dense @ self.components
            results.append((estimate if self.free else codes @ self.atoms, codes))
        return results

    def _solve_chunk(
        self, rows: Tensor, mask: Tensor, sparse: Tensor, ridge: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """g; and the c that regression gives for x and for S g."""
        rank, width = self.components.shape
        initial, chosen = sparse.abs().topk(min(CANDIDATE_ATOMS, sparse.shape[1]))
        seen = self.components * mask[:, None]  # (N, rank, width)
        targets = torch.cat([self.atoms[chosen], rows[:, None]], dim=1) * mask[:, None]  # [S, x]
        damping = ridge / width * torch.eye(rank, dtype=rows.dtype)  # a typical row has length 1
        factor = torch.linalg.cholesky_ex(seen @ self.components.T + damping).L
        whitened = torch.linalg.solve_triangular(factor, seen @ targets.mT, upper=False)
        # Integrating c out leaves the Schur complement as the Gram matrix of [S, x].
        gram = targets @ targets.mT - whitened.mT @ whitened
        values = sparse_bayes(gram, mask.sum(1, True).clamp_min(1), initial)
        both = torch.cat([whitened[..., -1:], whitened[..., :-1] @ values[..., None]], dim=2)
        dense = torch.linalg.solve_triangular(factor.mT, both, upper=True)
        return torch.zeros_like(sparse).scatter(1, chosen, values), dense[..., 0], dense[..., 1]
