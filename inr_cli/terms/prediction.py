"""A recording beyond its ends. Repeating the last sample would spoil any interpolation near it."""

import torch
from torch import Tensor

_ORDER, _HISTORY = 16, 256  # samples


def continued(lines: Tensor, before: int, after: int) -> Tensor:
    """[channels, before + length + after], by linear prediction."""
    ends = torch.cat([lines[:, :_HISTORY].flip(1), lines[:, -_HISTORY:]])
    head, tail = _predicted(ends, max(before, after)).chunk(2)
    return torch.cat([head[:, :before].flip(1), lines, tail[:, :after]], 1)


def _predicted(history: Tensor, count: int) -> Tensor:
    """The next values [lines, count], from Burg's lattice filter, which is always stable."""
    mean = history.mean(1, keepdim=True)
    forward = backward = history - mean
    reflections, state = [], []
    for _ in range(min(_ORDER, history.shape[1] // 3)):
        state.append(backward[:, -1:])
        forward, backward = forward[:, 1:], backward[:, :-1]
        # Without a taper, a tone's frequency would depend on its phase at the ends.
        taper = torch.hann_window(forward.shape[1] + 1, device=history.device)[1:]
        power = ((forward.square() + backward.square()) * taper).sum(1, keepdim=True)
        k = -2 * (forward * backward * taper).sum(1, keepdim=True) / power.clamp(min=1e-30)
        forward, backward = forward + k * backward, backward + k * forward
        reflections.append(k)
    if not reflections:
        return history[:, -1:].expand(-1, count)
    k, last, values = torch.cat(reflections, 1), torch.cat(state, 1), []
    for _ in range(count):
        # The forward error of each order, given that the highest order leaves none.
        errors = -(k * last).flip(1).cumsum(1).flip(1)
        last = torch.cat([errors[:, :1], (last + k * errors)[:, :-1]], 1)
        values.append(errors[:, :1])
    return mean + torch.cat(values, 1)
