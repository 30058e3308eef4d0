"""Values carried together with their derivatives by the coordinates, of any order."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import torch
from torch import Tensor

MultiIndex = tuple[int, ...]  # () is the value, (0,) is ∂/∂x₀, (0, 1) is ∂²/∂x₀∂x₁; axes ascend


@cache
def _splits(stream: MultiIndex) -> Counter[tuple[MultiIndex, MultiIndex]]:
    """The ways to share the derivatives between two factors, and how often each occurs."""
    places = range(len(stream))
    return Counter(
        (tuple(stream[k] for k in places if k not in right), tuple(stream[k] for k in right))
        for size in range(len(stream) + 1)
        for right in combinations(places, size)
    )


@cache
def _partitions(stream: MultiIndex) -> Counter[tuple[MultiIndex, ...]]:
    """The ways to cut the derivatives into groups, and how often each occurs."""
    if not stream:
        return Counter([()])
    partitions: Counter[tuple[MultiIndex, ...]] = Counter()
    for (rest, with_first), count in _splits(stream[1:]).items():
        for groups, times in _partitions(rest).items():
            partitions[tuple(sorted([stream[:1] + with_first, *groups]))] += count * times
    return partitions


def closure(wanted: Iterable[MultiIndex]) -> list[MultiIndex]:
    """The streams that must be carried to get those wanted, in a jet's order."""
    needed = {part for stream in wanted for part, _ in _splits(stream)}
    return sorted(needed | {()}, key=lambda stream: (len(stream), stream))


@dataclass
class Jet:
    """Holds () first, and with each derivative all the lower ones within it."""

    streams: dict[MultiIndex, Tensor]

    @staticmethod
    def of_coordinates(x: Tensor, wanted: list[MultiIndex]) -> "Jet":
        """The jet of x [networks, axes, samples] itself."""
        streams = {s: torch.zeros_like(x) if s else x for s in closure(wanted)}
        for stream, tensor in streams.items():
            if len(stream) == 1:
                tensor[:, stream[0]].fill_(1)
        return Jet(streams)

    @property
    def value(self) -> Tensor:
        return self.streams[()]

    @property
    def order(self) -> int:
        return max(map(len, self.streams))

    def linear(self, function: Callable[[Tensor], Tensor], offset: Tensor | float = 0.0) -> "Jet":
        """function(self) + offset, for a linear function."""
        return Jet({s: function(t) if s else function(t) + offset for s, t in self.streams.items()})

    def chain(self, f: Sequence[Tensor]) -> "Jet":
        """f(self), given f, f′, f″, ... at the value. By Faà di Bruno's formula, a partition into
        k groups adds f⁽ᵏ⁾ times the groups' derivatives:  f_ij = f′·z_ij + f″·z_i·z_j."""
        z = self.streams
        result: dict[MultiIndex, Tensor] = {(): f[0]}
        for s in filter(None, z):
            result[s] = f[1] * z[s]
            for (first, *others), count in _partitions(s).items():
                if others:
                    product = math.prod((z[group] for group in others), start=z[first])
                    result[s] = torch.addcmul(result[s], f[1 + len(others)], product, value=count)
        return Jet(result)

    def __mul__(self, other: "Jet") -> "Jet":
        """Leibniz's rule:  (ab)_ij = a_ij·b + a·b_ij + a_i·b_j + a_j·b_i."""
        a, b, result = self.streams, other.streams, {}
        for s in a:
            term = a[s] * b[()]
            if s:
                term = torch.addcmul(term, a[()], b[s])
            for (left, right), count in reversed(_splits(s).items()):
                if left and right:
                    term = torch.addcmul(term, a[left], b[right], value=count)
            result[s] = term
        return Jet(result)
