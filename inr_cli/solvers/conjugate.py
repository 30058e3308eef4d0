"""Nonlinear conjugate gradients for a sum of squares, in units that nobody knows yet."""

from collections.abc import Callable

from torch import Tensor

Evaluate = Callable[[Tensor], tuple[Tensor, Tensor]]  # a grid's loss and gradient

_MOST_CUTS = 12


def line_minimum(evaluate: Evaluate, x: Tensor, direction: Tensor) -> Tensor:
    """A lower point on the line, or else x. The first trial is where the tangent reaches a loss of
    zero, and a parabola through it gives the next."""
    loss, grad = evaluate(x)
    direction = direction / direction.abs().max()
    here, slope = float(loss), float((grad * direction).sum())
    if not abs(slope) > 0:
        return x
    step = -here / slope
    for _ in range(_MOST_CUTS):
        there = float(evaluate(x + step * direction)[0])
        bend = there - here - slope * step
        share = max(-slope * step / (2 * bend), 0.01) if bend > 0 else 0.1
        if there < here:
            vertex = x + share * step * direction
            return vertex if float(evaluate(vertex)[0]) < there else x + step * direction
        step *= share
    return x


def conjugate_gradients(evaluate: Evaluate, x: Tensor, steps: int) -> Tensor:
    """Polak and Ribière's."""
    before = evaluate(x)[1]
    unit = before.abs().max()  # the squares of raw gradients may leave float32
    before = direction = before / unit
    for _ in range(steps):
        x = line_minimum(evaluate, x, direction)
        grad = evaluate(x)[1] / unit
        keep = ((grad * (grad - before)).sum() / before.square().sum()).clamp(min=0)
        before, direction = grad, grad + keep * direction
    return x
