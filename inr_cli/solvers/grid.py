"""Adam on a grid's own samples, with no network between them and the loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from inr_cli.loop import Progress, State

_BETAS, _EPSILON = (0.9, 0.99), 1e-8


class GridLearner:
    """Implements `Learner`. `objective` gives a grid's loss and gradient, and `free` projects a
    change onto those that keep the constraints. The rate falls linearly to 0."""

    def __init__(
        self,
        start: Tensor,
        objective: Callable[[Tensor], tuple[Tensor, Tensor]],
        free: Callable[[Tensor], Tensor],
        rate: float,
    ) -> None:
        self.grid, self.objective, self.free, self.rate = start.clone(), objective, free, rate
        self.mean, self.square = torch.zeros_like(start), torch.zeros_like(start)
        self.steps = 0

    def advance(self, spent: float) -> Progress:
        loss, grad = self.objective(self.grid)
        grad = self.free(grad)
        self.steps += 1
        self.mean.lerp_(grad, 1 - _BETAS[0])
        self.square.lerp_(grad.square_(), 1 - _BETAS[1])
        first, second = (1 - beta**self.steps for beta in _BETAS)  # Adam's bias corrections
        direction = self.mean / (self.square / second).sqrt_().add_(_EPSILON)
        self.grid.sub_(self.free(direction), alpha=self.rate * (1 - spent) / first)
        return Progress(self.steps, float(loss) / grad.numel())

    def state_dict(self) -> State:
        steps = torch.tensor(self.steps)
        return {"grid": self.grid, "mean": self.mean, "square": self.square, "steps": steps}

    def load_state_dict(self, state: State) -> None:
        self.steps = int(state["steps"])
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
