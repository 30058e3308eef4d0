"""Making a user's inverse problem well scaled, when nothing is known of it but its operator."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from inr_cli.loop import State
from inr_cli.operators.user import UserOperator
from inr_cli.solvers.conjugate import conjugate_gradients, line_minimum
from inr_cli.terms.measured import Measured, size_of

_ROUGH_STEPS = 8
_DECADES = range(-15, 16)  # of the grids that are tried where zero is no start
_OUTLIERS, _SAMPLED = 0.001, 1 << 20
_NUDGE = 0.01
_PARALLEL = 0.9995  # a cosine


def _noise(like: Tensor) -> Tensor:
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)


def _slopes(term: Measured, grid: Tensor) -> bool:
    """Whether descent can leave this grid."""
    loss, grad = term.on_grid(grid, None)
    return bool(loss.isfinite() & grad.isfinite().all() & grad.any())


def _start(term: Measured) -> Tensor:
    """The operator's guess; or the best flat grid; or for an operator such as |Ax|² or log x, a
    positive one of the best size."""
    operator = term.operator
    zeros = term.weights.new_zeros(operator.channels, *operator.shape)
    start = zeros if operator.guess is None else operator.guess
    if operator.guess is None and _slopes(term, zeros):
        flat = line_minimum(lambda x: term.on_grid(x, None), zeros, zeros + 1)
        gains = term.on_grid(flat, None)[0] < 0.99 * term.on_grid(zeros, None)[0]
        return flat if gains else zeros
    if operator.guess is None:
        trials = (10.0**power * (1 + 0.1 * _noise(zeros)) for power in _DECADES)
        start = min(trials, key=lambda x: float(term.on_grid(x, None)[0].nan_to_num(math.inf)))
    loss, grad = term.on_grid(start, None)
    if not loss.isfinite():
        raise operator.code.refuse("returns NaN or infinity. Make it finite for any grid.")
    if not grad.isfinite().all():
        raise operator.code.refuse("has a gradient of NaN or infinity. Make it finite.")
    if loss > 0 and not grad.any():
        raise operator.code.refuse("has no gradient by the grid. Make it differentiable.")
    return start


def standardized(operator: UserOperator, weights: Tensor) -> tuple[Measured, Tensor]:
    """The term in units in which the grid spans about 1, and an error in the grid makes as large
    a one in the data, on average over all frequencies. With it, a rough solution in those units."""
    raw = Measured(operator, weights, size_of(operator.measured.nan_to_num()))
    rough = conjugate_gradients(lambda x: raw.on_grid(x, None), _start(raw), _ROUGH_STEPS)
    sample = rough.flatten(1)[:, :: 1 + rough.numel() // _SAMPLED].cpu().double()
    low, high = sample.quantile(sample.new_tensor([_OUTLIERS, 1 - _OUTLIERS]), 1)
    unit = float((high - low).max()) or size_of(rough)
    nearest = torch.zeros_like(low).clamp(low, high)  # to zero
    offset = torch.where(nearest.abs() > unit, nearest, 0).float().to(rough)
    term = replace(raw, offset=offset.view(-1, *[1] * len(operator.shape)), unit=unit)
    rough = (rough - term.offset) / unit
    with torch.no_grad():
        change = term.predicted(rough + _NUDGE * _noise(rough)) - term.predicted(rough)
    gain = float((change.nan_to_num() * weights).norm()) / (_NUDGE * math.sqrt(rough.numel()))
    return replace(term, scale=term.scale * (gain or 1.0)), rough


@torch.no_grad()
def mere_scales(term: Measured, grid: Tensor) -> State:
    """The operator's parameters whose growth the data cannot tell from the whole grid's, each with
    that direction. A prior would raise them for ever, to shrink the grid."""
    here, found = term.predicted(grid), {}

    def change(predicted: Tensor) -> Tensor:
        difference = ((predicted - here) * term.weights).flatten()
        return difference / difference.norm()

    by_grid = change(term.predicted(grid + _NUDGE * (grid + term.offset / term.unit)))
    for name, parameter in term.operator.parameters.items():
        before = parameter.clone()
        growth = before / size_of(before) if before.any() else torch.ones_like(before)
        parameter.add_(growth, alpha=_NUDGE * size_of(before))
        cosine = (change(term.predicted(grid)).conj() * by_grid).sum().abs()
        parameter.copy_(before)
        if cosine > _PARALLEL:
            found[name] = growth / growth.norm()
    return found
