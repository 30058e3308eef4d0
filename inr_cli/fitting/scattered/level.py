"""Fit one level's tiles to what the coarser levels left: to all rows, and without each fold."""

from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.budget import smallest
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.layout import Layout
from inr_cli.fields.network import Network
from inr_cli.fitting.scattered.basis import Basis
from inr_cli.fitting.scattered.readouts import Readings, Readouts
from inr_cli.fitting.scattered.rows import Piece, Rows, pieces
from inr_cli.fitting.scattered.smoothness import Covariance
from inr_cli.fitting.work import Work, completed

_FEWEST_ROWS = 4  # a tile with fewer adds nothing
_TILES_AT_ONCE = 16


class Fits(NamedTuple):
    """Several fits, made side by side. The first has all the rows."""

    used: Tensor  # [rows, fits]: whether each has a row
    places: Tensor  # [places, axes], where a variance is wanted,
    asking: Tensor  # and of which fit


class Levels(NamedTuple):
    """The sum of the levels so far."""

    fields: list[Field]  # of the first fit, the coarsest first
    residuals: Tensor  # [rows, fits]
    variance: Tensor  # [places]
    crowding: float  # the mean number of rows in a row's cell, on the finest level


class _Tile(NamedTuple):
    readout: Tensor
    outputs: Tensor  # [its rows, fits]
    variance: Tensor  # [its places]
    crowding: Tensor  # [its rows]


def blank_bank(network: Network, count: int, like: Tensor, tiles: Tensor | None = None) -> Bank:
    """Zeros, for tiles with nothing to fit."""
    blank = smallest(network.settings.model_copy(update={"width": None}), network.inputs, 1)
    return Bank(blank, like.new_zeros(count, blank.size), tiles)


def tiles_with_rows(layout: Layout, rows: Rows) -> dict[int, Piece]:
    every = pieces(layout, rows.positions)
    fewest = _FEWEST_ROWS if layout.networks > 1 else 1
    return {tile: piece for tile, piece in every.items() if len(piece.rows) >= fewest}


class Level:
    """Each tile is fitted to at `most` so many cells."""

    def __init__(self, layout: Layout, basis: Basis, most: int, covariance: Covariance) -> None:
        self.layout, self.basis, self.most, self.compute = layout, basis, most, basis.compute
        self.readouts, self.variance = Readouts(basis, covariance, most), covariance.variance

    def added_to(self, below: Levels, rows: Rows, fits: Fits) -> Work[Levels]:
        parts = tiles_with_rows(self.layout, rows)
        yield
        asked, nowhere = pieces(self.layout, fits.places), next(iter(parts.values())).take(slice(0))
        residuals, variance = below.residuals.clone(), below.variance.clone()
        readouts, crowding = [], torch.zeros(len(residuals), dtype=torch.float64)
        jobs = [(piece, asked.get(tile, nowhere)) for tile, piece in parts.items()]
        for start in range(0, len(jobs), _TILES_AT_ONCE):
            batch = jobs[start : start + _TILES_AT_ONCE]
            work = [self._tile(*job, below, rows, fits) for job in batch]
            done = self.compute.each(completed, work) if work[1:] else [(yield from work[0])]
            for (piece, places), tile in zip(batch, done, strict=True):
                residuals[piece.rows] -= piece.weight[:, None] * tile.outputs
                crowding[piece.rows] += piece.weight * tile.crowding
                change = tile.variance - below.variance[places.rows]
                variance[places.rows] += places.weight * change
                readouts.append(tile.readout)
            yield
        fields = [*below.fields, self._field(list(parts), torch.stack(readouts))]
        return Levels(fields, residuals, variance.clamp(min=0), float(crowding.mean()))

    def _tile(
        self, piece: Piece, places: Piece, below: Levels, rows: Rows, fits: Fits
    ) -> Work[_Tile]:
        counts, asking = rows.counts[piece.rows], fits.asking[places.rows]
        data = Readings(piece.x, counts, fits.used[piece.rows], below.residuals[piece.rows], asking)
        cell, tail_shares = self.basis.cells(piece.x, counts, self.most)
        deviations, variance = self.readouts.deviations[:, None], below.variance[places.rows]
        readouts = deviations.new_zeros(len(deviations), fits.used.shape[1])
        for solution in (yield from self.readouts.solved(data, cell, tail_shares)):
            readouts[:, self.compute.upload(solution.fits)] = solution.weights * deviations
            if (mine := torch.isin(asking, solution.fits)).any():
                errors = yield from self.basis.outputs(places.x[mine], solution.errors * deviations)
                own = self.variance * (errors.square_().mean(1) + self.readouts.tail)
                # A tile sees only some rows, so its variance is an upper bound, as a coarser is.
                variance[mine] = own.minimum(variance[mine]) if below.fields else own
        outputs = yield from self.basis.outputs(piece.x, readouts)
        return _Tile(readouts[:, 0].clone(), outputs, variance, cell.bincount()[cell])

    def _field(self, tiles: list[int], readouts: Tensor) -> Field:
        network, theta = self.basis.network, self.basis.theta.repeat(len(tiles), 1)
        network.unpack(theta)["out"][..., 0] = readouts
        if len(tiles) == self.layout.networks:
            return Field(self.layout, [Bank(network, theta)])
        used = torch.zeros(self.layout.networks, dtype=torch.bool)
        used[tiles] = True
        own, others = (self.compute.upload(mask.nonzero()[:, 0]) for mask in (used, ~used))
        zeros = blank_bank(network, len(others), theta, others)
        return Field(self.layout, [Bank(network, theta, own), zeros])


def joined(channels: list[list[Field]]) -> Field:
    """One field, from each channel's levels. A channel is zero on a level that only others have."""
    by_layout = [{level.layout: level.banks for level in levels} for levels in channels]
    like, field = channels[0][0].banks[0], None
    for layout in sorted({key for each in by_layout for key in each}, key=lambda x: x.networks):
        zeros = [blank_bank(like.network, layout.networks, like.theta)]
        banks = [bank for each in by_layout for bank in each.get(layout, zeros)]
        field = Field(layout, banks, coarse=field)
    assert field is not None
    return field
