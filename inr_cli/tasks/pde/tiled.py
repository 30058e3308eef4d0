"""A solve on adaptive tiles."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from inr_cli.equations import checks
from inr_cli.equations.on_tiles import OnTiles
from inr_cli.equations.peaks import Peak
from inr_cli.equations.places import Place
from inr_cli.equations.problem import Problem
from inr_cli.equations.window import Solved, Window, first_guess
from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import Field
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.adaptive import cells, tiles, uncertainty
from inr_cli.fitting.adaptive.basis import FINER, RESOLUTION, Resolution, choose_basis
from inr_cli.fitting.adaptive.cells import Wanted
from inr_cli.fitting.adaptive.finer import FinerSolve
from inr_cli.fitting.adaptive.readouts import Estimates, Function, Piece, ReadoutFit, Setup
from inr_cli.fitting.adaptive.slabs import Marching
from inr_cli.fitting.adaptive.tiles_data import FIRST_WEIGHT, TilesWithData
from inr_cli.fitting.driver import Driver
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, Trainer
from inr_cli.tasks.box import CELLS
from inr_cli.tasks.pde.model import PdeModel
from inr_cli.tasks.pde.settings import PdeSettings
from inr_cli.tasks.pde.solution import DISPLAY, FAILED, ROUGH, Solution, is_complete, limits
from inr_cli.terms.readouts import TiledField

_MOST_READOUTS = 1300  # of one tile, whose cost goes with their cube
_FIRST_WAVES = 3.0  # times the frequency that a tile holds: the first tiles are this coarse
_FINEST_START = {1: 1 / 256, 2: 1 / 16, 3: 1 / 2}  # of an axis, but for a narrow source
_BUMP = 0.1  # of an unknown's scale. At a constant, the Jacobian of u² or k·u is singular.
_VANISHED = 1e-9  # of its scale: where 0 is a solution, an unknown this small has reached it
_SECOND_START = Limits(steps=30)
_DISTINCT = 0.05  # of an unknown's largest value: two solutions differ by more
_RUN, _MOST_RUNS = 6, 4  # of an ODE's data, in one of the first tiles; and of such tiles
_PROBES = 1024
_BLOW_UP = 100.0  # times the first slab's size


def why_not_tiles(problem: Problem) -> str | None:
    axes, unknowns = problem.domain.axes, len(problem.unknowns)
    if axes not in RESOLUTION:
        return f"it has {axes} variables"
    if unknowns * RESOLUTION[axes].neurons > _MOST_READOUTS:
        return f"it has {unknowns} unknowns in {axes} variables"
    if problem.observations and not checks.is_determined(problem):
        return "its data must stand in for conditions or equations"
    return None


class TiledSolve:
    """It runs on the host: a step is many small factorisations, each waiting for the last."""

    def __init__(
        self,
        whole: Window,
        settings: PdeSettings,
        peaks: list[Peak],
        earlier: PdeModel | None,
        is_trivial: bool,
        compute: Compute,
    ) -> None:
        """`is_trivial`: whether a constant solves the problem."""
        self.whole, self.problem, self.settings = whole, whole.problem, settings
        self.peaks, self.earlier, self.is_trivial = peaks, earlier, is_trivial
        self.host = replace(compute, device=torch.device("cpu"))
        problem, domain = whole.problem, whole.problem.domain
        # The sizes that a spec shows miss a narrow source, growth in time, and what is fitted.
        has_sizes = not (peaks or problem.is_initial_value or problem.constants or is_trivial)
        self.statement = OnTiles(problem, whole.units.residual if has_sizes else {})
        self.probes = domain.positions(Place().sample(domain, _PROBES, 0).x)

    def solve(self, trainer: Trainer) -> Solution:
        setup, problem = self._setup(RESOLUTION), self.problem
        solve = self._marched if problem.is_initial_value else self._at_once
        solution, pieces = solve(setup, trainer)
        undefined = (label for label, own in solution.residuals.items() if not math.isfinite(own))
        solution.undefined = next(undefined, None)
        if is_complete(solution.outcomes) and solution.residual < FAILED:
            solution.errors = self._errors(pieces, trainer)
            is_chosen = problem.guess or self.earlier or problem.is_inverse
            if not (self.statement.is_linear or problem.is_initial_value or is_chosen):
                solution.other = self._other_solution(setup, pieces[0].field, trainer)
        return solution

    def _setup(self, resolutions: dict[int, Resolution]) -> Setup:
        problem, resolution = self.problem, resolutions[self.problem.domain.axes]
        model = ModelSettings(**self.settings.model.model_dump(exclude={"depth", "amplitude"}))
        order = max(len(s.stream) for equation in problem.equations for s in equation.unknowns)
        shape = problem.domain.axes, len(problem.unknowns)
        basis = choose_basis(model, shape, resolution, max(order, 1), self.settings.seed)
        return Setup(self.statement, basis, resolution, self.settings.tolerance, self.host)

    def _wanted(self) -> Wanted:
        """For the frequencies that the spec shows, its narrow sources and data, and `--init`."""
        domain = self.problem.domain
        held = _FIRST_WAVES * RESOLUTION[domain.axes].frequency
        even = np.clip(held / np.array([self.whole.units.frequency]), _FINEST_START[domain.axes], 1)
        regions, widths = [cells.unit_cell(domain.axes)], [even]
        for peak in self.peaks:
            centre = domain.to_unit(peak.centre[:, None]).T.numpy()
            own = peak.widths.numpy() / domain.lengths
            regions.append(np.stack([centre - own - 1e-15, centre + own + 1e-15], 1))
            widths.append(np.where(own > 0, 2 * own, 1)[None])
        if self.earlier and isinstance(layout := self.earlier.field.layout, Boxes):
            regions.append(layout.boxes[:, :, : domain.axes])
            widths.append(cells.widths(regions[-1]))
        if domain.axes == 1 and self.problem.observations:
            regions.append(self._runs_of_data())
            widths.append(cells.widths(regions[-1]))
        return Wanted(np.concatenate(regions), np.concatenate(widths))

    def _runs_of_data(self) -> np.ndarray:
        """Of an ODE. Data crowd where the solution is quick, and on a tile that is too long for
        that, the constants would rather shrink the residual than meet the data."""
        x = torch.cat([points.x for points in self.problem.observations.values()], 1)
        places = np.unique(self.problem.domain.to_unit(x).numpy().round(9))
        ends = places[:: max(_RUN, len(places) // _MOST_RUNS)]
        return np.stack([ends[:-1], ends[1:]], 1)[..., None]

    def _guess(self) -> Function:
        if self.earlier:
            return self.earlier.at_shares
        is_flat = self.statement.is_linear or self.problem.is_initial_value or self.is_trivial
        return partial(first_guess, self.whole, bump=0 if is_flat else _BUMP)

    def _estimates(self) -> Estimates:
        scale = self.probes.new_tensor(self.whole.units.scale)
        count = sum(points.x.shape[1] for points in self.problem.observations.values())
        return Estimates(
            scale=torch.zeros_like(scale),
            expected=scale,
            least_scale=scale * _VANISHED * self.is_trivial,
            constants=scale.new_tensor(self.whole.frame.guesses),
            data_weights=torch.full_like(scale, FIRST_WEIGHT / math.sqrt(count) if count else 1),
        )

    def _start(self, setup: Setup, guess: Function) -> ReadoutFit:
        root = cells.unit_cell(self.problem.domain.axes)
        first = cells.graded(root, self._wanted(), self.statement.split)
        return tiles.start(setup, first, guess, self._estimates())

    def _at_once(self, setup: Setup, trainer: Trainer) -> tuple[Solution, list[Piece]]:
        problem, fit = self.problem, self._start(setup, self._guess())
        adaptive = TilesWithData(fit) if problem.is_inverse else tiles.AdaptiveTiles(fit)
        driver = Driver(adaptive, setup.tolerance)
        outcome = trainer.run(driver, limits(self.settings, []), "solve", DISPLAY)
        driver.finish()
        fit = adaptive.to_best()
        residuals, pieces = adaptive.residuals, [setup.piece(fit.state_dict())]
        centres = problem.domain.from_unit(fit.space.boxes.mean(1).T)
        is_fine = fit.space.widths[residuals.by_tile.argmax()].max() < 0.1
        solution = Solution(
            *self._field(pieces),
            outcomes=[outcome],
            windows=1,
            residuals=residuals.by_name,
            sizes=residuals.sizes,
            spread=lambda _: (centres, torch.from_numpy(residuals.by_tile)) if is_fine else None,
        )
        if isinstance(adaptive, TilesWithData) and problem.parameters:
            solution.constants = uncertainty.on_tiles(fit, checks.freedom(problem))
            solution.trace = adaptive.trace
        return solution, pieces

    def _marched(self, setup: Setup, trainer: Trainer) -> tuple[Solution, list[Piece]]:
        time = self.problem.domain.time
        assert time is not None
        marching = Marching(setup, time, self._wanted(), self._guess(), self._estimates())
        outcome = trainer.run(marching, limits(self.settings, []), "solve", DISPLAY)
        solved = marching.finish()
        pieces = [setup.piece(slab.state) for slab in marching.done]
        solution = Solution(
            *self._field(pieces),
            outcomes=[outcome],
            windows=len(pieces),
            residuals=_largest([slab.residuals for slab in marching.done]),
            sizes=_largest([slab.sizes for slab in marching.done]),
            spread=lambda _: None,
            is_lost=solved < 1,
        )
        where = f"{self.problem.variables[time]} = {self._time(solved):.3g}"
        if solution.is_lost and is_complete([outcome]):
            first, *later = (piece.field.readouts.abs().amax() for piece in pieces)
            has_grown = any(size > _BLOW_UP * first for size in later)
            cause = "seems to blow up" if has_grown else "may blow up, end or form a shock"
            solution.cause = (
                f"It fails at {where}, where the solution {cause}. End the range earlier."
            )
        elif solution.is_lost:
            solution.cause = f"It has only reached {where}."
        return solution, pieces

    def _time(self, share: float) -> float:
        domain, time = self.problem.domain, self.problem.domain.time or 0
        return float(domain.low[time] + share * domain.lengths[time])

    def _field(self, pieces: list[Piece]) -> tuple[Field, list[Solved]]:
        axes = self.problem.domain.axes
        whole = TiledField.joined([piece.field for piece in pieces])
        solved = Solved(self.whole, whole.at, pieces[-1].estimates.constants)
        return whole.as_field((CELLS[axes],) * axes, self.probes), [solved]

    def _errors(self, pieces: list[Piece], trainer: Trainer) -> list[tuple[float, float]]:
        """An unknown that nothing fixes has no error."""
        problem, time = self.problem, self.problem.domain.time or 0
        fixed = [k for k in range(len(problem.unknowns)) if not checks.floating(problem, k)]
        if not fixed:
            return []
        finer = FinerSolve(self._setup(FINER), pieces, fixed)
        trainer.aside(finer, Limits(), "error estimate")
        starts = (self._time(piece.tiles.boxes[:, 0, time].min()) for piece in pieces)
        return list(zip(starts, finer.errors(), strict=False))

    def _other_solution(self, setup: Setup, found: TiledField, trainer: Trainer) -> str | None:
        """How another solution differs. A very rough solve usually shows that there is none."""
        very_rough, rough = (replace(setup, tolerance=own) for own in (FAILED, ROUGH))
        return self._restart(very_rough, found, trainer) and self._restart(rough, found, trainer)

    def _restart(self, setup: Setup, found: TiledField, trainer: Trainer) -> str | None:
        """Solve from where the unknowns that enter nonlinearly have the other sign. If that ends
        elsewhere: how the two solutions differ."""
        slopes = (slope for equation in self.problem.all_equations for slope in equation.slopes)
        signs = self.probes.new_ones(len(self.problem.unknowns), 1)
        signs[[symbol.which for slope in slopes for symbol in slope.of_kind("unknown")]] = -1
        start = self._start(setup, lambda x: signs * found.at(x))
        driver = Driver(adaptive := tiles.Probe(start))
        trainer.aside(driver, _SECOND_START, "second start")
        if not driver.errors.best <= FAILED:
            return None
        first, second = found.at(self.probes), adaptive.to_best().field.at(self.probes)
        size = first.abs().amax(1).maximum(adaptive.fit.system().units.amin(0))
        change = (second - first).abs() / size[:, None]
        for k in range(len(first)):
            if checks.floating(self.problem, k):
                change[k] = 0
        if not change.max() > _DISTINCT:
            return None
        k, point = divmod(int(change.argmax()), change.shape[1])
        domain = self.problem.domain
        x = domain.from_unit(self.probes[: domain.axes, point, None])[:, 0]
        return (
            f"{self.problem.unknowns[k]} is {second[k, point]:.3g}, not {first[k, point]:.3g}, at "
            f"{self.problem.describe([float(f'{value:.3g}') for value in x])}"
        )


def _largest(slabs: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for slab in slabs for name in slab)
    return {name: float(np.max([slab.get(name, 0) for slab in slabs])) for name in names}
