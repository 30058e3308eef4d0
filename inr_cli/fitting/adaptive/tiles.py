"""Tiles that share their hidden layers, split until the residual is small.

A round is Gauss-Newton on the read-outs. The residuals then say which tiles to split, and the
tiles' Legendre coefficients say along which axes.
"""

import math

import numpy as np
import torch

from inr_cli.fitting.adaptive import cells, indicators
from inr_cli.fitting.adaptive.basis import RIDGE
from inr_cli.fitting.adaptive.indicators import Residuals
from inr_cli.fitting.adaptive.readouts import Estimates, Function, ReadoutFit, Setup
from inr_cli.fitting.driver import Errors, Step
from inr_cli.loop import Reason, State, prefixed, within
from inr_cli.process import memory_limit

UNSOLVED = 1e-2  # a residual above which a layer or a wave may not have been found yet
_RESOLVED = 1e-4  # and one below which a plateau is the end
NARROWEST = 2.0**-40  # of an axis
_FEW_UNKNOWNS = 30_000  # so many are tried before a residual that does not fall ends the solve
_GAIN = 1.5  # a smaller one is a stall
# Read-outs, in units of the field: the ridge steers them to the first, and the final ones are below
# the second, so that float32 evaluates them to about 5e-5.
_READOUTS = (100.0, 400.0)
_LARGEST_RIDGE, _TAMING_COST = 1e-2, 10.0
_TILE_MATRICES = 12  # a step's memory, in squares of a tile's unknowns


def start(setup: Setup, first: np.ndarray, guess: Function, estimates: Estimates) -> ReadoutFit:
    """On the cells `first`. No tile may be its own neighbour across a periodic axis."""
    wraps = np.isin(np.arange(first.shape[2]), setup.statement.periodic)
    first = cells.split(first, wraps & (cells.widths(first) == 1), setup.statement.split)
    fit = ReadoutFit(setup, setup.statement.tiles(first), estimates).adopt(guess)
    fit.rescale()
    return fit


