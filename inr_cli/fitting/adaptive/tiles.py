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
_SINGULAR_GAIN = 8.0  # a split gains more wherever the solution is smooth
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
        tamed = max(min(_TAMING_COST * best, UNSOLVED), self.setup.tolerance)
        allowed = tamed if self.closing else best
        if is_kept := error < allowed or (best > _RESOLVED and not self.closing):
            self.best = self.fit.state_dict()
        return is_kept

    def to_best(self) -> ReadoutFit:
        """Go back to the fit that was kept."""
        if not self.best["readouts"].equal(self.fit.readouts):
            self.fit, self.measured = ReadoutFit.restored(self.setup, self.best), None
            self.before = self.fit.readouts
        return self.fit

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        error, tolerance = errors.recent[-1], self.setup.tolerance
        if not math.isfinite(error):
            return "converged"
        self.counts.append(len(self.fit.ridge))
        self.changes.append(self._change())
        # A ridge would ruin a rough fit, whose read-outs are all wild. Finer tiles calm them.
        is_open = error > tolerance or (error > _RESOLVED and bool(self._is_wild().any()))
        if is_open and not self.closing and not self.is_stalled(errors):
            is_found = min(error, self.changes[-1]) < UNSOLVED
            if self.split(self.cuts(), is_found and errors.stalled(1, _SINGULAR_GAIN)):
                return None
        was_refused = self.closing and error != errors.best
        self.closing = self.closing or is_open
        self.to_best()
        if errors.best < UNSOLVED and not was_refused and self._tame():
            if not self.closing:  # finer tiles can still make up for the larger ridge
                errors.best, errors.recent, self.changes = math.inf, [], [math.inf]
            return None
        return "target" if errors.best <= tolerance else "converged"

    def _change(self) -> float:
        """Of the field since its tiles were split, in the worst channel's units."""
        fit = self.fit
        squares = fit.values(fit.readouts - self.before).square() @ fit.share
        return float((squares.sqrt() / fit.system().units.amin(0)).max())

    def _is_wild(self) -> torch.Tensor:
        """[tiles]: whether the read-outs are too large for float32, and the ridge can rise."""
        return (self._readout_sizes() > _READOUTS[1]) & (self.fit.ridge < _LARGEST_RIDGE)

    def _tame(self) -> bool:
        """Raise the ridge of wild tiles. False if there are none."""
        is_wild = self._is_wild()
        self.fit.ridge = self._steered_ridge().where(is_wild, self.fit.ridge)
        return bool(is_wild.any())

    def is_stalled(self, errors: Errors) -> bool:
        """Whether more tiles would cost much and bring little."""
        error, tolerance = errors.recent[-1], self.setup.tolerance
        is_large = self.fit.readouts.numel() > _FEW_UNKNOWNS
        # Near a singularity the residual falls more slowly than the error, which the changes show.
        if error < _RESOLVED and max(self.changes[-2:]) < tolerance:
            return True
        if is_large and error < 10 * tolerance and errors.stalled(1, _SINGULAR_GAIN):
            return True
        # No tiles lead out of a local minimum.
        if error > UNSOLVED and not self.fit.converged and errors.stalled(4, 2 * _GAIN):
            return True
        # An ill-conditioned problem ends at its rounding errors, with a field that has settled.
        has_settled = self.changes[-1] < min(_RESOLVED, min(self.changes[-2:-1], default=0) / 10)
        has_grown = self._rounds_since(1.5, errors) == 1
        if has_settled and has_grown and error < UNSOLVED and errors.stalled(1, 2 * _GAIN):
            return True
        # A plateau may last while a few tiles are split, but not while their number grows.
        rounds = min(16, self._rounds_since(8, errors)) if is_large else 16
        if min(errors.recent) < _RESOLVED:
            rounds = min(4, self._rounds_since(2.5, errors))
        return errors.stalled(rounds, _GAIN)

    def _rounds_since(self, growth: float, errors: Errors) -> int:
        """Since there were fewer tiles by this factor."""
        counts = self.counts[-len(errors.recent) :]
        return sum(growth * count > counts[-1] for count in counts)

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


class Probe(AdaptiveTiles):
    """A solve that is only looked at, in float64, so its read-outs may be of any size."""

    def _is_wild(self) -> torch.Tensor:
        return torch.zeros_like(self.fit.ridge, dtype=torch.bool)
