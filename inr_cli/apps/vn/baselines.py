"""What a Vector Network has to beat: a linear model, and an MLP with as many parameters."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from inr_cli.apps.vn.model import Array
from inr_cli.solvers.adamw import AdamWLearner, AdamWSetup
from inr_cli.solvers.loop import Limits, run

LARGEST_RANK = 256
MOST_ROWS = 8000
VALIDATION_ROWS = 100
NOISE_LEVELS = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # of a column's mean variance


class LinearBaseline:
    """Principal components. For hidden entries it is ridge regression on the known ones."""

    def __init__(self, train: Array, rank: int = LARGEST_RANK) -> None:
        """`train` is in random order. Its gaps count as the column's mean."""
        train = train[:MOST_ROWS].astype(np.float64)
        self.mean = np.ma.masked_invalid(train).mean(0).filled(0)
        centred = np.nan_to_num(train - self.mean)
        spare = min(VALIDATION_ROWS, math.ceil(len(train) / 5))
        self._validation, fitted = centred[:spare], torch.from_numpy(centred[spare:])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            _, values, vectors = torch.svd_lowrank(fitted, min(rank + 16, *fitted.shape), niter=3)
        self.components = vectors.numpy()[:, :rank]  # (width, rank)
        self._loadings = self.components * values.numpy()[:rank] / math.sqrt(len(fitted))
        self._variance = float(fitted.square().mean()) or 1.0

    def project(self, rows: Array, rank: int) -> Array:
        """Onto the span of the mean and rank - 1 components: a sum of rows holds the mean twice."""
        basis = np.linalg.qr(np.column_stack([self.mean, self.components[:, : rank - 1]]))[0]
        return np.where(np.isnan(rows), self.mean, rows) @ basis @ basis.T

    def fill(self, rows: Array) -> Array:
        """The ridge is chosen on spare training rows, hidden as the first of these rows are."""
        known = ~np.isnan(rows)
        rehearsed = np.resize(known[:8], self._validation.shape)
        errors = [
            np.square(self._expected(self._validation, rehearsed, noise) - self._validation)[
                ~rehearsed
            ].sum()
            for noise in NOISE_LEVELS
        ]
        noise = NOISE_LEVELS[int(np.argmin(errors))]
        return self.mean + self._expected(np.nan_to_num(rows - self.mean), known, noise)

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
            torch.manual_seed(seed)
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
