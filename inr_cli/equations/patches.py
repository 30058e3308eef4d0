"""Points of a place within each of many boxes. Coordinates are shares of the domain's ranges."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.equations.places import Domain, Place, bisect
from inr_cli.equations.tree import at_points

_LATTICE = {0: 1, 1: 129, 2: 33, 3: 15}  # nodes along each side of a box, by its dimension
_SEEDS = 4096  # points of a whole surface; they show the parts that pass between a lattice's nodes
_ON_EDGE = 1e-4  # of a box: a point of a condition may lie this far outside the domain
_CUT_DENSITY = {
    0: 24,
    1: 3.0,
    2: 1.5,
    3: 1.25,
}  # irregular points, for each Gauss point of a whole box


class Found(NamedTuple):
    x: Tensor  # [axes, points]
    box: Tensor  # [points], ascending

    def take(self, which: Tensor) -> "Found":
        return Found(self.x[:, which], self.box[which])

    @staticmethod
    def join(parts: "list[Found]") -> "Found":
        joined = Found(torch.cat([p.x for p in parts], 1), torch.cat([p.box for p in parts]))
        return joined.take(joined.box.argsort(stable=True))


Accept = Callable[[Found], Tensor]  # which of the points count


def everywhere(found: Found) -> Tensor:
    return torch.ones_like(found.box, dtype=torch.bool)


def _product(nodes: np.ndarray, dimension: int) -> Tensor:
    grid = np.meshgrid(*[nodes] * dimension, indexing="ij")
    return torch.from_numpy(np.reshape(grid, (dimension, len(nodes) ** dimension)))


@cache
def gauss_points(order: int, dimension: int) -> Tensor:
    """[dimension, points] in 0..1."""
    return _product((np.polynomial.legendre.leggauss(order)[0] + 1) / 2, dimension)


@cache
def even_points(count: int, dimension: int) -> Tensor:
    if not dimension:
        return torch.zeros(0, 1, dtype=torch.float64)
    return torch.quasirandom.SobolEngine(dimension, True, 0).draw(count, dtype=torch.float64).T


@cache
def _lattice(dimension: int, fresh: bool) -> Tensor:
    """It includes the box's faces. Only the one for training crowds towards them."""
    even = np.linspace(0, 1, _LATTICE[dimension] + fresh)
    return _product(even if fresh else (even + (1 - np.cos(np.pi * even)) / 2) / 2, dimension)


def spread(pattern: Tensor, boxes: Tensor, free: list[int]) -> Found:
    """The same points [free axes, points] in each of boxes [boxes, 2, axes]."""
    shares = pattern.new_zeros(boxes.shape[2], 1, pattern.shape[1])
    shares[free, 0] = pattern
    low, high = boxes.permute(1, 2, 0)[..., None]
    x = torch.lerp(low, high, shares)
    return Found(x.flatten(1), torch.arange(len(boxes)).repeat_interleave(pattern.shape[1]))


