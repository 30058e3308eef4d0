"""Levenberg-Marquardt on a set of signals, each with networks of one architecture and one start.

A chunk of the set is read, fitted to the end and scored before the next. So only the weights stay
in memory, and an item's depend on nothing but that item.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.kernels.compute import Compute, even_slices
from inr_cli.loop import Progress, State
from inr_cli.solvers.marquardt import StepRule, TileSamples, best_trial
from inr_cli.solvers.settings import SolverSettings

_RULE = StepRule(worthwhile=0.97, relax=0.6, stiffen=3.0)
_WORK_AT_A_TIME = 5e10  # multiplications for each CPU worker, between two returns to the loop


@dataclass
class SignalSet:
    count: int
    channels: int
    points: Tensor  # [1, inputs, samples], which all items share
    read: Callable[[int, int], Tensor]  # the items first..last-1, as [items, channels, samples]
    offset: float  # a network is trained on (value - offset)/scale
    scale: float
    limits: tuple[float, float] | None = None  # what its values are clipped to, for its score


class SetLearner:
    def __init__(
        self, start: Bank, data: SignalSet, steps: int, settings: SolverSettings, compute: Compute
    ) -> None:
        self.start, self.data, self.steps = start, data, steps
        self.settings, self.compute, self.done = settings, compute, 0
        self.weights = torch.empty(data.count, data.channels * start.network.size)
        self.errors = torch.empty(data.count, 2)  # mean squares: of the fit, and of a flat one

    def _chunk(self) -> tuple[int, int]:
        """The items to take at a time, and the bytes that each needs meanwhile."""
        network, samples = self.start.network, self.data.points.shape[2]
        each = 4 * self.data.channels * samples * (6 * network.values_per_sample + 4 * network.size)
        if self.compute.device.type != "cpu":
            return self.compute.chunk_size(each), each
        work = self.data.channels * self.steps * samples * network.size**2 / 2
        most = self.compute.chunk_size(4 * samples * self.data.channels if network.chain else each)
        return self.compute.threads * max(1, min(most, int(_WORK_AT_A_TIME / work))), each

    def advance(self, spent: float) -> Progress:
        (size, item_bytes), compute, first = self._chunk(), self.compute, self.done
        self.done = min(self.data.count, first + size)
        values = compute.upload(self.data.read(first, self.done))

        def fit(part: slice) -> tuple[Tensor, Tensor]:
            return self._fit(values[part])

        if compute.device.type == "cpu":
            parts = compute.each(fit, even_slices(len(values), min(len(values), compute.threads)))
        else:
            parts = compute.chunked(fit, len(values), item_bytes)
        for kept, new in zip((self.weights, self.errors), zip(*parts, strict=True), strict=True):
            kept[first : self.done] = torch.cat(new).cpu()
        steps, partial = divmod(self.steps * self.done, self.data.count)
        loss = float(self.errors[: self.done, 0].mean())
        return Progress(steps, loss, partial=partial / self.data.count)

    def _fit(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Some items' weights, in the values' units, and their errors."""
        network, data, kernels = self.start.network, self.data, self.compute.kernels
        y = ((values - data.offset) / data.scale).flatten(0, 1)[:, None]
        samples = TileSamples(data.points, y, torch.ones_like(y))
        theta = self.start.theta.expand(len(y), -1)
        damping = y.new_full((len(y),), self.settings.damping)
        for _ in range(self.steps):
            theta, losses = best_trial(
                network, theta, damping, samples, self.settings.scales, _RULE, y.shape[2], kernels
            )
            damping = _RULE.damping(damping, losses[:, 0], losses[:, 1])
        units = (y.new_full((1, 1), number) for number in (data.scale, data.offset))
        theta = network.rescaled(theta, *units)
        found = network.evaluate(theta, data.points, kernels).view_as(values)
        found = found.clamp(*data.limits) if data.limits else found
        errors = (found - values).square().mean((1, 2)), values.var(2, correction=0).mean(1)
        return theta.view(len(values), -1), torch.stack(errors, 1)

    def state_dict(self) -> State:
        return {"weights": self.weights[: self.done], "errors": self.errors[: self.done]}

    def load_state_dict(self, state: State) -> None:
        self.done = len(state["errors"])
        self.weights[: self.done], self.errors[: self.done] = state["weights"], state["errors"]
