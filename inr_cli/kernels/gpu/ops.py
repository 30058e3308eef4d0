"""The Triton kernels, called with tensors. The CT projectors are left to torch's `grid_sample`, and
the linear algebra of a network that is no `Chain` to its Cholesky solver."""

from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch
import triton
from torch import Tensor

from inr_cli.kernels.chain import Chain
from inr_cli.kernels.gpu import chains, layers, tiles
from inr_cli.kernels.gpu import variation as variation_kernels
from inr_cli.kernels.reference import affine

BLOCK = 256  # samples a program; a 16×16 tile is one block
_RECOMPUTED_VALUES = 1 << 24  # pre-activations that exist at once in an LRNN layer's backward pass
_WIDEST_CHAIN = 64  # neurons; a wider layer's weights would not stay in registers
_GRAM_BLOCK = 32


def launch(
    kernel: Any, rows: int, tensors: tuple[Tensor, ...], *sizes: float, **constants: Any
) -> None:
    """One program for each block of each row, or with `whole` for each row. The first size is a
    row's length."""
    constants = {"BLOCK": BLOCK} | constants
    blocks = 1 if constants.pop("whole", False) else triton.cdiv(sizes[0], constants["BLOCK"])
    grid = (rows * blocks,)
    with torch.cuda.device(tensors[0].device) if tensors[0].is_cuda else nullcontext():
        kernel[grid](*tensors, *sizes, **constants)


def wave_forward(u: Tensor, kind: int) -> Tensor:
    out = torch.empty_like(u)
    launch(layers.wave_forward, 1, (u, out), u.numel(), KIND=kind, BLOCK=1024)
    return out


def wave_backward(u: Tensor, grad: Tensor, kind: int) -> tuple[Tensor]:
    du = torch.empty_like(u)
    launch(layers.wave_backward, 1, (u, grad, du), u.numel(), KIND=kind, BLOCK=1024)
    return (du,)


def product_forward(u: Tensor, v: Tensor, kind: int) -> Tensor:
    networks, width, d, n = u.shape
    out = u.new_empty(networks, width, n)
    launch(
        layers.product_forward,
        networks * width,
        (u, v[..., 0].contiguous(), out),
        n,
        D=d,
        KIND=kind,
    )
    return out


def product_backward(u: Tensor, v: Tensor, grad: Tensor, kind: int) -> tuple[Tensor, Tensor]:
    (networks, width, d, n), summed = u.shape, v.shape[3] == 1
    du = torch.empty_like(u)
    dv = u.new_empty(networks, width, d, triton.cdiv(n, BLOCK) if summed else n)
    tensors = (u, v[..., 0].contiguous(), grad, du, dv)
    launch(layers.product_backward, networks * width, tensors, n, D=d, SUMMED=summed, KIND=kind)
    return du, dv.sum_to_size(v.shape)


def product_layer_forward(h: Tensor, weight: Tensor, v: Tensor, kind: int) -> Tensor:
    (networks, inputs, n), (width, d) = h.shape, v.shape[1:3]
    out, neurons = h.new_empty(networks, width, n), 16 if width <= 16 else 32
    by_factor = weight.unflatten(2, (width, d)).permute(0, 3, 1, 2).contiguous()
    launch(
        layers.product_layer_forward,
        networks * triton.cdiv(width, neurons),
        (h, by_factor, v[..., 0].contiguous(), out),
        n,
        width,
        INPUTS=inputs,
        D=d,
        KIND=kind,
        NEURONS=neurons,
        BLOCK=128,
    )
    return out


