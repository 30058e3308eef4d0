"""The sizes of the unknowns, of their derivatives and of each residual, estimated from the spec.

Within the solver all of them are near 1, so the user's choice of units does not matter. Neither an
exact solution nor a reference is looked at.
"""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from inr_cli.tasks.pde.places import Points
from inr_cli.tasks.pde.problem import Equation, Problem
from inr_cli.tasks.pde.tree import Node, Symbol, evaluate, partial, variables

SLOWEST, FASTEST = math.pi / 2, 40.0  # in a network's coordinates; the first is half a wave
_POINTS = 1024
_MINOR = 1e-2  # data below this share of their equation's terms set no frequency


@dataclass(frozen=True)
class Units:
    offset: list[float]  # an unknown is offset + scale·output
    scale: list[float]
    frequency: list[float]  # along each axis, in a network's coordinates
    half: tuple[float, ...]  # half the length of each axis
    residual: dict[Equation, float] = field(default_factory=dict)  # the size of its terms

    def rate(self, symbol: Symbol) -> float:
        """How much larger a derivative is than its unknown."""
        return math.prod(self.frequency[axis] / self.half[axis] for axis in symbol.stream)

    def typical(self, symbol: Symbol) -> float:
        """The size of an unknown's variation, or of one of its derivatives."""
        return self.scale[symbol.which] * self.rate(symbol)

    def size(self, equation: Equation) -> float:
        """What a residual is measured against. For a join of time windows, the quantity joined."""
        return self.residual.get(equation) or self.typical(equation.unknowns[0])


def point_values(points: Points) -> dict[Symbol, Tensor]:
    normals = {Symbol("normal", axis): row for axis, row in enumerate(points.normal)}
    return variables(points.x) | normals


def rms(values: Tensor) -> float:
    """Of the finite values."""
    finite = values[values.isfinite()]
    return float(finite.norm()) / math.sqrt(len(finite) or 1)


class Probe:
    """One equation at random points of all its places, with made-up values for the unknowns."""

    def __init__(self, problem: Problem, equation: Equation) -> None:
        parts = [part for part in problem.constraints if equation in part.equations]
        self.equation, self.periodic = equation, parts[0].periodic is not None
        self.samples = [(p.place, p.place.sample(problem.domain, _POINTS, 0)) for p in parts]
        points = Points.join([points for _, points in self.samples])
        count = points.x.shape[1]
        self.points = points.take(torch.arange(max(_POINTS, count)) % count)

    def at_constant(self, node: Node, offset: list[float], points: Points | None = None) -> Tensor:
        points = points or self.points
        like = points.x[0]
        unknowns = {
            s: torch.full_like(like, 0 if s.stream else offset[s.which])
            for s in self.equation.unknowns
        }
        return evaluate([node], point_values(points) | unknowns, like)[0]

    def slopes(self, units: Units) -> dict[Symbol, float]:
        """How much the residual moves with each symbol, where all have their typical sizes."""
        random, values = torch.Generator().manual_seed(0), point_values(self.points)
        for s in self.equation.unknowns:
            noise = torch.randn(self.points.x.shape[1], generator=random, dtype=torch.float64)
            centre = 0 if s.stream else units.offset[s.which]
            values[s] = centre + units.typical(s) * noise.clamp(-1, 1)
        slopes = evaluate(self.equation.slopes, values, self.points.x[0])
        return dict(zip(self.equation.unknowns, map(rms, slopes), strict=True))

    def gains(self, units: Units) -> dict[int, float]:
        """The change of the residual for a change of 1 in each unknown."""
        gains: dict[int, float] = {}
        for s, slope in self.slopes(units).items():
            gains[s.which] = math.hypot(gains.get(s.which, 0), slope * units.rate(s))
        return gains

    def size(self, units: Units) -> float:
        return math.hypot(*(gain * units.scale[k] for k, gain in self.gains(units).items()))

    def data(self, offset: list[float]) -> float:
        """The size of what drives the solution: the residual of constant unknowns."""
        return 0.0 if self.periodic else rms(self.at_constant(self.equation.residual, offset))

    def frequency(self, axis: int, units: Units) -> float:
        """The root mean square frequency of that data along an axis."""
        along = [points for place, points in self.samples if axis not in place.fixed]
        if not along:
            return 0.0
        slope = partial(self.equation.residual, Symbol("variable", axis))
        steepness = rms(self.at_constant(slope, units.offset, Points.join(along)))
        return steepness * units.half[axis] / self.data(units.offset)


