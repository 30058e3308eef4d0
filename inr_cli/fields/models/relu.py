"""ReLU after a positional encoding, as in NeRF (Mildenhall et al., 2020)."""

import math

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters
from inr_cli.fields.model import PlainModel
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import Backend


class Relu(Activation):
    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return z.relu()


class Positional(Activation):
    """x, then the sine and cosine of x at frequencies from π/2 to π·resolution/2."""

    def __init__(self, model: ModelSettings) -> None:
        self.octaves, self.resolution = model.octaves, model.resolution
        self.fan_out = 1 + 2 * model.octaves

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        steps = torch.linspace(0, 1, self.octaves, device=z.device, dtype=z.dtype)
        angles = (z[:, :, None] * (math.pi / 2 * self.resolution**steps)[:, None]).flatten(1, 2)
        return torch.cat([z, angles.sin(), angles.cos()], 1)


class ReluModel(PlainModel):
    reads = ("octaves", "resolution")
    periodic = False

    def activation(self, layer: int) -> Activation:
        return Relu()

    def encoding(self, inputs: int) -> Activation:
        return Positional(self.settings)


MODEL = ReluModel
