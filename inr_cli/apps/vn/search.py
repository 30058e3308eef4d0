"""Choosing the settings that the user left open, by short pilot fits scored on held-out entries."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from inr_cli.apps.vn import sparsity, units
from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import Array, TableModel
from inr_cli.apps.vn.settings import VnNetworkSettings, VnSettings, VnTrainingSettings
from inr_cli.loop import Limits, Progress, State, run

PILOT_STEPS = 100
KS = (4, 2, 8)  # the search starts with the first
USUAL_ATOMS, FEW_ATOMS, MANY_ATOMS = 128, 32, (256, 512)
LARGEST_DICTIONARY = 65_536  # atoms times columns, above which the search stays with 256 atoms
HIDDEN_SHARE = 0.4  # high, so that a setting which fails on long gaps is seen to
# Where the error is below CLEAN (of a row's power), it comes from a few rows with long gaps. A
# sparse setting now and then fails badly on those, so there it must beat a dense refit clearly.
CLEAN, SPARSE_GAIN = 0.01, 0.7
FOLDS = 5
# A small table needs several folds to reach these. Wide rows are slow, and each tells more.
VALIDATION_VALUES, VALIDATION_ROWS = 50_000, (64, 256)
# A mean with this share of the power is a background for sure; below the second, it is none.
SURE_BACKGROUND, POSSIBLE_BACKGROUND = 0.95, 0.5
GAIN, BACKGROUND_GAIN = 0.97, 0.85  # a change is kept if the error falls to this share


@dataclass(frozen=True)
class Choice:
    atoms: int
    k: int
    background: bool
    standardize: bool

    def network(self, settings: VnSettings) -> VnNetworkSettings:
        sizes = {"atoms": self.atoms, "k": self.k}
        return VnNetworkSettings(**settings.network.model_dump() | sizes)

    def training(self, settings: VnSettings) -> VnTrainingSettings:
        changes = {"background": self.background, "standardize": self.standardize}
        return settings.training.model_copy(update=changes)


def hide(rows: Array, targets: int, share: float, seed: int = 0) -> tuple[Array, Array]:
    """What a model is given and what it must find: the targets, or else random entries."""
    if targets:
        return sparsity.apart(rows, np.arange(rows.shape[1]) >= rows.shape[1] - targets)
    rows = sparsity.repeated(rows)
    return sparsity.apart(rows, np.random.default_rng(seed).random(rows.shape) < share)


class Search:
    """A learner whose every advance is one pilot fit. It takes none of the fit's steps.

    It tries one change at a time and keeps those that help. Then it cross-validates the ways to
    fill gaps. `train` is in random order, and `filled` is the same rows with their gaps estimated.
    """

    def __init__(
        self,
        train: Array,
        filled: Array,
        targets: int,
        standardize: bool,
        settings: VnSettings,
        device: torch.device,
    ) -> None:
        self.train, self.filled, self.targets = train, filled, targets
        self.settings = settings
        self.device = device
        self._inputs = train.shape[1] - targets
        self.choice, self._changes = _plan(train[:, : self._inputs], standardize, settings)
        wanted = int(np.clip(VALIDATION_VALUES // train.shape[1], *VALIDATION_ROWS))
        self._fold_rows = min(wanted, max(1, len(train) // FOLDS))
        self._pilots = len(self._changes) + min(FOLDS, math.ceil(wanted / self._fold_rows))
        self._history: list[np.ndarray] = []  # each pilot's error, for each of its candidates
        self._errors: dict[Sparsity, float] = {}  # of the present choice

    def advance(self, spent: float) -> Progress:
        self._record(self._pilot())
        done = len(self._history)
        finished = done == self._pilots
        loss = min(self._errors.values())
        return Progress(0, loss, "converged" if finished else None, done / self._pilots)

    def filling(self) -> Sparsity:
        """The best way to fill gaps with the present choice."""
        dense = {
            each: error for each, error in self._errors.items() if each.atom_weight is not None
        }
        least = min(self._errors.values())
        if least > (SPARSE_GAIN if least < CLEAN else GAIN) * min(dense.values()):
            return min(dense, key=dense.__getitem__)
        return sparsity.sparsest(self._errors, sparsity.NEARLY_BEST * least)

    def state_dict(self) -> State:
        return {f"errors.{index}": torch.tensor(each) for index, each in enumerate(self._history)}

    def load_state_dict(self, state: State) -> None:
        for index in range(len(state)):
            self._record(state[f"errors.{index}"].cpu().numpy())

    def _next(self) -> tuple[Choice, int, list[Sparsity]]:
        """The next pilot's choice, its fold, and the ways to fill gaps that it tries."""
        done = len(self._history)
        searching = done < len(self._changes)
        choice = replace(self.choice, **self._changes[done]) if searching else self.choice
        candidates = sparsity.candidates(choice.atoms, choice.k, self._inputs, coarse=searching)
        return choice, max(0, done - len(self._changes)), candidates

    def _pilot(self) -> np.ndarray:
        choice, fold, candidates = self._next()
        settings, count = self.settings, self._fold_rows
        held = np.arange(len(self.train)) // count == fold
        model = TableModel(self.train.shape[1], self.targets, choice.network(settings))
        model.to(self.device)
        learner = model.learner(self.train[~held], choice.training(settings), settings.seed)
        run(learner, Limits(steps=min(PILOT_STEPS, settings.steps or PILOT_STEPS)))
        model.measure_covariance(self.filled[~held[: len(self.filled)]])
        searching = len(self._history) < len(self._changes)
        validation = self.train[held][: sparsity.PROBE_ROWS if searching else None]
        given, wanted = hide(validation, self.targets, HIDDEN_SHARE, fold)
        errors = sparsity.row_errors(model, given, wanted, candidates)
        # A background changes the model's units, so errors are put in units that have none.
        plain = units.measure(self.train[~held], self._inputs, choice.standardize, False)
        scale = np.square(model.units[1] / plain[1])[-(self.targets or self._inputs) :].mean()
        by_row = scale * np.array([errors[each] for each in candidates]) + 1e-12
        # One row whose peak is all hidden must not decide between two pilots.
        return np.sqrt(by_row).mean(1) ** 2 if searching else by_row.mean(1)

    def _record(self, errors: np.ndarray) -> None:
        choice, fold, candidates = self._next()
        done = len(self._history)
        self._history.append(errors)
        if done >= len(self._changes):
            errors = np.mean(self._history[-(fold + 1) :], axis=0)
        found = dict(zip(candidates, errors.tolist(), strict=True))
        gain = GAIN if choice.background == self.choice.background else BACKGROUND_GAIN
        if choice == self.choice or _score(found) < gain * _score(self._errors):
            self.choice, self._errors = choice, found


