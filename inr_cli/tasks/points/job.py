"""Fit a function to scattered rows, one value column after another."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.fields.budget import smallest
from inr_cli.fitting.scattered.level import joined
from inr_cli.fitting.settings import over_budget
from inr_cli.formats.arrays import write_npz
from inr_cli.formats.delimited import Column, Table
from inr_cli.formats.models import StoredModel
from inr_cli.formats.tables import write_table
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, Trainer
from inr_cli.metrics import decibels
from inr_cli.tasks.base import Result
from inr_cli.tasks.points.column import ColumnFit
from inr_cli.tasks.points.figure import draw
from inr_cli.tasks.points.model import BEYOND, PointsModel, PointsSignal
from inr_cli.tasks.points.reading import read_scattered
from inr_cli.tasks.points.task import PointsSettings

_AS_GOOD_AS_EXACT = 100  # dB
_FAR_BEHIND = 1.5  # times the spline's error
_LEAST_SECONDS = 1e-3  # for a column; a limit of 0 would be none


class PointsJob:
    def __init__(self, path: Path, settings: PointsSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute.for_float64()
        self.data = data = read_scattered(path, settings)
        self._check_model()
        points = data.unwrapped[data.measured.any(1)]
        margin = BEYOND * np.ptp(points, axis=0)
        low, high = (points.min(0) - margin).tolist(), (points.max(0) + margin).tolist()
        self.signal = PointsSignal(
            variables=data.inputs,
            ranges=list(zip(low, high, strict=True)),
            values=data.outputs,
            longitude=data.longitude,
        )
        budget = settings.params and settings.params // len(data.outputs)
        each = settings.model_copy(update={"params": budget})
        self.columns = {
            name: ColumnFit(*data.readings(k), self.signal, each, self.compute)
            for k, name in enumerate(data.outputs)
        }

    def _check_model(self) -> None:
        model, budget = self.settings.model, self.settings.params
        network = smallest(model, len(self.data.inputs), 1)
        if network.encoding or model.depth != 1 or network.blocks[-1].shape[0] != network.width + 1:
            raise InputError(
                f"Scattered points need one layer of real neurons on the coordinates, and this "
                f"{model.name} is not that. Use siren or lrnn, with model.depth=1."
            )
        if budget and (needed := network.size * len(self.data.outputs)) > budget:
            raise over_budget(needed, budget, model)

    def fit(self, trainer: Trainer) -> None:
        """The columns share --time, and each passes on what it does not need."""
        left, count = self.settings.time, len(self.columns)
        for k, (name, column) in enumerate(self.columns.items()):
            limits = Limits(self.settings.steps, left and left / (count - k))
            outcome = column.run(trainer, limits, "fit" if count == 1 else f"fit {name}")
            left = left and max(left - outcome.seconds, _LEAST_SECONDS)
        field = joined([column.fields() for column in self.columns.values()])
        self.model = PointsModel(field, self.signal, self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    def _scores(self, errors: list[float]) -> dict[str, Any]:
        """From each column's mean squared error. The PSNR is over each column's range."""
        ranges = [np.ptp(column.values) for column in self.columns.values()]
        psnr = decibels(1, float(np.mean(errors / np.square(ranges))))
        if len(errors) > 1:
            return {"psnr": psnr, "rms_by_column": self._by_column(np.sqrt(errors).tolist())}
        return {"psnr": psnr, "mse": errors[0], "rms": math.sqrt(errors[0])}

    def _by_column(self, items: list[Any]) -> dict[str, Any]:
        return dict(zip(self.columns, items, strict=True))

    def _metrics(self, fitted: np.ndarray) -> dict[str, Any]:
        columns = self.columns.values()
        held_out = self._scores([column.mse(column.misses) for column in columns])
        at_rows = self._scores(np.nanmean((fitted - self.data.values) ** 2, 0).tolist())
        errors = [column.estimated_error for column in columns]
        if len(errors) > 1:
            estimate = {"estimated_error_by_column": self._by_column(errors)}
            return {"held_out": held_out} | estimate | at_rows
        return {"held_out": held_out, "estimated_error": errors[0]} | at_rows

    def _baselines(self) -> dict[str, Any]:
        errors: dict[str, list[float]] = {}
        for column in self.columns.values():
            for name, misses in column.baselines().items():
                errors.setdefault(name, []).append(column.mse(misses))
        whole = {name: each for name, each in errors.items() if len(each) == len(self.columns)}
        return {name: {"held_out": self._scores(each)} for name, each in whole.items()}

    def _verdict(self, psnr: float, baselines: dict[str, Any]) -> tuple[list[str], str | None]:
        """The warnings and the failure, given the held-out PSNR."""
        warnings, columns = list(self.data.notes), self.columns
        if drafts := [name for name, column in columns.items() if column.drafted]:
            warnings.append(
                f"The fit of {', '.join(drafts)} was stopped before its first level, so a small "
                "network on at most 5,000 places stands in."
            )
        if taken := [f"{name}_std" for name in columns if f"{name}_std" in self._names]:
            warnings.append(f"{', '.join(taken)} in reconstruction.npz is the table's own column.")
        futile = [name for name, column in columns.items() if not column.beats_the_mean()]
        if len(futile) == len(columns):
            return warnings, "At held-out rows, the fit is no better than the mean. Check --inputs."
        if futile:
            warnings.append(f"The fit of {', '.join(futile)} is no better than the mean.")
        behind = {k: 10 ** ((x["held_out"]["psnr"] - psnr) / 20) for k, x in baselines.items()}
        if behind["mean"] > 1:
            warnings.append("Across the gaps between the rows, the fit is no better than the mean.")
        elif behind.get("rbf", 0) > _FAR_BEHIND and psnr < _AS_GOOD_AS_EXACT:
            warnings.append(f"The held-out error is {behind['rbf']:.2g} times that of SciPy's RBF.")
        return warnings, None

    @property
    def _names(self) -> list[str]:
        return self.data.inputs + self.data.outputs

    def _about(self) -> dict[str, Any]:
        summaries = [column.summary() for column in self.columns.values()]
        return {
            "inputs": self.data.inputs,
            "values": self.data.outputs,
            "rows": int(self.data.measured.any(1).sum()),
            "held_out": max(summary["held_out"] for summary in summaries),
            "columns": self._by_column(summaries),
            "levels": [
                {"column": name} | level
                for name, column in self.columns.items()
                for level in column.levels()
            ],
        }

    def result(self) -> Result:
        points, (low, high) = self.data.unwrapped, np.array(self.signal.ranges).T
        inside = ((points >= low) & (points <= high)).all(1)
        fitted = np.full(self.data.values.shape, np.nan)
        fitted[inside] = self.model.at(points[inside])
        metrics, baselines = self._metrics(fitted), self._baselines()
        warnings, failure = self._verdict(metrics["held_out"]["psnr"], baselines)
        return Result(
            stored=self.model.stored(),
            model=self.model.summary(int(self.data.measured.sum())),
            shape=[len(points), len(self._names)],
            metrics=metrics,
            baselines=baselines,
            write=partial(self._write, fitted),
            draw=partial(draw, self.model, list(self.columns.values())),
            warnings=warnings,
            failure=failure,
            extra={"points": self._about()},
        )

    def _write(self, fitted: np.ndarray, folder: Path) -> dict[str, Any]:
        """The file's rows with fitted values, which fills their gaps; and a regular grid."""
        names, dates = self._names, self.data.dates
        table = Table(
            np.delete(np.hstack([self.data.points, fitted]), list(dates), 1),
            [name for k, name in enumerate(names) if k not in dates],
            text={Column(k + 1, names[k]): cells for k, cells in dates.items()},
        )
        write_table(folder / "reconstruction.csv", table)
        grid = self.signal.grid()
        arrays = zip(names, [*grid, *np.moveaxis(self.model.on_grid(grid), -1, 0)], strict=True)
        deviations = {f"{name}_std": column.std for name, column in self.columns.items()}
        write_npz(folder / "reconstruction.npz", deviations | dict(arrays))
        return {"file": "reconstruction.csv"}
