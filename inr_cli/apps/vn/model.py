"""A Vector Network on a table: rows in the user's units, with NaN for whatever is unknown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inr_cli.apps.vn import units
from inr_cli.apps.vn.dense import MOST_ROWS, DenseRefit, principal_components
from inr_cli.apps.vn.hebb import HebbLearner
from inr_cli.apps.vn.inference import Coder, Sparsity
from inr_cli.apps.vn.network import VectorNetwork
from inr_cli.apps.vn.settings import VnNetworkSettings, VnTrainingSettings
from inr_cli.errors import InputError

Array = NDArray[np.floating]

SWEEPS, TOLERANCE = 200, 1e-4
CHUNK_ROWS = 256
LARGEST_VALUE = 1e12  # in the network's units; squares must stay within float32


@dataclass(frozen=True)
class Completion:
    rows: Array  # (N, width): the model's estimate of every entry
    codes: Array  # (N, atoms) of the first layer


class TableModel(nn.Module):
    """The last `targets` of the `width` columns are to be predicted from the others."""

    def __init__(self, width: int, targets: int, settings: VnNetworkSettings) -> None:
        super().__init__()
        self.width, self.targets, self.settings = width, targets, settings
        self.inputs = width - targets
        self.network = VectorNetwork(
            width, settings.atoms_by_layer(), settings.feedback, settings.interface
        )
        # Each column's offset, and a scale that brings a typical row to length 1. In NumPy,
        # because they need float64 and not every device has it.
        self.units: Array = np.stack([np.zeros(width), np.ones(width)])
        # For the dense refit, which runs on the CPU: (rank, width), in the network's units.
        self.components = torch.zeros(0, width)

    def learner(self, rows: Array, training: VnTrainingSettings, seed: int) -> HebbLearner:
        """Take the units from the training rows, and initialise the atoms."""
        self.units = units.measure(
            rows, self.inputs, bool(training.standardize), bool(training.background)
        )
        values, known = self.normalized(rows)
        given = (torch.arange(self.width) < self.inputs)[None].to(values) if self.targets else None
        gaps = known.expand_as(values) if np.isnan(rows).any() else None
        return HebbLearner(self.network, values, gaps, given, self.settings.k, training, seed)

    def measure_covariance(self, rows: Array) -> None:
        """Take the principal components of rows that have no gaps."""
        offset, scale = self.units
        centred = (rows[: MOST_ROWS - 1] - offset) / scale
        if np.ptp(scale[: self.inputs]) == 0:
            # A sum of rows holds the background twice, so its direction must have some variance.
            direction = offset / scale
            centred = np.vstack([centred, direction / max(1, np.linalg.norm(direction))])
        self.components = principal_components(torch.from_numpy(centred))

    def parts(self) -> Array:
        """The first layer's atoms in the table's units, (atoms, width)."""
        return self.network[0].atoms.cpu().numpy() * self.units[1]

    def coder(self, rows: Array) -> Coder:
        return Coder(self.network, *self.normalized(rows))

    def complete(self, rows: Array, sparsity: Sparsity) -> Completion:
        chunks = [
            next(self.estimates(rows[first : first + CHUNK_ROWS], [sparsity]))
            for first in range(0, len(rows), CHUNK_ROWS)
        ]
        codes = np.concatenate([codes.numpy() for _, _, codes in chunks])
        offset, scale = self.units
        if sparsity.atom_weight is None or not offset.any():
            return Completion(codes @ self.parts() + offset, codes)
        estimate = np.concatenate([estimate.numpy() for _, estimate, _ in chunks])
        return Completion(estimate * scale + offset, codes)

    def estimates(
        self, rows: Array, options: Sequence[Sparsity]
    ) -> Iterator[tuple[Sparsity, Tensor, Tensor]]:
        """Each option with its estimate, in the network's units, and its codes; on the CPU."""
        values, mask = self.normalized(rows)
        coder, atoms = Coder(self.network, values, mask), self.network[0].atoms
        penalties = dict.fromkeys(option.penalty for option in options)
        settled = {penalty: coder.settle(penalty, SWEEPS, TOLERANCE) for penalty in penalties}
        dense = [option for option in options if option.atom_weight is not None]
        for option in options:
            if option.atom_weight is None:
                codes = coder.keep_largest(settled[option.penalty], option.k, option.ridge)[0]
                yield option, (codes @ atoms).cpu(), codes.cpu()
        if not dense:
            return
        # What the atoms cannot express counts as background, if the table has one.
        refit = DenseRefit(atoms, self.components, free=bool(self.units[0].any()))
        results = refit.solve(values, mask, settled[dense[0].penalty][0], dense)
        for option, (estimate, codes) in zip(dense, results, strict=True):
            yield option, estimate, codes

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
        narrowed = torch.from_numpy(values).to(atoms.dtype)  # before it meets the device
        return narrowed.to(atoms.device), torch.from_numpy(mask).to(atoms)