def _score(errors: dict[Sparsity, float]) -> float:
    """Atoms must do well alone, and with the dense refit: the geometric mean of the two."""
    alone = min(error for each, error in errors.items() if each.atom_weight is None)
    return math.sqrt(alone * min(errors.values()))


def _atom_counts(rows: int, columns: int, k: int) -> list[int]:
    """The search starts with the first. More atoms than rows would only copy them."""
    fewer, more = MANY_ATOMS
    many = more if more <= rows and more * columns <= LARGEST_DICTIONARY else fewer
    counts = (USUAL_ATOMS, FEW_ATOMS, many)
    return [count for count in counts if k <= count <= max(FEW_ATOMS, rows)] or [k]


def _plan(inputs: Array, standardize: bool, settings: VnSettings) -> tuple[Choice, list[dict]]:
    """Where the search starts, and the changes to try. The first is no change."""
    network, background = settings.network, settings.training.background
    rows, columns = inputs.shape
    atoms = [network.atoms] if network.atoms else _atom_counts(rows, columns, network.k or 1)
    limit = max(1, min(atoms[0], inputs.shape[1] // 2))
    ks = [network.k] if network.k else list(dict.fromkeys(min(k, limit) for k in KS))
    changes: list[dict] = []
    if standardize:
        background = True
    elif background is None:
        share = units.background_share(inputs)
        background = share > SURE_BACKGROUND
        if POSSIBLE_BACKGROUND < share <= SURE_BACKGROUND:
            changes.append({"background": True})
    changes += [{"atoms": count} for count in atoms[1:]] + [{"k": k} for k in ks[1:]]
    return Choice(atoms[0], ks[0], background, standardize), [{}, *changes] if changes else []
