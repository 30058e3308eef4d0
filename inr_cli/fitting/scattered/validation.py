"""What held-out rows tell of a scattered fit: its error, and the scale of its uncertainty."""

from typing import NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor

from inr_cli.fitting.scattered.folds import Folds, in_blocks, in_hull, singly
from inr_cli.fitting.scattered.level import Fits, Levels
from inr_cli.fitting.scattered.rows import Rows
from inr_cli.fitting.work import Work

_COVERED, _DEVIATIONS = 0.9, 1.645  # that share of a normal error lies within so many
_PRIOR_BLOCKS = 30  # the posterior's own scale weighs as much as so many held-out blocks
_LEAST_FREEDOM = 8  # degrees of it, since the rows within a block tell of the scale too


class Validation(NamedTuple):
    rows: Rows
    beside: Folds  # of single rows, which tell whether a level helps
    across: Folds  # the same, or blocks where the rows leave gaps
    fits: Fits  # all rows, then the folds; at the map's places, the hull's, and the scored rows
    mapped: int  # places

    def nothing_fitted(self) -> Levels:
        residuals = self.rows.values[:, None].expand(self.fits.used.shape)
        return Levels([], residuals, residuals.new_zeros(len(self.fits.places)), 0.0)

    def misses(self, levels: Levels) -> Tensor:
        """The value less the fit that lacks it, at the scored rows."""
        scored = self.across.scored
        return levels.residuals[scored, self.fits.asking[-len(scored) :]]

    def error_beside_rows(self, levels: Levels) -> float:
        """The mean square, with each place's mean counted once for each of its readings."""
        scored = self.beside.scored
        squares = levels.residuals[scored, 1 + self.beside.fold[scored]].square()
        return float(squares @ self.rows.counts[scored] / self.rows.counts[scored].sum())

    def deviations(self, levels: Levels, noise: float) -> tuple[Tensor, float]:
        """The standard deviation at the map's places, and the RMS error to expect in the hull.
        `noise` is a reading's variance.

        Both are the posterior's, scaled by the held-out rows: the first to cover most of them, and
        the second to match their mean square. These differ where a few errors are far larger.
        """
        scored, blocks = self.across.scored, self.across.blocks
        expected = levels.variance[-len(scored) :] + noise / self.rows.counts[scored]
        squares = self.misses(levels).square() / expected
        # What is noise in a miss says nothing of the map.
        signal = float((levels.variance[-len(scored) :] / expected).mean())
        trust = signal * blocks / (blocks + _PRIOR_BLOCKS)
        mapped, hull = levels.variance[: -len(scored)].tensor_split([self.mapped])
        covering = (squares.quantile(_COVERED) / _DEVIATIONS**2) ** trust
        # A scale from few blocks is uncertain itself, which widens it as in Student's t.
        # Neighbours are alike, so two blocks count as one.
        covering *= (stdtrit(max(1 + blocks / 2, _LEAST_FREEDOM), 0.975) / 1.96) ** 2
        return (covering * mapped).sqrt(), float((squares.mean() ** trust * hull.mean()).sqrt())


def planned(
    rows: Rows, places: Tensor, stretch: tuple[float, ...], share: float, seed: int
) -> Work[Validation]:
    """Gaps are measured after the stretch, where the signal changes alike in all directions."""
    hull, metric = in_hull(rows.positions, seed), torch.tensor(stretch)
    yield
    blocks = yield from in_blocks(rows.positions * metric, hull * metric, share, seed)
    beside = singly(len(rows.values), share, seed)
    across, kinds = blocks or beside, [beside, blocks] if blocks else [beside]
    used = [torch.ones(len(rows.values), dtype=torch.bool)]
    used += [folds.fold != k for folds in kinds for k in range(folds.number)]
    asking = len(used) - across.number + across.fold[across.scored]
    asking = torch.cat([asking.new_zeros(len(places) + len(hull)), asking])
    fits = Fits(
        torch.stack(used, 1), torch.cat([places, hull, rows.positions[across.scored]]), asking
    )
    return Validation(rows, beside, across, fits, len(places))
