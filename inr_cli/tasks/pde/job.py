"""Solve the equation in a spec."""

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli.equations import checks
from inr_cli.equations.peaks import narrow_peaks
from inr_cli.equations.sampling import Validation, counts
from inr_cli.equations.scaling import estimate
from inr_cli.equations.spec import read_spec
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved, Window
from inr_cli.fields.field import Bank
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.pde import growth, uncertainty, warm
from inr_cli.tasks.pde.figure import Summary
from inr_cli.tasks.pde.model import PdeModel
from inr_cli.tasks.pde.plan import plan
from inr_cli.tasks.pde.settings import PdeSettings
from inr_cli.tasks.pde.solve import FAILED, Solver
from inr_cli.tasks.pde.truth import find_truth
from inr_cli.tasks.pde.verdict import CONSTANT, Evidence, Verdict, rms_residuals

_FRESH_POINTS = 1 << 14  # inside, for the report
_FRESH_SEED = 2**52  # training never draws with it
_ROUNDING = 1e-13  # of a relative residual
_FEWEST_POINTS = 256  # in one window


class PdeJob:
    def __init__(self, path: Path, settings: PdeSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute.for_float64()
        problem = read_spec(path)
        earlier = PdeModel.earlier(settings.init, self.compute) if settings.init else None
        self.problem = problem = warm.continued(problem, earlier.signal) if earlier else problem
        self.warnings = [*problem.notes, *checks.posing_warnings(problem)]
        self.truth = find_truth(problem, Path(settings.reference) if settings.reference else None)
        self.units, self.peaks = estimate(problem), narrow_peaks(problem)
        self.warnings += checks.exact_warnings(problem, self.units)
        self.warnings += self.truth.notes if self.truth else []
        if earlier:
            self.plan = warm.warm_plan(problem, self.units, settings, earlier)
        else:
            self.plan = plan(problem, self.units, settings, self.compute.device)
        first = self.plan.initialized(self.plan.networks[0], settings.seed)
        self.start = Solved.start(Window(problem, self.units, self.compute), first)
        checks.require_defined(self.start)

    def fit(self, trainer: Trainer) -> None:
        for warning in self.warnings:
            trainer.say(f"Warning: {warning}")
        for peak in self.peaks[:1]:
            trainer.say(f"Note: {peak.text(self.problem)}. The solver may not resolve it.")
        self.solution = Solver(self.problem, self.units, self.compute, trainer).solve(self.plan)

    @cached_property
    def sensitivity(self) -> uncertainty.Sensitivity:
        solved = self.solution.windows[0]
        points = 2 * self.plan.points(solved.bank.network)
        return uncertainty.Sensitivity(solved, self.solution.weights, points, _FRESH_SEED)

    @cached_property
    def constants(self) -> uncertainty.Constants:
        if not self.problem.parameters:
            return uncertainty.Constants({}, {}, [])
        return self.sensitivity.constants()

    @cached_property
    def model(self) -> PdeModel:
        """All windows as one bank, whose outputs are the unknowns in their own units."""
        windows = self.solution.windows
        widest = max((solved.bank.network for solved in windows), key=lambda network: network.width)
        blank = Bank(widest, self.start.theta.new_zeros(1, widest.size))
        theta = torch.cat([growth.widened(solved.bank, blank).theta for solved in windows])
        scale = theta.new_tensor([solved.window.units.scale for solved in windows])
        offset = theta.new_tensor([solved.window.units.offset for solved in windows])
        bank = Bank(widest, widest.rescaled(theta, scale, offset))
        return PdeModel.of(self.problem, bank, self.constants.report(), self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    @cached_property
    def _baseline(self) -> dict[str, Any]:
        """Each unknown held at the mean of its conditions and data."""
        bank = self.start.bank
        flat = Solved.start(self.start.window, Bank(bank.network, torch.zeros_like(bank.theta)))
        residuals = rms_residuals(_fresh([flat], 4 * _FEWEST_POINTS))
        scores = {"residual": math.hypot(*residuals.values())} | self._misfits(flat)
        if self.truth:
            values = np.tile(self.units.offset, (len(self.truth.points), 1))
            scores |= self.truth.scores(values, self.problem.unknowns)
        return scores

    def _misfits(self, solved: Solved) -> dict[str, Any]:
        misfits = {self.problem.unknowns[k]: rms(m) for k, m in uncertainty.misfits(solved).items()}
        return {"misfit": misfits} if misfits else {}

    def result(self) -> Result:
        model, truth, windows = self.model, self.truth, self.solution.windows
        evidence = Evidence(self.problem, self.solution, _fresh(windows, _FRESH_POINTS), self.peaks)
        residuals = {equation.label: value for equation, value in evidence.residuals.items()}
        values = model.at(truth.points) if truth else None
        scores = truth.scores(values, self.problem.unknowns) if truth and values is not None else {}
        scores |= {"residual": math.hypot(*residuals.values()), "residuals": residuals}
        if evidence.errors is not None:
            scores["estimated_error"] = float(evidence.errors.max())
        scores |= self._misfits(windows[0])
        if self.problem.parameters:
            scores["fitted"] = {name: c.text() for name, c in model.signal.parameters.items()}
        verdict, grid = self._verdict(evidence, scores), model.grid()
        failed, trace = bool(verdict.failure), self.solution.trace
        return Result(
            stored=self.stored(),
            model=model.summary() | {"parameters_per_value": None},
            shape=[len(axis) for axis in grid],
            metrics=scores,
            baselines={"constant": self._baseline},
            write=partial(_write, model, grid),
            draw=Summary(self.problem, model, truth, values, residuals, failed, trace).draw,
            warnings=self.warnings + verdict.warnings,
            failure=verdict.failure,
            extra={"pde": self._facts()},
        )

    def _verdict(self, evidence: Evidence, scores: dict[str, Any]) -> Verdict:
        verdict = evidence.verdict()
        if self._baseline["residual"] < _ROUNDING and not self.problem.observations:
            verdict.warnings = [CONSTANT]
        if self.problem.is_inverse and not verdict.failure:
            verdict.warnings += self.sensitivity.warnings() + self.constants.warnings()
        explained = verdict.failure or verdict.warnings or self.problem.observations
        if self.truth and not explained and scores["relative_l2"] > FAILED:
            verdict.warnings.append(
                f"The residual is small, yet the result is far from the {self.truth.name} "
                "solution. Either that solves another problem, or this one has several solutions."
            )
        return verdict

    def _facts(self) -> dict[str, Any]:
        sizes: dict[str, float] = {}  # times a relative residual: that in the equation's own units
        for window in (solved.window for solved in self.solution.windows):
            for equation in window.problem.exact_equations:
                sizes[equation.label] = max(
                    window.units.size(equation), sizes.get(equation.label, 0)
                )
        return {
            "variables": self.problem.variables,
            "unknowns": self.problem.unknowns,
            "parameters": self.constants.report(),
            "windows": len(self.solution.windows),
            "scored_against": self.truth.name if self.truth else None,
            "residual_sizes": sizes,
        }


def _fresh(windows: list[Solved], points: int) -> list[Validation]:
    each = max(points // len(windows), _FEWEST_POINTS)
    return [Validation.of(s, counts(s.window.problem, each), _FRESH_SEED) for s in windows]


def _write(model: PdeModel, grid: list[np.ndarray], folder: Path) -> dict[str, Any]:
    path = folder / "reconstruction.npz"
    model.write_arrays(path, grid, model.on_grid(grid))
    return {"file": path.name}
