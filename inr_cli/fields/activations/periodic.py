"""The fixed periodic activations of SIREN, SPDER and FINER, with ω folded into the weights."""

from torch import Tensor

from inr_cli.fields.activations.base import Activation, Parameters
from inr_cli.kernels.backend import Backend
from inr_cli.kernels.reference import Wave


def wave_derivatives(u: Tensor, kind: Wave) -> tuple[Tensor, Tensor, Tensor]:
    """For the smooth waves. The second derivative of sin(u)·√|u| is unbounded at 0."""
    sine, cosine = u.sin(), u.cos()
    if kind == "sine":
        return sine, cosine, -sine
    angle, rate = u.atan(), 1 / (1 + u * u)
    curvature = 2 * rate * (cosine - u * rate * sine) - sine * angle
    return sine * angle, cosine * angle + sine * rate, curvature


class Periodic(Activation):
    def __init__(self, kind: Wave) -> None:
        self.kind = kind
        self.smooth = kind != "spder"

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return kernels.wave(z, self.kind)

    def derivatives(self, z: Tensor, p: Parameters) -> tuple[Tensor, Tensor, Tensor]:
        return wave_derivatives(z, self.kind)


class Finer(Activation):
    """sin(ω(|z| + 1)z), written in u = ωz."""

    OMEGA = 30.0

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return kernels.wave(z * (z.abs() / self.OMEGA + 1), "sine")
