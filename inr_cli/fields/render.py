"""The fast way to evaluate a field: points grouped by tile, in bounded memory, on fused kernels.

Positions are those of the layout, and values are the banks' own, before the field's units.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import Bank, Field, by_bank, opponent_matrix
from inr_cli.fields.layout import Axis, Layout, mesh, ravel, unravel
from inr_cli.fields.sparse import SparseLayout
from inr_cli.kernels.compute import Compute

_BATCH_SAMPLES = 1 << 19  # evaluated between two additions to the result


class Pieces(NamedTuple):
    """Equal groups of positions, each within one tile. Padding has weight 0."""

    tile: Tensor  # [pieces]
    x: Tensor  # [pieces, axes, samples], in the tile's own coordinates
    weight: Tensor  # [pieces, samples]
    row: Tensor  # [pieces, samples], rows of the result


def on_grid(field: Field, positions: list[Tensor], compute: Compute) -> Tensor:
    """The values [*lengths, channels] on a grid, given each axis's ascending positions."""
    if isinstance(field.layout, Boxes | SparseLayout):
        grid = torch.stack(torch.meshgrid(positions, indexing="ij"), -1)
        return at(field, grid.flatten(0, -2), compute).view(*grid.shape[:-1], -1)
    longest = max(2, round(1024 ** (1 / len(positions))))
    runs = [_runs(a, p, longest) for a, p in zip(field.layout.axes, positions, strict=True)]
    counts, shape = tuple(len(run.tile) for run in runs), tuple(map(len, positions))

    def pieces(first: int, last: int) -> Pieces:
        which = unravel(torch.arange(first, last), counts)
        chosen = [Pieces(*(t[k] for t in run)) for run, k in zip(runs, which, strict=True)]
        return Pieces(
            ravel([part.tile for part in chosen], field.layout.counts),
            torch.stack(mesh([part.x[:, 0] for part in chosen]), 1),
            torch.stack(mesh([part.weight for part in chosen])).prod(0),
            ravel(mesh([part.row for part in chosen]), shape),
        )

    samples = math.prod(run.row.shape[1] for run in runs)
    values = _blend(field, pieces, math.prod(counts), samples, math.prod(shape), compute)
    values = values.view(*shape, -1)
    return values.add_(on_grid(field.coarse, positions, compute)) if field.coarse else values


def at(field: Field, points: Tensor, compute: Compute) -> Tensor:
    """The values [points, channels] at positions [points, axes]."""
    values = torch.cat([_at(field, part, compute) for part in points.split(_BATCH_SAMPLES)])
    return values.add_(at(field.coarse, points, compute)) if field.coarse else values


def _at(field: Field, points: Tensor, compute: Compute) -> Tensor:
    samples = min(512, max(8, len(points) // field.layout.networks))
    every = _scattered(field.layout, points, samples)

    def pieces(first: int, last: int) -> Pieces:
        return Pieces(*(tensor[first:last] for tensor in every))

    return _blend(field, pieces, len(every.tile), samples, len(points), compute)


def _blend(
    field: Field,
    pieces: Callable[[int, int], Pieces],
    count: int,
    samples: int,
    rows: int,
    compute: Compute,
) -> Tensor:
    theta, evaluate = field.banks[0].theta, partial(_evaluate, compute=compute)
    result = torch.zeros(rows, field.channels, dtype=theta.dtype)
    batch = max(1, _BATCH_SAMPLES // samples // field.channels)
    for first in range(0, count, batch):
        part = pieces(first, min(count, first + batch))
        x, tile = part.x.to(theta.dtype).to(theta.device), part.tile.to(theta.device)
        values = (
            torch.cat([by_bank(group, tile, x, evaluate) for group in field.groups], 1).cpu().mT
        )
        if field.opponent:
            values[..., :3] = values[..., :3] @ opponent_matrix()
        weighted = values * part.weight.to(values.dtype)[..., None]
        result.index_add_(0, part.row.flatten(), weighted.flatten(0, 1))
    return result


def _evaluate(bank: Bank, rows: Tensor, x: Tensor, compute: Compute) -> Tensor:
    """[pieces, outputs, samples]."""
    network, theta = bank.network, bank.theta
    # A bank of one is a large network, unless it is only one of the tiles.
    alone = network.prepare(bank.first()) if len(theta) == 1 and bank.tiles is None else None

    # Small results kept between the large temporaries would fragment the heap, by gigabytes.
    result = x.new_empty(len(x), network.outputs, x.shape[2])

    def work(part: slice) -> None:
        if alone is not None:
            joined = network.forward(
                alone, x[part].transpose(0, 1).flatten(1)[None], compute.kernels
            )
            result[part] = joined[0].unflatten(1, (-1, x.shape[2])).transpose(0, 1)
        elif bank.hidden is not None:
            result[part] = bank.with_shared_layers(rows[part], x[part], compute.kernels)
        else:
            result[part] = network.evaluate(theta[rows[part]], x[part], compute.kernels)

    piece_bytes = 4 * (x.shape[2] * network.values_per_sample + (0 if alone else network.size))
    compute.chunked(work, len(x), piece_bytes)
    return result


def _split_ranges(first: Tensor, last: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cut ranges into runs of `size`: each run's range, its indices, and which are not padding."""
    runs = -(-(last - first) // size)
    owner = torch.repeat_interleave(runs)
    rank = torch.arange(len(owner)) - (runs.cumsum(0) - runs)[owner]
    index = (first[owner] + rank * size)[:, None] + torch.arange(size)
    return owner, torch.minimum(index, last[owner, None] - 1), index < last[owner, None]


def _runs(axis: Axis, positions: Tensor, longest: int) -> Pieces:
    """The pieces of a single axis."""
    low, high = axis.tiles_at(positions)
    tiles = torch.arange(int(low[0]), int(high[-1]) + 1)
    first, last = torch.searchsorted(high, tiles), torch.searchsorted(low, tiles, right=True)
    most = int((last - first).max())
    owner, index, real = _split_ranges(first, last, math.ceil(most / math.ceil(most / longest)))
    tile, position = tiles[owner, None], positions[index]
    weight = axis.weight(tile, position) * real
    return Pieces(tile[:, 0], axis.local(tile, position)[:, None], weight, index)


def _scattered(layout: Layout, points: Tensor, samples: int) -> Pieces:
    """Group arbitrary points by tile. A point in a margin appears once for each of its tiles."""
    corners = list(layout.corners(points))
    rows = torch.cat([new.nonzero()[:, 0] for _, new in corners])
    ordered, order = torch.cat([tile[new] for tile, new in corners]).sort(stable=True)
    distinct, sizes = ordered.unique_consecutive(return_counts=True)
    owner, slot, real = _split_ranges(sizes.cumsum(0) - sizes, sizes.cumsum(0), samples)
    tile, index = distinct[owner], rows[order][slot]
    x, weight = layout.seen_from(tile[:, None], points[index])
    return Pieces(tile, x.mT, weight * real, index)
