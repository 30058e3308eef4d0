"""Solve the equation in a spec."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli.fields.field import Bank
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import LossDisplay, Outcome, Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.pde import checks, growth
from inr_cli.tasks.pde.collocation import Window
from inr_cli.tasks.pde.descent import GradientLearner
from inr_cli.tasks.pde.figure import Summary
from inr_cli.tasks.pde.learner import CollocationLearner
from inr_cli.tasks.pde.model import PdeModel
from inr_cli.tasks.pde.plan import plan
from inr_cli.tasks.pde.problem import Equation
from inr_cli.tasks.pde.sampling import Validation, counts
from inr_cli.tasks.pde.settings import PdeSettings
from inr_cli.tasks.pde.spec import read_spec
from inr_cli.tasks.pde.truth import find_truth
from inr_cli.tasks.pde.units import estimate

_DISPLAY = LossDisplay("residual", "relative residual")
_FRESH_POINTS = 1 << 14  # inside, for the report
_FRESH_SEED = 2**52  # training never draws with it


class PdeJob:
    def __init__(self, path: Path, settings: PdeSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute.for_float64()
        self.problem = problem = read_spec(path)
        self.warnings = checks.posing_warnings(problem)
        self.truth = find_truth(problem, Path(settings.reference) if settings.reference else None)
        self.units = estimate(problem)
        self.warnings += checks.exact_warnings(problem, self.units)
        self.warnings += self.truth.notes if self.truth else []
        self.plan = plan(problem, self.units, settings, self.compute.device)
        self.first = self.plan.initialized(self.plan.networks[0], settings.seed)
        checks.require_defined(Window(problem, self.units, self.compute), self.first)
        self.banks: list[Bank] = []  # one for each time window
        self.outcomes: list[Outcome] = []
        self.undefined: Equation | None = None

    def _window(self, index: int, banks: list[Bank]) -> Window:
        count = self.plan.windows
        before = self.problem.window(max(index - 1, 0), count).domain
        earlier = (before, banks[index - 1]) if index else None
        return Window(self.problem.window(index, count), self.units, self.compute, earlier)

    def fit(self, trainer: Trainer) -> None:
        for warning in self.warnings:
            trainer.say(f"Warning: {warning}")
        kind = CollocationLearner if self.settings.solver.name == "lm" else GradientLearner
        count = self.plan.windows
        for index in range(count):
            if self.undefined:  # nothing later can be right
                self.banks.append(self.first)
                continue
            seed = self.settings.seed + index * 2**32
            learner = kind(self._window(index, self.banks), self.plan, self.first, seed)
            limits = self.plan.limits(self.outcomes)
            name = f"window {index + 1}/{count}" if count > 1 else "solve"
            self.outcomes.append(trainer.run(learner, limits, name, _DISPLAY))
            self.banks += learner.finish()
            self.undefined = learner.undefined

    def _residuals(self, banks: list[Bank], points: int) -> dict[Equation, float]:
        """Each equation's root mean square on fresh points, relative to the size of its terms."""
        found: dict[str, tuple[Equation, list[float]]] = {}
        for index, bank in enumerate(banks):
            window = self._window(index, banks)
            sizes = counts(window.problem, max(points // len(banks), 256))
            for equation, square in Validation.of(
                window, bank, sizes, _FRESH_SEED
            ).mean_squares.items():
                found.setdefault(equation.label, (equation, []))[1].append(square)
        return {equation: math.sqrt(np.mean(squares)) for equation, squares in found.values()}

    def _model(self) -> PdeModel:
        """All windows as one bank, whose outputs are the unknowns in their own units."""
        widest = max((bank.network for bank in self.banks), key=lambda network: network.width)
        blank = Bank(widest, self.first.theta.new_zeros(1, widest.size))
        theta = torch.cat([growth.widened(bank, blank).theta for bank in self.banks])
        scale, offset = theta.new_tensor([[self.units.scale], [self.units.offset]])
        return PdeModel.of(
            self.problem, Bank(widest, widest.rescaled(theta, scale, offset)), self.compute
        )

    def _constant(self) -> dict[str, Any]:
        """The baseline: each unknown held at the mean of its conditions."""
        flat = Bank(self.first.network, torch.zeros_like(self.first.theta))
        scores = {"residual": math.hypot(*self._residuals([flat] * len(self.banks), 1024).values())}
        if self.truth:
            values = np.tile(self.units.offset, (len(self.truth.points), 1))
            scores |= self.truth.scores(values, self.problem.unknowns)
        return scores

    def stored(self) -> StoredModel:
        return self._model().stored()

    def result(self) -> Result:
        model, truth = self._model(), self.truth
        residuals = self._residuals(self.banks, _FRESH_POINTS)
        by_label = {equation.label: value for equation, value in residuals.items()}
        found = model.at(truth.points) if truth else None
        scores = truth.scores(found, self.problem.unknowns) if truth and found is not None else {}
        scores |= {"residual": math.hypot(*residuals.values()), "residuals": by_label}
        warnings, failure = checks.verdict(residuals, self.outcomes[-1].reason)
        if self.undefined:
            failure = checks.undefined_message(self.undefined)
        if truth and not failure and not warnings and scores["relative_l2"] > checks.FAILED:
            warnings.append(
                f"The residual is small, yet the result is far from the {truth.name} solution. "
                "Either that solves another problem, or this one has several solutions."
            )
        grid = model.grid()
        return Result(
            stored=model.stored(),
            model=model.summary() | {"parameters_per_value": None},
            shape=[len(axis) for axis in grid],
            metrics=scores,
            baselines={"constant": self._constant()},
            write=partial(_write, model, grid),
            draw=Summary(self.problem, model, truth, found, by_label, bool(failure)).draw,
            warnings=self.warnings + warnings,
            failure=failure,
            extra={"pde": self._facts(residuals)},
        )

    def _facts(self, residuals: dict[Equation, float]) -> dict[str, Any]:
        sizes = {equation.label: self.units.size(equation) for equation in residuals}
        return {
            "variables": self.problem.variables,
            "unknowns": self.problem.unknowns,
            "windows": self.plan.windows,
            "scored_against": self.truth.name if self.truth else None,
            "residual_sizes": sizes,  # times a relative residual: that in the equation's own units
        }


def _write(model: PdeModel, grid: list[np.ndarray], folder: Path) -> dict[str, Any]:
    path = folder / "reconstruction.npz"
    model.write_arrays(path, grid, model.on_grid(grid))
    return {"file": path.name}
