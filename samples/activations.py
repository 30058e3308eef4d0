"""Two plug-in activations, for `--model samples/activations.py:NAME`. Copy one to start your own.

The frequency ω is in the weights, so an activation should vary over a few units of z.
"""

import torch
from torch import Tensor, nn


class Sine(nn.Module):
    """SIREN's activation. As a control, it should score what `siren` does."""

    def forward(self, z: Tensor) -> Tensor:
        return z.sin()


class Overtone(nn.Module):
    """sin z + a·sin 2z. Each layer of each network learns its own a."""

    def __init__(self) -> None:
        super().__init__()
        self.a = nn.Parameter(torch.tensor(0.1))

    def forward(self, z: Tensor) -> Tensor:
        return z.sin() + self.a * (2 * z).sin()
