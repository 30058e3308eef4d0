"""WIRE (Saragadam et al., 2023): a Gabor wavelet, with real or complex weights."""

from typing import ClassVar

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters
from inr_cli.fields.draws import Draws
from inr_cli.fields.model import Model, ridge_biases
from inr_cli.kernels.backend import Backend

_FAINTEST = -40.0  # exp() below this would only breed denormal numbers


def _envelope(squared: Tensor, spread: float) -> Tensor:
    return (squared * -(spread**2)).clamp(min=_FAINTEST).exp()


class Gabor(Activation):
    """cos(frequency·u)·exp(-(spread·u)²): WIRE's real form, or at frequency 0 a Gaussian."""

    smooth = True

    def __init__(self, spread: float, frequency: float) -> None:
        self.spread, self.frequency = spread, frequency

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        envelope = _envelope(z * z, self.spread)
        return envelope * (self.frequency * z).cos() if self.frequency else envelope

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        if order > 2:
            return super().derivatives(z, p, order)
        f, rate = self.frequency, -2 * self.spread**2
        envelope, growth = _envelope(z * z, self.spread), rate * z
        value, turn = envelope * (f * z).cos(), -f * envelope * (f * z).sin()
        curvature = (rate + growth**2 - f * f) * value + 2 * growth * turn
        return [value, growth * value + turn, curvature]


class ComplexGabor(Activation):
    """exp(iu - |spread·u|²). Real parts come first, then imaginary ones."""

    fan_out = 2

    def __init__(self, spread: float, real_input: bool) -> None:
        self.spread = spread
        self.complex_input = not real_input
        self.factorable = real_input  # a complex weight appears twice in the real map
        self.fan_in = 1 if real_input else 2

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        real, imaginary = z.chunk(2, 1) if self.fan_in == 2 else (z, torch.zeros_like(z))
        exponent = -imaginary - self.spread**2 * (real * real + imaginary * imaginary)
        size = exponent.clamp(min=_FAINTEST).exp()
        return torch.cat([size * real.cos(), size * real.sin()], 1)


class Wire(Model):
    reads: ClassVar[tuple[str, ...]] = ("spread", "complex")
    periodic = False

    def activation(self, layer: int) -> Activation:
        if self.settings.complex:
            return ComplexGabor(self.settings.spread, real_input=layer == 0)
        return Gabor(self.settings.spread, frequency=1.0)

    def why_not_smooth(self) -> str:
        return "complex WIRE carries no derivatives. Use --set model.complex=false"

    def first_biases(self, frequencies: Tensor, draws: Draws) -> Tensor:
        return ridge_biases(frequencies, draws)

    def published_bound(self, role: str, fan_in: int, omega: float) -> float:
        return fan_in**-0.5


MODEL = Wire
