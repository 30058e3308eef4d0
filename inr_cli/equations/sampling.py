"""Choosing the points: fresh ones to judge a fit by, and of those the ones to train on."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from inr_cli.equations.collocation import Collocation, Sample
from inr_cli.equations.places import Domain, Points
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.window import Solved, Window

_FACE_DENSITY = 2  # times the points that a grid of the inner ones would have on a face
_ALL = 1 << 24  # separate points, such as data, are never thinned
_JUMP_REACH = 0.25  # in local coordinates
_CROWDING = 2.0  # a jump spreads with the root of time
_STEEPNESS_POWER = 0.7  # below 1, so that a front does not take all the points


def counts(problem: Problem, inside: int) -> list[int]:
    """The number of points for each constraint."""
    domain, side = problem.domain, inside ** (1 / problem.domain.axes)
    faces = 2 * max(len(problem.differentiated), 1)

    def count(part: Constraint) -> int:
        dimension = part.place.dimension(domain)
        if dimension == domain.axes:
            return math.ceil(inside / 2)
        return (
            math.ceil(min(_FACE_DENSITY * side**dimension, inside / faces)) if dimension else _ALL
        )

    return [inside, *map(count, problem.constraints[1:])]


def draw(window: Window, sizes: list[int], seed: int, reach: float = 1) -> list[Sample]:
    """Evenly spread points in the first share `reach` of the time range. Their weights make each
    constraint count by its mean square."""
    samples, domain = [], window.problem.domain.period(0, reach)
    for index, (part, size) in enumerate(zip(window.problem.constraints, sizes, strict=True)):
        on_host = part.place.sample(domain, size, (seed * 257 + index) % 2**63)
        count = on_host.x.shape[1]
        sample = Sample(on_host, on_host.x.new_full((count,), (count or 1) ** -0.5))
        if index == 0 and _starts_with_a_jump(window.problem):
            sample = _crowded_at_start(sample, domain)
        if window.problem.discontinuities and part.kind != "data":
            discount = _discount(window.problem, sample.points.x)
            sample = sample.weighted(discount if index else discount**2)
        upload = window.compute.upload
        samples.append(Sample(Points(*map(upload, sample.points)), upload(sample.root_weight)))
    return samples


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


def _discount(problem: Problem, x: Tensor) -> Tensor:
    """From 0 on a jump to 1 away from it. Derivatives grow without bound towards a jump, and their
    residual there would otherwise take over the fit."""
    centres = problem.domain.to_local(torch.cat([jump.x for jump in problem.discontinuities], 1))
    distances = torch.cdist(problem.domain.to_local(x).T, centres.T).amin(1)
    return (distances / _JUMP_REACH).clamp(max=1)


@dataclass
class Validation:
    """A fit's residuals on points that it has not seen."""

    problem: Problem
    samples: list[Sample]
    residuals: list[Tensor]  # [equations, points] for each constraint; the squares sum to the mean
    steepness: Tensor  # of the solution, at the inner points

    @staticmethod
    def of(solved: Solved, sizes: list[int], seed: int, reach: float = 1) -> "Validation":
        samples = draw(solved.window, sizes, seed, reach)
        points = Collocation(solved.window, solved.bank.network, samples)
        return Validation(solved.window.problem, samples, *points.inspect(solved.theta))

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

    def rms(self, kind: str) -> float:
        """Over the equations of one kind of constraint."""
        squares = [self.mean_squares[e] for p in self.problem.of_kind(kind) for e in p.equations]
        return math.sqrt(sum(squares) / (len(squares) or 1))

    def undefined(self) -> Equation | None:
        """The first equation whose residual is not finite."""
        return next((e for e, mean in self.mean_squares.items() if not math.isfinite(mean)), None)

    def thinned(self, sizes: list[int]) -> list[Sample]:
        """Fewer points, which are denser where the residual is large. A front keeps its share once
        it is fitted, since it is steep."""
        needs = [_relative(residuals.norm(dim=0)) for residuals in self.residuals]
        needs[0] = (needs[0] + _relative(self.steepness**_STEEPNESS_POWER)) / 2
        return list(map(_thin, self.samples, needs, sizes))


def weighted(problem: Problem, samples: list[Sample], weights: dict[str, float]) -> list[Sample]:
    """With a weight for each kind of constraint, against the equations in the domain."""
    inside, *others = samples
    kinds = (part.kind for part in problem.constraints[1:])
    return [
        inside,
        *(s.weighted(weights.get(kind, 1)) for s, kind in zip(others, kinds, strict=True)),
    ]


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
