"""Line integrals through a picture, and their exact adjoint.

Pictures are [size, size] or [slices, size, size], and sinograms [views, bins] or
[views, slices, bins].
"""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.kernels.compute import Compute
from inr_cli.operators.base import ALL, Operator


class Beam(Protocol):
    """A square picture, and the rays through it; see `tomography.geometry`."""

    @property
    def size(self) -> int: ...

    @property
    def pixel(self) -> float: ...

    @property
    def parallel(self) -> bool: ...

    def rays(self, per_bin: int) -> tuple[np.ndarray, np.ndarray]: ...


class Cone(Beam, Protocol):
    @property
    def middle(self) -> float: ...

    def sheets(self, per_bin: int, first_row: int) -> tuple[np.ndarray, np.ndarray]: ...

    def obliquity(self, rows: range) -> np.ndarray: ...


def upload(array: np.ndarray, compute: Compute) -> Tensor:
    return torch.from_numpy(array).float().to(compute.device)


class _SingleRays:
    """Joseph's method, ray by ray."""

    def __init__(self, table: np.ndarray, size: int, compute: Compute) -> None:
        self.rays, self.size, self.kernels = upload(table, compute), size, compute.kernels

    def forward(self, planes: Tensor, views: slice) -> Tensor:
        """[slices, 2, size, size + 2] to [views, slices, rays]."""
        rays = self.rays[views].reshape(-1, 3).contiguous()
        sums = [self.kernels.project(pair, rays).view(-1, self.rays.shape[1]) for pair in planes]
        return torch.stack(sums, 1)

    def adjoint(self, values: Tensor, views: slice) -> Tensor:
        rays = self.rays[views].reshape(-1, 3).contiguous()
        parts = [
            self.kernels.project_adjoint(v.flatten(), rays, self.size) for v in values.unbind(1)
        ]
        return torch.stack(parts)


