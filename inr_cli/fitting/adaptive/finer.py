"""Estimates of the error, from solving again with more neurons and other points."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.fitting.adaptive.growth import widened
from inr_cli.fitting.adaptive.network import Sampled, Schedule
from inr_cli.fitting.adaptive.readouts import Piece, ReadoutFit, Setup
from inr_cli.loop import Progress
from inr_cli.solvers.dense import Linearized, damped_solver, lower_gram
from inr_cli.terms.collocation import Trained
from inr_cli.terms.local import Kind, values_of
from inr_cli.terms.readouts import TiledField
from inr_cli.terms.tile_system import TileSystem

_MOST_STEPS = 6  # of a slab
_PARTED = 0.3  # two solutions that differ by so much have nothing more to say
_MOST_COLUMNS, _MOST_PARAMETERS = 2400, 30_000  # of one network: that move, and in all
_WIDER = 1.3
_DAMPING = 1e-13
_SEED = 2**51  # training never draws with it


class FinerSolve:
    """Implements `Stepper`. Slabs go on from the finer ones before them, so errors add up and grow
    as they do in the solution itself."""

    def __init__(self, setup: Setup, pieces: list[Piece], channels: list[int]) -> None:
        self.setup, self.pieces, self.channels, self.steps = setup, pieces, channels, 0
        # For each slab and channel: the integrals of the squared difference and of the square.
        self.integrals: list[Tensor] = []
        self.is_done = False
        self._begin(None)

    def _begin(self, earlier: TiledField | None) -> None:
        piece = self.pieces[len(self.integrals)]
        setup = replace(self.setup, statement=self.setup.statement.slab(earlier))
        self.fit, self._slab_steps = ReadoutFit(setup, piece.tiles, piece.estimates), 0
        self.fit.ridge = piece.ridge
        self._coarse = piece.field.at(self.fit.adopt(piece.field.at).positions())

    def advance(self, spent: float) -> Progress:
        fit = self.fit
        fit.step()
        self.steps, self._slab_steps = self.steps + 1, self._slab_steps + 1
        if fit.converged or self._slab_steps == _MOST_STEPS:
            self.integrals.append(self._integrals(fit.system())[:, self.channels])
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
        return volume * torch.stack([difference, square.maximum(system.units.amin(0).square())])

    def errors(self) -> list[float]:
        """The worst channel's relative L2 error up to the end of each slab. There are fewer if
        the two solutions parted, and none after an interruption."""
        if not self.is_done:
            return []
        difference, square = torch.stack(self.integrals).unbind(1)
        errors = (difference.cumsum(0) / square.cumsum(0)).sqrt().nan_to_num(1).amax(1).tolist()
        return errors if len(errors) == len(self.pieces) else [*errors, max(*errors, _PARTED)]


def network_error(
    problem: Sampled, schedule: Schedule, trained: Trained, weights: Mapping[Kind, float], x: Tensor
) -> Tensor | None:
    """[channels, points] at x [axes, points]: what one undamped Gauss-Newton step of a wider
    network would change. That solves the linearised equation for the error."""
    bank, network = trained.bank, trained.bank.network
    if network.size > _MOST_PARAMETERS:
        return None
    if network.size < _MOST_COLUMNS and network.model.can_widen:
        wider = network.settings.model_copy(update={"width": math.ceil(_WIDER * network.width) + 4})
        network = Network(wider, network.inputs, network.outputs)
        bank = widened(bank, schedule.growth.initialized(network, _SEED % 2**32 + 1))
    theta = Trained(bank, trained.scalars).theta
    points = math.ceil(2 * min(network.size, _MOST_COLUMNS) / network.outputs)
    rows = problem.validate(Trained(bank, trained.scalars), 3 * points, _SEED).thinned(
        points, weights
    )
    residuals, jacobian = rows.linearize(theta)
    count = min(theta.shape[1], _MOST_COLUMNS)
    moving = torch.arange(1, count + 1, device=theta.device) * theta.shape[1] // count - 1
    jacobian = jacobian[:, moving]
    at = Linearized(theta, residuals, jacobian, lower_gram(jacobian, problem.compute))
    step = damped_solver(at, _DAMPING, torch.ones_like(jacobian[0]))(residuals)
    # The change is taken along the tangent, from a step too short to bend.
    length = 1e-6 / step.abs().max().clamp(min=1e-6)
    moved = Bank(network, theta.index_add(1, moving, length * step[None])[:, : network.size])
    before, after = (problem.frame.at(own, x, values_of(network.outputs)) for own in (bank, moved))
    return (after - before) / length.cpu()
