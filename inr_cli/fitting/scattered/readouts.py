"""A tile's read-out for each of several fits, and draws of its error."""

from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fitting.scattered.basis import Basis
from inr_cli.fitting.scattered.smoothness import Covariance
from inr_cli.fitting.work import Work
from inr_cli.solvers.ridge import Ridge, by_normal_equations

_DRAWS = 64  # of the error, whose standard deviation is then known to 9%
_NEGLIGIBLE = 0.01  # of the noise's variance, when added up over all readings
_MOST_ACTIVE, _ROWS_AT_ONCE = 2048, 512


class Readings(NamedTuple):
    x: Tensor  # [rows, axes], in the tile
    counts: Tensor
    used: Tensor  # [rows, fits]; the first fit has them all
    values: Tensor  # [rows, fits]
    asking: Tensor  # the fits whose errors are wanted


class Solution(NamedTuple):
    fits: Tensor  # those that have the same rows here
    weights: Tensor  # [features, fits], over their prior deviations
    errors: Tensor  # [features, draws], likewise. Unless they are wanted, there may be no draws.


def _summed(group: Tensor, rows: Tensor) -> Tensor:
    return rows.new_zeros(int(group.max()) + 1, rows.shape[1]).index_add_(0, group, rows)


class Readouts:
    """Of tiles that share a basis and a covariance. Each has at `most` so many cells."""

    def __init__(self, basis: Basis, covariance: Covariance, most: int) -> None:
        self.basis, self.penalty, self.upload = basis, covariance.penalty, basis.compute.upload
        self.deviations, self.tail = basis.prior(covariance.smoothness)
        random = torch.Generator().manual_seed(basis.seed)
        self._weights, self._noise = (
            self.upload(torch.randn(count, _DRAWS, generator=random, dtype=torch.float64))
            for count in (len(self.deviations), most)
        )

    def solved(self, data: Readings, cell: Tensor, tail_shares: Tensor) -> Work[list[Solution]]:
        """Where noise drowns the tail, rows are independent and cells would only lose detail. Few
        neurons matter then, so all rows are affordable."""
        least = _NEGLIGIBLE * self.penalty / float(data.counts.sum())
        if self.tail < least and len(cell) > 2 * len(tail_shares):
            active = (self.deviations**2 > least).nonzero()[:, 0]
            if len(active) <= _MOST_ACTIVE:
                return self._by_rows(data, active)
        return self._by_cells(data, cell, tail_shares)

    def _by_rows(self, data: Readings, active: Tensor) -> Work[list[Solution]]:
        fits = data.used.shape[1]
        grams = self._weights.new_zeros(fits, len(active), len(active))  # all rows; those left out
        rights = self._weights.new_zeros(len(active), fits)
        for rows in torch.arange(len(data.x)).split(_ROWS_AT_ONCE):
            root, used = data.counts[rows, None].sqrt(), data.used[rows]
            phi = self.basis.features(data.x[rows])[:, active] * self.deviations[active]
            phi *= self.upload(root)
            rights.addmm_(phi.T, self.upload(root * used * data.values[rows]))
            for k in range(fits):
                part = phi[self.upload((~used[:, k]).nonzero()[:, 0])] if k else phi
                grams[k].addmm_(part.T, part)
            yield
        solutions = []
        for k in range(fits):
            weights, errors = torch.zeros_like(self._weights[:, :1]), self._weights.clone()
            gram = grams[0] - grams[k] if k else grams[0]
            weights[active], errors[active] = by_normal_equations(
                gram, rights[:, k, None], self.penalty, errors[active]
            )
            solutions.append(Solution(torch.tensor([k]), weights, errors))
            yield
        return solutions

    def _by_cells(self, data: Readings, cell: Tensor, tail_shares: Tensor) -> Work[list[Solution]]:
        upload, used = self.upload, data.used
        weights = data.counts[:, None] * used
        totals = _summed(cell, weights)  # [cells, fits]
        means = _summed(cell, weights * data.values) / totals
        # The rows of a cell that are in the same fits are summed once for all of them.
        kinds = 2 ** used.shape[1]
        kind = (used * 2 ** torch.arange(used.shape[1])).sum(1)
        keys, group = (cell * kinds + kind).unique(return_inverse=True)
        sums = (yield from self.basis.sums(data.x, group, data.counts)).mul_(self.deviations)

        def features(fit: int, cells: Tensor) -> Tensor:
            """Their means in some cells, over the rows that a fit has."""
            own = (torch.isin(keys // kinds, cells) & (keys >> fit & 1).bool()).nonzero()[:, 0]
            row = torch.searchsorted(cells, keys[own] // kinds)
            return _summed(upload(row), sums[upload(own)]).div_(upload(totals[cells, fit, None]))

        phi = features(0, torch.arange(len(totals)))
        whole = Ridge(phi, upload(totals[:, 0]), upload(self.tail * tail_shares))
        complete = used.all(0).nonzero()[:, 0]
        solutions = [self._solution(whole, complete, means[:, complete], data.asking)]
        for fit in (~used.all(0) & used.any(0)).nonzero():
            yield
            kept = totals[:, int(fit)].nonzero()[:, 0]
            left = totals[kept, fit]
            ridge = whole.of_rows(upload(kept), upload(left))
            if len(changed := (left < totals[kept, 0]).nonzero()[:, 0]):
                ridge.replace_rows(upload(changed), features(int(fit), kept[changed]))
            solutions.append(self._solution(ridge, fit, means[kept, fit, None], data.asking))
        return solutions

    def _solution(self, ridge: Ridge, fits: Tensor, y: Tensor, asking: Tensor) -> Solution:
        draws = _DRAWS if torch.isin(fits, asking).any() else 0
        prior, noise = self._weights[:, :draws], self._noise[: len(y), :draws]
        y = torch.cat([self.upload(y), ridge.simulated(prior, noise, self.penalty)], 1)
        weights, found = ridge.solve(y, self.penalty).split([len(fits), draws], 1)
        return Solution(fits, weights, prior - found)
