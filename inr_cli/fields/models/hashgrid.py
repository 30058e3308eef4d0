"""A multiresolution hash grid (Müller et al., 2022), with a small ReLU network to decode it."""

import itertools

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.model import PlainModel
from inr_cli.fields.models.relu import Relu
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import Backend

_DECODER_WIDTHS = (8, 64)  # the second is the paper's
_DECODER_SHARE = 0.25  # of a budget, at most


class HashGrid(Activation):
    """A level that outgrows its table is hashed into it."""

    factorable = False  # a sample touches a few entries of a table
    FEATURES = 2
    _PRIMES = (1, 2654435761, 805459861, 3674653429)

    def __init__(self, model: ModelSettings, axes: int) -> None:
        levels, coarsest = max(model.octaves, 1), min(8, model.resolution)
        growth = (model.resolution / coarsest) ** (1 / max(levels - 1, 1))
        self.cells = [round(model.resolution / growth**k) for k in reversed(range(levels))]
        self.entries = [min(model.table, (cells + 1) ** axes) for cells in self.cells]

    def features(self, width: int) -> int:
        return len(self.cells) * self.FEATURES

    def slots(self, width: int) -> dict[str, Slot]:
        return {"table": Slot((self.FEATURES, sum(self.entries)), "encoding")}

    def init(self, width: int, draws: Draws) -> Parameters:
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


class HashGridModel(PlainModel):
    reads = ("octaves", "resolution", "table")
    periodic = False

    def activation(self, layer: int) -> Activation:
        return Relu()

    def encoding(self, inputs: int) -> Activation:
        return HashGrid(self.settings, inputs)

    def smallest(self) -> dict[str, int]:
        return {"width": _DECODER_WIDTHS[0], "table": 1}

    def growth(self, budget: int) -> list[tuple[str, int, int]]:
        decoder = int(budget * _DECODER_SHARE)
        return [("width", _DECODER_WIDTHS[1], decoder), ("table", 1 << 24, budget)]


MODEL = HashGridModel
