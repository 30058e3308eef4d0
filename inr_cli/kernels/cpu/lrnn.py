"""A whole LRNN layer, a block of samples and a group of neurons at a time.

A layer's pre-activations z outnumber its outputs d to one. Here they and their gradients are used
while they are still in the second-level cache. Samples are padded with zeros to whole blocks.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.layers import product_backward, product_forward
from inr_cli.kernels.cpu.matmul import matmul
from inr_cli.kernels.cpu.simd import LANES, kernel

Array = Any  # a contiguous float32 array, as numba sees it

_BLOCK = 224  # samples, at most
_GROUP = 96  # rows of z, or one neuron's if those are more


def blocks_of(samples: int) -> tuple[int, int]:
    """The number of blocks, and their length in whole vectors."""
    count = -(-samples // _BLOCK)
    return count, -(-samples // (count * LANES)) * LANES


@kernel
def _take(source: Array, first: int, block: Array) -> None:
    """block = source[:, first:], as far as both reach, and then zeros."""
    for row in range(len(source)):
        given, taken = source[row, first : first + block.shape[1]], block[row]
        for s in range(len(given)):
            taken[s] = given[s]
        taken[len(given) :] = 0


@kernel
def _put(block: Array, first: int, target: Array) -> None:
    for row in range(len(target)):
        given, taken = block[row], target[row, first : first + block.shape[1]]
        for s in range(len(taken)):
            taken[s] = given[s]


@kernel
def _project(weight: Array, row: int, h: Array, z: Array) -> None:
    """z [neurons, d, samples] = weight[:, row:]ᵀ·h + bias[row:]."""
    (inputs, samples), wide, flat = h.shape, weight.shape[1], weight.reshape(-1)
    a, bias, out = flat[row:], flat[inputs * wide + row :], z.reshape(1, -1, samples)
    matmul(a, (0, 1, wide), h.reshape(-1), (0, samples, 1), inputs, bias, out)


@kernel
def forward(
    h: Array, weight: Array, v: Array, kept: Array, out: Array, size: int, kind: int
) -> None:
    """After an axis of networks: h [inputs, n], weight [inputs + 1, neurons·d] and v [neurons, d]
    give out [neurons, n]. z goes to `kept` [blocks, neurons, d, size], unless that is empty."""
    networks, neurons, d = v.shape
    group = max(1, _GROUP // d)
    x, y = np.empty((h.shape[1], size), np.float32), np.empty((neurons, size), np.float32)
    spare = np.empty((group, d, size), np.float32)
    for net in range(networks):
        for block, s in enumerate(range(0, h.shape[2], size)):
            _take(h[net], s, x)
            for a in range(0, neurons, group):
                b = min(a + group, neurons)
                z = kept[net, block, a:b] if kept.size else spare[: b - a]
                _project(weight[net], a * d, x, z)
                product_forward(z, v[net, a:b], y[a:b], kind)
            _put(y, s, out[net])


@kernel
def backward(
    h: Array,
    weight: Array,
    v: Array,
    kept: Array,
    grad: Array,
    dh: Array,
    dweight: Array,
    dv: Array,
    size: int,
    kind: int,
) -> None:
    """Adds to dv, and to dweight [networks, neurons·d, inputs + 1 in whole vectors], which is
    transposed. z is recomputed if it was not kept."""
    (networks, neurons, d), inputs, columns = v.shape, h.shape[1], dweight.shape[2]
    group, add = max(1, _GROUP // d), np.empty(0, np.float32)
    x, dx = np.empty((inputs, size), np.float32), np.empty((1, inputs, size), np.float32)
    across, dy = np.zeros((size, columns), np.float32), np.empty((neurons, size), np.float32)
    spare, dz = np.empty((group, d, size), np.float32), np.empty((group, d, size), np.float32)
    sums, flat = np.empty((group, d, 1), np.float32), dz.reshape(-1)
    for net in range(networks):
        for block, s in enumerate(range(0, h.shape[2], size)):
            _take(h[net], s, x)
            _take(grad[net], s, dy)
            dx[:] = 0
            for sample in range(size):  # xᵀ, and a column of ones for the bias
                for i in range(inputs):
                    across[sample, i] = x[i, sample]
                across[sample, inputs] = 1
            for a in range(0, neurons, group):
                b = min(a + group, neurons)
                z = kept[net, block, a:b] if kept.size else spare[: b - a]
                if not kept.size:
                    _project(weight[net], a * d, x, z)
                product_backward(z, v[net, a:b], dy[a:b], dz, sums, kind)
                for neuron in range(a, b):
                    for j in range(d):
                        dv[net, neuron, j] += sums[neuron - a, j, 0]
                rows = dweight[net, a * d : b * d].reshape(1, -1, columns)
                matmul(flat, (0, size, 1), across.reshape(-1), (0, columns, 1), size, add, rows)
                w = weight[net].reshape(-1)[a * d :]
                matmul(w, (0, neurons * d, 1), flat, (0, size, 1), (b - a) * d, add, dx)
            _put(dx[0], s, dh[net])
