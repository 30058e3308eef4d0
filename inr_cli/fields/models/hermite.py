"""Σ_k a_k·He_k(z)/k!, with one set of learnable coefficients a layer."""

import math

import torch
from numpy.polynomial.hermite_e import herme2poly
from torch import Tensor

from inr_cli.fields.activation import Activation, Glsl, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.models.siren import AfterSines
from inr_cli.kernels import reference
from inr_cli.kernels.backend import Backend
from inr_cli.kernels.chain import ChainLayer


class Hermite(Activation):
    smooth = True

    def __init__(self, degree: int) -> None:
        self.degree, self.chain = degree, ChainLayer(terms=degree + 1)

    def slots(self, width: int) -> dict[str, Slot]:
        return {"a": Slot((self.degree + 1,))}

    def init(self, width: int, draws: Draws) -> Parameters:
        # For Gaussian z, E[f²] = Σ a_k²/k! and E[f′²] = Σ a_k²/(k-1)!. These values make the two
        # equal, and they tend to 1 as the degree grows.
        a = torch.ones(self.degree + 1)
        a[0] = math.sqrt(1 - 1 / math.factorial(self.degree))
        return {"a": draws.constant(a / math.sqrt(math.e))}

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return kernels.hermite(z, p["a"])

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        # (He_k/k!)′ = He_(k-1)/(k-1)!, so a derivative shifts the coefficients.
        return [
            reference.hermite(z, p["a"][:, k:]) if k <= self.degree else torch.zeros_like(z)
            for k in range(order + 1)
        ]

    def glsl(self, p: Parameters) -> Glsl:
        """By Horner's rule, in powers of z."""
        powers = torch.zeros(self.degree + 1, self.degree + 1, dtype=torch.float64)
        for k in range(self.degree + 1):
            powers[k, : k + 1] = torch.tensor(herme2poly([0] * k + [1 / math.factorial(k)]))
        expression = f"p{self.degree}"
        for k in reversed(range(self.degree)):
            expression = f"p{k} + z0 * ({expression})"
        return Glsl(expression, (p["a"][..., 0].double() @ powers).split(1, 1))


class HermiteModel(AfterSines):
    reads = ("degree",)

    def hidden(self) -> Activation:
        return Hermite(self.settings.degree)


MODEL = HermiteModel
