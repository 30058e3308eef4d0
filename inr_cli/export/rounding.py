"""Weights as 8- or 16-bit integers, rounded so that the field changes least.

A tile's weights are rounded one after another, and those not yet rounded make up for each error as
well as the tile's Jacobian allows (Frantar et al.'s GPTQ). That needs no data but the field itself.
"""

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.layout import Layout, mesh
from inr_cli.fields.storage import EXPONENT_STEPS, Rounded, column_groups, step_sizes
from inr_cli.kernels.backend import REFERENCE

_HEADROOM = 1.03  # a step's size over the least, since compensation moves the weights
_DAMPING = 1e-4  # of the mean curvature: keeps the compensation where the field is linear
_LARGEST = 1024  # parameters, and
_MOST_SAMPLES = 4096  # samples, of a network that is worth compensating
_CHUNK_VALUES = 1 << 23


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
    if small and network.factorable and network.outputs == 1:
        x = torch.stack(mesh([axis.local(0, axis.centres())[None] for axis in layout.axes]), 1)
        size = max(1, _CHUNK_VALUES // (network.size * max(network.size, x.shape[2])))
        for part, sizes, out in zip(*(t.split(size) for t in (theta, steps, scaled)), strict=True):
            _, pairs = network.linearize(part, x.float(), torch.ones(1, 1, 1), REFERENCE)
            jacobian = torch.cat([(h[:, :, None] * d[:, None]).flatten(1, 2) for h, d in pairs], 1)
            _round_in_turn(out, jacobian * sizes[..., None], most)
    levels = scaled.round().clamp(-most, most)
    return Rounded(levels.to(torch.int8 if bits == 8 else torch.int16), exponents)


def _round_in_turn(weights: Tensor, jacobian: Tensor, most: int) -> None:
    """In place, for weights [tiles, parameters] in steps and J [tiles, parameters, samples].

    With JJᵀ = UUᵀ and U upper triangular, errors e change the field by |Uᵀe|². Its term k
    has only the errors up to k, so weight k can be moved to cancel those before it.
    """
    jacobian = jacobian / jacobian.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    gram = (jacobian @ jacobian.mT).double()
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += _DAMPING * diagonal.mean(1, keepdim=True) + 1e-12
    columns = torch.linalg.cholesky(gram.flip(1, 2)).flip(1, 2).mT.float().contiguous()
    errors = torch.zeros_like(weights)
    for k in range(weights.shape[1]):
        wanted = weights[:, k] - (columns[:, k, :k] * errors[:, :k]).sum(1) / columns[:, k, k]
        errors[:, k] = wanted.round().clamp(-most, most) - weights[:, k]
    weights += errors
