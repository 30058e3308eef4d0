"""Choose a level's smoothness by its leave-one-out error."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from inr_cli.fitting.scattered.level import Level, Piece, Smoothness
from inr_cli.fitting.search import line_search

Move = Callable[[Smoothness, int], Smoothness]  # one step up (1) or down (-1)

_ORDERS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 8.0, 14.0)
_CORNERS = (0.5, 500.0)
# In the log of the error. Without it, chance would stretch a signal that has no direction.
_LEAST_GAIN, _LEAST_GAIN_OF_STRETCH = 0.002, 0.04
_MOST_MOVES = 8  # in one direction


def order(smoothness: Smoothness, sign: int) -> Smoothness:
    index = min(max(_ORDERS.index(smoothness.order) + sign, 0), len(_ORDERS) - 1)
    return smoothness._replace(order=_ORDERS[index])


def corner(smoothness: Smoothness, sign: int) -> Smoothness:
    low, high = _CORNERS
    return smoothness._replace(corner=min(max(smoothness.corner * 1.6**sign, low), high))


def order_and_corner(smoothness: Smoothness, sign: int) -> Smoothness:
    """Along the valley of the error: a steeper spectrum has a higher corner."""
    return corner(order(smoothness, sign), sign)


def stretches(axes: int) -> list[Move]:
    def along(axis: int) -> Move:
        def move(smoothness: Smoothness, sign: int) -> Smoothness:
            factors = (2 ** (sign * ((k == axis) - 1 / axes)) for k in range(axes))
            pairs = zip(smoothness.stretch, factors, strict=True)
            return smoothness._replace(stretch=tuple(round(a * b, 9) for a, b in pairs))

        return move

    return [along(axis) for axis in range(axes if axes > 2 else axes - 1)]


def best_smoothness(
    level: Level, parts: list[Piece], starts: Sequence[Smoothness], moves: Sequence[Move]
) -> tuple[Smoothness, list[float]]:
    """From the best start, make each move in turn for as long as it helps. With the penalties."""
    tried = cache(lambda smoothness: level.error(parts, smoothness))

    def error(smoothness: Smoothness) -> float:
        return tried(smoothness)[0]

    best = min(starts, key=error)
    for move in moves:
        least = _LEAST_GAIN if move(best, 1).stretch == best.stretch else _LEAST_GAIN_OF_STRETCH
        best = line_search(error, best, move, _MOST_MOVES, least)
    return best, tried(best)[1]


def first_guesses(extents: Sequence[float]) -> list[Smoothness]:
    """The columns share a unit, or else each has its own. Their ranges are `extents`."""
    mean = math.exp(sum(map(math.log, extents)) / len(extents))
    shared = tuple(extent / mean for extent in extents)
    return [Smoothness(1.5, 2.0, stretch) for stretch in (shared, (1.0,) * len(extents))]
