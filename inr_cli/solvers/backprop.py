"""A bank's outputs and gradients, a cache-sized chunk at a time."""

from collections.abc import Callable, Iterable
from functools import reduce

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Weights
from inr_cli.kernels.compute import Compute, even_slices

# Given the output [tiles, outputs, samples] of the chunk (tiles, samples): its share of the loss.
ChunkLoss = Callable[[Tensor, slice, slice], Tensor]
_ALL = slice(None)


def outputs(bank: Bank, x: Tensor, compute: Compute) -> Tensor:
    """[networks, outputs, samples] at coordinates x [1, inputs, samples]."""
    network, theta, size = bank.network, bank.theta, 4 * bank.network.values_per_sample
    if len(theta) > 1:
        tiles = lambda part: network.evaluate(theta[part], x, compute.kernels)  # noqa: E731
        return torch.cat(compute.chunked(tiles, len(theta), size * x.shape[2]))
    weights = network.prepare(theta)
    samples = lambda part: network.forward(weights, x[..., part], compute.kernels)  # noqa: E731
    return torch.cat(compute.chunked(samples, x.shape[2], size), 2)


def gradient(bank: Bank, x: Tensor, loss: ChunkLoss, compute: Compute) -> tuple[Tensor, Tensor]:
    """The summed loss and its gradient by θ. Many networks are split by tile, one by sample."""
    network, size = bank.network, 8 * bank.network.values_per_sample
    if len(bank.theta) == 1:
        return _single_gradient(bank, x, loss, compute)

    def work(tiles: slice) -> tuple[Tensor, Tensor]:
        theta = bank.theta[tiles].detach().requires_grad_()
        value = loss(network(theta, x, compute.kernels), tiles, _ALL)
        return value.detach(), torch.autograd.grad(value, theta)[0]

    values, grads = zip(*compute.chunked(work, len(bank.theta), size * x.shape[2]), strict=True)
    return torch.stack(values).sum(), torch.cat(grads)


def pull_back(bank: Bank, x: Tensor, by_output: Tensor, compute: Compute) -> Tensor:
    """The gradient by θ, from that by the outputs."""
    network, theta = bank.network, bank.theta

    def inner(output: Tensor, tiles: slice, samples: slice) -> Tensor:
        return (output * by_output[tiles, :, samples]).sum()

    def work(tiles: slice) -> Tensor:
        return network.gradient(theta[tiles], x, by_output[tiles], compute.kernels)

    if len(theta) == 1:
        return _single_gradient(bank, x, inner, compute)[1]
    return torch.cat(compute.chunked(work, len(theta), 8 * network.values_per_sample * x.shape[2]))


def _single_gradient(
    bank: Bank, x: Tensor, loss: ChunkLoss, compute: Compute
) -> tuple[Tensor, Tensor]:
    network, theta = bank.network, bank.theta.detach().requires_grad_()
    prepared = network.prepare(theta)
    weights: Weights = {name: tensor.detach().requires_grad_() for name, tensor in prepared.items()}
    size = 4 * network.values_per_sample

    def chunk(samples: slice) -> list[Tensor]:
        value = loss(network.forward(weights, x[..., samples], compute.kernels), _ALL, samples)
        return [value.detach(), *torch.autograd.grad(value, list(weights.values()))]

    def lane(samples: slice) -> list[Tensor]:
        """A worker adds up its own chunks, so memory does not grow with their number."""
        step = max(
            32, 2 * compute.chunk_size(size) // 32 * 32
        )  # large: each makes a whole gradient
        starts = range(samples.start, samples.stop, step)
        return _add(chunk(slice(first, min(first + step, samples.stop))) for first in starts)

    if compute.device.type == "cpu":
        parts = compute.each(
            lane, even_slices(x.shape[2], max(1, min(compute.threads, x.shape[2] // 64)))
        )
    else:
        parts = compute.chunked(chunk, x.shape[2], 8 * size)
    value, *grads = _add(parts)
    total = torch.stack(
        [(p * g).sum() for p, g in zip(prepared.values(), grads, strict=True)]
    ).sum()
    return value, torch.autograd.grad(total, theta)[0]


def _add(parts: Iterable[list[Tensor]]) -> list[Tensor]:
    return reduce(lambda total, part: [a + b for a, b in zip(total, part, strict=True)], parts)
