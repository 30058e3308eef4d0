"""An evolution on tiles, solved one slab of time after another."""

import json
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.fitting.adaptive import cells
from inr_cli.fitting.adaptive.cells import Wanted
from inr_cli.fitting.adaptive.readouts import Estimates, Function, ReadoutFit, Setup
from inr_cli.fitting.adaptive.tiles import NARROWEST, UNSOLVED, AdaptiveTiles, start
from inr_cli.fitting.driver import Driver, Errors
from inr_cli.loop import Progress, Reason, State, prefixed, within

_EASY = 0.03  # of the tolerance: after so small a residual, the next slab is longer
_FADED = 1e-9  # of its largest spread: an ODE's unknown is followed down to this


class Slab(AdaptiveTiles):
    """It gives up if a shorter slab would do better than finer tiles."""

    most_steps = 8

    def __init__(self, fit: ReadoutFit, time: int) -> None:
        super().__init__(fit)
        self.time, self.is_too_long = time, False

    @property
    def span(self) -> tuple[float, float]:
        times = self.fit.space.boxes[:, :, self.time]
        return float(times.min()), float(times.max())

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        error, length = errors.recent[-1], self.span[1] - self.span[0]
        if not error <= self.setup.tolerance and not self.closing and length > NARROWEST:
            widths = self.fit.space.widths.numpy()
            is_stuck = not (self.fit.converged and math.isfinite(error))
            self.is_too_long = is_stuck and not error < UNSOLVED
            if not self.is_too_long:
                halved = self.cuts()[:, self.time] & (widths[:, self.time] == length)
                self.is_too_long = bool(np.average(halved, weights=widths.prod(1)) > 0.5)
        return "converged" if self.is_too_long else super().refine(errors, spent)


class Marched(NamedTuple):
    """A slab that is done."""

    state: State  # of its `ReadoutFit`
    residuals: dict[str, float]
    sizes: dict[str, float]

    @property
    def residual(self) -> float:
        return math.hypot(*self.residuals.values())


