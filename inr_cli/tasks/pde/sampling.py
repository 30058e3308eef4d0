"""Choosing the points: fresh ones to judge a fit by, and of those the ones to train on."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.tasks.pde.collocation import Collocation, Sample, Window
from inr_cli.tasks.pde.places import Points
from inr_cli.tasks.pde.problem import Equation, Problem

_FACE_DENSITY = 2  # times the points that a grid of the inner ones would have on a face


def counts(problem: Problem, inside: int) -> list[int]:
    """The number of points for each constraint."""
    domain, side = problem.domain, inside ** (1 / problem.domain.axes)
    wanted = (_FACE_DENSITY * side ** part.place.dimension(domain) for part in problem.conditions)
    return [inside, *(math.ceil(min(count, inside / (2 * domain.axes))) for count in wanted)]


def draw(window: Window, sizes: list[int], seed: int, reach: float = 1) -> list[Sample]:
    """Evenly spread points in the first share `reach` of the time range. Their weights make each
    constraint count by its mean square."""
    samples, domain = [], window.problem.domain.period(0, reach)
    for index, (part, size) in enumerate(zip(window.problem.constraints, sizes, strict=True)):
        on_host = part.place.sample(domain, size, (seed * 257 + index) % 2**63)
        points, count = Points(*map(window.compute.upload, on_host)), on_host.x.shape[1]
        samples.append(Sample(points, points.x.new_full((count,), (count or 1) ** -0.5)))
    return samples


@dataclass
class Validation:
    """A fit's residuals on points that it has not seen."""

    problem: Problem
    samples: list[Sample]
    residuals: list[Tensor]  # [equations, points] for each constraint; the squares sum to the mean
    steepness: Tensor  # of the solution, at the inner points

    @staticmethod
    def of(
        window: Window, bank: Bank, sizes: list[int], seed: int, reach: float = 1
    ) -> "Validation":
        samples = draw(window, sizes, seed, reach)
        found = Collocation(window, bank.network, samples).inspect(bank.theta)
        return Validation(window.problem, samples, *found)

    @cached_property
    def mean_squares(self) -> dict[Equation, float]:
        """Relative to each equation's size. One that holds on several faces gets their mean."""
        squares = iter(torch.cat([part.square().sum(1) for part in self.residuals]).tolist())
        found: dict[Equation, list[float]] = {}
        for constraint in self.problem.constraints:
            for equation in constraint.equations:
                found.setdefault(equation, []).append(next(squares))
        return {equation: sum(values) / len(values) for equation, values in found.items()}

    def undefined(self) -> Equation | None:
        """The first equation whose residual is not finite."""
        return next((e for e, mean in self.mean_squares.items() if not math.isfinite(mean)), None)

    def thinned(self, sizes: list[int], condition_weight: float) -> list[Sample]:
        """Fewer points, which are denser where the residual is large. A front keeps its share once
        it is fitted, since it is steep."""
        needs = [_relative(residuals.norm(dim=0)) for residuals in self.residuals]
        needs[0] = (needs[0] + _relative(self.steepness**0.7)) / 2
        inside, *edges = map(_thin, self.samples, needs, sizes)
        return [inside, *(edge.weighted(condition_weight) for edge in edges)]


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
    return Sample(sample.points.take(kept.indices), (share / share.sum()).sqrt())
