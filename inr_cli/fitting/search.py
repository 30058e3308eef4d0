"""Choose a setting by its error on held-out data. Errors here are logarithms."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

Setting = TypeVar("Setting")

_FACTOR = 2.0  # between two trial weights
_MOST_FACTORS = 6  # away from the first
# A few held-out values give a noisy error, so the first weight serves as a prior: k factors from
# it, the error is raised by _PULL·k²/values. That is a normal prior with a deviation of one factor,
# if about this many values make one independent sample.
_PULL = 10


def line_search(
    error: Callable[[Setting], float],
    start: Setting,
    move: Callable[[Setting, int], Setting],
    most_moves: int,
    least_gain: float = 0.0,
) -> Setting:
    """Move up (1), or else down (-1), for as long as that helps. `error` should be cached."""
    best = start
    for sign in (1, -1):
        for _ in range(most_moves):
            trial = move(best, sign)
            if not error(trial) < error(best) - least_gain:
                break
            best = trial
        if best != start:
            break
    return best


def best_weight(error: Callable[[float], float], first: float, values: int) -> float:
    """A prior's weight, from a first guess and a weight's error at so many held-out values."""

    @cache
    def score(power: int) -> float:
        return error(first * _FACTOR**power) + _PULL * power**2 / values

    best, shift = line_search(score, 0, lambda power, sign: power + sign, _MOST_FACTORS), 0.0
    if abs(best) < _MOST_FACTORS:
        below, here, above = (score(best + k) for k in (-1, 0, 1))
        if below + above > 2 * here:  # the vertex of the parabola through the three
            shift = (below - above) / (2 * (below - 2 * here + above))
    return first * _FACTOR ** (best + shift)
