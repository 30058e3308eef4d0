"""Penalties on the rendered grid, whose values are about 0..1."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.terms.base import Term

_SMOOTHING = 3e-3  # √(g² + this²) is differentiable at 0
_EDGE = 0.02  # the slope per pixel at which smoothing across an edge starts to give way


class NonNegative(Term):
    """½Σ min(x, 0)², which is as steep as a measurement."""

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        below = grid.clamp(max=0)
        return below.square().sum() / 2, below


@dataclass
class TotalVariation(Term):
    """Of each channel. `edges` and `curvature` apply to pictures; see `_picture_variation`."""

    weight: float
    edges: bool = True
    curvature: float = 0.5

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        grid = grid.detach().requires_grad_()
        with torch.enable_grad():
            if grid.ndim == 3:
                parts = [_picture_variation(plane, self.edges, self.curvature) for plane in grid]
                loss = self.weight * torch.stack(parts).sum()
            else:
                loss = self.weight * _isotropic_variation(grid)
        return loss.detach(), torch.autograd.grad(loss, grid)[0]


def _isotropic_variation(grid: Tensor) -> Tensor:
    """Σ |∇x| by forward differences, over any number of axes."""
    slopes = [grid.diff(dim=k, append=grid.narrow(k, -1, 1)) for k in range(1, grid.ndim)]
    return (torch.stack(slopes).square().sum(0) + _SMOOTHING**2).sqrt().sum()


def _blur(planes: Tensor) -> Tensor:
    """A 5×5 mean of [planes, H, W]."""
    planes = pad(planes, (2, 2, 2, 2), mode="replicate")
    for axis in (1, 2):
        length = planes.shape[axis] - 4
        first, *others = (planes.narrow(axis, k, length) for k in range(5))
        planes = sum(others, first)
    return planes / 25


def _edge_metric(gx: Tensor, gy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The symmetric M = I - (1 - w)·nnᵀ as (xx, xy, yy). n is the local edge's normal, the leading
    eigenvector of the structure tensor, and w falls from 1 to 0 as the edge gets stronger."""
    xx, xy, yy = _blur(torch.stack([gx * gx, gx * gy, gy * gy]))
    gap = torch.hypot(xx - yy, 2 * xy) + 1e-12
    relief = (1 - 1 / (1 + (xx + yy + gap) / (2 * _EDGE**2))) / 2
    cos, sin = (xx - yy) / gap, 2 * xy / gap  # of twice n's angle
    return 1 - relief * (1 + cos), -relief * sin, 1 - relief * (1 - cos)


def _picture_variation(image: Tensor, edges: bool, curvature: float) -> Tensor:
    """Σ √(∇xᵀM∇x) + curvature·Σ √(tr(MHMH)), with H the Hessian, and M = I without `edges`.

    M is taken from the picture itself and held fixed in the gradient.
    """
    padded = pad(image[None], (1, 1, 1, 1), mode="replicate")[0]
    dx, dy = padded.diff(dim=1), padded.diff(dim=0)
    right, left, down, up = dx[1:-1, 1:], dx[1:-1, :-1], dy[1:, 1:-1], dy[:-1, 1:-1]
    one = image.new_ones(())
    a, b, c = one, 0 * one, one
    if edges:
        a, b, c = _edge_metric((right + left).detach() / 2, (down + up).detach() / 2)
    total = image.new_zeros(())
    for p, q in ((right, down), (left, up)):  # both, so that no direction is favoured
        total = total + (p * (a * p + 2 * b * q) + c * q * q + _SMOOTHING**2).sqrt().sum() / 2
    if curvature:
        across = dx[:, 1:] + dx[:, :-1]
        xx, xy, yy = right - left, (across[2:] - across[:-2]) / 4, down - up
        shear = b * xy
        square = (
            (a * xx + shear) ** 2
            + (c * yy + shear) ** 2
            + 2 * (a * xy + b * yy) * (b * xx + c * xy)
        )
        total = total + curvature * (square.clamp(min=0) + _SMOOTHING**2).sqrt().sum()
    return total
