"""Fit scattered rows level by level: one network, then ever finer tiles on what is left."""

import json
import math
import time
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.budget import largest
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fields.network import Network
from inr_cli.fitting.driver import Driver, Errors, Step
from inr_cli.fitting.scattered import smoothness as search
from inr_cli.fitting.scattered.basis import Basis, Smoothness, top_frequency
from inr_cli.fitting.scattered.level import Level, Levels, blank_bank, tiles_with_rows
from inr_cli.fitting.scattered.rows import Rows
from inr_cli.fitting.scattered.smoothness import Covariance
from inr_cli.fitting.scattered.validation import Validation, planned
from inr_cli.fitting.settings import FieldSettings
from inr_cli.fitting.work import Work, completed
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Progress, Reason, State

# The factor between two levels' tiles, by the number of axes.
_REFINEMENT = {1: 16, 2: 4, 3: 2}
_MARGIN = 1 / 6  # of a tile's side
_NEURONS_A_ROW, _FEWEST_NEURONS, _NARROWEST_TILE = 4, 512, 32  # enough to interpolate
_STRETCH_ROWS, _DRAFT_ROWS = 400, 5000
_LEAST_GAIN = 0.98  # of the held-out error, for a level to stay
_LEAST_CROWDING = 1.3  # rows in a row's cell. With fewer, a level has seen all that there is.
_FINER = 1.5  # a level's top frequency over that of the one before, at least
_MOMENT = 0.2  # seconds


class Size(NamedTuple):
    """The most that a network has."""

    width: int
    cells: int


_FIRST, _DRAFT, _TILE = Size(8192, 2048), Size(1024, 256), Size(512, 256)
_MOST_FEATURES = 1 << 28  # rows times neurons of the first level. Beyond that, tiles cost less.


