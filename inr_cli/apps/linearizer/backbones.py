"""The ordinary, non-invertible networks that couplings hold. Pictures are (N, C, H, W)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shape = tuple[int, int, int]  # channels, height, width


def zeroed(layer: nn.Module) -> nn.Module:
    """A last layer of zeros makes a coupling, or a flow's step, start as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def perceptron(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.SiLU(),
        nn.Linear(width, width),
        nn.SiLU(),
        zeroed(nn.Linear(width, outputs)),
    )


class UNet(nn.Module):
    """Keeps the size. Each of the `levels` adds a path at half the resolution of the last."""

    def __init__(self, inputs: int, width: int, outputs: int, levels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, width, 3, padding=1, padding_mode="replicate")
        self.coarse = UNet(width, width, width, levels - 1) if levels else None
        self.mix = nn.Conv2d(width, width, 1)
        self.last = zeroed(nn.Conv2d(width, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        features = F.silu(self.first(x.contiguous(memory_format=torch.channels_last)))
        if self.coarse is not None:
            coarse = self.coarse(F.avg_pool2d(features, 2, ceil_mode=True))
            features = features + F.interpolate(coarse, features.shape[2:])
        return self.last(F.silu(self.mix(features)))


class Autoencoder(nn.Module):
    """Strided convolutions down to at most 8 x 8 cells, a code of `rank` numbers, and back."""

    def __init__(self, shape: Shape, rank: int, width: int) -> None:
        super().__init__()
        channels, rows, columns = self.shape = shape
        levels = max(1, math.ceil(math.log2(max(rows, columns) / 8)))
        cells = (math.ceil(rows / 2**levels), math.ceil(columns / 2**levels))
        self.padding = (0, cells[1] * 2**levels - columns, 0, cells[0] * 2**levels - rows)
        widths = [width] + [2 * width] * (levels - 1)
        features, hidden = widths[-1] * math.prod(cells), 8 * width

        self.down = nn.Sequential()
        for narrow, wide in zip([channels, *widths], widths, strict=False):
            self.down.extend([nn.Conv2d(narrow, wide, 4, 2, 1), nn.SiLU()])
        self.to_code = nn.Sequential(
            nn.Linear(features, hidden), nn.SiLU(), nn.Linear(hidden, rank)
        )
        self.from_code = nn.Sequential(
            nn.Linear(rank, hidden),
            nn.SiLU(),
            nn.Linear(hidden, features),
            nn.SiLU(),
            nn.Unflatten(1, (*cells, widths[-1])),
        )
        self.up = nn.Sequential()
        for wide, narrow in zip(widths[:0:-1], widths[-2::-1], strict=True):
            self.up.extend([nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.SiLU()])
        self.up.extend([nn.Conv2d(width, 4 * channels, 3, 1, 1), nn.PixelShuffle(2)])

    # Both halves keep the channels last in memory, where convolutions are fastest.
    def encode(self, pictures: Tensor) -> Tensor:
        padded = F.pad(pictures, self.padding).to(memory_format=torch.channels_last)
        return self.to_code(self.down(padded).permute(0, 2, 3, 1).flatten(1))

    def logits(self, code: Tensor) -> Tensor:
        """The decoded pictures, before the sigmoid."""
        _, rows, columns = self.shape
        return self.up(self.from_code(code).permute(0, 3, 1, 2))[..., :rows, :columns]