def product_layer_backward(
    h: Tensor, weight: Tensor, v: Tensor, grad: Tensor, kind: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The pre-activations were not kept. They are recomputed, a bounded slice at a time."""
    dh, dweight, dv = torch.empty_like(h), torch.zeros_like(weight), h.new_zeros(v.shape)
    step = max(BLOCK, _RECOMPUTED_VALUES // (len(h) * weight.shape[2]) // BLOCK * BLOCK)
    for first in range(0, h.shape[2], step):
        part = slice(first, first + step)
        u = affine(weight, h[..., part]).unflatten(1, v.shape[1:3]).contiguous()
        du, dv_part = product_backward(u, v, grad[..., part].contiguous(), kind)
        du = du.flatten(1, 2)
        dh[..., part] = weight[:, :-1] @ du
        dweight += torch.cat([h[..., part] @ du.mT, du.sum(2)[:, None]], 1)
        dv += dv_part
    return dh, dweight, dv


def hermite_forward(z: Tensor, a: Tensor) -> Tensor:
    out, tensors = torch.empty_like(z), (z, a[..., 0].contiguous())
    launch(
        layers.hermite_forward, len(z), (*tensors, out), z[0].numel(), TERMS=a.shape[1], BLOCK=1024
    )
    return out


def hermite_backward(z: Tensor, a: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    (networks, width, n), terms = z.shape, a.shape[1]
    dz, da = torch.empty_like(z), z.new_empty(networks, terms, n)
    tensors, padded = (z, a[..., 0].contiguous(), grad, dz, da), triton.next_power_of_2(terms)
    launch(
        layers.hermite_backward,
        networks,
        tensors,
        n,
        WIDTH=width,
        TERMS=terms,
        PADDED=padded,
        BLOCK=128,
    )
    return dz, da.sum_to_size(a.shape)


@lru_cache(256)
def _tables(chain: Chain, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each layer and the read-out: its codes, its inputs, its first weight in θ, and the first
    row of its H in the stack of all H and D. Then each parameter's rows of H and of D."""
    pairs: list[tuple[int, int]] = []
    starts, row = [], 0
    for h, d in chain.blocks:
        if h > 1:  # a linear map
            starts.append((h - 1, len(pairs), row))
        pairs += [(row + i, row + h + j) for i in range(h) for j in range(d)]
        row += h + d
    codes = [*(layer.codes for layer in chain.layers), (0, 0, 0, 0)]
    lines = [(*own, *start) for own, start in zip(codes, starts, strict=True)]
    table, rows = (torch.tensor(x, dtype=torch.int32).to(device) for x in (lines, pairs))
    return table, rows


@lru_cache(256)
def _column_scales(chain: Chain, scales: tuple[float, ...], device: torch.device) -> Tensor:
    parts = ([scale] * (h * d) for scale, (h, d) in zip(scales, chain.blocks, strict=True))
    return torch.tensor([x for part in parts for x in part], dtype=torch.float32).to(device)


def _described(chain: Chain, theta: Tensor, x: Tensor) -> tuple[tuple[int, ...], int]:
    """The sizes that all its kernels take, and their constant WIDTH."""
    stride = x.shape[1] * x.shape[2] if len(x) > 1 else 0
    sizes = (x.shape[2], theta.shape[1], stride, len(chain.layers), chain.width)
    return sizes, max(16, triton.next_power_of_2(max(chain.width, chain.inputs)))


def evaluate_chain(chain: Chain, theta: Tensor, x: Tensor) -> Tensor | None:
    """None leaves a wide network to the kernels of its layers."""
    sizes, width = _described(chain, theta, x)
    if width > _WIDEST_CHAIN:
        return None
    out = theta.new_empty(len(theta), 1, x.shape[2])
    tensors = (theta.contiguous(), x.contiguous(), _tables(chain, theta.device)[0], out)
    launch(chains.evaluate, len(theta), tensors, *sizes, WIDTH=width, BLOCK=64)
    return out


def chain_gradient(chain: Chain, theta: Tensor, x: Tensor, seed: Tensor) -> Tensor | None:
    (sizes, width), device = _described(chain, theta, x), theta.device
    if width > _WIDEST_CHAIN:
        return None
    rows, ones = sum(map(sum, chain.blocks)), (1.0,) * len(chain.blocks)
    scratch, out = theta.new_empty(len(theta), 2 * rows * x.shape[2]), theta.new_empty(theta.shape)
    given = (tensor.contiguous() for tensor in (theta, x, seed))
    tensors = (*given, *_tables(chain, device), _column_scales(chain, ones, device), scratch, out)
    launch(tiles.gradient, len(theta), tensors, *sizes, rows, WIDTH=width, BLOCK=32, whole=True)
    return out


def marquardt_step(
    chain: Chain,
    scales: tuple[float, ...],
    tensors: tuple[Tensor, ...],
    scored: int,
    solves: int,
    worthwhile: float,
) -> tuple[Tensor, Tensor] | None:
    """As the CPU's, or None for a wide network."""
    theta, x, *others = (tensor.contiguous() for tensor in tensors)
    (sizes, width), device = _described(chain, theta, x), theta.device
    if width > _WIDEST_CHAIN:
        return None
    (n, size), rows = sizes[:2], sum(map(sum, chain.blocks))
    padded = triton.cdiv(min(n, size), _GRAM_BLOCK) * _GRAM_BLOCK
    room = padded * (padded + 1) + (2 * rows + 1) * n + size
    outputs = [theta.new_empty(len(theta), columns) for columns in (room, size, 3)]
    launch(
        tiles.marquardt_step,
        len(theta),
        (
            theta,
            x,
            *others,
            *_tables(chain, device),
            _column_scales(chain, scales, device),
            *outputs,
        ),
        *(*sizes, rows, padded, room, scored, solves, float(worthwhile)),
        WIDTH=width,
        BLOCK=_GRAM_BLOCK,
        whole=True,
    )
    return outputs[1], outputs[2]


def variation(grid: Tensor, stretch: float, edge: float, curvature: float) -> Tensor:
    out, shape = grid.new_zeros(2, *grid.shape), (*grid.shape, 1)[:3]
    options = (grid.numel(), *shape, *map(float, (stretch, edge, curvature)))
    launch(variation_kernels.variation, 1, (grid.contiguous(), out), *options, BLOCK=32)
    return out
