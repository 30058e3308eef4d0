"""The ramp filter, and filtered back-projection."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.kernels.compute import Compute
from inr_cli.operators.projection import upload
from inr_cli.tomography.geometry import ScanGeometry


def ramp(bins: int) -> Tensor:
    """|f| on a padded grid, from its band-limited kernel, which keeps the mean level right."""
    size = 1 << math.ceil(math.log2(2 * bins))
    distance = torch.arange(size, dtype=torch.float64)
    distance = torch.minimum(distance, size - distance)
    kernel = torch.where(distance % 2 == 1, -1 / (math.pi * distance) ** 2, 0.25 * (distance == 0))
    return torch.fft.rfft(kernel).real.float()


def filtered(sinogram: Tensor, response: Tensor) -> Tensor:
    size = 2 * (len(response) - 1)
    whole = torch.fft.irfft(torch.fft.rfft(sinogram, size) * response, size)
    return whole[..., : sinogram.shape[-1]]


def back_projection(sinogram: Tensor, geometry: ScanGeometry, compute: Compute) -> Tensor:
    """Filtered back-projection with the ramp filter and linear interpolation."""
    obliquity = 1 / np.hypot(1, (np.arange(geometry.bins) - geometry.center) / geometry.source)
    weights = geometry.view_weights()[:, None] * geometry.redundancy() * obliquity
    lines = sinogram.reshape(len(sinogram), -1, geometry.bins) * upload(weights, compute)[:, None]
    # The filter spreads a view beyond the detector's nearer end, where pixels still need it.
    excess = round(geometry.bins - 1 - 2 * geometry.center)
    before, after = (max(0, excess), max(0, -excess)) if abs(excess) > 1 else (0, 0)
    lines = pad(lines, (before, after))
    lines = pad(filtered(lines, ramp(lines.shape[2]).to(lines.device)), (1, 2))
    turn = geometry.pixel * np.stack([np.cos(geometry.angles), np.sin(geometry.angles)], 1)
    center = np.full((len(turn), 1), geometry.center + before + 1)
    views = upload(np.hstack([turn, turn / geometry.source, center]), compute)
    image = compute.kernels.backproject(lines, views, geometry.size, geometry.axis)
    image *= upload(geometry.support(), compute)
    return image.view(*sinogram.shape[1:-1], *image.shape[1:])
