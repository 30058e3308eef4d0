"""Solve the equation in a spec."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.equations import checks
from inr_cli.equations.outputs import Outputs
from inr_cli.equations.peaks import narrow_peaks
from inr_cli.equations.scaling import estimate, is_solved_by
from inr_cli.equations.spec import read_spec
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved, Window
from inr_cli.errors import InputError
from inr_cli.fields.boxes import Boxes
from inr_cli.formats.arrays import write_npz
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
from inr_cli.tasks.pde.verdict import Evidence, Verdict

_POINTS = 1024  # inside, at which the start is checked


class PdeJob:
    def __init__(self, path: Path, settings: PdeSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute.for_float64()
        problem = read_spec(path)
        earlier = PdeModel.earlier(settings.init, self.compute) if settings.init else None
        self.problem = problem = warm.continued(problem, earlier.signal) if earlier else problem
        self.earlier, self.doubts = earlier, checks.posing_warnings(problem)
        self.warnings = [*problem.notes, *self.doubts]
        self.truth = find_truth(problem, Path(settings.reference) if settings.reference else None)
        self.whole, self.peaks = Window(problem, estimate(problem)), narrow_peaks(problem)
        self.warnings += checks.exact_warnings(problem, self.whole.units)
        self.warnings += self.truth.notes if self.truth else []
        self.plan = plan(problem, self.whole.units, settings, self.compute.device)
        if earlier:
            self.plan = warm.warm_plan(self.whole, self.plan, settings, earlier)
        growth = self.plan.schedule.growth
        first = growth.initialized(growth.networks[0], settings.seed)
        self.start = single.untrained(self.whole, first)
        self._require_defined()

    def _require_defined(self) -> None:
        """One network starts at random, and tiles at a constant. A guess replaces both."""
        starts = [self.start] + [single.flat(self.start)] * (not self.settings.wants_single)
        each = [
            single.validated(self.whole, own, _POINTS, self.compute).undefined() for own in starts
        ]
        if each[0] and all(each) and not self.problem.guess:
            raise InputError(checks.undefined_message(self.problem, each[0]))

    def fit(self, trainer: Trainer) -> None:
        for warning in self.warnings:
            trainer.say(f"Warning: {warning}")
        tiled = self._on_tiles(trainer)
        is_done = tiled and not self._deserves_another_start(tiled)
        self.solution = tiled if tiled and is_done else self._on_one_network(trainer, tiled)

    def _on_tiles(self, trainer: Trainer) -> Solution | None:
        if self.settings.wants_single or self.plan.warm:
            return None
        if reason := why_not_tiles(self.problem):
            trainer.say(f"Note: one network solves this problem, as {reason}.")
            return None
        start = self.whole, self.settings, self.peaks, self.earlier
        return TiledSolve(*start, self._is_trivial, self.compute).solve(trainer)

    @cached_property
    def _is_trivial(self) -> bool:
        return is_solved_by(self.problem, self.whole.units.offset)

    def _deserves_another_start(self, tiled: Solution) -> bool:
        """Gauss-Newton can be stuck at a constant start, where a random network is not."""
        is_nonlinear = not self.problem.linear or bool(self.problem.constants)
        has_failed = not tiled.residual < FAILED or uncertainty.failure(tiled)
        has_started = tiled.is_lost and tiled.windows > 2
        return bool(is_nonlinear and has_failed and is_complete(tiled.outcomes) and not has_started)

    def _on_one_network(self, trainer: Trainer, tiled: Solution | None) -> Solution:
        if tiled:
            trainer.say("Note: tiles found no solution from their start, so one network tries.")
        for peak in self.peaks[:1]:
            trainer.say(f"Note: {peak.text(self.problem)}. One network may not resolve it.")
        solve = single.SingleSolve(
            self.whole, self.compute, trainer, tiled.outcomes if tiled else []
        )
        found = solve.solve(self.plan, self._is_trivial)
        has_failed = found.residual >= FAILED and not found.undefined
        return tiled if tiled and has_failed and tiled.residual < found.residual else found

    @cached_property
    def model(self) -> PdeModel:
        field = self.solution.field.to(self.compute.device)
        return PdeModel.of(self.problem, field, uncertainty.constants(self.solution), self.compute)

    @cached_property
    def outputs(self) -> Outputs:
        layout = self.solution.field.layout
        return Outputs(
            self.problem, self.solution.solved, layout.boxes if isinstance(layout, Boxes) else None
        )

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
        each = uncertainty.misfits(solved).items()
        misfits = {self.problem.unknowns[k]: rms(own.kept().values) for k, own in each}
        return {"misfit": misfits} if misfits else {}

    def result(self) -> Result:
        model, truth, solution = self.model, self.truth, self.solution
        values = model.at(truth.points) if truth else None
        scores = truth.scores(values, self.problem.unknowns) if truth and values is not None else {}
        scores |= {"residual": solution.residual, "residuals": solution.residuals}
        if solution.errors:
            scores["estimated_error"] = solution.error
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
            write=partial(_write, model, grid, self.outputs),
            draw=Summary(
                self.problem,
                model,
                truth,
                values,
                solution.residuals,
                failed,
                solution.trace,
                self.outputs,
            ).draw,
            warnings=self.warnings + verdict.warnings,
            failure=verdict.failure,
            extra={"pde": self._facts()},
        )

    def _verdict(self, scores: dict[str, Any]) -> Verdict:
        evidence = self.problem, self.settings, self.solution, self.peaks
        verdict = Evidence(*evidence, self._is_trivial, is_unique=not self.doubts).verdict()
        if self.problem.is_inverse and not verdict.failure:
            verdict.failure = uncertainty.failure(self.solution)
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
            "outputs": self.outputs.numbers(),
            "outliers": uncertainty.outlier_count(self.solution.solved[0]),
            "windows": self.solution.windows,
            "scored_against": self.truth.name if self.truth else None,
            "residual_sizes": self.solution.sizes,
        }


def _write(
    model: PdeModel, grid: list[np.ndarray], outputs: Outputs, folder: Path
) -> dict[str, Any]:
    path = folder / "reconstruction.npz"
    write_npz(path, model.arrays(grid) | outputs.on_grid(grid))
    return {"file": path.name}
