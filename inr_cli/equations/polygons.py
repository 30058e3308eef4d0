"""A polygon as an expression that is negative inside it, and 0 exactly on its edges."""

import math
from functools import partial, reduce

from inr_cli.equations.tree import ONE, ZERO, Node, apply
from inr_cli.errors import InputError

MOST_CORNERS = 100
Corner = tuple[float, float]


def polygon_level(corners: list[Corner], x: Node, y: Node) -> Node:
    """A distance to the nearest edge, with its sign from the winding number."""
    edges = [(a, b) for a, b in zip(corners, corners[1:] + corners[:1], strict=True) if a != b]
    if not 3 <= len(edges) <= MOST_CORNERS:
        raise InputError(
            f"A polygon has 3 to {MOST_CORNERS} corners, as in polygon((0, 0), (1, 0), (0, 1))."
        )
    winding, distances = ZERO, []
    for (ax, ay), (bx, by) in edges:
        length = math.hypot(bx - ax, by - ay)
        cos, sin = (bx - ax) / length, (by - ay) / length
        dx, dy = x - ax, y - ay
        left = dy * cos - dx * sin
        beyond = apply("abs", dx * cos + dy * sin - length / 2) - length / 2
        distances.append(apply("max", apply("abs", left), beyond))
        is_level = apply("abs", apply("step", dy) - apply("step", y - by))  # with some point of it
        winding += is_level * apply("sign", left) / 2
    inside = apply("min", apply("abs", winding), ONE)
    return (ONE - inside * 2) * reduce(partial(apply, "min"), distances)
