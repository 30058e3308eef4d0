"""One value column's fit, and what its held-out rows say of it, in the column's own unit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import fdtrc

from inr_cli.fields.field import Field
from inr_cli.fitting.scattered.multilevel import LevelDriver, Multilevel, Survey
from inr_cli.fitting.scattered.rows import Rows
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, LossDisplay, Outcome, Trainer
from inr_cli.tasks.points.baseline import mean_misses, spline_misses
from inr_cli.tasks.points.model import LENGTHS, PointsSignal
from inr_cli.tasks.points.task import PointsSettings

_DISPLAY = LossDisplay("held_out_mse", "held-out MSE / variance")
_LEAST_GAIN = 0.95  # of the mean's error
_CHANCE = 1e-4


class ColumnFit:
    def __init__(
        self,
        points: np.ndarray,
        values: np.ndarray,
        signal: PointsSignal,
        settings: PointsSettings,
        compute: Compute,
    ) -> None:
        self.points, self.values, self.signal, self.compute = points, values, signal, compute
        ordered = np.sort(values)  # so that not even rounding depends on the rows' order
        self.mean, self.spread = float(ordered.mean()), float(ordered.std())
        rows = Rows.of(signal.positions(points), (values - self.mean) / self.spread, settings.seed)
        mesh = np.stack(np.meshgrid(*signal.grid(), indexing="ij"), -1)
        self.shape, axes = mesh.shape[:-1], points.shape[1]
        places = torch.from_numpy(signal.positions(mesh.reshape(-1, axes)))
        self.extents = np.ptp(signal.ranges, axis=1).tolist()
        survey = Survey(rows, LENGTHS[axes], self.extents, places, settings.holdout)
        self._fit = Multilevel(survey, settings, compute)

    def run(self, trainer: Trainer, limits: Limits, stage: str) -> Outcome:
        fit = self._fit
        outcome = trainer.run(LevelDriver(fit), limits, stage, _DISPLAY)
        fit.finish()
        self.cut_short, self.drafted = outcome.reason in ("time", "interrupted"), fit.drafted
        self.rows, self.folds = fit.validation.rows, fit.validation.across
        last = fit.choices[-1].covariance
        noise = last.penalty * last.variance
        std, typical = fit.validation.deviations(fit.levels, noise)
        self.std = self.spread * std.numpy().reshape(self.shape)  # on the signal's grid
        self.estimated_error, self.noise = self.spread * typical, self.spread * math.sqrt(noise)
        self.misses = fit.validation.misses(fit.levels).numpy()
        return outcome

    def fields(self) -> list[Field]:
        """Its levels, the coarsest first. That one takes the mean."""
        scale = self.compute.upload(torch.tensor([[self.spread]], dtype=torch.float64))
        fields = []
        for k, field in enumerate(self._fit.levels.fields):
            offset = torch.full_like(scale, 0 if k else self.mean)
            banks = [
                replace(bank, theta=bank.network.rescaled(bank.theta, scale, offset))
                for bank in field.banks
            ]
            fields.append(replace(field, banks=banks))
        return fields

    def mse(self, misses: np.ndarray) -> float:
        """Over all readings at the scored places, whose means are missed by so much."""
        _, _, counts, scatter = (column.numpy() for column in self.rows.take(self.folds.scored))
        return self.spread**2 * float((counts @ misses**2 + scatter.sum()) / counts.sum())

    def baselines(self) -> dict[str, np.ndarray]:
        """Their misses. A fit that was told to stop does not wait for the spline."""
        spline = None if self.cut_short else spline_misses(self.rows, self.folds, self.extents)
        return ({} if spline is None else {"rbf": spline}) | {
            "mean": mean_misses(self.rows, self.folds)
        }

    def beats_the_mean(self) -> bool:
        """At single held-out places; or else repeated readings show that the places differ."""
        return self._predicts() or self._places_differ()

    def _places_differ(self) -> bool:
        """By the analysis of variance. Mere copies of a row are no repeats."""
        _, values, counts, scatter = (column.numpy() for column in self.rows)
        if not (repeats := (counts[scatter > 0] - 1).sum()):
            return False
        among = counts @ (values - np.average(values, weights=counts)) ** 2 / (len(values) - 1)
        return bool(fdtrc(len(values) - 1, repeats, among * repeats / scatter.sum()) < _CHANCE)

    def _predicts(self) -> bool:
        validation = self._fit.validation
        counts = self.rows.counts[validation.beside.scored].numpy()
        plain = np.average(mean_misses(self.rows, validation.beside) ** 2, weights=counts)
        return bool(validation.error_beside_rows(self._fit.levels) < _LEAST_GAIN**2 * plain)

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The scored places' values, and the fit less those."""
        values = self.rows.values[self.folds.scored].numpy()
        return self.mean + self.spread * values, -self.spread * self.misses

    def summary(self) -> dict[str, Any]:
        stretch = self._fit.choices[0].covariance.smoothness.stretch
        sides = self.folds.side * np.divide(self.extents, stretch) / self._fit.survey.length
        return {
            "readings": len(self.values),
            "held_out": int(self.rows.counts[self.folds.scored].sum()),
            "folds": self.folds.number,
            "block": sides.tolist() if self.folds.side else None,
            "noise": self.noise,
        }

    def levels(self) -> list[dict[str, Any]]:
        return [
            {"width": size.width, **smoothness._asdict(), "penalties": [penalty]}
            for _, size, (smoothness, penalty, _) in self._fit.choices
        ]
