"""The grid of least edge-sparing total variation that agrees with the data.

Grids are [channels, *shape], with values of about 0..1. They are solved for as plain samples,
which keeps the known values exactly, and lets the tile solver fit the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from inr_cli.fields.field import opponent_matrix
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, Trainer
from inr_cli.solvers.grid import GridLearner
from inr_cli.terms.priors import TotalVariation

# Tuned on photographs. Second differences suit exact data best, and first ones noisy data.
_EXACT_CURVATURE, _NOISY_CURVATURE, _EDGE = 2.5, 0.5, 0.02
_STEPS, _RATE = 60, 0.02
_COARSE_STEPS = 200  # for a level that is small enough to cost little
_SMALL_LEVEL = 64 * 64
_NOISY_RATE = 0.4  # of the noise
_WEIGHT, _WEIGHT_POWER = 1.24, 1.3  # the prior's weight is this times noise^power
_CONTEXT = 8  # samples around the missing ones, beyond the prior's reach


def to_opponent(planes: Tensor, back: bool = False) -> Tensor:
    """The first three planes from RGB to brightness and two colour differences, or back."""
    matrix = opponent_matrix().to(planes)
    return torch.cat([torch.tensordot(matrix.T if back else matrix, planes[:3], 1), planes[3:]])


def _resized(planes: Tensor, shape: Sequence[int]) -> Tensor:
    """Linear interpolation along any number of axes."""
    for axis, length in enumerate(shape, 1):
        rows = planes.movedim(axis, -1)
        longer = interpolate(rows.flatten(0, -2)[None], length, mode="linear")[0]
        planes = longer.unflatten(0, rows.shape[:-1]).movedim(-1, axis)
    return planes


def _pair_sums(planes: Tensor) -> Tensor:
    for axis, length in enumerate(planes.shape[1:], 1):
        rows = planes.movedim(axis, 0)
        sums = rows[::2].clone()
        sums[: length // 2] += rows[1::2]
        planes = sums.movedim(0, axis)
    return planes


def _around(missing: Tensor) -> tuple[slice, ...]:
    """The box that holds all missing values, with some context."""
    box = [slice(None)]
    for axis in range(1, missing.ndim):
        index = missing.movedim(axis, 0).flatten(1).any(1).nonzero()[:, 0].tolist()
        box.append(slice(max(0, index[0] - _CONTEXT), index[-1] + 1 + _CONTEXT))
    return tuple(box)


@dataclass
class Variation:
    trainer: Trainer
    compute: Compute
    colour: bool = False  # the first three channels are RGB

    def _prior(self, grid: Tensor, curvature: float, edge: float = _EDGE) -> tuple[Tensor, Tensor]:
        term = TotalVariation(1.0, curvature=curvature, edge=edge, kernels=self.compute.kernels)
        loss, grad = term.on_grid(to_opponent(grid) if self.colour else grid, None)
        return loss, to_opponent(grad, back=True) if self.colour else grad

    def _run(self, learner: GridLearner, name: str, small: bool = False) -> Tensor:
        self.trainer.aside(learner, Limits(_COARSE_STEPS if small else _STEPS), name)
        return learner.grid

    def fill(self, planes: Tensor, missing: Tensor, spacing: int = 1) -> Tensor:
        """Each channel needs a known value. A level of twice the `spacing` is filled first, for
        wide holes."""
        if not missing.any():
            return planes
        known, counts = planes.masked_fill(missing, 0), _pair_sums((~missing).to(planes.dtype))
        coarse = self.fill(_pair_sums(known) / counts.clamp(min=1), counts == 0, 2 * spacing)
        result = torch.where(missing, _resized(coarse, planes.shape[1:]), known)
        box = _around(missing)
        prior = partial(self._prior, curvature=_EXACT_CURVATURE, edge=_EDGE * spacing)
        learner = GridLearner(result[box], prior, missing[box].mul, _RATE)
        small = spacing > 1 and learner.grid[0].numel() <= _SMALL_LEVEL
        result[box] = self._run(learner, "fill", small)
        return result

    def denoise(self, planes: Tensor, missing: Tensor, noise: Tensor) -> Tensor:
        """Minimises ½Σ_known (x - planes)² + weight·TV, where `noise` [channels] is a standard
        deviation. Colour must be opponent already, and missing values filled."""
        known, shape = ~missing, (-1, *[1] * (planes.ndim - 1))
        # The noise in a mean over the data falls as the root of their number.
        weight = (_WEIGHT * noise**_WEIGHT_POWER).view(shape) * known.float().mean().sqrt()
        plain = Variation(self.trainer, self.compute)

        def objective(grid: Tensor) -> tuple[Tensor, Tensor]:
            (cost, grad), error = plain._prior(grid, _NOISY_CURVATURE), (grid - planes) * known
            return error.square().sum() / 2 + weight.mean() * cost, error + weight * grad

        learner = GridLearner(
            planes, objective, lambda step: step, _NOISY_RATE * float(noise.max())
        )
        return self._run(learner, "denoise")

    def enlarge(self, planes: Tensor, factor: int) -> Tensor:
        """A picture whose means over factor × factor pixels are `planes`."""

        def spread(small: Tensor) -> Tensor:
            return interpolate(small[None], scale_factor=factor)[0]

        def detail(large: Tensor) -> Tensor:
            return large - spread(avg_pool2d(large, factor))

        cubic = interpolate(planes[None], scale_factor=factor, mode="bicubic")[0]
        start, prior = (
            spread(planes) + detail(cubic),
            partial(self._prior, curvature=_EXACT_CURVATURE),
        )
        return self._run(GridLearner(start, prior, detail, _RATE), "upscale")
