"""The numba kernels, called with tensors. `kernels/gpu/ops.py` has the same interface."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import torch
from numba.core import event
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.kernels import reference, workers
from inr_cli.kernels.chain import Chain
from inr_cli.kernels.cpu import chains, cones, isotropic, layers, linalg, lrnn, shears, tiles
from inr_cli.kernels.cpu import matmul as products
from inr_cli.kernels.cpu import rays as ray_kernels
from inr_cli.kernels.cpu import variation as variation_kernels
from inr_cli.kernels.cpu.simd import LANES
from inr_cli.kernels.reference import Factors

_WORTH_SHARING = 1 << 18  # elements; below this, waking a thread costs more than it saves
_WORTH_KEEPING = 8  # inputs; with fewer, recomputing a layer's z is quicker than fetching it


def on_compile(action: Callable[[], None]) -> AbstractContextManager[Any]:
    """Within this context, `action` is called whenever a kernel is not found in the cache."""

    class Watcher(event.Listener):
        def on_start(self, _: Any) -> None:
            action()

        def on_end(self, _: Any) -> None:
            pass

    return event.install_listener("numba:compile", Watcher())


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


def _product_layer(
    h: Tensor, weight: Tensor, v: Tensor, kind: int, keep: bool
) -> tuple[Tensor, Tensor]:
    blocks, size = lrnn.blocks_of(h.shape[2])
    out = h.new_empty(*v.shape[:2], h.shape[2])
    kept = h.new_empty(len(h), blocks if keep else 0, *v.shape[1:3], size)
    _launch(lrnn.forward, (h, weight, v[..., 0].contiguous(), kept, out), size, kind)
    return out, kept


def product_layer_forward(h: Tensor, weight: Tensor, v: Tensor, kind: int) -> Tensor:
    return _product_layer(h, weight, v, kind, keep=False)[0]


def product_layer_keeping(h: Tensor, weight: Tensor, v: Tensor, kind: int) -> tuple[Tensor, Tensor]:
    return _product_layer(h, weight, v, kind, keep=h.shape[1] >= _WORTH_KEEPING)


def product_layer_backward(
    h: Tensor, weight: Tensor, v: Tensor, kept: Tensor, grad: Tensor, kind: int
) -> tuple[Tensor, Tensor, Tensor]:
    networks, rows, wide = weight.shape
    dh, dv = torch.empty_like(h), h.new_zeros(v.shape[:3])
    dweight = h.new_zeros(networks, wide, -(-rows // LANES) * LANES)
    tensors = (h, weight, v[..., 0].contiguous(), kept, grad, dh, dweight, dv)
    _launch(lrnn.backward, tensors, kept.shape[-1], kind)
    return dh, dweight[..., :rows].mT, dv[..., None]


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


@cache
def _pairs(*sizes: int) -> np.ndarray:
    """The rows of each H and D in their stack, from their numbers."""
    edges = np.cumsum([0, *sizes])
    return np.stack([edges[:-1:2], edges[1::2], edges[2::2]], 1)


def damped_step(factors: Factors, damping: Tensor) -> Callable[[Tensor], Tensor]:
    rows = [factor for pair in factors for factor in pair]
    stacked, pairs = torch.cat(rows, 1), _pairs(*(factor.shape[1] for factor in rows))
    parameters = sum(h.shape[1] * d.shape[1] for h, d in factors)
    size = min(parameters, stacked.shape[2])
    u = stacked.new_zeros(len(stacked), size + 3, -(-size // LANES) * LANES + 16)
    _launch(linalg.factorize_each, (stacked, damping.contiguous(), u), pairs)

    def solve(residual: Tensor) -> Tensor:
        out = residual.new_empty(len(residual), parameters)
        _launch(linalg.solve_each, (stacked, u, residual.contiguous(), out), pairs)
        return out

    return solve


@cache
def _described(chain: Chain) -> tuple[tuple[int, int], np.ndarray, int]:
    """As the kernels take it."""
    codes = np.array([layer.codes for layer in chain.layers], np.int64).reshape(-1, 4)
    return (chain.inputs, chain.width), codes, chain.rows


def _each_own(x: Tensor, networks: int) -> Tensor:
    """Networks may share their points."""
    return x.expand(networks, -1, -1).contiguous()


def evaluate_chain(chain: Chain, theta: Tensor, x: Tensor) -> Tensor:
    out = theta.new_empty(len(theta), 1, x.shape[2])
    _launch(
        chains.evaluate, (theta.contiguous(), _each_own(x, len(theta)), out), *_described(chain)
    )
    return out


def marquardt_step(
    chain: Chain,
    scales: tuple[float, ...],
    tensors: tuple[Tensor, ...],
    scored: int,
    solves: int,
    worthwhile: float,
) -> tuple[Tensor, Tensor]:
    """See `tiles.marquardt_step`. Each of the chain's blocks has a scale."""
    theta, x, y, root_weight, damping = (tensor.contiguous() for tensor in tensors)
    theta, losses, blocks = theta.clone(), theta.new_empty(len(theta), 3), chain.blocks
    by_block = np.array(scales, np.float32)
    _launch(
        tiles.marquardt_step,
        (theta, _each_own(x, len(theta)), y, root_weight, damping, losses),
        *_described(chain),
        _pairs(*(rows for block in blocks for rows in block)),
        by_block,
        by_block.repeat([h * d for h, d in blocks]),
        scored,
        solves,
        np.float32(worthwhile),
    )
    return theta, losses


