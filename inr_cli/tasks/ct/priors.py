"""Total variation for the network's picture, whose values are about 0..1."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.tasks.ct.settings import PriorSettings

_SMOOTHING = 3e-3  # √(g² + this²) is differentiable at 0
_EDGE = 0.02  # a slope a pixel at which smoothing across an edge starts to give way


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


def total_variation(image: Tensor, settings: PriorSettings) -> Tensor:
    """Σ √(∇xᵀM∇x) + curvature·Σ √(tr(MHMH)), with H the Hessian, and M = I without `edges`.

    M is taken from the picture itself and held fixed in the gradient.
    """
    padded = pad(image[None], (1, 1, 1, 1), mode="replicate")[0]
    dx, dy = padded.diff(dim=1), padded.diff(dim=0)
    right, left, down, up = dx[1:-1, 1:], dx[1:-1, :-1], dy[1:, 1:-1], dy[:-1, 1:-1]
    one = image.new_ones(())
    a, b, c = one, 0 * one, one
    if settings.edges:
        a, b, c = _edge_metric((right + left).detach() / 2, (down + up).detach() / 2)
    total = image.new_zeros(())
    for p, q in ((right, down), (left, up)):  # both, so that no direction is favoured
        total = total + (p * (a * p + 2 * b * q) + c * q * q + _SMOOTHING**2).sqrt().sum() / 2
    if settings.curvature:
        across = dx[:, 1:] + dx[:, :-1]
        xx, xy, yy = right - left, (across[2:] - across[:-2]) / 4, down - up
        shear = b * xy
        square = (
            (a * xx + shear) ** 2
            + (c * yy + shear) ** 2
            + 2 * (a * xy + b * yy) * (b * xx + c * xy)
        )
        total = total + settings.curvature * (square.clamp(min=0) + _SMOOTHING**2).sqrt().sum()
    return total