def estimate(problem: Problem) -> Units:
    probes = [Probe(problem, equation) for equation in problem.all_equations]
    inside, edge = probes[: len(problem.equations)], probes[len(problem.equations) :]
    count, half = len(problem.unknowns), problem.domain.half
    offset = [_offset(edge, unknown, count) for unknown in range(count)]
    units = Units(offset, [1.0] * count, [SLOWEST] * len(half), half)
    for _ in range(3):  # each estimate improves the other
        units = replace(units, scale=_scales(probes, units))
        units = replace(units, frequency=_data_frequencies(probes, units))
        units = replace(units, frequency=_own_frequencies(inside, units, problem.domain.time))
    units = replace(units, scale=_scales(probes, units))
    steep = replace(units, frequency=_layer_frequencies(inside, units, problem.domain.time))
    sizes = {p.equation: p.size(units if p in inside else steep) or 1.0 for p in probes}
    return replace(units, residual=sizes)


def _offset(conditions: list[Probe], unknown: int, count: int) -> float:
    """The mean of the values that conditions give an unknown. Robin conditions are the fallback."""
    value, zeros, means = Symbol("unknown", unknown), [0.0] * count, []
    own = [p for p in conditions if not p.periodic and value in p.equation.unknowns]
    own = [p for p in own if all(s.which == unknown for s in p.equation.unknowns)]
    for probe in [p for p in own if p.equation.unknowns == [value]] or own:
        residual = probe.equation.residual
        slope = probe.at_constant(partial(residual, value), zeros)
        root = -probe.at_constant(residual, zeros) / slope
        if root.isfinite().any():
            means.append(float(root[root.isfinite()].mean()))
    return sum(means) / (len(means) or 1)


def _scales(probes: list[Probe], units: Units) -> list[float]:
    """An unknown is as large as the strongest data of its own ask. One that has none, such as a
    pressure, balances the other terms of its equations."""
    found = [(probe.data(units.offset), probe.gains(units)) for probe in probes]
    scale = []
    for k, offset in enumerate(units.offset):
        asked = [data / gains[k] for data, gains in found if len(gains) == 1 and gains.get(k)]
        scale.append(max((size for size in asked if size > 1e-13 * abs(offset)), default=0.0))
    for _ in units.offset:
        for k in (k for k, size in enumerate(scale) if not size):
            balances = (
                math.hypot(data, *(gain * scale[j] for j, gain in gains.items())) / gains[k]
                for data, gains in found
                if gains.get(k)
            )
            scale[k] = min(filter(None, balances), default=0.0)
    return [size or abs(offset) or 1.0 for size, offset in zip(scale, units.offset, strict=True)]


def _data_frequencies(probes: list[Probe], units: Units) -> list[float]:
    driving = [probe for probe in probes if probe.data(units.offset) > _MINOR * probe.size(units)]
    return [
        max([SLOWEST, *(min(probe.frequency(axis, units), 10 * FASTEST) for probe in driving)])
        for axis in range(len(units.half))
    ]


def _own_frequencies(equations: list[Probe], units: Units, time: int | None) -> list[float]:
    """Waves that no data show. For a wave number k, u_tt = c²·u_xx and u_t = c·u_x swing at c·k.
    With no time, u_xx + k²·u = 0 swings at k."""
    found = list(units.frequency)
    for slopes in (probe.slopes(units) for probe in equations):
        for s, slope in slopes.items():
            if len(set(s.stream)) != 1 or not slope:
                continue
            axis, order = s.stream[0], len(s.stream)
            orders: tuple[int, ...]  # of the terms that it balances
            if axis == time:
                orders, most = (0, 2) if order == 2 else (1,), math.inf
            else:
                orders, most = (0,) if order == 2 and time is None else (), FASTEST
            terms = (
                other * units.rate(o)
                for o, other in slopes.items()
                if o.which == s.which and axis not in o.stream and len(o.stream) in orders
            )
            swing = (sum(terms) / slope) ** (1 / order) * units.half[axis]
            found[axis] = max(found[axis], min(swing, most))
    return found


def _layer_frequencies(equations: list[Probe], units: Units, time: int | None) -> list[float]:
    """The frequency along each axis at which diffusion matches an equation's other terms.

    A wrong slope at a face spoils only a layer that thin, so conditions on slopes are measured in
    this unit. Otherwise a start with a kink at a face would dominate the whole residual.
    """
    layers: dict[int, float] = {}
    for probe in equations:
        gains = probe.gains(units)
        for s, slope in probe.slopes(units).items():
            if len(s.stream) == 2 and s.stream[0] == s.stream[1] != time and slope:
                frequency = math.sqrt(gains[s.which] / slope) * units.half[s.stream[0]]
                layers[s.stream[0]] = min(frequency, layers.get(s.stream[0], math.inf))
    return [layers.get(axis, frequency) for axis, frequency in enumerate(units.frequency)]
