"""Quadrature over a place with curved edges, by dimension reduction (Saye, 2015).

Axis after axis, each line is cut where an edge crosses it, and each piece gets Gauss points. Boxes
are halved until their measure stops changing. Coordinates are shares of the domain's ranges.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.equations.places import Domain, Place, Points, bisect, gradient, gradient_beside
from inr_cli.equations.tree import Node, at_points
from inr_cli.fitting.adaptive import cells

_ORDER = {1: 16, 2: 14, 3: 8}  # by the number of free axes
_PROBES = 13  # along a line, between which its crossings are sought
_TOLERANCE = 1e-8  # of the whole measure: a box whose halves differ by less is done
_MOST_POINTS = 400_000
_BOXES = {1: 32, 2: 4, 3: 3}  # along each axis, where no tiles are given


class Rule(NamedTuple):
    x: Tensor  # [axes, points]
    weight: Tensor  # in the user's units
    box: Tensor

    def take(self, which: Tensor) -> "Rule":
        return Rule(self.x[:, which], self.weight[which], self.box[which])


def _joined(rules: list[Rule]) -> Rule:
    return Rule(*(torch.cat(parts, -1) for parts in zip(*rules, strict=True)))


def quadrature(
    place: Place, domain: Domain, boxes: np.ndarray | None = None
) -> tuple[Points, Tensor]:
    """Points and their weights, for an integrand that is smooth in each of the boxes. The points'
    `measured` is 1 over the sum of the weights."""
    if place.dimension(domain) == 0:
        points = place.sample(domain, 1, 0)
        weight = torch.ones_like(points.x[0])
    else:
        integrator = _Integrator(place, domain)
        x, weight, _ = integrator.adaptive(integrator.slices(boxes))
        points = place.at(domain, domain.from_unit(x))
    return points._replace(measured=points.measured + 1 / weight.sum()), weight


class _Integrator:
    def __init__(self, place: Place, domain: Domain) -> None:
        self.place, self.domain = place, replace(domain, levels=domain.levels + place.within)
        self.free = [axis for axis in range(domain.axes) if axis not in place.fixed]
        self.edges = [*filter(None, [place.surface]), *self.domain.levels, *domain.interfaces]
        nodes, weights = np.polynomial.legendre.leggauss(_ORDER.get(len(self.free), 4))
        self.nodes, self.weights = torch.from_numpy((nodes + 1) / 2), torch.from_numpy(weights / 2)

    def slices(self, boxes: np.ndarray | None) -> np.ndarray:
        """Those that the place touches, flat along its fixed axes."""
        if boxes is None:
            whole, share = cells.unit_cell(self.domain.axes), 1 / _BOXES.get(len(self.free), 1)
            widths = np.where(np.isin(range(self.domain.axes), self.free), share, 1)
            boxes = cells.graded(whole, cells.Wanted(whole, widths[None]), cells.UNEVEN)
        boxes = np.unique(boxes[:, :, : self.domain.axes], axis=0)
        for axis, value in self.place.fixed.items():
            share = np.clip((value - self.domain.low[axis]) / self.domain.lengths[axis], 0, 1)
            low, high = boxes[:, :, axis].T
            boxes = boxes[(low <= share) & ((share < high) | (high == 1))]
            boxes[:, :, axis] = share
        return boxes

    def adaptive(self, boxes: np.ndarray) -> Rule:
        rule, done = self._rule(boxes), []
        total = float(rule.weight.sum())
        while self.edges and len(boxes) and len(rule.box) << len(self.free) < _MOST_POINTS:
            along = np.isin(range(self.domain.axes), self.free)[None]
            halves = [cells.split(box[None], along, cells.UNEVEN) for box in boxes]
            finer, count = self._rule(np.concatenate(halves)), len(halves[0])
            before = rule.box.bincount(rule.weight, len(boxes))
            after = (finer.box // count).bincount(finer.weight, len(boxes))
            total += float((after - before).sum())
            is_open = (after - before).abs() > _TOLERANCE * total
            done.append(rule.take(~is_open[rule.box]))
            kept = is_open.repeat_interleave(count)
            boxes, rule = np.concatenate(halves)[kept.numpy()], finer.take(kept[finer.box])
            rule = rule._replace(box=(kept.cumsum(0) - 1)[rule.box])
        return _joined([*done, rule])

    def _rule(self, boxes: np.ndarray) -> Rule:
        """The last axis is the one that the nearest edge crosses most steeply. A surface may have
        corners, so each axis is the last for a share of it."""
        own = torch.from_numpy(boxes)
        heights = self._heights(own)
        rules = []
        for height in self.free:
            (which,) = ((heights == height) | (self.place.surface is not None)).nonzero().T
            rule = Rule(own[which, 0].T, torch.ones(len(which), dtype=own.dtype), which)
            order = [*(axis for axis in self.free if axis != height), height]
            for k, axis in enumerate(order):
                is_last = self.place.surface is not None and axis == height
                rule = (
                    self._on_surface(rule, own, axis)
                    if is_last
                    else self._spread(rule, own, axis, order[k + 1 :])
                )
            rules.append(rule)
        rule = _joined(rules)
        tolerance = 1e-9 if self.place.surface is not None or self.place.fixed else 0.0
        return rule.take(self.domain.within_levels(self.domain.from_unit(rule.x), tolerance))

    def _heights(self, boxes: Tensor) -> Tensor:
        heights = torch.full((len(boxes),), self.free[0])
        nearest = torch.full((len(boxes),), math.inf, dtype=boxes.dtype)
        centres = self.domain.from_unit(boxes.mean(1).T)
        widths = (boxes[:, 1] - boxes[:, 0]).T * boxes.new_tensor(self.domain.lengths)[:, None]
        for edge in self.edges:
            change = (gradient(edge, centres) * widths).abs().nan_to_num(0, 0, 0)[self.free]
            distance = at_points([edge], centres)[0].abs() / change.sum(0)
            steepest = torch.tensor(self.free)[change.argmax(0)]
            heights, nearest = steepest.where(distance < nearest, heights), distance.fmin(nearest)
        return heights

    def _crossings(self, edge: Node, x: Tensor, high: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Of lines from x along an axis: each crossing's line, and its share of that axis."""
        probes = x[..., None].repeat(1, 1, _PROBES)
        probes[axis] = torch.lerp(
            probes[axis], high[:, None], torch.linspace(0, 1, _PROBES, dtype=x.dtype)
        )
        probes = self.domain.from_unit(probes.flatten(1))
        below = (at_points([edge], probes)[0] < 0).view(-1, _PROBES)
        line, k = (below[:, :-1] != below[:, 1:]).nonzero().T
        first, rising = line * _PROBES + k, below[line, k]
        zeros = bisect(edge, probes[:, first + ~rising], probes[:, first + rising])
        return line, self.domain.to_unit(zeros)[axis]

    def _spread(self, rule: Rule, boxes: Tensor, axis: int, later: list[int]) -> Rule:
        """Gauss points along an axis, between the places where an edge leaves the box."""
        lines, low, high = torch.arange(len(rule.box)), rule.x[axis], boxes[rule.box, 1, axis]
        cuts = [(lines, low), (lines, high)]
        for corner in product((0, 1), repeat=len(later)):
            x = rule.x.clone()
            x[later] = boxes[rule.box][:, [*corner], later].T
            cuts += [self._crossings(edge, x, high, axis) for edge in self.edges]
        line, share = (torch.cat(parts) for parts in zip(*cuts, strict=True))
        order = torch.from_numpy(np.lexsort((share.numpy(), line.numpy())))
        line, share = line[order], share[order]
        (piece,) = ((line.diff() == 0) & (share.diff() > 1e-14)).nonzero().T
        start, length = share[piece, None], share.diff()[piece, None]
        spread = rule.take(line[piece].repeat_interleave(len(self.nodes)))
        spread.x[axis] = (start + length * self.nodes).flatten()
        weights = (length * self.weights).flatten() * self.domain.lengths[axis]
        return spread._replace(weight=spread.weight * weights)

    def _on_surface(self, rule: Rule, boxes: Tensor, axis: int) -> Rule:
        """A surface's area is that of its shadow, over the normal's component along the axis.
        That axis's share vanishes smoothly where it grazes the surface."""
        assert self.place.surface is not None
        line, share = self._crossings(self.place.surface, rule.x, boxes[rule.box, 1, axis], axis)
        found = rule.take(line)
        found.x[axis] = share
        slopes = gradient_beside(self.place.surface, self.domain, self.domain.from_unit(found.x))
        normal = (slopes / slopes[self.free].norm(dim=0)).abs()
        stretch = (normal[axis] ** 5 / (normal[self.free] ** 6).sum(0)).nan_to_num(0, 0, 0)
        return found._replace(weight=found.weight * stretch)
