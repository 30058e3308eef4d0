"""The dense refit: gap filling from a few atoms and the table's covariance together.

A row is x = S g + L c + e. L holds the principal components of the training rows, c is standard
normal and e is white noise. With g = 0 this is ridge regression on the known entries. Each g_i
has a variance of its own, found by sparse Bayesian learning (Tipping, 2001), which tells similar
atoms apart where an L1 penalty cannot. It all runs on the CPU, since it needs float64.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from inr_cli.apps.vn.inference import Sparsity

MOST_COMPONENTS = 256
MOST_ROWS = 4000
CANDIDATE_ATOMS = 64  # for each row: those with the largest L1 codes
ITERATIONS = 7
INITIAL_NOISE, LEAST_NOISE = 0.1, 1e-5  # as shares of what regression leaves unexplained
CHUNK_VALUES = 500_000  # so that a chunk stays in the cache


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
        self, rows: Tensor, mask: Tensor, sparse: Tensor, options: Sequence[Sparsity]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The estimate (N, width) and its codes (N, count), for each option.

        `sparse` holds the rows' L1 codes.
        """
        rows, sparse = rows.cpu().double(), sparse.cpu().double()
        mask = mask.cpu().double().expand_as(rows)
        size = max(1, CHUNK_VALUES // ((len(self.components) + CANDIDATE_ATOMS) * rows.shape[1]))
        chunks = zip(rows.split(size), mask.split(size), sparse.split(size), strict=True)
        solved = [list(self._solve_chunk(*chunk, options)) for chunk in chunks]
        for by_chunk in zip(*solved, strict=True):
            g, c = (torch.cat(parts) for parts in zip(*by_chunk, strict=True))
            codes = g + c @ self._component_codes
            yield (g @ self.atoms + c @ self.components if self.free else codes @ self.atoms), codes

    def _solve_chunk(
        self, rows: Tensor, mask: Tensor, sparse: Tensor, options: Sequence[Sparsity]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """g and c for each option. Its ridge is the variance of e, over that of a column."""
        rank, width = self.components.shape
        initial, chosen = sparse.abs().topk(min(CANDIDATE_ATOMS, sparse.shape[1]))
        seen = self.components * mask[:, None]  # L on the known entries, (N, rank, width)
        given = torch.cat([self.atoms[chosen], rows[:, None]], dim=1) * mask[:, None]  # [S, x]
        among, across, own = seen @ self.components.T, seen @ given.mT, given @ given.mT
        known = mask.sum(1, True).clamp_min(1)
        for ridge, group in groupby(options, lambda option: option.ridge):
            weights = [option.atom_weight or 0.0 for option in group]
            damping = ridge / width * torch.eye(rank, dtype=rows.dtype)  # rows have length 1
            factor = torch.linalg.cholesky_ex(among + damping).L
            whitened = torch.linalg.solve_triangular(factor, across, upper=False)
            values = torch.zeros_like(initial)
            if any(weights):
                # Integrating c out leaves the Schur complement as the Gram matrix of [S, x].
                values = sparse_bayes(own - whitened.mT @ whitened, known, initial)
            both = torch.cat([whitened[..., -1:], whitened[..., :-1] @ values[..., None]], dim=2)
            for_row, for_atoms = torch.linalg.solve_triangular(factor.mT, both, upper=True).unbind(
                2
            )
            g = torch.zeros_like(sparse).scatter(1, chosen, values)
            for weight in weights:
                yield weight * g, for_row - weight * for_atoms
