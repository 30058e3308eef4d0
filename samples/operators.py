"""Two forward operators, for `inrfit inverse DATA --operator samples/operators.py:NAME`.

Each is built as NAME(data). `shape` is that of the unknown grid, and `forward` predicts the data.
"""

import numpy as np
import torch
from torch import Tensor, nn


class Blur(nn.Module):
    """A Gaussian blur of a grey or colour picture, mirrored at its edges as by SciPy. `sigma` is in
    pixels, and comes from the data's file if that has an array of this name."""

    def __init__(self, data: Tensor, sigma: float = 2.0) -> None:
        super().__init__()
        self.shape, reach = data.shape, int(4 * sigma + 0.5)
        kernel = torch.exp(-0.5 * (torch.arange(-reach, reach + 1) / sigma) ** 2)
        self.kernel = kernel / kernel.sum()
        self.rows, self.columns = (
            torch.tensor(np.pad(np.arange(length), reach, "symmetric")) for length in self.shape[:2]
        )

    def forward(self, picture: Tensor) -> Tensor:
        for axis, index in enumerate((self.rows, self.columns)):
            padded, length = picture.index_select(axis, index), self.shape[axis]
            picture = sum(w * padded.narrow(axis, k, length) for k, w in enumerate(self.kernel))
        return picture


class Mri(nn.Module):
    """Cartesian MRI with several coils. The data are k-space [coils, rows, columns], centred, and
    zero where it was not sampled. Its centre must be sampled fully."""

    complex = True

    def __init__(self, kspace: Tensor, centre: int = 20) -> None:
        super().__init__()
        self.shape = kspace.shape[1:]
        # The coils' sensitivities are their images at low resolution, over the RMS of all.
        rows, columns = ((torch.arange(n) - n // 2).abs() / (centre / 2 + 1) for n in self.shape)
        window = torch.outer(*((x.clamp(max=1) * torch.pi / 2).cos() for x in (rows, columns)))
        # With k-space's origin at index 0, only the small image has to be shifted in a step.
        kspace, window = (torch.fft.ifftshift(x, (-2, -1)) for x in (kspace, window))
        coils = torch.fft.ifft2(kspace / kspace.abs().max() * window)
        self.maps = coils / coils.abs().square().sum(0).sqrt()
        self.sampled = kspace.abs().sum(0).flatten().nonzero()[:, 0]
        self.measured = kspace.flatten(1)[:, self.sampled]

    def forward(self, image: Tensor) -> Tensor:
        kspace = torch.fft.fft2(self.maps * torch.fft.ifftshift(image), norm="ortho")
        return kspace.flatten(1).index_select(1, self.sampled)
