"""Which tiles take the next step. This runs on the host, on arrays [banks, tiles]."""

from dataclasses import dataclass

import numpy as np

_PATIENCE = 8  # steps between two looks at a tile's progress
_ATTEMPTS = 4
# A tile is stuck if _PATIENCE steps leave more than this share of its error. One that could be
# exact is then restarted, or on its last attempt retired; one on a tight budget is retired.
_RESTART, _RETIRE_EXACT, _RETIRE_TIGHT = 0.25, 0.7, 0.97
_ROUNDING = 2e-12  # the relative squared error below which float32 leaves nothing to gain
_SAFETY = 0.97  # the saved model is scored again, with other rounding errors


@dataclass(frozen=True)
class Goal:
    """Mean squared errors: of the whole signal, and the most that any one tile may keep."""

    overall: float = 0.0
    per_tile: float = np.inf


class TileScheduler:
    """Spends steps where the error is, restarts tiles that are stuck, and knows when to stop."""

    def __init__(
        self, error: np.ndarray, mass: np.ndarray, overparameterized: list[bool], goal: Goal
    ) -> None:
        self.mass = np.broadcast_to(mass, error.shape)  # each tile's share of the samples
        self.overparameterized = np.array(overparameterized)[
            :, None
        ]  # more parameters than samples: an exact fit exists
        self.goal = goal
        self.variance = error.astype(np.float64)  # errors are sums of squares
        self.error = self.variance.copy()  # of the best weights so far
        self.current = self.variance.copy()  # of the weights being trained
        self.earlier = self.variance.copy()  # `current` at the last look
        self.age = np.zeros(error.shape, np.int32)  # steps since the last start
        self.attempt = np.zeros(error.shape, np.int32)
        self.retired = np.zeros(error.shape, bool)

    ARRAYS = ("error", "current", "earlier", "age", "attempt", "retired")

    @property
    def loss(self) -> float:
        return float(self.error.sum() / self.mass.sum())

    @property
    def reached(self) -> bool:
        above = (self.error > self.goal.per_tile * self.mass) & ~self.retired
        return self.loss <= _SAFETY * self.goal.overall and not above.any()

    def record(self, bank: int, tiles: np.ndarray, error: np.ndarray) -> None:
        at = bank, tiles
        self.current[at] = error
        self.error[at] = np.fmin(self.error[at], error)
        self.age[at] += 1
        self._review(bank, tiles[self.age[at] % _PATIENCE == 0])

    def _review(self, bank: int, tiles: np.ndarray) -> None:
        at, overparameterized = (bank, tiles), self.overparameterized[bank, 0]
        hopeful = self.error[at] > _ROUNDING * self.variance[at]
        again = hopeful & (self.attempt[at] + 1 < _ATTEMPTS) & overparameterized
        last_chance = _RETIRE_EXACT if overparameterized else _RETIRE_TIGHT
        expected = np.where(again, _RESTART, last_chance)
        stuck = ~(self.current[at] < self.earlier[at] * expected)
        self.earlier[at] = self.current[at]
        self.retired[bank, tiles[stuck & ~again]] = True
        at = bank, tiles[stuck & again]
        self.attempt[at] += 1
        self.age[at], self.earlier[at] = 0, self.variance[at]

    def active(self, steps: int) -> np.ndarray:
        """The tiles that need another step."""
        # When hard tiles are slow to reach the level, it sinks, and easy ones make up for them.
        level = self._level() * max(0.05, 0.85 ** max(0, steps - _PATIENCE))
        # Where no exact fit exists, a tile far below the mean error cannot move the total.
        levels = np.where(self.overparameterized, level, max(level, 0.05 * self.loss))
        return (self.error > np.minimum(levels, self.goal.per_tile) * self.mass) & ~self.retired

    def _level(self) -> float:
        """Reverse water-filling: the mean squared error τ with Σ min(error, τ·mass) on target."""
        allowed = _SAFETY**2 * self.goal.overall * self.mass.sum() - self.error[self.retired].sum()
        error, mass = self.error[~self.retired], self.mass[~self.retired]
        if allowed <= 0 or len(error) == 0:
            return self.goal.overall
        order = np.argsort(error / mass)
        error, mass = error[order], mass[order]
        # Capping tile k and all worse ones gives a level; the right k is where that is highest.
        return float(((allowed - (error.cumsum() - error)) / mass[::-1].cumsum()[::-1]).max())

    def fraction(self) -> float:
        """The share of the work done, taking a decibel on one tile as the unit."""
        level = max(min(self._level(), self.goal.per_tile), 1e-30) * self.mass
        needed = np.log(np.maximum(self.variance / level, 1))
        left = np.log(np.maximum(self.error / level, 1)) * ~self.retired
        return float(1 - left.sum() / needed.sum()) if needed.any() else 1.0
