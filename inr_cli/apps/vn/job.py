"""`inrfit vn fit`."""

from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.apps.split import split
from inr_cli.apps.vn import figure, hebb
from inr_cli.apps.vn.baselines import LinearBaseline
from inr_cli.apps.vn.fitted import Description, FittedNetwork
from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import Array
from inr_cli.apps.vn.settings import VnSettings
from inr_cli.errors import InputError
from inr_cli.formats.arrays import write_npy
from inr_cli.formats.models import StoredModel
from inr_cli.formats.tables import Table, read_table
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import Limits, LossDisplay, Trainer
from inr_cli.tasks.base import Result

DEFAULT_STEPS = 300  # without --steps or --time
FEWEST_ROWS = 10
SCORED_ROWS = 500  # of those held out
GAP_SHARE = 0.25  # of the entries, hidden to score gap filling
TARGET_NAMES = ("targets", "y", "y_train", "labels")

Scores = dict[str, Any]


class VnJob:
    def __init__(self, path: Path, settings: VnSettings, compute: Compute) -> None:
        compute.kernels = REFERENCE  # plain torch throughout
        self.settings = settings
        data = read_table(path, settings.table)
        targets = _read_targets(settings, path, len(data.values))
        self.notes, self.shape = data.notes + targets.notes, list(data.values.shape)
        rows = _usable_rows(path, data, targets, self.notes)
        if not settings.training.standardize and data.row_shape is None:
            self.notes += _unequal_columns(data.values)
        self.train, self.held_out = (rows[part] for part in split(len(rows), settings.seed))
        description = Description(
            inputs=data.values.shape[1],
            targets=targets.values.shape[1],
            network=settings.network,
            columns=tuple(data.columns) if data.columns else None,
            target_columns=tuple(targets.columns) if targets.columns else None,
            row_shape=data.row_shape,
        )
        self.model = description.build().to(compute.device)
        self.fitted = FittedNetwork(description, self.model)

    def fit(self, trainer: Trainer) -> None:
        settings = self.settings
        limits = Limits(settings.steps or (None if settings.time else DEFAULT_STEPS), settings.time)
        learner = self.model.learner(self.train, settings.training, settings.seed)
        trainer.run(learner, limits, display=LossDisplay("energy", "energy"))
        self.fitted.calibrate(self.train)

    def stored(self) -> StoredModel:
        return self.fitted.stored()

    def result(self) -> Result:
        model, truth = self.model, self.held_out[:SCORED_ROWS]
        trained = Sparsity(self.settings.network.k, self.settings.training.penalty, hebb.RIDGE)
        active = model.complete(self._without_targets(self.train[:2000]), trained).codes != 0
        own, linear = self._predicting(truth) if model.targets else self._filling(truth, trained)
        own |= {
            "active_atoms": float(active.sum(1).mean()),
            "atoms_used": int(active.any(0).sum()),
            "coherence": self._coherence(active.any(0)),
        }
        key = "mse" if model.targets else "gap_mse"
        lost = [f"The linear baseline has the lower {key}."] if linear[key] < own[key] else []
        settling = self._settling(self._without_targets(truth[:128]))
        parameters = model.network.count_parameters() + model.units.size
        return Result(
            self.fitted.stored(),
            {
                "name": "vn",
                "parameters": parameters,
                "networks": 1,
                "parameters_per_value": parameters / np.prod(self.shape),
                "atoms": self.settings.network.atoms_by_layer(),
                "k": self.settings.network.k,
                "inputs": model.inputs,
                "targets": model.targets,
            },
            self.shape,
            own | {"atom_usage": active.mean(0)},
            self._write,
            lambda page, stages: figure.draw(page, stages, self.fitted, active.mean(0), settling),
            {"linear": linear},
            self.notes + lost,
            extra={"split": {"train": len(self.train), "held_out": len(self.held_out)}},
        )

    def _without_targets(self, rows: Array) -> Array:
        return np.where(np.arange(self.model.width) < self.model.inputs, rows, np.nan)

    def _hidden_entries(self, given: Array, truth: Array) -> tuple[float, float, LinearBaseline]:
        """The errors of the model and of ridge regression, where `given` hides the truth."""
        linear, hidden = LinearBaseline(self.train), np.isnan(given)
        found = self.fitted.infer(given[:, : self.model.inputs])
        own = np.hstack([found.rows, found.targets])
        return (
            _mse(truth[hidden], own[hidden]),
            _mse(truth[hidden], linear.fill(given)[hidden]),
            linear,
        )

    def _predicting(self, truth: Array) -> tuple[Scores, Scores]:
        given = self._without_targets(truth)
        targets_only = np.where(np.arange(self.model.width) < self.model.inputs, np.nan, truth)
        own, ridge, _ = self._hidden_entries(given, targets_only)
        return {"mse": own}, {"mse": ridge}

    def _filling(self, truth: Array, trained: Sparsity) -> tuple[Scores, Scores]:
        """Reconstruction from k atoms or k principal components; and gap filling."""
        given = np.where(np.random.default_rng(0).random(truth.shape) < GAP_SHARE, np.nan, truth)
        own, ridge, linear = self._hidden_entries(given, truth)
        return (
            {"mse": _mse(truth, self.model.complete(truth, trained).rows), "gap_mse": own},
            {"mse": _mse(truth, linear.project(truth, trained.k)), "gap_mse": ridge},
        )

    def _coherence(self, used: np.ndarray) -> float:
        """The largest cosine between two atoms in use. Near 1, a row's code is not unique."""
        atoms = self.model.network[0].atoms.cpu().numpy()[used]
        return float(np.triu(np.abs(atoms @ atoms.T), 1).max(initial=0))

    def _settling(self, rows: Array) -> Array:
        coder, training = self.model.coder(rows), self.settings.training
        sweeps = coder.sweeps(training.penalty, momentum=training.method == "fista")
        energies = [coder.energy(next(sweeps), training.penalty).mean() for _ in range(60)]
        return np.array([energy.item() for energy in energies])

    def _write(self, folder: Path) -> dict[str, Any]:
        write_npy(folder / "atoms.npy", self.fitted.atoms())
        return {"file": "atoms.npy"}


def _mse(truth: Array, estimate: Array) -> float:
    """Over the entries whose truth is known."""
    errors = np.square(truth - estimate)[~np.isnan(truth)]
    return float(errors.mean()) if errors.size else np.nan


def _read_targets(settings: VnSettings, data: Path, count: int) -> Table:
    if not settings.targets:
        return Table(np.empty((count, 0)))
    options = settings.table.model_copy(update={"skip_columns": (), "header": False})
    targets = read_table(Path(settings.targets), options, names=TARGET_NAMES)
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
