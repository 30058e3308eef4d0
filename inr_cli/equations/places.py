"""Where equations hold, and random points there. Points are [axes, samples], on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from inr_cli.equations.tree import ZERO, Node, along, apply, at_points

_TOLERANCE = 1e-6  # of the box: points this close to the domain's edge count as inside
_CHORD = 0.15  # of the box: the longest chord that looks for a surface
_TRIES = 1 << 16  # candidates after which a place counts as empty
_CONVEXITY_CHORDS = 4096
_ROOT_CHORDS = 2048  # that look for all the separate points of a place such as sin(x) = 0


class Points(NamedTuple):
    x: Tensor
    normal: Tensor  # outward and of length 1; 0 away from a boundary
    measured: Tensor  # [2, samples]: a data file's values, and their relative precision

    @staticmethod
    def at(x: Tensor) -> "Points":
        return Points(x, torch.zeros_like(x), x.new_zeros(2, x.shape[1]))

    def take(self, which: Tensor | slice) -> "Points":
        return Points(*(tensor[:, which] for tensor in self))

    @staticmethod
    def join(parts: "list[Points]") -> "Points":
        return Points(*(torch.cat(tensors, 1) for tensors in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Domain:
    """The part of a box where every level is negative."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    levels: tuple[Node, ...] = ()
    time: int | None = None  # the axis of t
    interfaces: tuple[Node, ...] = ()  # a coefficient or a source jumps where one of these is 0

    @property
    def axes(self) -> int:
        return len(self.low)

    @property
    def half(self) -> tuple[float, ...]:
        return tuple((high - low) / 2 for low, high in zip(self.low, self.high, strict=True))

    @property
    def lengths(self) -> tuple[float, ...]:
        return tuple(2 * half for half in self.half)

    def from_unit(self, unit: Tensor) -> Tensor:
        """From 0..1 along each side of the box."""
        return torch.lerp(_column(self.low), _column(self.high), unit)

    def to_unit(self, x: Tensor) -> Tensor:
        """To 0..1 along each side of the box, on any device."""
        sides = zip(x, self.low, self.lengths, strict=True)
        return torch.stack([(row - low) / length for row, low, length in sides])

    def to_local(self, x: Tensor) -> Tensor:
        """To ±1."""
        return 2 * self.to_unit(x) - 1

    def positions(self, x: Tensor) -> Tensor:
        """What a field sees: the shares of each side and, with interfaces, the point's side."""
        if not self.interfaces:
            return self.to_unit(x)
        return torch.cat([self.to_unit(x), side_code(self.interfaces, x)[None]])

    def period(self, first: float, last: float) -> Self:
        """The part between two shares of the range of t."""
        if self.time is None:
            return self
        low, high = list(self.low), list(self.high)
        start, end = low[self.time], high[self.time]
        low[self.time], high[self.time] = (start * (1 - s) + end * s for s in (first, last))
        return replace(self, low=tuple(low), high=tuple(high))

    def holds(self, x: Tensor, tolerance: float = _TOLERANCE) -> Tensor:
        """Whether each point is in the domain or on its edge."""
        in_box = (self.to_local(x).abs() <= 1 + 2 * tolerance).all(0)
        return in_box & self.within_levels(x, tolerance)

    def within_levels(self, x: Tensor, tolerance: Tensor | float) -> Tensor:
        inside = torch.ones_like(x[0], dtype=torch.bool)
        for level in self.levels:
            values = at_points([level], x)[0]
            if isinstance(tolerance, Tensor) or tolerance:
                slope = (gradient(level, x) * _column(self.half)).abs().sum(0).nan_to_num(0, 0, 0)
                values = values - 2 * tolerance * slope
            inside &= values <= 0
        return inside


def side_code(interfaces: Sequence[Node], x: Tensor) -> Tensor:
    """A number in 0..1 that changes at every interface and nowhere else. Given it as an input, a
    smooth network is another smooth function on each side (Hu, Lin and Lai, 2022)."""
    return at_points([side_expression(interfaces)], x)[0]


def side_expression(interfaces: Sequence[Node]) -> Node:
    # Unequal steps cannot cancel where two interfaces overlap.
    steps = [1 + k / len(interfaces) for k in range(len(interfaces))]
    beyond = (apply("max", apply("sign", level), 0) for level in interfaces)
    return sum((side * step for side, step in zip(beyond, steps, strict=True)), ZERO) / sum(steps)


def mesh_points(grid: Sequence[np.ndarray]) -> np.ndarray:
    """(points, axes), in row-major order."""
    return np.stack(np.meshgrid(*grid, indexing="ij"), -1).reshape(-1, len(grid))


def _column(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)[:, None]


@lru_cache(512)
def _slopes(level: Node, axes: int) -> list[Node]:
    return [along(level, axis) for axis in range(axes)]


def gradient(level: Node, x: Tensor) -> Tensor:
    return at_points(_slopes(level, len(x)), x)


def gradient_beside(level: Node, domain: Domain, x: Tensor) -> Tensor:
    """For points where the level is 0. Exactly on a polygon's edge, its slope is that of |0|."""
    slopes = gradient(level, x).nan_to_num()
    if (is_flat := ~slopes.any(0)).any():
        aside = (1e-12 * _column(domain.lengths) + 1e-15 * x.abs()) * torch.arange(
            2, len(x) + 2
        ).sqrt()[:, None]
        slopes = gradient(level, x + aside).nan_to_num().where(is_flat, slopes)
    return slopes


