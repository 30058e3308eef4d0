"""The ramp filter, and filtered back-projection."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from inr_cli.kernels.compute import Compute
from inr_cli.kernels.reference import chunks
from inr_cli.operators.projection import upload
from inr_cli.tomography.geometry import Band, ScanGeometry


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


def back_projection(
    sinogram: Tensor, geometry: ScanGeometry, compute: Compute, band: Band | None = None
) -> Tensor:
    """Filtered back-projection with the ramp filter and linear interpolation; for a cone, that of
    Feldkamp, Davis and Kress. Without a band, each row stands alone."""
    obliquity = 1 / np.hypot(1, (np.arange(geometry.bins) - geometry.center) / geometry.source)
    weights = geometry.view_weights()[:, None] * geometry.redundancy() * obliquity
    lines = sinogram.reshape(len(sinogram), -1, geometry.bins) * upload(weights, compute)[:, None]
    if band and geometry.cone:
        lines /= upload(geometry.obliquity(band.rows), compute)
    # The filter spreads a view beyond the detector's nearer end, where pixels still need it.
    excess = round(geometry.bins - 1 - 2 * geometry.center)
    before, after = (max(0, excess), max(0, -excess)) if abs(excess) > 1 else (0, 0)
    lines = pad(lines, (before, after))
    lines = pad(filtered(lines, ramp(lines.shape[2]).to(lines.device)), (1, 2))
    turn = geometry.pixel * np.stack([np.cos(geometry.angles), np.sin(geometry.angles)], 1)
    center = geometry.center + before + 1 + geometry.view_shifts[:, :1]
    views = np.hstack([turn, turn / geometry.source, center])
    if band and (geometry.coupled or geometry.lean or band.slices != band.rows):
        views = np.hstack([views, geometry.view_shifts[:, 1:]])
        image = _across_rows(lines, upload(views, compute), geometry, band)
    else:
        image = compute.kernels.backproject(
            lines, upload(views, compute), geometry.size, geometry.axis
        )
    image *= upload(geometry.support(), compute)
    return image if sinogram.ndim == 3 else image[0]


def _across_rows(lines: Tensor, views: Tensor, geometry: ScanGeometry, band: Band) -> Tensor:
    """As `kernels.backproject`, where a voxel may fall on any row; beyond the last one, it takes
    that. A view's sixth number is its shift across the rows."""
    size, (_, rows, bins), first = geometry.size, lines.shape, band.rows.start
    x = torch.arange(size, device=lines.device) - geometry.axis
    x, y = x.repeat(size), -x.repeat_interleave(size)
    z = torch.arange(band.slices.start, band.slices.stop, device=lines.device) - geometry.middle
    image = lines.new_zeros(len(z), size * size)
    for part in chunks(lines, image.numel()):
        a, b, c, d, center, lift = views[part, :, None, None].unbind(1)
        zoom = (1 + c * y - d * x).clamp(min=0.01).reciprocal()
        along = (a * x + b * y) * zoom
        level = geometry.middle - first + lift + geometry.slant * along
        row = torch.addcmul(level, z[:, None], zoom) if geometry.cone else level + z[:, None]
        at = torch.add(
            along + center + geometry.lean * (first - geometry.pivot), row, alpha=geometry.lean
        )
        points = torch.stack([at.add_(0.5).mul_(2 / bins), row.add_(0.5).mul_(2 / rows)], 3).sub_(1)
        values = grid_sample(lines[part, None], points, padding_mode="border", align_corners=False)
        image += values[:, 0].mul_(zoom.square()).sum(0)
    return image.view(-1, size, size)
