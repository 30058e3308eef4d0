"""A Vector Network on a table: rows in the user's units, with NaN for whatever is unknown."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inr_cli.tasks.vn.hebb import HebbLearner
from inr_cli.tasks.vn.inference import Coder, Sparsity
from inr_cli.tasks.vn.network import VectorNetwork
from inr_cli.tasks.vn.settings import NetworkSettings, TrainingSettings

Array = NDArray[np.floating]

SWEEPS, TOLERANCE = 200, 1e-4
CHUNK_ROWS = 256
TARGET_LENGTH = 0.3  # of the inputs' length, so that the inputs decide an atom's norm

# What `choose_sparsity` tries, on at most PROBE_ROWS rows.
PROBE_ROWS = 128
K_FACTORS = (1, 2, 3, 4, 8)
PENALTIES = (0.05, 0.01, 0.003, 0.001)
RIDGES = (1e-2, 1e-4)
NEARLY_BEST = 1.03


@dataclass(frozen=True)
class Completion:
    rows: Array  # (N, width): the model's estimate of every entry
    codes: Array  # (N, atoms) of the first layer: rows = codes @ parts + offset


class TableModel(nn.Module):
    """The last `targets` of the `width` columns are to be predicted from the others."""

    def __init__(self, width: int, targets: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.width, self.targets, self.settings = width, targets, settings
        self.inputs = width - targets
        self.network = VectorNetwork(
            width, settings.atoms_by_layer(), settings.feedback, settings.interface
        )
        # Each column's offset, and a scale that brings a typical row to length 1. In NumPy,
        # because they need float64 and not every device has it.
        self.units: Array = np.stack([np.zeros(width), np.ones(width)])

    def learner(self, rows: Array, training: TrainingSettings, seed: int) -> HebbLearner:
        """Take the units from the training rows, and start the atoms."""
        self.units = _units(rows, self.inputs, training.standardize)
        values, known = self._normalized(rows)
        given = (torch.arange(self.width) < self.inputs)[None].to(values) if self.targets else None
        gaps = known.expand_as(values) if np.isnan(rows).any() else None
        return HebbLearner(self.network, values, gaps, given, self.settings.k, training, seed)

    def parts(self) -> Array:
        """The first layer's atoms in the table's units, (atoms, width)."""
        return self.network[0].atoms.cpu().numpy() * self.units[1]

    def coder(self, rows: Array) -> Coder:
        return Coder(self.network, *self._normalized(rows))

    def complete(self, rows: Array, sparsity: Sparsity) -> Completion:
        chunks = []
        for first in range(0, len(rows), CHUNK_ROWS):
            coder = self.coder(rows[first : first + CHUNK_ROWS])
            settled = coder.settle(sparsity.penalty, SWEEPS, TOLERANCE)
            chunks.append(coder.keep_largest(settled, sparsity.k, sparsity.ridge)[0].cpu().numpy())
        codes = np.concatenate(chunks)
        return Completion(codes @ self.parts() + self.units[0], codes)

    def choose_sparsity(self, rows: Array, k: int | None = None) -> Sparsity:
        """Hide some known entries, and take the sparsest setting that predicts them nearly best.

        A sum of n parts needs about n times the atoms of training, and noise needs fewer.
        """
        rng = np.random.default_rng(0)
        probe = rows[rng.permutation(len(rows))[:PROBE_ROWS]]
        hidden = self._entries_to_hide(probe, rng)
        trials = list(self._trials(probe, hidden, k))
        errors = torch.stack([error for _, error in trials]).tolist()
        good = [
            s for (s, _), e in zip(trials, errors, strict=True) if e <= NEARLY_BEST * min(errors)
        ]
        return min(good or [trials[0][0]], key=lambda sparsity: sparsity.k)

    def _entries_to_hide(self, rows: Array, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Rehearse the job: the last known columns for a forecast, else a tenth of the entries."""
        known = ~np.isnan(rows[:, : self.inputs])
        end = np.flatnonzero(known.any(axis=0)).max(initial=-1) + 1
        columns = np.arange(self.width)
        if end < self.inputs:
            chosen = columns >= end - min(self.inputs - end, math.ceil(end / 5))
            return chosen & ~np.isnan(rows)
        return (rng.random(rows.shape) < 0.1) & (columns < self.inputs) & ~np.isnan(rows)

    def _trials(
        self, rows: Array, hidden: NDArray[np.bool_], k: int | None
    ) -> Iterator[tuple[Sparsity, Tensor]]:
        """Each candidate setting, and its squared error on the hidden entries."""
        truth, _ = self._normalized(rows)
        scored = torch.from_numpy(hidden).to(truth)
        coder = self.coder(np.where(hidden, np.nan, rows))
        most = min(self.settings.atoms, self.inputs)
        budgets = [k] if k else sorted({min(f * self.settings.k, most) for f in K_FACTORS})
        for penalty in PENALTIES:
            settled = coder.settle(penalty, SWEEPS, TOLERANCE)
            for budget, ridge in product(budgets, RIDGES):
                estimate = coder.keep_largest(settled, budget, ridge)[0] @ self.network[0].atoms
                yield Sparsity(budget, penalty, ridge), ((estimate - truth) * scored).square().sum()

    def _normalized(self, rows: Array) -> tuple[Tensor, Tensor]:
        """The rows with 0 in their gaps; and the mask, as one row if all rows share it."""
        known = ~np.isnan(rows)
        values = np.where(known, (rows - self.units[0]) / self.units[1], 0)
        mask = known[:1] if (known == known[:1]).all() else known
        atoms = self.network[0].atoms
        return torch.from_numpy(values).to(atoms.dtype).to(atoms.device), torch.from_numpy(mask).to(
            atoms
        )


def _units(rows: Array, inputs: int, standardize: bool) -> Array:
    """Each column's offset and scale, (2, width).

    By default nothing is subtracted and the inputs share a scale, so a sum of parts stays one.
    """
    values = np.ma.masked_invalid(rows.astype(np.float64))
    offset = values.mean(0).filled(0) if standardize else np.zeros(rows.shape[1])
    power = np.square(values - offset).mean(0).filled(0)
    if not standardize:
        power[:inputs] = power[:inputs].mean()
    power[:inputs] *= inputs
    power[inputs:] *= (len(power) - inputs) / TARGET_LENGTH**2
    return np.stack([offset, np.sqrt(np.where(power > 0, power, 1))])