class AdaptiveTiles:
    """Implements `Adaptive`."""

    most_steps = 15  # in a round

    def __init__(self, fit: ReadoutFit) -> None:
        self.setup, self.fit = fit.setup, fit
        self.round_steps = 0
        self.counts: list[int] = []  # of the tiles in each round
        self.changes: list[float] = []  # of the field in each round, over its size
        self.closing = False  # no more tiles are split
        self.best, self.before = fit.state_dict(), fit.readouts
        self.measured: Residuals | None = None  # of the fit as it is now

    def solve(self) -> Step:
        self.fit.step()
        self.measured = None
        self.round_steps += 1
        loss = math.sqrt(self.fit.loss.exact / len(self.fit.ridge))
        is_over = (
            self.fit.converged or self.round_steps == self.most_steps or not math.isfinite(loss)
        )
        self.round_steps *= not is_over
        return Step(loss, is_over)

    @property
    def residuals(self) -> Residuals:
        self.measured = self.measured or indicators.residuals(self.fit)
        return self.measured

    def measure(self) -> float:
        return self.residuals.total

    def keep(self, error: float, best: float) -> bool:
        """Finer tiles are the better ones, until rounding makes them worse. Smaller read-outs are
        worth a little of the accuracy."""
        allowed = max(_TAMING_COST * best, self.setup.tolerance) if self.closing else best
        if is_kept := error < allowed or (best > _RESOLVED and not self.closing):
            self.best = self.fit.state_dict()
        return is_kept

    def to_best(self) -> ReadoutFit:
        """Go back to the fit that was kept."""
        if not self.best["readouts"].equal(self.fit.readouts):
            self.fit, self.measured = ReadoutFit.restored(self.setup, self.best), None
        return self.fit

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        error, tolerance, fit = errors.recent[-1], self.setup.tolerance, self.fit
        if not math.isfinite(error):
            return "converged"
        self.counts.append(len(fit.ridge))
        change = fit.values(fit.readouts - self.before).square() @ fit.share
        self.changes.append(float((change.sqrt() / fit.system().units.amin(0)).max()))
        if error > tolerance and not self.closing:
            is_singular = error < UNSOLVED and errors.stalled(1, 8)
            if not self.is_stalled(errors) and self.split(self.cuts(), is_singular):
                return None
        was_refused = self.closing and error != errors.best
        self.closing, fit = self.closing or error > tolerance, self.to_best()
        is_wild = (self._readout_sizes() > _READOUTS[1]) & (fit.ridge < _LARGEST_RIDGE)
        if errors.best < UNSOLVED and is_wild.any() and not was_refused:
            fit.ridge = self._steered_ridge().where(is_wild, fit.ridge)
            if not self.closing:  # finer tiles can still make up for the larger ridge
                errors.best, errors.recent, self.changes = math.inf, [], [math.inf]
            return None
        return "target" if errors.best <= tolerance else "converged"

    def is_stalled(self, errors: Errors) -> bool:
        """Near a singularity the residual falls more slowly than the error, which the changes show.
        A plateau may last while a few tiles are split, but not while their number grows."""
        if errors.recent[-1] < _RESOLVED and max(self.changes[-2:]) < self.setup.tolerance:
            return True
        counts, rounds = self.counts[-len(errors.recent) :], 16

        def since(growth: float) -> int:
            return sum(growth * count > counts[-1] for count in counts)

        is_settled = errors.recent[-1] < UNSOLVED and self.changes[-1] < _RESOLVED
        if is_settled and since(1.5) == 1 and errors.stalled(1, 2 * _GAIN):
            return True  # at the rounding errors of an ill-conditioned problem
        if min(errors.recent) < _RESOLVED:
            rounds = min(4, since(2.5))
        elif self.fit.readouts.numel() > _FEW_UNKNOWNS:
            rounds = min(rounds, since(8))
        return errors.stalled(rounds, _GAIN)

    def cuts(self) -> np.ndarray:
        """[tiles, axes]: where to split. The residual does not show where a boundary layer lies."""
        fit, system, boxes = self.fit, self.fit.system(), self.fit.space.boxes.numpy()
        on_edge = (boxes[:, 0] == 0) | (boxes[:, 1] == 1) | ~fit.tiles.whole[:, None]
        cuts = indicators.convected(system) & on_edge
        if self.residuals.total < UNSOLVED or not cuts.any():
            marked = indicators.marked(self.residuals, self.setup.tolerance)
            cuts = marked[:, None] & indicators.directions(fit, system)
        return cuts & (cells.widths(boxes) > NARROWEST)

    def _readout_sizes(self) -> torch.Tensor:
        """[tiles], over a quarter of the field's range; or of its unit, for a channel that is 0."""
        fit = self.fit
        low, high = fit.values(fit.readouts).aminmax(dim=1)
        size = ((high - low) / 4).maximum(1e-3 * fit.system().units.amin(0))
        return (fit.readouts[..., :-1].norm(dim=2) / size).amax(1)

    def _steered_ridge(self) -> torch.Tensor:
        """A tile that cannot fit its rows has read-outs as large as its misfit over its ridge."""
        return (self.fit.ridge * self._readout_sizes() / _READOUTS[0]).clamp(RIDGE, _LARGEST_RIDGE)

    def finer_cells(self, cuts: np.ndarray) -> np.ndarray:
        unique, cell = np.unique(self.fit.space.boxes.numpy(), axis=0, return_inverse=True)
        along = np.zeros((len(unique), cuts.shape[1]), bool)
        np.logical_or.at(along, cell.ravel(), cuts)
        return cells.split(unique, along, self.setup.statement.split)

    def split(self, cuts: np.ndarray, is_singular: bool) -> bool:
        """False if there is nothing to split, or no memory for it."""
        before, finer = self.fit, self.finer_cells(cuts)
        needed = 8 * _TILE_MATRICES * before.readouts[0].numel() ** 2 * len(finer)
        if not cuts.any() or needed > memory_limit() / 2:
            return False
        ridge = self._steered_ridge()
        self.fit = fit = ReadoutFit(self.setup, self.setup.statement.tiles(finer), before.estimates)
        parent = before.space.layout.tile_of(torch.tensor(fit.tiles.boxes.mean(1)))
        is_new = torch.tensor((before.tiles.boxes[parent.numpy()] != fit.tiles.boxes).any((1, 2)))
        fit.readouts = before.readouts[parent]
        fit.ridge = fit.ridge.where(is_new, before.ridge[parent])
        if is_singular:  # the new tiles will fit little better than their parents
            fit.ridge = (ridge[parent] / (1 + 3 * is_new)).clamp(min=RIDGE)
        self.before = fit.adopt(before.field.at, is_new.nonzero()[:, 0].tolist()).readouts
        return True

    def state_dict(self) -> State:
        own = {
            "rounds": torch.tensor([self.round_steps, self.closing, *self.counts]),
            "changes": torch.tensor(self.changes, dtype=torch.float64),
            "before": self.before,
        }
        return prefixed("fit", self.fit.state_dict()) | prefixed("best", self.best) | own

    def load_state_dict(self, state: State) -> None:
        self.fit, self.measured = ReadoutFit.restored(self.setup, within("fit", state)), None
        self.best, self.before = within("best", state), state["before"]
        self.round_steps, closing, *self.counts = state["rounds"].tolist()
        self.closing, self.changes = bool(closing), state["changes"].tolist()
