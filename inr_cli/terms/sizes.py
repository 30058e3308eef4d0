"""How large the terms of an equation are in a field that was found."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.terms.local import Derivative

_NEGLIGIBLE = 1e-8  # of the size at which a channel would matter to the others


def balanced(gain: Tensor, scale: Tensor) -> Tensor:
    """[channels, ...]: how much each channel must change to matter in some equation, for gains
    [equations, channels, ...]. That exceeds its own `scale` for a velocity that happens to be 0,
    or for a pressure on a small tile."""
    scale = scale.view(-1, *[1] * (gain.ndim - 2))
    terms = gain * scale

    largest, others = terms.amax(1, keepdim=True), terms.sum(1, keepdim=True) - terms
    own = to_match(gain, largest).maximum(scale)
    return own.maximum(_NEGLIGIBLE * to_match(gain, others))


def to_match(gain: Tensor, sizes: Tensor) -> Tensor:
    """The least change of each channel that is as large as `sizes` in some equation; or else 0."""
    return (sizes / gain).where((gain > 0) & (sizes > 0), math.inf).amin(0).nan_to_num(0, 0)


def by_channel(sizes: Tensor, derivatives: list[Derivative], channels: int) -> Tensor:
    """From [equations, derivatives, ...] to their sums [equations, channels, ...]."""
    channel = torch.tensor([channel for channel, _ in derivatives])
    return sizes.new_zeros(len(sizes), channels, *sizes.shape[2:]).index_add_(1, channel, sizes)


class Found(NamedTuple):
    """A term at a field, on the host."""

    derivatives: list[Derivative]
    values: Tensor  # [derivatives, points]
    slopes: Tensor  # [equations, derivatives, points]
    share: Tensor
    residuals: Tensor  # [equations, points]


def term_sizes(
    terms: list[Found], mean: Tensor, spread: Tensor, lengths: Sequence[float]
) -> list[Tensor]:
    """[equations] for each term, of which the first is the equations in the domain.

    An equation's size is the mean of Σ |slope·derivative|. Where those all vanish, as in u″ = 0, it
    is that of a field with this spread which varies across the domain. It is no less than the
    residual, which holds the terms that have no unknown.
    """
    sizes, units = [], None
    for derivatives, values, slopes, share, residuals in terms:
        slopes = slopes.abs() * share
        rates = [math.prod(2 / lengths[axis] for axis in index) for _, index in derivatives]
        gain = by_channel(slopes.sum(2) * slopes.new_tensor(rates), derivatives, len(mean))
        units = balanced(gain, spread) if units is None else units
        centre = torch.stack([mean[channel] * (not index) for channel, index in derivatives])
        size = (slopes * (values - centre[:, None]).abs()).sum((1, 2)) + gain @ units
        size = size.maximum(residuals.abs() @ share)
        sizes.append(size.where(size != 0, 1))
    return sizes
