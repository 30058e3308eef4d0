"""Max-plus polynomials, (√2/p)·max_k (a_k + k·z), and their quotients."""

import math
from functools import reduce

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.models.siren import AfterSines
from inr_cli.kernels.backend import Backend


class Tropical(Activation):
    """The rational form is a difference of two polynomials whose slopes are learnt too."""

    def __init__(self, degree: int, rational: bool) -> None:
        self.degree, self.rational = degree, rational

    def slots(self, width: int) -> dict[str, Slot]:
        names = ("a", "a_slope", "b", "b_slope") if self.rational else ("a",)
        return dict.fromkeys(names, Slot((self.degree + 1,)))

    def init(self, width: int, draws: Draws) -> Parameters:
        # Equal a_k give √2·(max(0, z) + 1/p). The rational form starts as that polynomial with
        # twice the slopes, less the polynomial itself, so both parts receive gradients.
        ones, powers = torch.ones(self.degree + 1), torch.arange(self.degree + 1.0)
        values = {"a": ones, "a_slope": 2 * powers, "b": 0 * ones, "b_slope": powers}
        return {name: draws.constant(values[name]) for name in self.slots(width)}

    def _highest(self, z: Tensor, offsets: Tensor, slopes: Tensor | None) -> Tensor:
        lines = (
            offset + z * (k if slopes is None else slopes[:, k : k + 1])
            for k, offset in enumerate(offsets.split(1, 1))
        )
        return reduce(torch.maximum, lines)

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        value = self._highest(z, p["a"], p.get("a_slope"))
        if self.rational:
            value = value - self._highest(z, p["b"], p["b_slope"])
        return value * (math.sqrt(2) / self.degree)


class TropicalModel(AfterSines):
    reads = ("degree", "rational")

    def hidden(self) -> Activation:
        return Tropical(self.settings.degree, self.settings.rational)


MODEL = TropicalModel
