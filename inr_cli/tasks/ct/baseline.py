"""The classical baseline: total variation on pixels, with its weight from held-out views."""

import math

import torch
from torch import Tensor

from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.fitting.search import best_weight
from inr_cli.loop import State, Trainer
from inr_cli.tasks.ct.scaled import ScaledScan
from inr_cli.terms.isotropic import IsotropicVariation
from inr_cli.tomography.misfit import Misfit

# Steps from a back-projection, which is a good start only if the views are many and all around.
_STEPS_IF_COMPLETE, _STEPS_IF_SPARSE = 30, 100
_PIXELS_PER_VIEW = 5  # across the picture; with fewer views than that, a scan is sparse
_TRIAL_SLICES = 6


def solve(
    scaled: ScaledScan, misfit: Misfit, start: Tensor, weight: float, trainer: Trainer, warm: bool
) -> Tensor:
    """A `warm` start is the solution of a nearby problem, and takes half the steps."""
    geometry = scaled.used.geometry
    complete = len(geometry.angles) * _PIXELS_PER_VIEW >= geometry.size and geometry.all_around
    steps = _STEPS_IF_COMPLETE if complete else _STEPS_IF_SPARSE
    floor = 0.0 if scaled.settings.prior.non_negative else -math.inf
    terms = [misfit, IsotropicVariation(weight, scaled.support, floor)]
    pixels, name = Pixels(start.clamp(min=floor)[None]), f"pixel TV, weight {weight:.2g}"
    return fit_pixels(pixels, terms, steps // 2 if warm else steps, trainer, name)[0]


def _weight_for(noise: float) -> float:
    """A first weight of total variation, from the noise in the loss's gradient, for values 0..1.

    The discrepancy principle would make it proportional to the noise, and a Laplace prior to its
    square. The power and the factor are fitted to phantoms, photographs and a clinical slice.
    """
    return max(2e-4, 0.006 * (noise / 0.015) ** 1.25)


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
    first = _weight_for(scaled.pixel_noise)
    if not len(scaled.held_out.index):
        return {"weight": torch.tensor(first), "for_noise": torch.tensor(first)}
    start = solve(scaled, misfit, scaled.training.back_project(misfit.data), first, trainer, False)

    def error(weight: float) -> float:
        image = solve(scaled, misfit, start, weight, trainer, warm=True)
        residual = scaled.residual(scaled.held_out, rows, image, misfit.offsets(image))
        return math.log(float((residual * misfit.weigh(residual)).sum()) + 1e-30)

    weight = best_weight(error, first, len(scaled.held_out.index) * misfit.data[0].numel())
    return {"weight": torch.tensor(weight), "for_noise": torch.tensor(first)}