class Finder:
    """Finds a place in boxes that are flat along all but the `free` axes."""

    def __init__(self, place: Place, domain: Domain, free: list[int]) -> None:
        self.place, self.free = place, free
        self.domain = replace(domain, levels=domain.levels + place.within)
        self.is_plain = not (self.domain.levels or domain.interfaces or place.surface)
        self.dimension = len(free) - (place.surface is not None)
        surfaces = [place.surface] if place.surface else []
        if len(free) == domain.axes and not surfaces:
            surfaces = [*domain.levels, *domain.interfaces]
        edges = [replace(place, surface=surface) for surface in surfaces]
        seeds = [
            domain.to_unit(edge.sample(domain, _SEEDS // len(edges) + 64, 0).x) for edge in edges
        ]
        self.seeds = torch.cat([torch.zeros(domain.axes, 0, dtype=torch.float64), *seeds], 1)

    def seeds_in(self, boxes: Tensor) -> Found:
        low, high = boxes[:, :, self.free, None].unbind(1)
        inside = ((low <= self.seeds[self.free]) & (self.seeds[self.free] <= high)).all(1)
        box, which = inside.nonzero().unbind(1)
        return Found(self.seeds[:, which], box)

    def hits(self, boxes: Tensor, accept: Accept, fresh: bool = False) -> Found:
        """The place's points on a lattice in each box; for a surface, on the lattice's edges."""
        found = spread(_lattice(len(self.free), fresh), boxes, self.free)
        if self.place.surface is not None:
            found = self._on_surface(found, len(boxes), _LATTICE[len(self.free)] + fresh)
        return self._accepted(found, boxes, accept)

    def _accepted(self, found: Found, boxes: Tensor, accept: Accept) -> Found:
        tolerance: Tensor | float = 0.0
        if self.place.surface is not None or self.place.fixed:
            widths = (boxes[:, 1] - boxes[:, 0]).amax(1)
            tolerance = (_ON_EDGE * widths[found.box]).clamp(1e-12, 1e-6)
        found = found.take(self.domain.within_levels(self.domain.from_unit(found.x), tolerance))
        return found.take(accept(found))

    def _on_surface(self, lattice: Found, boxes: int, side: int) -> Found:
        assert self.place.surface is not None
        x = self.domain.from_unit(lattice.x)
        below = at_points([self.place.surface], x)[0] < 0
        number = torch.arange(len(below)).view(boxes, *[side] * len(self.free))
        ends = [
            torch.cat(
                [number.narrow(axis, start, side - 1).flatten() for axis in range(1, number.ndim)]
            )
            for start in (0, 1)
        ]
        a, b = (end[below[ends[0]] != below[ends[1]]] for end in ends)
        order = a.argsort(stable=True)
        a, b = torch.where(below[a], a, b)[order], torch.where(below[a], b, a)[order]
        found = self.domain.to_unit(bisect(self.place.surface, x[:, a], x[:, b]))
        return Found(found, lattice.box[a])

    def points(self, boxes: Tensor, order: int, accept: Accept, fresh: bool) -> Found:
        """Gauss points of this order in a box that the place fills, and irregular ones in others.
        Fresh points are spread evenly, and are fewer."""
        count = order**self.dimension
        pattern = (
            even_points(math.ceil(count / 2), len(self.free))
            if fresh
            else gauss_points(order, len(self.free))
        )
        regular = spread(pattern, boxes, self.free)
        if self.is_plain:
            return regular
        whole, cut = self.survey(boxes, accept)
        count = math.ceil(count * _CUT_DENSITY[self.dimension] / (1 + 2 * fresh))
        irregular = _thinned(Found.join([cut, self._zoomed(boxes, cut, accept, fresh)]), count)
        return Found.join([regular.take(whole[regular.box]), irregular])

    def weights(self, found: Found, order: int, fresh: bool) -> Tensor:
        """Of a quadrature over each box."""
        counts = found.box.bincount()
        weights = 1 / counts[found.box].double()
        if not fresh and self.place.surface is None:
            gauss = _product(np.polynomial.legendre.leggauss(order)[1] / 2, self.dimension).prod(0)
            regular = counts[found.box] == len(gauss)
            weights[regular] = gauss.repeat(int(regular.sum()) // len(gauss))
        return weights

    def survey(self, boxes: Tensor, accept: Accept) -> tuple[Tensor, Found]:
        """Which boxes the place fills, and some of its points in each of the others."""
        hits, seeds = self.hits(boxes, accept), self.seeds_in(boxes)
        nodes = _lattice(len(self.free), False).shape[1]
        if self.place.surface is not None:
            seeds = _thinned(
                self._accepted(seeds, boxes, accept), _LATTICE[len(self.free)] ** self.dimension
            )
            return torch.zeros(len(boxes), dtype=torch.bool), Found.join([hits, seeds])
        whole = hits.box.bincount(minlength=len(boxes)) == nodes
        whole[seeds.box] = False
        return whole, Found.join(
            [hits.take(~whole[hits.box]), self._zoomed(boxes, seeds, accept, False)]
        )

    def _zoomed(self, boxes: Tensor, near: Found, accept: Accept, fresh: bool) -> Found:
        """A second lattice, around what was found, so that a sliver has enough points."""
        used, owner = near.box.unique_consecutive(return_inverse=True)
        low, high = boxes[used].unbind(1)
        index = owner[:, None].expand(-1, boxes.shape[2])
        margin = 1.5 * (high - low) / _LATTICE[len(self.free)]
        first = high.scatter_reduce(0, index, near.x.T, "amin") - margin
        last = low.scatter_reduce(0, index, near.x.T, "amax") + margin
        around = torch.stack([first.maximum(low), last.minimum(high)], 1)
        found = self.hits(around, lambda found: accept(Found(found.x, used[found.box])), fresh)
        return Found(found.x, used[found.box])


def _thinned(found: Found, most: int) -> Found:
    """Up to so many points of each box: one from each of as many equal runs."""
    counts = found.box.unique_consecutive(return_counts=True)[1][:, None]
    jitter = torch.rand(most, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    rank = torch.arange(most)
    picks = torch.where(counts > most, ((rank + jitter) / most * counts).long(), rank)
    return found.take((picks + counts.cumsum(0) - counts)[rank < counts].unique_consecutive())
