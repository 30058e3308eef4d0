"""Initial weights and units for a plan, taken from the signal so that nobody has to guess ω."""

import math

import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.init import initialize, initialize_from_sinusoids
from inr_cli.fields.network import Network
from inr_cli.fitting.plan import EXACT, Plan
from inr_cli.fitting.spectra import directions, roughness, sinusoids, top_frequency
from inr_cli.terms.base import Standardized
from inr_cli.terms.patches import Patches
from inr_cli.terms.samples import GridSamples, Samples

# A tile's top frequency, in radians per sample, is _PITCH·(roughness/_TYPICAL_ROUGHNESS)^_POWER.
# The three were tuned on photographs, and a smooth tile counts as _LEAST_ROUGHNESS of the typical.
_PITCH, _POWER, _TYPICAL_ROUGHNESS, _LEAST_ROUGHNESS = 1.75, 0.4, 0.7, 0.7
_RESTART_FREQUENCY = 0.4  # added to the factor 1 for each restart of a tile
_READOUT_GAINS = (1, 9, 1, 17)  # for each attempt at a tile
_LEAST_SPREAD = 0.05  # of a tile in an estimate of values 0..1: it may miss some detail
_TILES_AT_ONCE = 1024


def init_tiles(
    patches: Patches, seed: int, network: Network, tiles: Tensor, attempt: Tensor
) -> Tensor:
    """θ for some standardised tiles. A later attempt draws other weights, at higher frequencies."""
    settings, layout = network.settings, patches.layout
    _, y, root_weight = patches.samples(tiles)
    draws = Draws(seed, tiles + attempt * patches.mean.numel(), network.size + 4 * network.width)
    half = [axis.tile / 2 for axis in layout.axes]  # samples in a unit of ±1
    if len(half) == 1 and settings.omega is None and network.model.periodic:
        units, wide = network.blocks[0].shape[1], patches.surroundings(tiles)
        frequency, phase, amplitude = sinusoids(wide, root_weight[:, 0].square(), units, attempt)
        frequency = frequency * half[0] + attempt[:, None] * draws.uniform(units)
        if network.size <= EXACT * patches.size:  # with units to spare, any waves will do
            frequency = network.model.weight_for(frequency)
        return initialize_from_sinusoids(network, draws, (frequency, phase, amplitude))
    relative = roughness(y.view(-1, *patches.shape)) / _TYPICAL_ROUGHNESS
    pitch = _PITCH * settings.bandwidth * relative.clamp(min=_LEAST_ROUGHNESS) ** _POWER
    # P parameters can only fill the share P/N of a tile's spectrum: in 2-D, out to √(P/N).
    pitch *= min(1, network.size / patches.size) ** (1 / max(2, len(half)))
    omega = torch.stack([pitch * h for h in half], 1)
    # A volume is seldom as rough between its slices as within them. But to match every sample,
    # each axis needs waves up to its pitch.
    if len(half) > 2 and network.size <= EXACT * patches.size:
        omega = omega * directions(y.view(-1, *patches.shape))
    if settings.omega:
        omega = torch.full_like(omega, settings.omega)
    theta = initialize(network, draws, omega * (1 + _RESTART_FREQUENCY * attempt[:, None]))
    # With a large read-out, small moves of the hidden weights fit any tile, so the problem is
    # nearly linear. That rescues lone dots and thin lines, but is rougher between the samples.
    # It also magnifies float32's rounding beyond a 16-bit level, so the attempts alternate.
    gain = theta.new_tensor(_READOUT_GAINS)[attempt, None]
    return network.rescaled(theta, gain, torch.zeros_like(gain))


def from_samples(plan: Plan, samples: Samples, seed: int) -> Standardized:
    if plan.layout.networks == 1 and len(plan.networks) == 1:
        return _single(plan, samples, seed)
    patches = Patches(samples.values, plan.layout)
    every = torch.cat(patches.chunks).view(len(plan.networks), -1)
    banks = []
    for network, own in zip(plan.networks, every, strict=True):
        parts = [init_tiles(patches, seed, network, t, 0 * t) for t in own.split(_TILES_AT_ONCE)]
        banks.append(Bank(network, torch.cat(parts)))
    field = Field(plan.layout, banks, plan.opponent)
    return Standardized(field, patches.mean.T, patches.spread.T)


def _single(plan: Plan, samples: Samples, seed: int) -> Standardized:
    values = samples.values.flatten(1)
    if isinstance(samples, GridSamples):
        half = torch.tensor(plan.layout.shape).to(values) / 2
        omega = top_frequency(samples.values) * half
    else:  # as many half periods along an axis as a grid of the parameters has lines
        lines = min(values.shape[1], plan.networks[0].width) ** (1 / len(plan.layout.axes))
        omega = values.new_full((1,), lines * math.pi / 2)
    return from_moments(plan, values, omega, seed)


def from_moments(plan: Plan, values: Tensor, omega: Tensor, seed: int) -> Standardized:
    """One network, in the units of values [channels, count], with a top frequency for each axis."""
    offset, scale = values.mean(1), values.var(1, correction=0).mean().sqrt()
    if plan.networks[0].settings.start == "published":  # the papers map the signal to ±1
        low, high = values.aminmax()
        offset, scale = ((low + high) / 2).expand_as(offset), (high - low) / 2
    field = _initialized(plan, omega, seed)
    return Standardized(field, offset[None], scale.clamp(min=1e-12).expand_as(offset)[None])


def from_estimate(plan: Plan, estimate: Tensor, seed: int) -> Standardized:
    """Each tile takes its mean and spread from a rough estimate [channels, *shape], but none of
    its detail."""
    patches = Patches(estimate, plan.layout)
    half = torch.tensor([axis.tile / 2 for axis in plan.layout.axes]).to(estimate)
    field = _initialized(plan, half, seed)
    return Standardized(field, patches.mean.T, patches.spread.T.clamp(min=_LEAST_SPREAD))


def _initialized(plan: Plan, omega: Tensor, seed: int) -> Field:
    """`omega` [axes] is scaled by the setting `bandwidth`, or replaced by the setting `omega`."""
    count, banks = plan.layout.networks, []
    for k, network in enumerate(plan.networks):
        given = network.settings.omega
        top = torch.full_like(omega, given) if given else network.settings.bandwidth * omega
        draws = Draws(seed, torch.arange(k * count, (k + 1) * count, device=omega.device))
        banks.append(Bank(network, initialize(network, draws, top[None].float())))
    return Field(plan.layout, banks, plan.opponent)
