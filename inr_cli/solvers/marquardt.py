"""One Levenberg-Marquardt step for a chunk of a bank. Nothing here waits for the device."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE, Backend
from inr_cli.kernels.reference import WAVES, Wave
from inr_cli.kernels.selfcheck import mismatch
from inr_cli.solvers.settings import Scales

DAMPING_RANGE = (2e-7, 1e4)  # below the first, a float32 Cholesky factorisation fails
_WORTHWHILE = 0.9  # a factorisation is used again while each solve leaves at most this of the loss
_RELAX_FAST, _LINEAR = 0.2, 0.05  # the damping's factor after a step that leaves under _LINEAR


class StepRule(NamedTuple):
    solves: int = 5  # at most, for each factorisation
    relax: float = 0.33  # the damping's factor after a step that helped
    stiffen: float = 5.0  # and after one that failed


_USUAL = StepRule()


class TileSamples(NamedTuple):
    x: Tensor  # [networks or 1, inputs, samples]
    y: Tensor  # [networks, 1, samples]
    root_weight: Tensor  # [networks, 1, samples]; the loss is Σ weight·(y - output)²

    def loss(self, output: Tensor) -> Tensor:
        return ((self.y - output) * self.root_weight).square().sum((1, 2))

    def joined(self, more: "TileSamples") -> "TileSamples":
        return TileSamples(*(torch.cat(pair, 2) for pair in zip(self, more, strict=True)))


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
    rule: StepRule = _USUAL,
) -> tuple[Tensor, Tensor, Tensor]:
    """The new θ, damping and loss. A network keeps its step only if that lowers its loss."""
    solves = rule.solves
    if is_fused(network, theta, kernels):
        theta, losses = fused_step(network, theta, damping, samples, scales, solves, kernels.ops)
    else:
        theta, losses = plain_step(network, theta, damping, samples, scales, solves, kernels)
    before, after = losses.unbind(1)
    factor = torch.where(after < before, rule.relax, rule.stiffen)
    factor = factor.masked_fill(after < _LINEAR * before, _RELAX_FAST)
    return theta, (damping * factor).clamp(*DAMPING_RANGE), after


def tile_loss(network: Network, theta: Tensor, samples: TileSamples, kernels: Backend) -> Tensor:
    if is_fused(network, theta, kernels):  # with no solves, it only evaluates
        return fused_step(network, theta, theta[:, 0], samples, Scales(), 0, kernels.ops)[1][:, 0]
    return samples.loss(network(theta, samples.x, kernels))


def is_fused(network: Network, theta: Tensor, kernels: Backend) -> bool:
    return bool(network.chain) and kernels.usable("marquardt_step", None, theta, _disagreement)


def plain_step(
    network: Network,
    theta: Tensor,
    damping: Tensor,
    samples: TileSamples,
    scales: Scales,
    solves: int,
    kernels: Backend,
) -> tuple[Tensor, Tensor]:
    """The best θ tried, and the losses [networks, 2] before and after.

    A factorisation costs as much as a dozen solves. So, as in the chord method, the residual at the
    trial is solved for again with the same Jacobian, for as long as that is worthwhile.
    """
    output, factors = network.linearize(theta, samples.x, samples.root_weight, kernels)
    # Solving for θ/scale damps each role by a different amount.
    sizes = [getattr(scales, block.role) for block in network.blocks]
    scaled = [(h if s == 1 else h * s, d) for (h, d), s in zip(factors, sizes, strict=True)]
    solve, columns = kernels.damped_step(scaled, damping), scale_vector(network, scales, theta)
    residual, trial = (samples.y - output) * samples.root_weight, theta
    before = best = residual.square().sum((1, 2))
    previous = torch.full_like(before, math.inf)
    going = torch.ones_like(before, dtype=torch.bool)
    for _ in range(solves):
        trial = torch.addcmul(trial, solve(residual), columns)
        residual = (samples.y - network(trial, samples.x, kernels)) * samples.root_weight
        loss = residual.square().sum((1, 2))
        better = going & (loss < best)  # false for NaN
        theta, best = torch.where(better[:, None], trial, theta), torch.where(better, loss, best)
        going, previous = going & (loss < _WORTHWHILE * previous), loss
        if going.is_cpu and not going.any():
            break
    return theta, torch.stack([before, best], 1)


def fused_step(
    network: Network,
    theta: Tensor,
    damping: Tensor,
    samples: TileSamples,
    scales: Scales,
    solves: int,
    ops: Any,
) -> tuple[Tensor, Tensor]:
    """`plain_step` in one kernel."""
    assert network.chain is not None
    wave, factors, normalized = network.chain
    size = (network.inputs, network.settings.depth, network.width, factors)
    blocks = [
        (*(block.shape if block.axes else (1, block.size)), getattr(scales, block.role))
        for block in network.blocks
    ]
    shape = (*size, WAVES.index(wave), int(normalized))
    return ops.marquardt_step(shape, blocks, (theta, *samples, damping), solves, _WORTHWHILE)


def _disagreement(ops: Any, name: str, kind: Wave | None, device: torch.device) -> str | None:
    """The fused step's self-check, in sample space and in parameter space."""
    network, pairs = Network(ModelSettings(width=3), 2, 1), []
    generator = torch.Generator().manual_seed(0)
    for count in (37, 70):
        shapes = ((2, network.size), (2, 2, count), (2, 1, count), (2, 1, count))
        theta, *samples = (torch.randn(shape, generator=generator).to(device) for shape in shapes)
        problem = (
            network,
            theta,
            theta.new_full((2,), 30.0),
            TileSamples(*samples),
            Scales(first=2),
            1,
        )
        (fused, _), (plain, _) = fused_step(*problem, ops), plain_step(*problem, REFERENCE)
        pairs.append((fused - theta, plain - theta))
    return mismatch(pairs)