def _lanes(rays: Tensor, size: int) -> int:
    return torch.get_num_threads() if len(rays) * size >= _WORTH_SHARING else 1


def project(planes: Tensor, rays: Tensor) -> Tensor:
    out, flat, size = rays.new_empty(len(rays)), planes.flatten().numpy(), planes.shape[1]
    lanes = _lanes(rays, size)
    parts = zip(rays.tensor_split(lanes), out.tensor_split(lanes), strict=True)
    workers.share(
        lambda p: ray_kernels.project(p[0].numpy(), p[1].numpy(), flat, size), parts, lanes
    )
    return out


def project_adjoint(values: Tensor, rays: Tensor, size: int) -> Tensor:
    """Each worker adds into planes of its own."""
    lanes = _lanes(rays, size)
    planes = values.new_zeros(lanes, 2 * size * (size + 2))
    parts = zip(
        rays.tensor_split(lanes), values.contiguous().tensor_split(lanes), planes, strict=True
    )
    workers.share(
        lambda p: ray_kernels.project_adjoint(*(t.numpy() for t in p), size), parts, lanes
    )
    return planes.sum(0).view(2, size, size + 2)[..., 1:-1]


def project_parallel(planes: Tensor, views: Tensor) -> Tensor:
    slices, _, size, _ = planes.shape
    out, source = planes.new_zeros(len(views), slices, 2 * size + 4), planes.contiguous().numpy()
    lanes = _lanes(views, slices * size * size // 16)
    parts = zip(views.contiguous().tensor_split(lanes), out.tensor_split(lanes), strict=True)
    workers.share(
        lambda p: shears.project_parallel(p[0].numpy(), p[1].numpy(), source), parts, lanes
    )
    return out


def _by_rows(kernel: Callable[..., None], tensors: tuple[Tensor, ...], *options: Any) -> Tensor:
    """Each worker fills some rows of the last tensor, which holds square pictures."""
    arrays, out = [tensor.contiguous().numpy() for tensor in tensors], tensors[-1]
    lanes = _lanes(tensors[0], out.numel() // 16)
    edges = [out.shape[-1] * lane // lanes for lane in range(lanes + 1)]
    workers.share(lambda k: kernel(*arrays, *options, *edges[k : k + 2]), range(lanes), lanes)
    return out


def project_parallel_adjoint(values: Tensor, views: Tensor, size: int) -> Tensor:
    planes = values.new_zeros(values.shape[1], 2, size, size)
    return _by_rows(shears.project_parallel_adjoint, (views, values, planes))


def backproject(data: Tensor, views: Tensor, size: int, origin: float) -> Tensor:
    out = data.new_zeros(data.shape[1], size, size)
    return _by_rows(ray_kernels.backproject, (views, data, out), np.float32(origin))


def project_cone(volume: Tensor, sheets: Tensor, level: float, rows: int) -> Tensor:
    columns = pad(volume.permute(1, 2, 0), (0, -len(volume) % LANES, 1, 1, 1, 1))
    source, out = columns.contiguous().numpy(), volume.new_empty(len(sheets), rows + -rows % LANES)
    lanes = _lanes(sheets, volume.shape[1] * rows // 16)
    parts = zip(sheets.contiguous().tensor_split(lanes), out.tensor_split(lanes), strict=True)
    workers.share(
        lambda p: cones.project_cone(p[0].numpy(), p[1].numpy(), source, level), parts, lanes
    )
    return out[:, :rows]


def project_cone_adjoint(
    values: Tensor, sheets: Tensor, level: float, slices: int, size: int
) -> Tensor:
    """Each worker fills some rows of the pictures, and then some rows of the transposed ones."""
    columns = values.new_zeros(size + 2, size + 2, slices + -slices % LANES)
    arrays = [t.contiguous().numpy() for t in (sheets, pad(values, (LANES, 0, 0, 1)), columns)]
    lanes = _lanes(sheets, size * slices // 16)
    for plane in (0, 1):
        jobs = [(plane, size * k // lanes, size * (k + 1) // lanes) for k in range(lanes)]
        workers.share(lambda job: cones.project_cone_adjoint(*arrays, level, *job), jobs, lanes)
    return columns[1:-1, 1:-1, :slices].permute(2, 0, 1).contiguous()


def variation_prox(
    y: Tensor, dual: Tensor, support: Tensor, floor: float, radius: float, steps: int
) -> Tensor:
    """For one channel with two or three axes, whose slices share the support."""
    if len(y) > 1 or y.ndim not in (3, 4) or support.shape != y.shape[-2:]:
        return reference.variation_prox(y, dual, support, floor, radius, steps)
    x, shape = y.new_empty(y.shape), (-1, *support.shape)
    parts = (torch.zeros_like(x), *dual) if len(dual) == 2 else dual
    options = tuple(map(np.float32, (floor, reference.DUAL_RATE / len(dual), radius)))
    grid, out, *duals = (t.contiguous().view(shape).numpy() for t in (y, x, *parts))
    isotropic.variation_prox(grid, tuple(duals), support.contiguous().numpy(), out, options, steps)
    return x


def variation(grid: Tensor, stretch: float, edge: float, curvature: float) -> Tensor:
    if grid.ndim == 2 and stretch != 1:
        return reference.variation(grid, stretch, edge, curvature)
    options = np.float32(stretch), np.float32(edge), np.float32(curvature)
    return torch.from_numpy(variation_kernels.on_grid(grid.detach().numpy(), options))


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    large = a.numel() * b.shape[2] > 64 * _WORTH_SHARING
    if b.shape[2] < 8 or (large and torch.get_num_threads() > 1):
        return reference.matmul(a, b, bias)  # too thin for a vector, or better on torch's threads
    out = a.new_empty(*a.shape[:2], b.shape[2])
    offsets = a.new_zeros(a.shape[:2]) if bias is None else bias.detach().contiguous()
    first_a, first_b = (t.detach().as_strided((1,), (1,)).numpy() for t in (a, b))
    products.matmul(
        first_a, a.stride(), first_b, b.stride(), a.shape[2], offsets.view(-1).numpy(), out.numpy()
    )
    return out
