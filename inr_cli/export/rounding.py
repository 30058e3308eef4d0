"""Weights as 8- or 16-bit integers, rounded so that the field changes least.

A tile's weights are rounded one after another, and those not yet rounded make up for each error as
well as the tile's Jacobian allows (Frantar et al.'s GPTQ). That needs no data but the field itself.
A step of 8 bits is too large for one Jacobian to hold, so it is taken anew several times.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.layout import Layout, mesh
from inr_cli.fields.network import Network
from inr_cli.fields.storage import EXPONENT_STEPS, Rounded, column_groups, step_sizes
from inr_cli.kernels.backend import REFERENCE

_HEADROOM = 1.03  # a step's size over the least, since compensation moves the weights
# Damping, as a share of the mean curvature, keeps the compensation where the field is linear.
# A tile that keeps more than _POOR of plain rounding's squared error tries the next one.
_DAMPINGS, _POOR = (1e-3, 3e-2), 0.25
_STAGES = 6  # linearisations
_LARGEST = 1024  # parameters, and
_MOST_SAMPLES = 4096  # samples, of a network that is worth compensating
_CHUNK_VALUES = 1 << 23


class _Samples(NamedTuple):
    at: Tensor  # [1, axes, samples], in a tile's own coordinates
    share: Tensor  # [1, 1, samples]: how much of its error there is rendered


def _samples(layout: Layout) -> _Samples:
    """One set for all tiles, so a share is the RMS of theirs."""
    at = mesh([axis.local(0, axis.centres())[None] for axis in layout.axes])
    tiles = [torch.arange(axis.count)[:, None] for axis in layout.axes]
    along = [
        a.shares(k).square().mean(0, True).sqrt() for a, k in zip(layout.axes, tiles, strict=True)
    ]
    return _Samples(torch.stack(at, 1).float(), torch.stack(mesh(along), 1).prod(1, True).float())


def rounded(bank: Bank, layout: Layout, bits: int) -> Rounded:
    network, theta, most = bank.network, bank.theta.cpu().float(), 2 ** (bits - 1) - 1
    groups = column_groups(network)
    peaks = theta.new_zeros(len(theta), int(groups.max()) + 1)
    peaks.scatter_reduce_(1, groups.expand_as(theta), theta.abs(), "amax")
    exponents = (EXPONENT_STEPS * (_HEADROOM * peaks + 1e-38).log2()).ceil()
    exponents = exponents.clamp(-(2**15), 2**15 - 1).short()
    steps = step_sizes(network, exponents, bits)
    scaled = theta / steps
    small = network.size <= _LARGEST and layout.tile_samples <= _MOST_SAMPLES
    sees_coordinates = network.inputs == len(layout.axes)  # and not shared features
    if small and sees_coordinates and network.factorable and network.outputs == 1:
        x = _samples(layout)
        size = max(1, _CHUNK_VALUES // (network.size * max(network.size, layout.tile_samples)))
        parts = zip(scaled.split(size), steps.split(size), strict=True)
        scaled = torch.cat([_closest(network, x, *part, most) for part in parts])
    levels = scaled.round().clamp(-most, most)
    return Rounded(levels.to(torch.int8 if bits == 8 else torch.int16), exponents)


def _linearized(
    network: Network, x: _Samples, weights: Tensor, steps: Tensor
) -> tuple[Tensor, Tensor]:
    """The output [tiles, 1, samples], and J [tiles, parameters, samples] by weights in steps."""
    output, pairs = network.linearize(weights * steps, *x, REFERENCE)
    jacobian = torch.cat([(h[:, :, None] * d[:, None]).flatten(1, 2) for h, d in pairs], 1)
    return output * x.share, jacobian * steps[..., None]


def _closest(network: Network, x: _Samples, weights: Tensor, steps: Tensor, most: int) -> Tensor:
    """Whole numbers for each tile, never worse than plain rounding: compensation can diverge."""

    def output(levels: Tensor) -> Tensor:
        return network(levels * steps, x.at, REFERENCE) * x.share

    wanted, best = output(weights), weights.round()
    least = (output(best) - wanted).square().sum((1, 2))
    enough = _POOR * least
    for damping in _DAMPINGS:
        poor, trial = least > enough, best.clone()
        if not poor.any():
            break
        trial[poor] = _compensated(network, x, weights[poor], steps[poor], most, damping).round()
        error = (output(trial) - wanted).square().sum((1, 2))
        better = error < least
        best[better], least[better] = trial[better], error[better]
    return best


def _compensated(
    network: Network, x: _Samples, weights: Tensor, steps: Tensor, most: int, damping: float
) -> Tensor:
    """Whole numbers near `weights` [tiles, parameters]. Those whose steps matter most go first, so
    that the finest are left to make up for them."""
    wanted, jacobian = _linearized(network, x, weights, steps)
    order, output = jacobian.square().sum(2).argsort(1, descending=True), wanted
    count, tiles = -(-network.size // _STAGES), torch.arange(len(weights))[:, None]
    for done in range(0, network.size, count):
        if done:
            output, jacobian = _linearized(network, x, weights, steps)
        free = order[:, done:]
        moved = _round_in_turn(
            weights[tiles, free], jacobian[tiles, free], wanted - output, count, most, damping
        )
        weights = weights.scatter(1, free, moved)
    return weights


def _round_in_turn(
    weights: Tensor, jacobian: Tensor, residual: Tensor, count: int, most: int, damping: float
) -> Tensor:
    """A Gauss-Newton step on the residual, after which the first `count` weights are rounded.

    With JJᵀ = UUᵀ and U upper triangular, errors e change the field by |Uᵀe|². Its term k
    has only the errors up to k, so weight k can be moved to cancel those before it.
    """
    size = jacobian.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    jacobian, residual = jacobian / size, residual / size
    gram = (jacobian @ jacobian.mT).double()
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += damping * diagonal.mean(1, keepdim=True) + 1e-12
    factor = torch.linalg.cholesky(gram.flip(1, 2))
    step = torch.cholesky_solve((jacobian @ residual.mT).double().flip(1), factor)
    weights = weights + step.flip(1)[..., 0].float()
    columns, errors = factor.flip(1, 2).mT.float().contiguous(), torch.zeros_like(weights)
    for k in range(weights.shape[1]):
        best = weights[:, k] - (columns[:, k, :k] * errors[:, :k]).sum(1) / columns[:, k, k]
        errors[:, k] = (best.round() if k < count else best).clamp(-most, most) - weights[:, k]
    return weights + errors
