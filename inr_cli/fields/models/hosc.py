"""HOSC (Serrano et al., 2024): tanh(β·sin u), which tends to a square wave as β grows."""

from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters
from inr_cli.fields.model import Model
from inr_cli.kernels.backend import Backend


class SquashedSine(Activation):
    smooth = True

    def __init__(self, beta: float) -> None:
        self.beta = beta

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return (self.beta * kernels.wave(z, "sine")).tanh()

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        if order > 2:
            return super().derivatives(z, p, order)
        # With s = β·sin u and f = tanh s:  f′ = (1 - f²)·s′  and  f″ = -2f·f′·s′ - (1 - f²)·s.
        inner, inner_slope = self.beta * z.sin(), self.beta * z.cos()
        value = inner.tanh()
        gain = 1 - value * value
        slope = gain * inner_slope
        return [value, slope, -2 * value * slope * inner_slope - gain * inner]


class Hosc(Model):
    reads = ("beta",)

    def activation(self, layer: int) -> Activation:
        return SquashedSine(self.settings.beta)


MODEL = Hosc
