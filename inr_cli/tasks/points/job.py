"""Fit a function to scattered rows. Some are held out, to choose and to score it; the saved
model is then fitted to all of them."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli.errors import InputError
from inr_cli.fields.budget import smallest
from inr_cli.fields.field import Field
from inr_cli.fitting import holdout
from inr_cli.fitting.driver import Driver
from inr_cli.fitting.scattered.multilevel import Multilevel, Rows
from inr_cli.fitting.settings import over_budget
from inr_cli.formats.delimited import Column, Table
from inr_cli.formats.models import StoredModel
from inr_cli.formats.tables import write_table
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, LossDisplay, Trainer
from inr_cli.metrics import decibels
from inr_cli.tasks import box
from inr_cli.tasks.base import Result
from inr_cli.tasks.points.baseline import thin_plate
from inr_cli.tasks.points.figure import draw
from inr_cli.tasks.points.model import BEYOND, PointsModel, PointsSignal
from inr_cli.tasks.points.reading import read_scattered
from inr_cli.tasks.points.task import PointsSettings

_CELLS = box.CELLS | {1: 4096, 3: 64}  # of the layout along each axis: tiles must divide them
_HELD_OUT = (3, 4000)  # rows, at least and at most
_LEAST_GAIN = 0.95  # of the mean's error
_AS_GOOD_AS_EXACT = 100  # dB
_FAR_BEHIND = 1.5  # times the spline's error


class PointsJob:
    def __init__(self, path: Path, settings: PointsSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute.for_float64()
        self.data = read_scattered(path, settings)
        points, values = self.data.usable()
        # Any stride through the rows must be a fair sample of them.
        order = np.random.default_rng(settings.seed).permutation(len(points))
        self.points, self.values = points[order], values[order]
        held = int(np.clip(round(settings.holdout * len(points)), *_HELD_OUT))
        self.held = holdout.held_out(len(points), held, settings.seed)
        self.trained = ~self.held
        self.mean, self.spread = values.mean(0), values.std(0)
        self.extents = np.ptp(points, axis=0)
        low, high = points.min(0) - BEYOND * self.extents, points.max(0) + BEYOND * self.extents
        ranges = list(zip(low.tolist(), high.tolist(), strict=True))
        self.signal = PointsSignal(
            variables=self.data.inputs, ranges=ranges, values=self.data.outputs
        )
        self._check_model()

    def _check_model(self) -> None:
        model, budget = self.settings.model, self.settings.params
        network = smallest(model, len(self.data.inputs), len(self.data.outputs))
        if network.encoding or model.depth != 1 or network.blocks[-1].shape[0] != network.width + 1:
            raise InputError(
                f"Scattered points need one layer of real neurons on the coordinates, and this "
                f"{model.name} is not that. Use siren or lrnn, with model.depth=1."
            )
        if budget and network.size > budget:
            raise over_budget(network.size, budget, model)

    def _rows(self, part: np.ndarray | slice) -> Rows:
        low, high = np.array(self.signal.ranges).T
        positions = (self.points[part] - low) / (high - low) * _CELLS[len(low)]
        values = (self.values[part] - self.mean) / self.spread
        return Rows(torch.from_numpy(positions), torch.from_numpy(values))

    def _in_units(self, field: Field) -> PointsModel:
        """Each read-out is scaled in place, and the coarsest takes the mean."""
        mean, spread = (
            self.compute.upload(torch.tensor(x[None])) for x in (self.mean, self.spread)
        )
        level: Field | None = field
        while level:
            for bank in level.banks:
                bank.theta = bank.network.rescaled(bank.theta, spread, mean * (not level.coarse))
            level = level.coarse
        return PointsModel(field, self.signal, self.compute)

    def fit(self, trainer: Trainer) -> None:
        settings, rows, held = self.settings, self._rows(self.trained), self._rows(self.held)
        cells, extents = _CELLS[len(self.extents)], self.extents.tolist()
        self.levels = Multilevel(rows, held, cells, extents, settings, self.compute)
        display = LossDisplay("held_out_mse", "held-out MSE / variance")
        trainer.run(Driver(self.levels), Limits(settings.steps, settings.time), "fit", display)
        assert self.levels.field is not None
        self.held_estimate = self._in_units(self.levels.field).at(self.points[self.held])
        self.model = self._in_units(self.levels.fitted_to(self._rows(slice(None))))

    def stored(self) -> StoredModel:
        return self.model.stored()

    def _scores(self, estimate: np.ndarray, part: np.ndarray | slice) -> dict[str, Any]:
        """The PSNR is over each column's range. Several columns each get their own RMS error."""
        errors = np.square(estimate - self.values[part]).mean(0)
        rms = dict(zip(self.data.outputs, np.sqrt(errors).tolist(), strict=True))
        psnr = decibels(1, float((errors / np.ptp(self.values, axis=0) ** 2).mean()))
        if len(rms) > 1:
            return {"psnr": psnr, "rms_by_column": rms}
        return {"psnr": psnr, "mse": float(errors[0]), "rms": math.sqrt(errors[0])}

    def _baselines(self) -> dict[str, Any]:
        rows = (x[part] for part in (self.trained, self.held) for x in (self.points, self.values))
        estimates = {"rbf": thin_plate(*rows), "mean": self.values[self.trained].mean(0)}
        found = {name: y for name, y in estimates.items() if y is not None}
        return {name: {"held_out": self._scores(y, self.held)} for name, y in found.items()}

    def result(self) -> Result:
        estimate, baselines = self.model.at(self.points), self._baselines()
        held_out = self._scores(self.held_estimate, self.held)
        behind = {
            name: 10 ** ((other["held_out"]["psnr"] - held_out["psnr"]) / 20)
            for name, other in baselines.items()
        }
        warnings, failure = list(self.data.notes), None
        if not behind["mean"] < _LEAST_GAIN:
            failure = "At held-out rows, the fit is no better than the mean. Check --inputs."
        elif behind.get("rbf", 0) > _FAR_BEHIND and held_out["psnr"] < _AS_GOOD_AS_EXACT:
            warnings.append(f"The held-out error is {behind['rbf']:.2g} times that of SciPy's RBF.")
        levels = [
            {"width": c.width, **c.smoothness._asdict(), "penalties": c.penalties}
            for c in self.levels.choices
        ]
        about = {"inputs": self.data.inputs, "values": self.data.outputs, "rows": len(estimate)}
        held = self.values[self.held], self.held_estimate
        return Result(
            stored=self.model.stored(),
            model=self.model.summary(self.values.size),
            shape=[len(self.data.points), len(self.data.inputs) + len(self.data.outputs)],
            metrics={"held_out": held_out} | self._scores(estimate, slice(None)),
            baselines=baselines,
            write=self._write,
            draw=partial(draw, self.model, self.points, self.values, *held),
            warnings=warnings,
            failure=failure,
            extra={"points": about | {"held_out": len(self.held_estimate), "levels": levels}},
        )

    def _write(self, folder: Path) -> dict[str, Any]:
        """The file's rows with fitted values, which fills their gaps; and a regular grid."""
        points, (low, high) = self.data.points, np.array(self.signal.ranges).T
        inside = ((points >= low) & (points <= high)).all(1)
        values = np.full(self.data.values.shape, np.nan)
        values[inside] = self.model.at(points[inside])
        names, dates = self.data.inputs + self.data.outputs, self.data.dates
        table = Table(
            np.delete(np.hstack([points, values]), list(dates), 1),
            [name for k, name in enumerate(names) if k not in dates],
            text={Column(k + 1, names[k]): cells for k, cells in dates.items()},
        )
        write_table(folder / "reconstruction.csv", table)
        self.model.render_to(folder / "reconstruction.npz")
        return {"file": "reconstruction.csv"}
