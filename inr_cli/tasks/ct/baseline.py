"""The classical iterative baseline: isotropic total variation on pixels."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.tasks.ct.misfit import Misfit


def weight_for(noise: float) -> float:
    """The weight of total variation, from the noise in the loss's gradient, for values near 0..1.

    The discrepancy principle would make it proportional to the noise, and a Laplace prior to its
    square. The power and the factor are fitted to phantoms, photographs and a clinical slice.
    """
    return max(2e-4, 0.006 * (noise / 0.015) ** 1.25)


def _gradient(x: Tensor) -> Tensor:
    return torch.stack([pad(x.diff(dim=0), (0, 0, 0, 1)), pad(x.diff(dim=1), (0, 1))])


def _divergence(p: Tensor) -> Tensor:
    return pad(p[0], (0, 0, 1, 0)).diff(dim=0) + pad(p[1], (1, 0)).diff(dim=1)


def pixel_total_variation(
    misfit: Misfit, start: Tensor, support: Tensor, weight: float, steps: int, floor: float = 0.0
) -> Tensor:
    """Minimise misfit + weight·TV over pictures ≥ `floor` on the support, by FISTA.

    The proximal step is a few iterations on its dual (Beck and Teboulle), continued from the last.
    """
    rate = 1 / float(misfit.curvature(start))
    radius, dual = rate * weight, torch.zeros_like(_gradient(start))
    x = ahead = start.clamp(min=floor)
    momentum = 1.0
    for _ in range(steps):
        target = ahead - rate * misfit(ahead)[1]
        for _ in range(5 if weight else 0):
            dual += _gradient((target + _divergence(dual)).clamp_(min=floor) * support) / 4.5
            dual *= radius / torch.hypot(dual[0], dual[1]).clamp_(min=radius)
        new = (target + _divergence(dual)).clamp_(min=floor) * support
        earlier, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        x, ahead = new, new + (earlier - 1) / momentum * (new - x)
    return x
