"""Random numbers that depend only on the seed and a network's index, not on its chunk or device."""

import math

import torch
from torch import Tensor

from inr_cli.kernels.compute import upload

_MASK = (1 << 32) - 1


def _scramble(x: Tensor) -> Tensor:
    """A 32-bit multiply-xorshift hash, in int64 so that nothing overflows."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _MASK
    x = ((x ^ (x >> 15)) * 0x735A2D97) & _MASK
    return x ^ (x >> 15)


class Draws:
    def __init__(self, seed: int, networks: Tensor) -> None:
        self._keys = _scramble((_scramble(networks & _MASK) + (networks >> 32) + seed) & _MASK)
        self._used = 0

    def uniform(self, *shape: int) -> Tensor:
        """[networks, *shape], uniform in ±1."""
        first, self._used = self._used, self._used + math.prod(shape)
        counter = _scramble(torch.arange(first, self._used, device=self._keys.device))
        bits = _scramble(self._keys[:, None] ^ counter) >> 9
        return ((bits.float() + 0.5) / (1 << 22) - 1).view(-1, *shape)

    def sign(self, *shape: int) -> Tensor:
        return self.uniform(*shape).sign()

    def normal(self, *shape: int) -> Tensor:
        return math.sqrt(2) * self.uniform(*shape).erfinv()

    def constant(self, values: Tensor) -> Tensor:
        """The same values for every network."""
        return upload(values.float(), self._keys.device).expand(len(self._keys), *values.shape)