class Marching:
    """Implements `Learner`. Each slab starts with the last one's tiles, one level coarser."""

    def __init__(
        self, setup: Setup, time: int, wanted: Wanted, guess: Function, estimates: Estimates
    ) -> None:
        self.setup, self.time, self.wanted, self.guess = setup, time, wanted, guess
        self.done: list[Marched] = []
        self.steps, self.estimates = 0, estimates  # those that the present slab began with
        self.largest = torch.zeros_like(estimates.scale)  # each channel's spread so far
        at_start = wanted.regions[:, 0, time] <= 0
        self._begin(0.0, float(wanted.widths[at_start, time].max()), wanted, guess)

    @property
    def reached(self) -> float:
        """The share of the time range that is done."""
        return float(self.done[-1].state["boxes"][:, 1, self.time].max()) if self.done else 0.0

    def _slab_setup(self) -> Setup:
        earlier = self.setup.piece(self.done[-1].state).field if self.done else None
        return replace(self.setup, statement=self.setup.statement.slab(earlier))

    def _begin(self, first: float, length: float, wanted: Wanted, guess: Function) -> None:
        root = cells.unit_cell(len(self.setup.statement.lengths))
        root[0, :, self.time] = first, 1 if first + 1.2 * length > 1 else first + length
        graded = cells.graded(root, wanted, self.setup.statement.split)
        self._run(start(self._slab_setup(), graded, guess, self.estimates))

    def _run(self, fit: ReadoutFit) -> None:
        self.slab = Slab(fit, self.time)
        self.driver = Driver(self.slab)

    def _continued(self) -> Function:
        """The field as the last slab left it, plus the guess's own change since then."""
        if not self.done:
            return self.guess
        earlier, time = self.setup.piece(self.done[-1].state).field, self.reached

        def function(x: Tensor) -> Tensor:
            held = x.index_fill(0, torch.tensor(self.time), time)
            return earlier.at(held) + (self.guess(x) - self.guess(held))

        return function

    def advance(self, spent: float) -> Progress:
        progress, finished = self.driver.advance(spent), None
        self.steps += 1
        if self.slab.is_too_long:
            self._shorten()
        elif progress.finished:
            finished = self._go_on()
        worst = max((slab.residual for slab in self.done), default=progress.loss)
        return Progress(self.steps, worst if math.isfinite(worst) else 1.0, finished, self.reached)

    def _shorten(self) -> None:
        """What was learnt about the tiles is kept, and so is a solution that converged."""
        slab, (first, last) = self.slab, self.slab.span
        finer, guess = slab.fit.space.boxes.numpy(), self._continued()
        if slab.fit.converged and slab.residuals.total < UNSOLVED:
            guess = slab.fit.field.at
        if slab.fit.converged and math.isfinite(slab.residuals.total):
            finer = slab.finer_cells(slab.cuts())
        self._begin(
            first,
            (last - first) / (2 if slab.fit.converged else 4),
            Wanted(finer, cells.widths(finer)),
            guess,
        )

    def _record(self) -> ReadoutFit:
        fit = self.slab.to_best()
        self.done.append(Marched(fit.state_dict(), *self.slab.residuals[:2]))
        return fit

    def _go_on(self) -> Reason | None:
        fit, tolerance = self._record(), self.setup.tolerance
        if self.reached == 1 or not self.done[-1].residual < UNSOLVED:
            return (
                "target" if all(slab.residual <= tolerance for slab in self.done) else "converged"
            )
        boxes = fit.space.boxes.numpy()
        regions = boxes[boxes[:, 1, self.time] == self.reached]
        widths = 2 * cells.widths(regions)
        regions[:, :, self.time] = self.reached, 1
        may_grow = self.done[-1].residual < _EASY * tolerance or len(boxes) > 1
        wanted = Wanted(
            *map(np.concatenate, zip(Wanted(regions, widths), self.wanted.local(), strict=True))
        )
        self.estimates = fit.estimates._replace(least_scale=self._least_scale(fit))
        self._begin(
            self.reached, widths[:, self.time].max() / (2 - may_grow), wanted, self._continued()
        )
        return None

    def _least_scale(self, fit: ReadoutFit) -> Tensor:
        """A PDE's units never shrink, or a slab would resolve the errors of its start. An ODE's
        unknown may fade and return, so it keeps its relative accuracy."""
        self.largest = self.largest.maximum(fit.moments()[1])
        if len(fit.x) > 1:
            return self.largest
        return fit.values(fit.readouts)[:, -1].abs().clamp(_FADED * self.largest, self.largest)

    def finish(self) -> float:
        """Cover the whole range, and return the share of it that was solved. The rest keeps the
        values that the solution had when a limit or a failure ended it."""
        is_lost = bool(self.done) and not self.done[-1].residual < UNSOLVED
        solved = (
            float(self.done[-1].state["boxes"][:, 0, self.time].min()) if is_lost else self.reached
        )
        if self.reached < 1 and not is_lost and self.driver.steps:
            self.driver.finish()
            self._record()
        if self.reached < 1:
            whole = cells.unit_cell(len(self.setup.statement.lengths))
            self._begin(self.reached, 1, Wanted(whole, cells.widths(whole)), self._continued())
            self._record()
        return solved

    def state_dict(self) -> State:
        measures = json.dumps([slab[1:] for slab in self.done]).encode()
        state = {
            "steps": torch.tensor(self.steps),
            "largest": self.largest,
            "measures": torch.frombuffer(bytearray(measures), dtype=torch.uint8),
        }
        for k, slab in enumerate(self.done):
            state |= prefixed(f"slab{k}", slab.state)
        return (
            state
            | prefixed("begun", self.estimates._asdict())
            | prefixed("present", self.driver.state_dict())
        )

    def load_state_dict(self, state: State) -> None:
        measures = json.loads(state["measures"].numpy().tobytes())
        self.done = [Marched(within(f"slab{k}", state), *own) for k, own in enumerate(measures)]
        self.steps, self.largest = int(state["steps"]), state["largest"]
        self.estimates = Estimates(**within("begun", state))
        self._run(ReadoutFit.restored(self._slab_setup(), within("present.fit", state)))
        self.driver.load_state_dict(within("present", state))
