"""Random numbers that depend only on the seed and a network's index, not on its chunk or device."""

import math
from functools import cache

import torch
from torch import Tensor

from inr_cli.kernels.compute import upload

_MASK = (1 << 32) - 1
_KEPT_COUNTERS = 1 << 13  # enough for any tile


def _scramble(x: Tensor) -> Tensor:
    """A 32-bit multiply-xorshift hash, in int64 so that nothing overflows."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _MASK
    x = ((x ^ (x >> 15)) * 0x735A2D97) & _MASK
    return x ^ (x >> 15)


@cache
def _counters(device: torch.device) -> Tensor:
    return _scramble(torch.arange(_KEPT_COUNTERS, device=device))


class Draws:
    def __init__(self, seed: int, networks: Tensor, ahead: int = 0) -> None:
        """The first `ahead` numbers of each network are drawn at once, in fewer operations."""
        self._keys = _scramble((_scramble(networks & _MASK) + (networks >> 32) + seed) & _MASK)
        self._used, self._ahead = 0, self._numbers(0, ahead) if ahead else None

    def _numbers(self, first: int, last: int) -> Tensor:
        device = self._keys.device
        if last <= _KEPT_COUNTERS:
            counter = _counters(device)[first:last]
        else:
            counter = _scramble(torch.arange(first, last, device=device))
        bits = _scramble(self._keys[:, None] ^ counter) >> 9
        return (bits.float() + 0.5) / (1 << 22) - 1

    def uniform(self, *shape: int) -> Tensor:
        """[networks, *shape], uniform in ±1."""
        first, self._used = self._used, self._used + math.prod(shape)
        if self._ahead is not None and self._used <= self._ahead.shape[1]:
            return self._ahead[:, first : self._used].view(-1, *shape)
        return self._numbers(first, self._used).view(-1, *shape)

    def sign(self, *shape: int) -> Tensor:
        return self.uniform(*shape).sign()

    def normal(self, *shape: int) -> Tensor:
        return math.sqrt(2) * self.uniform(*shape).erfinv()

    def constant(self, values: Tensor) -> Tensor:
        """The same values for every network."""
        return upload(values.float(), self._keys.device).expand(len(self._keys), *values.shape)
