"""One network, trained through a mask, noise or downsampling, as the papers do it.

It has no prior and no classical start. So what it puts between the known values is its own doing.
"""

from dataclasses import replace

import torch
from torch import Tensor

from inr_cli.fitting.fit import FitOptions, Fitted, fit
from inr_cli.fitting.holdout import held_out
from inr_cli.fitting.init import from_moments
from inr_cli.fitting.plan import Plan
from inr_cli.fitting.spectra import top_frequency
from inr_cli.terms.losses import Loss
from inr_cli.terms.samples import BlockMeans, PointSamples

_VALIDATION = 0.05  # of the known samples
_FEWEST_HELD_OUT = 16
# Of the frequencies that would store the signal, where all of it is known. Higher ones ring between
# the known values, and learn the noise as soon as the signal. Tuned on photographs.
_BANDWIDTH = 0.3


def _samples(planes: Tensor, known: Tensor, at: Tensor, factor: int, loss: Loss) -> PointSamples:
    """`at` [samples, axes] has their indices."""
    index = (slice(None), *at.T)
    points, values, weights = factor * (at.T + 0.5), planes[index], known[index].float()
    samples = PointSamples(points, values, weights)
    if factor > 1:
        samples = BlockMeans(points, values, weights, factor)
    samples.loss = loss
    return samples


def fit_directly(
    plan: Plan, planes: Tensor, known: Tensor, noisy: bool, loss: Loss, options: FitOptions
) -> Fitted:
    """`planes` [channels, *shape] count where they are `known`, and elsewhere hold any smooth
    filling, which only tells their frequencies. The layout may be a whole factor finer."""
    factor, seed = plan.layout.shape[0] // planes.shape[1], options.settings.seed
    at, judges = known.any(0).nonzero(), []
    if noisy:
        count = min(max(_FEWEST_HELD_OUT, round(_VALIDATION * len(at))), len(at) // 2)
        held = options.compute.upload(torch.from_numpy(held_out(len(at), count, seed + 1)))
        at, judges = at[~held], [_samples(planes, known, at[held], factor, loss)] * (count > 0)
    samples = _samples(planes, known, at, factor, loss)
    half = torch.tensor(planes.shape[1:]).to(planes) / 2
    density = float(known.float().mean()) ** (1 / len(half))
    omega = _BANDWIDTH * density * top_frequency(planes) * half
    init = from_moments(plan, planes.flatten(1), omega, seed)
    return fit(plan, [samples], replace(options, held_out=judges), init)
