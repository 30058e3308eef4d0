"""Values carried together with their first and second derivatives by the coordinates."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Stream = tuple[int, ...]  # () is the value, (0,) is ∂/∂x₀, (0, 1) is ∂²/∂x₀∂x₁


@dataclass
class Jet:
    """Holds () first, and with each second derivative both of its first derivatives."""

    streams: dict[Stream, Tensor]

    @staticmethod
    def of_coordinates(x: Tensor, wanted: list[Stream]) -> "Jet":
        """The jet of x [networks, axes, samples] itself."""
        needed = {(), *wanted, *((axis,) for stream in wanted for axis in stream)}
        streams = {
            s: torch.zeros_like(x) if s else x for s in sorted(needed, key=lambda s: (len(s), s))
        }
        for stream, tensor in streams.items():
            if len(stream) == 1:
                tensor[:, stream[0]] = 1
        return Jet(streams)

    @property
    def value(self) -> Tensor:
        return self.streams[()]

    def linear(self, function: Any, offset: Tensor | float = 0.0) -> "Jet":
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

    def __sub__(self, other: "Jet") -> "Jet":
        return Jet({s: tensor - other.streams[s] for s, tensor in self.streams.items()})

    def __mul__(self, other: "Jet") -> "Jet":
        """(ab)_ij = a_ij·b + a·b_ij + a_i·b_j + a_j·b_i."""
        a, b, result = self.streams, other.streams, {}
        for s in a:
            term = a[s] * b[()]
            if s:
                term = torch.addcmul(term, a[()], b[s])
            if len(s) == 2:
                term = torch.addcmul(torch.addcmul(term, a[s[:1]], b[s[1:]]), a[s[1:]], b[s[:1]])
            result[s] = term
        return Jet(result)
