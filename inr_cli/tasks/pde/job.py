"""Solve the equation in a spec."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.equations import checks
from inr_cli.equations.peaks import narrow_peaks
from inr_cli.equations.scaling import estimate
from inr_cli.equations.spec import read_spec
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved, Window
from inr_cli.errors import InputError
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.pde import single, uncertainty, warm
from inr_cli.tasks.pde.figure import Summary
from inr_cli.tasks.pde.model import PdeModel
from inr_cli.tasks.pde.plan import plan
from inr_cli.tasks.pde.settings import PdeSettings
from inr_cli.tasks.pde.solution import FAILED, Solution, is_complete
from inr_cli.tasks.pde.tiled import TiledSolve, why_not_tiles
from inr_cli.tasks.pde.truth import find_truth
from inr_cli.tasks.pde.verdict import CONSTANT, Evidence, Verdict

_ROUNDING = 1e-13  # of a relative residual
_POINTS = 1024  # inside, at which the start is checked


class PdeJob:
    def __init__(self, path: Path, settings: PdeSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute.for_float64()
        problem = read_spec(path)
        self.earlier = earlier = (
            PdeModel.earlier(settings.init, self.compute) if settings.init else None
        )
        self.problem = problem = warm.continued(problem, earlier.signal) if earlier else problem
        self.warnings = [*problem.notes, *checks.posing_warnings(problem)]
        self.truth = find_truth(problem, Path(settings.reference) if settings.reference else None)
        self.whole, self.peaks = Window(problem, estimate(problem)), narrow_peaks(problem)
        self.warnings += checks.exact_warnings(problem, self.whole.units)
        self.warnings += self.truth.notes if self.truth else []
        self.plan = plan(problem, self.whole.units, settings, self.compute.device)
        if earlier:
            self.plan = warm.warm_plan(self.whole, self.plan, settings, earlier)
        growth = self.plan.schedule.growth
        self.start = single.untrained(
            self.whole, growth.initialized(growth.networks[0], settings.seed)
        )
        if label := single.validated(self.whole, self.start, _POINTS, self.compute).undefined():
            raise InputError(checks.undefined_message(problem, label))

    def fit(self, trainer: Trainer) -> None:
        for warning in self.warnings:
            trainer.say(f"Warning: {warning}")
        tiled = None
        if not (self.settings.wants_single or self.plan.warm):
            if reason := why_not_tiles(self.problem):
                trainer.say(f"Note: one network solves this problem, as {reason}.")
            else:
                tiled = TiledSolve(
                    self.whole, self.settings, self.peaks, self.earlier, self.compute
                ).solve(trainer)
        self.solution = (
            tiled
            if tiled and not self._deserves_another_start(tiled)
            else self._on_one_network(trainer, tiled)
        )

    def _deserves_another_start(self, tiled: Solution) -> bool:
        """Gauss-Newton can be stuck at a constant start, where a random network is not."""
        is_nonlinear = not self.problem.linear or self.problem.is_inverse
        has_failed = is_complete(tiled.outcomes) and not tiled.residual < FAILED
        return is_nonlinear and has_failed and not (tiled.is_lost and tiled.windows > 2)

    def _on_one_network(self, trainer: Trainer, tiled: Solution | None) -> Solution:
        if tiled:
            trainer.say("Note: tiles found no solution from their start, so one network tries.")
        for peak in self.peaks[:1]:
            trainer.say(f"Note: {peak.text(self.problem)}. One network may not resolve it.")
        found = single.SingleSolve(
            self.whole, self.compute, trainer, tiled.outcomes if tiled else []
        ).solve(self.plan)
        return tiled if tiled and tiled.residual < found.residual and not found.undefined else found

    @cached_property
    def model(self) -> PdeModel:
        field = self.solution.field.to(self.compute.device)
        return PdeModel.of(self.problem, field, uncertainty.constants(self.solution), self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    @cached_property
    def _baseline(self) -> dict[str, Any]:
        """Each unknown held at the mean of its conditions and data."""
        flat = single.flat(self.start)
        residual = single.validated(self.whole, flat, _POINTS, self.compute).residual
        scores = {"residual": residual} | self._misfits(self.whole.solved_by(flat))
        if self.truth:
            values = np.tile(self.whole.units.offset, (len(self.truth.points), 1))
            scores |= self.truth.scores(values, self.problem.unknowns)
        return scores

    def _misfits(self, solved: Solved) -> dict[str, Any]:
        misfits = {self.problem.unknowns[k]: rms(m) for k, m in uncertainty.misfits(solved).items()}
        return {"misfit": misfits} if misfits else {}

    def result(self) -> Result:
        model, truth, solution = self.model, self.truth, self.solution
        values = model.at(truth.points) if truth else None
        scores = truth.scores(values, self.problem.unknowns) if truth and values is not None else {}
        scores |= {"residual": solution.residual, "residuals": solution.residuals}
        if solution.errors:
            scores["estimated_error"] = max(error for _, error in solution.errors)
        scores |= self._misfits(solution.solved[0])
        if self.problem.parameters:
            scores["fitted"] = {name: c.text() for name, c in model.signal.parameters.items()}
        verdict, grid = self._verdict(scores), model.grid()
        failed, trained = bool(verdict.failure), "readout" if solution.is_tiled else "all"
        return Result(
            stored=self.stored(),
            model=model.summary() | {"parameters_per_value": None, "trained": trained},
            shape=[len(axis) for axis in grid],
            metrics=scores,
            baselines={"constant": self._baseline},
            write=partial(_write, model, grid),
            draw=Summary(
                self.problem, model, truth, values, solution.residuals, failed, solution.trace
            ).draw,
            warnings=self.warnings + verdict.warnings,
            failure=verdict.failure,
            extra={"pde": self._facts()},
        )

    def _verdict(self, scores: dict[str, Any]) -> Verdict:
        verdict = Evidence(self.problem, self.settings, self.solution, self.peaks).verdict()
        if self._baseline["residual"] < _ROUNDING and not self.problem.observations:
            verdict.warnings = [CONSTANT]
        if self.problem.is_inverse and not verdict.failure:
            verdict.warnings += uncertainty.warnings(self.solution)
        explained = verdict.failure or verdict.warnings or self.problem.observations
        if self.truth and not explained and scores["relative_l2"] > FAILED:
            verdict.warnings.append(
                f"The residual is small, yet the result is far from the {self.truth.name} "
                "solution. Either that solves another problem, or this one has several solutions."
            )
        return verdict

    def _facts(self) -> dict[str, Any]:
        return {
            "variables": self.problem.variables,
            "unknowns": self.problem.unknowns,
            "parameters": uncertainty.constants(self.solution),
            "windows": self.solution.windows,
            "scored_against": self.truth.name if self.truth else None,
            "residual_sizes": self.solution.sizes,
        }


def _write(model: PdeModel, grid: list[np.ndarray], folder: Path) -> dict[str, Any]:
    path = folder / "reconstruction.npz"
    model.write_arrays(path, grid, model.on_grid(grid))
    return {"file": path.name}
