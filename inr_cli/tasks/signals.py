"""What the jobs of pictures, sound and volumes share."""

from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.fields.filters import interpolate, lobes_for
from inr_cli.fields.layout import Layout
from inr_cli.fields.units import Units
from inr_cli.fitting import warm
from inr_cli.fitting.direct import fit_directly
from inr_cli.fitting.fit import FitOptions, Fitted
from inr_cli.fitting.goal import asks_for_all, goal_for
from inr_cli.fitting.plan import Plan, plan
from inr_cli.fitting.settings import SampledSettings
from inr_cli.fitting.smooth import fit_signal
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.loop import LossDisplay, Trainer
from inr_cli.settings import Settings
from inr_cli.tasks.holdout import Holdout, fingerprint, interpolated
from inr_cli.tasks.model import FieldModel
from inr_cli.terms.losses import find_loss, l2
from inr_cli.terms.samples import GridSamples

_LEAST_GAIN = 0.95  # of the trivial answer's error: a fifth of a decibel
_PLACES = (1 << 10, 1 << 14)  # the least and the most that score a fit between its samples
_PSNR = LossDisplay("psnr", "PSNR", 1.0)

M = TypeVar("M", bound=FieldModel)
S = TypeVar("S", bound=SampledSettings)


class SampledJob(Generic[S, M]):
    """Fits values [*shape, channels] on a grid. A subclass chooses the `units` and the `plan`."""

    Model: type[M]
    units: Units
    plan: Plan

    def __init__(
        self, values: np.ndarray, missing: np.ndarray | None, settings: S, compute: Compute
    ) -> None:
        self.settings, self.compute = settings, compute
        self.loss = find_loss(settings.loss)
        self.exact = asks_for_all(settings.target_psnr)
        self.holdout, self.unseen = None, missing  # the second has the held-out values too
        if settings.holdout:
            self.holdout = Holdout(values, settings.holdout, settings.seed, missing)
            self.unseen = self.holdout.unseen
        self.earlier = None
        if settings.init:
            self.earlier = self.Model.earlier(settings.init, compute, self._fingerprint()).field

    def _fingerprint(self) -> str | None:
        return fingerprint(self.holdout.hidden) if self.holdout else None

    def _plan(
        self, shape: tuple[int, ...], channels: int, colour: bool, layout: Layout | None = None
    ) -> None:
        settings = warm.with_its_tiles(self.earlier, self.settings)
        self.plan = plan(shape, channels, colour, settings, layout)
        if self.earlier:
            warm.check_match(self.earlier, self.plan)
            self.earlier = warm.in_units(self.earlier, self.units)

    def _options(
        self, trainer: Trainer, mse: float, quantum: float | None, display: LossDisplay = _PSNR
    ) -> FitOptions:
        """The target `mse` and the step between the file's codes are in the banks' outputs."""
        settings, goal = self.settings, goal_for(mse, quantum, self.plan.layout, self.exact)
        display = display if self.loss is l2 else LossDisplay()
        return FitOptions(
            settings, self.compute, trainer, goal, display, settings.passes, earlier=self.earlier
        )

    @property
    def _target_mse(self) -> float:
        """Over the range²; 0 without a target."""
        return 10 ** (-self.settings.target_psnr / 10) if self.settings.target_psnr else 0

    def _fit(self, samples: GridSamples, options: FitOptions, signal: Settings) -> None:
        samples.loss = self.loss
        self._keep(fit_signal(self.plan, samples, options), signal)

    def _fit_directly(
        self, outputs: np.ndarray, options: FitOptions, signal: Settings, noisy: bool = False
    ) -> np.ndarray:
        """To the seen ones of the banks' outputs [*shape, channels]. Returns the values of the
        model on its own grid."""
        unseen = np.zeros(outputs.shape, bool) if self.unseen is None else self.unseen
        for k in range(outputs.shape[-1]) if unseen.any() else ():
            outputs[..., k] = interpolated(outputs[..., k], unseen[..., k])
        planes = self.plan.planes(outputs, self.compute.device)
        known = self.compute.upload(torch.from_numpy(~unseen).movedim(-1, 0))
        options = replace(options, display=LossDisplay())  # its PSNR is not the result's
        self._keep(fit_directly(self.plan, planes, known, noisy, self.loss, options), signal)
        return self.model.on_samples()

    @property
    def _direct_facts(self) -> dict[str, Any]:
        """For the report's `restoration`."""
        method = f"{self.settings.model.name}, trained directly"
        return {"method": method, "model_psnr": None, "direct": True}

    def _keep(self, fitted: Fitted, signal: Settings) -> None:
        self.fitted = fitted
        self.model = self.Model(replace(self.fitted.field, units=self.units), signal, self.compute)
        self.model.held_out = self._fingerprint()

    def stored(self) -> StoredModel:
        return self.model.stored()

    def _between(self, values: np.ndarray, peak: float) -> dict[str, float]:
        """The model's PSNR against a Lanczos interpolation of values [*shape, channels], at random
        places. Those keep the kernel within the signal, along each axis that has room for that."""
        shape = np.array(values.shape[:-1])
        lobes, count = lobes_for(len(shape)), int(shape.prod().clip(*_PLACES))
        inset = np.where(shape > 4 * lobes, lobes - 0.5, 0.5)
        places = np.random.default_rng(0).uniform(inset, shape - inset, (count, len(shape)))
        wanted = self.model.clipped(interpolate(values, places, lobes))
        error = metrics.power((self.model.at_positions(places) - wanted) / peak)
        return {"between": metrics.decibels(1, error)}

    def _verdict(self, error: float, trivial: float, name: str) -> tuple[list[str], str | None]:
        """Warnings and the failure, from the MSE over the range² of the fit and of the trivial
        answer `name`."""
        outcome = self.fitted.outcome
        bent = any(self.units.bend) and not self.holdout  # the solver's loss is then approximate
        if bent and outcome.reason == "target" and 0 < self._target_mse < error:
            outcome.reason = "converged"
        if error < _LEAST_GAIN * trivial or trivial < 1e-24:
            return [], None
        text = f"The fit is no better than {name}."
        if outcome.reason == "target":
            return [f"{text} The target is met by that already; raise --target-psnr."], None
        if outcome.reason == "interrupted":
            return [text], None
        rate = ", or lower solver.rate" if "best_step" in self.fitted.extra else ""  # descent's
        return [], f"{text} Give it more --steps, --time or --params{rate}."


def check_truth(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise InputError(f"--truth has shape {shape}, and the result {wanted}. They must agree.")
