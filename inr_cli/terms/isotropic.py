"""Classical total variation, with no smoothing at a slope of zero."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.terms.base import Term

_DUAL_STEPS = 4
_DUAL_RATE = 0.45  # over the number of axes; ½ is the limit of stability


@dataclass
class IsotropicVariation(Term):
    """Σ weight·|∇x| of each channel, over grids ≥ `floor` that are zero where `support` is."""

    weight: float
    support: Tensor  # ones and zeros, which broadcast to the grid
    floor: float = -math.inf

    smooth = False

    def prox(self, like: Tensor, rate: float) -> Callable[[Tensor], Tensor]:
        """A few iterations on its dual (Beck and Teboulle), continued from the last call."""
        radius, axes = rate * self.weight, range(1, like.ndim)
        dual = like.new_zeros(len(axes), *like.shape)  # a vector a pixel, within the radius

        def primal(y: Tensor) -> Tensor:
            """y + div(dual), within the constraints."""
            x = dual.sum(0).add_(y)
            for axis, part in zip(axes, dual, strict=True):
                inner = x.shape[axis] - 1
                x.narrow(axis, 1, inner).sub_(part.narrow(axis, 0, inner))
            return x.clamp_(min=self.floor).mul_(self.support)

        def ascend(x: Tensor) -> None:
            square = torch.zeros_like(x)
            for axis, part in zip(axes, dual, strict=True):
                slope = x.diff(dim=axis)
                part.narrow(axis, 0, slope.shape[axis]).add_(slope, alpha=_DUAL_RATE / len(axes))
                square.addcmul_(part, part)
            dual.mul_(square.clamp_(min=radius**2).rsqrt_().mul_(radius))

        def nearest(y: Tensor) -> Tensor:
            for _ in range(_DUAL_STEPS if radius else 0):
                ascend(primal(y))
            return primal(y)

        return nearest
