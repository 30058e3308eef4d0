"""The classical iterative baseline: isotropic total variation on pixels."""

import math

import torch
from torch import Tensor

from inr_cli.loop import Progress, State
from inr_cli.tasks.ct.misfit import Misfit

_DUAL_STEPS = 4
_DUAL_RATE = 0.45  # over the number of axes; ½ is the limit of stability


def weight_for(noise: float) -> float:
    """A first weight of total variation, from the noise in the loss's gradient, for values 0..1.

    The discrepancy principle would make it proportional to the noise, and a Laplace prior to its
    square. The power and the factor are fitted to phantoms, photographs and a clinical slice.
    """
    return max(2e-4, 0.006 * (noise / 0.015) ** 1.25)


class PixelVariation:
    """Implements `Learner`: minimises misfit + weight·TV over grids ≥ `floor`, by FISTA.

    The proximal step is a few iterations on its dual (Beck and Teboulle), continued from the last.
    """

    def __init__(self, misfit: Misfit, start: Tensor, weight: float, floor: float = 0.0) -> None:
        self.misfit, self.floor = misfit, floor
        self.rate = 1 / misfit.lipschitz
        self.radius = self.rate * weight
        self.x = self.ahead = start.clamp(min=floor)
        self.dual = start.new_zeros(start.ndim, *start.shape)  # a vector a pixel, within the radius
        self.steps, self.momentum = 0, 1.0

    def _primal(self, target: Tensor) -> Tensor:
        """target + div(dual), within the constraints."""
        x = self.dual.sum(0).add_(target)
        for axis, length in enumerate(x.shape):
            x.narrow(axis, 1, length - 1).sub_(self.dual[axis].narrow(axis, 0, length - 1))
        return x.clamp_(min=self.floor).mul_(self.misfit.support)

    def _raise_dual(self, x: Tensor) -> None:
        square = torch.zeros_like(x)
        for axis, part in enumerate(self.dual):
            slope = x.diff(dim=axis)
            part.narrow(axis, 0, slope.shape[axis]).add_(slope, alpha=_DUAL_RATE / x.ndim)
            square.addcmul_(part, part)
        self.dual *= square.clamp_(min=self.radius**2).rsqrt_().mul_(self.radius)

    def advance(self, spent: float) -> Progress:
        loss, grad = self.misfit(self.ahead)
        target = self.ahead - self.rate * grad
        for _ in range(_DUAL_STEPS if self.radius else 0):
            self._raise_dual(self._primal(target))
        new, earlier = self._primal(target), self.momentum
        self.momentum = (1 + math.sqrt(1 + 4 * earlier**2)) / 2
        self.ahead = new + (earlier - 1) / self.momentum * (new - self.x)
        self.x = new
        self.steps += 1
        return Progress(self.steps, float(loss) / new.numel())

    def state_dict(self) -> State:
        counters = torch.tensor([self.steps, self.momentum], dtype=torch.float64)
        return {"x": self.x, "ahead": self.ahead, "dual": self.dual, "counters": counters}

    def load_state_dict(self, state: State) -> None:
        self.x, self.ahead, self.dual = (state[key].to(self.x) for key in ("x", "ahead", "dual"))
        self.steps, self.momentum = int(state["counters"][0]), float(state["counters"][1])
