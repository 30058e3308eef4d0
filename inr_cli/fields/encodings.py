"""What happens to the coordinates [networks, axes, samples] before the first layer."""

import itertools
import math

import torch
from torch import Tensor

from inr_cli.fields.activations.base import Activation, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import Backend


class Positional(Activation):
    """x, then the sine and cosine of x at frequencies from π/2 to π·resolution/2."""

    def __init__(self, model: ModelSettings) -> None:
        self.octaves, self.resolution = model.octaves, model.resolution
        self.fan_out = 1 + 2 * model.octaves

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        steps = torch.linspace(0, 1, self.octaves, device=z.device, dtype=z.dtype)
        angles = (z[:, :, None] * (math.pi / 2 * self.resolution**steps)[:, None]).flatten(1, 2)
        return torch.cat([z, angles.sin(), angles.cos()], 1)


class HashGrid(Activation):
    """Müller et al.'s multiresolution grid. A level that outgrows its table is hashed into it."""

    FEATURES = 2
    _PRIMES = (1, 2654435761, 805459861, 3674653429)

    def __init__(self, model: ModelSettings, axes: int) -> None:
        levels, coarsest = max(model.octaves, 1), min(8, model.resolution)
        growth = (model.resolution / coarsest) ** (1 / max(levels - 1, 1))
        self.cells = [round(model.resolution / growth**k) for k in reversed(range(levels))]
        self.entries = [min(model.table, (cells + 1) ** axes) for cells in self.cells]
        self.features = levels * self.FEATURES

    def slots(self, width: int) -> dict[str, Slot]:
        return {"table": Slot((self.FEATURES, sum(self.entries)), "encoding")}

    def start(self, width: int, draws: Draws) -> Parameters:
        return {"table": 1e-4 * draws.uniform(self.FEATURES, sum(self.entries))}

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        tables = p["table"].squeeze(-1).split(self.entries, 2)
        return torch.cat(
            [self._level(z, *level) for level in zip(self.cells, tables, strict=True)], 1
        )

    def _level(self, x: Tensor, cells: int, table: Tensor) -> Tensor:
        position = (x.clamp(-1, 1) + 1) * (cells / 2)
        low = position.floor().clamp(max=cells - 1)
        fraction, corner = position - low, low.long()
        hashed = (cells + 1) ** x.shape[1] > table.shape[2]
        result = x.new_zeros(())
        for offsets in itertools.product((0, 1), repeat=x.shape[1]):
            index, weight = torch.zeros_like(corner[:, :1]), x.new_ones(())
            for axis, offset in enumerate(offsets):
                node, part = corner[:, axis : axis + 1] + offset, fraction[:, axis : axis + 1]
                index = index ^ node * self._PRIMES[axis] if hashed else index * (cells + 1) + node
                weight = weight * (part if offset else 1 - part)
            index = (index % table.shape[2]).expand(len(table), self.FEATURES, -1)
            result = result + weight * table.gather(2, index)
        return result