@dataclass(frozen=True)
class Place:
    """The points of the domain where some variables are fixed, and where `surface` is 0."""

    fixed: dict[int, float] = field(default_factory=dict)
    surface: Node | None = None
    within: tuple[Node, ...] = ()  # only where none of these is positive

    def dimension(self, domain: Domain) -> int:
        return domain.axes - len(self.fixed) - (self.surface is not None)

    def sample(self, domain: Domain, count: int, seed: int) -> Points:
        """Up to `count` evenly spread points: fewer where the place is tiny, and none if empty.
        A place that consists of separate points gives them all."""
        if self.dimension(domain) > 0:
            x = self._draw(domain, count, seed, max(_TRIES, 64 * count))
        elif self.surface is None:
            x = self._draw(domain, 1, 0, 1)
        else:
            x = self._draw(domain, _ROOT_CHORDS // 8, 0, 1)
            x = x[:, domain.to_local(x).sum(0).argsort()]
            gaps = domain.to_local(x).sum(0).diff(prepend=x.new_full((1,), -torch.inf))
            x = x[:, gaps > _TOLERANCE]
        return self.at(domain, x)

    def at(self, domain: Domain, x: Tensor) -> Points:
        """For points of this place."""
        return Points.at(x)._replace(normal=self._normal(domain, x))

    def _draw(self, domain: Domain, count: int, seed: int, tries: int) -> Tensor:
        # A surface is found along chords, whose directions take as many numbers again.
        numbers = domain.axes * (1 if self.surface is None else 2)
        sequence = torch.quasirandom.SobolEngine(numbers, scramble=True, seed=seed)
        part, batches = replace(domain, levels=domain.levels + self.within), []
        batch = count if self.surface is None else 8 * count
        while count > 0 and sequence.num_generated < tries:
            drawn = sequence.draw(batch, dtype=torch.float64).T.contiguous()
            unit, direction = drawn[: domain.axes], drawn[domain.axes :]
            x = self._fix(domain.from_unit(unit))
            if self.surface is not None:
                x = _crossings(self.surface, x, self._fix(domain.from_unit(_near(unit, direction))))
            batches.append(x[:, part.holds(x)][:, :count])
            batch = min(2 * batch, _TRIES)
            count -= batches[-1].shape[1]
        return torch.cat(batches, 1)

    def _fix(self, x: Tensor) -> Tensor:
        for axis, value in self.fixed.items():
            x[axis] = value
        return x

    def _normal(self, domain: Domain, x: Tensor) -> Tensor:
        normal = torch.zeros_like(x)
        if self.surface is not None:
            normal = gradient_beside(self.surface, domain, x)
        else:
            for axis, value in self.fixed.items():
                normal[axis] = (value == domain.high[axis]) - (value == domain.low[axis])
        if domain.time is not None:
            normal[domain.time] = 0
        normal = torch.nn.functional.normalize(normal, dim=0, eps=1e-300)
        if self.surface is None:
            return normal
        reach = 100 * _TOLERANCE / (normal / _column(domain.half)).norm(dim=0).clamp(min=1e-300)
        return torch.where(domain.holds(x + reach * normal), -normal, normal)


@dataclass(frozen=True, kw_only=True)
class Observed(Place):
    """The points at which one unknown was measured."""

    points: Points
    noise: float = 0.0  # at a relative precision of 1, if the file states it

    def dimension(self, domain: Domain) -> int:
        return 0

    def sample(self, domain: Domain, count: int, seed: int) -> Points:
        return self.points


class Integral(NamedTuple):
    """Over separate points it is a sum, so a value at a point is one too."""

    place: Place
    integrand: Node
    text: str


def is_convex(domain: Domain) -> bool:
    """A solution is often steep beside a hole or an inward corner."""
    if not domain.levels:
        return True
    x = Place().sample(domain, _CONVEXITY_CHORDS, 0).x
    partners = torch.randperm(x.shape[1], generator=torch.Generator().manual_seed(0))
    return bool(domain.holds((x + x[:, partners]) / 2).all())


def _near(unit: Tensor, direction: Tensor) -> Tensor:
    """The far ends of short chords. They may leave the box, as a surface may touch its side."""
    return unit + _CHORD * (2 * direction - 1)


def _crossings(level: Node, a: Tensor, b: Tensor) -> Tensor:
    """Where the chords from a to b cross level = 0. Random chords meet a surface by its area."""
    first, second = at_points([level], a)[0], at_points([level], b)[0]
    crossing, rising = first * second < 0, first < 0
    return bisect(
        level, torch.where(rising, a, b)[:, crossing], torch.where(rising, b, a)[:, crossing]
    )


def bisect(level: Node, a: Tensor, b: Tensor) -> Tensor:
    """The zero between points a, where the level is negative, and b, where it is not."""
    for _ in range(52 if a.numel() else 0):  # the bits of a float64
        middle = (a + b) / 2
        below = at_points([level], middle)[0] < 0
        a, b = torch.where(below, middle, a), torch.where(below, b, middle)
    return a
