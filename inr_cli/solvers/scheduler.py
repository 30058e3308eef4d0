"""Which tiles take the next step, and in which network. On the host, with arrays [tiles]."""

from dataclasses import dataclass

import numpy as np

from inr_cli.solvers.allocation import allocate

_PATIENCE = 8  # steps between two looks at a tile's progress
_ATTEMPTS = 4
# A tile is stuck if _PATIENCE steps leave more than this share of its error. One that could be
# exact is then restarted, or on its last attempt retired; one on a tight budget is retired.
_RESTART, _RETIRE_EXACT, _RETIRE_TIGHT = 0.25, 0.7, 0.97
# But one that keeps _UNDERFIT times its expected error, and _UNDERFIT_SHARE of its variance, would
# show as a flat block. It is restarted too.
_UNDERFIT, _UNDERFIT_SHARE = 10.0, 0.1
_PLANE_STEPS = 2  # a plane is a linear problem
_ROUNDING = 2e-12  # the relative squared error below which float32 leaves nothing to gain
_SAFETY = 0.97  # the saved model is scored again, with other rounding errors
_DECAY, _LEAST_DECAY = 0.85, 0.05  # the threshold's factor for each late step, and over all steps
_NEGLIGIBLE = 0.05  # of the mean error: a tight tile below this cannot move the total
# Networks are sized for this share of the target's error, so that a few steps reach the target.
_HEADROOM = 0.25
_DEEP = 1e-6  # of the variance: tight networks would take too many steps to get so low
_GROWTH_STEPS = 2 * _PATIENCE  # a target that is not met after each so many gets larger networks
_WORTH_KEEPING = 2.0  # an earlier network, times the size that its tile needs now
# A tile's variance counts as at least this share of its squared mean, which float32 rounds, and as
# at least this much of the whole signal's scale.
_FINEST, _FAINTEST = 1e-6, 1e-18
_MOST_MISJUDGED = 3.0  # a tile that is worse than this many times its curve was unlucky
_LINEAR_COST = 150.0  # of a parameter in a step, in entries of the Gram matrix
_NEWS, _FEWEST_TO_JUDGE = 0.3, 3  # the last step's weight in a tile's gain; and the steps behind it
_USUAL_POWER = 0.3  # an error falls about as this power of the steps, even after a rejected one
_FULL_STEPS, _LEAST_SHARE, _SETTLED_SHARE = 10, 0.25, 0.6
_CONTRAST_POWER, _GUIDED_SHARES = 0.35, (0.25, 3.0)  # the second bounds a tile's, over the mean


@dataclass(frozen=True)
class Goal:
    """Mean squared errors: of the whole signal, and the most that any one tile may keep."""

    overall: float = 0.0
    per_tile: float | np.ndarray = np.inf  # one for all, or [tiles]
    share: float | None = None  # and no more than this of its own variance, however faint it is

    def for_tiles(self, mean: np.ndarray, variance: np.ndarray) -> "Goal":
        """With `share` as a part of `per_tile`."""
        if self.share is None:
            return self
        size = np.maximum(variance, _FINEST * mean**2).clip(min=_FAINTEST)
        return Goal(self.overall, np.minimum(self.per_tile, self.share * size))


@dataclass(frozen=True)
class Ladder:
    """The networks that a tile may get. With several, the first is a plane."""

    sizes: np.ndarray  # [rungs], in parameters
    exact: np.ndarray  # [rungs]: so many more parameters than samples that an exact fit exists
    curves: np.ndarray  # [tiles, rungs]; see `allocation`
    budget: int


def _shared_out(steps: int, variance: np.ndarray) -> np.ndarray:
    """About so many steps a tile. A network strays in proportion to its tile's contrast, so that
    is where most of them go."""
    need = variance**_CONTRAST_POWER
    share = need / need.mean() if need.any() else need
    return np.round(steps * share.clip(*_GUIDED_SHARES)).clip(min=min(steps, 2)).astype(np.int32)


