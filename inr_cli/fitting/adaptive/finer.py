"""An estimate of the error: the same tiles, solved again with more neurons and other points."""

from dataclasses import replace

import torch
from torch import Tensor

from inr_cli.fitting.adaptive.readouts import Piece, ReadoutFit, Setup
from inr_cli.loop import Progress, State
from inr_cli.terms.readouts import TiledField
from inr_cli.terms.tile_system import TileSystem

_MOST_STEPS = 6  # of a slab
_PARTED = 0.3  # two solutions that differ by so much have nothing more to say


class FinerSolve:
    """Implements `Learner`. Slabs go on from the finer ones before them, so errors add up and grow
    as they do in the solution itself. It is quick, and so is never saved."""

    def __init__(self, setup: Setup, pieces: list[Piece]) -> None:
        self.setup, self.pieces, self.steps = setup, pieces, 0
        # For each slab and channel: the integrals of the squared difference and of the square.
        self.integrals: list[Tensor] = []
        self.is_done = False
        self._begin(None)

    def _begin(self, earlier: TiledField | None) -> None:
        piece = self.pieces[len(self.integrals)]
        setup = replace(self.setup, statement=self.setup.statement.slab(earlier))
        self.fit, self._slab_steps = ReadoutFit(setup, piece.tiles, piece.estimates), 0
        self.fit.ridge = piece.ridge
        self._coarse = self.fit.adopt(piece.field.at).values(self.fit.readouts)

    def advance(self, spent: float) -> Progress:
        fit = self.fit
        fit.step()
        self.steps, self._slab_steps = self.steps + 1, self._slab_steps + 1
        if fit.converged or self._slab_steps == _MOST_STEPS:
            self.integrals.append(self._integrals(fit.system()))
            difference, square = torch.stack(self.integrals).unbind(1)
            has_parted = not (difference[-1] <= _PARTED**2 * square.amax(0)).all()
            self.is_done = has_parted or len(self.integrals) == len(self.pieces)
            if not self.is_done:
                self._begin(fit.field)
        done = len(self.integrals) / len(self.pieces)
        return Progress(self.steps, 0.0, "converged" if self.is_done else None, done)

    def _integrals(self, system: TileSystem) -> Tensor:
        """A channel that is 0 counts by the size at which it would matter."""
        fit = self.fit
        values, volume = fit.values(fit.readouts), fit.space.widths.prod(1).sum()
        difference, square = ((own.square() @ fit.share) for own in (values - self._coarse, values))
        return volume * torch.stack(
            [difference, square.maximum((1e-3 * system.units.amin(0)).square())]
        )

    def errors(self) -> list[float]:
        """The worst channel's relative L2 error up to the end of each slab. There are fewer if
        the two solutions parted, and none after an interruption."""
        if not self.is_done:
            return []
        difference, square = torch.stack(self.integrals).unbind(1)
        errors = (difference.cumsum(0) / square.cumsum(0)).sqrt().nan_to_num(1).amax(1).tolist()
        return errors if len(errors) == len(self.pieces) else [*errors, max(*errors, _PARTED)]

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
