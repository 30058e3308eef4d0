"""a_0 + Σ_k a_k·cos(f_k·z - φ_k)/k!, with learnable amplitudes, frequencies and phases."""

import math

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.models.siren import AfterSines
from inr_cli.kernels.backend import Backend


class Fourier(Activation):
    smooth = True

    def __init__(self, degree: int) -> None:
        self.degree = degree

    def slots(self, width: int) -> dict[str, Slot]:
        terms = Slot((self.degree,))
        return {"a": Slot((self.degree + 1,)), "frequency": terms, "phase": terms}

    def init(self, width: int, draws: Draws) -> Parameters:
        # For z uniform in ±π, E[f²] = a_0² + Σ a_k²/(2·k!²) and E[f′²] = Σ a_k²/(2·(k-1)!²).
        # With equal a_k, this a_0 makes the two equal, and the common factor makes both 1.
        a = torch.ones(self.degree + 1)
        a[0] = math.sqrt((1 - math.factorial(self.degree) ** -2) / 2)
        gain = sum(math.factorial(k) ** -2 for k in range(self.degree)) / 2
        return {
            "a": draws.constant(a / math.sqrt(gain)),
            "frequency": draws.constant(torch.arange(1.0, self.degree + 1)),
            "phase": draws.constant(torch.full((self.degree,), math.pi / 4)),
        }

    def _terms(self, z: Tensor, p: Parameters) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each term's amplitude, frequency and angle."""
        a, f, phase = (p[name].split(1, 1) for name in ("a", "frequency", "phase"))
        return [
            (a[k + 1] / math.factorial(k + 1), f[k], torch.addcmul(-phase[k], f[k], z))
            for k in range(self.degree)
        ]

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return sum((a * angle.cos() for a, _, angle in self._terms(z, p)), p["a"][:, :1])

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        if order > 2:
            return super().derivatives(z, p, order)
        value, slope, curvature = p["a"][:, :1], torch.zeros_like(z), torch.zeros_like(z)
        for a, f, angle in self._terms(z, p):
            term = a * angle.cos()
            value, curvature = value + term, curvature - f * f * term
            slope = slope - a * f * angle.sin()
        return [value, slope, curvature]


class FourierModel(AfterSines):
    reads = ("degree",)

    def hidden(self) -> Activation:
        return Fourier(self.settings.degree)


MODEL = FourierModel
