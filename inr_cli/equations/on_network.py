"""A problem as local terms at random points: fresh ones to judge a network by, and of those the
ones to train it on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.equations.discontinuities import jump_discount
from inr_cli.equations.places import Domain, Points
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.quadrature import quadrature
from inr_cli.equations.residual import EquationsAt
from inr_cli.equations.scaling import estimate
from inr_cli.equations.tree import Symbol
from inr_cli.equations.window import Solved, Window
from inr_cli.fields.jets import Jet
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute
from inr_cli.terms.collocation import Collocation, Frame, Trained
from inr_cli.terms.local import Kind, LocalTerm, Side
from inr_cli.terms.outliers import outliers
from inr_cli.terms.sizes import Found, term_sizes

_FACE_DENSITY = 2  # times the points that a grid of the inner ones would have on a face
_ALL = 1 << 24  # separate points, such as data, are never thinned
_CROWDING = 2.0  # a jump spreads with the root of time
_STEEPNESS_POWER = 0.7  # below 1, so that a front does not take all the points
_SIZE_POINTS = 1024
_CONSTANT = 1e-2  # of its mean: the least spread that one network's residual is judged by
_FITTED = ("unknown", "parameter", "integral")
_MISJUDGED = 10.0  # constants that change a residual's size by more call for new units


class Sample(NamedTuple):
    """A constraint's points. The loss is Σ (root_weight·residual)², with each in its own unit."""

    points: Points
    root_weight: Tensor

    def take(self, which: Tensor | slice) -> "Sample":
        return Sample(self.points.take(which), self.root_weight[which])

    def weighted(self, factor: float | Tensor) -> "Sample":
        return Sample(self.points, self.root_weight * factor)


def counts(problem: Problem, inside: int) -> list[int]:
    """The number of points for each constraint."""
    domain, side = problem.domain, inside ** (1 / problem.domain.axes)
    faces = 2 * max(len(problem.differentiated), 1)

    def count(part: Constraint) -> int:
        dimension = part.place.dimension(domain)
        if part.kind == "total":
            return _ALL
        if dimension == domain.axes:
            return math.ceil(inside / 2)
        return (
            math.ceil(min(_FACE_DENSITY * side**dimension, inside / faces)) if dimension else _ALL
        )

    return [inside, *map(count, problem.constraints[1:])]


