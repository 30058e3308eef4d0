"""Choose a level's covariance by its marginal likelihood.

Unlike the error at rows left out, which only their nearest neighbours decide, the likelihood also
weighs how far the signal carries. That is what fills a gap, and what sets the error bars.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import KDTree
from torch import Tensor

from inr_cli.fitting.scattered.basis import Basis, Smoothness, top_frequency
from inr_cli.fitting.scattered.rows import Piece, Rows, first_in_each
from inr_cli.fitting.search import line_search
from inr_cli.fitting.work import Work, completed, trial_by_trial
from inr_cli.solvers.ridge import PENALTIES, Ridge

_ORDERS, _LOWEST_CORNER = (0.25, 30.0), 0.5
_MOST_TRIALS = 40  # of an order and a corner
# Of the deviance, and of that for each row. Chance must not stretch a signal that has no direction.
_LEAST_GAIN, _LEAST_GAIN_A_ROW = 4.0, 0.02
_MOST_MOVES, _ROUNDS = 8, 3  # of a stretch in one direction; of all stretches
_WHOLE, _PATCH, _PATCHES = 300, 200, 4  # cells; cells; patches
_TILES = 12
_READ_ROWS, _PATCH_ROWS = (
    100_000,
    5000,
)  # A penalty is a reading's noise over the signal, so a sample tells it.


class Covariance(NamedTuple):
    smoothness: Smoothness
    penalty: float  # a reading's noise, as a share of
    variance: float  # the signal's


class Block(NamedTuple):
    """Cell means, which are taken as independent of those of other blocks."""

    features: Tensor
    values: Tensor
    counts: Tensor
    tail_shares: Tensor


Score = Callable[[Smoothness], tuple[float, Covariance]]


def _block(basis: Basis, rows: Rows, piece: Piece, cell: Tensor, shares: Tensor) -> Work[Block]:
    counts = rows.counts[piece.rows]
    totals = cell.bincount(counts)
    means = cell.bincount(counts * rows.values[piece.rows]) / totals
    means, totals, shares = map(basis.compute.upload, (means, totals, shares))
    sums = yield from basis.sums(piece.x, cell, counts)
    return Block(sums / totals[:, None], means, totals, shares)


def _merged(basis: Basis, rows: Rows, piece: Piece, most: int, read: int) -> Work[Block]:
    """In at `most` so many cells, from about `read` of the rows."""
    if len(piece.rows) > read:
        cell, _ = basis.cells(piece.x, rows.counts[piece.rows], most)
        piece = piece.take(first_in_each(cell, read // (int(cell.max()) + 1)))
    cell, shares = basis.cells(piece.x, rows.counts[piece.rows], most)
    return (yield from _block(basis, rows, piece, cell, shares))


def _deviance(
    basis: Basis, blocks: list[Block], rows: Rows, smoothness: Smoothness
) -> tuple[float, Covariance]:
    """-2 log likelihood, with the best penalty and variance. Repeated readings also tell the noise,
    unless they are mere copies."""
    deviations, tail = basis.prior(smoothness)

    def evidence(block: Block) -> Tensor:
        ridge = Ridge(block.features * deviations, block.counts, tail * block.tail_shares)
        return ridge.evidence(block.values)

    misfit, volume = torch.stack(basis.compute.each(evidence, blocks)).sum(0).cpu()
    repeats = float((rows.counts[rows.scatter > 0] - 1).sum())
    count = sum(len(block.values) for block in blocks) + repeats
    variance = ((misfit + rows.scatter.sum() / PENALTIES) / count).clamp(min=1e-200)
    deviance = count * variance.log() + volume + repeats * PENALTIES.log()
    least, best = deviance.nan_to_num(math.inf).min(0)
    return float(least), Covariance(smoothness, float(PENALTIES[best]), float(variance[best]))


def _best_shape(score: Score, start: Smoothness, top: float) -> Smoothness:
    """The order and the corner. At a given range of correlation the corner goes with √order, so
    the search is over the logs of the order and of that range."""

    def at(logs: np.ndarray) -> Smoothness:
        order = float(np.clip(start.order * math.exp(logs[0]), *_ORDERS))
        corner = start.corner * math.exp(logs[1]) * math.sqrt(order / start.order)
        return start._replace(order=order, corner=min(max(corner, _LOWEST_CORNER), top))

    down = -1 if start.order > math.sqrt(math.prod(_ORDERS)) else 1  # away from the nearer bound
    simplex = [[0, 0], [0.7 * down, 0], [0, -0.5 if 2 * start.corner > top else 0.5]]
    options = {"initial_simplex": simplex, "xatol": 0.3, "fatol": 1.0, "maxfev": _MOST_TRIALS}
    found = minimize(lambda logs: score(at(logs))[0], [0, 0], method="Nelder-Mead", options=options)
    return at(found.x)


def _stretched(axis: int, smoothness: Smoothness, sign: int) -> Smoothness:
    """Twice or half the frequencies along one axis. Among several, the others keep theirs."""
    order, corner, stretch = smoothness
    shrink = 2 ** (sign / len(stretch))
    factors = (round(x * 2 ** (sign * (k == axis)) / shrink, 12) for k, x in enumerate(stretch))
    return Smoothness(order, corner * shrink if len(stretch) > 2 else corner, tuple(factors))


def best_stretch(
    basis_for: Callable[[tuple[float, ...]], Basis],
    rows: Rows,
    piece: Piece,
    extents: Sequence[float],
) -> Work[Smoothness]:
    """From a few rows. At first the axes share a unit, in which they have these `extents`, or else
    each has its own."""
    axes, count = len(extents), len(piece.rows)
    shared = np.divide(extents, np.exp(np.log(extents).mean()))
    stretches = [(1.0,) * axes, *[tuple(shared.tolist())] * bool(np.ptp(np.log(shared)) > 0.05)]
    top, least = top_frequency(basis_for(stretches[0]).network), _LEAST_GAIN_A_ROW * count
    read = rows.take(piece.rows)

    @lru_cache(2)
    def sample(stretch: tuple[float, ...]) -> tuple[Basis, list[Block]]:
        basis, alone = basis_for(stretch), torch.arange(count)
        return basis, [completed(_block(basis, rows, piece, alone, torch.ones(count)))]

    def search(score: Score) -> Smoothness:
        def deviance(smoothness: Smoothness) -> float:
            return score(smoothness)[0]

        starts = [Smoothness(1.5, corner, each) for each in stretches for corner in (2, top / 4)]
        best = min(starts, key=deviance)
        for _ in range(_ROUNDS):
            best = before = _best_shape(score, best, top)
            for axis in range(axes if axes > 2 else axes - 1):
                move = partial(_stretched, axis)
                best = line_search(deviance, best, move, _MOST_MOVES, _LEAST_GAIN + least)
            if best == before:
                break
        return best

    return trial_by_trial(search, lambda each: _deviance(*sample(each.stretch), read, each))


def _best(basis: Basis, blocks: list[Block], rows: Rows, start: Smoothness) -> Work[Covariance]:
    def search(score: Score) -> Covariance:
        return score(_best_shape(score, start, top_frequency(basis.network)))[1]

    return trial_by_trial(search, partial(_deviance, basis, blocks, rows))


def for_one_network(
    basis: Basis, rows: Rows, piece: Piece, most: int, start: Smoothness
) -> Work[Covariance]:
    """Of a fit to at `most` so many cells. Large cells over the whole domain tell the long waves,
    and a few patches of its own cells the short ones."""
    blocks = [(yield from _merged(basis, rows, piece, min(most, _WHOLE), _READ_ROWS))]
    cell, _ = basis.cells(piece.x, rows.counts[piece.rows], most)
    if (count := int(cell.max()) + 1) > _WHOLE:
        places = piece.x[first_in_each(cell)] * torch.tensor(start.stretch)
        order = cell[first_in_each(cell)][KDTree(places.numpy()).indices]  # neighbours in turn
        patches = order.tensor_split(math.ceil(count / _PATCH))
        for patch in patches[:: math.ceil(len(patches) / _PATCHES)]:
            part = piece.take(torch.isin(cell, patch))
            blocks.append((yield from _merged(basis, rows, part, _PATCH, _PATCH_ROWS)))
    return (yield from _best(basis, blocks, rows, start))


def for_tiles(
    basis: Basis, rows: Rows, parts: list[Piece], most: int, start: Smoothness
) -> Work[Covariance]:
    """From a few tiles, drawn in proportion to their cells. It is the covariance of the signal, and
    not of what the coarser levels left: that has no long waves, and would pass for noise."""
    ends = np.cumsum([min(len(piece.rows), most) for piece in parts])
    count = max(_TILES, _TILES * _PATCH * len(parts) // (2 * ends[-1]))  # more, if they are small
    chosen = np.unique(np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count))
    blocks = []
    for k in chosen:
        block = yield from _merged(basis, rows, parts[k], most, _PATCH_ROWS)
        blocks.append(block._replace(values=block.values - block.values.mean()))
    read = rows.take(torch.cat([parts[k].rows for k in chosen]))
    return (yield from _best(basis, blocks, read, start))
