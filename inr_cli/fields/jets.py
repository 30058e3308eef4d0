"""Values carried together with their first and second derivatives by the coordinates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

Stream = tuple[int, ...]  # () is the value, (0,) is ∂/∂x₀, (0, 1) is ∂²/∂x₀∂x₁; axes ascend


def closure(wanted: Iterable[Stream]) -> list[Stream]:
    """The streams that must be carried to get those wanted, in a jet's order."""
    needed = {part for stream in wanted for part in (stream, stream[:1], stream[1:])}
    return sorted(needed | {()}, key=lambda stream: (len(stream), stream))


@dataclass
class Jet:
    """Holds () first, and with each second derivative both of its first derivatives."""

    streams: dict[Stream, Tensor]

    @staticmethod
    def of_coordinates(x: Tensor, wanted: list[Stream]) -> "Jet":
        """The jet of x [networks, axes, samples] itself."""
        streams = {s: torch.zeros_like(x) if s else x for s in closure(wanted)}
        for stream, tensor in streams.items():
            if len(stream) == 1:
                tensor[:, stream[0]].fill_(1)
        return Jet(streams)

    @property
    def value(self) -> Tensor:
        return self.streams[()]

    def linear(self, function: Callable[[Tensor], Tensor], offset: Tensor | float = 0.0) -> "Jet":
        """function(self) + offset, for a linear function."""
        return Jet({s: function(t) if s else function(t) + offset for s, t in self.streams.items()})

    def chain(self, value: Tensor, slope: Tensor, curvature: Tensor) -> "Jet":
        """f(self), given f, f′ and f″ at the value:  f_ij = f′·z_ij + f″·z_i·z_j."""
        z, result = self.streams, {}
        for s, tensor in z.items():
            result[s] = slope * tensor if s else value
            if len(s) == 2:
                result[s] = torch.addcmul(result[s], curvature, z[s[:1]] * z[s[1:]])
        return Jet(result)

    def __mul__(self, other: "Jet") -> "Jet":
        """(ab)_ij = a_ij·b + a·b_ij + a_i·b_j + a_j·b_i."""
        a, b, result = self.streams, other.streams, {}
        for s in a:
            term, i, j = a[s] * b[()], s[:1], s[1:]
            if s:
                term = torch.addcmul(term, a[()], b[s])
            if j and i == j:
                term = torch.addcmul(term, a[i], b[i], value=2)
            elif j:
                term = torch.addcmul(torch.addcmul(term, a[i], b[j]), a[j], b[i])
            result[s] = term
        return Jet(result)
