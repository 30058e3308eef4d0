"""KAN (Liu et al., 2024): every edge is a learnable function, w·SiLU(z) + Σ_i c_i·B_i(z).

That is a fixed expansion of each input, and then a linear map. The grid covers ±1 and never moves.
"""

import math

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters, by_autograd
from inr_cli.fields.jets import Jet
from inr_cli.fields.model import PlainModel, Weights
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import Backend

_SPLINE_NOISE = 0.1


class Splines(Activation):
    """SiLU, and then the B-splines of degree k on `grid` equal intervals."""

    def __init__(self, model: ModelSettings) -> None:
        self.degree, self.spacing = model.degree, 2 / model.grid
        self.splines = model.grid + model.degree
        self.fan_out = 1 + self.splines
        self.smooth = model.degree >= 3

    def _splines(self, z: Tensor, order: int) -> list[Tensor]:
        """Values and derivatives [networks, inputs, splines, samples]. At t intervals from its
        centre, a spline is Σ_j (-1)^j·C(k+1, j)·((k+1)/2 - j - |t|)₊^k / k!."""
        k = self.degree
        centres = torch.arange(self.splines, device=z.device) - (self.splines - 1) / 2
        t = z[:, :, None] / self.spacing - centres.to(z.dtype)[:, None]
        side = 1 - 2 * (t < 0).to(t.dtype)  # unlike sign(), never 0
        terms = [torch.zeros_like(t) for _ in range(order + 1)]
        for j in range(k // 2 + 1):
            ramp = ((k + 1) / 2 - j - side * t).relu()
            for m in range(min(order, k) + 1):
                weight = (-1) ** (j + m) * math.comb(k + 1, j) / math.factorial(k - m)
                power = ramp ** (k - m) if m < k else ramp.sign()
                terms[m] = terms[m].add(power, alpha=weight / self.spacing**m)
        return [term * side if m % 2 else term for m, term in enumerate(terms)]

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return self.derivatives(z, p, order=0)[0]

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        bases = by_autograd(torch.nn.functional.silu, z, order)
        pairs = zip(bases, self._splines(z, order), strict=True)
        return [torch.cat([base[:, :, None], splines], 2).flatten(1, 2) for base, splines in pairs]

    def on_jet(self, z: Jet, p: Parameters) -> Jet:
        repeated = z.linear(lambda stream: stream.repeat_interleave(self.fan_out, 1))
        return repeated.chain(self.derivatives(z.value, p, z.order))


class Kan(PlainModel):
    reads = ("degree", "grid")
    periodic = False
    elementwise = False

    def activation(self, layer: int) -> Activation:
        return Splines(self.settings)

    def encoding(self, inputs: int) -> Activation:
        return Splines(self.settings)

    def adjust_init(self, weights: Weights) -> None:
        """As in the paper, an edge starts near a multiple of SiLU, with splines whose slope does
        not grow with the grid. Random splines would make the loss rugged."""
        fan_out = Splines(self.settings).fan_out
        for weight in weights.values():
            edges = weight[:, :-1].unflatten(1, (-1, fan_out))
            edges *= math.sqrt(fan_out)
            edges[:, :, 1:] *= _SPLINE_NOISE / self.settings.grid

    def why_not_smooth(self) -> str:
        return "splines below the third degree have no smooth curvature. Raise model.degree"


MODEL = Kan
