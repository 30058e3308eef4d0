"""The baselines on pixels: classical total variation, and the field's own prior. Each prior gets
its weight from held-out views."""

import math
from copy import copy
from functools import partial

import torch
from torch import Tensor

from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.fitting.search import best_weight
from inr_cli.loop import State, Trainer
from inr_cli.operators.sampling import Mask
from inr_cli.tasks.ct.scaled import ScaledScan
from inr_cli.terms.base import Term
from inr_cli.terms.isotropic import IsotropicVariation
from inr_cli.terms.priors import NonNegative, TotalVariation
from inr_cli.tomography.fbp import filtered
from inr_cli.tomography.geometry import Band, within
from inr_cli.tomography.misfit import DATA_WEIGHT, Misfit, weight_for

# Steps from a back-projection, which is a good start only if the views are many and all around,
# and the beam is no cone.
_STEPS_IF_COMPLETE, _STEPS_IF_SPARSE = 30, 100
_PIXELS_PER_VIEW = 5  # across the picture; with fewer views than that, a scan is sparse
_TRIAL_SLICES = 6
_FIELD_STEPS, _FIELD_RATE = 50, 0.015  # of the field's prior on pixels, from TV's picture
_CURVATURE, _ARC_FOR_EDGES = 0.65, math.radians(100)
# The search for the field's weight starts at total variation's, times this share over
# 1 + so many times the curvature.
_FIRST_SHARE, _CURVATURE_COUNTS = 2.0, 3.5
_IN_VOLUME = 0.3  # of that
_SETTLING_SOLVES = 4
_FOR_WEDGE = 1.4  # times the weight that the search finds
# The slope that counts as an edge follows the noise, lest that be spared too. Beyond the upper
# limit, thin and faint features would fade. Tuned on a clinical slice and a phantom.
_EDGE_IN_NOISE, _EDGES = 1.3, (0.01, 0.022)
_EDGE_ON_ARC = 0.06  # where some directions have no rays, their streaks must not count as edges
_STRETCH = 1.5  # few rays cross from slice to slice, so the prior does more there


def _is_complete(scaled: ScaledScan) -> bool:
    geometry = scaled.used.geometry
    many = len(geometry.angles) * _PIXELS_PER_VIEW >= geometry.size
    return many and geometry.all_around and not geometry.cone


