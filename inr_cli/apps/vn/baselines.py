"""What a Vector Network has to beat: a linear model, and an MLP with as many parameters."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from inr_cli.apps.vn.model import Array
from inr_cli.loop import Limits, run
from inr_cli.solvers.adamw import AdamWLearner, AdamWSetup

LARGEST_RANK = 256
MOST_ROWS = 8000
VALIDATION_ROWS = 200
REHEARSED_MASKS = 16
NOISE_LEVELS = 10.0 ** np.arange(-8, 2.1, 0.5)  # of a column's mean variance


class LinearBaseline:
    """Principal components. For hidden entries it is ridge regression on the known ones."""

    def __init__(self, train: Array, standardize: bool = False) -> None:
        """`train` is in random order. Its gaps count as the column's mean."""
        self._train = np.ma.masked_invalid(train[:MOST_ROWS].astype(np.float64))
        self._standardize = standardize
        self.mean = self._train.mean(0).filled(0)
        deviations = self._train.std(0).filled(0)
        varies = deviations > 1e-12 * np.abs(self.mean)
        self._scale = np.where(varies & standardize, deviations, 1)
        centred = torch.from_numpy(((self._train - self.mean) / self._scale).filled(0))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            rank = min(LARGEST_RANK + 16, *centred.shape)
            _, values, vectors = torch.svd_lowrank(centred, rank, niter=3)
        self.components = vectors.numpy()[:, :LARGEST_RANK]  # (width, rank)
        self._loadings = self.components * values.numpy()[:LARGEST_RANK] / math.sqrt(len(centred))
        self._variance = float(centred.square().mean()) or 1.0

    def project(self, rows: Array, rank: int, centred: bool = False) -> Array:
        """Onto `rank` components about the mean.

        Unless `centred`, the mean is one of them, since a sum of rows holds it twice.
        """
        values = np.where(np.isnan(rows), self.mean, rows)
        offset = self.mean if centred else 0
        basis = self.components[:, :rank]
        if not centred:
            basis = np.linalg.qr(np.column_stack([self.mean / self._scale, basis])[:, :rank])[0]
        return (values - offset) / self._scale @ basis @ basis.T * self._scale + offset

    def fill(self, rows: Array) -> Array:
        known = ~np.isnan(rows)
        centred = np.nan_to_num(rows - self.mean) / self._scale
        return self.mean + self._scale * self._expected(centred, known, self._tuned(known))

    @cached_property
    def _without_spare_rows(self) -> tuple["LinearBaseline", np.ma.MaskedArray]:
        spare = min(VALIDATION_ROWS, math.ceil(len(self._train) / 5))
        rest = LinearBaseline(self._train[spare:].filled(np.nan), self._standardize)
        return rest, (self._train[:spare] - rest.mean) / rest._scale

    def _tuned(self, known: np.ndarray) -> float:
        """The best ridge for spare training rows, each hidden in the ways that these rows are."""
        rest, truth = self._without_spare_rows
        masks = np.unique(known[~known.all(axis=1)][:REHEARSED_MASKS], axis=0)
        errors = np.zeros(len(NOISE_LEVELS))
        for mask in masks:
            # With W = U s V^T on the known columns, c = V (s / (s^2 + ridge)) U^T x.
            u, values, vt = np.linalg.svd(rest._loadings[mask], full_matrices=False)
            along, hidden = truth.filled(0)[:, mask] @ u, vt @ rest._loadings[~mask].T
            for index, noise in enumerate(NOISE_LEVELS):
                estimate = along * values / (values**2 + noise * rest._variance) @ hidden
                errors[index] += np.square(truth[:, ~mask] - estimate).filled(0).sum()
        return NOISE_LEVELS[errors.argmin()]

    def _expected(self, centred: Array, known: np.ndarray, noise: float) -> Array:
        """E[x | known entries] for x = W c + noise, with c standard normal. One solve a mask."""
        estimate = np.empty_like(centred)
        ridge = noise * self._variance * np.eye(self._loadings.shape[1])
        _, firsts, groups = np.unique(np.packbits(known, 1), True, True, axis=0)
        for group, mask in enumerate(known[firsts]):
            seen, members = self._loadings[mask], groups.ravel() == group
            weights = np.linalg.solve(seen.T @ seen + ridge, (centred[members][:, mask] @ seen).T)
            estimate[members] = (self._loadings @ weights).T
        return estimate


class MlpBaseline:
    """Two hidden layers, trained by backpropagation for the very job that it is tested on.

    `example` shows the job: rows with NaN where entries are hidden.
    """

    def __init__(
        self,
        train: Array,
        example: Array,
        parameters: int,
        steps: int,
        seed: int,
        device: torch.device,
    ) -> None:
        hidden = np.isnan(example)
        self._inputs = ~hidden.all(axis=0)
        self._outputs = hidden.any(axis=0) if hidden.any() else self._inputs
        self._scale, self._device = float(np.sqrt(np.square(train).mean())), device
        inputs, outputs = int(self._inputs.sum()), int(self._outputs.sum())
        # The root of w^2 + (inputs + outputs + 2) w + outputs = parameters.
        half = (inputs + outputs + 2) / 2
        width = round(math.sqrt(half**2 + parameters - outputs) - half)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            layers = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
            self.net = nn.Sequential(*layers, nn.Linear(width, outputs)).to(device)
        self.parameters = sum(parameter.numel() for parameter in self.net.parameters())

        given, wanted = self._tensor(train[:, self._inputs]), self._tensor(train[:, self._outputs])
        masks = torch.from_numpy(~hidden[:, self._inputs]).to(given)

        def loss(random: torch.Generator) -> Tensor:
            rows, patterns = (
                torch.randint(len(pool), (128,), generator=random, device=device)
                for pool in (given, masks)
            )
            return (self.net(given[rows] * masks[patterns]) - wanted[rows]).square().mean()

        run(AdamWLearner(AdamWSetup(self.net.parameters(), loss, 3e-3), seed), Limits(steps=steps))

    @torch.no_grad()
    def __call__(self, rows: Array) -> Array:
        estimate = rows.copy()
        given = self._tensor(np.nan_to_num(rows[:, self._inputs]))
        estimate[:, self._outputs] = self.net(given).cpu().numpy() * self._scale
        return estimate

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values / self._scale).float().to(self._device)
