"""Levenberg-Marquardt on overlapping tiles, which end by fitting their blend.

That is block Gauss-Seidel. Tiles of one colour share no sample, so they step together, and a step
of the loop visits each colour in turn. It starts once each tile has a network and a fair fit.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from inr_cli.loop import Progress, State
from inr_cli.solvers.marquardt import StepRule, TileSamples, best_trial
from inr_cli.solvers.tiles import TIGHT, TileLearner

_STEPS_ALONE, _FEWEST_ALONE = 12, 3  # or between the two, half of a short fit
_RULE = StepRule(solves=1, relax=0.8, stiffen=2.5)
_SPENT = 0.97  # of the budget. With more left, tiles that miss a target still grow.


class TileBlend(Protocol):
    """The residual of the tiles' blend. Tiles given together must be of one colour."""

    colours: np.ndarray  # [tiles]
    residual: Tensor  # empty until it is cleared

    def clear(self) -> None: ...

    def add(self, tiles: Tensor, misfit: Tensor) -> None:
        """Add their shares of y - output."""

    def samples(self, tiles: Tensor, alone: TileSamples, output: Tensor) -> TileSamples:
        """The rows whose loss is the blend's, while the neighbours stand still."""

    def errors(self) -> Tensor:
        """Each tile's share of the squared residuals."""


class _Group(NamedTuple):
    """The tiles of a job that share a rung."""

    part: slice  # of the job
    rung: int
    rows: Tensor  # of its pool
    theta: Tensor


class BlendingLearner(TileLearner):
    """Once it blends, each pool's `best` is being trained, and `error` is that of the blend."""

    def __init__(self, blend: TileBlend, limit: int | None, *parts: Any) -> None:
        """`limit` is the fit's steps, if it has any; `parts` are those of `TileLearner`."""
        super().__init__(*parts)
        self.blend = blend
        self.steps_alone = min(_STEPS_ALONE, max(_FEWEST_ALONE, (limit or math.inf) / 2))

    @property
    def blending(self) -> bool:
        return len(self.blend.residual) > 0

    def advance(self, spent: float) -> Progress:
        scheduler = self.scheduler
        if not self.blending:
            bought = scheduler.parameters >= _SPENT * scheduler.ladder.budget
            due = self.steps >= self.steps_alone and len(self.queue) == 0
            if not due or (scheduler.goal.overall and not bought):
                return super().advance(spent)
            self._begin()
        if len(self.queue) == 0:
            active = np.flatnonzero(scheduler.promising())
            self.queue = active[np.argsort(self.blend.colours[active], kind="stable")]
            self._queued = len(active)
            if len(active) == 0:
                return self._done()
        colours = self.blend.colours[self.queue]
        jobs = self._take_jobs(int((colours == colours[0]).sum()))
        gains = torch.cat(self.compute.each(self._do, jobs)).cpu().numpy()
        scheduler.credit(np.concatenate([tiles for _, tiles in jobs]), gains)
        if len(self.queue) == 0:
            self.steps += 1
            self._score()
            if scheduler.reached:
                return self._done()
        return Progress(self.steps, scheduler.loss, partial=self.partial)

    def _begin(self) -> None:
        self.scheduler.settle()
        self.blend.clear()
        for colour in np.unique(self.blend.colours):
            self.queue = np.flatnonzero(self.blend.colours == colour)
            while len(self.queue):
                for _, tiles in self._take_jobs(len(self.queue)):
                    index = self._upload(tiles)
                    x, y, _ = self.data.samples(index)
                    self.blend.add(index, y[:, 0] - self._outputs(self._weights(tiles), x))
        self._score()

    def _score(self) -> None:
        self.error = self.blend.errors()
        self.scheduler.error = self.error.cpu().numpy().astype(float)

    def _kinds(self, tiles: np.ndarray) -> np.ndarray:
        return np.full(len(tiles), TIGHT) if self.blending else super()._kinds(tiles)

    def _weights(self, tiles: np.ndarray) -> list[_Group]:
        groups = []
        for part, rung, _ in self._parts(tiles):
            rows = self._upload(self.pools[rung].tiles.searchsorted(tiles[part]))
            groups.append(_Group(part, rung, rows, self.pools[rung].best[rows]))
        return groups

    def _outputs(self, groups: list[_Group], x: Tensor) -> Tensor:
        kernels = self.compute.kernels
        return torch.cat(
            [self.networks[g.rung].evaluate(g.theta, x, kernels)[:, 0] for g in groups]
        )

    def step(self, kind: int, tiles: np.ndarray) -> Tensor:
        """In the blend, it returns what the tiles gained. Nothing changes until the end, since a
        step that runs out of memory is taken again."""
        if not self.blending:
            return super().step(kind, tiles)
        index, groups = self._upload(tiles), self._weights(tiles)
        alone, damping = self.data.samples(index), self.damping[index]
        output, moved, losses = self._outputs(groups, alone.x), [], []
        samples = self.blend.samples(index, alone, output)
        problem = self._with_prior(samples, kind, index, self.error[index])
        for group in groups:
            part, network = group.part, self.networks[group.rung]
            own = (network, group.theta, damping[part], problem.part(part), self.settings.scales)
            theta, loss = best_trial(*own, _RULE, 0, self.compute.kernels)
            moved.append(group._replace(theta=theta))
            losses.append(loss)
        before, after, _ = torch.cat(losses).unbind(1)
        self.blend.add(index, output - self._outputs(moved, alone.x))
        for group in moved:
            self.pools[group.rung].best[group.rows] = group.theta
        self.damping[index] = _RULE.damping(damping, before, after)
        return (before - after) * self._variance[index]

    def state_dict(self) -> State:
        return super().state_dict() | {"residual": self.blend.residual}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.blend.residual = self.compute.upload(state["residual"])
