"""The projector A, its exact adjoint, and filtered back-projection."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.kernels.compute import Compute
from inr_cli.tasks.ct.geometry import Geometry


class Projector:
    """Holds three numbers a ray, and nothing that grows as views × pixels."""

    def __init__(self, geometry: Geometry, compute: Compute, per_bin: int = 1) -> None:
        self.geometry, self.kernels = geometry, compute.kernels
        self.per_bin = max(per_bin, math.ceil(1 / geometry.pixel - 0.01))  # so no pixel is missed
        table, step = geometry.rays(self.per_bin)
        self.rays = torch.from_numpy(table).float().to(compute.device)
        self.step = torch.from_numpy(step / self.per_bin).float().to(compute.device)

    def forward(self, image: Tensor, views: slice = slice(None)) -> Tensor:
        """[size, size] to [views, bins]."""
        planes, step = pad(torch.stack([image, image.T]), (1, 1)), self.step[views]
        sums = self.kernels.ray_sums(planes, self.rays[views].reshape(-1, 3).contiguous())
        return (sums.view_as(step) * step).view(len(step), -1, self.per_bin).sum(2)

    def adjoint(self, sinogram: Tensor, views: slice = slice(None)) -> Tensor:
        values = sinogram[..., None] * self.step[views].view(*sinogram.shape, -1)
        rays = self.rays[views].reshape(-1, 3).contiguous()
        planes = self.kernels.ray_spread(values.flatten(), rays, self.geometry.size)
        return planes[0] + planes[1].T


def ramp(bins: int) -> Tensor:
    """|f| on a padded grid, from its band-limited kernel, which keeps the mean level right."""
    size = 1 << math.ceil(math.log2(2 * bins))
    distance = torch.arange(size, dtype=torch.float64)
    distance = torch.minimum(distance, size - distance)
    kernel = torch.where(distance % 2 == 1, -1 / (math.pi * distance) ** 2, 0.25 * (distance == 0))
    return torch.fft.rfft(kernel).real.float()


def filtered(sinogram: Tensor, response: Tensor) -> Tensor:
    size = 2 * (len(response) - 1)
    return torch.fft.irfft(torch.fft.rfft(sinogram, size) * response, size)[:, : sinogram.shape[1]]


def back_projection(sinogram: Tensor, geometry: Geometry, compute: Compute) -> Tensor:
    """Filtered back-projection with the ramp filter and linear interpolation."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).float().to(sinogram.device)

    source, x, y = geometry.source, *map(tensor, geometry.coordinates())
    obliquity = 1 / np.hypot(1, (np.arange(geometry.bins) - geometry.center) / source)
    weighted = sinogram * tensor(
        geometry.view_weights()[:, None] * geometry.redundancy() * obliquity
    )
    views = pad(filtered(weighted, ramp(geometry.bins).to(sinogram.device)), (1, 2))

    def lane(first: int) -> Tensor:
        image = sinogram.new_zeros(geometry.size, geometry.size)
        for k in range(first, len(views), compute.threads):
            cos, sin = math.cos(geometry.angles[k]), math.sin(geometry.angles[k])
            zoom = (
                1.0
                if math.isinf(source)
                else 1 / (1 + (y * cos - x * sin) / source).clamp(min=0.01)
            )
            at = ((x * cos + y * sin) * zoom + (geometry.center + 1)).clamp_(0, geometry.bins + 1)
            left = at.long()
            image += views[k].take(left).lerp_(views[k, 1:].take(left), at.frac_()) * zoom**2
        return image

    return torch.stack(compute.each(lane, range(compute.threads))).sum(0) * tensor(
        geometry.support()
    )
