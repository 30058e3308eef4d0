"""A Vector Network on a table: rows in the user's units, with NaN for whatever is unknown."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inr_cli.apps.vn.hebb import HebbLearner
from inr_cli.apps.vn.inference import Coder, Sparsity
from inr_cli.apps.vn.network import VectorNetwork
from inr_cli.apps.vn.settings import NetworkSettings, TrainingSettings
from inr_cli.errors import InputError

Array = NDArray[np.floating]

SWEEPS, TOLERANCE = 200, 1e-4
CHUNK_ROWS = 256
LARGEST_VALUE = 1e12  # in the network's units; squares must stay within float32
TARGET_LENGTH = 0.3  # of the inputs' length, so that the inputs decide an atom's norm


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
        """Take the units from the training rows, and initialise the atoms."""
        self.units = _units(rows, self.inputs, training.standardize)
        values, known = self.normalized(rows)
        given = (torch.arange(self.width) < self.inputs)[None].to(values) if self.targets else None
        gaps = known.expand_as(values) if np.isnan(rows).any() else None
        return HebbLearner(self.network, values, gaps, given, self.settings.k, training, seed)

    def parts(self) -> Array:
        """The first layer's atoms in the table's units, (atoms, width)."""
        return self.network[0].atoms.cpu().numpy() * self.units[1]

    def coder(self, rows: Array) -> Coder:
        return Coder(self.network, *self.normalized(rows))

    def complete(self, rows: Array, sparsity: Sparsity) -> Completion:
        chunks = []
        for first in range(0, len(rows), CHUNK_ROWS):
            coder = self.coder(rows[first : first + CHUNK_ROWS])
            settled = coder.settle(sparsity.penalty, SWEEPS, TOLERANCE)
            chunks.append(coder.keep_largest(settled, sparsity.k, sparsity.ridge)[0].cpu().numpy())
        codes = np.concatenate(chunks)
        return Completion(codes @ self.parts() + self.units[0], codes)

    def normalized(self, rows: Array) -> tuple[Tensor, Tensor]:
        """The rows with 0 in their gaps; and the mask, as one row if all rows share it."""
        known = ~np.isnan(rows)
        values = np.where(known, (rows - self.units[0]) / self.units[1], 0)
        huge = np.argwhere(np.abs(values) > LARGEST_VALUE)
        if len(huge):
            row, column = huge[0]
            raise InputError(
                f"{rows[row, column]:g} in column {column + 1} is far beyond what the model was "
                "fitted to. If it marks a gap, write NaN instead."
            )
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