class _ParallelRays:
    """Joseph's method on combs of rays that are one pixel apart within a row, which vectorises.
    The wanted rays are interpolated from those, by Keys's cubic."""

    def __init__(self, table: np.ndarray, size: int, compute: Compute) -> None:
        starts, comb = table[..., 0], table[:, table.shape[1] // 2].copy()
        # Several combs, each shifted by a part of a pixel, lie closer than the wanted rays do.
        # With only as many as that takes, aliasing costs a reconstruction 0.15 dB.
        self.phases = 1 + math.ceil(1 / np.abs(starts[:, 1] - starts[:, 0]).min() - 0.01)
        self.size, self.count, self.kernels = size, (2 * size + 4) * self.phases, compute.kernels
        comb[:, 0] = comb[:, 0] % (1 / self.phases) - 1 - np.ceil(size * comb[:, 1].clip(0, 1))
        shifts = np.outer(np.arange(self.phases) / self.phases, [1, 0, 0])
        self.combs = upload(comb[:, None] + shifts, compute)  # [views, phases, 3]
        position = (starts - comb[:, :1]) * self.phases
        taps = np.floor(position).astype(np.int64)[:, None] + np.arange(-1, 3)[:, None]
        weights = _cubic_weights((position % 1).astype(np.float32))
        weights *= (taps >= 0) & (taps < self.count)
        self.weights = upload(weights[:, None], compute)  # [views, 1, 4, rays]
        self.taps = torch.from_numpy(taps.clip(0, self.count - 1)).flatten(1).to(compute.device)

    def _taps(self, views: slice, slices: int) -> Tensor:
        return self.taps[views, None].expand(-1, slices, -1)

    def forward(self, planes: Tensor, views: slice) -> Tensor:
        sheared = self.kernels.project_parallel(planes, self.combs[views].flatten(0, 1))
        sheared = sheared.unflatten(0, (-1, self.phases)).movedim(1, 3).flatten(2)
        near = sheared.gather(2, self._taps(views, len(planes))).unflatten(2, (4, -1))
        return near.mul_(self.weights[views]).sum(2)

    def adjoint(self, values: Tensor, views: slice) -> Tensor:
        shares = (values[:, :, None] * self.weights[views]).flatten(2)
        sheared = values.new_zeros(*values.shape[:2], self.count)
        sheared.scatter_add_(2, self._taps(views, values.shape[1]), shares)
        sheared = sheared.unflatten(2, (-1, self.phases)).movedim(3, 1).flatten(0, 1)
        return self.kernels.project_parallel_adjoint(
            sheared, self.combs[views].flatten(0, 1), self.size
        )


def _cubic_weights(t: np.ndarray) -> np.ndarray:
    """[views, 4, rays]: of the samples at -1, 0, 1 and 2, for positions t [views, rays] in 0..1."""
    u = 1 - t
    inner = [1 + t * t * (1.5 * t - 2.5), 1 + u * u * (1.5 * u - 2.5)]
    return np.stack([-t * u * u / 2, *inner, -u * t * t / 2], 1)


def _rays_per_bin(geometry: Beam, least: int) -> int:
    """So many that no pixel is missed."""
    return max(least, math.ceil(1 / geometry.pixel - 0.01))


class Projector:
    """Holds a few numbers a ray, and nothing that grows as views × pixels. `ray_by_ray` rules out
    the interpolation between parallel rays."""

    def __init__(
        self, geometry: Beam, compute: Compute, per_bin: int = 1, ray_by_ray: bool = False
    ) -> None:
        self.per_bin = _rays_per_bin(geometry, per_bin)
        table, step = geometry.rays(self.per_bin)
        method = _ParallelRays if geometry.parallel and not ray_by_ray else _SingleRays
        self.rays = method(table, geometry.size, compute)
        self.step = upload(step / self.per_bin, compute).view(len(step), 1, -1, self.per_bin)

    def forward(self, image: Tensor, views: slice = ALL) -> Tensor:
        slices, step = image.reshape(-1, *image.shape[-2:]), self.step[views]
        sums = self.rays.forward(pad(torch.stack([slices, slices.mT], 1), (1, 1)), views)
        sums = sums.unflatten(2, (-1, self.per_bin)) * step
        bins = sums.sum(3) if self.per_bin > 1 else sums
        return bins.view(len(step), *image.shape[:-2], -1)

    def adjoint(self, sinogram: Tensor, views: slice = ALL) -> Tensor:
        values = sinogram.reshape(len(sinogram), -1, sinogram.shape[-1], 1) * self.step[views]
        planes = self.rays.adjoint(values.flatten(2), views)
        return (planes[:, 0] + planes[:, 1].mT).view(*sinogram.shape[1:-1], *planes.shape[2:])


class ConeProjector:
    """From some slices to some rows, along rays that cross from slice to slice."""

    def __init__(
        self, geometry: Cone, compute: Compute, slices: range, rows: range, per_bin: int = 1
    ) -> None:
        self.per_bin, self.kernels = _rays_per_bin(geometry, per_bin), compute.kernels
        self.slices, self.rows, self.size = len(slices), len(rows), geometry.size
        self.level = geometry.middle - slices.start
        table, step = geometry.sheets(self.per_bin, rows.start)
        self.sheets = upload(table, compute)
        self.step = upload(step / self.per_bin, compute).view(len(step), -1, self.per_bin, 1)
        self.obliquity = upload(geometry.obliquity(rows), compute)

    def forward(self, volume: Tensor, views: slice = ALL) -> Tensor:
        sheets, step = self.sheets[views].flatten(0, 1), self.step[views]
        sums = self.kernels.project_cone(volume, sheets, self.level, self.rows)
        return (sums.unflatten(0, step.shape[:3]) * step).sum(2).mT.contiguous() * self.obliquity

    def adjoint(self, sinogram: Tensor, views: slice = ALL) -> Tensor:
        values = ((sinogram * self.obliquity).mT[:, :, None] * self.step[views]).flatten(0, 2)
        sheets = self.sheets[views].flatten(0, 1)
        return self.kernels.project_cone_adjoint(values, sheets, self.level, self.slices, self.size)


class MovedRows:
    """A projector whose rows are each moved along the detector, by Keys's cubic. It must have
    `margin(moves)` more bins at both ends."""

    @staticmethod
    def margin(moves: np.ndarray) -> int:
        return math.ceil(np.abs(moves).max()) + 2

    def __init__(self, wider: Operator, moves: np.ndarray, bins: int, compute: Compute) -> None:
        self.wider, self.width = wider, bins + 2 * self.margin(moves)
        first = self.margin(moves) - moves[:, None]  # where each row's bin 0 lies in the wider one
        taps = np.floor(first).astype(np.int64) + np.add.outer(range(-1, 3), range(bins)).ravel()
        self.taps = torch.from_numpy(taps).to(compute.device)  # [rows, 4·bins]
        self.weights = upload(_cubic_weights(first % 1), compute)  # [rows, 4, 1]

    def forward(self, volume: Tensor, views: slice = ALL) -> Tensor:
        wide = self.wider.forward(volume, views)
        near = wide.gather(2, self.taps.expand(len(wide), -1, -1))
        return near.unflatten(2, (4, -1)).mul_(self.weights).sum(2)

    def adjoint(self, sinogram: Tensor, views: slice = ALL) -> Tensor:
        shares = (sinogram[:, :, None] * self.weights).flatten(2)
        wide = sinogram.new_zeros(*sinogram.shape[:2], self.width)
        wide.scatter_add_(2, self.taps.expand(len(wide), -1, -1), shares)
        return self.wider.adjoint(wide, views)
