"""One Levenberg-Marquardt step for a chunk of a bank. Nothing here waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.network import Network
from inr_cli.kernels.backend import Backend
from inr_cli.solvers.settings import Scales

DAMPING_RANGE = (2e-7, 1e4)  # below the first, a float32 Cholesky factorisation fails


class TileSamples(NamedTuple):
    x: Tensor  # [networks or 1, inputs, samples]
    y: Tensor  # [networks, 1, samples]
    root_weight: Tensor  # [networks, 1, samples]; the loss is Σ weight·(y - output)²

    def loss(self, output: Tensor) -> Tensor:
        return ((self.y - output) * self.root_weight).square().sum((1, 2))


def scale_vector(network: Network, scales: Scales, like: Tensor) -> Tensor:
    """The scale of each of θ's columns."""
    return torch.cat([like.new_full((b.size,), getattr(scales, b.role)) for b in network.blocks])


def marquardt_step(
    network: Network,
    theta: Tensor,
    damping: Tensor,
    samples: TileSamples,
    scales: Scales,
    kernels: Backend,
) -> tuple[Tensor, Tensor, Tensor]:
    """The new θ, damping and loss. A network keeps its step only if that lowers its loss."""
    output, factors = network.linearize(theta, samples.x, samples.root_weight, kernels)
    residual = (samples.y - output) * samples.root_weight
    # Solving for θ/scale damps each role by a different amount.
    sizes = [getattr(scales, block.role) for block in network.blocks]
    scaled = [(h if s == 1 else h * s, d) for (h, d), s in zip(factors, sizes, strict=True)]
    step = kernels.damped_step(scaled, residual, damping)
    trial = torch.addcmul(theta, step, scale_vector(network, scales, theta))
    before, after = residual.square().sum((1, 2)), samples.loss(network(trial, samples.x, kernels))
    better = after < before  # false for NaN
    return (
        torch.where(better[:, None], trial, theta),
        (damping * torch.where(better, 1 / 3, 5.0)).clamp(*DAMPING_RANGE),
        torch.where(better, after, before),
    )
