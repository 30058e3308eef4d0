"""Fit scattered rows level by level: one network, then ever finer tiles on what is left."""

import json
import math
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields import render
from inr_cli.fields.budget import largest
from inr_cli.fields.field import Field
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fields.network import Network
from inr_cli.fitting.driver import Errors, Step
from inr_cli.fitting.scattered import smoothness as search
from inr_cli.fitting.scattered.level import Level, Piece, Smoothness, blank_network, pieces
from inr_cli.fitting.settings import FieldSettings
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Reason, State

# The factor between two levels' tiles, by the number of axes.
_REFINEMENT = {1: 16, 2: 4, 3: 2}
_MARGIN = 1 / 6  # of a tile's side
_NEURONS_A_ROW, _FEWEST_NEURONS = 4, 512  # enough to interpolate
# Up to this many rows, one network interpolates them. Beyond it, tiles do that for less.
_MOST_INTERPOLATED = 3000
_WIDEST, _COARSE_WIDTH, _TILE_WIDTH, _NARROWEST_TILE = 8192, 1024, 512, 32
_SEARCHED_ROWS = 600  # for the first network's stretch
_LEAST_GAIN = 0.98  # of the held-out error, for a level to stay
_FEWEST_TO_REFINE = 200  # rows in the fullest tile


class Rows(NamedTuple):
    positions: Tensor  # [rows, axes] in the layout, on the host
    values: Tensor  # [rows, channels], standardised

    def less(self, field: Field | None, compute: Compute) -> Tensor:
        return self.values - (render.at(field, self.positions, compute) if field else 0)


class LevelChoice(NamedTuple):
    tile: int
    width: int
    smoothness: Smoothness
    penalties: list[float]


class Multilevel:
    """Implements `Adaptive`. A round tries one more level, which stays if it lowers the error at
    the held-out rows. The layout has `cells` along each axis, which span the `extents`."""

    def __init__(
        self,
        rows: Rows,
        held_out: Rows,
        cells: int,
        extents: list[float],
        settings: FieldSettings,
        compute: Compute,
    ) -> None:
        self.rows, self.held_out, self.cells, self.extents = rows, held_out, cells, extents
        self.settings, self.compute, self.axes = settings, compute, len(extents)
        self.choices: list[LevelChoice] = []
        self.field: Field | None = None  # of the levels that stayed
        self._finer: tuple[Level, list[Piece], int] | None = None  # the next, its rows and its tile

    def _layout(self, tile: int) -> Layout:
        return Layout((Axis.cut(self.cells, tile, _MARGIN * tile),) * self.axes)

    def _network(self, width: int) -> Network:
        model = self.settings.model.model_copy(update={"width": width})
        return Network(model, self.axes, self.rows.values.shape[1])

    def _level(self, tile: int, width: int) -> Level:
        return Level(self._layout(tile), self._network(width), self.settings.seed, self.compute)

    def _pieces(self, tile: int, rows: Rows, below: Field | None) -> list[Piece]:
        return pieces(self._layout(tile), rows.positions, rows.less(below, self.compute))

    def _affordable(self, width: int, tile: int, used: int) -> int:
        """The width, or less if --params asks for that. `used` tiles have rows."""
        if self.settings.model.width or not self.settings.params:
            return self.settings.model.width or width
        network = self._network(width)
        blanks = blank_network(network).size * (self._layout(tile).networks - used)
        left = self.settings.params - blanks - (self.field.parameters if self.field else 0)
        model = self.settings.model
        return min(width, largest(model, self.axes, network.outputs, left // used).width)

    def _first_choice(self) -> LevelChoice:
        tile, count = self.cells, len(self.rows.values)
        width = min(max(_NEURONS_A_ROW * count, _FEWEST_NEURONS), _WIDEST)
        if count > _MOST_INTERPOLATED:
            width = _COARSE_WIDTH if self.axes in _REFINEMENT else 2 * _COARSE_WIDTH
        width, (whole,) = self._affordable(width, tile, 1), self._pieces(tile, self.rows, None)
        few = whole.thinned(_SEARCHED_ROWS)
        level = self._level(tile, min(width, _NEURONS_A_ROW * _SEARCHED_ROWS))
        moves = [*search.stretches(self.axes), search.order, search.corner, search.order_and_corner]
        best, penalties = search.best_smoothness(
            level, [few], search.first_guesses(self.extents), 2 * moves
        )
        if count > _SEARCHED_ROWS:
            level = self._level(tile, width)
            best, penalties = search.best_smoothness(level, [whole], [best], [search.order])
        return LevelChoice(tile, width, best, penalties)

    def _finer_level(self) -> tuple[Level, list[Piece], int] | None:
        last = self.choices[-1]
        if self.axes not in _REFINEMENT or last.tile == 1:
            return None
        if max(len(p.y) for p in self._pieces(last.tile, self.rows, None)) < _FEWEST_TO_REFINE:
            return None
        tile = last.tile // _REFINEMENT[self.axes]
        parts = self._pieces(tile, self.rows, self.field)
        wanted = _NEURONS_A_ROW * sum(len(piece.y) for piece in parts) // len(parts)
        width = self._affordable(min(max(wanted, _NARROWEST_TILE), _TILE_WIDTH), tile, len(parts))
        return (self._level(tile, width), parts, tile) if width >= _NARROWEST_TILE else None

    def _finer_choice(self, level: Level, parts: list[Piece], tile: int) -> LevelChoice:
        start = self.choices[-1].smoothness._replace(corner=4.0)
        moves = [search.order, search.corner, search.order_and_corner]
        return LevelChoice(
            tile, level.network.width, *search.best_smoothness(level, parts, [start], moves)
        )

    def _with(self, choice: LevelChoice, rows: Rows, below: Field | None) -> Field:
        parts = self._pieces(choice.tile, rows, below)
        field = self._level(choice.tile, choice.width).fit(
            parts, choice.smoothness, choice.penalties
        )
        field.coarse = below
        return field

    def solve(self) -> Step:
        choice = self._finer_choice(*self._finer) if self._finer else self._first_choice()
        self._trial = choice, self._with(choice, self.rows, self.field)
        return Step(math.nan)  # a direct solve needs no loss

    def measure(self) -> float:
        return float(self.held_out.less(self._trial[1], self.compute).square().mean())

    def keep(self, error: float, best: float) -> bool:
        (choice, field), budget = self._trial, self.settings.params or math.inf
        if self.field and not (error < _LEAST_GAIN * best and field.parameters <= budget):
            return False
        self.choices.append(choice)
        self.field = field
        return True

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        if self.field is not self._trial[1]:
            errors.recent.pop()  # so that the last one shown is the result's
            return "converged"
        self._finer = self._finer_level()
        return None if self._finer else "converged"

    def fitted_to(self, rows: Rows) -> Field:
        """The chosen levels, on other rows."""
        field = None
        for choice in self.choices:
            field = self._with(choice, rows, field)
        assert field is not None
        return field

    def state_dict(self) -> State:
        """The choices alone, since the weights follow from them."""
        return {"choices": torch.tensor(list(json.dumps(self.choices).encode()), dtype=torch.uint8)}

    def load_state_dict(self, state: State) -> None:
        self.choices = [
            LevelChoice(tile, width, Smoothness(order, corner, tuple(stretch)), penalties)
            for tile, width, (order, corner, stretch), penalties in json.loads(
                bytes(state["choices"].tolist())
            )
        ]
        self.field = self.fitted_to(self.rows)
        self._finer = self._finer_level()