class TileScheduler:
    """Spends parameters and steps where the error is, restarts tiles that are stuck, and knows
    when to stop."""

    ARRAYS = (
        "error",
        "current",
        "earlier",
        "gain",
        "age",
        "attempt",
        "retired",
        "rung",
        "best_rung",
    )

    def __init__(
        self, error: np.ndarray, mass: np.ndarray, ladder: Ladder, goal: Goal, guide_steps: int = 0
    ) -> None:
        self.mass, self.ladder, self.goal = mass, ladder, goal  # a mass is a sum of weights
        self.variance = error.astype(np.float64)  # errors are sums of squares
        self.error = self.variance.copy()  # of the best weights so far
        self.current = self.variance.copy()  # of the weights being trained
        self.earlier = self.variance.copy()  # `current` at the last look
        self.gain = np.zeros(len(error))  # what a step has lately taken off `error`
        # Of a step on each rung: its Gram matrix, and then all that is linear in the parameters.
        self.costs = np.minimum(ladder.sizes, mass.max()) ** 2 + _LINEAR_COST * ladder.sizes
        self.age = np.zeros(len(error), np.int32)  # steps since the last start
        self.attempt = np.zeros(len(error), np.int32)
        self.retired = np.zeros(len(error), bool)
        curves, deep = ladder.curves, goal.overall * mass.sum() < _DEEP * self.variance.sum()
        affordable = ladder.exact[-1] and len(error) * ladder.sizes[-1] <= ladder.budget
        if affordable and (deep or np.isfinite(goal.per_tile).any()):  # flat, or else exact
            curves = np.full_like(curves, np.inf)
            flat = error <= _NEGLIGIBLE * np.minimum(goal.overall, goal.per_tile) * mass
            curves[flat, 0], curves[:, -1] = 0, 0
        self.rung = self._allocate(curves)
        self.best_rung = self.rung.copy()
        self._guided = _shared_out(guide_steps, self.variance / mass)

    def guided(self, tiles: np.ndarray) -> np.ndarray:
        """The first steps of each attempt, in which an exact network also fits the prior."""
        return self._guided[tiles] * self.ladder.exact[self.rung[tiles]]

    def keep(self, sizes: np.ndarray) -> None:
        """Give tiles room for earlier networks of these sizes, where those are not far too large
        and the budget allows."""
        needed = self.ladder.sizes.searchsorted(sizes).clip(max=len(self.ladder.sizes) - 1)
        near = self.ladder.sizes[needed] <= _WORTH_KEEPING * self.ladder.sizes[self.rung]
        least = np.where(near, needed, 0)
        chosen = np.maximum(self.rung, least)
        if self.ladder.sizes[chosen].sum() > self.ladder.budget:
            below = np.arange(len(self.ladder.sizes)) < least[:, None]
            chosen = self._allocate(np.where(below, np.float32(np.inf), self.ladder.curves))
        if self.ladder.sizes[chosen].sum() <= self.ladder.budget:
            self.rung, self.best_rung = chosen, chosen.copy()

    def _allocate(self, curves: np.ndarray) -> np.ndarray:
        if len(self.ladder.sizes) == 1:
            return np.zeros(len(curves), np.int64)
        allowed = _HEADROOM * self.goal.overall * self.mass.sum()
        return allocate(curves, self.ladder.sizes, self.ladder.budget, allowed)

    @property
    def loss(self) -> float:
        return float(self.error.sum() / self.mass.sum())

    @property
    def parameters(self) -> int:
        return int(self.ladder.sizes[self.rung].sum())

    @property
    def reached(self) -> bool:
        above = (self.error > self.goal.per_tile * self.mass) & ~self.retired
        return self.loss <= _SAFETY * self.goal.overall and not above.any()

    def record(self, tiles: np.ndarray, error: np.ndarray) -> None:
        better = tiles[error < self.error[tiles]]
        self.best_rung[better] = self.rung[better]
        self.current[tiles] = error
        self.credit(tiles, np.fmax(self.error[tiles] - error, 0))
        self.error[tiles] = np.fmin(self.error[tiles], error)
        if len(self.ladder.sizes) > 1:
            self.retired[tiles] |= (self.rung[tiles] == 0) & (self.age[tiles] >= _PLANE_STEPS)
        unguided = self.age[tiles] - self.guided(tiles)
        self._review(tiles[(unguided > 0) & (unguided % _PATIENCE == 0)])

    def settle(self) -> None:
        """Each tile keeps its best network from now on, and none is restarted or grown."""
        self.rung, self.age = self.best_rung.copy(), self.age.clip(min=1)

    def credit(self, tiles: np.ndarray, gain: np.ndarray) -> None:
        self.gain[tiles] += _NEWS * (gain - self.gain[tiles])
        self.age[tiles] += 1

    def _review(self, tiles: np.ndarray) -> None:
        exact = self.ladder.exact[self.rung[tiles]]
        above_roundoff = self.error[tiles] > _ROUNDING * self.variance[tiles]
        again = exact & above_roundoff & (self.attempt[tiles] + 1 < _ATTEMPTS)
        expected = np.where(again, _RESTART, np.where(exact, _RETIRE_EXACT, _RETIRE_TIGHT))
        stuck = ~(self.current[tiles] < self.earlier[tiles] * expected)
        curve = self.ladder.curves[tiles, self.rung[tiles]]
        underfit = self.error[tiles] > np.maximum(
            _UNDERFIT * curve, _UNDERFIT_SHARE * self.variance[tiles]
        )
        again |= underfit & (self.attempt[tiles] + 1 < _ATTEMPTS)
        self.earlier[tiles] = self.current[tiles]
        self.retired[tiles[stuck & ~again]] = True
        self.attempt[tiles[stuck & again]] += 1
        self._restart(tiles[stuck & again])

    def _restart(self, tiles: np.ndarray) -> None:
        self.age[tiles], self.earlier[tiles], self.retired[tiles] = 0, self.variance[tiles], False

    def grow(self, steps: int) -> np.ndarray:
        """Between two steps: give larger networks to tiles that fall short, and return those."""
        due = (steps > 0 and steps % _GROWTH_STEPS == 0) or not self.active(steps).any()
        if not due or self.loss <= _SAFETY * self.goal.overall:
            return np.zeros(0, np.int64)
        tiles, rungs = np.arange(len(self.rung)), np.arange(len(self.ladder.sizes))
        misjudged = self.error / np.maximum(self.ladder.curves[tiles, self.rung], 1e-30)
        curves = self.ladder.curves * misjudged.clip(1, _MOST_MISJUDGED)[:, None]
        curves[rungs < self.rung[:, None]] = np.inf
        curves[tiles, self.rung] = np.where(self.ladder.exact[self.rung], 0, self.error)
        chosen = self._allocate(curves.astype(np.float32))
        grown = np.flatnonzero(chosen > self.rung)
        self.rung[grown] = chosen[grown]
        self._restart(grown)
        return grown

    def active(self, steps: int) -> np.ndarray:
        """The tiles that need another step."""
        # When hard tiles are slow to reach the threshold, it falls, and easy ones make up for them.
        threshold_decay = max(_LEAST_DECAY, _DECAY ** max(0, steps - _PATIENCE))
        # A tight tile's quota is its share of the target, by the error that it was sized for.
        expected = self.ladder.curves[np.arange(len(self.rung)), self.rung].astype(float) + 1e-300
        quota = (
            _SAFETY * self.goal.overall * self.mass.sum() * expected / expected.sum() / self.mass
        )
        tight = np.maximum(threshold_decay * quota, _NEGLIGIBLE * self.loss)
        exact = self.ladder.exact[self.rung]
        thresholds = np.where(exact, threshold_decay * self._threshold(), tight)
        active = (self.error > thresholds * self.mass) & ~self.retired
        # As a fit goes on, a step spends an ever smaller share.
        share = max(_LEAST_SHARE, _FULL_STEPS / max(steps, 1))
        active[self._unprofitable(np.flatnonzero(active & ~exact), share)] = False
        return active | ((self.error > self.goal.per_tile * self.mass) & ~self.retired)

    def promising(self) -> np.ndarray:
        """As `active`, once they have settled. A neighbour's step may revive a retired tile."""
        self.retired = self.gain <= (1 - _RETIRE_TIGHT) / _PATIENCE * self.error
        active = (self.error > _ROUNDING * self.variance) & (self.variance > 0)
        active[self._unprofitable(np.flatnonzero(active), _SETTLED_SHARE)] = False
        return active | ((self.error > self.goal.per_tile * self.mass) & ~self.retired)

    def _unprofitable(self, tiles: np.ndarray, share: float) -> np.ndarray:
        """Tight networks never stop improving. So a step spends only a share of what all would
        cost, on those that gain most for their cost. These are the others."""
        tiles = tiles[self.age[tiles] >= _FEWEST_TO_JUDGE]
        gain = np.maximum(self.gain, _USUAL_POWER * self.error / (self.age + 1))[tiles]
        cost = self.costs[self.rung[tiles]]
        order = np.argsort(-gain / cost, kind="stable")
        return tiles[order[cost[order].cumsum() - cost[order] > share * cost.sum()]]

    def _threshold(self) -> float:
        """Reverse water-filling: the mean squared error τ with Σ min(error, τ·mass) on target."""
        allowed = _SAFETY**2 * self.goal.overall * self.mass.sum() - self.error[self.retired].sum()
        error, mass = self.error[~self.retired], self.mass[~self.retired]
        if allowed <= 0 or len(error) == 0:
            return self.goal.overall
        order = np.argsort(error / mass)
        error, mass = error[order], mass[order]
        # Capping tile k and all worse ones gives a τ; the right k is where that is highest.
        return float(((allowed - (error.cumsum() - error)) / mass[::-1].cumsum()[::-1]).max())

    def fraction(self) -> float:
        """The share of the work done, taking a decibel on one tile as the unit."""
        threshold = np.minimum(self._threshold(), self.goal.per_tile).clip(min=1e-30) * self.mass
        needed = np.log(np.maximum(self.variance / threshold, 1))
        left = np.log(np.maximum(self.error / threshold, 1)) * ~self.retired
        return float(1 - left.sum() / needed.sum()) if needed.any() else 1.0
