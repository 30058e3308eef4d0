"""The sizes of the unknowns, of their derivatives and of each residual, estimated from the spec.

Neither an exact solution nor a reference is looked at.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from inr_cli.equations.places import Points
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.stability import rates
from inr_cli.equations.tree import Node, Symbol, at_points, evaluate, partial
from inr_cli.equations.units import Scaling, constant_values, guessed_values, point_values, rms

SLOWEST, FASTEST = math.pi / 2, 40.0  # in a network's coordinates; the first is half a wave
_POINTS = 1024
_MINOR = 1e-2  # data below this share of their equation's terms set no frequency
_ROUNDING, _NUDGE = 1e-14, 1e-12  # relative to an input's size
_MOST_GROWTH = 1e20
_VARIOGRAM_POINTS = 500

Earlier = Callable[[Points, Iterable[Symbol]], dict[Symbol, Tensor]]  # see `Solved.left`


class Probe:
    """One equation at random points of all its places, with made-up values for the unknowns."""

    def __init__(self, problem: Problem, equation: Equation, earlier: Earlier | None) -> None:
        parts = [part for part in problem.constraints if equation in part.equations]
        self.problem, self.equation, self.earlier = problem, equation, earlier
        self.kind, self.paired = parts[0].kind, parts[0].is_paired
        self.samples = [(p.place, p.place.sample(problem.domain, _POINTS, 0)) for p in parts]
        points = Points.join([points for _, points in self.samples])
        count = points.x.shape[1]
        self.points = points.take(torch.arange(max(_POINTS, count)) % count) if count else points

    def _known(self, points: Points) -> dict[Symbol, Tensor]:
        left = self.earlier(points, self.equation.residual.symbols) if self.earlier else {}
        return point_values(points) | guessed_values(self.problem) | left

    def at_constant(self, node: Node, offset: list[float], points: Points | None = None) -> Tensor:
        points = points or self.points
        values = self._known(points) | constant_values(self.equation.unknowns, offset)
        return evaluate([node], values, points.x[0])[0]

    def slopes(self, units: Scaling) -> dict[Symbol, float]:
        """How much the residual moves with each symbol, where all have their typical sizes."""
        random, values = torch.Generator().manual_seed(0), self._known(self.points)
        for s in self.equation.unknowns:
            noise = torch.randn(self.points.x.shape[1], generator=random, dtype=torch.float64)
            centre = 0 if s.stream else units.offset[s.which]
            values[s] = centre + units.typical(s) * noise.clamp(-1, 1)
        slopes = evaluate(self.equation.slopes, values, self.points.x[0])
        return dict(zip(self.equation.unknowns, map(rms, slopes), strict=True))

    def gains(self, units: Scaling) -> dict[int, float]:
        """The change of the residual for a change of 1 in each unknown."""
        gains: dict[int, float] = {}
        for s, slope in self.slopes(units).items():
            gains[s.which] = math.hypot(gains.get(s.which, 0), slope * units.rate(s))
        return gains

    def size(self, units: Scaling) -> float:
        return math.hypot(*(gain * units.scale[k] for k, gain in self.gains(units).items()))

    def data(self, offset: list[float]) -> float:
        """The size of what drives the solution: the residual of constant unknowns."""
        if self.paired:
            return 0.0
        residual, domain = self.equation.residual, self.problem.domain
        values = self.at_constant(residual, offset)
        # What a nudge to its inputs would drown is a rounding error, such as sin(pi*x) at x = 1.
        ends = torch.tensor([domain.low, domain.high], dtype=torch.float64).abs().amax(0)
        moved = self.points._replace(x=self.points.x + _NUDGE * ends[:, None])
        shifted = [value * (1 + _NUDGE * math.sqrt(k + 2)) for k, value in enumerate(offset)]
        changes = self.at_constant(residual, shifted), self.at_constant(residual, offset, moved)
        drowned = rms(values) < _ROUNDING / _NUDGE * max(rms(new - values) for new in changes)
        return 0.0 if drowned else rms(values)

    def frequency(self, axis: int, units: Scaling) -> float:
        """The root mean square frequency of that data along an axis."""
        if self.kind == "data":
            return _sampled_frequency(self.samples[0][1], self.problem)
        along = [points for place, points in self.samples if axis not in place.fixed]
        if not along:
            return 0.0
        slope = partial(self.equation.residual, Symbol("variable", axis))
        steepness = rms(self.at_constant(slope, units.offset, Points.join(along)))
        return steepness * units.half[axis] / self.data(units.offset)


def estimate(
    problem: Problem, earlier: Earlier | None = None, least: Scaling | None = None
) -> Scaling:
    """For a later time window, `earlier` gives its start, and `least` its smallest units."""
    probes = [Probe(problem, equation, earlier) for equation in problem.all_equations]
    guesses = at_points([*problem.guess.values()], probes[0].points.x)
    guessed = {} if least else dict(zip(problem.guess, guesses, strict=True))
    inside, edge = probes[: len(problem.equations)], probes[len(problem.equations) :]
    count, half = len(problem.unknowns), problem.domain.half
    offset = [_offset(edge, unknown, count) for unknown in range(count)]
    offset = [float(guessed[k].mean()) if k in guessed else own for k, own in enumerate(offset)]
    spread = [float(guessed[k].std()) if k in guessed else 0.0 for k in range(count)]
    least = least or Scaling(offset, spread, [SLOWEST] * len(half), half)
    units = Scaling(offset, [size or 1.0 for size in least.scale], least.frequency, half)
    for _ in range(3):  # each estimate improves the other
        units = replace(units, scale=_scales(probes, units, least.scale))
        units = replace(units, frequency=_data_frequencies(probes, units, least.frequency))
        units = replace(units, frequency=_own_frequencies(inside, units, problem.domain.time))
        units = replace(units, frequency=_coupled_frequencies(problem, units))
    units = replace(units, scale=_scales(probes, units, least.scale))
    steep = replace(units, frequency=_layer_frequencies(inside, units, problem.domain.time))
    sizes = {p.equation: p.size(units if p in inside else steep) or 1.0 for p in probes}
    return replace(units, residual=sizes)


def is_solved_by(problem: Problem, offset: list[float]) -> bool:
    """Whether unknowns with these constant values satisfy it, but for rounding."""
    probes = (Probe(problem, equation, None) for equation in problem.all_equations)
    has_numbers = problem.observations or problem.of_kind("total")
    return not has_numbers and not any(probe.data(offset) for probe in probes)


def _offset(conditions: list[Probe], unknown: int, count: int) -> float:
    """The mean of the values that conditions give an unknown. Robin conditions are the fallback."""
    value, zeros, means = Symbol("unknown", unknown), [0.0] * count, []
    conditions = [p for p in conditions if not p.paired and p.kind != "total"]
    own = [p for p in conditions if value in p.equation.unknowns]
    own = [p for p in own if all(s.which == unknown for s in p.equation.unknowns)]
    for probe in [p for p in own if p.equation.unknowns == [value]] or own:
        residual = probe.equation.residual
        slope = probe.at_constant(partial(residual, value), zeros)
        root = -probe.at_constant(residual, zeros) / slope
        if root.isfinite().any():
            means.append(float(root[root.isfinite()].mean()) if probe.data(zeros) else 0.0)
    return sum(means) / (len(means) or 1)


def _scales(probes: list[Probe], units: Scaling, least: list[float]) -> list[float]:
    """An unknown is as large as the strongest data of its own ask, and as the others drive it in
    time. One that has neither, such as a pressure, balances the other terms of its equations."""
    terms = [(probe.data(units.offset), probe.gains(units)) for probe in probes]
    unknowns, problem = range(len(least)), probes[0].problem

    def balance(k: int, data: float, gains: dict[int, float]) -> float:
        others = (gain * scale[j] for j, gain in gains.items() if j != k)
        return math.hypot(data, *others) / gains[k] if gains.get(k) else 0.0

    scale = list(least)
    for k in unknowns:
        scale[k] = max([scale[k], *(balance(k, *term) for term in terms if len(term[1]) == 1)])
    most = _MOST_GROWTH * max(*scale, *map(abs, units.offset))  # products would feed on each other
    unmeasured = [k for k in unknowns if k not in problem.observations]
    for _, k in product(unknowns, unmeasured):  # a size passes along a chain, one link a sweep
        own = (
            term for e, term in zip(problem.equations, terms, strict=False) if _moves(problem, e, k)
        )
        scale[k] = max([scale[k], *(balance(k, *term) for term in own)])
        scale[k] = min(scale[k], most or math.inf)
    for _, k in product(unknowns, unknowns):
        scale[k] = scale[k] or min(filter(None, (balance(k, *term) for term in terms)), default=0.0)
    return [size or abs(offset) or 1.0 for size, offset in zip(scale, units.offset, strict=True)]


def _moves(problem: Problem, equation: Equation, unknown: int) -> bool:
    """Whether it holds the unknown's highest derivative in time."""
    time = problem.domain.time
    if time is None or not problem.order(unknown, time):
        return False
    return Symbol("unknown", unknown, (time,) * problem.order(unknown, time)) in equation.unknowns


