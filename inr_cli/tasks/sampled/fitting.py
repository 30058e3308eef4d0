"""Fit a planned field to samples, with whichever solver the settings name."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank, Field, opponent_matrix
from inr_cli.fields.init import initialize
from inr_cli.fields.layout import Layout
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.agenda import Goal
from inr_cli.solvers.descent import DescentLearner
from inr_cli.solvers.loop import Limits, LossDisplay, Outcome, Trainer
from inr_cli.solvers.tiles import TileLearner
from inr_cli.tasks.sampled.patches import Patches
from inr_cli.tasks.sampled.plan import Plan
from inr_cli.tasks.sampled.regression import SingleRegression, TileRegression
from inr_cli.tasks.sampled.spectra import top_frequency
from inr_cli.tasks.settings import SampledSettings

_MOST_MARQUARDT_STEPS = 100  # without `steps` or `time`; a tight budget never stops improving
_FEWEST_DESCENT_STEPS = 500


def goal_for(mse: float, quantum: float | None, layout: Layout) -> Goal:
    """Where the target is fine enough to give back the file's own levels, no tile may fall short.

    That is so from an RMS error of a seventh of half a level. A tile is held to so little that
    even if one value has all of its error, that value is still rounded to the right level.
    """
    if quantum and mse <= 1.01 * (quantum / 14) ** 2:
        values = min(math.prod(axis.tile for axis in layout.axes), 256)  # float32 allows no more
        return Goal(mse, (quantum / 2) ** 2 / values)
    return Goal(mse)


def start_single(network: Network, planes: Tensor, seed: int) -> Bank:
    model = network.settings
    half = torch.tensor(planes.shape[1:]).to(planes.device) / 2
    omega = (
        torch.full_like(half, model.omega)
        if model.omega
        else model.bandwidth * top_frequency(planes) * half
    )
    draws = Draws(seed, torch.zeros(1, dtype=torch.int64, device=planes.device))
    return Bank(network, initialize(network, draws, omega[None]))


@dataclass
class Fitted:
    field: Field
    outcome: Outcome
    extra: dict[str, int]  # more keys for the report

    def verdict(self, error: float, trivial: float, name: str) -> tuple[list[str], str | None]:
        """Warnings and the failure, given the MSE of the fit and of the trivial answer `name`."""
        if error < 0.99 * trivial or trivial < 1e-24:
            return [], None
        text = f"The fit is no better than {name}."
        if self.outcome.reason == "target":
            return [f"{text} The target is met by that already; raise --target-psnr."], None
        if self.outcome.reason == "interrupted":
            return [text], None
        return [], f"{text} Give it more steps, time or parameters, or lower solver.rate."


@dataclass
class Fitting:
    """Holds what the three ways to fit share. Losses are mean squared errors."""

    plan: Plan
    settings: SampledSettings
    goal: Goal
    display: LossDisplay
    compute: Compute

    def run(self, values: np.ndarray, trainer: Trainer) -> Fitted:
        """`values` is [*shape, channels]."""
        planes = torch.from_numpy(values).float().movedim(-1, 0)
        if self.plan.opponent:
            planes = planes.clone(memory_format=torch.contiguous_format)
            planes[:3] = torch.tensordot(opponent_matrix(), planes[:3], 1)
        planes = planes.to(self.compute.device)
        if self.settings.single and self.settings.solver.name != "lm":
            return self._single(planes, trainer)
        patches = Patches(planes, self.plan.layout, self.settings.seed)
        del planes
        if self.settings.solver.name == "lm":
            return self._marquardt(patches, trainer)
        return self._tiles_by_descent(patches, trainer)

    def _limits(self, usual_steps: int) -> Limits:
        steps, seconds = self.settings.steps, self.settings.time
        return Limits(steps if steps or seconds else usual_steps, seconds)

    def _marquardt(self, patches: Patches, trainer: Trainer) -> Fitted:
        plan = self.plan
        learner = TileLearner(plan.networks, patches, self.goal, self.settings.solver, self.compute)
        outcome = trainer.run(learner, self._limits(_MOST_MARQUARDT_STEPS), display=self.display)
        return Fitted(Field(plan.layout, learner.banks, plan.opponent), outcome, {})

    def _single(self, planes: Tensor, trainer: Trainer) -> Fitted:
        settings, network = self.settings, self.plan.networks[0]
        offset = planes.flatten(1).mean(1)
        scale = planes.flatten(1).var(1, correction=0).mean().sqrt()
        if settings.model.start == "published":  # the papers map the signal to ±1
            low, high = planes.aminmax()
            offset, scale = ((low + high) / 2).expand_as(offset), (high - low) / 2
        scale = scale.clamp(min=1e-12)
        objective = SingleRegression(
            planes, offset, scale, settings.solver.batch, settings.seed, self.compute
        )
        banks = [start_single(network, planes, settings.seed)]
        return self._descend(banks, objective, scale.view(1, 1, 1), offset[None, None], trainer)

    def _tiles_by_descent(self, patches: Patches, trainer: Trainer) -> Fitted:
        objective = TileRegression(patches, self.compute)
        chunks = objective.tiles.split(1024)
        banks = [
            Bank(net, torch.cat([patches.start(net, k, tiles, 0 * tiles) for tiles in chunks]))
            for k, net in enumerate(self.plan.networks)
        ]
        return self._descend(
            banks, objective, patches.spread[..., None], patches.mean[..., None], trainer
        )

    def _descend(
        self,
        banks: list[Bank],
        objective: SingleRegression | TileRegression,
        scales: Tensor,
        offsets: Tensor,
        trainer: Trainer,
    ) -> Fitted:
        learner = DescentLearner(banks, objective, self.settings.solver, self.compute)
        steps = max(_FEWEST_DESCENT_STEPS, math.ceil(self.settings.passes * objective.batches))
        limits = replace(self._limits(steps), loss=self.goal.overall)
        outcome = trainer.run(learner, limits, display=self.display)
        best = [
            Bank(bank.network, bank.network.rescaled(bank.theta, scale, offset))
            for bank, scale, offset in zip(learner.finish(), scales, offsets, strict=True)
        ]
        field = Field(self.plan.layout, best, self.plan.opponent)
        return Fitted(field, outcome, {"best_step": int(learner.best_step)})
