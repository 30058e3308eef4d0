"""AdamW on an ordinary torch module, for the models that are not fields."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inr_cli.solvers.loop import Progress, State

WARM_UP, DECAY = 0.03, 0.6  # shares of the run, at its start and at its end
SNAPSHOT_STEPS = 100


@dataclass(frozen=True)
class AdamWSetup:
    """What to minimise, over which parameters."""

    parameters: Iterable[nn.Parameter]
    loss: Callable[[torch.Generator], Tensor]  # of a random batch
    rate: float
    weight_decay: float = 0.0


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
        schedule = min(1, 0.01 + spent / WARM_UP, (1 - spent) / DECAY)
        self._optimizer.param_groups[0]["lr"] = self.setup.rate * schedule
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

    def _snapshot(self) -> list[Tensor]:
        return [parameter.detach().clone() for parameter in self.parameters]

    @torch.no_grad()
    def _restore(self, weights: list[Tensor]) -> None:
        for parameter, value in zip(self.parameters, weights, strict=True):
            parameter.copy_(value)
