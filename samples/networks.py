"""Two whole networks, for `--model samples/networks.py:NAME`. Copy one to start your own.

Each is built as NAME(inputs, outputs, width), and maps points [N, inputs] in ±1 to [N, outputs].
"""

import math

import torch
from torch import Tensor, nn


class Siren(nn.Module):
    """Sitzmann et al., 2020. As a control, it should score about what `siren --single` does."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(n, width) for n in (inputs, width, width))
        self.out = nn.Linear(width, outputs)
        nn.init.uniform_(self.layers[0].weight, -1 / inputs, 1 / inputs)
        bound = math.sqrt(6 / width) / 30
        for layer in (*self.layers[1:], self.out):
            nn.init.uniform_(layer.weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.sin(30 * layer(x))
        return self.out(x)


class FourierFeatures(nn.Module):
    """Tancik et al., 2020: sines and cosines of fixed random frequencies, then a ReLU network."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 30 * torch.randn(inputs, width))
        self.layers = nn.Sequential(
            nn.Linear(2 * width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        angles = x @ self.frequencies
        return self.layers(torch.cat([angles.sin(), angles.cos()], 1))