def _first_size(rows: int, axes: int) -> Size:
    narrowest = _FIRST.width // (4 if axes in _REFINEMENT else 2)
    return _FIRST._replace(width=min(max(_MOST_FEATURES // rows, narrowest), _FIRST.width))


class Survey(NamedTuple):
    """What is to be fitted."""

    rows: Rows  # with standardised values
    length: int  # of the layout, along each axis
    extents: list[float]  # of the axes, in their own units
    places: Tensor  # [places, axes], where the uncertainty is wanted
    holdout: float  # the share of the rows in a fold


class LevelChoice(NamedTuple):
    tile: int
    size: Size
    covariance: Covariance


class Multilevel:
    """Implements `Adaptive`. A round tries one more level, which stays if it lowers the error at
    single held-out rows. A step is a moment's work on that."""

    validation: Validation
    levels: Levels  # those that stayed

    def __init__(self, survey: Survey, settings: FieldSettings, compute: Compute) -> None:
        self.survey, self.settings, self.compute = survey, settings, compute
        self.axes = len(survey.extents)
        self.choices: list[LevelChoice] = []
        self.tried, self.drafted = 0, False
        size = _first_size(len(survey.rows.values), self.axes)
        self._round: Work[tuple[LevelChoice, Levels]] | None = self._first(size)

    def _layout(self, tile: int) -> Layout:
        return Layout((Axis.cut(self.survey.length, tile, _MARGIN * tile),) * self.axes)

    def _network(self, width: int) -> Network:
        return Network(self.settings.model.model_copy(update={"width": width}), self.axes, 1)

    def _basis(self, width: int, stretch: tuple[float, ...]) -> Basis:
        return Basis(self._network(width), stretch, self.settings.seed, self.compute)

    def _affordable(self, width: int, tile: int, used: int) -> int:
        """The width, or less if --params asks for that. `used` tiles have rows."""
        model, budget = self.settings.model, self.settings.params
        if model.width or not budget:
            return model.width or width
        unused = self._layout(tile).networks - used
        budget -= blank_bank(self._network(width), unused, torch.zeros(0)).parameters
        budget -= sum(field.parameters for field in self.levels.fields) if self.choices else 0
        return min(width, largest(model, self.axes, 1, budget // used).width)

    def _first(self, size: Size) -> Work[tuple[LevelChoice, Levels]]:
        rows, tile, extents = self.survey[:3]
        width = min(max(_NEURONS_A_ROW * len(rows.values), _FEWEST_NEURONS), size.width)
        width = self._affordable(width, tile, 1)
        (whole,) = tiles_with_rows(self._layout(tile), rows).values()
        few = whole.take(slice(min(_STRETCH_ROWS, size.cells)))
        narrow = min(width, _NEURONS_A_ROW * _STRETCH_ROWS)
        start = yield from search.best_stretch(lambda x: self._basis(narrow, x), rows, few, extents)
        basis = self._basis(width, start.stretch)
        covariance = yield from search.for_one_network(basis, rows, whole, size.cells, start)
        choice = LevelChoice(tile, Size(width, size.cells), covariance)
        return choice, (yield from self._with(choice))

    def _finer(self) -> Work[tuple[LevelChoice, Levels]] | None:
        last, rows = self.choices[-1], self.survey.rows
        if self.axes not in _REFINEMENT or self.levels.crowding < _LEAST_CROWDING:
            return None
        widest = self._network(self.settings.model.width or _TILE.width)
        ratio = top_frequency(widest) / top_frequency(self._network(last.size.width))
        tile = last.tile // _REFINEMENT[self.axes]
        while tile and ratio * last.tile / tile < _FINER:
            tile //= _REFINEMENT[self.axes]
        parts = list(tiles_with_rows(self._layout(tile), rows).values()) if tile else []
        if not parts:
            return None
        wanted = _NEURONS_A_ROW * sum(len(piece.rows) for piece in parts) // len(parts)
        width = self._affordable(min(max(wanted, _NARROWEST_TILE), _TILE.width), tile, len(parts))

        def work() -> Work[tuple[LevelChoice, Levels]]:
            basis = self._basis(width, last.covariance.smoothness.stretch)
            start = last.covariance.smoothness
            start = start._replace(corner=max(start.corner * tile / last.tile, 1.0))
            covariance = yield from search.for_tiles(basis, rows, parts, _TILE.cells, start)
            choice = LevelChoice(tile, Size(width, _TILE.cells), covariance)
            return choice, (yield from self._with(choice))

        return work() if width >= _NARROWEST_TILE else None

    def _with(self, choice: LevelChoice) -> Work[Levels]:
        """The levels so far, and this one."""
        (rows, _, _, places, holdout), (tile, size, covariance) = self.survey, choice
        stretch = covariance.smoothness.stretch
        if not self.choices:
            self.validation = yield from planned(rows, places, stretch, holdout, self.settings.seed)
            self.levels = self.validation.nothing_fitted()
        level = Level(self._layout(tile), self._basis(size.width, stretch), size.cells, covariance)
        return (yield from level.added_to(self.levels, rows, self.validation.fits))

    def solve(self) -> Step:
        assert self._round is not None
        until = time.perf_counter() + _MOMENT
        try:
            while time.perf_counter() < until:
                next(self._round)
        except StopIteration as end:
            self._trial, self.tried = end.value, self.tried + 1
            return Step(math.nan)  # a direct solve needs no loss
        return Step(math.nan, ends_round=False)

    def measure(self) -> float:
        return self.validation.error_beside_rows(self._trial[1])

    def keep(self, error: float, best: float) -> bool:
        choice, levels = self._trial
        affordable = sum(x.parameters for x in levels.fields) <= (self.settings.params or math.inf)
        if self.choices and not (error < _LEAST_GAIN * best and affordable):
            return False
        self.choices.append(choice)
        self.levels = levels
        return True

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        if self.levels is not self._trial[1]:
            errors.recent.pop()  # so that the last one shown is the result's
            return "converged"
        self._round = self._finer()
        return None if self._round else "converged"

    def finish(self) -> None:
        """If it was stopped before the first level, a small network on some rows stands in."""
        self._round = None
        if not self.choices:
            self.survey = self.survey._replace(rows=self.survey.rows.take(slice(_DRAFT_ROWS)))
            choice, self.levels = completed(self._first(_DRAFT))
            self.choices, self.drafted = [choice], True

    def state_dict(self) -> State:
        """The choices alone, since the weights follow from them. A round that was under way starts
        again."""
        text = json.dumps([self.tried, self.choices])
        return {"choices": torch.tensor(list(text.encode()), dtype=torch.uint8)}

    def load_state_dict(self, state: State) -> None:
        self.tried, choices = json.loads(bytes(state["choices"].tolist()))
        for tile, size, ((order, corner, stretch), *numbers) in choices:
            covariance = Covariance(Smoothness(order, corner, tuple(stretch)), *numbers)
            choice = LevelChoice(tile, Size(*size), covariance)
            self.levels = completed(self._with(choice))
            self.choices.append(choice)
        if self.choices:
            self._round = self._finer()


class LevelDriver(Driver):
    """For the user, a step is a level that was tried."""

    adaptive: Multilevel

    def advance(self, spent: float) -> Progress:
        return replace(super().advance(spent), steps=self.adaptive.tried)