def _data_frequencies(probes: list[Probe], units: Scaling, least: list[float]) -> list[float]:
    driving = [probe for probe in probes if probe.data(units.offset) > _MINOR * probe.size(units)]
    return [
        max([lowest, *(min(probe.frequency(axis, units), 10 * FASTEST) for probe in driving)])
        for axis, lowest in enumerate(least)
    ]


def _sampled_frequency(points: Points, problem: Problem) -> float:
    """From the variogram, which noise only lifts. Values of cos(k·x) that lie h apart differ by a
    mean square of 2·(1 - cos(k·h)) variances, which is one variance at h = π/(3k)."""
    few = points.take(slice(None, None, 1 + points.x.shape[1] // _VARIOGRAM_POINTS))
    distances, order = torch.pdist(problem.domain.to_local(few.x).T).sort()
    squares = torch.pdist(few.measured[:1].T)[order].square()
    run = few.x.shape[1] - 1  # pairs in one mean
    if run < 2:
        return 0.0
    lags, means = (values.unfold(0, run, run).mean(1) for values in (distances, squares))
    lags = lags[(means > few.measured[0].var()) & (lags > 0)]
    return min(math.pi / 3 / float(lags[0]), FASTEST) if len(lags) else 0.0


def _coupled_frequencies(problem: Problem, units: Scaling) -> list[float]:
    """Unknowns that drive each other swing in time, as in u_t = v, v_t = -u."""
    frequency, time = list(units.frequency), problem.domain.time
    if time is not None and len(problem.unknowns) > 1:
        frequency[time] = max(frequency[time], rates(problem, units).swing * units.half[time])
    return frequency


def _own_frequencies(equations: list[Probe], units: Scaling, time: int | None) -> list[float]:
    """Waves that no data show. For a wave number k, u_tt = c²·u_xx and u_t = c·u_x swing at c·k.
    With no time, u_xx + k²·u = 0 swings at k."""
    frequency = list(units.frequency)
    for slopes in (probe.slopes(units) for probe in equations):
        for s, slope in slopes.items():
            if len(set(s.stream)) != 1 or not slope:
                continue
            axis, order = s.stream[0], len(s.stream)
            orders: tuple[int, ...]  # of the terms that it balances
            if axis == time:
                orders, most = (0, 2, 4) if order == 2 else (1, 3), math.inf
            else:
                orders, most = (0,) if order == 2 and time is None else (), FASTEST
            terms = (
                other * units.rate(o)
                for o, other in slopes.items()
                if o.which == s.which and axis not in o.stream and len(o.stream) in orders
            )
            swing = (sum(terms) / slope) ** (1 / order) * units.half[axis]
            frequency[axis] = max(frequency[axis], min(swing, most))
    return frequency


def _layer_frequencies(equations: list[Probe], units: Scaling, time: int | None) -> list[float]:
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
