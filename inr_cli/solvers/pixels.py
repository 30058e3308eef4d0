"""Descent on a grid's own samples, with no network between them and the loss."""

import math
from collections.abc import Callable

from torch import Tensor

from inr_cli.loop import Progress
from inr_cli.solvers.optimizers import Moments

Gradient = Callable[[Tensor, int], tuple[Tensor, Tensor]]  # (grid, step) to (loss, its gradient)
Projection = Callable[[Tensor], Tensor]

_BETAS = (0.9, 0.99)
_EPSILON = 1e-8  # a flat region's gradient is round-off, which must not become a full step


class ProjectedAdam:
    """`free` projects a change onto those that keep the constraints. The rate falls to 0."""

    def __init__(self, start: Tensor, gradient: Gradient, free: Projection, rate: float) -> None:
        self.grid, self.gradient, self.free, self.rate = start.clone(), gradient, free, rate
        self.moments, self.steps = Moments(start.shape, start, _BETAS, _EPSILON), 0

    def advance(self, spent: float) -> Progress:
        loss, grad = self.gradient(self.grid, self.steps)
        self.steps += 1
        direction = self.moments.direction(self.free(grad), self.steps)
        self.grid.sub_(self.free(direction), alpha=self.rate * (1 - spent))
        return Progress(self.steps, float(loss) / grad.numel())


class Fista:
    """Accelerated proximal gradients (Beck and Teboulle). The rate is at most 1/Lipschitz."""

    def __init__(self, start: Tensor, gradient: Gradient, prox: Projection, rate: float) -> None:
        self.gradient, self.prox, self.rate = gradient, prox, rate
        self.grid = self.ahead = start
        self.steps, self.momentum = 0, 1.0

    def advance(self, spent: float) -> Progress:
        loss, grad = self.gradient(self.ahead, self.steps)
        new, earlier = self.prox(self.ahead - self.rate * grad), self.momentum
        self.momentum = (1 + math.sqrt(1 + 4 * earlier**2)) / 2
        self.ahead = new + (earlier - 1) / self.momentum * (new - self.grid)
        self.grid = new
        self.steps += 1
        return Progress(self.steps, float(loss) / new.numel())
