"""Choosing how to code new rows, by hiding entries that are known and predicting them.

A sum of n parts needs about n times the atoms of training, and noisy rows need fewer.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import Array, TableModel
from inr_cli.settings import NonNegative, Settings

PROBE_ROWS = 128
PROBE_SHARE = 0.1  # of the known entries, hidden in a rehearsal
K_FACTORS = (1, 2, 3, 4, 8)  # of the training k
LARGE_KS = (32, 64)  # also tried, for sums of many parts
PENALTIES = (0.05, 0.01, 0.003, 0.001)
RIDGES = (1e-2, 1e-4)
DENSE_PENALTY = 0.001  # low, since it only shortlists the atoms of a dense refit
DENSE_RIDGES = (1e-8, 1e-6, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0)
ATOM_WEIGHTS = (0.0, 0.25, 0.5, 1.0)
# Fewer options, for comparing pilot fits.
COARSE_KS, COARSE_PENALTIES, COARSE_DENSE_RIDGES = (8, 32), (0.05, 0.001), (1e-5, 3e-3, 0.1)
NEARLY_BEST = 1.03
AS_IN_TRAINING = 1.25
# A rehearsal is small and tries many settings, so it overrules the fit's choice only with a mean
# gain of this many standard errors, or if the rows' mean RMS error is this many times lower.
CLEAR_GAIN, CLEAR_FACTOR = 3.0, 2.0

RowErrors = dict[Sparsity, np.ndarray]


class Calibration(Settings):
    """For a model with no covariance: the setting that best predicts its training targets.

    More atoms always describe the inputs better, but may predict the targets worse.
    """

    sparsity: Sparsity
    error: NonNegative  # how well it reconstructs the inputs of those rows


def candidates(atoms: int, k: int, inputs: int, coarse: bool = False) -> list[Sparsity]:
    """The ways to fill gaps for a model with a covariance: sparse ones, then dense refits."""
    sizes = (k, *COARSE_KS) if coarse else (*(factor * k for factor in K_FACTORS), *LARGE_KS)
    budgets = sorted({min(size, atoms, inputs) for size in sizes})
    sparse = _sparse(budgets, COARSE_PENALTIES if coarse else PENALTIES)
    dense = product(COARSE_DENSE_RIDGES if coarse else DENSE_RIDGES, ATOM_WEIGHTS)
    return sparse + [Sparsity(atoms, DENSE_PENALTY, ridge, weight) for ridge, weight in dense]


def _sparse(budgets: Sequence[int], penalties: Sequence[float] = PENALTIES) -> list[Sparsity]:
    return [
        Sparsity(k, penalty, ridge) for penalty, k, ridge in product(penalties, budgets, RIDGES)
    ]


def _open_to(model: TableModel, k: int | None, dense: bool = False) -> list[Sparsity]:
    """The settings to try. A given k is obeyed."""
    atoms, trained_k = model.settings.atoms, model.settings.k
    if k:
        return _sparse([k])
    if not len(model.components):
        return _sparse(sorted({min(f * trained_k, atoms, model.inputs) for f in K_FACTORS}))
    every = candidates(atoms, trained_k, model.inputs)
    return every if dense else [each for each in every if each.atom_weight is None]


def choose_filling(
    model: TableModel, rows: Array, usual: Sparsity, k: int | None = None, dense: bool = True
) -> Sparsity:
    """`usual`, which the fit chose, unless a rehearsal on these rows clearly favours another."""
    # Rows with nothing to fill in keep sparse codes.
    options = _open_to(model, k, dense and bool(np.isnan(rows).any()))
    probe = _probe(model, rows)
    tried = repeated(probe)
    errors = row_errors(model, *apart(tried, _rehearsed(model, tried)), options)
    best = _nearly_best({each: float(by_row.sum()) for each, by_row in errors.items()})
    if usual not in options or _forecast_length(model, probe):
        return best
    if CLEAR_FACTOR * np.sqrt(errors[best]).sum() < np.sqrt(errors[usual]).sum():
        return best
    if model.targets or len(probe) < 10:  # inputs say little about targets, and few rows about all
        return usual
    gains = (errors[usual] - errors[best]).reshape(-1, len(probe)).sum(0)
    return best if gains.mean() > CLEAR_GAIN * gains.std() / math.sqrt(len(gains)) else usual


def calibrate(model: TableModel, train: Array) -> Calibration | None:
    if not model.targets:
        return None
    probe = train[: 4 * PROBE_ROWS]
    best = _nearly_best(_errors(model, *apart(probe, np.arange(model.width) >= model.inputs), None))
    return Calibration(sparsity=best, error=_reconstruct(model, train, best.k)[best])


def choose_sparsity(
    model: TableModel, rows: Array, calibration: Calibration | None = None, k: int | None = None
) -> Sparsity:
    """For a model with no covariance: the sparsest setting that predicts hidden entries well.

    With a calibration, a sparser one wins if it describes the rows as well as training rows were.
    """
    probe = _probe(model, rows)
    chosen = _nearly_best(_errors(model, *apart(probe, _rehearsed(model, probe)), k))
    if calibration is None:
        return chosen
    errors, enough = _reconstruct(model, rows, k), AS_IN_TRAINING * calibration.error
    if errors.get(calibration.sparsity, math.inf) <= enough:
        return calibration.sparsity
    return sparsest(errors | {chosen: 0}, enough)


def sparsest(errors: dict[Sparsity, float], enough: float) -> Sparsity:
    """Among dense refits, which all have the same k, the best."""
    good = [each for each in errors if errors[each] <= enough]
    sparse = [each for each in good if each.atom_weight is None]
    return min(sparse, key=lambda each: each.k) if sparse else min(good, key=errors.__getitem__)


def _nearly_best(errors: dict[Sparsity, float]) -> Sparsity:
    return sparsest(errors, NEARLY_BEST * min(errors.values()))


def repeated(rows: Array) -> Array:
    """A few rows several times over, so that each can be given several patterns of gaps."""
    return np.tile(rows, (max(1, PROBE_ROWS // len(rows)), 1))


def apart(rows: Array, hidden: np.ndarray) -> tuple[Array, Array]:
    """The rows without the hidden entries, and with those alone."""
    return np.where(hidden, np.nan, rows), np.where(hidden, rows, np.nan)


def _probe(model: TableModel, rows: Array) -> Array:
    """Some of the rows, without their targets."""
    some = rows[np.random.default_rng(0).permutation(len(rows))[:PROBE_ROWS]]
    return np.where(np.arange(model.width) < model.inputs, some, np.nan)


def _forecast_length(model: TableModel, rows: Array) -> int:
    """How many of the last inputs no row has."""
    return model.inputs - 1 - int(np.flatnonzero(~np.isnan(rows).all(axis=0)).max(initial=-1))


def _rehearsed(model: TableModel, rows: Array) -> np.ndarray:
    """The entries to hide: the last known columns if the job is a forecast, or else random ones."""
    length = _forecast_length(model, rows)
    if not length:
        return np.random.default_rng(1).random(rows.shape) < PROBE_SHARE
    end = model.inputs - length
    return np.arange(model.width) >= end - min(length, math.ceil(end / 5))


def _reconstruct(model: TableModel, rows: Array, k: int | None) -> dict[Sparsity, float]:
    probe = _probe(model, rows)
    return _errors(model, probe, probe, k)


def _errors(model: TableModel, given: Array, wanted: Array, k: int | None) -> dict[Sparsity, float]:
    """Each candidate's squared error on the `wanted` entries, over their sum of squares."""
    power = max(model.normalized(wanted)[0].square().sum().item(), 1e-30)
    errors = row_errors(model, given, wanted, _open_to(model, k))
    return {each: float(by_row.sum()) / power for each, by_row in errors.items()}


def row_errors(
    model: TableModel, given: Array, wanted: Array, options: Sequence[Sparsity]
) -> RowErrors:
    """Each option's squared error on the `wanted` entries of each row, in the network's units."""
    truth, scored = (tensor.cpu() for tensor in model.normalized(wanted))
    errors = {}
    for option, estimate, _ in model.estimates(given, options):
        by_row = ((estimate - truth) * scored).square().sum(1)
        errors[option] = by_row.double().nan_to_num(1e30, 1e30).numpy()
    return errors
