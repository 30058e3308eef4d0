"""`inrfit vn fit`."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.apps.split import split
from inr_cli.apps.vn import assess, figure, units
from inr_cli.apps.vn.baselines import LinearBaseline
from inr_cli.apps.vn.dense import MOST_ROWS
from inr_cli.apps.vn.fitted import FittedNetwork, VnDescription
from inr_cli.apps.vn.model import Array
from inr_cli.apps.vn.search import Search
from inr_cli.apps.vn.settings import VnSettings
from inr_cli.errors import InputError
from inr_cli.formats.models import StoredModel
from inr_cli.formats.tables import Table, read_table, write_table
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, LossDisplay, Trainer
from inr_cli.tasks.base import Result

DEFAULT_STEPS = 300  # without --steps or --time
SEARCH_SHARE = 0.5  # of --time, at most
FEWEST_ROWS = 10
TARGET_NAMES = ("targets", "y", "y_train", "labels")


class VnJob:
    fitted: FittedNetwork

    def __init__(self, path: Path, settings: VnSettings, compute: Compute) -> None:
        compute.kernels = REFERENCE  # plain torch throughout
        self.settings = settings
        self.device = compute.device
        self.data = read_table(path, settings.table)
        self.targets = _read_targets(settings, path, len(self.data.values))
        self.notes = self.data.notes + self.targets.notes
        rows = _usable_rows(path, self.data, self.targets, self.notes)
        self.train, self.held_out = (rows[part] for part in split(len(rows), settings.seed))
        self.standardize = self._should_standardize()

    def fit(self, trainer: Trainer) -> None:
        settings, targets = self.settings, self.targets.values.shape[1]
        self.linear = LinearBaseline(self.train, self.standardize)
        self.filled = self._without_gaps(self.train)
        search = Search(self.train, self.filled, targets, self.standardize, settings, self.device)
        limits = Limits(seconds=settings.time and SEARCH_SHARE * settings.time)
        searched = trainer.run(search, limits, "search", LossDisplay("error", "held-out error"))

        description = VnDescription(
            inputs=self.data.values.shape[1],
            targets=targets,
            network=search.choice.network(settings),
            columns=tuple(self.data.columns) if self.data.columns else None,
            target_columns=tuple(self.targets.columns) if self.targets.columns else None,
            skipped=tuple((column.position, column.name) for column in self.data.text),
            row_shape=self.data.row_shape,
            filling=search.filling(),
        )
        model = description.build().to(self.device)
        self.fitted = FittedNetwork(description, model)
        learner = model.learner(self.train, search.choice.training(settings), settings.seed)
        limits = Limits(settings.steps or DEFAULT_STEPS)
        if settings.time:
            left = max(settings.time - searched.seconds, (1 - SEARCH_SHARE) * settings.time)
            limits = Limits(settings.steps, left)
        trainer.run(learner, limits, display=LossDisplay("energy", "energy"))
        # A small table needs every row for its covariance. Scoring leaves the held-out ones out.
        model.measure_covariance(np.vstack([self.filled, self._without_gaps(self.held_out)]))

    def stored(self) -> StoredModel:
        return self.fitted.stored()

    def result(self) -> Result:
        fitted, model = self.fitted, self.fitted.model
        scored = FittedNetwork(fitted.description, copy.copy(model))  # it shares the atoms
        scored.model.measure_covariance(self.filled)
        found = assess.assess(
            scored, self.linear, self.train, self.held_out, self.settings.training, self.standardize
        )
        shape = list(self.data.values.shape)
        parameters = model.network.count_parameters() + model.units.size + model.components.numel()
        return Result(
            self.stored(),
            {
                "name": "vn",
                "parameters": parameters,
                "networks": 1,
                "parameters_per_value": parameters / np.prod(shape),
                "atoms": model.settings.atoms_by_layer(),
                "k": model.settings.k,
                "background": bool(fitted.background().any()),
                "standardized": self.standardize,
                "inputs": model.inputs,
                "targets": model.targets,
            },
            shape,
            found.metrics,
            self._write,
            lambda page, stages: figure.draw(
                page, stages[-1:], fitted, found.metrics["atom_usage"], found.settling
            ),
            {"linear": found.linear},
            self.notes + found.warnings,
            extra={"split": {"train": len(self.train), "held_out": len(self.held_out)}},
        )

    def _should_standardize(self) -> bool:
        """Pictures, and columns under a header of numbers, are taken to share a unit."""
        data, given = self.data, self.settings.training.standardize
        if given or data.row_shape:
            return bool(given)
        axis = units.header_axis(data.columns)
        measured = axis is not None and not (data.columns or [""])[0][:1].isalpha()  # not x1, x2
        inputs = self.train[:, : data.values.shape[1]]
        may_choose = given is None and self.settings.training.background is not False
        if may_choose and not measured and units.have_unlike_units(inputs):
            self.notes.append(
                "The columns seem to be in unlike units, so each was centred and scaled. "
                "To keep their sizes, add --set training.standardize=false."
            )
            return True
        self.notes += _unequal_columns(data.values)
        return False

    def _without_gaps(self, rows: Array) -> Array:
        """As many rows as a covariance takes, with their gaps filled in by ridge regression."""
        rows = rows[:MOST_ROWS]
        gaps = np.isnan(rows)
        return np.where(gaps, self.linear.fill(rows), rows) if gaps.any() else rows

    def _write(self, folder: Path) -> dict[str, Any]:
        names = self.data.columns
        if names and self.targets.values.size:
            count = self.targets.values.shape[1]
            names = names + (self.targets.columns or [f"target {n + 1}" for n in range(count)])
        tables = {"atoms": self.fitted.atoms(), "background": self.fitted.background()[None]}
        for name, values in tables.items():
            for suffix in (".npy", ".csv"):
                write_table(folder / f"{name}{suffix}", Table(values, names))
        return {"file": "atoms.npy"}


def _read_targets(settings: VnSettings, data: Path, count: int) -> Table:
    if not settings.targets:
        return Table(np.empty((count, 0)))
    options = settings.table.model_copy(update={"skip_columns": (), "header": False})
    targets = read_table(settings.targets, options, names=TARGET_NAMES)
    if len(targets.values) != count:
        raise InputError(
            f"{settings.targets} has {len(targets.values):,} rows and {data} has {count:,}. "
            "Give one row of targets for each; write NaN for a missing one."
        )
    return targets


def _usable_rows(path: Path, data: Table, targets: Table, notes: list[str]) -> Array:
    rows = np.hstack([data.values, targets.values])
    empty = np.isnan(data.values).all(axis=1)
    if empty.any():
        notes.append(f"Skipped {empty.sum():,} row(s) with no number.")
    if (~empty).sum() < FEWEST_ROWS or data.values.shape[1] < 2:
        raise InputError(
            f"{path} has {(~empty).sum()} row(s) of {data.values.shape[1]} column(s), and a fit "
            f"needs at least {FEWEST_ROWS} of 2. Give a row for each sample."
        )
    huge = np.argwhere(np.abs(rows) > 1e100)
    if len(huge):
        row, column = huge[0]
        raise InputError(
            f"{rows[row, column]:g} in column {column + 1} is too large to fit. "
            "If it marks a gap, write NaN instead."
        )
    if not np.nan_to_num(data.values).any():
        raise InputError(f"{path} holds only zeros. There is nothing to learn.")
    if len(unknown := np.flatnonzero(np.isnan(rows).all(axis=0)) + 1):
        notes.append(f"Nothing can be learnt of the empty column(s) {unknown[:20].tolist()}.")
    return rows[~empty]


def _unequal_columns(values: Array) -> list[str]:
    """A column of times or identifiers, or one in other units, would take over the atoms."""
    power = np.square(np.nan_to_num(values)).sum(axis=0)
    if len(power) < 4 or power.max() < 0.8 * power.sum():
        return []
    column = power.argmax() + 1
    return [f"Column {column} outweighs all the others. Add --standardize, or --skip-column."]