@dataclass(frozen=True)
class OnNetwork:
    """Implements `Sampled`."""

    window: Window
    compute: Compute

    @property
    def frame(self) -> Frame:
        return self.window.frame

    @cached_property
    def _quadratures(self) -> dict[Equation, Sample]:
        problem = self.window.problem
        rules = {
            p.equations[0]: quadrature(p.place, problem.domain) for p in problem.of_kind("total")
        }
        return {equation: Sample(points, w.sqrt()) for equation, (points, w) in rules.items()}

    def size(self, equation: Equation) -> float:
        """Of its terms, as estimated. A total has those of all its integrals."""
        units, parts = self.window.units, self._quadratures.items()
        if equation not in self._quadratures:
            return units.size(equation)
        return sum(
            units.size(e) * float(s.root_weight.square().sum())
            for e, s in parts
            if e.label == equation.label
        )

    def samples(self, points: int, seed: int, reach: float = 1) -> list[Sample]:
        """Evenly spread points in the first share `reach` of the time range. Their weights make
        each constraint count by its mean square."""
        problem, upload = self.window.problem, self.compute.upload
        samples, domain = [], problem.domain.period(0, reach)
        for index, (part, size) in enumerate(
            zip(problem.constraints, counts(problem, points), strict=True)
        ):
            on_host = part.place.sample(
                domain, 1 if part.kind == "total" else size, (seed * 257 + index) % 2**63
            )
            count = on_host.x.shape[1]
            sample = Sample(on_host, on_host.x.new_full((count,), (count or 1) ** -0.5))
            if index == 0 and _starts_with_a_jump(problem):
                sample = _crowded_at_start(sample, domain)
            if part.kind == "total":
                sample = self._quadratures[part.equations[0]]
            elif problem.discontinuities and part.kind != "data":
                discount = jump_discount(problem, sample.points.x)
                sample = sample.weighted(discount if index else discount**2)
            samples.append(Sample(Points(*map(upload, sample.points)), upload(sample.root_weight)))
        return samples

    def rows(
        self, network: Network, samples: list[Sample], weights: Mapping[Kind, float]
    ) -> Collocation:
        """With a weight for each kind of term, against the equations in the domain."""
        parts = enumerate(zip(self.window.problem.constraints, samples, strict=True))
        terms = [self._term(part, part.term_kind(k == 0), own, weights) for k, (part, own) in parts]
        return Collocation(terms, network, self.frame, self.compute)

    def _term(
        self, part: Constraint, kind: Kind, sample: Sample, weights: Mapping[Kind, float]
    ) -> LocalTerm:
        window, domain, sides = self.window, self.window.problem.domain, []
        symbols = {symbol for equation in part.equations for symbol in equation.residual.symbols}
        for points in part.sides(sample.points, domain) if part.is_paired else [sample.points]:
            residual = EquationsAt(
                part.equations,
                window.problem.constants,
                window.known_values(points, symbols),
                points.x[0],
            )
            tile = torch.zeros_like(points.x[0], dtype=torch.long)
            sides.append(Side(domain.positions(points.x), tile, residual))
        share = (sample.root_weight * weights.get(kind, 1)).square()
        names, sizes = zip(*((e.label, self.size(e)) for e in part.equations), strict=True)
        return LocalTerm(tuple(sides), share, kind, names, sizes, part.noise)

    def draw(
        self, network: Network, points: int, seed: int, weights: Mapping[Kind, float]
    ) -> Collocation:
        return self.rows(network, self.samples(points, seed), weights)

    def validate(self, trained: Trained, points: int, seed: int, reach: float = 1) -> "Validation":
        samples, network = self.samples(points, seed, reach), trained.bank.network
        residuals, output = self.rows(network, samples, {}).inspect(trained.theta)
        for k, part in enumerate(self.window.problem.constraints):
            if part.kind == "data":
                x = self.window.problem.domain.to_unit(samples[k].points.x)
                is_kept = ~outliers(x, residuals[k][0] / samples[k].root_weight, 1.0)
                samples[k], residuals[k] = samples[k].weighted(is_kept), residuals[k] * is_kept
        return Validation(self, network, samples, residuals, self._steepness(output))

    def _steepness(self, output: Jet) -> Tensor:
        """How far the derivatives at each point exceed their typical size. It is at least 1."""
        total = torch.ones_like(output.value[0, 0])
        for index, tensor in list(output.streams.items())[1:]:
            typical = math.prod(self.window.units.frequency[axis] for axis in index)
            total = total + (tensor[0] / typical).square().sum(0)
        return total.sqrt()

    def better_units(self, constants: Tensor) -> Window | None:
        """Units come from the first guesses. If those were far off, this has the constants'."""
        window, guesses = self.window, self.window.problem.parameters
        fitted = dict(zip(guesses, constants.tolist(), strict=False))
        if all(
            0.5 < value / size < 2
            for value, size in zip(fitted.values(), self.frame.constant_sizes, strict=False)
        ):
            return None
        problem = replace(window.problem, parameters=fitted)
        units = estimate(problem)
        ratios = (window.units.size(e) / units.size(e) for e in problem.exact_equations)
        if all(1 / _MISJUDGED < ratio < _MISJUDGED for ratio in ratios):
            return None
        return Window(problem, units)

    def is_misjudged(self, constants: Tensor) -> bool:
        return self.better_units(constants) is not None


def _starts_with_a_jump(problem: Problem) -> bool:
    time, low = problem.domain.time, problem.domain.low
    return time is not None and any((j.x[time] == low[time]).any() for j in problem.discontinuities)


def _crowded_at_start(sample: Sample, domain: Domain) -> Sample:
    """A share s of the time range moves to s^p, and the weights keep the mean. With even points, a
    network gets rid of a jump before the first of them, and breaks the equation there unseen."""
    assert domain.time is not None
    x, start = sample.points.x.clone(), domain.low[domain.time]
    share = (x[domain.time] - start) / (2 * domain.half[domain.time])
    x[domain.time] = start + (x[domain.time] - start) * share ** (_CROWDING - 1)
    moved = Sample(Points.at(x), sample.root_weight * (_CROWDING * share ** (_CROWDING - 1)).sqrt())
    return moved.take(domain.holds(x))


