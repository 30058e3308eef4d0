"""The numba kernels, called with tensors. `kernels/gpu/ops.py` has the same interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr_cli.kernels import workers
from inr_cli.kernels.cpu import layers, linalg
from inr_cli.kernels.reference import Factors

_WORTH_SHARING = 1 << 18  # elements; below this, waking a thread costs more than it saves


def _launch(kernel: Callable[..., None], tensors: tuple[Tensor, ...], *options: Any) -> None:
    """Call a kernel. A large call is split along the first axis among torch's threads."""
    arrays = [tensor.detach().numpy() for tensor in tensors]
    threads = min(torch.get_num_threads(), len(arrays[0]))
    if threads <= 1 or arrays[0].size < _WORTH_SHARING:
        kernel(*arrays, *options)
        return
    parts = zip(*(np.array_split(array, threads) for array in arrays), strict=True)
    workers.share(lambda part: kernel(*part, *options), parts, threads)


def wave_forward(u: Tensor, kind: int) -> Tensor:
    out = torch.empty_like(u)
    _launch(layers.wave_forward, (u.view(-1), out.view(-1)), kind)
    return out


def wave_backward(u: Tensor, grad: Tensor, kind: int) -> tuple[Tensor]:
    du = torch.empty_like(u)
    _launch(layers.wave_backward, (u.view(-1), grad.view(-1), du.view(-1)), kind)
    return (du,)


def _by_neuron(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.flatten(0, 1) for tensor in tensors)


def product_forward(u: Tensor, v: Tensor, kind: int) -> Tensor:
    out = u.new_empty(*u.shape[:2], u.shape[3])
    _launch(layers.product_forward, _by_neuron(u, v[..., 0].contiguous(), out), kind)
    return out


def product_backward(u: Tensor, v: Tensor, grad: Tensor, kind: int) -> tuple[Tensor, Tensor]:
    du, dv = torch.empty_like(u), u.new_empty(v.shape)
    _launch(layers.product_backward, _by_neuron(u, v[..., 0].contiguous(), grad, du, dv), kind)
    return du, dv


def hermite_forward(z: Tensor, a: Tensor) -> Tensor:
    out = torch.empty_like(z)
    _launch(layers.hermite_forward, (z, a[..., 0].contiguous(), out))
    return out


def hermite_backward(z: Tensor, a: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    dz, da = torch.empty_like(z), z.new_empty(*a.shape[:2], z.shape[2])
    _launch(layers.hermite_backward, (z, a[..., 0].contiguous(), grad, dz, da))
    return dz, da.sum_to_size(a.shape)


def normalize_forward(h: Tensor) -> Tensor:
    out = torch.empty_like(h)
    _launch(layers.normalize_forward, (h, out))
    return out


def normalize_backward(h: Tensor, grad: Tensor) -> tuple[Tensor]:
    dh = torch.empty_like(h)
    _launch(layers.normalize_backward, (h, grad, dh))
    return (dh,)


def damped_step(factors: Factors, residual: Tensor, damping: Tensor) -> Tensor:
    rows = [factor for pair in factors for factor in pair]
    edges = np.cumsum([0, *(factor.shape[1] for factor in rows)])
    pairs = np.stack([edges[:-1:2], edges[1::2], edges[2::2]], 1)
    out = residual.new_empty(len(residual), sum(h.shape[1] * d.shape[1] for h, d in factors))
    tensors = (torch.cat(rows, 1), residual.contiguous(), damping.contiguous(), out)
    _launch(linalg.damped_step, tensors, pairs)
    return out
