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
from inr_cli.equations.window import Solved, Window, constant
from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.settings import ModelSettings
from inr_cli.fields.units import Units
from inr_cli.fitting.adaptive import cells, tiles, uncertainty
from inr_cli.fitting.adaptive.basis import FINER, RESOLUTION, Resolution, choose_basis
from inr_cli.fitting.adaptive.cells import Wanted
from inr_cli.fitting.adaptive.finer import FinerSolve
from inr_cli.fitting.adaptive.readouts import Estimates, Function, Piece, Setup
from inr_cli.fitting.adaptive.slabs import Marching
from inr_cli.fitting.adaptive.tiles_data import FIRST_WEIGHT, TilesWithData
from inr_cli.fitting.driver import Driver
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, Trainer
from inr_cli.tasks.box import CELLS
from inr_cli.tasks.pde.model import PdeModel
from inr_cli.tasks.pde.settings import PdeSettings
from inr_cli.tasks.pde.solution import DISPLAY, FAILED, Solution, is_complete, limits
from inr_cli.terms.readouts import Space, TiledField

_MOST_READOUTS = 1300  # of one tile, whose cost goes with their cube
_FIRST_WAVES = 3.0  # times the frequency that a tile holds: the first tiles are this coarse
_FINEST_START = {1: 1 / 256, 2: 1 / 16, 3: 1 / 2}  # of an axis, but for a narrow source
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
        compute: Compute,
    ) -> None:
        self.whole, self.problem, self.settings = whole, whole.problem, settings
        self.peaks, self.earlier = peaks, earlier
        self.host = replace(compute, device=torch.device("cpu"))
        # Neither a narrow source nor an evolution's growth shows in the sizes that the spec gives.
        known = (
            {}
            if peaks or self.problem.is_initial_value or self.problem.parameters
            else whole.units.residual
        )
        self.statement = OnTiles(self.problem, known)

    def _setup(self, resolutions: dict[int, Resolution]) -> Setup:
        problem, resolution = self.problem, resolutions[self.problem.domain.axes]
        model = ModelSettings(**self.settings.model.model_dump(exclude={"depth", "amplitude"}))
        order = max(len(s.stream) for equation in problem.equations for s in equation.unknowns)
        shape = problem.domain.axes, len(problem.unknowns)
        basis = choose_basis(model, shape, resolution, max(order, 1), self.settings.seed)
        return Setup(self.statement, basis, resolution, self.settings.tolerance, self.host)

    def _wanted(self) -> Wanted:
        """Tiles for the frequencies that the spec shows, its narrow sources, and `--init`'s."""
        domain = self.problem.domain
        held = _FIRST_WAVES * RESOLUTION[domain.axes].frequency
        regions = [cells.unit_cell(domain.axes)]
        widths = [
            np.clip(held / np.array([self.whole.units.frequency]), _FINEST_START[domain.axes], 1)
        ]
        for peak in self.peaks:
            centre = domain.to_unit(peak.centre[:, None]).T.numpy()
            own = peak.widths.numpy() / domain.lengths
            regions.append(np.stack([centre - own - 1e-15, centre + own + 1e-15], 1))
            widths.append(np.where(own > 0, 2 * own, 1)[None])
        if self.earlier and isinstance(layout := self.earlier.field.layout, Boxes):
            regions.append(layout.boxes[:, :, : domain.axes])
            widths.append(cells.widths(regions[-1]))
        return Wanted(np.concatenate(regions), np.concatenate(widths))

    def _guess(self) -> Function:
        return (
            self.earlier.at_shares if self.earlier else partial(constant, self.whole.units.offset)
        )

    def _estimates(self) -> Estimates:
        scale, guesses = (
            torch.tensor(own, dtype=torch.float64)
            for own in (self.whole.units.scale, self.whole.frame.guesses)
        )
        weight = FIRST_WEIGHT / math.sqrt(self._data_count()) if self.problem.observations else 1
        return Estimates(scale, torch.zeros_like(scale), guesses, torch.full_like(scale, weight))

    def _data_count(self) -> int:
        return sum(points.x.shape[1] for points in self.problem.observations.values())

    def solve(self, trainer: Trainer) -> Solution:
        setup = self._setup(RESOLUTION)
        solution, pieces = (self._marched if self.problem.is_initial_value else self._at_once)(
            setup, trainer
        )
        solution.undefined = next(
            (label for label, own in solution.residuals.items() if not math.isfinite(own)), None
        )
        if is_complete(solution.outcomes) and solution.residual < FAILED:
            finer = FinerSolve(self._setup(FINER), pieces)
            trainer.aside(finer, Limits(), "error estimate")
            time = self.problem.domain.time or 0
            starts = (self._time(piece.tiles.boxes[:, 0, time].min()) for piece in pieces)
            solution.errors = list(zip(starts, finer.errors(), strict=False))
        return solution

    def _time(self, share: float) -> float:
        domain, time = self.problem.domain, self.problem.domain.time or 0
        return float(domain.low[time] + share * domain.lengths[time])

    def _at_once(self, setup: Setup, trainer: Trainer) -> tuple[Solution, list[Piece]]:
        problem = self.problem
        first = cells.graded(
            cells.unit_cell(problem.domain.axes), self._wanted(), self.statement.split
        )
        fit = tiles.start(setup, first, self._guess(), self._estimates())
        adaptive = TilesWithData(fit) if problem.is_inverse else tiles.AdaptiveTiles(fit)
        outcome = trainer.run(
            driver := Driver(adaptive, setup.tolerance), limits(self.settings, []), "solve", DISPLAY
        )
        driver.finish()
        fit = adaptive.to_best()
        residuals, pieces = adaptive.residuals, [setup.piece(fit.state_dict())]
        centres = problem.domain.from_unit(fit.space.boxes.mean(1).T)
        solution = Solution(
            *self._field(pieces),
            [outcome],
            1,
            residuals.by_name,
            residuals.sizes,
            spread=lambda _: (
                (centres, torch.from_numpy(residuals.by_tile)) if len(fit.ridge) > 16 else None
            ),
        )
        if isinstance(adaptive, TilesWithData) and problem.parameters:
            solution.constants = uncertainty.on_tiles(
                fit, self._data_count() - checks.freedom(problem)
            )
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

    def _field(self, pieces: list[Piece]) -> tuple[Field, list[Solved]]:
        """Its outputs are about 1 in size, so that float32 loses no digits to an offset."""
        domain, basis = self.problem.domain, pieces[0].field.space.basis
        shape = (CELLS[domain.axes],) * domain.axes + (1,) * bool(domain.interfaces)
        boxes = np.concatenate([piece.tiles.boxes for piece in pieces])
        readouts = torch.cat([piece.field.readouts for piece in pieces])
        whole = TiledField(Space(basis, Boxes.of(boxes), domain.lengths), readouts)
        values = whole.at(domain.positions(Place().sample(domain, _PROBES, 0).x)).nan_to_num(
            0, 0, 0
        )
        offset = values.mean(1)
        scale = (values - offset[:, None]).abs().amax(1)
        scale = scale.where(scale > 0, 1)
        theta = readouts.clone()
        theta[..., -1] -= offset
        theta = (theta / scale[:, None]).mT.flatten(1)
        bank = Bank(basis.network, theta, hidden=basis.theta[:, : -theta.shape[1]])
        units = Units(offset=offset.tolist(), scale=scale.tolist())
        field = Field(Boxes.of(boxes, shape, bool(domain.interfaces)), [bank], units=units)
        return field, [Solved(self.whole, whole.at, pieces[-1].estimates.constants)]


def _largest(slabs: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for slab in slabs for name in slab)
    return {name: float(np.max([slab.get(name, 0) for slab in slabs])) for name in names}
