"""A fitted Vector Network against held-out rows and ridge regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from inr_cli.apps.vn import hebb
from inr_cli.apps.vn.baselines import LinearBaseline
from inr_cli.apps.vn.fitted import FittedNetwork
from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import Array, TableModel
from inr_cli.apps.vn.search import hide
from inr_cli.apps.vn.settings import VnTrainingSettings
from inr_cli.apps.vn.sparsity import choose_filling

SCORED_ROWS = 500  # of those held out
GAP_SHARE = 0.25  # of the entries, hidden to score gap filling
USAGE_ROWS, SETTLING_ROWS, SETTLING_SWEEPS = 2000, 128, 60
CLEAR_LOSS = 1.1  # a smaller ratio to the baseline's error is within the noise of a few rows


@dataclass
class VnAssessment:
    metrics: dict[str, Any]
    linear: dict[str, Any]  # the baseline's figures, under the same keys
    settling: Array  # the energy of held-out rows after each sweep
    warnings: list[str]


def assess(
    fitted: FittedNetwork,
    linear: LinearBaseline,
    train: Array,
    held_out: Array,
    training: VnTrainingSettings,
    standardized: bool,
) -> VnAssessment:
    model, truth = fitted.model, held_out[:SCORED_ROWS]
    trained = Sparsity(model.settings.k, training.penalty, hebb.RIDGE)
    own: dict[str, Any] = {}
    baseline: dict[str, Any] = {}
    if not model.targets:
        own["mse"] = _mse(truth, model.complete(truth, trained).rows)
        projected = linear.project(truth, trained.k, centred=bool(fitted.background().any()))
        baseline["mse"] = _mse(truth, projected)

    key = "mse" if model.targets else "gap_mse"
    given, wanted = hide(truth, model.targets, GAP_SHARE)
    found = fitted.infer(given[:, : model.inputs])
    estimates = (np.hstack([found.rows, found.targets]), linear.fill(given))
    deviations = model.units[1] / np.sqrt(model.inputs)  # of the inputs, if standardised
    for scores, estimate in zip((own, baseline), estimates, strict=True):
        scores[key] = _mse(wanted, estimate)
        if standardized and not model.targets:
            scores["scaled_gap_mse"] = _mse(wanted / deviations, estimate / deviations)
    own[f"sparse_{key}"] = own[key]
    if found.sparsity.atom_weight is not None:
        alone = choose_filling(model, given, found.sparsity, dense=False)
        own[f"sparse_{key}"] = _mse(wanted, model.complete(given, alone).rows)

    active = model.complete(_without_targets(model, train[:USAGE_ROWS]), trained).codes != 0
    own |= {
        "active_atoms": float(active.sum(1).mean()),
        "atoms_used": int(active.any(0).sum()),
        "coherence": _coherence(model, active.any(0)),
        "atom_usage": active.mean(0),
    }
    key = "scaled_gap_mse" if "scaled_gap_mse" in own else key
    warnings = []
    if own[key] > CLEAR_LOSS * baseline[key]:
        warnings.append(f"The linear baseline has the lower {key}.")
    elif found.sparsity.atom_weight == 0:
        warnings.append("Ridge regression alone fills this table best, so the model uses that.")
    settling = _settling(model, _without_targets(model, truth[:SETTLING_ROWS]), training)
    return VnAssessment(own, baseline, settling, warnings)


def _without_targets(model: TableModel, rows: Array) -> Array:
    return np.where(np.arange(model.width) < model.inputs, rows, np.nan)


def _mse(truth: Array, estimate: Array) -> float:
    """Over the entries whose truth is known."""
    errors = np.square(truth - estimate)[~np.isnan(truth)]
    return float(errors.mean()) if errors.size else np.nan


def _coherence(model: TableModel, used: np.ndarray) -> float:
    """The largest cosine between two atoms in use. Near 1, a row's code is not unique."""
    atoms = model.network[0].atoms.cpu().numpy()[used]
    return float(np.triu(np.abs(atoms @ atoms.T), 1).max(initial=0))


def _settling(model: TableModel, rows: Array, training: VnTrainingSettings) -> Array:
    coder = model.coder(rows)
    sweeps = coder.sweeps(training.penalty, momentum=training.method == "fista")
    energies = [coder.energy(next(sweeps), training.penalty).mean() for _ in range(SETTLING_SWEEPS)]
    return np.array([energy.item() for energy in energies])
