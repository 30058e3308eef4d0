"""The grid of least edge-sparing total variation that agrees with the data.

Grids are [channels, *shape], with values of about 0..1. They are solved for as plain samples,
which keeps the known values exactly, and lets the tile solver fit the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.operators.sampling import Downsampling, Mask
from inr_cli.terms.priors import TotalVariation
from inr_cli.terms.samples import GridSamples

# Tuned on photographs. Second differences suit exact data best, and first ones noisy data.
_EXACT_CURVATURE, _NOISY_CURVATURE, _EDGE = 2.5, 0.5, 0.02
_STEPS = 60
_COARSE_STEPS = 200  # for a level that is small enough to cost little
_SMALL_LEVEL = 64 * 64
_NOISY_RATE = 0.4  # of the noise
_WEIGHT, _WEIGHT_POWER = 2.48, 1.3  # the prior's weight is this times noise^power
_CONTEXT = 8  # samples around the missing ones, beyond the prior's reach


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

    def _prior(self, edge: float) -> TotalVariation:
        """For exact data."""
        return TotalVariation(
            1.0, True, _EXACT_CURVATURE, edge, opponent=self.colour, kernels=self.compute.kernels
        )

    def fill(self, planes: Tensor, missing: Tensor, spacing: int = 1) -> Tensor:
        """Each channel needs a known value. A level of twice the `spacing` is filled first, for
        wide holes."""
        if not missing.any():
            return planes
        known, counts = planes.masked_fill(missing, 0), _pair_sums((~missing).to(planes.dtype))
        coarse = self.fill(_pair_sums(known) / counts.clamp(min=1), counts == 0, 2 * spacing)
        result = torch.where(missing, _resized(coarse, planes.shape[1:]), known)
        box = _around(missing)
        pixels = Pixels(result[box], fixed=Mask(missing[box]))
        small = spacing > 1 and pixels.start[0].numel() <= _SMALL_LEVEL
        steps, prior = _COARSE_STEPS if small else _STEPS, self._prior(_EDGE * spacing)
        result[box] = fit_pixels(pixels, [prior], steps, self.trainer, "fill")
        return result

    def denoise(self, planes: Tensor, missing: Tensor, noise: Tensor) -> Tensor:
        """Minimises Σ_known (x - planes)² + weight·TV, where `noise` [channels] is a standard
        deviation. Colour must be opponent already, and missing values filled."""
        known, shape = (~missing).to(planes.dtype), (-1, *[1] * (planes.ndim - 1))
        # The noise in a mean over the data falls as the root of their number.
        weight = (_WEIGHT * noise**_WEIGHT_POWER).view(shape) * known.mean().sqrt()
        prior = TotalVariation(weight, True, _NOISY_CURVATURE, _EDGE, kernels=self.compute.kernels)
        pixels = Pixels(planes, rate=_NOISY_RATE * float(noise.max()))
        return fit_pixels(
            pixels, [GridSamples(planes, known), prior], _STEPS, self.trainer, "denoise"
        )

    def enlarge(self, planes: Tensor, factor: int) -> Tensor:
        """A picture whose means over factor × factor pixels are `planes`."""
        means = Downsampling(factor, len(planes))
        cubic = interpolate(planes[None], scale_factor=factor, mode="bicubic")[0]
        pixels = Pixels(means.pseudo_inverse(planes) + means.null_space(cubic), fixed=means)
        return fit_pixels(pixels, [self._prior(_EDGE)], _STEPS, self.trainer, "upscale")