@dataclass
class Validation:
    """A fit's residuals on points that it has not seen."""

    sampled: OnNetwork
    network: Network
    samples: list[Sample]
    residuals: list[Tensor]  # [equations, points] for each constraint; the squares sum to the mean
    steepness: Tensor  # of the solution, at the inner points

    @property
    def problem(self) -> Problem:
        return self.sampled.window.problem

    @cached_property
    def mean_squares(self) -> dict[Equation, float]:
        """Relative to each equation's size. One that holds on several faces gets their mean."""
        squares = iter(torch.cat([part.square().sum(1) for part in self.residuals]).tolist())
        faces: dict[Equation, list[float]] = {}
        for constraint in self.problem.constraints:
            for equation in constraint.equations:
                faces.setdefault(equation, []).append(next(squares))
        return {equation: sum(values) / len(values) for equation, values in faces.items()}

    @property
    def residual(self) -> float:
        """Of all that the solution satisfies exactly."""
        return math.sqrt(sum(self.mean_squares[e] for e in self.problem.exact_equations))

    def rms(self, kind: Kind) -> float:
        """Over the equations of one kind of constraint."""
        squares = [self.mean_squares[e] for p in self.problem.of_kind(kind) for e in p.equations]
        return math.sqrt(sum(squares) / (len(squares) or 1))

    def found_sizes(self, solved: Solved) -> dict[Equation, float]:
        """Of the equations' terms in this solution, whatever the spec suggested."""
        problem, terms = self.problem, {}
        for k, (part, sample) in enumerate(zip(problem.constraints, self.samples, strict=True)):
            points = Points(*(tensor[:, :_SIZE_POINTS].cpu() for tensor in sample.points))
            if points.x.numel() and part.term_kind(k == 0) in ("equation", "condition"):
                known = solved.on_host(points, part.equations)
                fixed = {s: own for s, own in known.items() if s.kind not in _FITTED}
                residual = EquationsAt(part.equations, problem.constants, fixed, points.x[0])
                values = torch.stack([known[symbol] for symbol in residual.unknowns])
                own, slopes, _ = residual.linearize(values, solved.constants)
                share = torch.full_like(values[0], 1 / values.shape[1])
                terms[k] = Found(
                    residual.derivatives, values, slopes, share, own * (not part.is_paired)
                )
        symbols = [Symbol("unknown", k) for k in range(len(problem.unknowns))]
        x = self.samples[0].points.x[:, :_SIZE_POINTS].cpu()
        spread, mean = torch.std_mean(torch.stack([*solved.values(x, symbols).values()]), 1)
        spread = spread.maximum(_CONSTANT * mean.abs())
        sizes = term_sizes([*terms.values()], mean, spread, problem.domain.lengths)
        equations = (equation for k in terms for equation in problem.constraints[k].equations)
        return dict(zip(equations, torch.cat(sizes).tolist(), strict=True))

    def undefined(self) -> str | None:
        return next(
            (e.label for e, mean in self.mean_squares.items() if not math.isfinite(mean)), None
        )

    def thinned(self, points: int, weights: Mapping[Kind, float]) -> Collocation:
        """They are denser where the residual is large. A front keeps its share once it is fitted,
        since it is steep."""
        needs = [_relative(residuals.norm(dim=0)) for residuals in self.residuals]
        needs[0] = (needs[0] + _relative(self.steepness**_STEEPNESS_POWER)) / 2
        samples = map(_thin, self.samples, needs, counts(self.problem, points))
        return self.sampled.rows(self.network, list(samples), weights)


def _relative(values: Tensor) -> Tensor:
    values = values.nan_to_num(0, 0, 0)
    return values / (values.mean() + 1e-300)


def _thin(sample: Sample, need: Tensor, size: int) -> Sample:
    """Half of the points are spread evenly, and half by need. Weights undo the unevenness.

    Any start of a Sobol sequence is evenly spread. So keeping point i where i < c·density keeps
    the points even at every density, without the clumps of a random choice.
    """
    count, density = len(need), 1 + need
    if count <= size:
        return sample
    kept = (torch.arange(1, count + 1, device=need.device) / density).topk(size, largest=False)
    share = 1 / (kept.values[-1] * density[kept.indices] / count).clamp(max=1)
    discount = sample.root_weight[kept.indices] / count**-0.5
    return Sample(sample.points.take(kept.indices), discount * (share / share.sum()).sqrt())
