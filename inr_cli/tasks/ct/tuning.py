"""Pixel total variation, and its weight from the error on held-out views."""

import math

import torch
from torch import Tensor

from inr_cli.loop import Limits, State, Trainer
from inr_cli.tasks.ct.baseline import PixelVariation, weight_for
from inr_cli.tasks.ct.misfit import Misfit
from inr_cli.tasks.ct.scaled import ScaledScan

# Steps from a back-projection, which is a good start only if the views are many and all around.
_STEPS_IF_COMPLETE, _STEPS_IF_SPARSE = 30, 100
_PIXELS_PER_VIEW = 5  # across the picture; with fewer views than that, a scan is sparse
_FACTOR = 2.0  # between two trial weights
_MOST_FACTORS = 6  # away from the first
# A few held-out views give a noisy error, so the first weight serves as a prior: k factors from it,
# the error's logarithm is raised by _PULL·k²/rays. That is a normal prior with a deviation of one
# factor, if about this many rays make one independent sample.
_PULL = 10
_TRIAL_SLICES = 6


def solve(
    scaled: ScaledScan, misfit: Misfit, start: Tensor, weight: float, trainer: Trainer, warm: bool
) -> Tensor:
    """A `warm` start is the solution of a nearby problem, and takes half the steps."""
    geometry = scaled.used.projector.geometry
    complete = len(geometry.angles) * _PIXELS_PER_VIEW >= geometry.size and geometry.all_around
    steps = _STEPS_IF_COMPLETE if complete else _STEPS_IF_SPARSE
    floor = 0.0 if scaled.settings.prior.non_negative else -math.inf
    learner = PixelVariation(misfit, start, weight, floor)
    trainer.aside(learner, Limits(steps // 2 if warm else steps), f"pixel TV, weight {weight:.2g}")
    return learner.x


def _fullest_rows(scaled: ScaledScan) -> slice:
    """The run of slices that holds the most."""
    mass = torch.from_numpy(scaled.scan.sinogram.mean(2)[scaled.used.index].mean(0))
    count = min(_TRIAL_SLICES, len(mass))
    first = int(mass.unfold(0, count, 1).sum(1).argmax())
    return slice(first, first + count)


def choose_weight(scaled: ScaledScan, trainer: Trainer) -> State:
    """From the weight that suits the noise, walk by factors to the least held-out error. That error
    is weighted as the loss is, which makes it nearly the picture's own."""
    rows = _fullest_rows(scaled)
    misfit = scaled.misfit(scaled.training, rows)
    first = weight_for(scaled.pixel_noise)
    if not len(scaled.held_out.index):
        return {"weight": torch.tensor(first), "for_noise": torch.tensor(first)}
    start = solve(scaled, misfit, scaled.training.back_project(misfit.data), first, trainer, False)
    errors: dict[int, float] = {}

    def error(power: int) -> float:
        if power not in errors:
            image = solve(scaled, misfit, start, first * _FACTOR**power, trainer, True)
            residual = scaled.residual(scaled.held_out, rows, image, misfit.offsets(image))
            square = float((residual * misfit.weigh(residual)).sum())
            errors[power] = math.log(square + 1e-30) + _PULL * power**2 / residual.numel()
        return errors[power]

    best, direction = 0, 1 if error(1) < error(0) else -1
    while abs(best) < _MOST_FACTORS and error(best + direction) < error(best):
        best += direction
    power = float(best)
    if abs(best) < _MOST_FACTORS:
        below, here, above = (error(best + k) for k in (-1, 0, 1))
        if below + above > 2 * here:  # the vertex of the parabola through the three
            power += min(0.5, max(-0.5, (below - above) / (2 * (below - 2 * here + above))))
    return {"weight": torch.tensor(first * _FACTOR**power), "for_noise": torch.tensor(first)}
