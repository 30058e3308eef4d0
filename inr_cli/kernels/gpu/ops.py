"""The Triton kernels, called with tensors. LayerNorm, the batched Cholesky solve and the CT
projector are left to torch, whose own GPU kernels do them."""

from contextlib import nullcontext
from typing import Any

import torch
import triton
from torch import Tensor

from inr_cli.kernels.gpu import layers
from inr_cli.kernels.reference import affine

BLOCK = 256  # samples a program; a 16×16 tile is one block
_RECOMPUTED_VALUES = 1 << 24  # pre-activations that exist at once in an LRNN layer's backward pass


def launch(
    kernel: Any, rows: int, tensors: tuple[Tensor, ...], *sizes: int, **constants: Any
) -> None:
    """One program for each block of each row; the first size is a row's length."""
    constants = {"BLOCK": BLOCK} | constants
    grid = (rows * triton.cdiv(sizes[0], constants["BLOCK"]),)
    with torch.cuda.device(tensors[0].device) if tensors[0].is_cuda else nullcontext():
        kernel[grid](*(tensor.detach() for tensor in tensors), *sizes, **constants)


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
