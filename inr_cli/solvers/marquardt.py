"""One Levenberg-Marquardt step for a chunk of a bank. Nothing here waits for the device."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.network import Network, self_check_networks
from inr_cli.kernels.backend import REFERENCE, Backend
from inr_cli.kernels.reference import Wave
from inr_cli.kernels.selfcheck import mismatch
from inr_cli.solvers.settings import Scales

DAMPING_RANGE = (2e-7, 1e4)  # below the first, a float32 Cholesky factorisation fails
_RELAX_FAST, _LINEAR = 0.2, 0.05  # the damping's factor after a step that leaves under _LINEAR


class StepRule(NamedTuple):
    solves: int = 5  # at most, for each factorisation
    worthwhile: float = 0.9  # which is used again while each solve leaves at most this of the loss
    relax: float = 0.33  # the damping's factor after a step that helped
    stiffen: float = 5.0  # and after one that failed

    def damping(self, damping: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """The next step's, from the losses around this one."""
        factor = torch.where(after < before, self.relax, self.stiffen)
        factor = factor.masked_fill(after < _LINEAR * before, _RELAX_FAST)
        return (damping * factor).clamp(*DAMPING_RANGE)


class TileSamples(NamedTuple):
    x: Tensor  # [networks or 1, inputs, samples]
    y: Tensor  # [networks, 1, samples]
    root_weight: Tensor  # [networks, 1, samples]; the loss is Σ weight·(y - output)²

    def loss(self, output: Tensor) -> Tensor:
        return ((self.y - output) * self.root_weight).square().sum((1, 2))

    def part(self, networks: slice) -> "TileSamples":
        x = self.x if len(self.x) == 1 else self.x[networks]
        return TileSamples(x, self.y[networks], self.root_weight[networks])

    def joined(self, more: "TileSamples") -> "TileSamples":
        return TileSamples(*(torch.cat(pair, 2) for pair in zip(self, more, strict=True)))


def scale_vector(network: Network, scales: Scales, like: Tensor) -> Tensor:
    """The scale of each of θ's columns."""
    return torch.cat([like.new_full((b.size,), getattr(scales, b.role)) for b in network.blocks])


def best_trial(
    network: Network,
    theta: Tensor,
    damping: Tensor,
    samples: TileSamples,
    scales: Scales,
    rule: StepRule,
    scored: int,
    kernels: Backend,
) -> tuple[Tensor, Tensor]:
    """`plain_step`, in one kernel where there is one."""
    problem, done = (network, theta, damping, samples, scales, rule, scored), None
    if is_fused(network, theta, kernels):
        done = kernels.attempt("marquardt_step", network.chain, *fused_arguments(*problem))
    return done or plain_step(*problem, kernels)


def is_fused(network: Network, theta: Tensor, kernels: Backend) -> bool:
    return bool(network.chain) and kernels.usable("marquardt_step", None, theta, _disagreement)


def plain_step(
    network: Network,
    theta: Tensor,
    damping: Tensor,
    samples: TileSamples,
    scales: Scales,
    rule: StepRule,
    scored: int,
    kernels: Backend,
) -> tuple[Tensor, Tensor]:
    """The best θ tried, and the losses [networks, 3]: before, after, and after on the first rows.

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
    own, previous = residual[..., :scored].square().sum((1, 2)), torch.full_like(before, math.inf)
    going = torch.ones_like(before, dtype=torch.bool)
    for _ in range(rule.solves):
        trial = torch.addcmul(trial, solve(residual), columns)
        residual = (samples.y - network(trial, samples.x, kernels)) * samples.root_weight
        loss = residual.square().sum((1, 2))
        better = going & (loss < best)  # false for NaN
        theta, best = torch.where(better[:, None], trial, theta), torch.where(better, loss, best)
        own = torch.where(better, residual[..., :scored].square().sum((1, 2)), own)
        going, previous = going & (loss < rule.worthwhile * previous), loss
        if going.is_cpu and not going.any():
            break
    return theta, torch.stack([before, best, own], 1)


def fused_arguments(
    network: Network,
    theta: Tensor,
    damping: Tensor,
    samples: TileSamples,
    scales: Scales,
    rule: StepRule,
    scored: int,
) -> tuple[Any, ...]:
    """For a back end's `marquardt_step`, which is `plain_step` for a `Chain`."""
    by_block = tuple(getattr(scales, block.role) for block in network.blocks)
    return network.chain, by_block, (theta, *samples, damping), scored, rule.solves, rule.worthwhile


def _disagreement(ops: Any, name: str, kind: Wave | None, device: torch.device) -> str | None:
    """The fused step's self-check, in sample space and in parameter space."""
    generator, pairs = torch.Generator().manual_seed(0), []
    for network, count in zip(self_check_networks(), (37, 70), strict=True):
        shapes = ((2, network.size), (2, 2, count), (2, 1, count), (2, 1, count))
        theta, *samples = (torch.randn(shape, generator=generator).to(device) for shape in shapes)
        damping, rule = theta.new_full((2,), 30.0), StepRule(solves=1)
        problem = (network, theta, damping, TileSamples(*samples), Scales(first=2), rule, 20)
        fused = ops.marquardt_step(*fused_arguments(*problem))
        plain = plain_step(*problem, REFERENCE)
        pairs += [(fused[0] - theta, plain[0] - theta), (fused[1], plain[1])]
    return mismatch(pairs)
