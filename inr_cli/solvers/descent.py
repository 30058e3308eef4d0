"""Gradient descent on banks, with Adam or SOAP, keeping the best weights seen."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Progress, State
from inr_cli.solvers.optimizers import Optimizer, scheduled_rate
from inr_cli.solvers.settings import SolverSettings


class Objective(Protocol):
    batches: int  # steps in a pass over the data
    check_every: int  # steps between two calls of `loss`; 0 if every gradient sees all the data

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        """The loss of this step's batch, and its gradient by each bank's θ."""

    def loss(self, banks: list[Bank]) -> Tensor:
        """The loss on all the data."""


class Mean:
    """The sum of objectives, whose loss is shown per value. The optimisers ignore a scale."""

    def __init__(self, parts: Sequence[Objective], values: int) -> None:
        self.parts, self.values = parts, values
        self.batches = max(part.batches for part in parts)
        self.check_every = max(part.check_every for part in parts)

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        loss, grads = self.parts[0].gradients(banks, step)
        for part in self.parts[1:]:
            more, others = part.gradients(banks, step)
            loss, grads = loss + more, [a + b for a, b in zip(grads, others, strict=True)]
        return loss / self.values, grads

    def loss(self, banks: list[Bank]) -> Tensor:
        return torch.stack([part.loss(banks) for part in self.parts]).sum() / self.values


class DescentLearner:
    def __init__(
        self,
        banks: list[Bank],
        objective: Objective,
        settings: SolverSettings,
        compute: Compute,
        target: float = 0.0,
    ) -> None:
        self.banks, self.objective, self.settings, self.target = banks, objective, settings, target
        self.optimizers = [Optimizer(bank.network, bank.theta, settings, compute) for bank in banks]
        self.best = [bank.theta.clone() for bank in banks]
        self.best_loss = banks[0].theta.new_full((), math.inf)
        self.best_step = torch.zeros_like(self.best_loss, dtype=torch.int64)
        self.steps = 0
        self.warm = False  # the first weights are trained already, and may remain the best
        self.burn_in = 0  # the weights of so many first steps are not kept
        self.others: State = {}  # live tensors that the objective trains beside the banks

    def advance(self, spent: float) -> Progress:
        loss, best = torch.stack([self.step(spent), self.best_loss]).tolist()  # the one wait
        return Progress(self.steps, loss, "target" if best <= self.target else None)

    def step(self, spent: float) -> Tensor:
        """Returns the loss of this step's batch, before the update."""
        every = self.objective.check_every
        loss, grads = self.objective.gradients(self.banks, self.steps)
        settled = self.steps >= self.burn_in
        if every == 0 and settled:
            self._consider(loss)
        elif self.steps == 0 and self.warm:
            self._consider(self.objective.loss(self.banks))
        self._update(grads, spent)
        if every and settled and self.steps % every == 0:
            self._consider(self.objective.loss(self.banks))
        return loss

    def _update(self, grads: list[Tensor], spent: float) -> None:
        rate = scheduled_rate(self.settings, self.steps, spent)
        self.steps += 1
        for optimizer, grad in zip(self.optimizers, grads, strict=True):
            optimizer.update(grad, rate, self.steps)

    def _consider(self, loss: Tensor, banks: list[Bank] | None = None) -> None:
        better = loss < self.best_loss
        for best, bank in zip(self.best, banks or self.banks, strict=True):
            torch.where(better, bank.theta, best, out=best)
        self.best_loss.copy_(torch.where(better, loss, self.best_loss))
        self.best_step.masked_fill_(better, self.steps)

    def finish(self) -> list[Bank]:
        """The best banks, the last weights having had their chance."""
        self._consider(self.objective.loss(self.banks))
        return self._best_banks()

    def _best_banks(self) -> list[Bank]:
        return [Bank(bank.network, best) for bank, best in zip(self.banks, self.best, strict=True)]

    def state_dict(self) -> State:
        """The live tensors, not copies."""
        state = {"steps": torch.tensor(self.steps), "loss": self.best_loss, "step": self.best_step}
        for k, (bank, optimizer) in enumerate(zip(self.banks, self.optimizers, strict=True)):
            state |= {f"theta{k}": bank.theta, f"best{k}": self.best[k]}
            state |= {f"optimizer{k}.{name}": value for name, value in optimizer.state().items()}
        return state | {f"others.{name}": tensor for name, tensor in self.others.items()}

    def load_state_dict(self, state: State) -> None:
        self.steps = int(state["steps"])
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
