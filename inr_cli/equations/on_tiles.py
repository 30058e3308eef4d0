"""A problem as local terms on tiles.

A tile is a box, in shares of the domain's ranges. Where the equations jump, a box has a tile for
each side, and one more axis tells them apart.
"""

import math
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from inr_cli.equations.discontinuities import jump_discount
from inr_cli.equations.patches import Finder, Found, everywhere
from inr_cli.equations.places import Observed, Place, Points
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.quadrature import quadrature
from inr_cli.equations.residual import EquationsAt
from inr_cli.equations.tree import at_points, leaf
from inr_cli.equations.units import point_values
from inr_cli.fields.boxes import Boxes
from inr_cli.fitting.adaptive.basis import Resolution
from inr_cli.fitting.adaptive.cells import UNEVEN, Tiles, neighbours
from inr_cli.terms.local import LocalTerm, Side
from inr_cli.terms.readouts import TiledField

_SIDE_WIDTH = 1e-6


class _Placed(NamedTuple):
    """A constraint's points."""

    x: Tensor  # [axes, points], in shares
    tiles: list[Tensor]  # for each side
    share: Tensor


class OnTiles:
    """Implements `Statement`. `sizes` are those of the equations' terms, where they are known."""

    def __init__(self, problem: Problem, sizes: dict[Equation, float]) -> None:
        self.problem, self.domain, self.sizes = problem, problem.domain, dict(sizes)
        for part in problem.of_kind("total"):  # whose sizes are those of their integrands
            self.sizes.pop(part.equations[0], None)
        self.lengths = problem.domain.lengths
        slopes = (slope for equation in problem.all_equations for slope in equation.slopes)
        self.is_linear = not (problem.constants or any(s.of_kind("unknown") for s in slopes))
        self.split = UNEVEN if self.domain.levels or self.domain.interfaces else 0.5
        self.periodic = [part.periodic for part in problem.conditions if part.periodic is not None]
        self._constraints = [*problem.constraints, *_between_tiles(problem)]
        self._earlier: TiledField | None = None
        self._finders: dict[object, Finder] = {}
        self._found: dict[tuple[object, bytes], Tensor] = {}

    def slab(self, earlier: TiledField | None) -> Self:
        slab = copy(self)
        slab._earlier, slab._found = earlier, {}
        if earlier:
            slab._constraints = self._continued
        return slab

    @cached_property
    def _continued(self) -> list[Constraint]:
        return [*self.problem.continued().constraints, *_between_tiles(self.problem)]

    def _finder(self, place: Place, normal: int | None = None) -> Finder:
        key = (*place.fixed.items(), place.surface, place.within, normal)
        if key not in self._finders:
            free = [axis for axis in range(self.domain.axes) if axis not in (*place.fixed, normal)]
            self._finders[key] = Finder(place, self.domain, free)
        return self._finders[key]

    def _cached(self, key: object, boxes: Tensor, find: Callable[[Tensor], Found]) -> Found:
        """Most boxes stay from one round to the next."""
        keys = [(key, box.tobytes()) for box in boxes.numpy()]
        if new := [k for k, own in enumerate(keys) if own not in self._found]:
            found = find(boxes[new])
            parts = found.x.split(found.box.bincount(minlength=len(new)).tolist(), 1)
            self._found |= {keys[k]: part for k, part in zip(new, parts, strict=True)}
        parts = tuple(self._found[own] for own in keys)
        counts = torch.tensor([part.shape[1] for part in parts])
        return Found(torch.cat(parts, 1), torch.repeat_interleave(counts))

    def _side(self, x: Tensor) -> Tensor:
        """For points in the user's units."""
        return self.domain.positions(x)[-1] * bool(self.domain.interfaces)

    def tiles(self, cells: np.ndarray) -> Tiles:
        if self._finder(Place()).is_plain:
            return Tiles(cells, np.ones(len(cells), bool))
        (codes, whole), cell = self._cached("sides", torch.from_numpy(cells), self._sides_in)
        boxes = cells[cell.numpy()]
        if self.domain.interfaces:
            ends = codes.numpy()[:, None] + [-_SIDE_WIDTH, _SIDE_WIDTH]
            boxes = np.concatenate([boxes, ends[..., None]], 2)
        return Tiles(boxes, whole.numpy() > 0)

    def _sides_in(self, cells: Tensor) -> Found:
        """For each side that a cell has: its code, and whether it fills the cell."""
        whole, cut = self._finder(Place()).survey(cells, everywhere)
        found = Found.join([cut, Found(cells[whole].mean(1).T, whole.nonzero()[:, 0])])
        codes, side = self._side(self.domain.from_unit(found.x)).unique(return_inverse=True)
        present = torch.zeros(len(cells), len(codes), dtype=torch.bool)
        present[found.box, side] = True
        cell, side = present.nonzero().unbind(1)
        return Found(torch.stack([codes[side], whole[cell].double()]), cell)

    def terms(self, layout: Boxes, resolution: Resolution, fresh: bool) -> list[LocalTerm]:
        """Data and totals have no fresh points."""
        parts = (own for own in self._constraints if not (fresh and own.kind in ("data", "total")))
        terms = (self._term(part, layout, resolution, fresh) for part in parts)
        return [term for term in terms if term]

    def _term(
        self, part: Constraint, layout: Boxes, resolution: Resolution, fresh: bool
    ) -> LocalTerm | None:
        is_first = part is self._constraints[0]
        if part.kind in ("data", "total"):
            points, share = self._given_points(part.place, layout)
            x = self.domain.positions(points.x)
            tile, order = layout.tile_of(x.T).sort(stable=True)
            points = points.take(order)
            placed = _Placed(x[: self.domain.axes, order], [tile], share[order])
        else:
            placed = self._placed(part, layout, resolution, fresh)
            points = part.place.at(self.domain, self.domain.from_unit(placed.x))
        if not len(placed.share):
            return None
        is_discounted = fresh and is_first and self.problem.discontinuities
        share = (
            placed.share * jump_discount(self.problem, points.x) if is_discounted else placed.share
        )
        places = part.sides(points, self.domain) if part.is_paired else (points,)
        sides = tuple(
            Side(x, tile, self._residual(part.equations, own, x))
            for x, tile, own in zip(_both_ends(part, placed.x), placed.tiles, places, strict=False)
        )
        names, sizes = zip(
            *((e.label, self.sizes.get(e, math.inf)) for e in part.equations), strict=True
        )
        return LocalTerm(sides, share, part.term_kind(is_first), names, sizes, part.noise)

    def _given_points(self, place: Place, layout: Boxes) -> tuple[Points, Tensor]:
        if isinstance(place, Observed):
            return place.points, torch.full_like(place.points.x[0], 1 / place.points.x.shape[1])
        return quadrature(place, self.domain, layout.boxes)

    def _placed(
        self, part: Constraint, layout: Boxes, resolution: Resolution, fresh: bool
    ) -> _Placed:
        normal = part.between if part.periodic is None else part.periodic
        boxes, tiles = (
            self._slices(part.place, layout)
            if normal is None
            else self._faces(layout, normal, part.periodic is not None)
        )
        finder = self._finder(part.place, normal)
        if not len(boxes):
            return _Placed(boxes.new_zeros(self.domain.axes, 0), tiles, boxes.new_zeros(0))
        order = resolution.joint if part.is_paired else resolution.edge
        order = resolution.inside if finder.dimension == self.domain.axes else order
        find = partial(self._find, part, finder, order, fresh)
        found = (
            find(boxes) if finder.is_plain else self._cached((id(part), order, fresh), boxes, find)
        )
        measure = (boxes[:, 1] - boxes[:, 0])[:, finder.free].prod(1) ** (
            finder.dimension / max(len(finder.free), 1)
        )
        share = measure[found.box] * finder.weights(found, order, fresh)
        placed = _Placed(found.x, [tile[found.box] for tile in tiles], share / share.sum())
        crosses = self.domain.interfaces and part.is_paired and part.between is None
        return self._with_far_side(part, placed, layout) if crosses else placed

    def _slices(self, place: Place, layout: Boxes) -> tuple[Tensor, list[Tensor]]:
        """The tiles that a place may touch, with their boxes, flat along its fixed axes."""
        boxes, touched = torch.tensor(layout.boxes), torch.ones(layout.networks, dtype=torch.bool)
        for axis, value in place.fixed.items():
            low, high = boxes[:, :, axis].T
            share = boxes.new_tensor((value - self.domain.low[axis]) / self.lengths[axis])
            share = share.clamp(low.min(), high.max())  # a later slab has its own start
            touched &= (low <= share) & (share <= high)
            boxes[:, :, axis] = share
        return boxes[touched], [touched.nonzero()[:, 0]]

    def _faces(self, layout: Boxes, axis: int, wrap: bool) -> tuple[Tensor, list[Tensor]]:
        """What two tiles share across a cut, or across the ends of a periodic axis."""
        boxes, axes = layout.boxes, self.domain.axes
        faces, *tiles = neighbours(boxes[:, :, :axes] if wrap else boxes, axis, wrap)
        faces = np.concatenate([faces[:, :, :axes], boxes[tiles[0], :, axes:]], 2)
        return torch.from_numpy(faces), [torch.from_numpy(tile) for tile in tiles]

    def _find(
        self, part: Constraint, finder: Finder, order: int, fresh: bool, boxes: Tensor
    ) -> Found:
        def on_own_side(found: Found) -> Tensor:
            points = Points.at(self.domain.from_unit(found.x))
            near = part.sides(points, self.domain)[0] if part.across else points
            is_own = (self._side(near.x) - boxes[found.box, :, -1].mean(1)).abs() < _SIDE_WIDTH
            if finder.dimension == self.domain.axes:  # on an interface, a step is neither 0 nor 1
                is_own &= at_points(self.domain.interfaces, near.x).all(0)
            return is_own

        accept = on_own_side if self.domain.interfaces else everywhere
        return finder.points(boxes[:, :, : self.domain.axes], order, accept, fresh)

    def _with_far_side(self, part: Constraint, placed: _Placed, layout: Boxes) -> _Placed:
        """Across an interface or a periodic face, each point has its own tile to pair with."""
        far = part.sides(Points.at(self.domain.from_unit(placed.x)), self.domain)[1]
        beyond = layout.tile_of(
            torch.cat([_both_ends(part, placed.x)[1], self._side(far.x)[None]]).T
        )
        near = placed.tiles[0]
        # The far side of an interface may be too thin to have a tile.
        kept = (beyond != near if part.across else beyond == placed.tiles[1]).nonzero()[:, 0]
        kept = kept[(near * layout.networks + beyond)[kept].argsort(stable=True)]
        return _Placed(placed.x[:, kept], [near[kept], beyond[kept]], placed.share[kept])

    def _residual(self, equations: tuple[Equation, ...], points: Points, x: Tensor) -> EquationsAt:
        known = point_values(points)
        earlier = sorted(
            {s for equation in equations for s in equation.residual.of_kind("earlier")}
        )
        if earlier and self._earlier:
            positions = torch.cat([x, self.domain.positions(points.x)[len(x) :]])
            values = self._earlier.at(positions, [(s.which, s.stream) for s in earlier])
            known |= dict(zip(earlier, values, strict=True))
        return EquationsAt(equations, self.problem.constants, known, points.x[0])


def _both_ends(part: Constraint, x: Tensor) -> tuple[Tensor, Tensor]:
    return x, x if part.periodic is None else x.index_fill(0, torch.tensor(part.periodic), 1)


def _between_tiles(problem: Problem) -> Iterator[Constraint]:
    """An unknown of fewer variables is continuous along the others too."""
    where, flat = problem.equations[0].where, problem.of_kind("flat")
    constant = [e.unknowns[0] for part in flat for e in part.equations]
    for axis, variable in enumerate(problem.variables):
        symbols = problem.continuous(axis) + [
            s._replace(stream=()) for s in constant if s.stream == (axis,)
        ]
        label = f"between tiles along {variable}"
        equations = tuple(Equation(f"{label}: {problem.name(s)}", where, leaf(s)) for s in symbols)
        if equations:
            yield Constraint(Place(), equations, kind="tiles", between=axis)
