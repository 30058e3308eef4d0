"""Classical total variation, with no smoothing at a slope of zero."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from inr_cli.kernels.backend import Backend, backend_for
from inr_cli.terms.base import Term

_DUAL_STEPS = 4


@dataclass
class IsotropicVariation(Term):
    """Σ weight·|∇x| of each channel, over grids ≥ `floor` that are zero where `support` is."""

    weight: float
    support: Tensor  # ones and zeros, which broadcast to the grid
    floor: float = -math.inf
    kernels: Backend | None = field(default=None, repr=False)  # None: the device's own

    smooth = False

    def prox(self, like: Tensor, rate: float) -> Callable[[Tensor], Tensor]:
        """A few iterations on its dual, continued from the last call."""
        kernels, radius = self.kernels or backend_for(like.device), rate * self.weight
        dual, steps = like.new_zeros(like.ndim - 1, *like.shape), _DUAL_STEPS if radius else 0
        return lambda y: kernels.variation_prox(y, dual, self.support, self.floor, radius, steps)