def solve(
    scaled: ScaledScan, misfit: Misfit, start: Tensor, weight: float, trainer: Trainer, warm: bool
) -> Tensor:
    """A `warm` start is the solution of a nearby problem, and takes half the steps."""
    steps = _STEPS_IF_COMPLETE if _is_complete(scaled) else _STEPS_IF_SPARSE
    floor = 0.0 if scaled.settings.prior.non_negative else -math.inf
    terms = [misfit, IsotropicVariation(weight, scaled.support, floor, scaled.compute.kernels)]
    pixels, name = Pixels(start.clamp(min=floor)[None]), f"pixel TV, weight {weight:.2g}"
    return fit_pixels(pixels, terms, steps // 2 if warm else steps, trainer, name)[0]


def _lacks_a_wedge(scaled: ScaledScan) -> bool:
    """As a tilt series does. On a shorter arc, most of the picture is only shading."""
    geometry = scaled.used.geometry
    return geometry.arc > _ARC_FOR_EDGES and not geometry.all_around


def _curvature(scaled: ScaledScan) -> float:
    """The second-order term would smear edges into a missing wedge."""
    given = scaled.settings.prior.curvature
    return _CURVATURE * (not _lacks_a_wedge(scaled)) if given is None else given


def field_terms(
    scaled: ScaledScan,
    rays: Misfit,
    weight: float,
    neighbours: tuple[Tensor, Tensor] | None = None,
) -> list[Term]:
    settings, prior = scaled.settings, scaled.settings.prior
    rays = copy(rays)
    rays.rows_per_step, rays.clipped = settings.views_per_step, prior.non_negative
    terms: list[Term] = [rays]
    if weight:
        edges = scaled.used.geometry.arc > _ARC_FOR_EDGES if prior.edges is None else prior.edges
        edge = min(max(_EDGES[0], _EDGE_IN_NOISE * scaled.pixel_noise), _EDGES[1])
        edge = edge if scaled.used.geometry.all_around else _EDGE_ON_ARC
        stretch = 1.0 if scaled.flat else _STRETCH
        variation = TotalVariation(weight, edges, _curvature(scaled), edge, stretch, neighbours)
        variation.kernels = scaled.compute.kernels
        terms.append(variation)
    if prior.non_negative:
        terms.append(NonNegative(DATA_WEIGHT))  # as steep as the measurements
    return terms


def solve_as_field(
    scaled: ScaledScan,
    misfit: Misfit,
    start: Tensor,
    weight: float,
    trainer: Trainer,
    steps: int = 0,
) -> Tensor:
    """The field's own problem, on pixels. A sparse scan takes the field's `steps`: with fewer,
    what the prior has yet to do would be credited to the network."""
    steps = _FIELD_STEPS if _is_complete(scaled) else max(_FIELD_STEPS, steps)
    pixels = Pixels(start[None], Mask(scaled.support > 0), _FIELD_RATE)
    name = f"pixels, weight {weight:.2g}"
    image = fit_pixels(pixels, field_terms(scaled, misfit, weight), steps, trainer, name)[0]
    return image.clamp_(min=0) if scaled.settings.prior.non_negative else image


def _fullest_rows(scaled: ScaledScan) -> range:
    """The run of wanted slices that holds the most."""
    slices = scaled.scan.slices
    mass = torch.from_numpy(scaled.scan.sinogram.mean(2)[scaled.used.index].mean(0)[slices])
    count = min(_TRIAL_SLICES, len(mass))
    first = int(mass.unfold(0, count, 1).sum(1).argmax())
    return slices[first : first + count]


def held_out_error(
    scaled: ScaledScan, band: Band, misfit: Misfit, rows: range, image: Tensor
) -> float:
    """Its logarithm, on these rows of the band. It is weighted as the training views' `misfit` is,
    which makes it nearly the picture's own."""
    residual = scaled.residual(scaled.held_out, band, image, misfit.offsets(image))
    trust = scaled.trust(scaled.held_out, band.rows)
    residual = residual if trust is None else residual * trust
    residual = residual if scaled.flat else residual[:, within(rows, band.rows)]
    return math.log(float((residual * filtered(residual, misfit.response)).sum()) + 1e-30)


def choose_weights(scaled: ScaledScan, trainer: Trainer) -> State:
    """From the weight that suits the noise, walk by factors to the least held-out error."""
    given, tv_weight = scaled.settings.prior.weight, weight_for(scaled.pixel_noise)
    share = _FIRST_SHARE / (1 + _CURVATURE_COUNTS * _curvature(scaled))
    if not len(scaled.held_out.index):
        return {"weights": torch.tensor([tv_weight, share * tv_weight if given is None else given])}
    rows = _fullest_rows(scaled)
    band = scaled.around(rows) if scaled.scan.geometry.coupled else Band(rows, rows)
    misfit = scaled.misfit(scaled.training, band)
    error = partial(held_out_error, scaled, band, misfit, rows)
    values = len(scaled.held_out.index) * len(rows) * scaled.scan.geometry.bins
    start = scaled.training.back_project(misfit.data, band)
    start = solve(scaled, misfit, start, tv_weight, trainer, warm=False)

    def tv_error(weight: float) -> float:
        return error(solve(scaled, misfit, start, weight, trainer, warm=True))

    def field_error(weight: float) -> float:
        return error(solve_as_field(scaled, misfit, start, weight, trainer))

    for_noise, tv_weight = tv_weight, best_weight(tv_error, tv_weight, values)
    # Neighbouring slices make up for missing views, but not for noise.
    first = tv_weight if scaled.flat else min(tv_weight, max(_IN_VOLUME * tv_weight, for_noise))
    if given is None and not scaled.flat:
        # A stronger prior also converges sooner, so trials from far off would favour it.
        for _ in range(_SETTLING_SOLVES):
            start = solve_as_field(scaled, misfit, start, share * first, trainer)
    weight = best_weight(field_error, share * first, values) if given is None else given
    if given is None:
        # The final fit has more views. But none shows what the prior does in a missing wedge.
        fewer = len(scaled.training.index) / len(scaled.used.index)
        weight *= _FOR_WEDGE if _lacks_a_wedge(scaled) else fewer
    return {"weights": torch.tensor([tv_weight, weight])}
