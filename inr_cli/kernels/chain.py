"""The networks that one kernel can evaluate, and take a whole Levenberg-Marquardt step for."""

from typing import NamedTuple

from inr_cli.kernels.reference import WAVES, Wave


class ChainLayer(NamedTuple):
    """A linear map, and then `wave`, `product` or `hermite`, and perhaps `normalize`."""

    wave: Wave = "sine"
    factors: int = 0  # of the product, with a learnable v each; 0 for the wave alone
    normalized: bool = False
    terms: int = 0  # of a Hermite series, which takes the wave's place

    @property
    def codes(self) -> tuple[int, int, int, int]:
        return WAVES.index(self.wave), self.factors, int(self.normalized), self.terms


class Chain(NamedTuple):
    """θ holds each layer's map [inputs + 1, columns] and then its activation's parameters, and
    last the read-out of one output."""

    inputs: int
    width: int
    layers: tuple[ChainLayer, ...]

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The shapes of θ's parts. An activation's parameters are one row."""
        blocks, fan_in = [], self.inputs
        for layer in self.layers:
            columns = self.width * max(layer.factors, 1)
            blocks.append((fan_in + 1, columns))
            if own := columns if layer.factors else layer.terms:
                blocks.append((1, own))
            fan_in = self.width
        return [*blocks, (fan_in + 1, 1)]

    @property
    def rows(self) -> int:
        """The most values that a sample has between two operations."""
        return max([self.inputs, *(self.width * max(layer.factors, 1) for layer in self.layers)])
