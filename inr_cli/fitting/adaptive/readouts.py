"""Gauss-Newton on the read-outs of fixed tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.boxes import Boxes
from inr_cli.fitting.adaptive.basis import RIDGE, Resolution
from inr_cli.fitting.adaptive.cells import Tiles
from inr_cli.kernels.compute import Compute
from inr_cli.loop import State
from inr_cli.solvers import coupled
from inr_cli.solvers.ridge import damped_solve
from inr_cli.terms.local import LocalTerm, values_of
from inr_cli.terms.readouts import Basis, Sampler, Space, TiledField, TiledTerm
from inr_cli.terms.tile_system import Loss, TileSystem, Weights

Function = Callable[[Tensor], Tensor]  # from positions [axes, points] to [channels, points]
_HALVINGS = 6  # of a step that raises the loss
_TRANSFER_RIDGE = 1e-7
OFFSET_ROUNDING = 1e-5  # of a channel's mean: the least spread that a residual can resolve
_HELD = 1e12  # the damping of a constant that must not move
_FREE_CONSTANT = 1e-7  # of the data's weight: damps a constant that nothing determines


class Statement(Protocol):
    """A problem of local terms, on whichever tiles it is given."""

    lengths: tuple[float, ...]  # of the axes, in the signal's units
    is_linear: bool
    split: float  # the share of a side at which a cell is cut
    periodic: list[int]  # axes

    def tiles(self, cells: np.ndarray) -> Tiles:
        """Those that these cells [count, 2, axes] hold."""

    def terms(self, layout: Boxes, resolution: Resolution, fresh: bool) -> list[LocalTerm]:
        """The first is the equations, with points in every tile."""

    def slab(self, earlier: TiledField | None) -> Self:
        """An evolution goes on from where `earlier` ends."""


class Estimates(NamedTuple):
    """What a fit hands on to the next, beside its field."""

    scale: Tensor  # [channels]: the field's spread; 0 while it is constant
    expected: Tensor  # [channels]: a guess of it. No residual is judged by that.
    least_scale: Tensor  # [channels]
    constants: Tensor
    data_weights: Tensor  # [channels]: of a misfit as large as `scale`


class Piece(NamedTuple):
    """A fit that is done: a slab of an evolution, or all of another problem."""

    field: TiledField
    tiles: Tiles
    ridge: Tensor
    estimates: Estimates


@dataclass(frozen=True)
class Setup:
    statement: Statement
    basis: Basis
    resolution: Resolution
    tolerance: float
    compute: Compute

    def piece(self, state: State) -> Piece:
        """From that of a `ReadoutFit`."""
        tiles = Tiles(*(state[name].numpy() for name in Tiles._fields))
        space = Space(self.basis, Boxes.of(tiles.boxes), self.statement.lengths)
        estimates = Estimates(*(state[name] for name in Estimates._fields))
        return Piece(TiledField(space, state["readouts"]), tiles, state["ridge"], estimates)


class ReadoutFit:
    """It starts with read-outs of 0."""

    def __init__(self, setup: Setup, tiles: Tiles, estimates: Estimates) -> None:
        self.setup, self.tiles, self.estimates = setup, tiles, estimates
        setup.basis.age()
        self.space = Space(setup.basis, Boxes.of(tiles.boxes), setup.statement.lengths)
        self.terms = self.bound_terms(fresh=False)
        (x, tile, _), channels = self.terms[0].term.sides[0], len(estimates.scale)
        self.x, self.share = x, self.terms[0].term.share
        self.values = Sampler(self.space, x, tile, self.terms[0].patches, values_of(channels))
        self.readouts = x.new_zeros(len(tiles.boxes), channels, setup.basis.size)
        self.ridge = x.new_full((len(tiles.boxes),), RIDGE)
        self.damping, self.loss = 0.0, Loss(math.inf, 0.0)
        self.converged = self.holds_constants = False

    @property
    def field(self) -> TiledField:
        return TiledField(self.space, self.readouts)

    def bound_terms(self, fresh: bool) -> list[TiledTerm]:
        terms = self.setup.statement.terms(self.space.layout, self.setup.resolution, fresh)
        return [TiledTerm(term, self.space) for term in terms]

    def positions(self) -> Tensor:
        """Of the equations' points, as a layout takes them."""
        further = torch.tensor(self.tiles.boxes[:, :, len(self.x) :].mean(1))
        return torch.cat([self.x, further[self.values.tile].T])

    def adopt(self, function: Function, tiles: Sequence[int] | None = None) -> Self:
        """Fit these tiles, or all, to a function at the points of their equations."""
        tiles, x = range(len(self.ridge)) if tiles is None else tiles, self.positions()
        parts = [x[:, self.values.patches[tile]] for tile in tiles]
        values = function(torch.cat(parts, 1)).split([part.shape[1] for part in parts], 1)
        alike: dict[Tensor, dict[int, Tensor]] = {}
        for tile, own in zip(tiles, values, strict=True):
            alike.setdefault(self.values.features[tile], {})[tile] = own
        for features, members in alike.items():
            targets = torch.cat([*members.values()])
            offset = targets[:, :1]  # so that a constant stays exactly that
            readouts = damped_solve(features[:, 0], (targets - offset).T, _TRANSFER_RIDGE).T
            readouts[:, -1:] += offset
            self.readouts[[*members]] = readouts.unflatten(0, (len(members), -1))
        return self

    def system(self) -> TileSystem:
        scale, expected, _, constants, data = self.estimates
        weights = Weights(scale, expected, self.ridge, data)
        return TileSystem(self.terms, self.readouts, constants, weights)

    def linear_solution(self, system: TileSystem, with_misfit: bool = True) -> coupled.Solution:
        (patches, totals), (*_, constants, data) = system.assemble(with_misfit), self.estimates
        damping = max(self.damping, _FREE_CONSTANT * min(float(data.min()), 1))
        return coupled.solve(
            lambda tile: system.rows(tile, patches[tile], self.damping),
            totals,
            torch.full_like(constants, _HELD if self.holds_constants else damping),
            self.space.layout.tree,
            self.setup.compute,
        )

    def step(self) -> None:
        """After a step that had to be much shortened, the next is damped."""
        system = self.system()
        first, step = system.first_loss(), self.linear_solution(system)
        self.loss = first
        length = self._take(step, system)
        self.rescale()
        is_done = self._has_converged(first, step.loss, length)
        self.converged = is_done and not self.holds_constants
        misfit = math.sqrt(first.exact / len(self.ridge))
        if length < 0.25 and not is_done:
            self.damping = max(10 * self.damping, misfit / 100)
        elif length == 1:
            self.damping = self.damping / 10 if self.damping > misfit / 1000 else 0.0

    def _take(self, step: coupled.Solution, system: TileSystem) -> float:
        """It is halved until the loss falls. Returns the share of it that was taken."""
        allowed = math.inf if self.setup.statement.is_linear else sum(self.loss)
        start = self.readouts, self.estimates
        for length in (0.5**k for k in range(_HALVINGS + 1)):
            loss = self._move(step, system, length, system)
            if loss.data < self.loss.data and allowed <= sum(loss) < math.inf:
                # Towards the data, the equations make a narrow curved valley. Go back into it.
                there = self.system()
                loss = self._move(self.linear_solution(there, with_misfit=False), there, 1, system)
            if sum(loss) < allowed:
                self.loss = loss
                return length
            self.readouts, self.estimates = start
        return 0.0

    def _move(
        self, step: coupled.Solution, system: TileSystem, length: float, judge: TileSystem
    ) -> Loss:
        """By this share of the system's step. The loss is in the judge's units."""
        change = step.own.view_as(self.readouts) * system.units[..., None]
        constants = self.estimates.constants + length * step.constants * system.constant_units
        self.readouts = self.readouts + length * change
        self.estimates = self.estimates._replace(constants=constants)
        return judge.loss(self.readouts, constants)

    def _has_converged(self, first: Loss, predicted: float, length: float) -> bool:
        """Whether the linearisation was as good as the tiles are, or little was left to gain."""
        if self.setup.statement.is_linear:
            return True
        exact, data = self.loss
        if self.damping or (data and sum(first) - predicted > exact + 1e-4 * data):
            return False
        is_linear = length == 1 and exact + data - predicted < exact / 2
        return is_linear or sum(first) - predicted < 0.2 * first.exact + 1e-6 * data

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and spread."""
        values = self.values(self.readouts)
        mean = values @ self.share
        return mean, ((values - mean[:, None]).square() @ self.share).sqrt()

    def rescale(self) -> None:
        """Follow the field's spread."""
        mean, spread = self.moments()
        found = spread.maximum(OFFSET_ROUNDING * mean.abs()) * (spread > 1e-14 * mean.abs())
        self.estimates = self.estimates._replace(scale=found.maximum(self.estimates.least_scale))

    def state_dict(self) -> State:
        numbers = self.ridge.new_tensor([self.damping, self.converged, *self.loss])
        state = {"readouts": self.readouts, "ridge": self.ridge, "numbers": numbers}
        tiles = {name: torch.tensor(array) for name, array in self.tiles._asdict().items()}
        return state | tiles | self.estimates._asdict()

    @classmethod
    def restored(cls, setup: Setup, state: State) -> Self:
        piece = setup.piece(state)
        fit = cls(setup, piece.tiles, piece.estimates)
        fit.readouts, fit.ridge = piece.field.readouts, piece.ridge
        fit.damping, converged, *loss = state["numbers"].tolist()
        fit.converged, fit.loss = bool(converged), Loss(*loss)
        return fit
