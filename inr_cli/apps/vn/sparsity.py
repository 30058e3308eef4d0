"""Choosing how sparsely to code new rows, by hiding entries that are known and predicting them.

A sum of n parts needs about n times the atoms of training, and noisy rows need fewer.
"""

import math
from itertools import product

import numpy as np
import torch

from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import SWEEPS, TOLERANCE, Array, TableModel
from inr_cli.settings import NonNegative, Settings

PROBE_ROWS = 128
K_FACTORS = (1, 2, 3, 4, 8)  # of the training k
PENALTIES = (0.05, 0.01, 0.003, 0.001)
RIDGES = (1e-2, 1e-4)
NEARLY_BEST = 1.03
AS_IN_TRAINING = 1.25


class Calibration(Settings):
    """The setting that best predicts the targets of training rows.

    More atoms always describe the inputs better, but may predict the targets worse.
    """

    sparsity: Sparsity
    error: NonNegative  # how well it reconstructs the inputs of those rows


def calibrate(model: TableModel, train: Array) -> Calibration | None:
    if not model.targets:
        return None
    probe = train[: 4 * PROBE_ROWS]
    errors = _errors(model, *_apart(probe, np.arange(model.width) >= model.inputs), None)
    best = _sparsest(errors, NEARLY_BEST * min(errors.values()))
    return Calibration(sparsity=best, error=_reconstruct(model, train, best.k)[best])


def choose_sparsity(
    model: TableModel, rows: Array, calibration: Calibration | None = None, k: int | None = None
) -> Sparsity:
    """The sparsest setting that predicts hidden entries nearly best.

    With a calibration, a sparser one wins if it describes the rows as well as training rows were.
    """
    errors = _rehearse(model, rows, k)
    chosen = _sparsest(errors, NEARLY_BEST * min(errors.values()))
    if calibration is None:
        return chosen
    errors, enough = _reconstruct(model, rows, k), AS_IN_TRAINING * calibration.error
    if errors.get(calibration.sparsity, math.inf) <= enough:
        return calibration.sparsity
    return _sparsest(errors | {chosen: 0}, enough)


def _sparsest(errors: dict[Sparsity, float], enough: float) -> Sparsity:
    return min((each for each in errors if errors[each] <= enough), key=lambda each: each.k)


def _probe(model: TableModel, rows: Array) -> Array:
    """Some of the rows, without their targets."""
    some = rows[np.random.default_rng(0).permutation(len(rows))[:PROBE_ROWS]]
    return np.where(np.arange(model.width) < model.inputs, some, np.nan)


def _reconstruct(model: TableModel, rows: Array, k: int | None) -> dict[Sparsity, float]:
    probe = _probe(model, rows)
    return _errors(model, probe, probe, k)


def _rehearse(model: TableModel, rows: Array, k: int | None) -> dict[Sparsity, float]:
    """Hide the last known columns, if the job is a forecast; or else a tenth of the inputs."""
    probe = _probe(model, rows)
    end = np.flatnonzero(~np.isnan(probe).all(axis=0)).max(initial=-1) + 1
    if end < model.inputs:
        hidden = np.arange(model.width) >= end - min(model.inputs - end, math.ceil(end / 5))
    else:
        hidden = np.random.default_rng(1).random(probe.shape) < 0.1
    return _errors(model, *_apart(probe, hidden), k)


def _apart(rows: Array, hidden: np.ndarray) -> tuple[Array, Array]:
    return np.where(hidden, np.nan, rows), np.where(hidden, rows, np.nan)


def _errors(model: TableModel, given: Array, wanted: Array, k: int | None) -> dict[Sparsity, float]:
    """Each candidate's squared error on the `wanted` entries, over their sum of squares."""
    truth, scored = model.normalized(wanted)
    coder, atoms = model.coder(given), model.network[0].atoms
    most = min(len(atoms), model.inputs)
    budgets = [k] if k else sorted({min(factor * model.settings.k, most) for factor in K_FACTORS})
    errors = {}
    for penalty in PENALTIES:
        settled = coder.settle(penalty, SWEEPS, TOLERANCE)
        for budget, ridge in product(budgets, RIDGES):
            estimate = coder.keep_largest(settled, budget, ridge)[0] @ atoms
            errors[Sparsity(budget, penalty, ridge)] = ((estimate - truth) * scored).square().sum()
    relative = torch.stack(list(errors.values())) / truth.square().sum().clamp_min(1e-30)
    return dict(zip(errors, relative.nan_to_num().tolist(), strict=True))
