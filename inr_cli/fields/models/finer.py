"""FINER (Liu et al., 2024): sin(ω(|z| + 1)z), written in u = ωz."""

from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters
from inr_cli.fields.models.siren import Siren
from inr_cli.kernels.backend import Backend

OMEGA = 30.0


class Chirp(Activation):
    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return kernels.wave(z * (z.abs() / OMEGA + 1), "sine")


class Finer(Siren):
    def activation(self, layer: int) -> Activation:
        return Chirp()

    def weight_for(self, frequency: Tensor) -> Tensor:
        """Solves w·(w/ω + 1) = frequency."""
        return OMEGA * ((0.25 + frequency / OMEGA).sqrt() - 0.5)


MODEL = Finer
