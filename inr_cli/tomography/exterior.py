"""What an object that is wider than the detector adds to the rays from outside the picture.

Left in the data, it would pile up as a bright rim, and raise everything within.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.fitting.regression import regress
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.operators.projection import Projector, upload
from inr_cli.terms.isotropic import IsotropicVariation
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.misfit import Misfit

_NARROWEST, _WIDEST = 1.15, 3.0  # the object's radius, over that which the detector sweeps
_COARSE_SIZE = 256  # pixels across the whole object
_WEIGHT, _STEPS = 2e-3, 60  # of total variation


def object_radius(sinogram: np.ndarray, geometry: ScanGeometry) -> float:
    """The radius of the centred disc whose shadow falls as the mean view does at its ends. For a
    disc, p² is linear in s², and zero at the radius."""
    profile, width = sinogram.reshape(-1, geometry.bins).mean(0), max(2, geometry.bins // 8)
    s = np.arange(geometry.bins) - geometry.center
    far = max(-s[0], s[-1])
    radii = [0.0]
    for end in (slice(None, width), slice(-width, None)):
        if np.abs(s[end]).max() > far / 2:  # the axis may lie near the other end
            slope, height = regress(np.vander(s[end] ** 2, 2), profile[end].clip(0) ** 2)
            radii.append(math.sqrt(max(0, -height / slope)) if slope < 0 else math.inf)
    return float(np.clip(max(radii), _NARROWEST * far, min(_WIDEST * far, geometry.source / 2)))


def extended(sinogram: Tensor, geometry: ScanGeometry, reach: float) -> tuple[Tensor, ScanGeometry]:
    """Each view goes on from its ends as that disc's shadow would."""
    before = max(0, math.ceil(reach - geometry.center))
    after = max(0, math.ceil(reach - (geometry.bins - 1 - geometry.center)))
    index = torch.arange(-before, geometry.bins + after, device=sinogram.device)
    nearest = index.clamp(0, geometry.bins - 1)
    chord, at_end = ((reach**2 - (k - geometry.center) ** 2).clamp(min=0) for k in (index, nearest))
    fade = torch.where(index == nearest, 1, (chord / at_end.clamp(min=1)).sqrt())
    wider = replace(geometry, bins=len(index), center=geometry.center + before)
    return sinogram[..., nearest] * fade, wider


def widened(geometry: ScanGeometry, reach: float) -> ScanGeometry:
    """With a picture that holds a disc of this radius."""
    margin = max(0, math.ceil(reach / geometry.pixel - geometry.size / 2))
    return replace(geometry, size=geometry.size + 2 * margin, axis=geometry.axis + margin)


def line_integrals(
    sinogram: Tensor, geometry: ScanGeometry, used: np.ndarray, trainer: Trainer, compute: Compute
) -> Tensor:
    """Of the part outside the picture, for every view. The whole object is reconstructed coarsely
    from the `used` views of a sinogram [views, bins] whose object has values near 0..1."""
    measured, seen = sinogram[used], geometry.views(used)
    reach = object_radius(measured.cpu().numpy(), seen)
    fine = widened(geometry, reach)
    margin = (fine.size - geometry.size) // 2
    size = min(fine.size, _COARSE_SIZE)
    zoom = fine.size / size
    coarse = replace(seen, size=size, axis=(fine.axis + 0.5) / zoom - 0.5, pixel=fine.pixel * zoom)
    longer, wider = extended(measured, coarse, reach)
    misfit = Misfit(coarse, Projector(coarse, compute), measured)
    prior = IsotropicVariation(_WEIGHT, upload(wider.support(), compute), 0, compute.kernels)
    start = Pixels(back_projection(longer, wider, compute).clamp(min=0)[None])
    found = fit_pixels(start, [misfit, prior], _STEPS, trainer, "outside the picture")
    whole = interpolate(found[None], (fine.size, fine.size), mode="bilinear")[0, 0]
    inner = slice(margin, margin + geometry.size)
    whole[inner, inner] *= compute.upload(torch.from_numpy(~geometry.support()))
    return Projector(fine, compute).forward(whole)
