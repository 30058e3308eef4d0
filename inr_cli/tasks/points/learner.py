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
from inr_cli.fitting.settings import FieldSettings
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Progress, State
from inr_cli.tasks import box
from inr_cli.tasks.points import search
from inr_cli.tasks.points.level import Level, Piece, Smoothness, blank_network, pieces

# Of the layout along each axis, by their number; and the factor between two levels' tiles.
CELLS = box.CELLS | {1: 4096, 3: 64}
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


class Choice(NamedTuple):
    tile: int
    width: int
    smoothness: Smoothness
    penalties: list[float]


class LevelLearner:
    """A step adds a level, which stays if it lowers the error at the held-out rows."""

    def __init__(
        self,
        rows: Rows,
        held_out: Rows,
        extents: list[float],
        settings: FieldSettings,
        compute: Compute,
    ) -> None:
        self.rows, self.held_out, self.extents = rows, held_out, extents
        self.settings, self.compute, self.axes = settings, compute, len(extents)
        self.choices: list[Choice] = []
        self.field: Field | None = None

    def _layout(self, tile: int) -> Layout:
        return Layout((Axis.cut(CELLS[self.axes], tile, _MARGIN * tile),) * self.axes)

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

    def _first_choice(self) -> Choice:
        tile, count = CELLS[self.axes], len(self.rows.values)
        width = min(max(_NEURONS_A_ROW * count, _FEWEST_NEURONS), _WIDEST)
        if count > _MOST_INTERPOLATED:
            width = _COARSE_WIDTH if self.axes in _REFINEMENT else 2 * _COARSE_WIDTH
        width, (whole,) = self._affordable(width, tile, 1), self._pieces(tile, self.rows, None)
        few = whole.thinned(_SEARCHED_ROWS)
        level = self._level(tile, min(width, _NEURONS_A_ROW * _SEARCHED_ROWS))
        moves = [*search.stretches(self.axes), search.order, search.corner, search.order_and_corner]
        best, penalties = search.climb(level, [few], search.first_guesses(self.extents), 2 * moves)
        if count > _SEARCHED_ROWS:
            level = self._level(tile, width)
            best, penalties = search.climb(level, [whole], [best], [search.order])
        return Choice(tile, width, best, penalties)

    def _next_choice(self) -> Choice | None:
        last = self.choices[-1]
        if self.axes not in _REFINEMENT or last.tile == 1:
            return None
        if max(len(p.y) for p in self._pieces(last.tile, self.rows, None)) < _FEWEST_TO_REFINE:
            return None
        tile = last.tile // _REFINEMENT[self.axes]
        parts = self._pieces(tile, self.rows, self.field)
        wanted = _NEURONS_A_ROW * sum(len(piece.y) for piece in parts) // len(parts)
        width = self._affordable(min(max(wanted, _NARROWEST_TILE), _TILE_WIDTH), tile, len(parts))
        if width < _NARROWEST_TILE:
            return None
        start = last.smoothness._replace(corner=4.0)
        moves = [search.order, search.corner, search.order_and_corner]
        return Choice(tile, width, *search.climb(self._level(tile, width), parts, [start], moves))

    def _with(self, choice: Choice, rows: Rows, below: Field | None) -> Field:
        level, parts = (
            self._level(choice.tile, choice.width),
            self._pieces(choice.tile, rows, below),
        )
        field = level.fit(parts, choice.smoothness, choice.penalties)
        field.coarse = below
        return field

    def _error(self, field: Field | None) -> float:
        return float(self.held_out.less(field, self.compute).square().mean()) if field else math.inf

    def advance(self, spent: float) -> Progress:
        before = self._error(self.field)
        if choice := self._next_choice() if self.choices else self._first_choice():
            field = self._with(choice, self.rows, self.field)
            after, affordable = self._error(field), self.settings.params or math.inf
            if not self.field or (after < _LEAST_GAIN * before and field.parameters <= affordable):
                self.field = field
                self.choices.append(choice)
                return Progress(len(self.choices), after)
        return Progress(len(self.choices), before, "converged")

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
            Choice(tile, width, Smoothness(order, corner, tuple(stretch)), penalties)
            for tile, width, (order, corner, stretch), penalties in json.loads(
                bytes(state["choices"].tolist())
            )
        ]
        self.field = self.fitted_to(self.rows) if self.choices else None
