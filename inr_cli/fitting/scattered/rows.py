"""Readings by place, by tile and by cell. All of this is on the host."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.layout import Layout, ravel


class Rows(NamedTuple):
    """One for each place, in random order. Its readings count through their mean and number."""

    positions: Tensor  # [rows, axes], in the layout
    values: Tensor  # the means
    counts: Tensor
    scatter: Tensor  # the sums of squares about the means

    @classmethod
    def of(cls, positions: np.ndarray, values: np.ndarray, seed: int) -> Self:
        order = np.lexsort((values, *positions.T))
        positions, values = positions[order], values[order]
        first = np.r_[True, np.diff(positions, axis=0).any(1)]
        place = first.cumsum() - 1
        counts = np.bincount(place).astype(float)
        excess = values - values[first][place]  # so that equal readings have no scatter at all
        mean = np.bincount(place, excess) / counts
        scatter = np.bincount(place, (excess - mean[place]) ** 2)
        shuffled = np.random.default_rng(seed).permutation(len(counts))
        columns = positions[first], values[first] + mean, counts, scatter
        return cls(*(torch.from_numpy(column[shuffled]) for column in columns))

    def take(self, index: Tensor | slice) -> "Rows":
        return Rows(*(column[index] for column in self))


class Piece(NamedTuple):
    """The points in a tile and its margins."""

    rows: Tensor
    x: Tensor  # [points, axes], in the tile's own coordinates
    weight: Tensor  # the tile's, in the blend

    def take(self, index: Tensor | slice) -> "Piece":
        return Piece(*(column[index] for column in self))


def pieces(layout: Layout, positions: Tensor) -> dict[int, Piece]:
    """By tile, for those that have any."""
    corners = list(layout.corners(positions))
    rows = torch.cat([new.nonzero()[:, 0] for _, new in corners])
    tile, order = torch.cat([tile[new] for tile, new in corners]).sort(stable=True)
    x, weight = layout.seen_from(tile, positions[rows[order]])
    tiles, counts = (each.tolist() for each in tile.unique_consecutive(return_counts=True))
    parts = (column.split(counts) for column in (rows[order], x, weight))
    return dict(zip(tiles, map(Piece, *parts), strict=True))


def cells(x: Tensor, side: Tensor | float, most: int | None = None) -> Tensor:
    """The cell of each point [points, axes], counted from 0. The grid has this side, or else one so
    much longer that at `most` so many cells hold a point."""
    x = (x - x.amin(0)) / side
    while True:
        index = x.long()
        keys = ravel(list(index.T), tuple((index.amax(0) + 1).tolist()))
        used, cell = keys.unique(return_inverse=True)
        if most is None or len(used) <= most:
            return cell
        x = x * min(0.95, (most / len(used)) ** (1 / x.shape[1]))


def first_in_each(cell: Tensor, most: int = 1) -> Tensor:
    """Ascending indices of at `most` so many points of each cell."""
    ordered, order = cell.sort(stable=True)
    rank = torch.arange(len(cell)) - torch.searchsorted(ordered, ordered)
    return order[rank < most].sort().values
