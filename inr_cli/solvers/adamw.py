"""AdamW on an ordinary torch module, for the models that are not fields."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from inr_cli.loop import Progress, State

WARM_UP, DECAY = 0.03, 0.6  # shares of the run, at its start and at its end
SNAPSHOT_STEPS = 100
CHECK_STEPS, CHECK_BATCHES = 50, 2  # how often, and on how much, the held-out loss is measured
PATIENCE = 300  # the fewest steps with no better held-out loss; also at least as many as it took
COOL_DOWN = 0.5  # of the steps before the best


@dataclass(frozen=True)
class AdamWSetup:
    """What to minimise, over which parameters."""

    parameters: Iterable[nn.Parameter]
    loss: Callable[[torch.Generator], Tensor]  # of a random batch
    rate: float
    weight_decay: float = 0.0
    held_out_loss: Callable[[torch.Generator], Tensor] | None = None  # for `EarlyStopping`


class AdamWLearner:
    """If the loss stops being finite, the weights go back to a recent set for which it was."""

    def __init__(self, setup: AdamWSetup, seed: int) -> None:
        self.setup = setup
        self.seed = seed
        self.parameters = list(setup.parameters)
        self.steps = 0
        device = self.parameters[0].device
        self._random = torch.Generator("cpu" if device.type == "meta" else device)
        self._optimizer = torch.optim.AdamW(
            self.parameters,
            betas=(0.9, 0.98),
            weight_decay=setup.weight_decay,
            fused=device.type in ("cpu", "cuda"),
        )
        self._last_finite = self._snapshot()

    def advance(self, spent: float) -> Progress:
        before = self._snapshot() if self.steps % SNAPSHOT_STEPS == 0 else self._last_finite
        loss = self.step(spent).item()
        if math.isfinite(loss):
            self._last_finite = before
        else:
            self._restore(self._last_finite)
        return Progress(self.steps, loss)

    def step(self, spent: float) -> Tensor:
        """Returns the loss before the step, still on the device."""
        self._optimizer.param_groups[0]["lr"] = self.setup.rate * self._schedule(spent)
        self.steps += 1
        # A step's draws depend only on the seed and its number, so there is no state to save.
        loss = self.setup.loss(self._random.manual_seed(self.seed * 1_000_003 + self.steps))
        self._optimizer.zero_grad()
        loss.backward(inputs=self.parameters)
        self._optimizer.step()
        return loss.detach()

    def state_dict(self) -> State:
        state = {f"weights.{index}": weights for index, weights in enumerate(self._snapshot())}
        for index, moments in self._optimizer.state_dict()["state"].items():
            state |= {f"moments.{index}.{name}": value for name, value in moments.items()}
        return state | {"steps": torch.tensor(self.steps)}

    def load_state_dict(self, state: State) -> None:
        self._last_finite = [state[f"weights.{index}"] for index in range(len(self.parameters))]
        self._restore(self._last_finite)
        moments: dict[int, State] = {}
        for key in (key for key in state if key.startswith("moments.")):
            _, index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = state[key].clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.steps = int(state["steps"])

    def _schedule(self, spent: float) -> float:
        return min(1, 0.01 + spent / WARM_UP, (1 - spent) / DECAY)

    def _snapshot(self) -> list[Tensor]:
        return [parameter.detach().clone() for parameter in self.parameters]

    @torch.no_grad()
    def _restore(self, weights: list[Tensor]) -> None:
        for parameter, value in zip(self.parameters, weights, strict=True):
            parameter.copy_(value)


class EarlyStopping(AdamWLearner):
    """Ends once the held-out loss has stopped falling. Until then it changes nothing.

    It then goes back to the best weights, and takes a few more steps as the rate falls to zero,
    since weights caught at a high rate are noisy.
    """

    def __init__(self, setup: AdamWSetup, seed: int, patience: int = 0) -> None:
        super().__init__(setup, seed)
        self.patience = max(PATIENCE, patience)
        self.best_step = 0
        self.last_step = 0  # set when the cool-down begins
        self._best_loss = math.inf
        self._best = self._snapshot()

    def advance(self, spent: float) -> Progress:
        progress = super().advance(spent)
        if self.last_step:
            finished = self.steps >= self.last_step
            return replace(progress, finished="converged" if finished else None)
        if self.setup.held_out_loss and self.steps % CHECK_STEPS == 0:
            self._check(self.setup.held_out_loss)
        return progress

    def state_dict(self) -> State:
        best = {f"best.{index}": weights for index, weights in enumerate(self._best)}
        marks = torch.tensor([self.best_step, self.last_step, self._best_loss], dtype=torch.float64)
        return super().state_dict() | best | {"marks": marks}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._best = [state[f"best.{index}"] for index in range(len(self.parameters))]
        best_step, last_step, self._best_loss = state["marks"].tolist()
        self.best_step, self.last_step = int(best_step), int(last_step)

    @torch.no_grad()
    def _check(self, held_out_loss: Callable[[torch.Generator], Tensor]) -> None:
        random = self._random.manual_seed(0)  # the same batches every time
        loss = sum(held_out_loss(random).item() for _ in range(CHECK_BATCHES))
        if loss < self._best_loss:
            self._best_loss = loss
            self.best_step = self.steps
            self._best = self._snapshot()
        elif self.steps - self.best_step >= max(self.patience, self.best_step):
            self._restore(self._best)
            self.last_step = self.steps + self._cool_down_steps()

    def _cool_down_steps(self) -> int:
        return math.ceil(COOL_DOWN * self.best_step) + 1

    def _schedule(self, spent: float) -> float:
        if not self.last_step:
            return super()._schedule(spent)
        left = (self.last_step - self.steps) / self._cool_down_steps()
        return left * super()._schedule(spent)
